"""Thread 0 takes the ticket without waiting for its block, so its fence covers only its own add."""

import gpusync as gs

CASE = dict(grid=4, block=128, finds="race", out0=512)


@gs.kernel
def broken(data, flags, out):
    gs.atomic_add(data, gs.thread_id() % 16, 1, "relaxed", "device")
    if gs.thread_id() != 0:
        return
    gs.threadfence()
    if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
        gs.threadfence()
        for bucket in range(16):
            out[0] += data[bucket]


@gs.kernel
def fixed(data, flags, out):
    gs.atomic_add(data, gs.thread_id() % 16, 1, "relaxed", "device")
    gs.sync_threads()
    if gs.thread_id() != 0:
        return
    gs.threadfence()
    if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
        gs.threadfence()
        for bucket in range(16):
            out[0] += data[bucket]
