"""Run a program's work, as late as the host allows.

By the time that the host waits, the graph of work shows which pieces are ordered with all the others. Such a
piece cannot race with other work, so it is run and checked by itself. The rest run together; see live.py.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.run.results import Fault
from gpusync.checker.run.sites import KINDS, depends_on_schedule, site_of
from gpusync.checker.run.world.memory import Bytes
from gpusync.checker.settings import Settings
from gpusync.checker.source import Location
from gpusync.ir.program import Program
from gpusync.programs.device.execution.footprints import as_accesses, of_transfer
from gpusync.programs.device.execution.launches import STOPPED_BY_HANG, KernelFailure, Launches, failure_among
from gpusync.programs.device.execution.live import LiveWorld
from gpusync.programs.device.execution.routines import Report, computed
from gpusync.programs.device.execution.unchecked import deliver, transfer
from gpusync.programs.device.memory import Block, Memory
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.subjects import Tasks
from gpusync.programs.device.work import (
    Box,
    Computed,
    Copy,
    Fill,
    Footprint,
    Free,
    HostCall,
    HostSteps,
    Launch,
    Routine,
    Work,
)
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.child import BadAddress, Ended, Process, Request

_MAY_RUN_AHEAD = Launch | Copy | Fill | Footprint
BURST_SECONDS = 0.5
"""How long the live world runs before the host's other threads are served."""


class Executor:
    def __init__(
        self,
        process: Process,
        memory: Memory,
        wording: HostWording,
        tasks: Tasks,
        launches: Launches,
        settings: Settings,
        is_unseen: bool,
    ) -> None:
        self._process, self._memory, self._wording, self._tasks = process, memory, wording, tasks
        self._launches, self._settings, self._is_unseen = launches, settings, is_unseen
        self.printed = ""
        self.failure: KernelFailure | None = None
        self.start_call: Callable[[Work], None] = lambda work: None
        """Starts a host function. It is called once the work before that function has run."""
        self.report: Report = lambda key, finding: None
        """Reports a bad operand of a routine."""
        self.freed: list[Block] = []
        """The blocks whose stream-ordered freeing has run. Unmapping one takes a call in the program."""
        self.live: LiveWorld | None = None
        self.finished_count = 0
        self.has_stopped = False
        """Whether some work could not finish, so that no later work can be run."""
        self.is_cut_short = False
        """Whether the host has ended early. A kernel that then waits for it has no fault."""
        self._pending: list[Work] = []
        """The work that the host has not yet made run."""
        self._due: deque[Work] = deque()
        """The work that is to go into the live world."""
        self._behind: defaultdict[Work, list[Work]] = defaultdict(list)
        """Work that is held back, by the unfinished host function, routine or held work that it follows."""
        self._calls: list[Work] = []
        """The host functions and routines that wait for their predecessors to run."""
        self._new_faults: list[Fault] = []
        self._ahead: list[tuple[Work, Footprint]] = []
        """The work that has run ahead (see footprints.py) and that the host has not yet waited for."""
        self.released: dict[Block, Request] = {}
        """The blocks to be freed once all the work that has been issued has run."""

    def add(self, work: Work) -> None:
        self._pending.append(work)

    def unstarted(self) -> list[Work]:
        return [*self._due, *self._pending]

    @property
    def outcome(self) -> Outcome:
        """RUNNING if the work that is due can get further without the host."""
        return Outcome.RUNNING if self._due else self.live.outcome if self.live else Outcome.FINISHED

    @property
    def is_held_up(self) -> bool:
        """Whether all the kernels that are left wait for memory to change."""
        return self.outcome in (Outcome.WAITING, Outcome.STUCK)

    @property
    def progress(self) -> tuple[int, int]:
        """This changes whenever a block or a piece of work ends."""
        return self.finished_count, self.live.execution.scheduler.finished_blocks if self.live else 0

    def flush(self, awaited: Sequence[Work] | None = None) -> None:
        """Make all pending work due. If the host's only thread is about to wait, `awaited` is what for."""
        pending, self._pending = self._pending, []
        start = 0
        if awaited is not None and not self.live and not self._due:
            with self._mirrored(), contextlib.closing(self._launches.forecast) as forecast:
                last = [work for work, _ in self._ahead[-1:]]
                alone = [each - len(last) for each in _ordered_with_all([*last, *pending], awaited)]
                for position, index in enumerate(alone):
                    if index < 0:
                        self._ahead.clear()
                        continue
                    self._due += pending[start:index]
                    start = index
                    if not self._finish_world():
                        break
                    forecast.following = functools.partial(_right_after, pending, alone, position)
                    if not self._run_alone(pending[index]):
                        break
                    start += 1
                    self._ahead.clear()
        self._due += pending[start:]

    @property
    def is_one_chain(self) -> bool:
        """Whether each piece of pending work follows the one before."""
        return all(earlier in work.after for earlier, work in itertools.pairwise(self._pending))

    def run_ahead(self, is_optional: bool = False) -> None:
        """Run the pending work while each piece follows the one before, and keep their footprints.

        A footprint has no atomics or fences, so it can hide a fault with later work. If running ahead
        `is_optional` and only saves time, it therefore stops at a kernel that could have such a fault.
        """
        done = 0
        for work in () if self.live or self._due else self._pending:
            follows = not self._ahead or self._ahead[-1][0] in work.after
            if not follows or work.primary or not isinstance(work.action, _MAY_RUN_AHEAD | None):
                break
            if is_optional and isinstance(work.action, Launch) and not _is_simple(work.action):
                break
            if not self._run_alone(work, is_ahead=True):
                break
            done += 1
        del self._pending[:done]

    def retire_all(self) -> None:
        self.close_world()
        self._ahead.clear()

    def abandon(self) -> None:
        """Drop all work that has not run. What it would have written counts as set."""
        self.live, self.has_stopped, self.failure = None, False, KernelFailure.STOPPED
        for unfinished in (
            self._pending,
            self._due,
            self._behind,
            self._calls,
            self._new_faults,
            self._ahead,
        ):
            unfinished.clear()
        for block in self._memory.live.values():
            block.defined = None

    @property
    def is_idle(self) -> bool:
        """Whether all the work that has been issued has run."""
        return not (self._pending or self._behind or self._calls) and self.outcome is Outcome.FINISHED

    def _finish_world(self) -> bool:
        """Run the due work to its end, and close the live world. False if the work needs the host to act."""
        while self.outcome is Outcome.RUNNING:
            self._run_slice(host_may_act=True)
        if self.outcome is Outcome.FINISHED:
            self.close_world()
        return not self.live

    def _run_alone(self, work: Work, is_ahead: bool = False) -> bool:
        action = work.action
        footprint = action if isinstance(action, Footprint) else None
        if isinstance(action, Launch) and not self.failure:
            self.has_stopped = True
            may_be_helped = self._process.can_be_woken or self.is_cut_short
            effect = self._launches.run_alone(work, may_be_helped, is_ahead)
            self.has_stopped = False
            if effect is None:
                return False
            self.printed, self.failure = self.printed + effect.printed, effect.failure
            footprint = effect.footprint
        elif isinstance(action, Copy | Fill) and not self.failure:
            with contextlib.suppress(Ended):
                transfer(action, self._memory, self._process)
            self._note_upload(action)
            footprint = of_transfer(action)
            if is_ahead:
                work.action = footprint  # The data of a copy need not be kept.
        elif isinstance(action, Routine):
            for write in self._compute(work).writes:
                transfer(write, self._memory, self._process)
        elif isinstance(action, Free):
            self._free(action.block)
        if is_ahead:
            self._ahead.append((work, footprint or Footprint("", (), ())))
        work.finished_at = time.perf_counter()
        self.finished_count += 1
        return True

    def _compute(self, work: Work) -> Computed:
        return Computed((), ()) if self.failure else computed(work, self._memory, self._wording, self.report)

    def _note_upload(self, action: Copy | Fill) -> None:
        if not isinstance(action, Copy) or not (target := self._memory.near(action.target.address)):
            return
        if not isinstance(action.source, Box):
            self._launches.effort.note_upload(action.target.address, action.source)
        elif (source := self._memory.near(action.source.address)) and source.gpu is None:
            offset = action.target.address - target.address
            self._launches.effort.note_upload(
                action.target.address, target.bytes[offset : offset + action.target.span]
            )

    def _free(self, block: Block) -> None:
        if self.live:
            self.live.free(block, has_waited=False)
        assert block.freed
        if block.is_mapped:
            self.freed.append(block)
        else:
            self._memory.free(block, block.freed)

    @contextlib.contextmanager
    def _mirrored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(Ended, BadAddress):  # Work still runs after the program has crashed.
                stack.enter_context(self._memory.mirrored())
            yield
        if self.outcome is not Outcome.RUNNING:  # A long run of the live world is one check, in many bursts.
            self._launches.tell("", 1)

    def run(
        self, until: Callable[[], bool], host_may_act: bool = True, seconds: float = BURST_SECONDS
    ) -> None:
        """Run the work that is due, for at least one slice, until it is stuck or has run for long."""
        if self.outcome is Outcome.FINISHED:
            return
        deadline = time.monotonic() + seconds
        with self._mirrored():
            self._run_slice(host_may_act)
            while self.outcome is Outcome.RUNNING and not until() and time.monotonic() < deadline:
                self._run_slice(host_may_act)

    def run_host_steps(self, work: Work) -> LiveWorld:
        """Run a host thread's steps now, ahead of the device's pending work."""
        live, stack = self.world(), [work]
        if live.is_episode_full(work) and live.outcome is Outcome.FINISHED:
            self._end_episode(live, is_last=False)
        while stack:
            if missing := [each for each in stack[-1].after if not self._is_added(each)]:
                stack += missing
            elif not self._is_added(each := stack.pop()):
                self._add_to_world(live, each)
        self._pending = [
            each
            for each in self._pending
            if not isinstance(each.action, HostSteps) or each not in live.indices
        ]
        with self._mirrored():
            while work.finished_at is None:
                self._advance(live, host_may_act=True)
        return live

    def world(self) -> LiveWorld:
        if not self.live:
            self.live = LiveWorld(self._memory, self._wording, self._tasks, self._settings)
            self._recall_ahead(self.live)
        return self.live

    def _recall_ahead(self, live: LiveWorld) -> None:
        """Replay the footprints of the work that ran ahead, before other work can change their bytes."""
        ahead, self._ahead = self._ahead, []
        for work, footprint in ahead:
            work.action = as_accesses(footprint, self._memory)
            live.add(work)
        while live.outcome is Outcome.RUNNING:
            live.advance(True, lambda work, loaded: None)

    def _is_added(self, work: Work) -> bool:
        return work.finished_at is not None or (self.live is not None and work in self.live.indices)

    def _run_slice(self, host_may_act: bool) -> None:
        live = self.world()
        while self._due:
            work = self._due[0]
            if live.is_episode_full(work):
                if live.outcome is Outcome.RUNNING:
                    break
                if live.outcome is Outcome.FINISHED:
                    self._end_episode(live, is_last=False)
            self._due.popleft()
            if earlier := next((each for each in work.predecessors if not self._is_added(each)), None):
                self._behind[earlier].append(work)
            elif isinstance(work.action, HostCall | Routine):
                self._calls.append(work)
            elif not self._is_added(work):
                self._add_to_world(live, work)
        self._advance(live, host_may_act or bool(self._due))

    def _add_to_world(self, live: LiveWorld, work: Work) -> None:
        if isinstance(work.action, Footprint):  # This is an operator that was due as soon as it was issued.
            work.action = as_accesses(work.action, self._memory)
        live.add(work, skips=self.failure is not None and isinstance(work.action, Launch | Copy | Fill))
        self._due.extendleft(reversed(self._behind.pop(work, [])))

    def _advance(self, live: LiveWorld, host_may_act: bool) -> None:
        live.advance(host_may_act, self._finished)
        if live.outcome is Outcome.RUNNING:
            self._launches.tell(
                "checking work that overlaps",
                live.execution.blocks_done / live.execution.blocks,
            )
        self.printed += live.take_printed()
        faults = live.new_faults()
        self._new_faults += faults
        self.failure = self.failure or failure_among(faults)
        if live.outcome > Outcome.STUCK or (faults and live.run().inconclusive):
            self.stop()
        self._start_calls()

    def _start_calls(self) -> None:
        for call in [
            call for call in self._calls if all(each.finished_at is not None for each in call.after)
        ]:
            self._calls.remove(call)
            if isinstance(call.action, Routine):
                call.action = self._compute(call)
                self._due.appendleft(call)
            else:
                self.start_call(call)

    def _finished(self, work: Work, loaded: Bytes) -> None:
        self.finished_count += 1
        if isinstance(work.action, Free):
            self._free(work.action.block)
        elif isinstance(work.action, Copy):
            self._note_upload(work.action)
            if not self._memory.near(work.action.target.address):
                rows = loaded if isinstance(work.action.source, Box) else work.action.source
                with contextlib.suppress(Ended):
                    if rows.size:
                        deliver(work.action.target, rows, self._process)

    def call_returned(self, call: Work, latest: Sequence[Work]) -> None:
        """Make the work after a host function follow everything that the function did."""
        call.action, call.after = None, [*call.after, *latest]
        self._due.append(call)

    def _end_episode(self, live: LiveWorld, is_last: bool) -> None:
        self._launches.check_episode(live, is_last, self._new_faults, self._is_unseen)
        self._new_faults = []
        if not is_last:
            live.start_episode()

    def close_world(self) -> None:
        """Check the last episode. No work that follows may be able to race with the live world's."""
        if self.live:
            self._end_episode(self.live, is_last=True)
        self.live = None

    def interrupt(self) -> None:
        """Report what the live run has met since the last episode, with no time spent on replays."""
        if self.live:
            faults = [*self._new_faults, *self.live.new_faults()]
            self._launches.report_unreplayed(self.live, faults, self._is_unseen)

    def stop(self) -> None:
        """Report why the live world can get no further, and end the program.

        If a kernel has failed, all other work is dropped, as on a GPU, and the program goes on.
        """
        live = self.live
        assert live
        limit = live.run().inconclusive
        self.has_stopped = bool(limit) or not self.failure
        self.close_world()
        if not self.has_stopped:
            self.finished_count += live.abandon()
            self._start_calls()
            return
        if not limit:
            raise NotModelled(STOPPED_BY_HANG)
        where = f" (at {Location.of(limit.site.span)})" if limit.site else ""
        raise NotModelled(f"the program was stopped, since its work did not finish: {limit.message}{where}")


def _is_simple(launch: Launch) -> bool:
    """As `Subject.is_simple`, without instrumenting the kernel."""
    return not launch.geometry.clustered and not _depends_on_schedule(launch.program)


@functools.lru_cache(maxsize=256)
def _depends_on_schedule(program: Program) -> bool:
    return any(depends_on_schedule(site_of(each, 0)) for each in program.instructions() if each.op in KINDS)


def _right_after(works: Sequence[Work], alone: Sequence[int], position: int) -> Iterator[Work]:
    """The pieces of work after the one at `alone[position]`, up to the first that does not run alone."""
    for later in range(position + 1, len(alone)):
        if alone[later] != alone[later - 1] + 1:
            return
        yield works[alone[later]]


def _ordered_with_all(works: Sequence[Work], awaited: Sequence[Work]) -> list[int]:
    """The indices of the pieces that follow all earlier work, and precede all later work and the wait."""
    indices = {work: index for index, work in enumerate(works)}

    def latest(predecessors: Sequence[Work]) -> int:
        return max((indices.get(each, -1) for each in predecessors), default=-1)

    follows: list[int] = []
    is_after_all: list[bool] = []
    tails: set[Work] = set()
    for work in works:
        # A dependent launch starts after all that its primary starts after, and ends after the primary.
        through_primary = follows[indices[work.primary]] if work.primary in indices else -1
        follows.append(max(latest(work.after), through_primary))
        tails.difference_update(work.after)
        is_after_all.append(not tails)
        tails.discard(work.primary)
        tails.add(work)

    found, earliest = [], latest(awaited)
    for index in reversed(range(len(works))):
        if is_after_all[index] and earliest >= index:
            found.append(index)
        earliest = min(earliest, follows[index])
    return found[::-1]
