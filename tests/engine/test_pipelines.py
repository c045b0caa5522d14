"""The engine agrees with the twin on generated pipelines.

`python -m tests.engine.test_pipelines FIRST COUNT` tries more seeds.
"""

import random
from collections import Counter

from gpusync.checker.run.passes import driver
from gpusync.checker.run.results import Race, Unawaited
from tests.engine.agreement import agreed_races, assert_reaches, compare, main
from tests.engine.pipelines import pipeline, relay, shortcut
from tests.engine.test_twin import EAGER_COLLECTION
from tests.engine.twin_conventions import ConventionTwin
from tests.support import IS_SLOW


def pipelines(seed):
    subject, is_sound = pipeline(random.Random(seed))

    def agreed(subject, run):
        assert all(isinstance(fault, Race | Unawaited) for fault in run.faults), run.faults
        assert not is_sound or not (run.faults or run.notes), (run.faults, run.notes)
        found = agreed_races(ConventionTwin(subject, run), run, subject.rules.is_strict)
        return found | {"sound"} if is_sound else found

    return compare(subject, seed, agreed)


def shortcuts(seed, generate=shortcut):
    def agreed(subject, run):
        return agreed_races(ConventionTwin(subject, run), run, subject.rules.is_strict)

    return compare(generate(random.Random(seed)), seed, agreed)


def relays(seed):
    return shortcuts(seed, relay)


def test_shortcuts_agree():
    assert_reaches(shortcuts, 10, "PEER_FREES PAIR_FILLS COPY_OPERANDS MAP_WAIT TWIN_STORES")


def test_relays_agree():
    assert_reaches(relays, 10, "DEFAULT_WAIT PEER_FREES IN_FLIGHT")


def test_races_and_conventions_agree(monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    tally = sum(map(pipelines, range(200 if IS_SLOW else 8)), Counter())
    assert 0.15 < tally["faulty"] / tally["runs"] < 0.85, tally
    assert tally["sound"] > 0.15 * tally["runs"], tally


if __name__ == "__main__":
    driver.LEAST_CREDIT = EAGER_COLLECTION
    main(pipelines=pipelines, shortcuts=shortcuts, relays=relays)
