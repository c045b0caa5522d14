"""A block-scope atomic is right with one block, and races with several."""

import gpusync as gs

CASE = dict(grid=4, block=64, finds="race", out0=256)


@gs.kernel
def broken(data, flags, out):
    gs.atomic_add(out, 0, 1, "relaxed", "block")


@gs.kernel
def fixed(data, flags, out):
    gs.atomic_add(out, 0, 1, "relaxed", "device")
