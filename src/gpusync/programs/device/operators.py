"""Let the program compute a library's operator itself, on the device's memory, as work in a stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.checker.run.world.memory import Bytes
from gpusync.programs.device.device import Device
from gpusync.programs.device.execution.footprints import Strided, as_accesses, changed_words, scattered
from gpusync.programs.device.execution.unchecked import define
from gpusync.programs.device.memory import Block
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Area, Blocking, Footprint, Wait
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.child import Request
from gpusync.programs.process.protocol import Access


class Operand(NamedTuple):
    access: Access
    elements: Strided


class Operators:
    def __init__(self, device: Device) -> None:
        self._device, self._memory, self._executor = device, device.memory, device.queue.executor
        self._before: dict[tuple[int, Block], Bytes] = {}
        """For each thread, the old contents of the blocks that its operator may write in part."""

    def begin(self, stream: Stream, operands: Sequence[Operand], request: Request) -> Blocking[None]:
        """Run the work that the operator follows. This does not count as a wait by the host."""
        device = self._device
        if stream in device.captures.branches:
            where = device.wording.where(request)
            raise NotModelled(
                f"the program captures a library's operator in a graph{where}, which is not covered"
            )
        device.queue.run_ahead()
        if not device.queue.has_run(
            earlier := device.queue.preceding(device.streams.pending(stream), request.thread)
        ):
            yield Wait(earlier, orders=False)
        for access, elements in operands:
            if access is not Access.READ and (block := self._memory.stored_at(elements.address)):
                if self._executor.live:
                    self._executor.live.preserve(block)
                if access is Access.SCATTER:
                    self._before[request.thread, block] = block.bytes.copy()

    def end(self, name: str, stream: Stream, operands: Sequence[Operand], request: Request) -> None:
        reads: list[Area] = []
        writes: list[Area] = []
        for access, elements in operands:
            if not (block := self._memory.stored_at(elements.address)):
                continue
            block.element_size = block.element_size or elements.element_size
            if access is Access.READ:
                reads.append(elements)
                continue
            self._define(block, elements)
            if (before := self._before.pop((request.thread, block), None)) is not None:
                writes += scattered(block.address, changed_words(before, block.bytes))
            elif access is Access.WRITE:
                writes.append(elements)
        footprint = Footprint(f"`{name}`", reads, writes)
        work = self._device.issue(stream, footprint, request)
        assert work
        self._device.queue.run_ahead()
        if work.action is footprint and work.finished_at is None:
            work.action = as_accesses(footprint, self._memory)

    def _define(self, block: Block, elements: Strided) -> None:
        """An operator's results count as set, whatever it read."""
        if block.defined is None:
            return
        if elements.span == block.size and elements.is_dense and not self._executor.live:
            block.defined = None
        else:
            for box in elements.boxes():
                define(box, block)
