"""The engine agrees with the twin on generated rings, which may misuse their mbarriers or end too soon.

`python -m tests.engine.test_mbarriers FIRST COUNT` tries more seeds.
"""

import random
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run import EVERYTHING, replay, schedules
from gpusync.checker.run.results import Hang, Race
from gpusync.ir.types import Agent, Order, Scope
from tests.engine.pipelines import READ, Pipeline
from tests.engine.test_agents import HELPER, HOME, PEER, initialise
from tests.engine.twin_mbarriers import MbarrierTwin
from tests.support import IS_SLOW

REFUSALS = {Reason.NO_MBARRIER, Reason.REMOTE_WAIT, Reason.TOO_MANY_ARRIVALS}
LIFETIMES = {Reason.UNAWAITED, Reason.BLOCK_EXITED}


def land(script, actor, mbarrier, size):
    script.begin(actor, Agent.BULK_TRACKED, mbarrier)
    script.update(actor, mbarrier, 0, -size, agent=Agent.BULK_TRACKED)


def ring(draw):
    """Give a subject with one stage, and whether it is as sound as it was first written."""
    script, producer = Pipeline(), draw.choice([HOME, PEER])
    consumers = draw.choice([[HELPER], [HELPER, HOME]]) if producer is PEER else [HELPER]
    full, empty, rounds = (0, 6), (producer.block, 7), draw.randint(1, 3)
    initialise(script, HOME, 6)
    initialise(script, producer, 7, len(consumers))
    script.meet_cluster(Order.RELEASE)
    update = partial(script.update, scope=draw.choice([Scope.BLOCK, Scope.CLUSTER]))

    steps, counts_late = [], draw.random() < 0.15
    for lap in range(rounds):
        sizes = draw.choices([4, 8], k=draw.randint(1, 3))
        counted = draw.choice([sizes[0], sum(sizes)])
        counts = [partial(update, producer, full, 0, sum(sizes) - counted)] * (counted < sum(sizes))
        counts.append(partial(update, producer, full, 1, counted))
        counts = counts[::-1] if counts_late else counts
        copies = [partial(land, script, producer, full, size) for size in sizes]
        steps += counts + copies if draw.random() < 0.5 else copies + counts
        for consumer in consumers:
            steps += [partial(script.take, consumer, full, parity=lap % 2), partial(update, consumer, empty)]
        steps.append(partial(script.take, producer, empty, parity=lap % 2))

    strays = [
        partial(script.touch, PEER, READ),
        partial(script.take, PEER, full, parity=1),
        partial(initialise, script, HOME, 6, draw.randrange(2)),
    ]
    slips = draw.choice([0, 1, 1, 1, 2])
    for _ in range(slips):
        at = draw.randrange(len(steps) - 1)
        one, following = steps[at : at + 2]
        changes = [[following], [following], [following, one], [following, one], [one, one, following]]
        steps[at : at + 2] = draw.choice([*changes, [one], [one, following, draw.choice(strays)]])
    for step in steps:
        step()
    return script.finish() if draw.random() < 0.4 else script.subject(), not (slips or counts_late)


def assert_agree(subject, schedule, is_sound):
    run = replay(subject, schedule, watch=EVERYTHING)
    assert run.inconclusive is None and not run.log.truncated
    assert not (is_sound and run.faults), run.faults
    twin = MbarrierTwin(subject, run)
    faults = [fault for fault in run.faults if not isinstance(fault, Race | Hang)]
    found = {fault.reason for fault in faults}
    for fault in faults:
        assert fault.reason not in REFUSALS or fault.reason in twin.refusals(fault.at, fault.place.address)
    assert found - REFUSALS - LIFETIMES == twin.reasons, (found, twin.reasons)
    # What follows another fault may be only its echo, and the log lacks an access to a block that has ended.
    logged = {event.site.index for event in twin.events}
    if found <= LIFETIMES and sum(fault.at.site.index in logged for fault in faults) == len(run.faults):
        assert bool(found) == bool(twin.lifetime_reasons()), (found, twin.lifetime_reasons())
    return Counter(runs=1, sound=is_sound, **{reason.name: 1 for reason in found})


def compare(seed):
    draw = random.Random(seed)
    subject, is_sound = ring(draw)
    subject = replace(subject, rules=replace(subject.rules, is_strict=True))
    tally = Counter()
    for schedule in (each for each in islice(schedules(seed), 8) if not each.is_stale):
        try:
            tally += assert_agree(subject, schedule, is_sound)
        except AssertionError as error:
            error.add_note(f"seed {seed}, {schedule}")
            raise
    return tally


def test_phases_and_lifetimes_agree():
    tally = sum(map(compare, range(300 if IS_SLOW else 8)), Counter())
    assert 0 < tally["sound"] < tally["runs"], tally
    assert len(tally) >= (11 if IS_SLOW else 4), tally


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    print(dict(sum(map(compare, range(start, start + count)), Counter())))
