"""Each block raises its flag and goes in only if the other's is down."""

import gpusync as gs

CASE = dict(grid=2, block=1, out0=1)


@gs.kernel
def kernel(data, flags, out):
    me = gs.block_id()
    gs.atomic_store(flags, me, 1, "relaxed", "device")
    gs.fence("seq_cst", "device")
    if gs.atomic_load(flags, 1 - me, "relaxed", "device") == 0:
        data[0] = me
    out[me] = 1
