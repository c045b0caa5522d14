"""Every thread adds to one word with a load and a store."""

import gpusync as gs

CASE = dict(grid=2, block=32, finds="race", out0=64)


@gs.kernel
def broken(data, flags, out):
    out[data[gs.global_id()]] += 1


@gs.kernel
def fixed(data, flags, out):
    gs.atomic_add(out, data[gs.global_id()], 1, "relaxed", "device")
