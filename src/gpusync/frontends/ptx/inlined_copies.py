"""Tell which copy of an inlined function an access belongs to, where its `.loc` does not say.

nvcc spells out a chain of inlined calls only once. After that it names just the position of the innermost
call, which all copies of the calling function share. The copy that is meant is nearly always the latest, but
unrolling and scheduling go back to earlier ones. We then identify the copy by the registers that the access's
address comes from.
"""

from __future__ import annotations

import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gpusync.frontends.ptx.scanner import Statement
from gpusync.ir.source import Span

Position = tuple[str, ...]
"""A file's number, a line and a column, as a `.loc` has them."""

_REGISTER = re.compile(r"%[a-z]+\d+")
_ADDRESS = re.compile(r"\[[^\]]*\]")
_LOOP = re.compile(r"\b(for|while|do)\b")
_MOST_REGISTERS = 32
"""How many of the registers that lead to an address are looked at."""


def is_access(statement: Statement) -> bool:
    return "[" in statement.text and ".param" not in statement.opcode


class InlinedCopies:
    """Each copy is one span object. It is keyed by its `id`, since hashing a span walks all its callers."""

    def __init__(self) -> None:
        self.latest: dict[Position, Span] = {}
        self._copies: defaultdict[Position, dict[int, Span]] = defaultdict(dict)
        """At each position, the copies by their callers."""
        self._sources: dict[str, list[str]] = {}
        """For each register, those that it was last computed from."""
        self._users: defaultdict[str, set[int]] = defaultdict(set)
        """For each register, the copies that are known to use it."""
        self._accesses: Counter[tuple[int, Position, str]] = Counter()
        """How often each copy has made an access with this position and opcode."""

    def enter(self, position: Position, span: Span) -> Span:
        """Make this copy the latest at its position, and give the one span object that stands for it."""
        span = self.latest[position] = self._copies[position].setdefault(id(span.caller), span)
        return span

    def is_only_copy(self, position: Position) -> bool:
        return len(self._copies[position]) <= 1

    def note(self, statement: Statement, position: Position, span: Span, is_certain: bool) -> None:
        """Record an instruction, and the copy that it has been assigned to."""
        registers, frames = _REGISTER.findall(statement.text), [*map(id, span.stack())]
        if is_access(statement):
            self._accesses.update((frame, position, statement.opcode) for frame in frames)
        elif registers:
            self._sources[registers[0]] = registers[1:]
        for register in registers if is_certain else _address_registers(statement):
            self._users[register].update(frames)

    def choose(self, call: Position, position: Position, run: Sequence[Statement]) -> None:
        """Find the copy of `call` that the instructions at `position` belong to, and make it the latest."""
        access, latest = next(filter(is_access, run), None), self.latest[call]
        if access is None:
            return

        def made(copy: Span) -> int:
            return self._accesses[id(copy), position, access.opcode]

        # Two calls may share their addresses. So never go back to a copy that has made this access more often
        # than the latest copy has.
        copies = [copy for copy in self._copies[call].values() if made(copy) <= made(latest)]
        # A call before a loop may share an address with one in the loop, but cannot make its access twice.
        copies = [copy for copy in copies if copy is latest or not made(copy) or _may_repeat(copy)]
        for register in self._leading_to(access, run):
            copies = [copy for copy in copies if id(copy) in self._users[register]] or copies
            if len(copies) == 1:
                break
        if not any(copy is latest for copy in copies):
            self.latest[call] = min(copies, key=made)

    def _leading_to(self, access: Statement, run: Sequence[Statement]) -> Iterator[str]:
        """The registers of an address, and then those that they were computed from, the nearest first."""
        before = (_REGISTER.findall(each.text) for each in run[: run.index(access)])
        fresh = {registers[0]: registers[1:] for registers in before if registers}
        found = _address_registers(access)
        for register in found:
            yield register
            if len(found) < _MOST_REGISTERS:
                found += [
                    each for each in fresh.get(register, self._sources.get(register, ())) if each not in found
                ]


def _address_registers(statement: Statement) -> list[str]:
    return _REGISTER.findall("".join(_ADDRESS.findall(statement.text)))


def _may_repeat(copy: Span) -> bool:
    calls = [call for call in copy.stack() if not call.library]
    return not calls or any(_may_be_in_loop(call.file, call.line) for call in calls)


def _may_be_in_loop(file: str, number: int) -> bool:
    """Judge by the line and by the less indented lines above it. If the source is missing, assume a loop."""
    lines, depth = linecache.getlines(file)[:number], None
    for line in reversed(lines):
        text = line.lstrip()
        indent = len(line) - len(text)
        if text.strip("{ \n") and not text.startswith(("#", "//")) and (depth is None or indent < depth):
            if _LOOP.search(text):
                return True
            depth = indent
        if depth == 0:
            break
    return not lines
