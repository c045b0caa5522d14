"""Each block counts in shared memory, then adds its counts to the result."""

import gpusync as gs

CASE = dict(grid=3, block=64, out0=24)


@gs.kernel
def kernel(data, flags, out):
    bins = gs.shared_array(8, gs.int32)
    me = gs.thread_id()
    if me < 8:
        bins[me] = 0
    gs.sync_threads()
    gs.atomic_add(bins, me % 8, 1, "relaxed", "block")
    gs.sync_threads()
    if me < 8:
        gs.atomic_add(out, me, bins[me], "relaxed", "device")
