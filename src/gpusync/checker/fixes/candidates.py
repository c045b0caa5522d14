"""Propose fixes for a fault, likeliest and cheapest first. Nothing here knows whether they work."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpusync.checker.engine.state.codes import EventKind, Reason, SiteKind
from gpusync.checker.faults import early_steps, is_asynchronous, steps_of
from gpusync.checker.fixes import placement
from gpusync.checker.fixes.edits import UPDATES, Action, Edit, Strength, loads_of_what_is_stored, only_updates
from gpusync.checker.fixes.excerpts import excerpt
from gpusync.checker.fixes.links import Gap, Gaps, Missing, paths
from gpusync.checker.fixes.named_barriers import named_barrier_edits
from gpusync.checker.fixes.remedies import Addition, Amendment, ClusterSync, Fence, GroupWait, Operand
from gpusync.checker.fixes.spelling.host import Host
from gpusync.checker.fixes.spelling.lookup import language_at, nearest, spell
from gpusync.checker.fixes.spelling.operands import choice_of
from gpusync.checker.fixes.trace import Trace, data_loads
from gpusync.checker.reference import orders_space
from gpusync.checker.run import Subject
from gpusync.checker.run.results import Fault, LaneFault, Race, Run
from gpusync.checker.run.sites import Site, accessed_values, is_mbarrier
from gpusync.checker.source import written_at
from gpusync.ir.ops import VALID_ORDERS, Op
from gpusync.ir.program import Program
from gpusync.ir.source import OPENCL
from gpusync.ir.types import Order, Scalar, Scope, Space, bfloat16, float16

_STORES = (SiteKind.STORE, SiteKind.ATOMIC_STORE)
_PATHS = 5
_RACE_WORK = 300_000
_STALE_SITES = 3
_STALE_WORK = 20_000
_STRENGTHENED_SITES = 24


class FixPart(NamedTuple):
    """One edit of a fix, with the gaps that it closes."""

    gaps: Gaps
    edit: Edit


Fix = tuple[FixPart, ...]


def candidate_fixes(subject: Subject, run: Run, fault: Fault, in_pipeline: Sequence[Gaps]) -> Iterator[Fix]:
    """Propose fixes, with each path's best before any path's second best.

    `in_pipeline` is from `pipeline_gaps`.
    """
    # A new wait on an mbarrier takes many lines in any language, so every other fix is tried first.
    waits = [gaps for gaps in in_pipeline if gaps[0].missing is Missing.PHASE]
    explanations: Iterable[Gaps] = [gaps for gaps in in_pipeline if gaps not in waits]
    if not is_asynchronous(fault):
        explanations = itertools.chain(explanations, _explanations(subject, run, fault))
        if isinstance(fault, Race) and not any(step.site.is_scripted for step in steps_of(fault)):
            yield from _atomic_flag(fault)
    alternatives = []
    for gaps in itertools.chain(explanations, waits):
        if isinstance(fault, Race):
            gaps = tuple(gap._replace(space=fault.place.space) for gap in gaps)
        choices = itertools.islice(_fixes_for(subject, gaps), 5 if _needs_barrier(gaps) else 4)
        yield from itertools.islice(choices, 2 if _needs_barrier(gaps) else 1)
        alternatives.append(choices)
    yield from itertools.chain.from_iterable(alternatives)


def _fixes_for(subject: Subject, gaps: Gaps) -> Iterator[Fix]:
    """Give the ways to close all the gaps.

    A wait or a fence that belongs beside a new barrier goes before it.
    """
    barrier = next((gap for gap in gaps if gap.missing is Missing.BARRIER), None)
    is_beside = [
        gap
        for gap in gaps
        if barrier and gap.site is barrier.site and isinstance(gap.remedy, GroupWait | Fence)
    ]

    def options(gap: Gap) -> Iterator[Fix]:
        for edit in _spellable(_edits(subject, gap), gap.site):
            leading = is_beside if gap is barrier else ()
            parts = [
                FixPart((each,), added)
                for each in leading
                for added in _spellable(_added(each, [(edit.action, edit.at)]), each.site)
            ]
            if len(parts) == len(leading):
                yield *parts, *(FixPart((gap,), each) for each in _at_each_use(subject, edit))

    for choice in itertools.product(*(options(gap) for gap in gaps if gap not in is_beside)):
        yield tuple(itertools.chain.from_iterable(choice))


def _at_each_use(subject: Subject, edit: Edit) -> list[Edit]:
    """Repeat an edit of a bare barrier at each use of its macro, since they are all one fault."""
    name = language_at(edit.at).definition() if edit.action is Action.SURROUND else ""
    places = dict.fromkeys(written_at(site.span) for site in subject.sites if name and site.is_bare)
    others = (replace(edit, at=at) for at in places if at != edit.at and language_at(at).definition() == name)
    return [edit, *filter(spell, others)]


def unwritable_fence(subject: Subject, run: Run, fault: Fault, has_failed_as_text: bool) -> Gaps:
    """Give the gaps for a hint, when a race lacks fences that cannot be inserted in the source.

    That is the one fence that its likeliest path lacks, or all the fences of AMD's bare barriers on that
    path, which a macro may hide.
    """
    if not isinstance(fault, Race) or is_asynchronous(fault):
        return ()
    gaps = next(_explanations(subject, run, fault), ())
    if all(gap.site.is_bare or (gap.missing is Missing.SPACE and gap.site.span.dialect) for gap in gaps):
        return gaps
    is_fence = len(gaps) == 1 and gaps[0].missing in (Missing.RELEASE, Missing.ACQUIRE)
    return gaps if is_fence and (has_failed_as_text or not any(_fixes_for(subject, gaps))) else ()


def last_resorts(subject: Subject, run: Run, fault: Fault) -> Iterator[Fix]:
    """Fixes that no path suggests. They count only if they leave the kernel wholly clean."""
    if is_asynchronous(fault):
        return
    if isinstance(fault, Race) and not fault.is_between_tasks:
        yield from _atomic_update(subject, fault)
        # In a loop, the barriers on both sides of an access may have the wrong flags.
        wrong = (gap for gaps in _barriers_on_other_memory(subject, run, fault) for gap in gaps)
        flagged = {edit: gap for gap in wrong for edit in _spellable(_edits(subject, gap), gap.site)}
        if 1 < len(flagged) <= _STRENGTHENED_SITES:
            yield tuple(FixPart((gap,), edit) for edit, gap in flagged.items())
        yield from _two_barriers(subject, fault)
    # A volatile load that is used as a plain one gets no such fix: a fence would hide the finding, but make
    # no thread wait.
    if fault.reason is not Reason.VOLATILE if isinstance(fault, Race) else run.stale_loads:
        parts, widest = {}, subject.layout.widest
        for site in subject.sites:
            if site.instruction.op in VALID_ORDERS and not (
                site.instruction.agent or is_mbarrier(site.instruction)
            ):
                orders = [order for order in VALID_ORDERS[site.instruction.op] if order is not Order.SEQ_CST]
                order = Order.SEQ_CST if site.kind is SiteKind.FENCE else orders[-1]
                for edit in _spellable([_raised(site, order, widest)], site):
                    parts[edit] = FixPart((Gap(Missing.ORDER, site, widest),), edit)
        if 0 < len(parts) <= _STRENGTHENED_SITES:
            yield tuple(parts.values())


def _atomic_update(subject: Subject, race: Race) -> Iterator[Fix]:
    """Propose an atomic update for a line such as `x[i] += v` that races with itself."""
    sites = [step.site for step in steps_of(race)]
    if len({site.span.user[:2] for site in sites}) > 1:
        return
    level = race.distance
    for site in sites:
        stored = accessed_values(site.instruction) if site.kind in _STORES else ()
        if len(stored) != 1 or (site.size < 4 and stored[0].type not in (float16, bfloat16)):
            continue
        at, type_ = written_at(site.span), stored[0].type
        update = Edit(Action.UPDATE, at, site.instruction.op, Strength(scope=level), type=type_)
        # An update conflicts with no volatile load, so it would hide the race of another element's load.
        replaced = {site.instruction, *loads_of_what_is_stored(subject.program, update)}
        hides = site.is_strong and not replaced.issuperset(each.instruction for each in sites)
        if only_updates(subject.program, update) and not hides:
            for edit in _spellable((replace(update, update=each) for each in UPDATES), site):
                yield (FixPart((Gap(Missing.ATOMIC, site, level),), edit),)


def _two_barriers(subject: Subject, race: Race) -> Iterator[Fix]:
    """Propose two barriers, for a loop that fills and reads a tile: each access must wait for the other."""
    level, sites = race.distance, (race.first.site, race.second.site)
    if Scope.THREAD < level <= Scope.BLOCK and sites[0].span.user[:2] != sites[1].span.user[:2]:
        space, pairs_of_sites = race.place.space, (sites, sites[::-1])
        gaps = (Gap(Missing.BARRIER, later, level, earlier, space=space) for earlier, later in pairs_of_sites)
        options = [
            [FixPart((gap,), edit) for edit in _spellable(_edits(subject, gap), gap.site)] for gap in gaps
        ]
        pairs = (pair for pair in itertools.product(*options) if pair[0].edit.at != pair[1].edit.at)
        yield from itertools.islice((pair for pair in pairs if pair[0].edit.op is pair[1].edit.op), 3)


def _atomic_flag(race: Race) -> Iterator[Fix]:
    """Propose atomic accesses for a word that a loop waits on or tries to swap."""
    sites = [race.first.site, race.second.site]
    level = race.distance
    plain = [site for site in sites if not site.is_strong]
    types = [[value.type for value in accessed_values(site.instruction)] for site in plain]
    words = all(len(each) == 1 and isinstance(each[0], Scalar) and each[0].is_integer for each in types)
    guesses = {site.kind for site in sites} == {SiteKind.LOAD, SiteKind.CAS}
    if words and (guesses or any(site.may_read and placement.is_polled(site.span) for site in sites)):
        options = []
        for site in plain:
            orders = Order.RELAXED, Order.RELEASE if site.may_write else Order.ACQUIRE
            at, op = written_at(site.span), site.instruction.op
            edits = _spellable(
                (Edit(Action.ATOMIC, at, op, Strength(order, level)) for order in orders), site
            )
            options.append([FixPart((Gap(Missing.ATOMIC, site, level),), edit) for edit in edits])
        yield from itertools.product(*options)


def _needs_barrier(gaps: Iterable[Gap]) -> bool:
    return any(gap.missing is Missing.BARRIER for gap in gaps)


def _explanations(subject: Subject, run: Run, fault: Fault) -> Iterator[Gaps]:
    if isinstance(fault, LaneFault) and fault.reason is Reason.NOT_IN_MASK:
        yield (Gap(Missing.LANES, fault.at.site, Scope.WARP),)
    if isinstance(fault, Race):
        yield from (
            (Gap(Missing.GRID_WAIT, step.site, fault.distance),) for step in early_steps(subject, fault)
        )
        level = fault.distance
        sites = [fault.first.site, fault.second.site]
        if fault.reason is Reason.VOLATILE:
            # The log shows such accesses as signals, so no path would blame a barrier.
            yield from _barriers_on_other_memory(subject, run, fault)
            yield from _barriers(fault)
            return
        are_atomic = all(site.is_strong for site in sites) and sites[0].atomic_size == sites[1].atomic_size
        if are_atomic and fault.reason is Reason.RACE:
            narrow = {site.index: site for site in sites if site.scope < level}
            yield tuple(Gap(Missing.SCOPE, site, level) for site in narrow.values())
            return
    if isinstance(fault, Race) or run.stale_loads:
        watch = (fault.place.address,) if isinstance(fault, Race) else ()
        log, event = excerpt(subject, run.schedule, fault, watch)
        is_plain_race = isinstance(fault, Race) and fault.reason is Reason.RACE
        trace = Trace(subject, log, data_loads(subject) if is_plain_race else ())
        if isinstance(fault, Race):
            yield from _race_paths(trace, fault, event)
        yield from _stale_paths(trace, fault)
    if run.schedule.split or fault.kind == "lane":
        masks = [
            site for site in subject.sites if site.kind is SiteKind.LANE_MASK and site.index in run.reached
        ]
        yield from ((Gap(Missing.LANES, site, Scope.WARP),) for site in masks)


def _race_paths(trace: Trace, race: Race, second: int) -> Iterator[Gaps]:
    """Give the gaps of the paths between a race's accesses, in both directions, and then of barriers."""
    first = trace.earlier_access(race, second)
    if first is not None:
        found = paths(trace, [(first, second), (second, first)], race.place.space, _RACE_WORK)
        yield from itertools.islice(found, _PATHS)
    yield from _barriers(race)


def _barriers(race: Race) -> Iterator[Gaps]:
    """Suggest a barrier, which nearly always cures a race within a cluster, even if the log shows no path."""
    level = race.distance
    if Scope.THREAD < level <= Scope.CLUSTER:
        yield (Gap(Missing.BARRIER, race.second.site, level, race.first.site),)
        yield (Gap(Missing.BARRIER, race.first.site, level, race.second.site),)


def _barriers_on_other_memory(subject: Subject, run: Run, race: Race) -> Iterator[Gaps]:
    for site in subject.sites:
        is_barrier = site.kind in (SiteKind.BARRIER, SiteKind.SYNC_LANE) and site.index in run.reached
        if is_barrier and site.scope >= race.distance and not orders_space(site, race.place.space):
            yield (Gap(Missing.SPACE, site, site.scope, fence=site),)


def _stale_paths(trace: Trace, fault: Fault) -> Iterator[Gaps]:
    """Give the gaps from a write to each atomic that missed it, starting with the failing threads' last."""
    threads = {trace.thread(step.thread) for step in steps_of(fault)}
    stale = [index for index, event in enumerate(trace.events) if event.site.is_strong and event.is_stale]
    stale.sort(key=lambda index: (trace.events[index].thread not in threads, -index))
    suspects: dict[int, int] = {}
    for index in stale:
        suspects.setdefault(trace.events[index].site.index, index)
    loads = [index for index in suspects.values() if trace.events[index].newest >= 0][:_STALE_SITES]
    ends = [(write, load) for load in loads for write in trace.missed_writes(load)]
    found = paths(trace, ends, Space.GENERIC, _STALE_WORK)
    flagged = (gaps for gaps in found if not _needs_barrier(gaps))
    yield from itertools.islice(flagged, _PATHS)
    reads = (index for index in loads if trace.events[index].kind is EventKind.READ)
    yield from filter(None, (_store_buffering(trace, index) for index in reads))


def _store_buffering(trace: Trace, load: int) -> Gaps:
    """Give the gaps of store buffering: two threads each write and then read, which needs seq_cst fences."""
    read = trace.events[load]
    writer = trace.events[read.newest].thread
    level = writer.distance(read.thread)
    after = [trace.events[index] for index in trace.between(writer, read.newest)]
    until_read = list(itertools.takewhile(lambda event: not event.site.may_read, after))
    before = [trace.events[index] for index in reversed(trace.between(read.thread, -1, load))]
    since_write = list(itertools.takewhile(lambda event: not event.site.may_write, before))
    if len(until_read) == len(after) or len(since_write) == len(before):
        return ()
    gaps = []
    for window, site in (since_write, read.site), (until_read, after[len(until_read)].site):
        fences = [event.site for event in window if event.kind is EventKind.FENCE]
        fence = max(fences, key=lambda fence: (fence.order, fence.scope), default=None)
        if fence is None or fence.order is not Order.SEQ_CST:
            gaps.append(Gap(Missing.SEQ_CST, site, level, fence=fence))
        elif fence.scope < level:
            gaps.append(Gap(Missing.SCOPE, site, level, fence=fence))
        elif Space.GENERIC not in (fence.space, site.space) and fence.space is not site.space:
            gaps.append(Gap(Missing.SPACE, site, level, fence=fence))
    return tuple(dict.fromkeys(gaps))


def _edits(subject: Subject, gap: Gap) -> Iterator[Edit]:
    """The ways to close one gap: widen a scope, order the flag's access, add a fence, add a barrier."""
    program, site = subject.program, gap.site
    if gap.missing.is_in_pipeline:
        yield from _pipeline_edits(program, gap)
    elif gap.missing is Missing.LANES:
        yield Edit(Action.WHOLE_WARP, written_at(site.span), site.instruction.op)
    elif gap.missing is Missing.GRID_WAIT:
        # Outside any branch or loop, one wait serves all the kernel's later accesses.
        outermost_first = list(placement.before_access(program, site.span))[::-1]
        yield from (Edit(action, at, Op.GRID_WAIT) for action, at in outermost_first[:2])
    elif gap.missing is Missing.BARRIER:
        assert gap.other is not None
        places = placement.between(program, gap.other.span, site.span, site.is_strong and site.may_write)
        if gap.level is Scope.CLUSTER:
            # The cure for a relaxed arrival is to drop `.relaxed`, which the hint says.
            if not any(
                each.kind is SiteKind.CLUSTER_ARRIVE and not each.order.releases for each in subject.sites
            ):
                by_all = (place for place in places if placement.is_unconditional(place[1], site.span))
                yield from _added(gap._replace(remedy=ClusterSync()), itertools.islice(by_all, 2))
            return
        if gap.level is Scope.BLOCK:
            yield from itertools.islice(named_barrier_edits(subject, places, site), 2)
        # The log may show two threads of one warp where other warps race too, so each kind gets its turn.
        kinds = [_barrier_edits(subject, gap, op, places) for op in _barriers_for(subject, gap)]
        for most in (2, 1):
            for edits in kinds:
                yield from itertools.islice(edits, most)
    elif site.is_bare:
        yield from _bare_barrier_edits(gap)
    elif gap.missing is Missing.SPACE and gap.fence:
        yield _on_all_memory(gap.fence)
    elif gap.missing is Missing.SCOPE:
        yield _raised(gap.fence or site, Order.RELAXED, gap.level)
    else:
        order = Order[gap.missing.name]
        if order is not Order.SEQ_CST:
            yield _raised(site, order, gap.level)
        if gap.fence:
            yield _raised(gap.fence, order, gap.level)
        for action, at in _fence_positions(program, gap):
            # A fence on one space alone needs its signal to be in that space too.
            space = gap.space if gap.space is site.space else Space.GENERIC
            yield language_at(at).limited(Edit(action, at, Op.FENCE, Strength(order, gap.level)), space)


def _fence_positions(program: Program, gap: Gap) -> Iterator[placement.Position]:
    for atomic in dict.fromkeys([placement.outside_wrappers(gap.site.span), gap.site.span]):
        if gap.missing is Missing.ACQUIRE:
            positions = placement.after_read(program, atomic, gap.other.span if gap.other else None)
        else:
            positions = placement.before_access(program, atomic)
        yield from itertools.islice(positions, 2)


def _barrier_edits(subject: Subject, gap: Gap, op: Op, places: list[placement.Position]) -> Iterator[Edit]:
    """Put a barrier of one kind at each of these places that all its threads reach."""
    for action, at in places:
        if not placement.ragged_guard(subject, at, op):
            yield language_at(at).limited(Edit(action, at, op), gap.space)


def _barriers_for(subject: Subject, gap: Gap) -> tuple[Op, ...]:
    """Give the kinds of barrier to try, best first.

    A block of one 64-lane wave is two warps on other chips, so there a block barrier is better than a warp
    sync.
    """
    if gap.level is not Scope.WARP:
        return (Op.BARRIER,)
    is_one_wide_wave = any(32 < task.geometry.threads <= subject.rules.lanes for task in subject.kernels)
    return (
        (Op.BARRIER, Op.SYNC_LANE)
        if is_one_wide_wave and gap.site.span.dialect
        else (Op.SYNC_LANE, Op.BARRIER)
    )


def _bare_barrier_edits(gap: Gap) -> Iterator[Edit]:
    """Mend a bare barrier's fence, or add one.

    A fence on shared memory alone is cheaper, so it comes first.
    """
    site, order = gap.site, Order.ACQ_REL if gap.fence else Order[gap.missing.name]
    if gap.fence and gap.missing is Missing.SPACE:
        yield _on_all_memory(gap.fence)
    elif gap.fence:
        yield _raised(gap.fence, Order.RELAXED, gap.level)
    is_narrow = gap.space is Space.SHARED or (gap.space is Space.GLOBAL and site.span.dialect == OPENCL)
    for space in (gap.space, Space.GENERIC) if is_narrow else (Space.GENERIC,):
        yield Edit(
            Action.SURROUND, written_at(site.span), site.instruction.op, Strength(order, site.scope, space)
        )


def _on_all_memory(site: Site) -> Edit:
    return Edit.set(site.instruction, Strength.of(site.instruction)._replace(space=Space.GENERIC))


def _pipeline_edits(program: Program, gap: Gap) -> Iterator[Edit]:
    span, remedy = gap.site.span, gap.remedy
    if isinstance(remedy, Amendment):
        if gap.missing is not Missing.SAME_PARITY and remedy.operand is not Operand.ARRIVALS:
            frame, extent = choice_of(remedy.operand, span)
            yield Edit(Action.AMEND, frame._replace(caller=None), remedy.op, remedy=remedy, extent=extent)
    elif gap.missing is Missing.CLUSTER_START:
        yield from _added(gap, list(placement.before_access(program, span))[-1:])
    elif gap.missing in (Missing.CLUSTER_END, Missing.LAST_WAIT):
        most = 1 if gap.missing is Missing.CLUSTER_END else 2
        yield from _added(gap, itertools.islice(placement.after_access(program, span), most))
    elif gap.other:
        find = placement.behind if gap.missing is Missing.COMMIT else placement.ahead_of
        positions = list(itertools.islice(find(program, gap.other.span, span), 2))
        # A wait that leaves groups in flight belongs in the loop that goes on to use them.
        yield from _added(gap, positions[:: -1 if isinstance(remedy, GroupWait) and remedy.newest else 1])


def _added(gap: Gap, positions: Iterable[placement.Position]) -> Iterator[Edit]:
    if isinstance(gap.remedy, Addition) and gap.remedy.can_be_added:
        yield from (Edit(action, at, gap.remedy.op, remedy=gap.remedy) for action, at in positions)


def _raised(site: Site, order: Order, scope: Scope) -> Edit:
    old = Strength.of(site.instruction)
    return Edit.set(site.instruction, old.join(Strength(order, scope, old.space)))


def _spellable(edits: Iterable[Edit], site: Site) -> list[Edit]:
    """Keep the edits that change something, in the nearest form that the user's language can write.

    Host code and device code are spelled differently, so the edited text must be on the same side as the
    site.
    """
    changing = (edit for edit in edits if edit.action is not Action.SET or edit.new != edit.old)
    fitting = (edit for edit in changing if isinstance(language_at(edit.at), Host) == site.is_scripted)
    return [edit for edit in map(nearest, fitting) if spell(edit)]
