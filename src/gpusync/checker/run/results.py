"""What one run gives: raw faults, with no wording, and what it covered."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gpusync.checker.engine.state.codes import Cause, Convention, Limit, Reason
from gpusync.checker.run.events import Log
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.sites import Site
from gpusync.checker.run.world.memory import Bytes, Place
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.attributes import FailureKind
from gpusync.ir.program import Instruction
from gpusync.ir.types import Scope, Space


class Step(NamedTuple):
    """A thread at a site."""

    site: Site
    thread: ThreadId


@dataclass(frozen=True)
class Race:
    """Two accesses that nothing orders. Of all such pairs at two sites, these threads are furthest apart."""

    first: Step
    second: Step
    """The access that ran later."""
    first_writes: bool
    second_writes: bool
    place: Place
    """A byte that both accesses touch."""
    count: int
    """How many times the run saw a race between these sites."""
    event: int
    """In a replay that watches `place`, the index of `second` in the log; -1 if it is not there."""
    reason: Reason = Reason.RACE
    are_equal: bool = False
    """Whether the later access always stored the value that was there already."""
    cause: Cause = Cause.UNORDERED
    convention: Convention = Convention.NONE
    """The convention that allows the race, if any does. Only under strict rules is it then a fault."""
    kind = "race"

    @property
    def distance(self) -> Scope:
        return self.first.thread.distance(self.second.thread)

    @property
    def is_between_tasks(self) -> bool:
        return self.first.thread.task != self.second.thread.task


class Conflict(NamedTuple):
    """Two strong accesses that nothing orders, as the engine numbers them. signals/judging.py judges them."""

    pair: tuple[int, int]
    """The sites of the earlier access and of the later one."""
    threads: tuple[int, int]
    first_writes: bool
    second_writes: bool
    address: int
    cases: int
    event: int
    distance: int
    follows_signal: bool


@dataclass(frozen=True)
class LaneFault:
    at: Step
    reason: Reason
    """One of `decoding.LANE_REASONS`."""
    mask: int
    lane: int
    """The lane to blame: the caller, the one that waits elsewhere, or the shuffle's source."""
    other: Step | None
    """For LANE_ELSEWHERE, where that lane waits."""
    count: int
    kind = "lane"


@dataclass(frozen=True)
class BarrierFault:
    at: Step
    reason: Reason
    """One of `decoding.BARRIER_REASONS`."""
    other: Step | None
    """An earlier arrival that `at` disagrees with, or the first of a phase at which `at` arrives twice."""
    count: int
    convention: Convention = Convention.NONE
    absent: ThreadId | None = None
    """For SKIPPED_BARRIER, a thread that has exited or gone past it."""
    kind = "barrier"


@dataclass(frozen=True)
class MbarrierFault:
    at: Step
    reason: Reason
    """One of `decoding.MBARRIER_REASONS`."""
    place: Place | None
    other: Step | None
    """The initialisation of an overwritten mbarrier, or the update that completed an unawaited phase."""
    count: int
    convention: Convention = Convention.NONE
    kind = "barrier"


@dataclass(frozen=True)
class Unawaited:
    """An asynchronous operation on a block's shared memory, which may still be in flight when it ends."""

    at: Step
    """The operation's signal to its mbarrier or, for a bulk store, its read."""
    place: Place | None
    count: int
    reason: Reason = Reason.UNAWAITED
    convention: Convention = Convention.NONE
    other = None
    kind = "race"


@dataclass(frozen=True)
class RegisterFault:
    """An access to a register of a `wgmma` that lacks its wait, or a `wgmma` that lacks its fence."""

    at: Step
    """Its instruction's attribute is the `RegisterRule` that is broken."""
    other: Step | None
    """The `wgmma` in flight, or the unfenced access. None if the warpgroup has made no fence at all."""
    groups: int
    """How many groups have been committed since the `wgmma` in flight."""
    count: int
    kind = "race"


class Waiting(NamedTuple):
    """The threads that are stuck at one site."""

    at: Step
    """The first of those threads."""
    threads: int
    blocks: int
    place: Place | None
    """What the first thread polls.

    It is None at a barrier or a collective, or in a loop that reads no atomic.
    """
    value: int
    """The value that the thread keeps reading there."""
    behind_wave: bool
    """Whether the thread could go on, but in lockstep waits for other lanes of its wave, which are stuck."""
    watchdog: Site | None = None
    """The trap or the assertion at which the thread gave up waiting, if it did."""


@dataclass(frozen=True)
class Hang:
    """A proved hang: every thread is blocked, or the whole state of the world has repeated."""

    waiting: tuple[Waiting, ...]
    """The threads that spin come first."""
    unstarted: int
    """How many blocks of a grid had no room to start, because `resident` of them were running."""
    resident: int
    residency: bool
    """Whether the launch ends once every block may run at once."""
    tasks: frozenset[int] = frozenset()
    """The indices of the tasks that have a stuck thread."""
    kind = "hang"

    @property
    def is_within_wave(self) -> bool:
        return any(each.behind_wave for each in self.waiting)

    @property
    def awaits_others(self) -> bool:
        """Whether work from outside these tasks could end it, by writing the global memory that is polled."""
        polls_global = any(each.place and each.place.space is Space.GLOBAL for each in self.waiting)
        return polls_global and not self.residency


@dataclass(frozen=True)
class BadAccess:
    """An access that is not allowed. Its thread goes no further, unless the memory happens to be there."""

    at: Step
    reason: Reason
    """OUT_OF_RANGE, MISALIGNED, WRONG_SPACE, READ_ONLY, NO_PEER_ACCESS, BLOCK_EXITED or BLOCK_NOT_STARTED."""
    address: int
    place: Place | None
    """The address relative to the nearest array, if any array is near."""
    count: int
    kind = "bounds"


@dataclass(frozen=True)
class Failure:
    """A FAIL that the front end wrote: a bad index or a false assertion. Its thread goes no further."""

    at: Step
    message: str
    count: int
    event: int
    """In a replay, the index of the last event before the failure."""

    @property
    def kind(self) -> str:
        why = self.at.site.instruction.attribute
        return "bounds" if why is FailureKind.BOUNDS else "lane" if why is FailureKind.MASK else "assert"


@dataclass(frozen=True)
class UnsetUse:
    """A read of bytes that nobody wrote, whose value is used."""

    at: Step
    place: Place
    use: Instruction
    user: ThreadId
    count: int
    kind = "uninitialised"


SURVIVED = ("race", "lane", "uninitialised")
"""The kinds of fault after which every thread goes on, so that a run still has its results."""

Note = Race | LaneFault | Unawaited
Fault = Note | BarrierFault | MbarrierFault | RegisterFault | Hang | BadAccess | Failure | UnsetUse


class Inconclusive(NamedTuple):
    limit: Limit
    site: Site | None
    """Where a thread was at the time."""
    message: str


class Outputs(NamedTuple):
    """What a launch leaves in each allocation, as in the fields of `Run`."""

    contents: tuple[Bytes, ...]
    defined: tuple[Bytes | None, ...]


@dataclass(frozen=True)
class Run:
    schedule: Schedule
    faults: tuple[Fault, ...]
    """One fault for each reason and pair of sites, in the order seen. The first may have caused the rest."""
    notes: tuple[Note, ...]
    """The harmless findings: SAME_VALUE, CONVENTION, and any ABSENT_SOURCE that made no difference."""
    inconclusive: Inconclusive | None
    reached: dict[int, Scope]
    """The index of each site that ran, with the widest distance between two threads that communicated there.

    Threads communicate when one's atomic reads or overwrites what the other's wrote. For every other kind of
    site the distance is THREAD.
    """
    outputs: tuple[Bytes, ...] = field(repr=False)
    """What each of the subject's allocations holds afterwards. One that was never written is not copied."""
    printed: str
    blocks_at_once: int
    """The most blocks that were running when one of them woke an earlier block.

    For the first schedule, this is how many blocks must be resident together.
    """
    steps: int
    stale_loads: int
    """The loads that returned an older value than the newest, and the stores that went before it."""
    conflicts: tuple[Conflict, ...] = field(default=(), repr=False)
    """The unordered pairs of strong accesses. A run with stale loads records none."""
    diverged: bool = False
    """Whether the run stopped short, because the host would have done something other than was recorded."""
    log: Log | None = field(default=None, repr=False)
    """Only a run from `replay` has a log."""
    unset_sites: frozenset[int] = frozenset()
    """The sites at which a kernel read bytes that nobody wrote, whether or not it used them."""
    defined: tuple[Bytes | None, ...] = field(default=(), repr=False)
    """Which bits of each output have been written, as in `Allocation.defined`."""
    has_dropped_unset: bool = False
    """Whether unset bytes were copied to an allocation in which all bytes count as set."""
    unused: tuple[Fault, ...] = ()
    """What would have been faults, if their values had been used."""
    always_used: frozenset[Instruction] = field(default=frozenset(), repr=False)
    """Racing accesses whose values were followed, and were used every time."""
    footprints: dict[int, tuple[Bytes, Bytes]] = field(default_factory=dict, repr=False)
    """If the subject asks, what `Execution.footprints` gives."""
    is_swept: bool = False
    """Whether the sweep made this run. It then stands for every schedule, and `reached` has no distances."""

    @property
    def ok(self) -> bool:
        return not self.faults and self.inconclusive is None

    @property
    def has_excused_stores(self) -> bool:
        """Whether stores raced harmlessly, with one value or with values that nobody used."""
        are_unused = (
            isinstance(each, Race) and each.first_writes and each.second_writes for each in self.unused
        )
        return any(are_unused) or any(note.reason is Reason.SAME_VALUE for note in self.notes)
