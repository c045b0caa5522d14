"""The lock is given back before the guarded store is published."""

import gpusync as gs

CASE = dict(grid=8, block=32, finds="race", out0=8)


@gs.kernel
def broken(data, flags, out):
    if gs.thread_id() != 0:
        return
    while gs.atomic_cas(flags, 0, 0, 1, "relaxed", "device") != 0:
        pass
    gs.threadfence()
    out[0] += 1
    gs.atomic_exchange(flags, 0, 0, "relaxed", "device")


@gs.kernel
def fixed(data, flags, out):
    if gs.thread_id() != 0:
        return
    while gs.atomic_cas(flags, 0, 0, 1, "relaxed", "device") != 0:
        pass
    gs.threadfence()
    out[0] += 1
    gs.threadfence()
    gs.atomic_exchange(flags, 0, 0, "relaxed", "device")
