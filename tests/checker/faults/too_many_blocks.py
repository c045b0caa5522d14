"""Running blocks wait for blocks that cannot start until they end."""

import gpusync as gs

CASE = dict(grid=64, block=32, resident=16, finds="hang", out0=1, verified=False)


@gs.kernel
def broken(data, flags, out):
    if gs.thread_id() != 0:
        return
    gs.atomic_add(flags, 0, 1, "relaxed", "device")
    while gs.atomic_load(flags, 0, "relaxed") < gs.num_blocks():
        pass
    if gs.block_id() == 0:
        out[0] = 1


@gs.kernel
def fixed(data, flags, out):
    if gs.thread_id() != 0:
        return
    if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
        out[0] = 1
