"""Run work that may overlap other work or the host, in one world that lasts until the host has waited.

A *world* is the set of tasks that the checker's engine runs together. This *live* run gives the program its
results, and finds races however far apart their accesses are. It is also recorded, in parts called
*episodes*. An episode can be run again under other schedules and with trial fixes, while each host thread
repeats the steps that were recorded for it.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.run import Schedule, Subject
from gpusync.checker.run.passes.decoding import decode_fault, decode_run, fault_records
from gpusync.checker.run.passes.driver import Execution, owners
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import Fault, Run
from gpusync.checker.run.runs import run
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.memory import Bytes
from gpusync.checker.run.world.tasks import KernelTask, ScriptTask, Task
from gpusync.checker.settings import Settings
from gpusync.ir.exchanges import with_lockstep_exchanges
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction
from gpusync.ir.types import Scope
from gpusync.programs.device.execution.unchecked import has_unset_source
from gpusync.programs.device.memory import Block, Memory
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.subjects import Tasks, granted_gpus, named_blocks, pieces, read_arguments
from gpusync.programs.device.work import Box, Copy, Launch, Work
from gpusync.programs.errors import NotModelled

EPISODE_LAUNCHES = 64
"""An episode ends at the first pause after so many launches. A longer one would get fewer schedules."""
EPISODE_TASKS = 4096
EPISODE_BYTES = 256 << 20
"""The most bytes of copies and of the host's writes that an episode keeps."""


class Episode(NamedTuple):
    subject: Subject
    launches: dict[int, Launch]
    """By the index of its task in `subject`."""
    first: int
    """The index in the live world of the subject's first task."""


class LiveWorld:
    def __init__(self, memory: Memory, wording: HostWording, tasks: Tasks, settings: Settings) -> None:
        self._memory, self._wording, self._tasks = memory, wording, tasks
        self.layout = Layout(settings.rules, Scope.SYSTEM, {})
        options = Options(
            most_resident=settings.resident, step_limit=settings.max_steps, prints=True, is_live=True
        )
        self.execution = Execution(self.layout, Schedule(), options)
        self.indices: dict[Work, int] = {}
        self.works: list[Work] = []
        self.pieces: dict[Block, range] = {}
        """The indices of each block's allocations."""
        self._to_come: deque[tuple[Block, range]] = deque()
        """The blocks from pools whose allocation comes after all the work here.

        They are in no episode yet.
        """
        self._has_signalling_task = False
        self.outcome = Outcome.FINISHED
        self._unfinished: deque[int] = deque()
        self._pooled: dict[Block, frozenset[int] | None] = {}
        self._freed: list[Block] = []
        self._last_record: Any = None
        self.page_faults: set[Instruction] = set()
        """The host's accesses that are known only from a page fault."""
        self._blocks_seen = len(memory.blocks)
        for block in memory.live.values():
            self._add_block(block)

        self._first = self._bytes = self._latest_work = 0
        self._launches: dict[int, Launch] = {}
        self._recorded: list[Task] = []
        """The tasks of this episode, with the values that the host's atomics read."""
        self._readers_of_host: dict[Work, list[Block]] = {}
        """The mapped blocks that each work of this episode is given to read, until the host waits for it."""
        self._refillable: set[Block] = set()
        """The mapped blocks that the host may have changed unseen since this episode first read them."""
        self.is_inexact = False
        """Whether the recording may lack a value that the host stored."""

    def _add_block(self, block: Block) -> None:
        first = len(self.layout.allocations)
        for allocation in pieces(block, [self._wording.label(block)]):
            self.layout.add_allocation(replace(allocation, grain=block.grain))
        if block.pool:
            self._to_come.append((block, range(first, len(self.layout.allocations))))
        else:
            self.pieces[block] = range(first, len(self.layout.allocations))

    def _admit_pooled(self) -> None:
        while self._to_come and self._to_come[0][0].first_work <= self._latest_work:
            block, self.pieces[block] = self._to_come.popleft()
            # No pool's grants are empty, so `_follow_grants` will update this.
            self._pooled[block] = frozenset()

    def _catch_up(self) -> None:
        for block in self._memory.blocks[self._blocks_seen :]:
            if block.address in self._memory.live:
                self._add_block(block)
        self._blocks_seen = len(self._memory.blocks)
        self._admit_pooled()
        if not self.layout.fits:
            raise NotModelled("the program launched too many threads without ever waiting for all its work")
        self.execution.catch_up()

    def add(self, work: Work, skips: bool = False) -> None:
        """All the work's predecessors must be here already, or have run before this world began."""
        self._latest_work = max(self._latest_work, work.number)
        task = self._tasks.of(work, self.indices)
        if skips:
            task = ScriptTask(device=task.device, after=task.after)
        elif isinstance(work.action, Launch):
            self._launches[len(self._recorded)] = work.action
            read_arguments(work.action, self._memory)
        elif isinstance(task, ScriptTask):
            if isinstance(work.action, Copy) and has_unset_source(work.action, self._memory):
                self.keep_definedness([self._memory.near(work.action.target.address)])
            self._bytes += sum(step.data.nbytes for step in task.steps if step.data is not None)
        if mapped := [block for block in self._inputs(work) if block and block.is_mapped]:
            self._readers_of_host[work] = mapped
        self.indices[work] = len(self.works)
        self._unfinished.append(len(self.works))
        self.works.append(work)
        self._recorded.append(task)
        if isinstance(task, KernelTask) and self.layout.rules.lockstep:
            # A live run cannot be repeated once a race has shown that the lanes rely on lockstep.
            task = replace(task, program=with_lockstep_exchanges(task.program, only_shared=True))
        self.layout.add_task(task)
        self._has_signalling_task |= self.may_signal(len(self.works) - 1)
        self.outcome = Outcome.RUNNING if self.outcome <= Outcome.STUCK else self.outcome

    def _inputs(self, work: Work) -> Sequence[Block | None]:
        action = work.action
        if isinstance(action, Launch):
            return named_blocks(action, self._memory)
        if isinstance(action, Copy) and isinstance(action.source, Box):
            return [self._memory.near(action.source.address)]
        return []

    def expect_unseen_writes(self, known: Collection[Work]) -> None:
        """The host has waited for the `known` work, and may now fill the memory that it read again.

        A replay has only that memory's first contents. So a later copy from it is recorded with its data,
        and any other use of it starts a new episode.
        """
        for work in [work for work in self._readers_of_host if work in known]:
            self._refillable.update(self._readers_of_host.pop(work))

    def _record_data(self, position: int, loaded: Bytes) -> None:
        """Make the replays of a finished copy store the bytes that it loaded in this run."""
        task = self._recorded[position]
        assert isinstance(task, ScriptTask)
        loads = [step for step in task.steps if step.instruction.op is Op.LOAD]
        stores = zip(task.steps[len(loads) :], loaded.reshape(len(loads), -1), strict=False)
        steps = (*loads, *(store._replace(data=data) for store, data in stores))
        self._recorded[position] = replace(task, steps=steps)
        self._bytes += loaded.nbytes

    def _uses_refillable(self, work: Work) -> bool:
        """Whether a launch is given a block that the host may have filled again, or a copy writes to one."""
        if not self._refillable:
            return False
        if isinstance(work.action, Copy):
            return self._memory.near(work.action.target.address) in self._refillable
        return not self._refillable.isdisjoint(self._inputs(work))

    def advance(self, host_may_act: bool, finished: Callable[[Work, Bytes], None]) -> None:
        """Run for one slice. `finished` is given each work that ends, with the bytes that it loaded."""
        self._catch_up()
        self._follow_grants()
        execution = self.execution
        execution.world.host_may_act = host_may_act
        left = execution.scheduler.unfinished_grids + execution.task_count - execution.world.grid_count
        self.outcome = execution.advance()
        # Tasks mostly end in order, so the search for those that have ended soon stops.
        still_running = []
        for _ in range(left - execution.scheduler.unfinished_grids):
            while not execution.grid(index := self._unfinished.popleft()).has_finished:
                still_running.append(index)
            work, loaded = self.works[index], execution.loaded.pop(index, _NO_BYTES)
            work.finished_at = time.perf_counter()
            if loaded.size and not self._refillable.isdisjoint(self._inputs(work)):
                self._record_data(index - self._first, loaded)
            finished(work, loaded)
        self._unfinished.extendleft(reversed(still_running))

    def abandon(self) -> int:
        """Count the work that is left as finished, and say how much there was."""
        for index in self._unfinished:
            self.works[index].finished_at = time.perf_counter()
        return len(self._unfinished)

    def _follow_grants(self) -> None:
        """A pool's memory may be opened to another GPU after it has been allocated."""
        for block, granted in self._pooled.items():
            if (now := granted_gpus(block)) != granted:
                self._pooled[block] = now
                for index in self.pieces[block]:
                    allocation = self.layout.allocations[index] = replace(
                        self.layout.allocations[index], granted=now
                    )
                    self.execution.regions[index].owners = owners(allocation)

    @property
    def may_signal_host(self) -> bool:
        """Whether a kernel may have handed data to the host, or taken it from the host, through a flag."""
        return self._has_signalling_task and bool(self.execution.world.has_mapped_atomics)

    def may_signal(self, task: int) -> bool:
        """Whether a task has an acquire or a release that reaches beyond its own blocks."""
        return bool(self.layout.placed[task].code.template.levels >> Scope.DEVICE)

    def take_printed(self) -> str:
        text, self.execution.printed = "".join(self.execution.printed), []
        return text

    def new_faults(self) -> list[Fault]:
        """The faults and notes that the run has met since this was last called."""
        records = list(fault_records(self.execution, self._last_record))
        self._last_record = records[-1] if records else self._last_record
        return [decode_fault(self.layout, record) for record in records]

    def atomic_result(self, work: Work, awaits: bool) -> tuple[int, bool]:
        """The value read by the atomic that ends a host thread's steps, and whether it acquired anything.

        With `awaits`, a replay will make the thread wait there until it can read the same value.
        """
        command = self.execution.commands[self.indices[work]][-1]
        if awaits:
            self.expect(work, command.result)
        return command.result, command.learnt

    def expect(self, work: Work, result: int | None) -> None:
        position = self.indices.get(work, -1) - self._first
        if position >= 0 and isinstance(task := self._recorded[position], ScriptTask):
            steps = (*task.steps[:-1], task.steps[-1]._replace(result=result))
            self._recorded[position] = replace(task, steps=steps)

    def preserve(self, block: Block, only_accessed: bool = False) -> None:
        """Keep a block's contents for the episode's replays, before the host changes them."""
        self._catch_up()
        for index in self.pieces.get(block, ()):
            region = self.execution.regions[index]
            if region.copy and (region.was_accessed or not only_accessed):
                self.execution.preserve(index)

    def free(self, block: Block, has_waited: bool) -> None:
        """If the host has waited for the block's users, the freeing cannot race, and takes effect now."""
        self._latest_work = max(self._latest_work, block.first_work)
        self.preserve(block, only_accessed=True)
        self._pooled.pop(block, None)
        self._freed.append(block)
        for index in self.pieces.get(block, ()) if has_waited else ():
            self.execution.regions[index].size = 0

    def is_episode_full(self, work: Work) -> bool:
        """Whether the episode should end before this work. A dependent launch stays with its primary."""
        has_launches = len(self._launches) >= EPISODE_LAUNCHES and isinstance(work.action, Launch)
        is_long = len(self._recorded) >= EPISODE_TASKS or self._bytes >= EPISODE_BYTES
        return is_long or ((has_launches or self._uses_refillable(work)) and not work.primary)

    def episode(self, is_last: bool) -> Episode:
        self._catch_up()
        inputs, defined, first = self.execution.copy_or_original, self.execution.defined, self._first
        kept = (index for indices in self.pieces.values() for index in indices)
        subject = Subject(
            tuple(_renumbered(task, first) for task in self._recorded),
            tuple(
                replace(self.layout.allocations[index], contents=inputs(index), defined=defined(index))
                for index in kept
            ),
            self.layout.rules,
            self.execution.options.most_resident,
            step_limit=self.execution.options.step_limit,
            is_partial=not is_last or self.is_inexact,
        )
        return Episode(subject, self._launches, first)

    def keep_definedness(self, blocks: Iterable[Block | None]) -> None:
        """As `Block.keep_definedness`, for blocks that this world may be using."""
        self._catch_up()
        execution = self.execution
        for block in (
            block for block in blocks if block in self.pieces and block and block.keep_definedness()
        ):
            for index, piece in zip(
                self.pieces[block], pieces(block, [self._wording.label(block)]), strict=True
            ):
                assert piece.defined is not None
                self.layout.allocations[index] = replace(
                    self.layout.allocations[index], defined=piece.defined
                )
                execution.regions[index].to_defined = piece.defined.ctypes.data - piece.contents.ctypes.data
                if execution.regions[index].copy:
                    execution.await_copy(index)
                else:
                    execution.copies[index] = np.concatenate([execution.copies[index], piece.defined])

    def follow_unset(self, replay: Run, is_last: bool) -> None:
        """Learn from a replay where kernels have copied unset bytes, which the live run does not track."""
        if replay.has_dropped_unset:
            self.keep_definedness(list(self.pieces))
            replay = run(self.episode(is_last).subject, replay.schedule)
        kept = [self.layout.allocations[index] for indices in self.pieces.values() for index in indices]
        # A replay that has left other values may have put the unset bytes elsewhere too.
        if replay.ok and all(map(np.array_equal, (each.contents for each in kept), replay.outputs)):
            for allocation, defined in zip(kept, replay.defined, strict=True):
                if allocation.defined is not None and defined is not None:
                    np.bitwise_and(allocation.defined, defined, out=allocation.defined)

    def host_memory_differs(self, replay: Run) -> bool:
        """Whether a replay of this episode left other values in mapped memory than the program sees."""
        kept = (self.layout.allocations[index] for indices in self.pieces.values() for index in indices)
        return any(
            allocation.is_mapped and not np.array_equal(allocation.contents, output)
            for allocation, output in zip(kept, replay.outputs, strict=True)
        )

    def run(self) -> Run:
        """All that the live run has found so far."""
        return decode_run(self.execution)

    def whole(self) -> Subject:
        """A subject in which to name the live run's faults. It cannot be run."""
        tasks = tuple(placed.task for placed in self.layout.placed)
        return Subject(tasks, tuple(self.layout.allocations), self.layout.rules)

    def start_episode(self) -> None:
        """Drop the recording so far. No task may be running."""
        execution, placed = self.execution, self.layout.placed
        for index in range(self._first, len(placed)):
            if isinstance(task := placed[index].task, ScriptTask):
                placed[index] = placed[index]._replace(task=replace(task, steps=()))
                self.works[index].action = None
                del execution.commands[index]
        for block in self._freed:
            for index in self.pieces.pop(block, ()):
                execution.drop(index)
        for indices in self.pieces.values():
            for index in indices:
                if not execution.regions[index].copy:
                    execution.await_copy(index)
        self._first, self._bytes, self._launches, self._recorded, self._freed = len(placed), 0, {}, [], []
        self.is_inexact, self._readers_of_host, self._refillable = False, {}, set()
        execution.sites["read_unset"] = False


_NO_BYTES = np.empty(0, np.uint8)


def _renumbered(task: Task, first: int) -> Task:
    """The task as one of an episode, in which all tasks before `first` have finished before any starts."""

    def moved(index: int | None) -> int | None:
        return None if index is None or index < first else index - first

    after = tuple(index - first for index in task.after if index >= first)
    if isinstance(task, KernelTask):
        return replace(task, after=after, primary=moved(task.primary))
    return replace(task, after=after, previous=moved(task.previous))
