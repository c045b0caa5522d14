"""Each block waits for the sum of those before it."""

import gpusync as gs

CASE = dict(grid=4, block=1, out0=10)


@gs.kernel
def kernel(data, flags, out):
    me = gs.block_id()
    total = me + 1
    if me > 0:
        while gs.atomic_load(flags, me - 1, "relaxed", "device") == 0:
            pass
        gs.fence("acquire", "device")
        total += data[me - 1]
    data[me] = total
    gs.fence("release", "device")
    gs.atomic_store(flags, me, 1, "relaxed", "device")
    out[gs.num_blocks() - 1 - me] = total
