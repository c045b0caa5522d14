"""Weaken each atomic and fence one step at a time, keeping a step only where the launches show it is safe."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpusync.checker.fixes.edits import Edit, Strength, weaker_strengths
from gpusync.checker.fixes.spelling.language import word
from gpusync.checker.fixes.spelling.lookup import changes_for, nearest
from gpusync.checker.inspection import synchronizes
from gpusync.checker.patches import in_order, unified_diff
from gpusync.checker.report.report import Report
from gpusync.checker.run.side_by_side import is_worth_a_core
from gpusync.checker.source import Location, written_at
from gpusync.checker.tuning.evidence import MAX_EVENTS, Evidence
from gpusync.checker.tuning.grounds import Witness, lacks_for_order, lacks_for_scope
from gpusync.checker.tuning.result import Tuning, Verdict
from gpusync.ir.ops import VALID_ORDERS, Op
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope, Space
from gpusync.runtime.cores import usable_cores
from gpusync.runtime.lookahead import Lookahead, in_turn

_NEW_SEEDS = 2

Trial = tuple[Evidence, int | None]
"""A launch that a step must pass, with its seed if that is not the launch's own."""


class Check(NamedTuple):
    """A trial, with the edits that are on trial."""

    launch: Evidence
    seed: int | None
    edits: tuple[Edit, ...]


def _counterexample(check: Check) -> str:
    return check.launch.counterexample(check.edits, check.seed)


def tune_launches(launches: list[Evidence]) -> Tuning:
    """A change is offered only if it holds for every one of the launches."""
    report = Report.merge(launch.inspection.report for launch in launches)
    if not report.ok:
        return Tuning(report)
    others = [other for launch in launches if (other := launch.reshaped())]
    search = _Search(launches, [(launch, None) for launch in launches])
    confirmations: list[Trial] = [
        (launch, launch.inspection.settings.seed + 1 + n) for launch in launches for n in range(_NEW_SEEDS)
    ]
    confirmations += [(other, None) for other in others]
    checks = [Check(launch, seed, tuple(search.edits)) for launch, seed in confirmations if search.edits]
    with in_turn(_counterexample, checks, lambda _: search.checks_ahead) as found:
        is_confirmed = not any(counterexample for _, counterexample in found)
    if not is_confirmed:
        search = _Search(launches, search.trials + confirmations)
    changes = in_order(change for edit in search.edits for change in changes_for(edit))
    shapes = "and with another number of blocks" if others else "but no other number of blocks checks clean"
    notes = (
        f"checked again with {_NEW_SEEDS} new seeds, {shapes}",
        "no ordering is lost on these inputs; review it for other inputs, and other callers of a helper",
    )
    return Tuning(report, tuple(search.verdicts()), changes, unified_diff(changes), notes if changes else ())


class _Search:
    def __init__(self, launches: list[Evidence], trials: list[Trial]) -> None:
        self.launches = launches
        self.trials = trials
        sites = [site for launch in launches for site in launch.subject.sites]
        tunable = (site.instruction for site in sites if site.instruction.op in VALID_ORDERS)
        written = dict.fromkeys(
            Edit.set(each, Strength.of(each)) for each in tunable if not each.span.user.library
        )
        self.parts = Counter(edit.at for edit in written)
        self.current = {edit: edit for edit in written}
        """This maps each place, as it is written, to the weakest form that has passed."""
        self.reasons: dict[Edit, list[str]] = {edit: [] for edit in written}

        ran = [launch.subject.sites[index] for launch in launches for index in launch.baseline.reached]
        self.ran = {written_at(site.span) for site in ran}
        shared = (site for site in sites if site.is_access or synchronizes(site))
        idle = (
            site for site in shared if site.space is not Space.LOCAL and written_at(site.span) not in self.ran
        )
        self.idle = next((Location.of(site.span) for site in idle if not site.span.user.library), None)

        # Atomics go first, so that where either would do, the user's fences are what is left.
        self.places = sorted(written, key=lambda edit: edit.op is Op.FENCE)
        is_long = any(is_worth_a_core(launch.baseline.runs[0].steps) for launch in launches)
        self.checks_ahead = (usable_cores() - 1) // 2 if is_long else 0
        with Lookahead(_counterexample) as self.counterexamples:
            for edit in self.places:
                while self.step(edit):
                    pass

    @property
    def edits(self) -> list[Edit]:
        return [edit for edit in self.current.values() if edit.new != edit.old]

    def step(self, written: Edit) -> bool:
        reasons = self.reasons[written] = []
        for weaker in self.steps_down(self.current[written]):
            objection = (
                self.unwritable(weaker)
                or self.unsafe(written, weaker)
                or self.not_exercised(self.current[written], weaker)
            )
            if not objection:
                self.current[written] = weaker
                return True
            reasons.append(objection)
        return False

    def likely_checks(self, written: Edit, weaker: Edit) -> Iterator[Check]:
        """The checks that the search makes from this step on, if they all pass, as most do."""
        current = dict(self.current)
        first = list(self.steps_down(current[written]))
        steps = first[first.index(weaker) :]
        for place in self.places[self.places.index(written) :]:
            if place is not written:
                steps = list(self.steps_down(current[place]))
            while steps:
                if not self.unwritable(step := steps.pop(0)):
                    yield from self.checks(current, place, step)
                    if not self.not_exercised(current[place], step):
                        current[place], steps = step, list(self.steps_down(step))

    def checks(self, current: Mapping[Edit, Edit], written: Edit, weaker: Edit) -> list[Check]:
        if weaker.new == current[written].new._replace(scope=Scope.DEVICE):
            return []  # With no host or peer side, the device is the whole system.
        edits = tuple({**current, written: weaker}.values())
        return [Check(launch, seed, edits) for launch, seed in self.trials if launch.sites(written)]

    def steps_down(self, edit: Edit) -> Iterator[Edit]:
        """Give each next weaker form.

        No scope goes below the block, since a warp's size depends on the target.
        """
        if edit.op is Op.FENCE and edit.new.order is Order.RELAXED:
            return
        clustered = all(launch.subject.is_clustered for launch in self.launches)
        strengths = list(weaker_strengths(edit.op, edit.new, clustered))[::-1]
        if edit.op is Op.FENCE:
            strengths.append(edit.new._replace(order=Order.RELAXED))
        for strength in dict.fromkeys(strengths):
            weaker = replace(edit, new=strength)
            is_portable = strength.scope >= Scope.BLOCK or strength.scope is edit.new.scope
            if is_portable and nearest(weaker) == weaker:
                yield weaker

    def unwritable(self, edit: Edit) -> str:
        old, new = edit.old.order, edit.new.order
        if (
            edit.at.dialect
            and edit.op is Op.FENCE
            and (new.acquires, new.releases) != (old.acquires, old.releases)
        ):
            return "not shown: on AMD, a fence may also pair with a barrier, or order the lanes of a wave"
        if self.parts[edit.at] > 1 or not changes_for(edit):
            return "its order or scope is not written on this line"
        return ""

    def not_exercised(self, now: Edit, edit: Edit) -> str:
        """Say what the runs failed to exercise, since passing says nothing of what they did not do."""
        sites = [(launch, site) for launch in self.launches for site in launch.sites(edit)]
        calls = {site.span for launch, site in sites if site.index in launch.baseline.reached}
        if not calls or any(site.span not in calls for _, site in sites):
            return "not shown: it never ran" if not calls else "not shown: some calls of it never ran"
        if edit.old.scope is Scope.SYSTEM and any(launch.reaches_beyond_device for launch, _ in sites):
            return "the host or another GPU may rely on it, since an argument is mapped or a peer's"
        if edit.new == edit.old._replace(scope=Scope.DEVICE):
            return ""
        if self.idle:
            return f"not shown: {self.idle} never ran, and may rely on it"
        if any(launch.orderings is None for launch, _ in sites):
            return f"not shown: a run synchronizes over {MAX_EVENTS:,} times; tune a smaller launch"
        by_call: dict[Span, list[Witness]] = defaultdict(list)
        for launch, site in sites:
            by_call[site.span].append((launch.meetings, site))
        if edit.new.scope is now.new.scope:
            lacks = (lacks_for_order(call, edit.new) for call in by_call.values())
        else:
            lacks = (lacks_for_scope(call, edit.new.scope) for call in by_call.values())
        return next(filter(None, lacks), "")

    def unsafe(self, written: Edit, weaker: Edit) -> str:
        now = self.current[written].new
        objection = ""
        for number, check in enumerate(self.checks(self.current, written, weaker), 1):
            later = itertools.islice(self.likely_checks(written, weaker), number, number + self.checks_ahead)
            objection = self.counterexamples.take(check, later if self.checks_ahead else ())
            if objection := objection or check.launch.lost_order(check.edits):
                break
        if weaker.new.scope is not now.scope:
            return objection and f"with {word(weaker.new.scope)} scope, {objection}"
        removed = weaker.op is Op.FENCE and weaker.new.order is Order.RELAXED
        return objection and f"{'without it' if removed else f'as {word(weaker.new.order)}'}, {objection}"

    def verdicts(self) -> Iterator[Verdict]:
        for written, edit in sorted(self.current.items(), key=lambda item: item[0].at[:3]):
            if self.parts[edit.at] == 1 or edit.new != edit.old:
                old, new = ((word(each.order), word(each.scope)) for each in (edit.old, edit.new))
                yield Verdict(Location.of(edit.at), *old, *new, tuple(dict.fromkeys(self.reasons[written])))
