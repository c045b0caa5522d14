"""Run a launch's blocks in the sweep's interpreter, with a worker on each core."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusync.checker.engine.state.sizes import CACHE_LINE, FUEL_PER_STEP
from gpusync.checker.run.passes.driver import Progress
from gpusync.checker.run.results import Run
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.world.memory import Bytes
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.checker.sweep.code import SweptKernel, swept_kernel
from gpusync.checker.sweep.interpreter import cells, state
from gpusync.checker.sweep.interpreter.state import PENDING_UPDATES, Outcome
from gpusync.checker.sweep.lowering import GIVEN
from gpusync.checker.sweep.regions import Regions
from gpusync.checker.sweep.rows import Memory
from gpusync.ir.attributes import Axis
from gpusync.ir.ops import Op
from gpusync.ir.program import align
from gpusync.ir.types import Scope
from gpusync.runtime import native
from gpusync.runtime.errands import across_cores, stop_if_cancelled
from gpusync.runtime.pages import zeros
from gpusync.runtime.room import require_room
from gpusync.targets.cpu import jit

SLICE = 1 << 25
"""The work, in values computed, between two returns to Python for Ctrl-C. It takes some milliseconds."""
MOST_WORK = 1 << 31
"""The work after which a block that keeps to the same global addresses is taken to be endless."""
WORK_PER_BYTE = 1 << 8
"""A block that does move on to new addresses may take so much more, for each byte of the launch's memory."""
BATCHES = 1 << 10
"""The blocks are cut into at most so many batches, and a worker claims one batch at a time."""
THREADS_PER_WORKER = 1 << 10
"""Fewer threads do not repay starting on another core."""
HELPERS_BYTES = 1 << 28
"""The most memory for all the workers but the first, since large local arrays make each of them large."""
BYTES_PER_THREAD = 1 << 10
"""With no more memory than this for each thread, a launch likely writes it all, so it is copied beforehand.
"""
ATTEMPTS_TO_LEARN = 2
"""After so many new starts, every read is recorded."""


@functools.cache
def _advance() -> Callable[[int, int], int]:
    def helpers() -> list[object]:
        from gpusync.checker.sweep.interpreter import control

        return [control.advance]

    address = native.load_lazily(["advance"], helpers, jit.Effort.VECTOR)["advance"]
    return ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_int64)(address)


def sweep(subject: Subject, seed: int = 0, progress: Progress | None = None) -> Run | Outcome:
    """Give a run that stands for every schedule and has no fault, or else the reason for giving up."""
    task, layout = subject.tasks[0], subject.layout
    if len(subject.tasks) > 1 or not isinstance(task, KernelTask) or subject.overrides:
        return Outcome.UNMODELLED
    if task.geometry.clustered or task.geometry.blocks > cells.MOST_BLOCKS or not layout.fits:
        return Outcome.UNMODELLED
    threads, checked = align(task.geometry.threads, subject.rules.lanes), layout.placed[0].code.kernel
    kernel = swept_kernel(task.program, checked, len(task.parameters), threads)
    if not kernel:
        return Outcome.UNMODELLED
    attempts = 0
    while True:
        attempt = _Attempt(subject, task, kernel, threads, progress)
        attempt.run(records_all=subject.keeps_footprints or attempts >= ATTEMPTS_TO_LEARN)
        if not (late := attempt.regions.opened_too_late()):
            return attempt.result(seed)
        layout.written |= late
        attempts += 1


class _Attempt:
    """One pass over the blocks. An allocation's reads are recorded only once it is known to be written."""

    def __init__(
        self, subject: Subject, task: KernelTask, kernel: SweptKernel, threads: int, progress: Progress | None
    ) -> None:
        self._subject, self._task, self._kernel, self._threads = subject, task, kernel, threads
        self._progress, self._caller, self._lock = progress, threading.current_thread(), threading.Lock()
        self._steps = 0
        self._memory = Memory(kernel.size, threads)
        self._grid = grid = state.Grid.ctype()()
        self.regions = Regions(subject, kernel, self._memory, grid)
        self._basic_blocks = type(kernel.basic_blocks).from_buffer_copy(kernel.basic_blocks)
        grid.basic_blocks, grid.blocks = ctypes.addressof(self._basic_blocks), task.geometry.blocks
        grid.batch, grid.lane_bits = -(-grid.blocks // BATCHES), subject.rules.lanes.bit_length() - 1
        grid.most_work_in_place = MOST_WORK
        grid.most_work = MOST_WORK + WORK_PER_BYTE * sum(len(each.contents) for each in subject.allocations)
        grid.has_updates, grid.is_lockstep = kernel.has_global_updates, subject.rules.lockstep
        sizes = {
            "waiting": state.Threads.layout().size * len(kernel.basic_blocks),
            "order": 4 * len(kernel.basic_blocks),
            "frames": state.Frame.layout().size * kernel.functions,
            "pending": state.PendingUpdate.layout().size * PENDING_UPDATES * grid.has_updates,
        }
        self._tables = {name: self._memory.reserve(size) for name, size in sizes.items()}

    def run(self, records_all: bool) -> None:
        geometry, allocations = self._task.geometry, self._subject.allocations
        written = sorted(self._subject.layout.written)
        self.regions.record_reads(range(len(allocations)) if records_all else written)
        size = sum(len(allocations[index].contents) for index in written)
        if not records_all and size <= BYTES_PER_THREAD * geometry.blocks * geometry.threads:
            self.regions.open(written)
        _advance()  # Otherwise each core would load it.
        size = self._memory.end
        require_room(addresses=size, memory=size)
        helpers = min(geometry.blocks * geometry.threads // THREADS_PER_WORKER, HELPERS_BYTES // size)
        across_cores(self._work, min(geometry.blocks, 1 + helpers))

    def _work(self) -> None:
        memory = zeros(self._memory.end + CACHE_LINE)
        memory = memory[-memory.ctypes.data % CACHE_LINE :]
        worker = self._worker(memory)
        try:
            while (outcome := _advance()(memory.ctypes.data, SLICE)) in (Outcome.PAUSED, Outcome.UNOPENED):
                if outcome == Outcome.UNOPENED:
                    self.regions.open([self.regions.index_of(worker.unopened)])
                    if self.regions.opened_too_late():  # Stop every worker, and `sweep` starts again.
                        self._grid.doubt[0] = Outcome.CONFLICT
                elif self._progress and threading.current_thread() is self._caller:
                    self._progress(min(self._grid.claimed[0], self._grid.blocks), self._grid.blocks)
                stop_if_cancelled()
        except BaseException:
            self._grid.doubt[0] = Outcome.UNMODELLED  # Other workers may be waiting for this one's turn.
            raise
        with self._lock:
            self._steps += worker.events * FUEL_PER_STEP + worker.rounds

    def _worker(self, memory: Bytes) -> Any:
        kernel, geometry = self._kernel, self._task.geometry
        worker = state.Worker.ctype().from_buffer(memory.data)
        worker.grid, worker.dynamic_shared_bytes = ctypes.addressof(self._grid), geometry.shared_bytes
        worker.num_blocks[:], worker.num_threads[:] = geometry.grid, geometry.block
        for name, offset in self._tables.items():
            setattr(worker, name, memory.ctypes.data + offset)
        present = worker.present[0]
        ctypes.memmove(present.words, ((1 << geometry.threads) - 1).to_bytes(128, "little"), 128)
        present.end, present.count = -(-geometry.threads // state.WORD_THREADS), geometry.threads

        values = {slot.offset: bits for bits, slot in kernel.constants.items()}
        values[kernel.parameters] = self._task.parameters
        threads = np.arange(self._threads, dtype=np.uint32)
        values[kernel.given[GIVEN[Op.LANE_ID, None]].offset] = (threads % self._subject.rules.lanes).tobytes()
        for axis in Axis:
            ids = threads // math.prod(geometry.block[: axis.value]) % geometry.block[axis.value]
            values[kernel.given[GIVEN[Op.THREAD_ID, axis]].offset] = ids.tobytes()
        view = memory.data
        for offset, bits in values.items():
            view[offset : offset + len(bits)] = bits
        return worker

    def result(self, seed: int) -> Run | Outcome:
        grid, subject = self._grid, self._subject
        if grid.doubt[0] or (grid.has_half_shuffle and not grid.joins_halves):
            return Outcome(grid.doubt[0] or Outcome.HALF_WAVE)
        entered = zip(self._basic_blocks, self._kernel.spans, strict=True)
        spans = {span for block, own in entered if block.is_reached for span in own}
        reached = {site.index: Scope.THREAD for site in subject.sites if site.span in spans}
        outputs = [self.regions.output(index) for index in range(len(subject.allocations))]
        return Run(
            Schedule(1, seed),
            faults=(),
            notes=(),
            inconclusive=None,
            reached=reached,
            outputs=tuple(contents for contents, _ in outputs),
            printed="",
            blocks_at_once=1,
            steps=self._steps // FUEL_PER_STEP,
            stale_loads=0,
            is_swept=True,
            footprints=self.regions.footprints() if subject.keeps_footprints else {},
            defined=tuple(defined for _, defined in outputs),
        )
