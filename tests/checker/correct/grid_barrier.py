"""The last block to arrive starts a new generation, so the hand-over has two hops."""

import gpusync as gs

CASE = dict(grid=3, block=1, out0=2)


@gs.kernel
def kernel(data, flags, out):
    me, blocks = gs.block_id(), gs.num_blocks()
    data[me] = me + 1
    if gs.atomic_add(flags, 0, 1, "acq_rel", "device") == blocks - 1:
        gs.atomic_store(flags, 1, 1, "release", "device")
    else:
        while gs.atomic_load(flags, 1, "acquire", "device") == 0:
            pass
    out[me] = data[(me + 1) % blocks]
