"""Describe a program's calls and allocations, and write the findings about the host's own faults."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

from gpusync.checker.report.findings import Finding
from gpusync.checker.report.styled import count
from gpusync.checker.run.world.memory import Label
from gpusync.checker.source import Location, source_line
from gpusync.ir.source import Span
from gpusync.programs.device.memory import Block, Memory
from gpusync.programs.device.report.allocation_names import pointer_name
from gpusync.programs.device.subjects import THE_HOST
from gpusync.programs.process.child import Request
from gpusync.programs.process.host_lines import HostLines, Stack


class HostWording:
    """Words the findings that a call of the runtime, or a crash, shows by itself."""

    def __init__(self, memory: Memory, lines: HostLines) -> None:
        self.memory, self.lines = memory, lines
        self._name = functools.cache(self._name_at)

    def line(self, request: Request) -> Span | None:
        return self.lines.of(request.stack)

    def mark(self, request: Request | None, label: str, role: str = "fault") -> Iterator[Location]:
        if request and (span := self.line(request)):
            yield Location.of(span, label, role)

    def where(self, request: Request) -> str:
        """The call's line, as the end of a phrase."""
        return at_line(self.line(request))

    def label(self, block: Block) -> Label:
        block.name = block.name or self._name(block.made.stack if block.made else ())
        size = block.element_size
        if not size:  # A report adds an index to the name, and that index then counts bytes.
            return Label(f"((char*){block.name})", 0, 1, (block.size,))
        return Label(block.name, 0, size, (block.size // size,))

    def _name_at(self, stack: Stack) -> str:
        span = self.lines.of(stack)
        if not span:
            return "allocation"
        made = [block.made.stack for block in self.memory.blocks if block.made]
        name = pointer_name(
            source_line(span.file, span.line), stack, [each for each in made if self.lines.of(each) == span]
        )
        return name or f"allocation@{os.path.basename(span.file)}:{span.line}"

    def place(self, address: int) -> str:
        block = self.memory.near(address)
        if not block:
            return f"address {address:#x}"
        label, offset = self.label(block), address - block.address
        if not block.element_size:
            return f"byte {offset:,} of `{block.name}`"
        is_scalar = label.shape == (1,) and address < block.end
        return f"`{label.name}`" if is_scalar else f"`{label.name}[{offset // label.element_size}]`"

    def history(self, block: Block) -> Iterator[Location]:
        yield from self.mark(block.freed, "freed here", "link")
        yield from self.mark(block.made, f"{count(block.size, 'byte')} allocated here", "call")

    def bad_range(self, request: Request, what: str, address: int, size: int) -> Finding:
        """`what` is as in "a copy reads". The range is not all in live memory of the right kind."""
        block, amount = self.memory.near(address), count(size, "byte")
        if not block:
            message = f"{what} {amount} at {address:#x}, where there is no such memory"
            fix = "check the pointer, the size and the direction of the copy"
        elif block.freed:
            message, fix = self.after_free(what, address)
        else:
            message = f"{what} {amount}, starting at {self.place(address)}, which runs outside its allocation"
            fix = "check the size, which is in bytes, against the allocation's"
        return self.misuse(request, message, fix, block)

    def after_free(self, what: str, address: int) -> tuple[str, str]:
        return f"{what} {self.place(address)} after it was freed", "free it after its last use"

    def host_fault(self, fault: Request, block: Block) -> Finding:
        what = "the host touches"
        touches = f"{what} {self.place(fault.words[0])}"
        if block.freed:
            message, fix = self.after_free(what, fault.words[0])
        elif block.is_mapped:
            message, fix = f"{touches}, outside its allocation", "check the index against the array's length"
        else:
            message = f"{touches}, which is device memory"
            fix = "copy it with `cudaMemcpy`, or use `cudaMallocManaged`"
        return self.misuse(fault, message, fix, block)

    def host_hang(self, poll: Request, address: int, value: int) -> Finding:
        place = self.place(address)
        locations = tuple(self.mark(poll, f"the host: polling {place}, which stays {value}"))
        message = f"the host waits for {place} to change, and no work is left to change it"
        return Finding("hang", message, THE_HOST, locations, (), "write the awaited value on every path")

    def misuse(self, request: Request, message: str, fix: str, block: Block | None) -> Finding:
        locations = (*self.mark(request, "the host is here"), *(self.history(block) if block else ()))
        return Finding("bounds", message, THE_HOST, locations, (), fix)


def at_line(span: Span | None) -> str:
    return f" at {Location.of(span)}" if span else ""
