"""Values that a GPU target gets right only by taking care."""

import numpy as np

import gpusync as gs


@gs.kernel
def add_each(totals, addends, olds):
    i = gs.global_id()
    olds[i] = gs.atomic_add(totals, i, addends[i], "relaxed", "device")


def test_a_float_atomic_keeps_subnormals(run):
    sizes = np.float32(
        [0, 1e-45, 1e-40, 2**-126, 1.5 * 2**-126, 2**-101, 2**-100, 2**-100 - 2**-124, 1, np.inf]
    )
    totals, addends = (
        grid.ravel().copy() for grid in np.meshgrid([*sizes, *-sizes], [*sizes[:-1], *-sizes[:-1]])
    )
    before, olds = totals.copy(), np.zeros_like(totals)
    run(add_each, 1, len(totals), totals, addends, olds)
    assert totals.tobytes() == (before + addends).tobytes()
    assert olds.tobytes() == before.tobytes()


@gs.kernel
def add_all(total, addend):
    gs.atomic_add(total, 0, addend, "relaxed", "device")


def test_no_subnormal_addend_is_lost_under_contention(run):
    total = np.zeros(1, np.float32)
    run(add_all, 4, 96, total, np.float32(1e-45))
    assert total.view(np.uint32) == 4 * 96


@gs.kernel
def overlapping(out):
    words, same = gs.dynamic_shared_array(gs.int32), gs.dynamic_shared_array(gs.int32)
    words[0] = 1
    same[0] = 2
    out[0], out[1] = words[0], len(words)


def test_dynamic_shared_arrays_overlap(run):
    out = np.zeros(2, np.int64)
    run(overlapping, 1, 1, out, shared_bytes=44)
    assert out.tolist() == [2, 11]


@gs.function(inline=False)
def keep_even(value):
    if value % 2:
        gs.exit()
    return value


@gs.kernel
def count_survivors(out):
    thread = keep_even(gs.thread_id())
    out[thread] = gs.lane_sum(1) + 100 * gs.block_sum(1)


def test_an_exit_from_a_helper_takes_only_its_own_lane(run, device):
    out = np.zeros(128, np.int64)
    run(count_survivors, 1, 128, out)
    assert out.tolist() == [device.lanes // 2 + 6400, 0] * 64


@gs.kernel
def uneven_waits(work, out):
    thread, polls = gs.thread_id(), 0
    while True:
        while True:
            polls += 1
            if gs.atomic_add(work, thread, 1, "relaxed", "device") % (1 + thread % 3) == 0:
                break
        out[thread] += gs.popcount(gs.ballot(True))
        if polls == 3 * (1 + thread % 3):
            return


def test_lanes_meet_again_after_loops_of_different_lengths(run, device):
    work, out = np.ones(64, np.int32), np.zeros(64, np.int64)
    run(uneven_waits, 1, 64, work, out)
    assert out.tolist() == [3 * device.lanes] * 64
    assert work.tolist() == [1 + 3 * (1 + thread % 3) for thread in range(64)]


@gs.kernel
def convert(floats, signed, unsigned):
    i = gs.thread_id()
    signed[i], unsigned[i] = gs.int32(floats[i]), gs.uint32(floats[i])


def test_a_float_becomes_an_integer_by_saturating(run):
    floats, signed, unsigned = np.float32([np.nan, -1.5, 3e9, -3e9, 1e20]), np.ones(5, "i4"), np.ones(5, "u4")
    run(convert, 1, 5, floats, signed, unsigned)
    assert signed.tolist() == [0, -1, 2**31 - 1, -(2**31), 2**31 - 1]
    assert unsigned.tolist() == [0, 0, 3_000_000_000, 0, 2**32 - 1]
