"""Compare what the engine finds in a run of one cluster with what the twin finds in its log."""

import random
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice

from gpusync.checker.engine.state.codes import Convention, Reason
from gpusync.checker.run import EVERYTHING, replay, schedules
from gpusync.checker.run.results import Race
from gpusync.ir.attributes import AccessKind
from gpusync.ir.types import Scope
from tests.engine.twin_agents import owner_of
from tests.support import IS_SLOW

REFUSALS = {Reason.NO_MBARRIER, Reason.REMOTE_WAIT, Reason.TOO_MANY_ARRIVALS}
LATE_USES = {Reason.UNAWAITED, Reason.BLOCK_EXITED}
MISUSES = {
    Reason.MBARRIER_OVERWRITTEN,
    Reason.PHASE_NOT_AWAITED,
    Reason.EXPECTED_LATE,
    Reason.BYTES_TOO_EARLY,
}
REASONS = {
    Convention.UNUSED_MBARRIER: Reason.MBARRIER_OVERWRITTEN,
    Convention.SKIPPED_PHASE: Reason.PHASE_NOT_AWAITED,
    Convention.PEERS_AHEAD: Reason.PHASE_NOT_AWAITED,
    Convention.STORE_AT_EXIT: Reason.UNAWAITED,
    Convention.PAIR_START: Reason.BLOCK_NOT_STARTED,
    Convention.LAST_BARRIER: Reason.DIFFERENT_BARRIERS,
    Convention.RELATIVE_LANES: Reason.CONVENTION,
}
"""What each convention that is about no race allows."""


def is_race(found):
    """A note that names two steps has a race's type, whatever it is about."""
    return isinstance(found, Race) and found.convention is not Convention.PEERS_AHEAD


def findings(run, reasons):
    """The faults and notes with these reasons, each as its site, its reason and its convention."""
    found = []
    for each in (*run.faults, *run.notes):
        convention = getattr(each, "convention", Convention.NONE)
        if not is_race(each) and hasattr(each, "reason"):
            step = each.second if isinstance(each, Race) else each.at
            found.append((step.site, REASONS.get(convention, each.reason), convention))
    return [each for each in found if each[1] in reasons]


def names(found):
    return {(convention or reason).name for *_, reason, convention in found}


def agreed_races(twin, run, is_strict):
    """The causes and conventions of the run's races, once the twin has confirmed them."""
    events, real = twin.events, {}
    for first, second in twin.races():
        real.setdefault((events[first].site.index, owner_of(events[first]), second), []).append(first)
    races = [each for each in (*run.faults, *run.notes) if is_race(each)]
    for race in races:
        thread = race.first.thread
        firsts = real.get((race.first.site.index, (0, thread.group(Scope.BLOCK), thread.thread), race.event))
        assert firsts, f"false alarm: {race}"
        allowing = [twin.conventions(first, race.event) or {Convention.NONE} for first in firsts]
        # A convention may rest on an order that an earlier race has broken.
        is_echo = not race.convention and any(
            not each.convention for each in races if each.event < race.event
        )
        assert is_echo or any(race.convention in each for each in allowing), (allowing, race)

    # After a race the engine may drop a word's records, so it owes only the first: as a fault, or as a note.
    for needs_fault in (True, False):
        found = (race for race in races if race.reason is Reason.RACE or not needs_fault)
        sites = [{race.first.site.index, race.second.site.index} for race in found]
        for earliest in twin.first_races(is_strict or not needs_fault):
            owed = ({events[index].site.index for index in pair} for pair in earliest)
            assert any(pair in sites for pair in owed), f"missed: {earliest[0]}"
    return {(race.convention or race.cause).name for race in races}


def agreed_mbarriers(twin, run):
    refused = [fault for fault in run.faults if getattr(fault, "reason", None) in REFUSALS]
    for fault in refused:
        assert fault.reason in twin.refusals(fault.at, fault.place.address), fault
    found = findings(run, MISUSES)
    assert {each[1:] for each in found} == twin.misuses, (found, twin.misuses)
    return names(found) | {fault.reason.name for fault in refused}


def agreed_starts(twin, run, is_strict):
    found, (uses, owed) = findings(run, {Reason.BLOCK_NOT_STARTED}), twin.early_uses()
    assert owed <= {site.index for site, _, _ in found} <= uses, (found, uses, owed)
    for site, _, convention in found:
        allocates = site.instruction.attribute is AccessKind.PAIR_ALLOCATED
        assert bool(convention) == (allocates and not is_strict), found
    return names(found)


def agreed_ends(twin, run):
    """What follows another fault may be its echo, and the log lacks an access to a block that has ended."""
    found, logged = findings(run, LATE_USES), {event.site.index for event in twin.events}
    is_judged = all(getattr(fault, "reason", None) in LATE_USES for fault in run.faults)
    if is_judged and all(site.index in logged for site, _, _ in found):
        expected = twin.late_uses()
        assert {each[-1] for each in found} == {each[-1] for each in expected}, (found, expected)
    return names(found)


def compare(subject, seed, agreed, count=1):
    """Replay so many fresh schedules, strictly and then by default, and count what `agreed` says of them."""
    fresh = [schedule for schedule in islice(schedules(seed), 16) if not schedule.is_stale]
    tally = Counter()
    for number, schedule in enumerate(random.Random(seed).sample(fresh, 2 * count)):
        is_strict = number < count
        ruled = replace(subject, rules=replace(subject.rules, is_strict=is_strict))
        try:
            run = replay(ruled, schedule, watch=EVERYTHING)
            assert run.inconclusive is None and not run.log.truncated
            assert not (is_strict and any(note.reason is Reason.CONVENTION for note in run.notes)), run.notes
            assert is_strict or not any(getattr(fault, "convention", None) for fault in run.faults), (
                run.faults
            )
            tally.update({"runs", "faulty" if run.faults else "clean", *agreed(ruled, run)})
        except AssertionError as error:
            error.add_note(f"seed {seed}, {is_strict=}, {schedule}")
            raise
    return tally


def assert_reaches(comparison, seeds, outcomes):
    """The default suite tries so many seeds. The slow one tries enough to meet all these outcomes."""
    tally = sum(map(comparison, range(seeds * (12 if IS_SLOW else 1))), Counter())
    assert tally.keys() >= {"clean", "faulty", *outcomes.split() * IS_SLOW}, tally


def main(**comparisons):
    """Try the seeds that the command line gives, as the first and how many."""
    start, count = map(int, sys.argv[1:])
    for name, comparison in comparisons.items():
        tally = sum(map(comparison, range(start, start + count)), Counter())
        print(name, dict(sorted(tally.items())))
