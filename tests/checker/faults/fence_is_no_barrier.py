"""A fence makes nobody wait."""

import gpusync as gs

CASE = dict(grid=1, block=64, finds="race", out0=9)


@gs.kernel
def broken(data, flags, out):
    total = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        total[0] = data[0] + 9
    gs.threadfence_block()
    if gs.thread_id() == 32:
        out[0] = total[0]


@gs.kernel
def fixed(data, flags, out):
    total = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        total[0] = data[0] + 9
    gs.sync_threads()
    if gs.thread_id() == 32:
        out[0] = total[0]
