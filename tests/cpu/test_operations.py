"""Each operation of the IR that the scheduler takes part in, against a plain definition."""

import functools
import operator
import time

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.python.context import primitive
from gpusync.frontends.python.intrinsics import address_of, held, instruction
from gpusync.ir.attributes import AtomicOp, BarrierKind, Reduction
from gpusync.ir.builder import Builder
from gpusync.ir.layout import I64, RAW, PointerTo, Ptr
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Function, Program, Variable
from gpusync.ir.types import Order, Pointer, Space, int32, int64, uint64
from gpusync.runtime.cpu.device import cpu_device
from gpusync.runtime.device import Geometry
from gpusync.targets.cpu.variables import MODULE_MEMORY

REDUCTIONS = {
    "add": operator.add,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
MODES = tuple(REDUCTIONS)


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("lanes", [32, 64])
def test_positions_in_three_dimensions(pauses, lanes):
    @gs.kernel
    def where(out):
        if pauses:
            gs.sync_threads()
        block = out[gs.block_id(2), gs.block_id(1), gs.block_id(0)]
        block[gs.thread_id(2), gs.thread_id(1), gs.thread_id(0)] += 1 + gs.lane_id()

    out = np.zeros((2, 3, 4, 3, 5, 7), np.int32)
    where.configure((4, 3, 2), (7, 5, 3), lanes=lanes)(out)
    assert (out.reshape(24, 105) == 1 + np.arange(105) % lanes).all()


@gs.kernel
def lane_operations(masks, values, sources, sets, numbers):
    me = gs.thread_id()
    mask, value = masks[me], values[me]
    if mask == 0:
        return
    sets[me, 0] = instruction(Op.BALLOT, gs.uint64, mask, value > 0)
    sets[me, 1] = instruction(Op.MATCH_ANY, gs.uint64, mask, gs.uint64(value))
    sets[me, 2] = instruction(Op.MATCH_ALL, gs.uint64, mask, gs.uint32(value == -2))
    numbers[me, 0] = instruction(Op.SHUFFLE, gs.uint64, mask, gs.uint64(value), sources[me])
    for index in gs.static_range(len(MODES)):
        numbers[me, 1 + index] = instruction(
            Op.LANE_REDUCE, gs.int32, mask, value, attribute=Reduction(MODES[index])
        )


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize("groups", [1, 3, 20])
def test_lane_operations_with_disjoint_masks_exited_lanes_and_a_partial_warp(lanes, groups):
    random, threads = np.random.default_rng(groups), 150
    team = random.integers(groups, size=threads) + np.arange(threads) // lanes * groups
    exits = random.random(threads) < 0.2
    values = random.integers(-2, 3, threads).astype(np.int32)
    members = [np.flatnonzero((team == team[me]) & ~exits) for me in range(threads)]
    sources = np.array([random.choice(group) if len(group) else 0 for group in members])

    def bits(group):
        return sum(1 << int(thread) % lanes for thread in group)

    masks = np.array(
        [0 if exits[me] else bits(np.flatnonzero(team == team[me])) for me in range(threads)], np.uint64
    )
    sets, numbers = np.zeros((threads, 3), np.uint64), np.zeros((threads, 7), np.int32)
    lane_operations.configure(1, threads, lanes=lanes)(
        masks, values, np.uint32(sources % lanes), sets, numbers
    )
    for me in np.flatnonzero(~exits):
        group = members[me]
        held = values[group]
        agree = len(set(held == -2)) == 1
        assert sets[me].tolist() == [
            bits(group[held > 0]),
            bits(group[held == values[me]]),
            agree * bits(group),
        ]
        reduced = [functools.reduce(combine, held) for combine in REDUCTIONS.values()]
        assert numbers[me].tolist() == [values[sources[me]], *reduced]


@gs.function
def named_barrier(name, threads, vote=False):
    return instruction(
        Op.NAMED_BARRIER,
        gs.uint32,
        gs.uint32(name),
        gs.uint32(threads),
        vote,
        True,
        attribute=BarrierKind.SYNC,
    )


def test_named_barriers_hand_over_between_warps_and_count_votes():
    @gs.kernel
    def hand_over(out, votes, name):
        board, me = gs.shared_array(32, gs.int64), gs.thread_id()
        for turn in range(3):
            if me < 32:
                named_barrier(name, 64)
                out[turn, me] = board[31 - me]
                named_barrier(2, 64)
            elif me >= 64:
                board[me - 64] = 100 * turn + me
                instruction(
                    Op.NAMED_BARRIER,
                    None,
                    gs.uint32(name),
                    gs.uint32(64),
                    False,
                    True,
                    attribute=BarrierKind.ARRIVE,
                )
                named_barrier(2, 64)
        votes[me] = named_barrier(0, 0, me % 3 == 0)

    out, votes = np.zeros((3, 32), np.int64), np.zeros(96, np.int64)
    hand_over[1, 96](out, votes, 15)
    np.testing.assert_array_equal(out, 100 * np.arange(3)[:, None] + np.arange(95, 63, -1))
    assert (votes == 32).all()
    with pytest.raises(ValueError, match="no barrier 24"):
        hand_over[1, 96](out, votes, 24)


@primitive
def shared_window(context, rank):
    window = context.builder.value(Op.SHARED_WINDOW, Pointer(Space.SHARED), rank.operand)
    return held(context.builder.convert(window, RAW), PointerTo(int64))


def test_blocks_of_a_cluster_meet_and_read_each_others_shared_memory():
    @gs.function
    def sync_cluster():
        instruction(Op.CLUSTER_ARRIVE, None, order=Order.RELEASE)
        instruction(Op.CLUSTER_WAIT, None)

    @gs.kernel
    def gather(out):
        mine = gs.shared_array(1, gs.int64)
        if gs.thread_id() == 0:
            mine[0] = 10 * gs.block_id(1) + gs.block_id(0)
        elif gs.thread_id() >= 4:
            return
        sync_cluster()
        window = shared_window(gs.uint32(gs.thread_id()))
        assert instruction(Op.IS_SHARED, gs.bool_, window) and not gs.is_shared(out)
        assert address_of(window) % 1024 == 0
        out[gs.block_id(1), gs.block_id(0), gs.thread_id()] = window[0]
        sync_cluster()

    out = np.zeros((4, 6, 4), np.int64)
    gather.configure((6, 4), 40, cluster=(2, 2))(out)
    for y, x in np.ndindex(4, 6):
        assert out[y, x].tolist() == [10 * (y & ~1) + (x & ~1) + step for step in (0, 1, 10, 11)]


def test_the_timer_counts_nanoseconds():
    @gs.kernel
    def stamp(out):
        out[0] = instruction(Op.TIMER, gs.uint64)

    out, before = np.zeros(1, np.uint64), time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    stamp[1, 1](out)
    assert before <= out[0] <= time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def test_global_variables_start_as_declared_and_persist_across_programs():
    counters = Variable("counters", Space.GLOBAL, 16, 4, initial=np.int32([1, 2]).tobytes())
    second = Variable(
        "second", Space.GLOBAL, 8, 8, initial=np.uint64(4).tobytes(), addresses=((0, counters),)
    )
    for step in (10, 100):
        builder = Builder(Function("bump"))
        pointer = builder.convert(
            builder.load(uint64, builder.address_of(second)), builder.address_of(second).type
        )
        builder.emit(Op.ATOMIC_UPDATE, pointer, Constant(int32, step), attribute=AtomicOp.ADD)
        builder.emit(Op.RETURN)
        cpu_device().load(Program(builder.function)).prepare(Geometry((2, 1, 1), (1, 1, 1)), 0)(b"")
    assert MODULE_MEMORY.bytes_of(counters).view(np.int32).tolist() == [1, 222, 0, 0]


@pytest.mark.parametrize(("scope", "is_real"), [("block", False), ("device", True), ("system", True)])
def test_a_seq_cst_fence_beyond_the_block_is_an_instruction(scope, is_real):
    @gs.kernel
    def store_then_load(x):
        x[0] = 1
        gs.fence("seq_cst", scope)
        x[2] = x[1]

    assembly = store_then_load.compile(np.zeros(3, np.int32), target="cpu").assembly
    assert any(fence in assembly for fence in ("mfence", "lock", "dmb")) == is_real


@pytest.mark.parametrize("dtype", [gs.float16, gs.bfloat16])
def test_16_bit_floats_add_atomically(dtype):
    @gs.kernel
    def count(words, olds):
        olds[gs.global_id()] = instruction(Op.ATOMIC_UPDATE, dtype, words, dtype(1), attribute=AtomicOp.ADD)

    olds = np.zeros(200, np.float32)
    count[4, 50](np.zeros(2, np.uint16), olds)
    assert sorted(olds) == list(range(200))


def test_is_local_tells_a_threads_own_arrays_from_all_else():
    @gs.function
    def is_local(array):
        return instruction(Op.IS_LOCAL, gs.bool_, Ptr[I64].at(address_of(array)))

    @gs.function(inline=False)
    def callee_has_locals():
        return is_local(gs.local_array(3, gs.int64)[2:])

    @gs.kernel
    def classify(out):
        row = out[gs.thread_id()]
        row[0], row[1] = is_local(gs.local_array(4, gs.int64)), callee_has_locals()
        row[2], row[3] = is_local(out), is_local(gs.shared_array(1, gs.int64))

    out = np.zeros((3, 4), bool)
    classify[1, 3](out)
    assert out.tolist() == [[True, True, False, False]] * 3


def test_a_strong_vector_is_loaded_and_stored_whole():
    pair = Variable("pair", Space.GLOBAL, 16, 16, initial=np.uint64([1, 2]).tobytes())
    builder = Builder(Function("swap"))
    low, high = builder.values(Op.ATOMIC_LOAD, [uint64, uint64], builder.address_of(pair))
    builder.emit(Op.ATOMIC_STORE, builder.address_of(pair), high, low)
    builder.emit(Op.RETURN)
    cpu_device().load(Program(builder.function)).prepare(Geometry((1, 1, 1), (1, 1, 1)), 0)(b"")
    assert MODULE_MEMORY.bytes_of(pair).view(np.uint64).tolist() == [2, 1]
