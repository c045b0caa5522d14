"""Set the engine up for one pass over a launch, and drive it to the end."""

from __future__ import annotations

import ctypes
import functools
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusync.checker.engine import state, tables
from gpusync.checker.engine.codes import SHARED_STRIDE, Area, Interleaving, Junk, Outcome
from gpusync.checker.engine.regions import WORD
from gpusync.checker.run.addresses import Range
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.memory import Bytes
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.workspace import CELL, Workspace, shadow_for
from gpusync.ir.types import Scope
from gpusync.targets.cpu.messages import message

Progress = Callable[[int, int], None]
"""Is told how many blocks have ended, and of how many."""

WINDOW = 64
"""The blocks among which a schedule reorders."""
INTERLEAVED_THREADS = 2048
"""Fewer blocks take turns step by step, since threads that contend cost the square of their number."""
HISTORY = 16
"""The writes to one location from which a stale load chooses."""
LEAST_CREDIT = 1 << 15
SLICE = 1 << 17
"""The steps between two returns to Python, where Ctrl-C takes effect: some milliseconds."""
LARGE_LAUNCH = 1 << 18
SMALL_ALLOCATION = 1 << 18
"""Recording the reads of one so small costs less than the restart that it may save."""
TRUSTED = ("cooperative groups' scratch",)
"""Shared memory through which NVIDIA's own code passes values with no ordering that the model knows."""
LONGEST_STRING = 1 << 16


@dataclass(frozen=True)
class Options:
    """What differs among the passes of one schedule."""

    junk: Mapping[int, Junk] = field(default_factory=dict)
    """By site. The others give zeros."""
    all_resident: bool = False
    prints: bool = False
    log_room: int = 0
    watched: tuple[int, ...] | None = ()
    """None for every address."""
    made_fresh: tuple[int, ...] = ()


def execute(subject: Subject, schedule: Schedule, options: Options, progress: Progress | None) -> Execution:
    while True:
        execution = Execution(subject, schedule, options)
        if execution.drive(progress) is not Outcome.RESTART:
            return execution


@functools.cache
def _advance() -> Callable[[Any, int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_int64)(hooks().advance)


class Execution:
    """Owns all that `machine` points at."""

    def __init__(self, subject: Subject, schedule: Schedule, options: Options) -> None:
        self.subject, self.schedule = subject, schedule
        self.machine = machine = state.Machine.ctype()()
        self.printed: list[str] = []
        self._kept: list[object] = []
        self._copies: dict[int, Bytes] = {}
        draw = random.Random(schedule.random_bits)
        self._describe_launch()
        self._describe_sites(draw, options.junk)
        self._describe_memory()
        self._describe_schedule(draw, options.all_resident)

        machine.prints, machine.watches_all = options.prints, options.watched is None
        machine.watched, machine.watched_count = self._words(options.watched or ())
        machine.made_fresh, machine.made_fresh_count = self._words(options.made_fresh)
        most_threads = machine.resident * machine.cluster_blocks * machine.block_threads
        self._workspace = Workspace(machine, most_threads, options.log_room)

    def _keep(self, array: Any) -> int:
        self._kept.append(array)
        return int(array.ctypes.data if isinstance(array, np.ndarray) else ctypes.addressof(array))

    def _words(self, words: tuple[int, ...]) -> tuple[int, int]:
        return self._keep((ctypes.c_uint64 * len(words))(*words)) if words else 0, len(words)

    def _describe_launch(self) -> None:
        subject, machine = self.subject, self.machine
        geometry, numbering, kernel = subject.geometry, subject.numbering, subject.kernel
        machine.num_blocks[:], machine.num_threads[:] = geometry.grid, geometry.block
        machine.cluster_size[:], machine.shifts[:] = geometry.cluster, numbering.shifts
        machine.dynamic_shared_bytes, machine.shared_stride = geometry.shared_bytes, SHARED_STRIDE
        machine.lanes, machine.lockstep = subject.rules.lanes, subject.rules.lockstep
        machine.block_threads, machine.block_warps = geometry.threads, numbering.warps
        machine.cluster_blocks = numbering.cluster_blocks
        machine.clusters = geometry.blocks // numbering.cluster_blocks
        machine.frame_bytes, machine.stack_bytes = kernel.frame_bytes, kernel.stack_bytes
        library, machine.resume = kernel.load(geometry.blocks * geometry.threads >= LARGE_LAUNCH)
        self._kept.append(library)
        machine.report = hooks().keep_values

    def _describe_sites(self, draw: random.Random, junk: Mapping[int, Junk]) -> None:
        subject, machine, schedule = self.subject, self.machine, self.schedule
        table = subject.site_table
        self.sites = table.for_schedule(schedule, draw)
        if subject.rules.lockstep:
            self.sites["position"] = subject.kernel.positions(schedule.reverse)
        for index, kind in junk.items():
            self.sites["junk"][index] = kind
        machine.sites, machine.entry_site = self._keep(self.sites), len(self.sites) - 1

        machine.levels, machine.splits_spaces = table.levels, table.splits_spaces
        machine.has_acquire_fences, machine.has_strong_reads = (
            table.has_acquire_fences,
            table.has_strong_reads,
        )
        machine.has_cluster_barriers = table.has_cluster_barriers
        machine.has_seq_cst_fences = table.seq_cst_levels != 0
        forced = 0 if schedule.is_stale else table.seq_cst_levels & 1 << Scope.DEVICE
        machine.forces_order, machine.ordered_levels = forced != 0, table.seq_cst_levels & ~forced
        machine.is_stale = schedule.is_stale
        # A write that an update has read is dropped with the history, yet a narrow atomic may race with it.
        machine.history = HISTORY if schedule.is_stale or table.has_narrow_scopes else 1
        machine.least_credit = LEAST_CREDIT

    def _describe_memory(self) -> None:
        machine, addresses = self.machine, self.subject.addresses
        parameters = np.frombuffer(self.subject.parameters + bytes(8), np.uint8).copy()
        machine.parameters, machine.shared_bytes = self._keep(parameters), addresses.shared_bytes
        self._regions = (tables.Region.ctype() * len(addresses.ranges))()
        machine.regions, machine.region_count = ctypes.addressof(self._regions), len(addresses.ranges)
        for region, each in zip(self._regions, addresses.ranges, strict=True):
            region.start, region.size, region.area, region.rank = each.start, each.size, each.area, each.rank
            data = shadow = 0
            if each.area is Area.GLOBAL:
                data, shadow = self._describe_allocation(region, each)
            elif each.area is Area.SHARED:
                data, shadow = each.home, addresses.shared_bytes + each.home // WORD * CELL
                region.records_reads, region.is_trusted = True, each.labels[0].name in TRUSTED
            elif each.area is Area.PARAMETERS:
                data = machine.parameters
            region.data, region.shadow = data - each.start, shadow - each.start // WORD * CELL

    def _describe_allocation(self, region: Any, each: Range) -> tuple[int, int]:
        """Where its data and its shadow are. The pages of the shadow and the copy cost nothing until used."""
        self._copies[each.home] = np.empty(each.size, np.uint8)
        region.copy = self._keep(self._copies[each.home])
        region.records_reads = each.size <= SMALL_ALLOCATION or each.home in self.subject.addresses.written
        shadow = shadow_for(each.size)
        return self._keep(self.subject.allocations[each.home].contents), self._keep(shadow)

    def _describe_schedule(self, draw: random.Random, all_resident: bool) -> None:
        subject, machine, schedule = self.subject, self.machine, self.schedule
        machine.reverse, machine.split = schedule.reverse, schedule.split
        machine.hands_over = schedule.hands_over
        machine.is_random = schedule.interleaving >= Interleaving.WALK
        always_scatters = schedule.interleaving in (Interleaving.WALK, Interleaving.SHUFFLE)
        machine.scatter = always_scatters or (machine.is_random and draw.random() < 0.5)
        machine.wakes_first_soon = schedule.interleaving is not Interleaving.UNTIL_WAIT
        machine.random = draw.getrandbits(64)
        machine.wakes_last_first = (schedule.interleaving is Interleaving.ROUND_ROBIN) == schedule.reverse

        resident = machine.clusters if all_resident else subject.resident // machine.cluster_blocks
        machine.resident = max(1, min(resident, machine.clusters))
        machine.window = min(self._window(), machine.resident)
        threads = machine.resident * machine.cluster_blocks * machine.block_threads
        data = sum(len(each.contents) for each in subject.allocations)
        machine.step_limit = subject.step_limit or (1 << 26) + 256 * threads + 8 * data

    def _window(self) -> int:
        """In clusters."""
        machine, schedule = self.machine, self.schedule
        if schedule.interleaving is not Interleaving.UNTIL_WAIT:
            blocks = min(max(4, INTERLEAVED_THREADS // machine.block_threads), WINDOW)
        elif schedule.reverse:
            blocks = WINDOW
        else:
            return 1  # A later block would only run once the earlier ones wait, so it need not start sooner.
        return int(max(2, blocks // machine.cluster_blocks))

    def drive(self, progress: Progress | None) -> Outcome:
        machine = self.machine
        while (outcome := _advance()(ctypes.addressof(machine), SLICE)) <= Outcome.PRINTED:
            if outcome == Outcome.PRINTED:
                site = self.subject.sites[state.Thread.ctype().from_address(machine.current).site]
                self.printed.append(message(site.instruction, ctypes.addressof(machine.values), self._read))
            elif progress:
                progress(machine.finished * machine.cluster_blocks, self.subject.geometry.blocks)
        if outcome == Outcome.RESTART:
            index = (machine.restart_for - machine.regions) // tables.Region.layout().size
            self.subject.addresses.written.add(self.subject.addresses.ranges[index].home)
        return Outcome(outcome)

    def _read(self, address: int, size: int) -> bytes:
        """Follow a pointer of the running thread's, for `printf`. What is not there reads as zeros."""
        thread = state.Thread.ctype().from_address(self.machine.current)
        bases = {
            Area.LOCAL: thread.locals,
            Area.SHARED: state.Block.ctype().from_address(thread.block).storage,
        }
        found = b""
        for region in self._regions:
            if 0 <= address - region.start < region.size:
                length = min(region.start + region.size - address, LONGEST_STRING if size < 0 else size)
                found = ctypes.string_at(
                    (bases.get(region.area, 0) + region.data + address) % (1 << 64), length
                )
        return found.partition(b"\0")[0] if size < 0 else found.ljust(size, b"\0")

    @property
    def outputs(self) -> tuple[Bytes, ...]:
        outputs = [allocation.contents for allocation in self.subject.allocations]
        for region, each in zip(self._regions, self.subject.addresses.ranges, strict=True):
            if each.area is Area.GLOBAL and not region.copy:
                outputs[each.home] = self._copies[each.home]
        return tuple(outputs)
