"""The engine agrees with the twin on the generated lives of mbarriers and blocks.

`python -m tests.engine.test_mbarriers FIRST COUNT` tries more seeds.
"""

import random

import pytest

from tests.engine import lifetimes
from tests.engine.agreement import (
    agreed_ends,
    agreed_mbarriers,
    agreed_races,
    agreed_starts,
    assert_reaches,
    compare,
    main,
)
from tests.engine.twin_blocks import BlockTwin

GENERATORS = {
    "ring": (8, "PHASE_NOT_AWAITED EXPECTED_LATE BYTES_TOO_EARLY UNAWAITED BLOCK_EXITED"),
    "opening": (12, "BLOCK_NOT_STARTED UNORDERED INIT_FENCE"),
    "retirement": (12, "MATCHED_LANES LATE_COMMIT SPENT_OBJECT UNUSED_MBARRIER MBARRIER_OVERWRITTEN"),
    "staging": (8, "SPENT_OBJECT STORE_AT_EXIT PROXY"),
    "laps": (6, "SKIPPED_PHASE PEERS_AHEAD PHASE_NOT_AWAITED"),
}
"""How many seeds of each the default suite tries, and what the slow suite must meet."""


def agreed(subject, run):
    twin, is_strict = BlockTwin(subject, run), subject.rules.is_strict
    found = agreed_races(twin, run, is_strict) | agreed_starts(twin, run, is_strict)
    return found | agreed_mbarriers(twin, run) | agreed_ends(twin, run)


def comparison(name):
    return lambda seed: compare(getattr(lifetimes, name)(random.Random(seed)), seed, agreed)


@pytest.mark.parametrize("name", GENERATORS)
def test_the_lives_of_mbarriers_and_blocks_agree(name):
    assert_reaches(comparison(name), *GENERATORS[name])


if __name__ == "__main__":
    main(**{name: comparison(name) for name in GENERATORS})
