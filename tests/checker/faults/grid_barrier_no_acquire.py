"""A counter barrier that fences on the way in and not on the way out."""

import gpusync as gs

CASE = dict(grid=4, block=64, finds="race", out0=7)


@gs.kernel
def broken(data, flags, out):
    if gs.block_id() == 0 and gs.thread_id() == 40:
        data[0] = 7
    gs.sync_threads()
    if gs.thread_id() == 0:
        gs.threadfence()
        gs.atomic_add(flags, 0, 1, "relaxed", "device")
        while gs.atomic_load(flags, 0, "relaxed") < gs.num_blocks():
            pass
    gs.sync_threads()
    if gs.block_id() == 3 and gs.thread_id() == 5:
        out[0] = data[0]


@gs.kernel
def fixed(data, flags, out):
    if gs.block_id() == 0 and gs.thread_id() == 40:
        data[0] = 7
    gs.sync_threads()
    if gs.thread_id() == 0:
        gs.threadfence()
        gs.atomic_add(flags, 0, 1, "relaxed", "device")
        while gs.atomic_load(flags, 0, "relaxed") < gs.num_blocks():
            pass
        gs.threadfence()
    gs.sync_threads()
    if gs.block_id() == 3 and gs.thread_id() == 5:
        out[0] = data[0]
