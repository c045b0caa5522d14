"""Find the line of the user's source from which the host made a call or an access."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Callable

from gpusync.frontends.sources import source_file
from gpusync.ir.source import Span
from gpusync.programs.process.mappings import Mapping

Stack = tuple[int, ...]

_SYSTEMS = re.compile(r"(/usr)?/lib(64)?/|.*/((lib)?python[\d.]*(so[.\d]*)?$|lib-dynload/|torch/lib/)")
_LINE = re.compile(r"(.+):([1-9]\d*)(?: \(.*\))?\n")


class HostLines:
    def __init__(
        self, mapping_at: Callable[[int], Mapping | None], python_lines: dict[int, list[tuple[str, int]]]
    ) -> None:
        self._mapping_at, self._python_lines = mapping_at, python_lines
        self._tools: dict[str, subprocess.Popen[bytes]] = {}
        self.of = functools.cache(self._of)
        self._at = functools.cache(self._look_up)

    def _of(self, stack: Stack) -> Span | None:
        """The innermost line that the user wrote, with those that led to it as its callers."""
        span = None
        for address in reversed(stack):
            for path, line in reversed(self._at(address)):
                span = Span(path, line, caller=span)
        return span

    def _look_up(self, address: int) -> list[tuple[str, int]]:
        """The user's lines that were inlined into one another at this address, innermost first."""
        if address < 0:
            return self._python_lines[address]
        mapping = self._mapping_at(address)
        # The system's libraries and Python's may have debug information, and are never the user's.
        if not mapping or not mapping.file.has_lines or _SYSTEMS.match(mapping.file.path):
            return []
        path, address = mapping.file.path, address - mapping.shift
        if path not in self._tools:
            command, pipe = ["addr2line", "--inlines", "--addresses", "-e", path], subprocess.PIPE
            # The tool gets its own session, so that it survives Ctrl-C and the findings so far can have
            # lines.
            self._tools[path] = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
        tool = self._tools[path]
        assert tool.stdin and tool.stdout
        # An answer has any number of lines, so we also ask about address 0, whose echo marks the end.
        with contextlib.suppress(BrokenPipeError):
            os.write(tool.stdin.fileno(), f"{address:#x}\n0\n".encode())
        lines, is_ours = [], False
        for text in map(os.fsdecode, tool.stdout):
            if re.fullmatch(r"0x[0-9a-f]+\n", text):
                if is_ours:
                    break
                is_ours = int(text, 16) == address
            elif is_ours and (found := _LINE.fullmatch(text)):
                path, is_library = source_file(found[1])
                if not is_library and os.path.isfile(path):
                    lines.append((path, int(found[2])))
        return lines

    def close(self) -> None:
        while self._tools:
            with self._tools.popitem()[1] as tool:
                tool.kill()
