"""Hints for the faults that no fix removed. They depend only on the form of the fault."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpusync.checker.engine.state.codes import Reason, SiteKind, Use
from gpusync.checker.faults import early_steps, reads_through_cache, steps_of
from gpusync.checker.fixes.links import Gap, Missing
from gpusync.checker.fixes.placement import between, is_polled, ragged_guard
from gpusync.checker.fixes.spelling.lookup import language_of
from gpusync.checker.run import Subject
from gpusync.checker.run.events import Event
from gpusync.checker.run.results import BarrierFault, Failure, Hang, Race, Run, Waiting
from gpusync.checker.run.signals.judging import is_collision
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.tasks import KernelTask, Task
from gpusync.checker.source import source_line, written_at
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Scope, Space

_BLOCKING_CALL = re.compile(r"\b(with|sync|\w*wait\w*|acquire|send|receive)\b")
_UPDATES = (SiteKind.UPDATE, SiteKind.REDUCTION, SiteKind.CAS)
_UNFENCED_HINT = "put a fence between the write and its signal, and another between that signal and the read"
_HANDOVER_HINT = (
    "`arrive_threads` hands over only what comes before it, and only to those who wait: put the first access "
    "before an arrival, and the second after `sync_threads` at that barrier. To reuse a buffer, hand it back "
    "through a second barrier"
)
STALE_HINT = "an old value may have led here, so look first for a fence that a signal or a lock lacks"
INACTIVE_LANE_HINT = "pass `__activemask()`, or a ballot from before the branch"
RUN_AHEAD_HINT = (
    "an arrival does not wait, so this warp runs a round ahead of those that do: alternate between two "
    "barrier names, or have it wait for the others before it arrives again"
)


def _flag_hint(race: Race) -> str:
    """Empty unless one of the accesses polls."""
    polls = (step.site for step in steps_of(race) if step.site.may_read and is_polled(step.site.span))
    return next((f"a flag must be atomic: {language_of(site).phrases.flag}" for site in polls), "")


def is_too_narrow(race: Race) -> bool:
    """Whether both accesses are atomic, and the scope of one leaves the other's thread out."""
    sites = race.first.site, race.second.site
    return all(site.is_strong for site in sites) and any(site.scope < race.distance for site in sites)


def waits_in_library(waiting: Waiting) -> bool:
    """Whether the thread waits inside a library's lock or barrier, whose words mean nothing to the user."""
    span = waiting.at.site.span
    return span.library and _BLOCKING_CALL.search(source_line(span.user.file, span.user.line)) is not None


def waits_in_acquire(waiting: Waiting) -> bool:
    at = waiting.at.site.span.user
    return waits_in_library(waiting) and ".acquire(" in source_line(at.file, at.line)


def task_race_hint(race: Race, subject: Subject) -> str:
    """For a race between two tasks. It is empty if all that is wrong is that neither waits for the other."""
    sites = race.first.site, race.second.site
    for step in early_steps(subject, race):
        wait = language_of(step.site).name_of(Op.GRID_WAIT) or "a wait for the previous kernel"
        return f"put {wait} before the access, or launch without the early start"
    if is_too_narrow(race) and all(site.span.library for site in sites):
        return f"give the object that they share {race.distance.name.lower()} scope"
    if race.reason is not Reason.RACE:
        return _UNFENCED_HINT if race.reason is Reason.UNFENCED else ""
    if all(site.is_strong for site in sites):
        return _atomics_hint(race)
    return _flag_hint(race)


def fence_hint(gaps: Sequence[Gap]) -> str:
    """Empty unless an atomic signal lacks only its release or its acquire."""
    if len(gaps) != 1 or gaps[0].missing not in (Missing.RELEASE, Missing.ACQUIRE):
        return ""
    if not gaps[0].site.is_strong or is_mbarrier(gaps[0].site.instruction):
        return ""
    line = written_at(gaps[0].site.span).line
    if gaps[0].missing is Missing.RELEASE:
        return f"put a fence between the access to the data and the signal on line {line}"
    return f"put a fence between the read of the signal on line {line} and the access to the data"


def race_hint(race: Race, run: Run, subject: Subject) -> str:
    sites = first, second = race.first.site, race.second.site
    level = race.distance
    language = language_of(second)
    phrases = language.phrases
    barrier = language.name_of(Op.BARRIER, race.place.space)
    one_line = first.span.user[:2] == second.span.user[:2]
    if reads_through_cache(race):
        return f"no fence orders such a read: {phrases.plain_load}"
    if race.reason is Reason.UNFENCED:
        return _UNFENCED_HINT
    if first.is_strong and second.is_strong and race.reason is Reason.RACE:
        return _atomics_hint(race)
    if hint := _flag_hint(race):
        return hint
    if _is_updated_elsewhere(race, run):
        return (
            "a compare-and-swap updates this array: if either value will do, make all accesses to it atomic"
        )
    one_statement = one_line and not _has_several_assignments(first.span.user)
    only_stores = first.kind is second.kind is SiteKind.STORE
    overwrites = one_line and any(_overwrites_itself(site, run) for site in sites)
    if (one_statement and only_stores) or overwrites or is_collision(race, subject):
        return "several threads write this element: let only one, or update it with an atomic or under a lock"
    if level <= Scope.BLOCK and one_statement:
        meeting = (
            language.name_of(Op.SYNC_LANE if level is Scope.WARP else Op.BARRIER, race.place.space) or barrier
        )
        return f"read into a variable, call {meeting}, and only then write; if that repeats, call it again"
    if level <= Scope.BLOCK:
        return _barrier_hint(race, subject)
    # A look-back's poll assigns what it reads, so its text does not show that it is one.
    awaits = any(site.is_strong and not site.may_write and Use.DECIDES in site.use for site in sites)
    if awaits and SiteKind.STORE in (first.kind, second.kind):
        return f"a flag's stores must be atomic too: {phrases.flag}"
    if one_line:
        return "write the results to a second array"
    if level is Scope.CLUSTER:
        wider = f"Have the cluster meet between them, with {phrases.cluster_barrier}"
    elif subject.layout.placed[race.second.thread.task].numbering.geometry.cooperative:
        wider = f"Have the grid meet between them, with {phrases.grid_barrier}"
    else:
        wider = "Move one access to another launch, or hand the data over with a release and an acquire"
    return f"{barrier} waits only for its own block. {wider}"


def _atomics_hint(race: Race) -> str:
    smaller, larger = sorted([race.first.site.atomic_size, race.second.site.atomic_size])
    if smaller == larger:
        return "give all the atomics on these bytes one size, and a scope that holds both threads"
    return f"the memory model does not order atomics of {smaller} and of {larger} bytes: give them one size"


def _barrier_hint(race: Race, subject: Subject) -> str:
    """For a race between two statements within a block."""
    sites = race.first.site, race.second.site
    language, kinds = language_of(sites[1]), {site.kind for site in sites}
    warp_sync = language.name_of(Op.SYNC_LANE, race.place.space) if race.distance is Scope.WARP else ""
    if race.distance is Scope.WARP and any(site.is_volatile for site in sites):
        meeting = warp_sync or f"{language.name_of(Op.BARRIER, race.place.space)}, in every thread,"
        return f"lanes need not run in lockstep: call {meeting} between each step's reads and its writes"
    arrives = any(site.kind is SiteKind.BARRIER_ARRIVE and site.span.library for site in subject.sites)
    if arrives and race.distance is Scope.BLOCK:
        return _HANDOVER_HINT
    where = f"where every thread of the block reaches it{_regroup(race, subject)}"
    hint = f"put {language.name_of(Op.BARRIER, race.place.space)} between them, {where}"
    if SiteKind.LOAD in kinds and not kinds.isdisjoint(_UPDATES):
        return f"if either value will do, make the read atomic too. Otherwise, {hint}"
    if warp_sync:
        return f"if only lanes of one warp share it, put {warp_sync} between them. Otherwise, {hint}"
    return hint


def _is_updated_elsewhere(race: Race, run: Run) -> bool:
    """Whether the race is on an array that a compare-and-swap races on, as in union-find."""
    others = (each for each in run.faults if isinstance(each, Race) and each.place.shares_array(race.place))
    return any(step.site.kind is SiteKind.CAS for each in others for step in steps_of(each))


def _has_several_assignments(at: Span) -> bool:
    """nvcc gives one position to a whole line, so two accesses there need not be in one statement."""
    outside_parentheses = re.sub(r"\([^()]*\)|//.*", "", source_line(at.file, at.line))
    return sum("=" in statement for statement in outside_parentheses.split(";")) > 1


def _regroup(race: Race, subject: Subject) -> str:
    """The extra advice for a barrier that would be under a guard such as `if i < n`, or an empty string."""
    first, second = sorted((step.site.span for step in steps_of(race)), key=lambda span: span.user.line)
    guards = [ragged_guard(subject, at, Op.BARRIER) for _, at in between(subject.program, first, second)]
    if not guards or not guards[0]:
        return ""
    return (
        f". On other inputs, as in a ragged last block, line {guards[0].line} lets only some through: "
        "guard each access by itself, and leave the barrier outside"
    )


def _overwrites_itself(site: Site, run: Run) -> bool:
    races = (fault for fault in run.faults if isinstance(fault, Race))
    return any(race.first.site == race.second.site == site for race in races)


def misuse_hint(fault: BarrierFault) -> str:
    if fault.at.site.instruction.op in (Op.CLUSTER_ARRIVE, Op.CLUSTER_WAIT):
        return "have every thread arrive at the cluster's barrier and wait for it, in turn"
    if fault.at.site.is_bare:
        return "have every wave signal the barrier and wait for it, in turn"
    return "use a name below 16, and a count of whole warps"


def assertion_hint(failure: Failure, run: Run, task: Task) -> str:
    """Give the hint for a failed assertion. A task has an `origin` only if a C++ program launched it."""
    if isinstance(task, KernelTask):
        if "cooperative" in failure.message and not task.geometry.cooperative:
            way = "`cudaLaunchCooperativeKernel`" if task.origin else "`cooperative=True`, or `--cooperative`"
            return f"launch it with {way}"
        if "the cluster has no block" in failure.message and not task.geometry.clustered:
            way = "`cudaLaunchAttributeClusterDimension`" if task.origin else "`cluster=`, or `--cluster`"
            return f"give the launch a {way}"
    if run.schedule.number == 1:
        return "it fails even when threads run in order and see the newest values, so check the logic first"
    return "it holds when threads run in order, but nothing makes them"


def range_hint(task: Task, site: Site) -> str:
    phrases = language_of(site).phrases
    if site.kind is SiteKind.CAS and phrases.bounds_of_swap:
        return phrases.bounds_of_swap
    if not isinstance(task, KernelTask) or task.geometry.shared_bytes:
        return phrases.bounds
    if any(each.size is None for each in task.program.variables(Space.SHARED)):
        way = "the third argument in `<<<grid, block, bytes>>>`" if task.origin else phrases.shared_bytes
        return f"the kernel has dynamic shared memory: size it with {way}"
    return phrases.bounds


def polling_hint(hang: Hang, last_write: Event | None) -> str:
    polls = [each.at.site.instruction for each in hang.waiting if each.place]
    swaps = [poll.op for poll in polls if poll.op is Op.ATOMIC_CAS or poll.attribute is AtomicOp.EXCHANGE]
    if last_write and last_write.site.instruction.op in swaps:
        return "a lock is never given back: release it on every path, and take several locks in one order"
    return "write the awaited value on every path, and reset it only once every waiter has seen it"
