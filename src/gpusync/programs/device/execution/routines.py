"""Compute a library's routine, such as a matrix product, on device memory, and note what it accesses.

Its operands are checked as it runs, since a table of pointers to them may be the result of earlier work.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable

from gpusync.checker.report.findings import Finding
from gpusync.checker.run.world.memory import Bytes
from gpusync.programs.device.execution.unchecked import rows_of
from gpusync.programs.device.memory import Memory
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.work import Box, Computed, Copy, Routine, Work, call_name

Report = Callable[[Hashable, Callable[[], Finding]], None]


def computed(work: Work, memory: Memory, wording: HostWording, report: Report) -> Computed:
    """A routine with a bad operand is reported, and does nothing."""
    assert isinstance(work.action, Routine)
    operands = _Operands(work, memory, wording)
    try:
        work.action.compute(operands)
    except _BadOperand as bad:
        finding = bad.finding
        report(work.issued.stack, lambda: finding)
        return Computed((), ())
    return Computed(tuple(operands.reads), tuple(operands.writes))


class _BadOperand(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class _Operands:
    """Implements `work.Operands`."""

    def __init__(self, work: Work, memory: Memory, wording: HostWording) -> None:
        self._work, self._memory, self._wording = work, memory, wording
        self.reads: dict[Box, None] = {}
        self.writes: list[Copy] = []

    def read(self, name: str, box: Box, element_size: int) -> Bytes:
        box = self._checked(name, "reads", box, element_size)
        self.reads[box] = None
        return rows_of(box, self._memory)

    def write(self, name: str, box: Box, element_size: int, data: Bytes) -> None:
        self.writes.append(Copy(self._checked(name, "writes", box, element_size), data.ravel()))

    def _checked(self, name: str, verb: str, box: Box, element_size: int) -> Box:
        work, address = self._work, self._memory.on_device(box.address)
        block = self._memory.stored_at(address)
        if block:
            block.element_size = block.element_size or element_size
        fits = block is not None and address + box.span <= block.end
        if block and fits and block.is_reachable(work.gpu, work.peers):
            return box._replace(address=address)
        what = f"`{call_name(work.issued)}`, for its operand {name}, {verb}"
        if fits:
            message = f"{what} {self._wording.place(address)}, which is another GPU's memory"
            fix = "select that GPU first, or give this one peer access"
            raise _BadOperand(self._wording.misuse(work.issued, message, fix, block))
        finding, near = (
            self._wording.bad_range(work.issued, what, address, box.span),
            self._memory.near(address),
        )
        if not near:
            fix = "if this is the host's pointer, copy its data to memory from `cudaMalloc`"
        elif near.freed:
            fix = finding.fix
        else:
            fix = "check the sizes, leading dimensions, strides and transpositions against the allocation"
        raise _BadOperand(dataclasses.replace(finding, fix=fix))
