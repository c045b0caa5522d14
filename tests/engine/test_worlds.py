"""Worlds of several tasks. Each clean world has a faulty twin that differs from it in one thing."""

import numpy as np
import pytest

from gpusync.checker.engine.state.codes import CommandKind, Outcome, Reason
from gpusync.checker.engine.state.world import Grid
from gpusync.checker.run import Schedule, explore, run
from gpusync.checker.run.passes import driver
from gpusync.checker.run.passes.decoding import decode_run
from gpusync.checker.run.passes.driver import GRID_WINDOW, SMALL_ALLOCATION
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import Race
from gpusync.checker.run.runs import execute
from gpusync.ir.ops import Op
from gpusync.ir.types import Order
from tests.engine.programs import WORDS, Script
from tests.engine.support import every_run, faults_of, only_fault
from tests.engine.test_twin import EAGER_COLLECTION, assert_agree
from tests.engine.worlds import copy, fed_live, host, kernel, lifetime, memset, world

ALLOCATE, FREE = CommandKind.ALLOCATE, CommandKind.FREE
WRITE, READ, IDLE = "0.1:write x", "0.33:read x", "0.0:read y"
SEND = "0.0:store f release {}"
RECEIVE = "0.0:await f acquire {}"


def hand_over(scope, device):
    send, receive = f"0.0:write x; {SEND}".format(scope), f"{RECEIVE}; 0.0:read x".format(scope)
    return [kernel(receive, device=device), kernel(send)]


def fence_order(scope, device):
    """The threads that pass the flag do not fence, so only the order of the fences protects the data."""
    first = f"0.0:write x; 0.0:fence seq_cst {scope}; *:barrier; 0.1:store f"
    second = f"0.1:await f; *:barrier; 0.0:fence seq_cst {scope}; 0.0:read x"
    return [kernel(first), kernel(second, device=device), kernel(IDLE, device=2)]


def chain(middle, last=READ):
    return [kernel(f"*:signal; {WRITE}"), kernel(middle, primary=0), kernel(last, primary=1)]


# Each entry makes the tasks from one argument, and gives that argument's clean value and its racy one.
PAIRS = {
    "stream order": (lambda after: [kernel(WRITE), kernel(READ, *after)], [0], []),
    "stream order is transitive": (
        lambda after: [kernel(WRITE), kernel(IDLE, *after), kernel(READ, 1)],
        [0],
        [],
    ),
    "a task waits for several": (
        lambda after: [kernel(READ), kernel(READ), kernel(WRITE, *after)],
        [0, 1],
        [1],
    ),
    "stream order spans GPUs": (lambda after: [kernel(WRITE), kernel(READ, *after, device=1)], [0], []),
    "a release passes on stream order": (
        lambda order: [
            kernel(WRITE),
            kernel(f"0.0:store f {order} device", 0),
            kernel("0.0:await f acquire device; 0.0:read x"),
        ],
        "release",
        "relaxed",
    ),
    "stream order passes on an acquire": (
        lambda order: [
            kernel("0.0:write x; 0.0:store f release device"),
            kernel(f"0.33:await f {order} device"),
            kernel(READ, 1),
        ],
        "acquire",
        "relaxed",
    ),
    "a fence and a counter excuse nothing": (
        lambda after: [
            kernel("0.0:write x; 0.0:fence seq_cst device; 0.0:add f relaxed device", *a) for a in ([], after)
        ],
        [0],
        [],
    ),
    "block scope does not reach another grid": (lambda scope: hand_over(scope, 0), "device", "block"),
    "device scope does not reach another GPU": (lambda scope: hand_over(scope, 1), "system", "device"),
    "device scope reaches its own GPU among several": (
        lambda device: [*hand_over("device", device), kernel(IDLE, device=2)],
        0,
        1,
    ),
    "each GPU orders its own fences": (lambda device: fence_order("device", device), 0, 1),
    "system fences of two GPUs are ordered": (lambda scope: fence_order(scope, 1), "system", "device"),
    "a dependent waits": (
        lambda wait: [kernel(f"*:signal; {WRITE}"), kernel(wait + READ, primary=0)],
        "*:wait;",
        "",
    ),
    "a signal releases nothing": (
        lambda wait: [kernel(f"{WRITE}; *:barrier; *:signal"), kernel(wait + READ, primary=0)],
        "*:wait;",
        "",
    ),
    "a primary need not signal": (
        lambda wait: [kernel(WRITE), kernel(wait + READ, primary=0)],
        "*:wait;",
        "",
    ),
    "only the thread that waits is ordered": (
        lambda barrier: [kernel(WRITE), kernel(f"0.0:wait; {barrier} {READ}", primary=0)],
        "*:barrier;",
        "",
    ),
    "a dependent follows what its primary follows": (
        lambda after: [kernel(WRITE), kernel("*:signal", *after), kernel(READ, primary=1)],
        [0],
        [],
    ),
    "a wait before the signal orders the next dependent": (chain, "*:wait; *:signal", "*:signal; *:wait"),
    "a wait by another thread than the one that signals": (
        chain,
        "0.0:wait; *:barrier; 0.33:signal",
        "0.0:wait; 0.33:signal",
    ),
    "a dependent that never waits finishes second": (lambda last: chain(IDLE, last), f"*:wait; {READ}", READ),
    "work after a dependent follows its primary": (
        lambda primary: [kernel(f"*:signal; {WRITE}"), kernel(IDLE, primary=primary), kernel(READ, 1)],
        0,
        None,
    ),
    "a copy reads": (lambda after: [kernel(WRITE), copy(64, 0, 4, *after)], [0], []),
    "a copy writes": (lambda after: [copy(0, 128, 4), kernel(READ, *after)], [0], []),
    "copies meet at a byte": (lambda size: [copy(1, 128, size), copy(7, 128, 9)], 6, 7),
    "rows leave gaps": (
        lambda size: [
            memset(1, 0, size, rows=3, pitch=7),
            kernel("0.0:read f; 0.0:write x0"),
            memset(6, 0, 2),
        ],
        5,
        6,
    ),
    "use follows allocation": (lambda after: [lifetime(ALLOCATE), kernel(READ, *after)], [0], []),
    "freeing follows use": (lambda after: [kernel(READ), lifetime(FREE, *after)], [0], []),
    "the host waits for a kernel": (lambda after: [kernel(WRITE), host("read x", *after)], [0], []),
    "the host acquires": (
        lambda order: [host(f"await f {order}; read x"), kernel("0.0:write x; 0.0:store f release system")],
        "acquire",
        "relaxed",
    ),
    "device scope does not reach the host": (
        lambda scope: [kernel(f"{RECEIVE}; 0.0:read x".format(scope)), host("write x; store f release")],
        "system",
        "device",
    ),
    "host threads synchronize": (
        lambda order: [host(f"write x; add f {order}"), host("await f acquire; write x")],
        "release",
        "relaxed",
    ),
    "a host thread's release fence lasts": (
        lambda previous: [
            host("write x; fence release"),
            host("store f", 0, previous=previous),
            kernel("0.0:await f acquire system; 0.0:read x"),
        ],
        0,
        None,
    ),
    "a host thread's fence acquires its earlier reads": (
        lambda previous: [
            kernel("0.0:write x; 0.0:store f release system"),
            host("await f"),
            host("fence acquire; read x", 1, previous=previous),
        ],
        1,
        None,
    ),
    "a host thread's scripts are in order": (
        lambda previous: [host("write x"), host("read x", previous=previous)],
        0,
        None,
    ),
    "grids of different shapes": (
        lambda order: [
            kernel("*:read x; *:barrier; 0.0:add f release device", threads=3),
            kernel("*:read x", blocks=9, threads=70),
            kernel("*:read x", blocks=6, cluster=2),
            kernel(f"0.0:await f {order} device; 0.0:write x", 1, 2, threads=1),
        ],
        "acquire",
        "relaxed",
    ),
}
UNLOGGED = ("use follows allocation", "freeing follows use")
"""The log has no event for allocation or freeing, so the reference cannot judge these."""


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("rule", PAIRS)
def test_a_rule_orders_one_world_and_not_its_twin(rule, target, monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    tasks, clean, racy = PAIRS[rule]
    assert all(each.ok and not each.diverged for each in every_run(world(*tasks(clean), target=target)))
    for argument in () if rule in UNLOGGED else (clean, racy):
        assert_agree(world(*tasks(argument), target=target), Schedule(2, reverse=True))
    faults = faults_of(world(*tasks(racy), target=target))
    assert faults and all(isinstance(fault, Race) and fault.is_between_tasks for fault in faults)


def races(result):
    assert result.inconclusive is None
    return {
        (frozenset([race.first.thread.task, race.second.thread.task]), race.place) for race in result.faults
    }


@pytest.mark.parametrize("eagerly", [True, False])
@pytest.mark.parametrize("rule", PAIRS)
def test_a_live_execution_finds_the_races_of_a_closed_one(rule, eagerly, monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    tasks, *arguments = PAIRS[rule]
    for argument in arguments:
        subject = world(*tasks(argument))
        execution = fed_live(subject, eagerly=eagerly)
        assert execution.world.outcome == Outcome.FINISHED
        assert races(decode_run(execution)) == races(run(subject, Schedule()))


@pytest.mark.parametrize("count", [2, 3 * GRID_WINDOW])
def test_kernels_wait_for_each_other_unless_one_follows_another(count):
    text = f"0.0:add f relaxed device; 0.0:await f={count} relaxed device"
    assert all(each.ok for each in every_run(world(*[kernel(text)] * count)))
    hang = only_fault(world(*[kernel(text)] * (count - 1), kernel(text, 0)))
    assert hang.kind == "hang" and not hang.residency
    assert [(each.threads, each.value) for each in hang.waiting] == [(count - 1, count - 1)]


def test_a_hang_names_the_waiters_of_every_grid():
    def tasks(first):
        return kernel(first), kernel("0.0:await g; 0.0:store f", device=1), kernel("*:wait", primary=0)

    assert faults_of(world(*tasks("*:signal; 0.0:store g; 0.0:await f"))) == ()
    hang = only_fault(world(*tasks("*:signal; 0.0:await f; 0.0:store g")))
    assert sorted(each.at.thread.task for each in hang.waiting) == [0, 1, 2]


def test_a_live_kernel_waits_for_the_host_and_hangs_without_it():
    waiter = kernel("0.0:await f acquire system")
    assert decode_run(fed_live(world(waiter, host("store f")))).ok
    (hang,) = decode_run(fed_live(world(waiter, host("store g")))).faults
    assert hang.kind == "hang"


@pytest.mark.parametrize("order", [Order.RELEASE, Order.RELAXED])
def test_a_later_fence_on_one_space_leaves_a_live_kernels_order_alone(order):
    script = Script(blocks=1)
    with script.only(0):
        script.access(Op.STORE, 0, shared=True)
        script.access(Op.ATOMIC_STORE, 4, value=1, shared=True, order=order)
    with script.only(1):
        script.until(1, Op.ATOMIC_LOAD, 4, shared=True, order=Order.ACQUIRE)
        script.until(1, Op.ATOMIC_LOAD, *WORDS["f"])
        script.access(Op.LOAD, 0, shared=True)
    subject = world(*script.subject().tasks, kernel("0.0:fence acq_rel block shared; 0.0:store f"))
    assert decode_run(fed_live(subject)).ok == (order is Order.RELEASE)


def test_the_engine_and_the_reference_force_the_same_order_through_another_gpus_fence():
    first, *_ = fence_order("device", 0)
    between = kernel("0.0:await f; 0.0:fence seq_cst device; 0.0:store g", device=1)
    last = kernel("0.1:await g; *:barrier; 0.0:fence seq_cst device; 0.0:read x")
    assert_agree(world(first, between, last), Schedule())


def test_another_gpus_memory_needs_peer_access():
    assert (
        faults_of(world(kernel(READ, device=1, peers=frozenset([0])), copy(64, 0, 4, device=1), gpu=0)) == ()
    )
    fault = only_fault(world(kernel(READ), kernel(READ, device=1), gpu=0))
    assert (fault.reason, fault.at.thread.device) == (Reason.NO_PEER_ACCESS, 1)


@pytest.mark.parametrize("start", range(4))
@pytest.mark.parametrize("size", [0, 1, 3, 4, 11])
def test_copies_and_memsets_move_exactly_their_bytes(start, size):
    subject = world(
        copy(start, 129, size, rows=2, pitch=13), memset(64 + start, 0x04030201, size, rows=2, pitch=13)
    )
    wanted = subject.allocations[0].contents.copy()
    for row in range(2):
        wanted[start + 13 * row :][:size] = np.arange(size) + 129 + size * row
        wanted[64 + start + 13 * row :][:size] = np.arange(size) % 4 + 1
    result = run(subject, Schedule())
    assert result.ok and (result.outputs[0] == wanted).all()


def test_a_copy_may_be_long_but_not_overrun():
    size = 1 << 20
    result = run(world(copy(size, 0, size), size=2 * size), Schedule())
    assert result.ok and (result.outputs[0][size:] == result.outputs[0][:size]).all()
    assert only_fault(world(copy(size + 1, 0, size), size=2 * size)).reason is Reason.OUT_OF_RANGE


def test_freed_memory_is_out_of_range_until_it_is_allocated_again():
    assert faults_of(world(lifetime(FREE), lifetime(ALLOCATE, 0), kernel(READ, 1))) == ()
    assert only_fault(world(lifetime(FREE), kernel(READ, 0))).reason is Reason.OUT_OF_RANGE


def test_freeing_races_with_reads_of_memory_that_nothing_writes():
    size = 2 * SMALL_ALLOCATION
    assert faults_of(world(kernel(READ), lifetime(FREE, 0, size=size), size=size)) == ()
    assert only_fault(world(kernel(READ), lifetime(FREE, size=size), size=size)).kind == "race"


def test_one_launch_of_a_kernel_does_not_vouch_for_another():
    text = "0.0:fence acquire block; 0.0:read x"
    for after, is_clean in [([0], True), ([], False)]:
        subject = world(lifetime(ALLOCATE), kernel(text, 0), kernel(text, *after))
        assert {each.ok for each in every_run(subject, 40)} == {is_clean}


def test_a_host_thread_that_cannot_read_its_recorded_value_diverges():
    def outcomes(step):
        runs = every_run(world(host(step), kernel("0.0:store f=2 relaxed system")), 8)
        assert all(each.ok for each in runs)
        return {each.diverged for each in runs}

    assert outcomes("await f=2") == outcomes("add f ->2") == {False}
    assert outcomes("await f=3") == outcomes("add f ->3") == {True}


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("rest", ["*:barrier", "0.32:store f; 0.0:await f", "*:signal"])
def test_work_after_a_failed_grid_is_still_checked(rest, is_live, monkeypatch):
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)

    def kinds(*after):
        failing = kernel(f"{WRITE}; 0.32:read beyond; {rest}", blocks=2)
        subject = world(failing, kernel(f"*:wait; {WRITE}", primary=0), kernel(READ, *after))
        runs = [decode_run(fed_live(subject))] if is_live else every_run(subject, 8)
        return {tuple(fault.kind for fault in each.faults) for each in runs}

    assert kinds(1) == {("bounds",)}
    assert kinds(0) == {("bounds", "race")}


def streams(count, text, threads):
    """Launches in four streams. Now and then, the first stream waits for the second."""
    tasks = []
    for index in range(count):
        after = [index - 4] * (index >= 4) + [index - 3] * (index % 16 == 12)
        tasks.append(kernel(text, *after, threads=threads, origin=index % 4))
    return tasks


@pytest.mark.parametrize("threads", [1, 64])
@pytest.mark.parametrize("text", ["*:read x", "*:add f acq_rel device; *:load f acquire device"])
def test_ten_times_the_tasks_take_at_most_twelve_times_the_work(text, threads):
    def cost(count):
        execution = execute(world(*streams(count, text, threads)), Schedule(), Options(), None)
        assert decode_run(execution).ok
        state = execution.world
        pools = [state.heap[0], state.nodes[0], state.records[0], state.writes[0]]
        used = sum(pool.next - pool.start for pool in pools) + count * Grid.layout().size
        return np.array([execution.scheduler.steps + state.joins, used])

    assert (cost(8000) <= 12 * cost(800)).all()


def fences_between_launches(count):
    for index in range(0, count, 2):
        yield kernel(WRITE, *[index - 1][:index])
        yield host("fence seq_cst", index, previous=index - 1 if index else None)


@pytest.mark.parametrize("tasks", [fences_between_launches, lambda count: streams(count, "*:read x", 2)])
def test_the_joins_of_a_long_program_do_not_revisit_its_past(tasks):
    few, many = (execute(world(*tasks(count)), Schedule(), Options(), None) for count in (4000, 40_000))
    assert many.world.joins <= 14 * few.world.joins  # A trie of ten times the threads is one level deeper.


def test_what_every_launch_reads_keeps_few_records():
    tasks = streams(1000, "*:read x", 1)
    execution = execute(world(*tasks), Schedule(), Options(), None)
    assert execution.world.records[0].next - execution.world.records[0].start < 2000
    for last in range(996, 1000):
        writer = kernel(WRITE, *(other for other in range(996, 1000) if other != last))
        assert only_fault(world(*tasks, writer)).first.thread.task == last
    assert explore(world(*tasks, kernel(WRITE, *range(996, 1000)))).ok
