"""On generated programs, the engine agrees with the twin about AMD's barriers, fences and volatile accesses.

`python -m tests.engine.test_waves FIRST COUNT` tries more seeds.
"""

import random
import sys
from collections import Counter

import pytest

from gpusync.checker.run.passes import driver
from tests.engine.test_twin import EAGER_COLLECTION, agree_on_schedules
from tests.engine.twin_waves import WaveTwin, relay_of_waves, tangle_of_waves
from tests.support import IS_SLOW

GENERATORS = {relay_of_waves: 60, tangle_of_waves: 20}


def compare(generator, seed):
    draw = random.Random(seed)
    return agree_on_schedules(generator(draw), seed, draw, generator.__name__, WaveTwin)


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
