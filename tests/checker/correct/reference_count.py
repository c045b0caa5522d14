"""The last reader of a word may overwrite it."""

import gpusync as gs

CASE = dict(grid=3, block=1, out0=5)


@gs.kernel
def kernel(data, flags, out):
    out[gs.block_id()] = data[0] + 5
    if gs.atomic_sub(flags, 0, 1, "release", "device") == 1 - gs.num_blocks():
        gs.fence("acquire", "device")
        data[0] = -1
