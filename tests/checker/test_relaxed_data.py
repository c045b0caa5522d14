"""Data in relaxed atomics needs its signal's release and acquire, and narrow scopes show among wide ones."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run import Schedule, explore, prepare
from gpusync.checker.run.runs import run


def zeros(count):
    return np.zeros((count, 8), np.int32)


@gs.kernel
def give(data, flag, order):
    gs.atomic_store(data, 0, 0, "relaxed", "device")
    gs.atomic_store(flag, 0, 1, order, "device")


@gs.kernel
def take(data, flag, out, order):
    while not gs.atomic_load(flag, 0, order, "device"):
        pass
    out[0] = gs.atomic_load(data, 0, "relaxed", "device")


@pytest.mark.parametrize(
    "writer, reader, lacks",
    [("relaxed", "acquire", "release"), ("release", "relaxed", "acquire"), ("release", "acquire", "")],
)
def test_a_message_between_launches_needs_both_orders_even_if_it_is_zero(writer, reader, lacks):
    data, flag, out = zeros(3)
    report = gs.check_together((give[1, 1], data, flag, writer), (take[1, 1], data, flag, out, reader))
    assert [each.kind for each in report.findings] == ["race"] * bool(lacks)
    assert all(f'"{lacks}"' in each.fix for each in report.findings)


@gs.kernel
def waived(data, flag, out):
    if gs.block_id() == 0:
        gs.atomic_store(data, 0, 1, "relaxed", "device")  # gpusync: allow race: an old value will do
        gs.atomic_store(flag, 0, 1, "relaxed", "device")
    else:
        while not gs.atomic_load(flag, 0, "relaxed", "device"):
            pass
        out[0] = gs.atomic_load(data, 0, "relaxed", "device")


def test_it_is_no_race_in_the_sense_of_ptx_but_a_waiver_for_one_covers_it():
    subject = prepare(waived[2, 1].plan(*zeros(3)))
    assert run(subject, Schedule()).ok
    assert [fault.reason for fault in explore(subject).failing.faults] == [Reason.UNFENCED]
    report = gs.check(waived[2, 1], *zeros(3))
    assert report.ok and len(report.waived) == 1


@gs.kernel
def one_narrow(counter, scope):
    if gs.global_id() == 0:
        gs.atomic_add(counter, 0, 1, "relaxed", scope)
    else:
        gs.atomic_add(counter, 0, 1, "relaxed", "device")


@pytest.mark.parametrize("scope, races", [("block", 1), ("device", 0)])
def test_one_narrow_atomic_is_found_in_the_first_run_however_many_follow(scope, races):
    subject = prepare(one_narrow[64, 256].plan(*zeros(1), scope))
    assert len(run(subject, Schedule()).faults) == races


@gs.kernel
def observed_then_handed_over(counter, flag, order):
    if gs.global_id() == 0:
        gs.atomic_add(counter, 0, 1, "relaxed", "block")
    elif gs.block_id() == 0:
        gs.atomic_add(counter, 0, 1, "relaxed", "device")
        if gs.thread_id() == 20:
            gs.atomic_store(flag, 0, 1, order, "device")
    else:
        while not gs.atomic_load(flag, 0, "acquire", "device"):
            pass
        gs.atomic_add(counter, 0, 1, "relaxed", "device")


@pytest.mark.parametrize("order, races", [("release", 0), ("relaxed", 1)])
def test_a_narrow_atomic_is_ordered_by_any_update_that_observed_it(order, races):
    subject = prepare(observed_then_handed_over[2, 64].plan(*zeros(2), order))
    assert len(run(subject, Schedule()).faults) == races


def test_a_narrow_atomic_costs_no_more_for_each_thread_of_a_larger_launch():
    small, large = (
        run(prepare(one_narrow[blocks, 256].plan(*zeros(1), "block")), Schedule()) for blocks in (16, 128)
    )
    assert large.faults and large.steps < 9 * small.steps
