"""The flag is released, but polled relaxed; the warp sync after the poll does not acquire."""

import gpusync as gs

CASE = dict(grid=2, block=32, finds="race", out0=5)


@gs.kernel
def broken(data, flags, out):
    me = gs.thread_id()
    if gs.block_id() == 0:
        data[me] = 5
        gs.sync_lane()
        if me == 0:
            gs.atomic_store(flags, 0, 1, "release", "device")
        return
    if me == 0:
        while gs.atomic_load(flags, 0, "relaxed", "device") == 0:
            pass
    gs.sync_lane()
    out[me] = data[31 - me]


@gs.kernel
def fixed(data, flags, out):
    me = gs.thread_id()
    if gs.block_id() == 0:
        data[me] = 5
        gs.sync_lane()
        if me == 0:
            gs.atomic_store(flags, 0, 1, "release", "device")
        return
    if me == 0:
        while gs.atomic_load(flags, 0, "acquire", "device") == 0:
            pass
    gs.sync_lane()
    out[me] = data[31 - me]
