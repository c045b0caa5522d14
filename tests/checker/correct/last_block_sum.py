"""The block that takes the last ticket adds up every block's part."""

import gpusync as gs

CASE = dict(grid=4, block=32, out0=10)


@gs.kernel
def kernel(data, flags, out):
    if gs.thread_id() == 0:
        data[gs.block_id()] = gs.block_id() + 1
        gs.fence("release", "device")
        if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
            gs.fence("acquire", "device")
            for block in range(gs.num_blocks()):
                out[0] += data[block]
