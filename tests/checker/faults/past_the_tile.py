"""The last thread reads its neighbour, which is outside the tile."""

import gpusync as gs

CASE = dict(grid=1, block=32, finds="bounds", out0=1, verified=False)


@gs.kernel
def broken(data, flags, out):
    tile = gs.shared_array(32, gs.int32)
    me = gs.thread_id()
    tile[me] = me
    gs.sync_threads()
    out[me] = tile[me + 1]


@gs.kernel
def fixed(data, flags, out):
    tile = gs.shared_array(32, gs.int32)
    me = gs.thread_id()
    tile[me] = me
    gs.sync_threads()
    out[me] = tile[(me + 1) % 32]
