"""Even and odd lanes of one warp wait at different block barriers."""

import gpusync as gs

CASE = dict(grid=1, block=64, finds="barrier", out0=63, verified=False)


@gs.kernel
def broken(data, flags, out):
    tile = gs.shared_array(64, gs.int32)
    me = gs.thread_id()
    tile[me] = me
    if me % 2 == 0:
        gs.sync_threads()
        data[me] = tile[me + 1]
    gs.sync_threads()
    if me == 0:
        out[0] = data[62]


@gs.kernel
def fixed(data, flags, out):
    tile = gs.shared_array(64, gs.int32)
    me = gs.thread_id()
    tile[me] = me
    gs.sync_threads()
    if me % 2 == 0:
        data[me] = tile[me + 1]
    gs.sync_threads()
    if me == 0:
        out[0] = data[62]
