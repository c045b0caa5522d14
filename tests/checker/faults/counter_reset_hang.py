"""Block 0 clears the barrier's counter while another block has yet to see it full."""

import gpusync as gs

CASE = dict(grid=4, block=32, finds="hang", out0=1, verified=False)


@gs.kernel
def broken(data, flags, out):
    if gs.thread_id() != 0:
        return
    gs.atomic_add(flags, 0, 1, "relaxed", "device")
    while gs.atomic_load(flags, 0, "relaxed") != gs.num_blocks():
        pass
    if gs.block_id() == 0:
        gs.atomic_exchange(flags, 0, 0, "relaxed", "device")
        out[0] = 1


@gs.kernel
def fixed(data, flags, out):
    if gs.thread_id() != 0:
        return
    gs.atomic_add(flags, 0, 1, "relaxed", "device")
    while gs.atomic_load(flags, 0, "relaxed") != gs.num_blocks():
        pass
    if gs.atomic_add(flags, 1, 1, "relaxed", "device") == gs.num_blocks() - 1:
        gs.atomic_exchange(flags, 0, 0, "relaxed", "device")
        out[0] = 1
