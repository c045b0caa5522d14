"""Turn `.loc` directives into spans (PTX ISA 11.5.4)."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from gpusync.frontends.ptx.inlined_copies import InlinedCopies, Position
from gpusync.frontends.ptx.scanner import Index, Statement
from gpusync.frontends.sources import source_file
from gpusync.ir.source import Span

_LOOK_AHEAD = 200
_POSITION = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_LOC = re.compile(rf"\s*{_POSITION}\s*(?:,\s*function_name[^,]*,\s*inlined_at\s+{_POSITION})?\s*$", re.ASCII)
_CALL = re.compile(r"/?(.+?):(\d{1,9})(?::(\d{1,9}))?(?: @\[ | \])", re.ASCII)


class Positions:
    """Follows the `.loc` directives of one function, which was called from `caller`."""

    def __init__(self, index: Index, caller: Span | None = None) -> None:
        self._index = index
        self._caller = caller
        self._copies = InlinedCopies()
        self._position: Position = ()
        self._is_certain = True
        """Whether the directives say which copy of an inlined function the current span is in."""
        self._current: Span | None = None
        self._users_latest: Span | None = None

    def at(self, line: int) -> Span:
        """The source of the statement on this line of the PTX, or else that line itself."""
        # In a module with line information, the functions that have none are the compiler's own.
        return self._current or Span(
            self._index.file, line, caller=self._caller, library=bool(self._index.files)
        )

    def take(self, instruction: Statement) -> Span:
        """As `at`, for each instruction in turn."""
        if self._current and self._current.caller is not self._caller:
            self._copies.note(instruction, self._position, self._current, self._is_certain)
        return self.at(instruction.line)

    def follow(self, statements: Sequence[Statement], position: int) -> None:
        """Follow the `.loc` at this position. Code at line 0 was hoisted, so it gets the next real line."""
        if self._move(statements, position):
            return
        moved = False
        for ahead in range(position + 1, min(position + _LOOK_AHEAD, len(statements))):
            if statements[ahead].kind == "loc":
                moved |= self._move(statements, ahead)
            elif moved:
                return

    def _read(self, loc: Statement) -> tuple[Position, Position]:
        """The position, and that of the call at which it was inlined, or else ()."""
        match = _LOC.match(loc.text)
        if not match:
            raise self._index.error("expected `.loc file line column`", loc.line)
        return match.group(1, 2, 3), match.group(4, 5, 6) if match[4] else ()

    def _choose_copy(self, call: Position, statements: Sequence[Statement], position: int) -> None:
        """The instructions that follow show which copy of `call` the `.loc` at this position means."""
        ahead = statements[position : position + _LOOK_AHEAD]
        *_, innermost = chain = list(itertools.takewhile(lambda each: each.kind == "loc", ahead))
        rest = itertools.takewhile(lambda each: each.kind != "loc", ahead[len(chain) :])
        run = [each for each in rest if each.kind == "instruction"]
        self._copies.choose(call, self._read(innermost)[0], run)

    def _move(self, statements: Sequence[Statement], position: int) -> bool:
        loc, caller = statements[position], self._caller
        here, call = self._read(loc)
        if call != self._position or statements[position - 1].kind != "loc":
            self._is_certain = self._copies.is_only_copy(call)
            if not self._is_certain:
                self._choose_copy(call, statements, position)
        if call:
            if call not in self._copies.latest and (unseen := self._span(call, caller)):
                self._copies.enter(call, unseen)
            caller = self._copies.latest.get(call, caller)
        elif comment := self._index.inlining.get(loc.line):
            for name, line, column in reversed(_CALL.findall(comment)):
                files = (
                    number for number, path in self._index.files.items() if f"/{path}".endswith(f"/{name}")
                )
                caller = self._span((str(next(files, -1)), line, column or "0"), caller) or caller
        span = self._span(here, caller)
        if span is None:
            return False
        if not span.library:
            self._users_latest = span
        elif caller is self._caller and self._users_latest:
            # With -G, nvcc does not say where it inlined a library's code.
            span = span._replace(caller=self._users_latest)
        # A template that is inlined into itself gives its own position as its caller, again and again.
        span = next((outer for outer in caller.stack() if outer[:3] == span[:3]), span) if caller else span
        self._position, self._current = here, self._copies.enter(here, span)
        return True

    def _span(self, position: Position, caller: Span | None) -> Span | None:
        file, line, column = map(int, position)
        if line == 0 or file not in self._index.files:
            return None
        path, library = source_file(self._index.files[file])
        return Span(path, line, max(column - 1, 0), caller=caller, library=library)
