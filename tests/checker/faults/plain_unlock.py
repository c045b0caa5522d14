"""The lock is given back with a plain store."""

import gpusync as gs

CASE = dict(grid=4, block=1, finds="race", out0=4)


@gs.kernel
def broken(data, flags, out):
    while gs.atomic_cas(flags, 0, 0, 1, "acquire", "device") != 0:
        pass
    out[0] += 1
    flags[0] = 0


@gs.kernel
def fixed(data, flags, out):
    while gs.atomic_cas(flags, 0, 0, 1, "acquire", "device") != 0:
        pass
    out[0] += 1
    gs.atomic_store(flags, 0, 0, "release", "device")
