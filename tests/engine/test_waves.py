"""On generated programs, the engine agrees with the twin about AMD's barriers, fences and volatile accesses.

`python -m tests.engine.test_waves FIRST COUNT` tries more seeds.
"""

import random
import sys
from collections import Counter
from itertools import islice

import pytest

from gpusync.checker.run import driver, schedules
from tests.engine.test_twin import EAGER_COLLECTION, assert_agree
from tests.engine.twin_waves import WaveTwin, relay_of_waves, tangle_of_waves
from tests.support import IS_SLOW

GENERATORS = {relay_of_waves: 60, tangle_of_waves: 20}


def compare(generator, seed):
    draw = random.Random(seed)
    subject, tally = generator(draw), Counter()
    first, *others = islice(schedules(seed), 16)
    for schedule in [others.pop(3), *draw.sample([first, *others], 2)]:
        try:
            tally += assert_agree(subject, schedule, WaveTwin)
        except AssertionError as error:
            error.add_note(f"{generator.__name__}, seed {seed}, {schedule}")
            raise
    return tally


@pytest.mark.parametrize("generator", GENERATORS, ids=lambda generator: generator.__name__)
def test_races_and_reads_agree(generator, monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    seeds = range(GENERATORS[generator] * (5 if IS_SLOW else 1))
    tally = sum((compare(generator, seed) for seed in seeds), Counter())
    assert 0.15 < tally["racy"] / tally["runs"] < 0.85, tally


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    driver.LEAST_CREDIT = EAGER_COLLECTION
    for each in GENERATORS:
        seeds = range(start, start + count)
        print(each.__name__, dict(sum((compare(each, seed) for seed in seeds), Counter())))
