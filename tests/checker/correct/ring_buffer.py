"""A producer and a consumer share two slots, so each must also wait for the other to finish with one."""

import gpusync as gs

CASE = dict(grid=2, block=1, out0=15)


@gs.kernel
def kernel(data, flags, out):
    for item in range(5):
        if gs.block_id() == 0:
            while item - gs.atomic_load(flags, 1, "acquire", "device") == 2:
                pass
            data[item % 2] = item + 1
            gs.atomic_store(flags, 0, item + 1, "release", "device")
        else:
            while gs.atomic_load(flags, 0, "acquire", "device") == item:
                pass
            out[0] += data[item % 2]
            gs.atomic_store(flags, 1, item + 1, "release", "device")
