"""A prefix sum in shared memory, within one warp."""

import gpusync as gs

CASE = dict(grid=1, block=32, out0=32)


@gs.kernel
def kernel(data, flags, out):
    tile = gs.shared_array(32, gs.int32)
    me = gs.thread_id()
    tile[me] = 1
    for step in range(5):
        gs.sync_lane()
        below = tile[me - (1 << step)] if me >= 1 << step else 0
        gs.sync_lane()
        tile[me] += below
    out[31 - me] = tile[me]
