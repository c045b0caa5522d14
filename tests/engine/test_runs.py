"""Runs are pure, replays explain them, and a subject's variants change only what they say."""

import contextlib
import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Interleaving, Limit, SiteKind, Staleness
from gpusync.checker.run import Schedule, explore, hooks, replay, run, schedules
from gpusync.checker.run.schedules import NO_PATH
from gpusync.ir.types import Order, Scope
from gpusync.runtime.device import LaunchError
from tests.engine.support import every_run, faults_of, only_fault, subject_of, zeros


@gs.kernel
def message(data, flag):
    if gs.block_id() == 0:
        data[3] = 1
        gs.atomic_store(flag, 0, 1, "relaxed", "device")
    elif gs.atomic_load(flag, 0, "acquire", "device"):
        data[4] = data[3]


@gs.kernel
def store_buffering(flags, out):
    me = gs.block_id()
    gs.atomic_store(flags, me, 1, "relaxed", "device")
    gs.fence("seq_cst", "device")
    out[me] = gs.atomic_load(flags, 1 - me, "relaxed", "device")


def sites_of(subject, kind):
    return [site for site in subject.sites if site.kind is kind]


def outcomes(subject):
    return {tuple(subject.arrays(each)[1][:2]) for each in every_run(subject, 32)}


def test_a_run_is_a_function_of_its_schedule():
    @gs.kernel
    def kernel(ticket, order):
        order[gs.atomic_add(ticket, 0, 1, "relaxed", "device")] = gs.global_id()

    subject = subject_of(kernel, 4, 40, zeros(), zeros())

    def orders(seed, perform):
        return [
            perform(subject, schedule).outputs[1].tobytes() for schedule in islice(schedules(seed), 8, 20)
        ]

    assert orders(1, run) == orders(1, run) == orders(1, replay) != orders(2, run)
    assert len(set(orders(1, run))) > 9


def test_orders_and_scopes_are_overridden_without_compiling():
    subject = subject_of(message, 2, 1, zeros(), zeros())
    (store,) = sites_of(subject, SiteKind.ATOMIC_STORE)
    fixed = subject.overridden({store.index: (Order.RELEASE, Scope.DEVICE)})
    assert faults_of(subject) and not faults_of(fixed)
    assert faults_of(fixed.overridden({store.index: (Order.RELEASE, Scope.BLOCK)}))
    assert fixed.layout.placed[0].code.kernel is subject.layout.placed[0].code.kernel


def test_only_morally_strong_seq_cst_fences_forbid_store_buffering():
    subject = subject_of(store_buffering, 2, 1, zeros(), zeros())
    (fence,) = sites_of(subject, SiteKind.FENCE)
    assert outcomes(subject) == {(0, 1), (1, 0), (1, 1)}
    assert (0, 0) in outcomes(subject.overridden({fence.index: (Order.ACQ_REL, Scope.DEVICE)}))
    assert (0, 0) in outcomes(subject.overridden({fence.index: (Order.SEQ_CST, Scope.BLOCK)}))


@pytest.mark.parametrize("fenced_block", [-1, 0, 1])
def test_seq_cst_accesses_have_one_order_with_each_other_and_with_fences(fenced_block):
    @gs.kernel
    def kernel(flags, out):
        me = gs.block_id()
        if fenced_block >= 0 and me == fenced_block:
            gs.atomic_store(flags, me, 1, "relaxed")
            gs.fence("seq_cst")
            out[me] = gs.atomic_load(flags, 1 - me, "relaxed")
        else:
            gs.atomic_store(flags, me, 1)
            out[me] = gs.atomic_load(flags, 1 - me)

    assert outcomes(subject_of(kernel, 2, 1, zeros(), zeros())) == {(0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize(("order", "finals"), [("relaxed", {1, 3}), ("acq_rel", {3})])
def test_a_store_may_land_before_one_that_ran_earlier(order, finals):
    @gs.kernel
    def kernel(words):
        if gs.block_id() == 0:
            gs.atomic_store(words, 0, 1, "relaxed")
            gs.atomic_exchange(words, 1, 1, order)
        else:
            while gs.atomic_add(words, 1, 0, order) == 0:
                pass
            gs.atomic_store(words, 0, 3, "relaxed")

    assert {each.outputs[0][0] for each in every_run(subject_of(kernel, 2, 1, zeros()), 3)} == finals


def test_a_replay_logs_what_was_read_and_the_watched_word():
    subject = subject_of(message, 2, 1, zeros(), zeros())
    place = only_fault(subject).place
    result = replay(subject, Schedule(), watch=[place.address])
    assert [(event.site.kind.name, event.thread.block, event.source) for event in result.log] == [
        ("STORE", 0, -1),
        ("ATOMIC_STORE", 0, -1),
        ("ATOMIC_LOAD", 1, 1),
        ("LOAD", 1, -1),
    ]
    assert result.faults[0].event == 3 and not result.log.truncated
    short = replay(subject, Schedule(), watch=[place.address], max_events=2)
    assert (len(short.log), short.log.truncated, short.faults[0].event) == (2, True, -1)


def test_a_recorded_path_decides_a_run_whatever_the_seed():
    subject = subject_of(message, 2, 1, zeros(), zeros())
    recorded = [replay(subject, Schedule(9, seed, Interleaving.WALK, Staleness.RANDOM)) for seed in range(20)]
    assert len({each.log.records.tobytes() for each in recorded}) > 1
    for each in recorded:
        again = replay(subject, replace(each.schedule, seed=99))
        assert again.log.records.tobytes() == each.log.records.tobytes()


def test_changing_one_choice_at_a_time_enumerates_every_run():
    @gs.kernel
    def count_up(word, seen):
        if gs.block_id() == 0:
            for value in range(1, 4):
                gs.atomic_store(word, 0, value, "relaxed", "device")
        else:
            seen[0] = gs.atomic_load(word, 0, "relaxed", "device")
            seen[1] = gs.atomic_load(word, 0, "relaxed", "device")

    subject = subject_of(count_up, 2, 1, zeros(1), zeros(2))
    outcomes, prefixes = set(), [NO_PATH]
    while prefixes:
        prefix = prefixes.pop()
        result = run(subject, Schedule(staleness=Staleness.RANDOM, path=prefix))
        word, seen = subject.arrays(result)
        outcomes.add((*word, *seen))
        path = result.schedule.path
        for position in range(len(prefix), len(path)):
            for other in set(range(path["count"][position])) - {path["taken"][position]}:
                prefixes.append(path[: position + 1].copy())
                prefixes[-1]["taken"][position] = other
    assert outcomes == {(3, first, second) for first in range(4) for second in range(first, 4)}


def test_sites_reached_and_how_far_apart_their_threads_were():
    @gs.kernel
    def kernel(counts, never):
        gs.atomic_add(counts, gs.block_id(), 1)
        gs.atomic_add(counts, 9, 1)
        if never:
            gs.fence()

    subject = subject_of(kernel, 2, 64, zeros(), False)
    reached = explore(subject).reached
    assert [reached[site.index] for site in subject.sites if site.is_strong] == [Scope.BLOCK, Scope.DEVICE]
    assert sites_of(subject, SiteKind.FENCE)[0].index not in reached


def test_one_fault_for_a_pair_of_sites_shows_the_threads_furthest_apart():
    @gs.kernel
    def kernel(out):
        out[0] = gs.global_id()

    race = only_fault(subject_of(kernel, 2, 64, zeros()))
    assert race.count == 127 and race.first.thread.distance(race.second.thread) is Scope.DEVICE


def test_a_launch_that_leaves_no_choice_takes_one_run():
    @gs.kernel
    def kernel(out, counts):
        gs.sync_threads()
        if counts:
            gs.atomic_add(out, 0, 1)

    assert len(explore(subject_of(kernel, 2, 64, zeros(), False)).runs) == 1
    assert len(explore(subject_of(kernel, 2, 64, zeros(), True)).runs) == 32


def test_exploring_goes_on_past_an_ignored_fault():
    subject = subject_of(message, 2, 1, zeros(), zeros())
    exploration = explore(subject, ignore=lambda fault: fault.kind == "race")
    assert exploration.ok and len(exploration.runs) == 32


def test_a_launch_beyond_the_limits_is_refused_at_once():
    subject = subject_of(message, 1 << 30, 1024, zeros(), zeros())
    assert explore(subject).inconclusive.limit is Limit.MEMORY
    with pytest.raises(LaunchError, match="resident"):
        subject_of(message, 1, 1, zeros(), zeros(), resident=0)


def test_threads_are_numbered_as_the_kernel_sees_them():
    @gs.kernel
    def kernel(out):
        block = gs.block_id(0) + 4 * (gs.block_id(1) + 3 * gs.block_id(2))
        gs.atomic_store(out, 0, block * 100 + gs.thread_id(0) + 7 * (gs.thread_id(1) + 3 * gs.thread_id(2)))

    subject = subject_of(kernel, (4, 3, 2), (7, 3, 2), zeros(), cluster=(2, 3, 1))
    log = replay(subject, Schedule()).log
    assert len({event.value for event in log}) == 24 * 42
    assert all(event.value == event.thread.block * 100 + event.thread.thread for event in log)
    assert len({event.thread for event in log}) == len(set(log.records["thread"]))


def test_threads_that_load_the_engine_at_once_get_one_copy(monkeypatch):
    addresses, second_has_come = itertools.count(), threading.Barrier(2, timeout=0.2)

    def load(names, helpers):
        with contextlib.suppress(threading.BrokenBarrierError):
            second_has_come.wait()
        return dict.fromkeys(names, next(addresses))

    monkeypatch.setattr(hooks.native, "load_lazily", load)
    monkeypatch.setattr(hooks, "_loaded", functools.cache(hooks._loaded.__wrapped__))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: hooks.hooks.__wrapped__(), range(2))
    assert first == second
