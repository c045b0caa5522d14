"""A compare-and-swap lock, in helpers."""

import gpusync as gs

CASE = dict(grid=4, block=1, out0=4)


@gs.function
def lock(word):
    while gs.atomic_cas(word, 0, 0, 1, "acquire", "device") != 0:
        pass


@gs.function
def unlock(word):
    gs.atomic_store(word, 0, 0, "release", "device")


@gs.kernel
def kernel(data, flags, out):
    lock(flags)
    out[0] = out[0] + 1
    unlock(flags)
