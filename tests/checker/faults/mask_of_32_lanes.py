"""On a wave of 64 lanes, 0xFFFFFFFF is only half of them."""

import gpusync as gs

CASE = dict(grid=1, block=64, target="gfx942", finds="lane", out0=64)


@gs.kernel
def broken(data, flags, out):
    votes = gs.ballot(data[gs.thread_id()] == 0, mask=0xFFFFFFFF)
    if gs.thread_id() == 0:
        out[0] = gs.popcount(votes)


@gs.kernel
def fixed(data, flags, out):
    votes = gs.ballot(data[gs.thread_id()] == 0)
    if gs.thread_id() == 0:
        out[0] = gs.popcount(votes)
