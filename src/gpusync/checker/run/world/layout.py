"""Give each task its threads' numbers and its sites, and turn the engine's numbers back into names.

A layout holds all that is the same for every run of a world. Tasks can be added one by one, as a live program
issues them.
"""

from __future__ import annotations

import bisect
import ctypes
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpusync.checker.engine.state import tables, world
from gpusync.checker.engine.state.codes import EVERY_DEVICE, GRANTED, NOBODY, SHARED_STRIDE, Area, Use
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.run.instrumenting.kernels import CheckedKernel, checked_kernel
from gpusync.checker.run.instrumenting.scratch import SCRATCH
from gpusync.checker.run.instrumenting.site_table import SiteTable
from gpusync.checker.run.sites import Site, site_of
from gpusync.checker.run.world.addresses import Range, place_among, private_ranges
from gpusync.checker.run.world.memory import CELL, Allocation, Place
from gpusync.checker.run.world.rules import Rules
from gpusync.checker.run.world.tasks import KernelTask, Task
from gpusync.checker.run.world.threads import Numbering, ThreadId
from gpusync.ir.ops import Op
from gpusync.ir.program import TENSOR_MEMORY, WORK_GROUP_SCRATCH, Instruction
from gpusync.ir.types import Order, Scope
from gpusync.runtime.device import Geometry
from gpusync.targets.cpu.abi import FRAME_ALIGNMENT

Overrides = Mapping[Instruction, tuple[Order, Scope]]

TRUSTED = ("cooperative groups' scratch", WORK_GROUP_SCRATCH)
"""Shared memory in which races are not reported: vendors' own code orders it by means outside the model."""
ONE_THREAD = Geometry((1, 1, 1), (1, 1, 1))
_SCRIPT_ENTRY = Instruction(Op.SUSPEND)


@dataclass(eq=False)
class Code:
    """What the launches of one kernel share, if they have the same origin, shape of block and device.

    Faults are recorded by site. Each line that launches a kernel gets its own sites, so that a waiver on one
    such line hides no fault of another.
    """

    kernel: CheckedKernel | None
    """The kernel is None for the code that all scripts share."""
    first_site: int
    ranges: list[Range]
    template: Any
    """An engine's `Grid` with the shared fields filled in."""
    regions: Any = None
    """The table that the template points at."""
    static_shared_bytes: int = 0


class Placed(NamedTuple):
    task: Task
    code: Code
    numbering: Numbering


class Layout:
    def __init__(self, rules: Rules, widest: Scope, overrides: Overrides) -> None:
        """`widest` is SYSTEM only if several devices may synchronize. Leaving that scope out saves time."""
        self.rules, self.widest, self._overrides = rules, widest, overrides
        self.placed: list[Placed] = []
        self.allocations: list[Allocation] = []
        self.sites: list[Site] = []
        self.tables: list[SiteTable] = []
        """Between them, these tables describe `sites` in order."""
        self.pool_bytes = 0
        """The most that any run has yet taken from the engine's pools."""
        self.written: set[int] = set()
        """The allocations whose reads are worth recording. Runs add to it, to spare later ones a restart."""
        self.needs_every_addition = False
        """Whether a run was restarted because a `Tally` lost an addition. Later runs then use no tallies."""
        self._codes: dict[object, Code] = {}
        self._script_sites: dict[Instruction, int] = {}
        self._firsts: list[int] = []

    @property
    def numbers(self) -> int:
        """How many thread numbers the tasks take."""
        return self.placed[-1].numbering.end if self.placed else 0

    @property
    def fits(self) -> bool:
        """Whether every thread has a 32-bit number, with one to spare."""
        return self.numbers <= NOBODY

    def add_allocation(self, allocation: Allocation) -> None:
        if allocation.may_be_written:
            self.written.add(len(self.allocations))
        self.allocations.append(allocation)

    def add_task(self, task: Task) -> None:
        if isinstance(task, KernelTask):
            numbering = Numbering(task.geometry, self.rules.lanes, self.numbers)
            shape = task.geometry._replace(grid=(0, 0, 0), cooperative=False)
            key: object = task.program, len(task.parameters), shape, task.device, task.peers, task.origin
        else:
            numbering, key = Numbering(ONE_THREAD, self.rules.lanes, self.numbers), None
            for step in task.steps:
                self.script_site(step.instruction)
        if key not in self._codes:
            code = self._kernel_code(task) if isinstance(task, KernelTask) else self._script_code()
            _describe_shape(code.template, numbering)
            self._codes[key] = code
        self.placed.append(Placed(task, self._codes[key], numbering))
        self._firsts.append(numbering.first)

    def script_site(self, instruction: Instruction) -> int:
        if instruction not in self._script_sites:
            self._script_sites[instruction] = len(self.sites)
            # The host's code is not seen, so any value that it reads may steer it.
            use = Use.USED | Use.DECIDES if instruction.results else Use(0)
            self._add_sites([replace(site_of(instruction, 0), is_scripted=True, use=use)])
        return self._script_sites[instruction]

    def _add_sites(self, own: Sequence[Site]) -> SiteTable:
        first = len(self.sites)
        for site in own:
            if first or site.instruction in self._overrides:
                order, scope = self._overrides.get(site.instruction, (site.order, site.scope))
                site = replace(site, index=first + site.index, order=order, scope=scope)
            self.sites.append(site)
        self.tables.append(SiteTable(self.sites[first:], self.widest))
        return self.tables[-1]

    def _script_code(self) -> Code:
        grid = world.Grid.ctype()()
        grid.entry_site, grid.frame_bytes = self.script_site(_SCRIPT_ENTRY), FRAME_ALIGNMENT
        grid.has_acquire_fences, grid.reaches = True, EVERY_DEVICE
        regions = _regions([Range(0, 0, Area.LOCAL, ())], 0)
        grid.regions, grid.region_count = ctypes.addressof(regions), len(regions)
        return Code(None, 0, [], grid, regions)

    def _kernel_code(self, task: KernelTask) -> Code:
        kernel = checked_kernel(task.program, self.rules.lockstep, len(task.parameters))
        first_site = len(self.sites)
        if first_site or self._overrides:
            table = self._add_sites(kernel.sites)
        else:
            self.sites += kernel.sites
            self.tables.append(table := kernel.table(self.widest))
        grid = world.Grid.ctype()()
        ranges, grid.shared_bytes = private_ranges(kernel, task.geometry, len(task.parameters))
        regions = _regions(ranges, grid.shared_bytes)
        grid.regions, grid.region_count = ctypes.addressof(regions), len(regions)
        grid.site_count, grid.entry_site = len(kernel.sites), len(kernel.sites) - 1
        grid.stack_bytes = kernel.stack_bytes
        grid.lockstep, grid.levels, grid.splits_spaces = (
            self.rules.lockstep,
            table.levels,
            table.splits_spaces,
        )
        grid.has_acquire_fences, grid.has_cluster_barriers = (
            table.has_acquire_fences,
            table.has_cluster_barriers,
        )
        grid.reaches = sum(1 << device for device in {task.device, GRANTED + task.device, *task.peers})
        return Code(kernel, first_site, ranges, grid, regions, task.program.shared_bytes)

    def task_of(self, number: int) -> int:
        return bisect.bisect(self._firsts, number) - 1

    def thread(self, number: int) -> ThreadId:
        index = self.task_of(number)
        task, _, numbering = self.placed[index]
        return numbering.thread(number, index, task.device)

    def place(self, unique: int, thread: ThreadId) -> Place | None:
        """Name an address, as logs and faults give it, that this thread accessed."""
        own = self.placed[thread.task].code.ranges
        allocations = (Range.of(allocation, thread.task) for allocation in self.allocations)
        return place_among(itertools.chain(own, allocations), unique)


def _describe_shape(grid: Any, numbering: Numbering) -> None:
    geometry = numbering.geometry
    grid.num_threads[:], grid.cluster_size[:], grid.shifts[:] = (
        geometry.block,
        geometry.cluster,
        numbering.shifts,
    )
    grid.scopes[:] = [sum(shift < 32 - shared for shift in numbering.shifts) for shared in range(33)]
    grid.dynamic_shared_bytes, grid.shared_extent = geometry.shared_bytes, SHARED_STRIDE
    grid.lanes, grid.block_threads, grid.block_warps = numbering.lanes, geometry.threads, numbering.warps
    grid.cluster_blocks = numbering.cluster_blocks


def _regions(ranges: list[Range], shared_bytes: int) -> Any:
    """The engine's table of a grid's own regions, whose storage is the thread's, cluster's or grid's."""
    regions = (tables.Region.ctype() * len(ranges))()
    for region, each in zip(regions, ranges, strict=True):
        region.start, region.size, region.area, region.rank = each.start, each.size, each.area, each.rank
        region.data, region.owners = each.offset - each.start, EVERY_DEVICE
        if each.area is Area.SHARED:
            region.shadow = shared_bytes + (each.offset // WORD - each.start // WORD) * CELL
            region.records_reads, region.is_trusted = True, each.labels[0].name in TRUSTED
            region.is_scratch = each.labels[0].name in SCRATCH
            region.is_tensor_memory = each.labels[0].name == TENSOR_MEMORY
            defined = shared_bytes + shared_bytes // WORD * CELL
            region.to_defined = 0 if region.is_trusted or each.counts_as_set else defined
            region.taints = defined + shared_bytes + 4 * (each.offset - each.start)
        elif each.area is Area.LOCAL:
            region.to_defined, region.taints = each.size, 2 * each.size - 4 * each.start
    return regions
