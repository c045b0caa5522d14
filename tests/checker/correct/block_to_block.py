"""One block hands a tile to another through its first thread."""

import gpusync as gs

CASE = dict(grid=2, block=64, out0=63)


@gs.kernel
def kernel(data, flags, out):
    me = gs.thread_id()
    if gs.block_id() == 0:
        data[me] = me
        gs.sync_threads()
        if me == 0:
            gs.atomic_store(flags, 0, 1, "release", "device")
    else:
        if me == 0:
            while gs.atomic_load(flags, 0, "acquire", "device") == 0:
                pass
        gs.sync_threads()
        out[me] = data[63 - me]
