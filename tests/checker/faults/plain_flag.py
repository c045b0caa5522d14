"""A flag that is polled with plain loads is itself a race, and hands nothing over."""

import gpusync as gs

CASE = dict(grid=2, block=1, finds="race", out0=3)


@gs.kernel
def broken(data, flags, out):
    if gs.block_id() == 0:
        data[0] = 3
        flags[0] = 1
    else:
        while flags[0] == 0:
            pass
        out[0] = data[0]


@gs.kernel
def fixed(data, flags, out):
    if gs.block_id() == 0:
        data[0] = 3
        gs.atomic_store(flags, 0, 1, "release", "device")
    else:
        while gs.atomic_load(flags, 0, "acquire", "device") == 0:
            pass
        out[0] = data[0]
