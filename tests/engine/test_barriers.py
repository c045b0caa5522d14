"""Whole-block, counted and cluster barriers, and what only PTX can say."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run import Schedule, run
from gpusync.ir.attributes import AccessKind, BarrierKind, Comparison
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant
from gpusync.ir.types import Agent, Order, Pointer, Scope, Space, int64, uint32, uint64
from tests.engine.programs import Script
from tests.engine.support import every_run, faults_of, only_fault, subject_of, zeros


def below(script, limit):
    return script.builder.when(script.builder.compare(Comparison.LT, script.thread, limit))


def from_(script, limit):
    return script.builder.when(script.builder.compare(Comparison.GE, script.thread, limit))


@pytest.mark.parametrize("boundary", [5, 32])
def test_one_aligned_barrier_has_one_site(boundary):
    @gs.kernel
    def kernel():
        if gs.thread_id() < boundary:
            gs.sync_threads()
        else:
            gs.sync_threads()

    fault = only_fault(subject_of(kernel, 2, 64))
    assert fault.reason is Reason.DIFFERENT_BARRIERS and fault.at.site != fault.other.site


def test_an_exit_counts_as_arriving():
    @gs.kernel
    def kernel(data):
        data[gs.thread_id()] = 1
        if gs.thread_id() >= 7:
            return
        gs.sync_threads()
        data[128 + gs.thread_id()] = data[7 + 10 * gs.thread_id()]

    assert all(each.ok for each in every_run(subject_of(kernel, 1, 96, zeros())))


@pytest.mark.parametrize(
    ("boundary", "count", "aligned", "meets"),
    [(5, 0, False, True), (32, 0, False, True), (32, 64, True, True), (5, 64, True, False)],
)
def test_barriers_that_may_meet_from_different_sites(boundary, count, aligned, meets):
    script = Script(1, 64)
    with below(script, boundary):
        script.named_barrier(1, count, aligned=aligned)
    with from_(script, boundary):
        script.named_barrier(1, count, aligned=aligned)
    assert [fault.reason for fault in faults_of(script.subject())] == [Reason.DIFFERENT_BARRIERS] * (
        not meets
    )


@pytest.mark.parametrize("boundary", [5, 32])
def test_counts_must_agree(boundary):
    script = Script(1, 128)
    with below(script, boundary):
        script.named_barrier(1, 64)
    with from_(script, boundary):
        script.named_barrier(1, 96)
    assert {fault.reason for fault in faults_of(script.subject())} == {Reason.DIFFERENT_COUNTS}


@pytest.mark.parametrize(("name", "count", "times"), [(24, 64, 1), (1, 48, 1), (1, 96, 2)])
def test_barriers_that_cannot_be(name, count, times):
    script = Script(1, 96)
    for _ in range(times):
        script.named_barrier(name, count, BarrierKind.ARRIVE)
    assert only_fault(script.subject()).reason is Reason.BAD_BARRIER


@pytest.mark.parametrize(("count", "kinds"), [(128, set()), (96, {"race"}), (160, {"hang"})])
def test_a_warp_that_arrives_and_then_waits_counts_twice(count, kinds):
    """Three warps arrive, and the first waits to overwrite what the last wrote."""
    script = Script(1, 96)
    with script.only(64):
        script.access(Op.STORE, 0)
    script.named_barrier(1, count, BarrierKind.ARRIVE)
    with below(script, 32):
        script.named_barrier(1, count)
    with script.only(0):
        script.access(Op.STORE, 0)
    found = {fault.kind for each in every_run(script.subject()) for fault in each.faults}
    assert found >= kinds and bool(found) == bool(kinds)


def test_warps_at_different_barriers_hang():
    script = Script(1, 64)
    script.named_barrier(script.builder.binary(Op.SHR, script.thread, 5), 64)
    assert only_fault(script.subject()).waiting[0].threads == 64


def test_a_barrier_waits_for_threads_that_never_existed():
    script = Script(1, 64)
    script.named_barrier(1, 96)
    assert only_fault(script.subject()).kind == "hang"


def test_votes_are_counted():
    script = Script(1, 70)
    count = script.named_barrier(0, 0, vote=script.builder.compare(Comparison.GT, script.thread, 9))
    with script.only(69):
        script.builder.store(script.memory, count)
    assert run(script.subject(), Schedule()).outputs[0].view(np.int32)[0] == 60


@pytest.mark.parametrize(("writer", "reader", "races"), [(0, 32, False), (32, 0, True), (64, 32, True)])
def test_a_counted_barrier_orders_only_arrivals_before_waits(writer, reader, races):
    script = Script(1, 96)
    with script.only(writer):
        script.access(Op.STORE, 0)
    with below(script, 32):
        script.named_barrier(1, 64, BarrierKind.ARRIVE)
    with from_(script, 32), below(script, 64):
        script.named_barrier(1, 64)
    with script.only(reader):
        script.access(Op.LOAD, 0)
    assert {bool(each.faults) for each in every_run(script.subject())} == {races}


@pytest.mark.parametrize(("writer", "races"), [(0, False), (64, True)])
def test_a_counted_barrier_leaves_out_the_other_warps(writer, races):
    script = Script(1, 96)
    with script.only(writer):
        script.access(Op.STORE, 0)
    with below(script, 64):
        script.named_barrier(1, 64)
    with script.only(32):
        script.access(Op.LOAD, 0)
    assert {bool(each.faults) for each in every_run(script.subject())} == {races}


def meet_relaxed(script):
    script.builder.emit(Op.CLUSTER_ARRIVE, order=Order.RELAXED)
    script.builder.emit(Op.CLUSTER_WAIT)


def neighbours_tile(script):
    """In a cluster of two."""
    builder, shared = script.builder, Pointer(Space.SHARED)
    windows = [builder.value(Op.SHARED_WINDOW, shared, Constant(uint32, rank)) for rank in (0, 1)]
    stride = builder.binary(Op.SUB, *(builder.convert(window, uint64) for window in reversed(windows)))
    return builder.offset(builder.address_of(script.tile), builder.convert(stride, int64))


@pytest.mark.parametrize(
    ("fence", "order", "races"),
    [
        (None, Order.RELEASE, False),
        (None, Order.RELAXED, True),
        (Scope.CLUSTER, Order.RELAXED, False),
        (Scope.BLOCK, Order.RELAXED, True),
    ],
)
def test_a_cluster_barrier_hands_over_shared_memory(fence, order, races):
    script = Script(4, 40, cluster=2)
    meet_relaxed(script)
    with script.only(3, 83):
        script.builder.store(neighbours_tile(script), Constant(uint32, 5))
        if fence:
            script.builder.emit(Op.FENCE, order=Order.RELEASE, scope=fence)
    script.builder.emit(Op.CLUSTER_ARRIVE, order=order)
    script.builder.emit(Op.CLUSTER_WAIT)
    with script.only(159):
        script.builder.store(script.memory, script.access(Op.LOAD, 0, shared=True))
    with script.only(0, 80):
        script.access(Op.LOAD, 0, shared=True)
    for each in every_run(script.subject()):
        assert [fault.kind for fault in each.faults] == ["race"] * races
        assert each.outputs[0][0] == 5


@pytest.mark.parametrize("missing", [None, Reason.BLOCK_NOT_STARTED, Reason.BLOCK_EXITED])
def test_shared_memory_lasts_only_as_long_as_its_block(missing):
    script = Script(2, 1, cluster=2)
    if missing is not Reason.BLOCK_NOT_STARTED:
        meet_relaxed(script)
    with script.only(0):
        script.builder.store(neighbours_tile(script), Constant(uint32, 5))
    if missing is not Reason.BLOCK_EXITED:
        meet_relaxed(script)
    fresh = [each for each in every_run(script.subject()) if not each.schedule.is_stale]
    assert {tuple(fault.reason for fault in each.faults) for each in fresh} == {(missing,) if missing else ()}


@pytest.mark.parametrize("ops", [[Op.CLUSTER_WAIT], [Op.CLUSTER_ARRIVE] * 2])
def test_a_cluster_barrier_is_used_in_pairs(ops):
    script = Script(2, 2, cluster=2)
    for op in ops:
        script.builder.emit(op)
    assert only_fault(script.subject()).reason is Reason.BAD_BARRIER


def test_a_thread_that_exits_has_arrived_at_its_cluster_barrier():
    script = Script(2, 2, cluster=2)
    with script.only(3):
        script.access(Op.STORE, 0)
        script.builder.emit(Op.EXIT)
    for _ in range(2):
        script.builder.emit(Op.CLUSTER_ARRIVE, order=Order.RELEASE)
        script.builder.emit(Op.CLUSTER_WAIT)
        script.access(Op.LOAD, 0)
    assert all(each.ok for each in every_run(script.subject()))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_exit_releases_nothing_of_the_barrier_that_it_opens(reverse):
    script = Script(2, 2, cluster=2)
    with script.only(1, 3):
        script.builder.emit(Op.EXIT)
    with script.only(0):
        script.access(Op.STORE, 0)
    for op in (Op.BARRIER, Op.CLUSTER_ARRIVE, Op.CLUSTER_WAIT):
        script.builder.emit(op)
    script.access(Op.LOAD, 0)
    assert [fault.kind for fault in run(script.subject(), Schedule(reverse=reverse)).faults] == ["race"]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(("reader", "is_complete"), [(0, False), (1, False), (0, True), (1, True)])
def test_nothing_is_ordered_after_a_copy_in_flight(reader, is_complete, size):
    script = Script(1, 2)
    with script.only(0):
        for offset in range(0, 4, size):
            script.access(Op.STORE, offset, size, shared=True, agent=Agent.COPY)
        script.builder.emit(Op.ASYNC_COMMIT, agent=Agent.COPY)
        script.builder.emit(Op.ASYNC_WAIT, Constant(uint32, 1 - is_complete), agent=Agent.COPY)
    script.builder.emit(Op.BARRIER)
    with script.only(reader):
        script.access(Op.LOAD, 0, size, shared=True)
    assert bool(faults_of(script.subject())) != is_complete


@pytest.mark.parametrize(("op", "size"), [(Op.STORE, 4), (Op.STORE, 1), (Op.ATOMIC_STORE, 4)])
@pytest.mark.parametrize(("reader", "offset", "races"), [(0, 0, True), (1, 0, True), (1, 4, False)])
def test_no_write_of_its_own_launch_reaches_a_noncoherent_load(op, size, reader, offset, races):
    script = Script(1, 2)
    with script.only(0):
        for start in range(0, 4, size):
            script.access(op, start, size)
    script.builder.emit(Op.BARRIER)
    with script.only(reader):
        script.access(Op.LOAD, offset, size, attribute=AccessKind.NONCOHERENT)
    assert bool(faults_of(script.subject())) == races


def test_a_strong_vector_is_never_torn():
    script, strong = Script(2, 1), {"scope": Scope.DEVICE}
    builder = script.builder
    with script.only(0):
        builder.emit(Op.ATOMIC_STORE, script.memory, Constant(uint64, 1), Constant(uint64, 1), **strong)
    with script.only(1):
        builder.emit(
            Op.STORE,
            script.pointer(16),
            *builder.values(Op.ATOMIC_LOAD, [uint64] * 2, script.memory, **strong),
        )
    seen = {tuple(each.outputs[0].view(np.uint64)[2:4]) for each in every_run(script.subject(), 32)}
    assert seen == {(0, 0), (1, 1)}
