"""The block that wins a flag fills a table; the others wait until it is ready."""

import gpusync as gs

CASE = dict(grid=3, block=1, out0=42)


@gs.kernel
def kernel(data, flags, out):
    if gs.atomic_cas(flags, 0, 0, 1, "relaxed", "device") == 0:
        data[0] = 42
        gs.atomic_exchange(flags, 0, 2, "release", "device")
    while gs.atomic_load(flags, 0, "acquire", "device") != 2:
        pass
    out[gs.block_id()] = data[0]
