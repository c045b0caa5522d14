"""A vote brings lanes together but orders no memory."""

import gpusync as gs

CASE = dict(grid=1, block=32, finds="race", out0=32)


@gs.kernel
def broken(data, flags, out):
    count = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        count[0] = 0
    if gs.ballot(data[gs.thread_id()] == 0) != 0:
        gs.atomic_add(count, 0, 1, "relaxed", "device")
    gs.sync_lane()
    if gs.thread_id() == 0:
        out[0] = count[0]


@gs.kernel
def fixed(data, flags, out):
    count = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        count[0] = 0
    gs.sync_lane()
    if gs.ballot(data[gs.thread_id()] == 0) != 0:
        gs.atomic_add(count, 0, 1, "relaxed", "device")
    gs.sync_lane()
    if gs.thread_id() == 0:
        out[0] = count[0]
