"""Lanes in lockstep cannot wait for each other, so the lock's holder never gets to give it back."""

import gpusync as gs

CASE = dict(grid=1, block=64, target="gfx942", finds="hang", out0=64, verified=False)


@gs.kernel
def broken(data, flags, out):
    while gs.atomic_cas(flags, 0, 0, 1, "acquire", "block") != 0:
        pass
    out[0] += 1
    gs.atomic_store(flags, 0, 0, "release", "block")


@gs.kernel
def fixed(data, flags, out):
    waiting = True
    while gs.ballot(waiting) != 0:
        if waiting and gs.atomic_cas(flags, 0, 0, 1, "acquire", "block") == 0:
            out[0] += 1
            gs.atomic_store(flags, 0, 0, "release", "block")
            waiting = False
