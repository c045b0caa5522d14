"""The engine agrees with the twin on generated pipelines.

`python -m tests.engine.test_pipelines FIRST COUNT` tries more seeds.
"""

import random
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run import EVERYTHING, driver, replay, schedules
from gpusync.checker.run.results import Race, Unawaited
from gpusync.ir.types import Scope
from tests.engine.pipelines import pipeline
from tests.engine.test_twin import EAGER_COLLECTION
from tests.engine.twin_agents import AgentTwin, owner_of
from tests.support import IS_SLOW


def assert_agree(subject, schedule, is_sound):
    run, is_strict = replay(subject, schedule, watch=EVERYTHING), subject.rules.is_strict
    twin = AgentTwin(subject, run)
    assert run.inconclusive is None and not run.log.truncated
    assert all(isinstance(fault, Race | Unawaited) for fault in run.faults), run.faults
    assert not is_sound or not (run.faults or run.notes), (run.faults, run.notes)

    events, real = twin.events, {}
    for first, second in twin.races():
        real.setdefault((events[first].site.index, owner_of(events[first]), second), []).append(first)
    races = [each for each in (*run.faults, *run.notes) if isinstance(each, Race)]
    for race in races:
        thread = race.first.thread
        firsts = real.get((race.first.site.index, (0, thread.group(Scope.BLOCK), thread.thread), race.event))
        assert firsts, f"false alarm: {race}"
        if race.convention:
            assert any(race.convention in twin.conventions(first, race.event) for first in firsts), race

    # After a race the engine may drop records, so it owes only the first.
    if earliest := [(events[a].site.index, events[b].site.index) for a, b in twin.first_races(is_strict)]:
        found = [
            {race.first.site.index, race.second.site.index} for race in races if race.reason is Reason.RACE
        ]
        assert any(set(pair) in found for pair in earliest), f"missed: {earliest[0]}"
    reasons = {race.convention.name if race.convention else race.cause.name for race in races}
    return Counter(runs=1, racy=bool(earliest), sound=is_sound, **dict.fromkeys(reasons, 1))


def compare(seed):
    draw = random.Random(seed)
    subject, is_sound = pipeline(draw)
    fresh = [schedule for schedule in islice(schedules(seed), 16) if not schedule.is_stale]
    tally = Counter()
    for is_strict, schedule in zip((True, False), draw.sample(fresh, 2), strict=True):
        try:
            rules = replace(subject.rules, is_strict=is_strict)
            tally += assert_agree(replace(subject, rules=rules), schedule, is_sound)
        except AssertionError as error:
            error.add_note(f"seed {seed}, {is_strict=}, {schedule}")
            raise
    return tally


def test_races_and_conventions_agree(monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    tally = sum(map(compare, range(200 if IS_SLOW else 16)), Counter())
    assert 0.15 < tally["racy"] / tally["runs"] < 0.85, tally
    assert tally["sound"] > 0.15 * tally["runs"], tally


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    driver.LEAST_CREDIT = EAGER_COLLECTION
    print(dict(sum(map(compare, range(start, start + count)), Counter())))
