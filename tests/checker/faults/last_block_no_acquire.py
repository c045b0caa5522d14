"""The last block to take a ticket reads every partial sum, with no fence on its side."""

import gpusync as gs

CASE = dict(grid=8, block=32, finds="race", out0=36)


@gs.kernel
def broken(data, flags, out):
    if gs.thread_id() != 0:
        return
    data[gs.block_id()] = gs.block_id() + 1
    gs.threadfence()
    if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
        for block in range(gs.num_blocks()):
            out[0] += data[block]


@gs.kernel
def fixed(data, flags, out):
    if gs.thread_id() != 0:
        return
    data[gs.block_id()] = gs.block_id() + 1
    gs.threadfence()
    if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
        gs.threadfence()
        for block in range(gs.num_blocks()):
            out[0] += data[block]
