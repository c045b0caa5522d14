"""Try fixes on the kernel until it is clean, and then weaken them as far as it stays clean.

One mistake often causes several faults, and the later ones are called its *echoes*. Fixing a fault tells them
apart: what goes away with it was an echo, and what is left is another mistake.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from gpusync.checker.engine.state.codes import Cause, EventKind, Reason, SiteKind
from gpusync.checker.faults import identity, is_asynchronous, reads_through_cache, steps_of
from gpusync.checker.fixes.applying import edited
from gpusync.checker.fixes.candidates import Fix, FixPart, candidate_fixes, last_resorts, unwritable_fence
from gpusync.checker.fixes.edits import Action, Edit, combine, weaker_strengths
from gpusync.checker.fixes.excerpts import excerpt
from gpusync.checker.fixes.insertion import frame_within
from gpusync.checker.fixes.links import Gap, Gaps, Missing
from gpusync.checker.fixes.pipelines.gaps import likeliest_cause, pipeline_gaps
from gpusync.checker.fixes.placement import is_polled
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.checker.fixes.spelling.lookup import changes_for, nearest, spell
from gpusync.checker.fixes.waves.assumptions import Assumption
from gpusync.checker.fixes.waves.width import Width, first_run
from gpusync.checker.run import Exploration, Subject
from gpusync.checker.run.events import Event
from gpusync.checker.run.results import SURVIVED, Failure, Fault, Hang, Race, Run
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.sites import is_mbarrier
from gpusync.checker.run.world.memory import Place
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction
from gpusync.runtime.cores import usable_cores
from gpusync.runtime.lookahead import in_turn

MOST_FINDINGS = 50
_ROUNDS = 10
"""How many times one fault may come back, each time after a fix that removed a part of it."""
_TRIES = 12
_COSTLY_TRIES = 2
"""How many fixes an ordinary race gets in a kernel beyond LARGEST_PIPELINE that has no mbarrier."""
_REFUTATIONS = 3
"""A fault gets only a hint once so many of its fixes have failed as text."""
_UNPROVED_EDITS = 3
"""A fix of more edits than this is dropped if it leaves a fault, since it has only moved the fault around."""
LARGEST_PIPELINE = 6_000
"""The IR instructions of the largest pipeline on which fixes are tried.

Each trial compiles the kernel again, and a library's kernel takes minutes. Its log alone gives a good hint.
"""
STEPS_PER_INSTRUCTION = 2048
"""Compiling one IR instruction for the checker takes about as long as so many steps of a run."""

Ignore = Callable[[Fault], bool]
Refuted = defaultdict[Hashable, set[frozenset[Edit]]]
"""For the identity of each fault, the fixes that have failed as text."""


class Explore(Protocol):
    def __call__(
        self, subject: Subject, first: Schedule | None, ignore: Ignore, *, may_sweep: bool = True
    ) -> Exploration:
        """Run `first`, if given, and then all other schedules, until one has a fault that is not ignored."""


@dataclass(eq=False)
class Diagnosis:
    """A fault, the run that showed it, and what to do about it."""

    fault: Fault
    subject: Subject
    run: Run
    parts: list[FixPart] = field(default_factory=list)
    verified: bool = False
    caveat: str = ""
    """How far the fix was checked, if its text was not compiled and checked again."""
    rewrite: Spelling | None = None
    """A fix that exists only as text, in place of `parts`."""
    is_last_allowed: bool = False
    """Whether the search stopped here at a cap, with faults left."""
    suspected: Gaps = ()
    """What the log shows to be missing. The hint goes by this if no fix works."""
    assumptions: tuple[Assumption, ...] = ()
    """The text of the kernel that seems to take a wave for 32 lanes."""
    on_32_lanes: Run | None = None
    """The first run of the same source on waves of 32 lanes, if the fault does not occur there."""

    @property
    def edits(self) -> tuple[Edit, ...]:
        return combine(part.edit for part in self.parts)

    @property
    def gaps(self) -> list[Gap]:
        """What is missing, going by the edits that weakening has left."""
        closed = [shown for gaps, edit in self.parts for gap in gaps for shown in _as_closed(gap, edit)]
        return closed or list(self.suspected)

    def last_write(self, place: Place) -> Event | None:
        """The last write, in modification order, that changed the value."""
        log = excerpt(self.subject, self.run.schedule, self.fault, (place.address,)).log
        writes = (EventKind.WRITE, EventKind.UPDATE)
        events = (event for event in log if event.address == place.address and event.kind in writes)
        lasting = (event for event in events if not event.is_stale)
        changes = [next(same) for _, same in itertools.groupby(lasting, lambda event: event.value)]
        # A poll by `atomic_add(word, 0)` may be all that ever wrote it.
        polls = [
            step.site for step in steps_of(self.fault) if step.site.instruction.attribute is AtomicOp.ADD
        ]
        return changes[-1] if changes and (len(changes) > 1 or changes[0].site not in polls) else None


class Repair:
    """One search for the fixes of all a subject's faults, which are tried as edits to its programs."""

    def __init__(self, subject: Subject, explore: Explore, waived: Ignore, refuted: Refuted) -> None:
        self.refuted = refuted
        self.original = subject
        self.explore = explore
        self.waived = waived
        self.width = Width(subject)
        self.diagnoses: dict[Hashable, Diagnosis] = {}
        self.given_up: set[Hashable] = set()
        """Faults that no fix removed, with those that may be their echoes."""
        self.relied_on: set[Hashable] = set()
        """The cases that the conventions excuse once every fault has its fix."""
        self.always_used: frozenset[Instruction] = frozenset()
        """The values of these accesses were all used, so a trial of a barrier need not follow them again."""
        self.has_mbarrier = any(is_mbarrier(site.instruction) for site in subject.sites)
        is_pipeline = self.has_mbarrier or any(site.instruction.agent for site in subject.sites)
        self.size = sum(1 for _ in subject.program.instructions())
        self.is_affordable = not is_pipeline or self.size <= LARGEST_PIPELINE

    def ignores(self, fault: Fault) -> bool:
        return identity(fault) in self.given_up or self.waived(fault)

    def faults(self, run: Run | None) -> list[Fault]:
        return [fault for fault in run.faults if not self.ignores(fault)] if run else []

    @property
    def parts(self) -> list[FixPart]:
        return [part for diagnosis in self.diagnoses.values() for part in diagnosis.parts]

    def edited(self, parts: Iterable[FixPart]) -> Subject:
        if not (edits := combine(part.edit for part in parts)):
            return self.original
        # Whether a value is used may depend on an atomic, so kernels that have one get no shortcut.
        has_no_atomic = self.original.is_simple and all(edit.inserts for edit in edits)
        subject = edited(self.original, edits)
        return replace(subject, always_used=self.always_used) if has_no_atomic else subject

    def attempt(self, parts: Iterable[FixPart], first: Run) -> Exploration:
        return self.explore(self.edited(parts), first.schedule, self.ignores)

    def attempts(
        self, fixes: Iterable[Fix], parts_with: Callable[[Fix], Iterable[FixPart]], first: Run, alone: int = 0
    ) -> AbstractContextManager[Iterator[tuple[Fix, Exploration]]]:
        """Attempt each fix in turn.

        The first `alone` are tried one by one, and later ones begin on idle cores.

        Only one thread compiles at a time, so only as many begin early as can be compiled during one run.
        """
        ahead = min(usable_cores() // 2, first.steps // (STEPS_PER_INSTRUCTION * self.size or 1))
        return in_turn(
            lambda fix: self.attempt(parts_with(fix), first), fixes, lambda number: ahead * (number >= alone)
        )

    def run(self, state: Exploration) -> list[Diagnosis]:
        self.always_used = state.failing.always_used if state.failing else frozenset()
        rounds: Counter[Hashable] = Counter()
        while run := state.failing:
            fault = likeliest_cause(self.faults(run))
            if self.diagnoses and not self.is_independent(fault):
                break
            if len(self.diagnoses) == MOST_FINDINGS and identity(fault) not in self.diagnoses:
                *_, last = self.diagnoses.values()
                last.is_last_allowed = True
                break
            rounds[identity(fault)] += 1
            diagnosis = self.diagnoses.setdefault(
                identity(fault), Diagnosis(fault, self.edited(self.parts), run)
            )
            if rounds[identity(fault)] <= _ROUNDS and (progress := self.find_fix(run, fault)):
                fix, state = progress
                if not diagnosis.parts and (earlier := self.widened_by(fix)):
                    del self.diagnoses[identity(fault)]
                    diagnosis = earlier
                diagnosis.parts += fix
            else:
                diagnosis.parts = []
                self.given_up |= {identity(other) for other in run.faults if may_echo(other, fault)}
                if isinstance(fault, Race):
                    self.absorb(fault)
                elif isinstance(fault, Hang) or len(self.original.tasks) == 1:
                    break
                if self.is_affordable:
                    state = self.attempt(self.parts, run)
                else:
                    state = Exploration([run], run if self.faults(run) else None)
        if state.failing is None and not state.inconclusive:
            self.relied_on = _relied_on(state)
            self.weaken()
        elif state.failing is not None and self.parts:
            state = self.attempt(self.parts, state.failing)
        for diagnosis in self.diagnoses.values():
            diagnosis.verified = bool(diagnosis.parts) and state.failing is None and not state.inconclusive
            if not diagnosis.verified and len(diagnosis.edits) > _UNPROVED_EDITS:
                diagnosis.parts = []
        return list(self.diagnoses.values())

    def widened_by(self, fix: Fix) -> Diagnosis | None:
        """The earlier diagnosis whose fix this one strengthens, as when distant threads meet its fault."""
        own = len(combine(part.edit for part in fix))
        for earlier in self.diagnoses.values():
            together = [*earlier.parts, *fix]
            builds_on = len(combine(part.edit for part in together)) < len(earlier.edits) + own
            if builds_on and not self.is_refuted(earlier.fault, together):
                return earlier
        return None

    def absorb(self, unfixed: Race) -> None:
        """Merge into a race with no fix the earlier ones on its array, whose barriers only helped in part."""
        for key, earlier in list(self.diagnoses.items()):
            same_array = isinstance(earlier.fault, Race) and earlier.fault.place.shares_array(unfixed.place)
            if same_array and earlier.parts and {gap.missing for gap in earlier.gaps} == {Missing.BARRIER}:
                self.given_up |= {identity(other) for other in earlier.run.faults if may_echo(other, unfixed)}
                del self.diagnoses[key]

    def is_independent(self, fault: Fault) -> bool:
        if isinstance(fault, Hang) and fault.waiting[0].at.site.kind is SiteKind.LOOP:
            # A compiler hoists a plain load out of its polling loop, and the empty loop then hangs.
            return False
        unfixed = (diagnosis.fault for diagnosis in self.diagnoses.values() if not diagnosis.parts)
        return not any(may_echo(fault, cause) for cause in unfixed)

    def find_fix(self, run: Run, fault: Fault) -> tuple[Fix, Exploration] | None:
        """The first fix that leaves no fault; or else the one that removes this and leaves fewest."""
        if isinstance(fault, Race) and reads_through_cache(fault):
            return None
        subject, diagnosis = self.edited(self.parts), self.diagnoses[identity(fault)]
        diagnosis.assumptions, diagnosis.on_32_lanes = self.width.assumptions, self.on_32_lanes(run, fault)
        if diagnosis.on_32_lanes:  # A barrier or a fence could only hide that the results are wrong.
            return None
        in_pipeline = pipeline_gaps(subject, run, fault)
        diagnosis.suspected = diagnosis.suspected or next(iter(in_pipeline), ())
        if not self.is_affordable and (in_pipeline or self.has_mbarrier or is_asynchronous(fault)):
            return None
        if len(self.refuted[identity(fault)]) >= _REFUTATIONS:
            diagnosis.suspected = diagnosis.suspected or unwritable_fence(subject, run, fault, True)
            return None

        def stands(fix: Fix) -> bool:
            return not self.is_refuted(fault, [*diagnosis.parts, *fix])

        def with_earlier(fix: Fix) -> list[FixPart]:
            return [*self.parts, *fix]

        partial, narrowing = [], []
        proposed = _distinct(candidate_fixes(subject, run, fault, in_pipeline))
        tried = itertools.islice(filter(stands, proposed), _TRIES if self.is_affordable else _COSTLY_TRIES)
        with self.attempts(tried, with_earlier, run, alone=1) as attempts:
            for fix, after in attempts:
                if after.failing is None and not after.inconclusive:
                    return fix, after
                if self.helps(fix, fault, run, after):
                    partial.append((fix, after))
                elif _narrows(fix, fault, run, after):
                    narrowing.append((fix, after))
        if partial:
            return min(partial, key=lambda tried: self.remaining(fault, tried[1]))
        desperate = filter(stands, last_resorts(subject, run, fault) if self.is_affordable else ())
        with self.attempts(desperate, with_earlier, run) as attempts:
            for fix, after in attempts:
                if after.failing is None or (len(fix) == 1 and self.helps(fix, fault, run, after)):
                    return fix, after
        if not (narrowing or diagnosis.suspected):
            diagnosis.suspected = unwritable_fence(subject, run, fault, bool(self.refuted[identity(fault)]))
        # Threads may reach the same two accesses by several paths, each with a gap of its own.
        return min(narrowing, key=lambda tried: _cases(fault, tried[1].runs[0]), default=None)

    def on_32_lanes(self, run: Run, fault: Fault) -> Run | None:
        """Give a run on 32 lanes if the fault is absent there.

        A fault of stale loads could be absent by chance.
        """
        if run.stale_loads or not self.width.narrow:
            return None

        def is_another(other: Fault) -> bool:
            return self.ignores(other) or (other.kind in SURVIVED and not may_echo(other, fault))

        narrow = edited(self.width.narrow, combine(part.edit for part in self.parts))
        exploration = self.explore(narrow, None, is_another, may_sweep=False)
        return first_run(exploration) if exploration.ok else None

    def is_refuted(self, fault: Fault, parts: Iterable[FixPart]) -> bool:
        return frozenset(combine(part.edit for part in parts)) in self.refuted[identity(fault)]

    def helps(self, fix: Fix, fault: Fault, before: Run, after: Exploration) -> bool:
        if any(_persists(fault, again) for again in after.runs[0].faults):
            return False
        # Stronger ordering only removes executions, but a barrier or a new mask can make faults of its own.
        if _only_orders(fix):
            return True
        known = set(map(identity, before.faults))
        left = self.faults(after.failing)
        return not after.inconclusive and all(isinstance(new, Race) or identity(new) in known for new in left)

    def remaining(self, fault: Fault, after: Exploration) -> tuple[bool, int]:
        left = set(map(identity, self.faults(after.failing)))
        return identity(fault) in left, len(left)

    def weaken(self) -> None:
        """Keep each single step down that leaves the kernel clean, until there is none."""
        needed = self.needed_barriers()
        for key, diagnosis in list(self.diagnoses.items()):
            if not diagnosis.parts:
                continue
            diagnosis.parts = _one_for_each_edit(diagnosis.parts)
            if diagnosis in needed:
                continue
            # A race shows in every run that takes its path, so a clean trial proves a weaker fix. A stale
            # load may not show, so its fix stays as the path suggests.
            proved = isinstance(diagnosis.fault, Race) and not diagnosis.run.stale_loads
            for edit in [part.edit for part in diagnosis.parts]:
                part = next(each for each in diagnosis.parts if each.edit is edit)
                current = part if proved or part.gaps[0].missing is Missing.ORDER else None
                while current is not None:
                    current = self.step_down(diagnosis, current)
            if not diagnosis.parts:
                del self.diagnoses[key]

    def needed_barriers(self) -> set[Diagnosis]:
        """Among many new barriers, find those that cannot be dropped, without a trial for each.

        Barriers order two accesses only if a single barrier lies between them. So a barrier is needed if no
        other barrier removes any case of its race. Dropping the barriers by the bits of their indices gives,
        in a few trials, one in which that barrier is out while any given other is in.
        """
        lone = [
            each
            for each in self.diagnoses.values()
            if isinstance(each.fault, Race)
            and [edit.op for edit in each.edits if edit.inserts] == [Op.BARRIER]
            if len(each.edits) == 1
        ]
        bits = len(lone).bit_length()
        if len(lone) <= 2 * bits:
            return set()
        needed = set(lone)
        for bit, value in itertools.product(range(bits), (0, 1)):
            out = {each for number, each in enumerate(lone) if number >> bit & 1 == value}
            parts = (part for each in self.diagnoses.values() if each not in out for part in each.parts)
            after = self.attempt(parts, lone[0].run).runs[0]
            needed -= {each for each in out if _cases(each.fault, after) != _cases(each.fault, each.run)}
        return needed

    def step_down(self, diagnosis: Diagnosis, part: FixPart) -> FixPart | None:
        """Put a weaker part in this one's place if that works, and return it."""
        kept, position = diagnosis.parts, diagnosis.parts.index(part)
        replacements: list[Fix] = [()] if len(self.parts) > 1 else []
        replacements += [(part._replace(edit=edit),) for edit in self.weaker_edits(part.edit)]

        def own_parts(replacement: Fix) -> list[FixPart]:
            return [*kept[:position], *replacement, *kept[position + 1 :]]

        def all_parts(replacement: Fix) -> Iterator[FixPart]:
            for each in self.diagnoses.values():
                yield from own_parts(replacement) if each is diagnosis else each.parts

        standing = (each for each in replacements if not self.is_refuted(diagnosis.fault, own_parts(each)))
        with self.attempts(standing, all_parts, diagnosis.run) as attempts:
            weaker = next((replacement for replacement, after in attempts if self.is_enough(after)), None)
        if weaker is None:
            return None
        diagnosis.parts = [each if weaker else _with_releases(each, part.gaps) for each in own_parts(weaker)]
        return next(iter(weaker), None)

    def is_enough(self, after: Exploration) -> bool:
        """Whether the fixes leave no fault, and rely on no convention that the stronger fixes did not."""
        return after.ok and _relied_on(after) <= self.relied_on

    def weaker_edits(self, edit: Edit) -> Iterator[Edit]:
        if (edit.action is Action.SET and not edit.is_of_barrier) or edit.op is Op.FENCE:
            for strength in weaker_strengths(edit.op, edit.new, self.original.is_clustered):
                weaker = replace(edit, new=strength)
                above_old = edit.old.join(strength)[:2] == strength[:2] and strength != edit.old
                orders = edit.op is not Op.FENCE or strength.order.acquires or strength.order.releases
                if above_old and orders and nearest(weaker) == weaker and spell(weaker):
                    yield weaker


def _relied_on(exploration: Exploration) -> set[Hashable]:
    return {
        identity(note) for run in exploration.runs for note in run.notes if note.reason is Reason.CONVENTION
    }


def _persists(fault: Fault, again: Fault) -> bool:
    """Whether a fault is still there. It is a new one if only a proxy fence or an order is now missing."""
    if isinstance(fault, Race) and isinstance(again, Race):
        is_widened = fault.reason is Reason.RACE and again.reason is Reason.UNFENCED
        if is_widened or fault.cause < Cause.PROXY <= again.cause:
            return False
    return identity(fault) == identity(again)


def _only_orders(fix: Fix) -> bool:
    orders = (Op.FENCE, Op.GRID_WAIT, Op.PROXY_FENCE, Op.ASYNC_WAIT)
    return all(part.edit.action in (Action.SET, Action.SURROUND) or part.edit.op in orders for part in fix)


def _narrows(fix: Fix, fault: Fault, before: Run, after: Exploration) -> bool:
    return _only_orders(fix) and _has_text(fix) and _cases(fault, after.runs[0]) < _cases(fault, before)


def _has_text(fix: Fix) -> bool:
    return all(changes_for(part.edit) for part in fix)


def _with_releases(part: FixPart, dropped: Iterable[Gap]) -> FixPart:
    """A new fence just before a signal supplies its release too, which the report should still name."""
    edit = part.edit
    if edit.action is not Action.BEFORE or not edit.new.order.releases:
        return part
    releases = (gap for gap in dropped if gap.missing is Missing.RELEASE)
    return part._replace(
        gaps=(*part.gaps, *(gap for gap in releases if frame_within(gap.site.instruction, edit.at)))
    )


def _cases(fault: Fault, run: Run) -> int:
    """How many times the run saw this fault, if it is a race."""
    return sum(
        each.count for each in run.faults if isinstance(each, Race) and identity(each) == identity(fault)
    )


def _as_closed(gap: Gap, edit: Edit) -> list[Gap]:
    old, new = edit.old, edit.new
    raised = {
        Missing.RELEASE: new.order.releases > old.order.releases,
        Missing.ACQUIRE: new.order.acquires > old.order.acquires,
        Missing.SCOPE: new.scope > old.scope
        and edit.action in (Action.SET, Action.SURROUND)
        and edit.final_op is edit.op,
    }
    if gap.missing is Missing.ORDER and edit.op is not Op.FENCE:
        return [gap._replace(missing=missing) for missing in raised if raised[missing]]
    return [gap] if raised.get(gap.missing, True) else []


def may_echo(fault: Fault, cause: Fault) -> bool:
    """Whether a fault may be a consequence of `cause`.

    A race on another array is not, unless the cause is a broken flag. Nor is a fault in other tasks, unless
    it is an assertion or a hang, which wrong data may have led to.
    """
    tasks, cause_tasks = ({step.thread.task for step in steps_of(each)} for each in (fault, cause))
    if not (isinstance(fault, Race) and isinstance(cause, Race)):
        return isinstance(fault, Failure | Hang) or isinstance(cause, Hang) or bool(tasks & cause_tasks)
    on_flag = any(step.site.is_strong or is_polled(step.site.span) for step in steps_of(cause))
    lacks_same_wait = cause.is_between_tasks and tasks == cause_tasks
    # The arrays of different tasks may have one name.
    starts = {race.place.address - race.place.offset for race in (fault, cause)}
    same_array = fault.place.shares_array(cause.place) and (len(starts) == 1 or bool(tasks & cause_tasks))
    return on_flag or lacks_same_wait or same_array


def _distinct(proposed: Iterable[Fix]) -> Iterator[Fix]:
    seen: set[frozenset[Edit]] = {frozenset()}
    for fix in proposed:
        edits = frozenset(combine(part.edit for part in fix))
        if edits not in seen:
            seen.add(edits)
            yield fix


def _one_for_each_edit(parts: list[FixPart]) -> list[FixPart]:
    edits = combine(part.edit for part in parts)
    return [
        FixPart(
            tuple(
                gap
                for part in parts
                if (part.edit.at, part.edit.remedy) == (edit.at, edit.remedy)
                for gap in part.gaps
            ),
            edit,
        )
        for edit in edits
    ]
