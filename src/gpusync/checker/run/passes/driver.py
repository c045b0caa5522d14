"""Describe a world to the engine for one pass over it, and drive the engine."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusync.checker.engine.state import tables, world
from gpusync.checker.engine.state.cells import ALL_BYTES, Cell
from gpusync.checker.engine.state.codes import (
    DEVICE_BITS,
    EVERY_DEVICE,
    GRANTED,
    Area,
    Interleaving,
    Outcome,
    SiteKind,
)
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.taints import Straying
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.instrumenting.site_table import site_address, site_records
from gpusync.checker.run.passes.grid_table import WIDE_LEVELS, GridTable
from gpusync.checker.run.passes.long_loops import LONG, LongLoops
from gpusync.checker.run.passes.needs import MemoryNeeds
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.passes.printf import read_as
from gpusync.checker.run.passes.workspace import TableSizes, Workspace, copy_bytes, shadow_for, start_of
from gpusync.checker.run.schedules import CHOICE, Schedule
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.memory import CELL, Allocation, Bytes
from gpusync.checker.run.world.threads import bits_for, whole_digits
from gpusync.ir.types import Scope
from gpusync.runtime.pages import zeros
from gpusync.targets.cpu.messages import message

Progress = Callable[[float, int], None]
"""This is told how many blocks' work is done, and how many blocks there are."""

GRID_WINDOW = 8
"""How many grids run at once in a schedule that reorders them."""
READABLE_WRITES = 16
"""How many writes to one location a stale load can choose from."""
LEAST_CREDIT = 1 << 15
"""The fewest trie nodes that are made between two garbage collections."""
SLICE = 1 << 17
"""The steps between two returns to Python, where Ctrl-C takes effect. They take some milliseconds."""
STEP_LIMIT = 1 << 26
"""How many steps a small world may take while no thread ends and no loop nears its end: a few seconds."""
DOOMED_SHARE = 32
"""The limit on steps is divided by this once a fault may be the reason that the run does not end."""
SMALL_ALLOCATION = 1 << 18
"""Recording the reads of an allocation this small costs less than the restart that it may save."""
_CELL = np.dtype(Cell.ctype())
_REGION, _SITE, _GRID = tables.Region.ctype(), tables.Site.ctype(), world.Grid.ctype()


@functools.cache
def _advance() -> Callable[[int, int, int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(hooks().advance)


def owners(allocation: Allocation) -> int:
    """Give the mask of the devices that own this memory. A grid needs one of them in its `reaches`."""
    if allocation.granted is not None:
        return sum(1 << GRANTED + gpu for gpu in allocation.granted)
    return EVERY_DEVICE if allocation.gpu is None else 1 << allocation.gpu


class Execution:
    """One pass of the engine. It owns all that `world` points at."""

    def __init__(self, layout: Layout, schedule: Schedule, options: Options) -> None:
        self.layout, self.schedule, self.options = layout, schedule, options
        self.world = world.World.ctype()()
        self.scheduler = self.world.scheduler[0]
        self.printed: list[str] = []
        self.regions: dict[int, Any] = {}
        """The engine's regions, by the index of each allocation, as are `copies` and `shadows`."""
        self.copies: dict[int, Bytes] = {}
        self.shadows: dict[int, Bytes] = {}
        self._table_count = self._levels = self._seq_cst_levels = self._data_bytes = 0
        self._narrowest = Scope.SYSTEM
        self.long_loops: LongLoops | None = None

        self._workspace = Workspace(self.world, None if options.is_live else self._rows(), options.log_room)
        self._needs = MemoryNeeds(layout, self._workspace, self.regions, self.shadows)
        self._grids = GridTable(self.world, self._workspace, layout, schedule, options)
        self.commands, self.loaded = self._grids.commands, self._grids.loaded
        self._describe_run()
        self._describe_tracking()
        self.catch_up()

    def _rows(self) -> TableSizes:
        return TableSizes(len(self.layout.sites), len(self.layout.allocations), len(self.layout.placed))

    def _describe_run(self) -> None:
        state, schedule, options = self.world, self.schedule, self.options
        state.is_live, state.prints, state.least_credit = options.is_live, options.prints, LEAST_CREDIT
        state.is_strict, state.junked_lanes = self.layout.rules.is_strict, options.junked_lanes
        state.orders_waves = options.orders_waves
        state.number_bits = whole_digits(32 if options.is_live else bits_for(self.layout.numbers))
        state.device_bits = DEVICE_BITS if self.layout.widest is Scope.SYSTEM else 0

        strategy, in_turn = state.strategy[0], schedule.interleaving is Interleaving.UNTIL_WAIT
        strategy.interleaving, strategy.staleness = schedule.interleaving, schedule.staleness
        strategy.is_stale, strategy.reverse, strategy.split = (
            schedule.is_stale,
            schedule.reverse,
            schedule.split,
        )
        strategy.hands_over, strategy.wakes_first_soon = schedule.hands_over, not in_turn
        strategy.cancels = schedule.number == 1
        strategy.is_random = schedule.interleaving >= Interleaving.WALK
        strategy.wakes_last_first = (schedule.interleaving is Interleaving.ROUND_ROBIN) == schedule.reverse
        strategy.grid_window = 1 if in_turn and not schedule.reverse else GRID_WINDOW

        path, log = state.path[0], state.log[0]
        path.random = schedule.random_bits
        if len(schedule.path):
            path.followed = self._workspace.keep(np.ascontiguousarray(schedule.path, CHOICE))
            path.followed_count = len(schedule.path)
        log.watches_all = options.watched is None
        if options.watched:
            log.watched = self._workspace.keep(np.array(options.watched, np.uint64))
            log.watched_count = len(options.watched)

    def _describe_tracking(self) -> None:
        tracking, options = self.world.tracking[0], self.options
        if room := options.most_taints:
            # Each counted load makes a taint, and the step in which the taints run out may make a few more
            # loads.
            self._used = zeros(2 * room)
            tracking.used, tracking.room = self._used.ctypes.data, room - 1
            tracking.sample = len(self._used) if options.sample is None else options.sample
            self._workspace.add_taints(tracking, room)
        elif options.used_loads is not None:
            tracking.used, tracking.judged_loads = options.used_loads.ctypes.data, len(options.used_loads)

    @property
    def used_loads(self) -> Bytes:
        """After a pass that followed values, whether each load at a counted site was used."""
        return self._used[: self.world.tracking[0].loads]

    def catch_up(self) -> None:
        """Tell the engine of whatever is new in the layout.

        New allocations must lie above the earlier ones.
        """
        layout = self.layout
        new = range(len(self.regions), len(layout.allocations))
        if self.options.is_live:
            self._workspace.make_room(self._rows())
        if new:
            self._needs.add(new)
        for index in sorted(new, key=lambda index: layout.allocations[index].address):
            self._describe_allocation(index)
        self._describe_sites()
        for placed in layout.placed[self.task_count :]:
            self._grids.add(placed, self._levels)
        self._describe_ordering()
        given = min(int(self.options.step_limit or 0), 1 << 62)
        default_limit = STEP_LIMIT + 256 * self._grids.most_threads + 8 * self._data_bytes
        doomed_limit = default_limit if self.options.is_live else default_limit // DOOMED_SHARE
        self.scheduler.step_limit = given or default_limit
        self.scheduler.doomed_step_limit = given or doomed_limit

    def _describe_allocation(self, index: int) -> None:
        """Give an allocation a region, a shadow and room for a copy. Unused pages of these cost nothing."""
        allocation, state = self.layout.allocations[index], self.world
        start, size, is_roomy = allocation.address, len(allocation.contents), self._needs.is_roomy()
        region = _REGION.from_address(state.regions + state.region_count * ctypes.sizeof(_REGION))
        state.region_count += 1
        self.regions[index], self.shadows[index] = region, shadow_for(allocation, is_roomy)
        region.start, region.size, region.area = start, size, Area.GLOBAL
        region.data = allocation.contents.ctypes.data - start
        region.shadow = start_of(self.shadows[index]) - start // WORD * CELL
        if allocation.defined is not None:
            region.to_defined = allocation.defined.ctypes.data - allocation.contents.ctypes.data
        region.owners = owners(allocation)
        region.is_mapped, region.grain = allocation.is_mapped, allocation.grain
        region.records_reads = (
            self.options.is_live or size <= SMALL_ALLOCATION or index in self.layout.written
        )
        # When memory is short, even a first write restarts the run, so `MemoryNeeds` can check that the copy
        # fits.
        region.was_read = not is_roomy
        self.await_copy(index)
        self._data_bytes += size

    def drop(self, index: int) -> None:
        """Give back the memory that was kept for an allocation which a live run's program has freed."""
        self.regions[index].size = 0
        self.copies[index] = self.shadows[index] = np.empty(0, np.uint8)
        self._needs.drop(index)

    def await_copy(self, index: int) -> None:
        """Have the engine copy this allocation before it next changes."""
        self.copies[index] = np.empty(copy_bytes(self.layout.allocations[index]), np.uint8)
        self.regions[index].copy = start_of(self.copies[index])

    def _describe_sites(self) -> None:
        state = self.world
        first = state.site_count
        for table in self.layout.tables[self._table_count :]:
            ctypes.memmove(site_address(state, state.site_count), table.records, len(table.records))
            state.site_count += len(table.records) // ctypes.sizeof(_SITE)
            state.splits_spaces |= table.splits_spaces
            state.has_strong_reads |= table.has_strong_reads
            self._levels |= table.levels
            self._seq_cst_levels |= table.seq_cst_levels
            self._narrowest = min(self._narrowest, table.narrowest)
        self._table_count = len(self.layout.tables)
        for index, kind in self.options.junk.items():
            self.sites["junk"][index] = kind
        for field, indices, value in (
            ("straying", self.options.straying, Straying.ALLOWED),
            ("is_counted", self.options.counted, True),
        ):
            if indices:
                self.sites[field][list(indices)] = value
        if self.options.is_live and first < state.site_count:
            # A live program needs the kernel's results, so a load outside its array does not stop the thread.
            # A replay may yet find that the value is never used.
            new = self.sites[first:]
            new["straying"][(new["kind"] == SiteKind.LOAD) & (new["is_scripted"] == 0)] = Straying.REPORTED

    @property
    def sites(self) -> Any:
        """The engine's table of sites, as an array of records."""
        return site_records(self.world)

    def _describe_ordering(self) -> None:
        state, levels, is_stale = self.world, self._seq_cst_levels, self.schedule.is_stale
        state.has_seq_cst_fences = levels != 0
        # A live run cannot know which fences are to come, so it orders them all as they run.
        is_forced = levels & WIDE_LEVELS and not is_stale and not self.options.is_live
        state.forced_level = levels.bit_length() - 1 if is_forced else 0
        state.ordered_levels = levels & ~(1 << state.forced_level)
        # A write that an update has read is soon dropped, unless an atomic of narrow scope may race with it.
        widest = self.layout.widest if len(self._grids.devices) > 1 else Scope.DEVICE
        state.readable_writes = READABLE_WRITES if is_stale or self._narrowest < widest else 1
        # A log needs every event, and a live run cannot start again.
        needs_all = self.options.log_room or (self.options.is_live and state.readable_writes > 1)
        state.keeps_tallies = not needs_all and not self.layout.needs_every_addition

    def grid(self, task: int) -> Any:
        """The engine's `Grid` for the task with this index."""
        return self._grids[task]

    @property
    def task_count(self) -> int:
        """How many of the layout's tasks the engine has been told of."""
        return self._grids.count

    @property
    def blocks(self) -> int:
        """How many blocks those tasks have in all."""
        return self._grids.blocks

    def advance(self) -> Outcome:
        """Run for one slice of steps at most. Raises NoRoom before memory runs out."""
        scheduler, outcome = self.scheduler, Outcome.RUNNING
        until = scheduler.steps + SLICE
        while outcome is Outcome.RUNNING and scheduler.steps < until:
            steps = self._needs.safe_steps(until - scheduler.steps)
            outcome = Outcome(_advance()(ctypes.addressof(self.world), self.task_count, steps))
            if outcome in (Outcome.RUNNING, Outcome.OUT_OF_MEMORY):
                self._needs.require_more(scheduler.finished_blocks, self.blocks)
        if outcome <= Outcome.PRINTED:
            self._follow_loops()
        if outcome is Outcome.PRINTED:
            instruction = self.layout.sites[self.site_of(self.current)].instruction
            read = functools.partial(read_as, self.current, self.layout, self.regions.values())
            self.printed.append(message(instruction, ctypes.addressof(self.world.values), read))
        return outcome

    def _follow_loops(self) -> None:
        scheduler = self.scheduler
        if self.long_loops and self.long_loops.start != scheduler.ended_at:
            self.long_loops = None
        if scheduler.steps - scheduler.ended_at > LONG:
            self.long_loops = self.long_loops or LongLoops(scheduler)
            self.long_loops.look(may_excuse=not self.options.step_limit)

    @property
    def blocks_done(self) -> float:
        """How many blocks have ended, plus a fraction for each block that is in a long loop."""
        done = float(self.scheduler.finished_blocks)
        if self.long_loops:
            done += _GRID.from_address(self.current.grid).started_blocks * self.long_loops.share_done
        return done

    def drive(self, progress: Progress | None) -> Outcome:
        """Run until the engine can go no further."""
        while (outcome := self.advance()) <= Outcome.PRINTED:
            if progress and outcome is Outcome.RUNNING:
                progress(self.blocks_done, self.blocks)
            if self.options.most_steps is not None and self.scheduler.steps > self.options.most_steps:
                break
        if outcome is Outcome.RESTART:
            restarted = self.world.restart_for
            self.layout.needs_every_addition |= not restarted
            self.layout.written |= {
                i for i, each in self.regions.items() if ctypes.addressof(each) == restarted
            }
        return outcome

    @property
    def current(self) -> Any:
        """The thread that ran last."""
        return world.Thread.ctype().from_address(self.scheduler.current)

    def site_of(self, thread: Any) -> int:
        """The index, in the layout, of the site at which an engine's thread has stopped."""
        return int(self.layout.placed[self.layout.task_of(thread.number)].code.first_site + thread.site)

    def copy_or_original(self, index: int) -> Bytes:
        """Give an allocation's copy if the engine has made one, and otherwise its own contents.

        An ordinary run writes to the copies, so these bytes are its outputs. A live run writes to the
        originals, so there they are its inputs.
        """
        contents = self.layout.allocations[index].contents
        return contents if self.regions[index].copy else self.copies[index][: len(contents)]

    def defined(self, index: int) -> Bytes | None:
        """The definedness of what `copy_or_original` gives."""
        allocation = self.layout.allocations[index]
        if self.regions[index].copy or allocation.defined is None:
            return allocation.defined
        return self.copies[index][len(allocation.contents) :]

    @property
    def output_indices(self) -> range:
        """The allocations that have outputs. A live run's are in the program's memory already."""
        return range(0 if self.options.is_live else len(self.regions))

    def cells(self, index: int) -> Any:
        """An allocation's shadow, as an array with a record for each word."""
        words = -(-len(self.layout.allocations[index].contents) // WORD)
        return self.shadows[index][: words * CELL].view(_CELL)

    def footprints(self) -> dict[int, tuple[Bytes, Bytes]]:
        """For each allocation that was accessed, give two masks a word: the bytes plainly read, and written.

        A word's last write hides the reads before it. Reads are known only if the allocation
        `may_be_written`.
        """
        found = {}
        for index in (index for index, region in self.regions.items() if region.was_accessed):
            cells = self.cells(index)
            reads, writes = (
                cells[side][:, 0]["what"].astype(np.uint8) & ALL_BYTES for side in ("read", "write")
            )
            found[index] = reads, writes
        return found

    def preserve(self, index: int) -> None:
        """Make the copy of an allocation now, before something other than a live run changes it."""
        allocation = self.layout.allocations[index]
        parts = [allocation.contents] + ([] if allocation.defined is None else [allocation.defined])
        np.concatenate(parts, out=self.copies[index])
        self.regions[index].copy = 0
