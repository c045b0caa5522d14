"""Four lanes reduce, and add what they read from lanes outside their mask."""

import gpusync as gs

CASE = dict(grid=1, block=32, finds="lane", out0=4, verified=False)


@gs.kernel
def broken(data, flags, out):
    value = gs.int32(gs.thread_id() < 4)
    mask = gs.ballot(value != 0)
    if value != 0:
        for step in range(5):
            value += gs.shuffle_down(value, 16 >> step, mask=mask)
    if gs.thread_id() == 0:
        out[0] = value


@gs.kernel
def fixed(data, flags, out):
    value = gs.int32(gs.thread_id() < 4)
    for step in range(5):
        value += gs.shuffle_down(value, 16 >> step)
    if gs.thread_id() == 0:
        out[0] = value
