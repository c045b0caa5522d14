"""One tile is refilled and read in each round, as in a matrix product."""

import gpusync as gs

CASE = dict(grid=2, block=64, out0=192)


@gs.kernel
def kernel(data, flags, out):
    tile = gs.shared_array(64, gs.int32)
    me = gs.thread_id()
    total = 0
    for step in range(3):
        tile[me] = me + step
        gs.sync_threads()
        total += tile[63 - me]
        gs.sync_threads()
    out[gs.global_id()] = total
