"""The engine agrees with the reference model on generated programs and worlds.

`python -m tests.engine.test_twin FIRST COUNT` tries more seeds.
"""

import random
import sys
from collections import Counter
from itertools import islice

import pytest

from gpusync.checker.engine.state.codes import EventKind, SiteKind, Staleness
from gpusync.checker.run import EVERYTHING, replay, schedules
from gpusync.checker.run.passes import driver
from gpusync.checker.run.results import Race
from tests.engine import programs, worlds
from tests.engine.twin import Twin
from tests.support import IS_SLOW

GENERATORS = {
    programs.uniform: (120, 3),
    programs.chain: (160, 4),
    programs.crowd: (16, 2),
    worlds.tangle: (60, 3),
    worlds.relay: (60, 4),
}
"""How many programs of each to try, and in how many sets of orders and scopes."""
LOADS_AND_STORES = (SiteKind.ATOMIC_LOAD, SiteKind.ATOMIC_STORE)


def assert_agree(subject, schedule, twin_type=Twin):
    run = replay(subject, schedule, watch=EVERYTHING)
    twin = twin_type(subject, run)
    assert run.inconclusive is None and not run.log.truncated
    assert all(isinstance(fault, Race) for fault in run.faults), run.faults

    # After a race the engine may drop records, so it owes only the first. It may never invent one.
    events = twin.events
    real = {(events[first].site.index, events[first].thread, second) for first, second in twin.races}
    for race in run.faults:
        assert (race.first.site.index, race.first.thread, race.event) in real, f"false alarm: {race}"
    if twin.races and not run.notes:
        earliest = [(events[a], events[b]) for a, b in twin.races if b == twin.races[0][1]]
        found = {frozenset([race.first.site.index, race.second.site.index]) for race in run.faults}
        assert any({a.site.index, b.site.index} in found for a, b in earliest), f"missed: {earliest[0]}"

    stale = Counter()
    for index, allowed in twin.allowed.items():
        load = events[index]
        assert load.source in allowed, f"forbidden read: {load}"
        if load.source >= 0 and load.kind is EventKind.READ:
            assert load.value == events[load.source].value
        is_crowded = len(events) > 60 or stale[load.thread, load.address] >= 2
        if schedule.staleness is Staleness.OLDEST and load.site.kind in LOADS_AND_STORES and not is_crowded:
            assert load.source == allowed[0], f"too fresh: {load}"
        stale[load.thread, load.address] += load.is_stale
    return Counter(runs=1, racy=bool(twin.races), stale=run.stale_loads > 0)


def agree_on_schedules(subject, seed, draw, name, twin_type=Twin):
    first, *others = islice(schedules(seed), 16)
    tally = Counter()
    for schedule in [others.pop(3), *draw.sample([first, *others], 2)]:
        try:
            tally += assert_agree(subject, schedule, twin_type)
        except AssertionError as error:
            error.add_note(f"{name}, seed {seed}, {schedule}")
            raise
    return tally


def compare(generator, seed):
    draw = random.Random(seed)
    written = generator(draw)
    tally = Counter()
    for variant in range(GENERATORS[generator][1]):
        subject = (
            programs.varied(written, draw)
            if variant or generator in (programs.uniform, worlds.tangle)
            else written
        )
        tally += agree_on_schedules(subject, seed, draw, f"{generator.__name__}, variant {variant}")
    return tally


@pytest.mark.parametrize("generator", GENERATORS, ids=lambda generator: generator.__name__)
def test_races_and_reads_agree(generator, monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    seeds = range(GENERATORS[generator][0] // (1 if IS_SLOW else 4))
    tally = sum((compare(generator, seed) for seed in seeds), Counter())
    # Agreement means little unless both verdicts are common, and loads are often stale.
    assert 0.15 < tally["racy"] / tally["runs"] < 0.85, tally
    assert tally["stale"] > 0.05 * tally["runs"], tally


EAGER_COLLECTION = -(1 << 40)
"""Collects after every step, so that a clock that the collector overlooks is soon overwritten."""

if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    driver.LEAST_CREDIT = EAGER_COLLECTION
    for each, (usual, _) in GENERATORS.items():
        seeds = range(start, start + count * usual // 100)
        print(each.__name__, len(seeds), dict(sum((compare(each, seed) for seed in seeds), Counter())))
