"""The warps of a block take turns, in the order in which they drew tickets."""

import gpusync as gs

CASE = dict(grid=1, block=128, out0=15)


@gs.kernel
def kernel(data, flags, out):
    if gs.lane_id() == 0:
        ticket = gs.atomic_add(flags, 0, 1, "relaxed", "block")
        while gs.atomic_load(flags, 1, "acquire", "block") != ticket:
            pass
        out[0] = 2 * out[0] + 1
        gs.atomic_store(flags, 1, ticket + 1, "release", "block")
