"""Atomics under contention, and the orders and scopes that reach the IR."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.python.compiler import compile_kernel
from gpusync.frontends.python.signature import ArrayArgument, NumberArgument
from gpusync.ir import types
from gpusync.ir.ops import Op
from gpusync.ir.program import Traits

pytestmark = pytest.mark.usefixtures("any_width")

BLOCKS, THREADS = 8, 96


@gs.function
def update_all(cells, value, scope):
    gs.atomic_add(cells, 0, value, "relaxed", scope)
    gs.atomic_sub(cells, 1, value, "release", scope)
    gs.atomic_min(cells, 2, value, "acquire", scope)
    gs.atomic_max(cells, 3, value, "acq_rel", scope)
    gs.atomic_add(cells, 5, gs.atomic_exchange(cells, 4, value, scope=scope), scope=scope)
    seen = gs.atomic_load(cells, 6, "relaxed", scope)
    while (found := gs.atomic_cas(cells, 6, seen, seen + value, "acq_rel", scope)) != seen:
        seen = found
    if cells.dtype.kind != "f":
        gs.atomic_and(cells, 7, value | 16, "relaxed", scope)
        gs.atomic_or(cells, 8, value & 7, "relaxed", scope)
        gs.atomic_xor(cells, 9, value, "relaxed", scope)


@gs.kernel
def contend(values, in_global, in_shared):
    block, thread = gs.block_id(), gs.thread_id()
    cells = gs.shared_array(10, values.dtype)
    if thread < 10:
        gs.atomic_store(cells, thread, in_shared[block, thread], "relaxed", "block")
    gs.sync_threads()
    update_all(in_global, values[block, thread], "device")
    update_all(cells, values[block, thread], "block")
    gs.sync_threads()
    if thread < 10:
        in_shared[block, thread] = cells[thread]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64])
def test_every_update(run, dtype):
    scale = 2**32 + 1 if np.dtype(dtype).itemsize == 8 else 1
    values = (np.random.default_rng(0).integers(-99, 99, (BLOCKS, THREADS)) * scale).astype(dtype)
    start = np.array([0, 0, 50, 50, 0, 0, 0, 127, 64, 0], dtype)
    in_global, in_shared = start.copy(), np.tile(start, (BLOCKS, 1))
    run(contend, BLOCKS, THREADS, values, in_global, in_shared)
    for cells, given in [(in_global, values.ravel()), *zip(in_shared, values, strict=True)]:
        total = given.sum(dtype=dtype, keepdims=True)
        assert cells[:4].tolist() == [*total, *-total, min(given.min(), 50), max(given.max(), 50)]
        assert cells[4] in given
        assert cells[4:6].sum(dtype=dtype) == cells[6] == total
        if cells.dtype.kind != "f":
            assert cells[7] == np.bitwise_and.reduce(given | 16) & 127
            assert cells[8] == np.bitwise_or.reduce(given & 7) | 64
            assert cells[9] == np.bitwise_xor.reduce(given)


def test_each_ticket_is_given_once(run):
    @gs.kernel
    def take(counter, tickets):
        tickets[gs.global_id()] = gs.atomic_add(counter, (1, -1), 1)

    counter, tickets = np.zeros((2, 3), np.int32), np.zeros(50_000, np.int32)
    run(take, 500, 100, counter, tickets)
    assert counter.tolist() == [[0, 0, 0], [0, 0, 50_000]]
    np.testing.assert_array_equal(np.sort(tickets), np.arange(50_000))


def test_floats_and_their_special_values(run):
    @gs.kernel
    def special(x, old):
        old[0] = gs.atomic_min(x, 0, 2.0)
        old[1] = gs.atomic_max(x, 1, np.nan)
        old[2] = gs.atomic_cas(x, 2, np.nan, 5.0)
        old[3] = gs.atomic_cas(x, 3, 0.0, 5.0)

    x, old = np.array([np.nan, 1, np.nan, -0.0], np.float32), np.ones(4, np.float32)
    run(special, 1, 1, x, old)
    np.testing.assert_array_equal(old, [np.nan, 1, np.nan, 0])
    assert x.tolist() == [2, 1, 5, 0]


@pytest.mark.parametrize(
    ("order", "scope"), [(gs.Order.RELAXED, gs.Scope.DEVICE), (gs.Order.RELEASE, 5), (9, -1)]
)
def test_order_and_scope_at_run_time(run, order, scope):
    @gs.kernel
    def count(cells, order, scope):
        gs.fence(order, scope)
        gs.atomic_add(cells, 0, 1, order, scope)
        gs.atomic_store(cells, 1, gs.atomic_load(cells, 2, order, scope), order, scope)

    cells = np.array([0, 0, 7], np.int32)
    run(count, 4, 64, cells, order, scope)
    assert cells.tolist() == [256, 7, 7]


def instructions(kernel, *arguments):
    return list(
        compile_kernel(kernel.definition, arguments, Traits(32, frozenset(), False)).program.instructions()
    )


def test_each_run_time_order_has_its_own_access_and_an_invalid_one_is_the_strongest():
    @gs.kernel
    def load(x, order):
        gs.atomic_load(x, 0, order, "block")

    found = instructions(load, ArrayArgument(types.int32, 1, True), NumberArgument(types.int64))
    (switch,) = (instruction for instruction in found if instruction.op is Op.SWITCH)
    assert [case.value for case in switch.operands[1:]] == [0, 2]
    orders = [target.instructions[0].order for target in switch.targets]
    assert orders == [gs.Order.RELAXED, gs.Order.ACQUIRE, gs.Order.SEQ_CST]


def test_the_named_fences():
    @gs.kernel
    def named():
        gs.fence()
        gs.fence("relaxed", "device")
        gs.fence(gs.Order.ACQUIRE, gs.Scope.CLUSTER, "shared")
        gs.threadfence_block()
        gs.threadfence()
        gs.threadfence_system()
        gs.mem_fence(0)
        gs.mem_fence(gs.LOCAL_MEM_FENCE | gs.GLOBAL_MEM_FENCE)
        gs.read_mem_fence(gs.LOCAL_MEM_FENCE)
        gs.write_mem_fence(gs.GLOBAL_MEM_FENCE)

    fences = [instruction for instruction in instructions(named) if instruction.op is Op.FENCE]
    assert [f"{fence.order.name} {fence.scope.name} {fence.space.value}".lower() for fence in fences] == [
        "seq_cst system all",
        "acquire cluster shared",
        "seq_cst block all",
        "seq_cst device all",
        "seq_cst system all",
        "seq_cst block all",
        "seq_cst block shared",
        "seq_cst block global",
    ]
    assert {fence.span.user.file for fence in fences} == {__file__}


def test_the_clock_advances(run):
    @gs.kernel
    def timed(out):
        gs.memory_fence()
        start = gs.clock()
        for _ in range(100):
            gs.atomic_add(out, 1, 1)
            gs.sleep(100)
        gs.memory_fence()
        out[0] = gs.clock() - start

    out = np.zeros(2, np.int64)
    run(timed, 1, 1, out)
    assert out[0] > 0
    assert out[1] == 100
