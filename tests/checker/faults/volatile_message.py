"""Atomics never race, so only a stale value shows that these fences are too narrow."""

import gpusync as gs

CASE = dict(grid=2, block=1, finds="assert", out0=1)


@gs.kernel
def broken(data, flags, out):
    if gs.block_id() == 0:
        gs.atomic_store(data, 0, 10, "relaxed")
        gs.threadfence_block()
        gs.atomic_store(data, 64, 20, "relaxed")
        out[0] = 1
    else:
        flag = gs.atomic_load(data, 64, "relaxed")
        gs.threadfence_block()
        value = gs.atomic_load(data, 0, "relaxed")
        assert flag != 20 or value == 10


@gs.kernel
def fixed(data, flags, out):
    if gs.block_id() == 0:
        gs.atomic_store(data, 0, 10, "relaxed")
        gs.threadfence()
        gs.atomic_store(data, 64, 20, "relaxed")
        out[0] = 1
    else:
        flag = gs.atomic_load(data, 64, "relaxed")
        gs.threadfence()
        value = gs.atomic_load(data, 0, "relaxed")
        assert flag != 20 or value == 10
