"""Blocks add into one tile in turn; a block barrier alone publishes nothing to the next block."""

import gpusync as gs

CASE = dict(grid=4, block=64, finds="race", out0=4)


@gs.kernel
def broken(data, flags, out):
    if gs.thread_id() == 0:
        while gs.atomic_add(flags, 0, 0, "relaxed", "device") != gs.block_id():
            pass
        gs.threadfence()
    gs.sync_threads()
    out[gs.thread_id()] += 1
    gs.sync_threads()
    if gs.thread_id() == 0:
        gs.atomic_add(flags, 0, 1, "relaxed", "device")


@gs.kernel
def fixed(data, flags, out):
    if gs.thread_id() == 0:
        while gs.atomic_add(flags, 0, 0, "relaxed", "device") != gs.block_id():
            pass
        gs.threadfence()
    gs.sync_threads()
    out[gs.thread_id()] += 1
    gs.sync_threads()
    if gs.thread_id() == 0:
        gs.threadfence()
        gs.atomic_add(flags, 0, 1, "relaxed", "device")
