"""Each rule of ordering, as a pair of programs that differ only in whether it applies."""

from itertools import islice

import pytest

from gpusync.checker.engine.state.codes import Staleness
from gpusync.checker.run import Schedule, run, schedules
from gpusync.checker.run.passes import driver
from tests.engine.programs import written
from tests.engine.test_twin import EAGER_COLLECTION, assert_agree


def pair(template, ordered, unordered):
    return template.format(ordered), template.format(unordered)


SEND, RECEIVE = "0.0:store f release", "1.0:await f acquire; 1.0:read x"
RULES = {
    "a release covers only what came before": (
        f"0.0:write x; {SEND}; {RECEIVE}",
        f"{SEND}; 0.0:write x; {RECEIVE}",
    ),
    "a fence releases what came before it": pair(
        "{}; 0.0:store f; " + RECEIVE, "0.0:write x; 0.0:fence release", "0.0:fence release; 0.0:write x"
    ),
    "a release passes on a barrier": pair(f"0.32:write x; {{}}; {SEND}; {RECEIVE}", "*:barrier", "*:sync"),
    "a release passes on a warp sync": pair(f"0.1:write x; {{}}; {SEND}; {RECEIVE}", "*:sync", "0.0:sync 1"),
    "a barrier passes on an acquire": pair(
        f"0.0:write x; {SEND}; 1.0:await f acquire; {{}}; 1.33:read x", "*:barrier", "*:sync"
    ),
    "a warp sync passes on an acquire": pair(
        f"0.0:write x; {SEND}; 1.0:await f acquire; {{}}; 1.2:read x", "*:sync", "1.0,1.1:sync 3"
    ),
    "what is fenced stays with its thread": pair(
        "0.1:write x; 0.1:fence release; *:barrier; {}:store f; " + RECEIVE, "0.1", "0.0"
    ),
    "what is pending stays with its thread": pair(
        f"0.0:write x; {SEND}; 1.0:await f; *:barrier; {{0}}:fence acquire; {{0}}:read x", "1.0", "1.1"
    ),
    "the release's scope holds the reader": pair(
        "0.0:write x; 0.0:fence release {}; 0.0:store f; 0.32:await f acquire; 0.32:read x", "block", "warp"
    ),
    "the acquire's scope holds the writer": pair(
        f"0.0:write x; {SEND}; 1.0:await f; 1.0:fence acquire {{}}; 1.0:read x", "device", "block"
    ),
    "narrow links make a wide chain": pair(
        "0.1:write x; 0.1:store g release warp; 0.0:await g {} warp; " + f"{SEND}; {RECEIVE}",
        "acquire",
        "relaxed",
    ),
    "a fence orders the space that it names": pair(
        "0.0:write x; 0.0:fence release {}; 0.0:store f; " + RECEIVE, "global", "shared"
    ),
    "an update carries a release on": pair(
        f"0.0:write x; {SEND}; 2.0:await f; 2.0:{{}}; 2.0:store g release; 1.0:await g acquire;"
        "1.0:load f acquire; 1.0:read x",
        "add f",
        "store f=2",
    ),
    "a thread's later store to that word does too": pair(
        "0.0:write x; 0.0:store {}=0 release; 0.0:store f; " + RECEIVE, "f", "g"
    ),
    "a later acquire of that word counts": pair(
        f"0.0:write x; {SEND}; 1.0:await f; 1.0:store f=2; 1.0:load {{}} acquire; 1.0:read x", "f", "g"
    ),
    "a reduction acquires nothing": pair(
        f"0.0:write x; {SEND}; 2.0:await f; 2.0:store g release; 1.0:await g acquire; 1.0:{{}} f;"
        "1.0:fence acquire; 1.0:read x",
        "add",
        "red",
    ),
    "a write that was observed is ordered": pair("0.0:store f; 1.0:await f; {}:write f", "1.0", "1.1"),
    "so is one observed through updates": pair(
        "0.0:store f; 2.0:await f; 2.0:{}; 1.0:await f=2; 1.0:read f", "add f", "store f=2"
    ),
    "an atomic erases no plain write": pair(
        "0.0:write x=0; 0.0:store x; 0.0:store f {}; 1.0:await f acquire; 1.0:load x", "release", "relaxed"
    ),
    "every reader counts": pair(
        "0.0,1.0:read x; {}:add f release; 2.0:await f=2 acquire; 2.0:write x", "0.0,1.0", "1.0,1.1"
    ),
    "every byte read counts": pair("0.0:read x; 0.0:read x0; 1.0:{} x1", "read", "write"),
    "every byte written counts": pair("0.0:write x0; 0.0:write x1; 1.0:{}", "read f", "read x0"),
    "atomics of two sizes are not morally strong": pair("0.0:add x; 1.0:add {}", "x", "xx"),
    "a narrow atomic races with a later wide one": pair(
        "0.0:add x {}; 0.0:store f; 1.0:await f; 1.0:add x", "device", "block"
    ),
    "fences are ordered by a write and a read": pair(
        "0.1:write x; 0.1:fence {}; *:barrier; 0.0:store f; 1.0:await f; *:barrier;"
        "1.1:fence seq_cst; 1.1:read x",
        "seq_cst",
        "acq_rel",
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_race_shows_exactly_where_the_rule_does_not_apply(rule, monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    ordered, unordered = map(written, RULES[rule])
    assert [assert_agree(ordered, each)["racy"] for each in islice(schedules(), 6)] == [0] * 6
    assert (
        assert_agree(unordered, Schedule())["racy"] or assert_agree(unordered, Schedule(reverse=True))["racy"]
    )


@pytest.mark.parametrize(("order", "races"), [("seq_cst", False), ("acq_rel", True)])
def test_fences_are_ordered_by_a_read_and_a_later_write(order, races):
    """In the first schedule, block 0 reads before block 1 writes."""
    text = f"0.0:write x; 0.0:fence {order}; 0.0:load f; 1.0:store f; 1.0:fence seq_cst; 1.0:read x"
    assert bool(run(written(text), Schedule()).faults) == races


@pytest.mark.parametrize("word", ["x", "f"])
def test_a_read_that_is_not_morally_strong_orders_nothing(word):
    """It races itself, and so does the read that relies on it."""
    subject = written(f"0.0:write x; {SEND}; 1.0:await f block; 1.0:fence acquire; 1.0:read {word}")
    races = run(subject, Schedule()).faults
    assert [race.second.site.is_strong for race in races] == [True, False]


READERS = "; ".join(f"0.{lane}:read x; 0.{lane}:fence release" for lane in range(20))
"""Leaves a long list, since the fences keep the reads from sharing a record."""


@pytest.mark.parametrize(
    ("before", "between", "races"),
    [("", "", False), ("2.0:read x;", "", True), ("", "2.0:read x; 2.1:read x0;", True)],
)
def test_a_long_list_is_not_taken_as_checked(before, between, races, monkeypatch):
    """Block 1 updates the word twice, each time after block 2 may have read it."""
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    subject = written(
        f"{before} 2.0:add g; 0.0:await g; *:barrier; {READERS}; *:barrier; {SEND};"
        "1.0:await f acquire; *:barrier; 1.0:red x=0; 1.0:add g;"
        f"2.0,2.1:await g=2; {between} 2.0,2.1:add g; 1.1:await g=4; 1.1:red x=0"
    )
    faults = run(subject, Schedule()).faults
    last = [site for site in subject.sites if site.is_strong][-1]
    assert any(race.second.site == last and race.first.thread.thread == 0 for race in faults) == races
    assert bool(faults) == races


@pytest.mark.parametrize("silent", [0, 1, 14, 31])
def test_pruning_a_list_keeps_every_lane(silent):
    """Each lane of a warp reads in a tick of its own, and all but one release afterwards."""
    lanes = ",".join(f"0.{lane}" for lane in range(32))
    others = ",".join(f"0.{lane}" for lane in range(32) if lane != silent)
    text = (
        f"{lanes}:fence release; {lanes}:read x; {others}:add g release; 1.0:await g=31 acquire; 1.0:write x"
    )
    (race,) = run(written(text), Schedule()).faults
    assert race.first.thread.lane == silent


def test_a_lane_that_has_exited_passes_nothing_on():
    text = "0.0:write x; 0.0:sync 5; 0.0:store f; 0.1:await f; 0.1:sync 6; 0.1:read x"
    assert all(run(written(text), each).faults for each in islice(schedules(), 2))


def test_an_update_that_lands_early_is_observed_through_the_next():
    subject = written("0.0:add f; 1.0:add f=0; 2.0:await f; 2.0:read f")
    result = run(subject, Schedule(staleness=Staleness.OLDEST))
    assert result.ok and result.stale_loads == 3


def test_a_long_list_of_stores_is_checked_again_once_it_grows():
    """The last read has observed the newest store, but not the one before it."""
    stores = "; ".join(f"0.{lane}:store x" for lane in range(20))
    subject = written(
        f"{stores}; *:barrier; {SEND}; 1.0:await f acquire; *:barrier; 1.0:read x; 1.0:store g release;"
        "2.0:await g acquire; 2.0:store x; 2.0:store g=2; 2.1:await g=2; 2.1:store x=5;"
        "1.1:await x=5; 1.1:read x"
    )
    races = run(subject, Schedule()).faults
    assert ((2, 0), (1, 1)) in [(race.first.thread[:2], race.second.thread[:2]) for race in races]
