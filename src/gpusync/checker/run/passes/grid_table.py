"""Describe each task to the engine as a `Grid`: a kernel with its blocks, or a script with its commands."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from gpusync.checker.engine.state import tables, world
from gpusync.checker.engine.state.codes import HOST, CommandKind, Interleaving
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.instrumenting.site_table import site_address, site_records
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.passes.workspace import Workspace
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.world.layout import Code, Layout, Placed
from gpusync.checker.run.world.memory import Bytes
from gpusync.checker.run.world.tasks import KernelTask, ScriptTask, predecessors
from gpusync.ir.ops import Op
from gpusync.ir.types import Scope
from gpusync.targets.cpu.jit import Library

WINDOW = 64
"""How many blocks of a grid run at once in a schedule that reorders them."""
INTERLEAVED_THREADS = 2048
"""The most threads that run at once when they take turns, since contention is quadratic in their number."""
LARGE_LAUNCH = 1 << 18
"""A launch of so many threads repays the time that it takes to optimise its kernel."""
USUAL_RUNS = 8
"""A launch that reads atomics gets about so many runs, so it repays optimisation with fewer threads."""
WIDE_LEVELS = 1 << Scope.DEVICE | 1 << Scope.SYSTEM
"""The scopes that reach from one grid to another."""
_GRID = world.Grid.ctype()


class GridTable:
    def __init__(
        self, state: Any, workspace: Workspace, layout: Layout, schedule: Schedule, options: Options
    ) -> None:
        self._world, self._workspace = state, workspace
        self._layout, self._schedule, self._options = layout, schedule, options
        self.count = self.blocks = 0
        self.most_threads = 0
        """The most threads that any one grid can run at once."""
        self.devices: set[int] = set()
        """The devices that run a kernel or a host thread."""
        self.commands: dict[int, Any] = {}
        """The engine's form of each script, by the index of its task."""
        self.loaded: dict[int, Bytes] = {}
        """The bytes that each copy has read, by the index of its task."""
        self._free_clusters: dict[Code, Any] = {}
        self._libraries: set[Library] = set()

    def __getitem__(self, task: int) -> Any:
        return _GRID.from_address(self._address(task))

    def _address(self, task: int | None) -> int:
        return 0 if task is None else int(self._world.grids + task * ctypes.sizeof(_GRID))

    def add(self, placed: Placed, levels: int) -> None:
        """`levels` are the scopes of all the world's releases and acquires so far."""
        task, code, numbering = placed
        ctypes.memmove(self._address(self.count), ctypes.addressof(code.template), ctypes.sizeof(_GRID))
        grid = self[self.count]
        if code not in self._free_clusters:
            self._free_clusters[code] = world.FreeClusters.ctype()()
            if code.kernel and grid.lockstep:
                own = slice(code.first_site, code.first_site + grid.site_count)
                site_records(self._world)["position"][own] = code.kernel.positions(self._schedule.reverse)
        grid.free_clusters = ctypes.addressof(self._free_clusters[code])
        grid.sites, grid.device = site_address(self._world, code.first_site), task.device
        grid.levels |= WIDE_LEVELS if self._options.is_live else levels & WIDE_LEVELS
        # In a live world, a later kernel may add a clock for shared memory while this grid runs. That is too
        # late for this grid to use it.
        grid.splits_spaces |= self._world.splits_spaces and not self._options.is_live
        grid.first_thread, grid.numbers = numbering.first, numbering.end - numbering.first
        grid.range_shift, grid.ranges = numbering.range_shift, grid.numbers >> numbering.range_shift
        grid.num_blocks[:], grid.clusters = numbering.geometry.grid, numbering.clusters
        after = [self._address(earlier) for earlier in predecessors(task)]
        grid.after, grid.after_count = (
            self._workspace.keep((ctypes.c_uint64 * len(after))(*after)),
            len(after),
        )
        grid.window = grid.resident = 1
        self.blocks += numbering.geometry.blocks
        if isinstance(task, KernelTask) or task.device == HOST:
            self.devices.add(task.device)
        if isinstance(task, KernelTask):
            self._describe_kernel(grid, task, code)
        else:
            self._describe_script(grid, task)
        self.count += 1

    def _describe_kernel(self, grid: Any, task: KernelTask, code: Code) -> None:
        geometry, options = task.geometry, self._options
        assert code.kernel
        kernel = code.kernel.tracked if options.most_taints else code.kernel
        grid.frame_bytes = kernel.frame_bytes
        runs = USUAL_RUNS if self._world.has_strong_reads else 1
        library, grid.resume = kernel.load(runs * geometry.blocks * geometry.threads >= LARGE_LAUNCH)
        self._libraries.add(library)
        grid.report, grid.primary = hooks().keep_values, self._address(task.primary)
        grid.parameters = self._workspace.keep(
            ctypes.create_string_buffer(task.parameters, len(task.parameters) + 8)
        )
        blocks = options.most_resident or self._layout.rules.resident_blocks(
            geometry, code.static_shared_bytes
        )
        resident = grid.clusters if options.all_resident else blocks // grid.cluster_blocks
        grid.resident = max(1, min(resident, grid.clusters))
        grid.window = min(self._window(grid), grid.resident)
        self.most_threads = max(self.most_threads, grid.resident * grid.cluster_blocks * grid.block_threads)

    def _window(self, grid: Any) -> int:
        """How many clusters of the grid start together."""
        if self._schedule.interleaving is not Interleaving.UNTIL_WAIT:
            blocks = min(max(4, INTERLEAVED_THREADS // grid.block_threads), WINDOW)
        elif self._schedule.reverse:
            blocks = WINDOW
        else:
            return 1  # A later block would only run once the earlier ones wait, so it need not start sooner.
        return int(max(2, blocks // grid.cluster_blocks))

    def _describe_script(self, grid: Any, task: ScriptTask) -> None:
        commands = self.commands[self.count] = (tables.Command.ctype() * len(task.steps))()
        grid.commands, grid.command_count = ctypes.addressof(commands), len(commands)
        grid.previous = self._address(task.previous)
        is_copy = task.device != HOST
        loads = [step for step in task.steps if is_copy and step.instruction.op is Op.LOAD]
        size = sum(step.size * step.rows for step in loads)
        stays_on_device = bool(loads) and len(loads) < len(task.steps)
        loaded = np.zeros(size << stays_on_device, np.uint8)
        self.loaded[self.count] = loaded[:size]
        ends = {Op.LOAD: loaded.ctypes.data, Op.STORE: loaded.ctypes.data}
        for command, step in zip(commands, task.steps, strict=True):
            command.kind, command.site = step.kind, self._layout.script_site(step.instruction)
            command.target, command.size, command.rows, command.pitch = step[2:6]
            command.operand, command.expected = step.operand or 0, step.expected
            command.result, command.awaits_result = step.result or 0, step.result is not None
            command.is_done = self._options.is_live and not is_copy
            if step.data is not None:
                command.buffer = step.data.ctypes.data
            elif step.kind is CommandKind.RANGE and is_copy and step.operand is None:
                command.buffer = ends[step.instruction.op]
                command.marks = (command.buffer + size) * stays_on_device
                ends[step.instruction.op] += step.size * step.rows
