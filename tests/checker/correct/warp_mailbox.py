"""One warp fills a shared tile for another, which does not stop at a block barrier."""

import gpusync as gs

CASE = dict(grid=1, block=64, out0=31)


@gs.kernel
def kernel(data, flags, out):
    tile = gs.shared_array(32, gs.int32)
    lane = gs.lane_id()
    if gs.warp_id() == 0:
        tile[lane] = lane
        gs.sync_lane()
        if lane == 0:
            gs.threadfence_block()
            gs.atomic_store(flags, 0, 1, "relaxed", "block")
    else:
        while gs.atomic_load(flags, 0, "relaxed", "block") == 0:
            pass
        gs.threadfence_block()
        out[lane] = tile[31 - lane]
