"""Halve a shared tile until one sum is left."""

import gpusync as gs

CASE = dict(grid=1, block=128, out0=8128)


@gs.kernel
def kernel(data, flags, out):
    tile = gs.shared_array(128, gs.int32)
    me = gs.thread_id()
    tile[me] = me
    gs.sync_threads()
    stride = 64
    while stride > 0:
        if me < stride:
            tile[me] += tile[me + stride]
        gs.sync_threads()
        stride //= 2
    if me == 0:
        out[0] = tile[0]
