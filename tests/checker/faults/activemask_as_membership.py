"""A warp may leave a branch in pieces, so the active mask need not hold every lane."""

import gpusync as gs

CASE = dict(grid=1, block=32, finds="assert", out0=32)


@gs.kernel
def broken(data, flags, out):
    if gs.thread_id() & 1:
        gs.atomic_add(flags, gs.thread_id(), 1, "relaxed", "device")
    members = gs.lane_mask()
    count = gs.lane_sum(gs.int32(1), mask=members)
    assert count == 32
    if gs.thread_id() == 0:
        out[0] = count


@gs.kernel
def fixed(data, flags, out):
    if gs.thread_id() & 1:
        gs.atomic_add(flags, gs.thread_id(), 1, "relaxed", "device")
    members = gs.ballot(True)
    count = gs.lane_sum(gs.int32(1), mask=members)
    assert count == 32
    if gs.thread_id() == 0:
        out[0] = count
