"""A reader retries until the count shows that no write overlapped it. Every access is atomic."""

import gpusync as gs

CASE = dict(grid=2, block=1, out0=1)


@gs.kernel
def kernel(data, flags, out):
    if gs.block_id() == 0:
        gs.atomic_store(flags, 0, 1, "relaxed", "device")
        gs.fence("release", "device")
        for word in range(2):
            gs.atomic_store(data, word, 7, "relaxed", "device")
        gs.atomic_store(flags, 0, 2, "release", "device")
        out[0] = 1
    else:
        before = gs.atomic_load(flags, 0, "acquire", "device")
        total = 0
        for word in range(2):
            total += gs.atomic_load(data, word, "relaxed", "device")
        gs.fence("acquire", "device")
        if before % 2 == 0 and gs.atomic_load(flags, 0, "relaxed", "device") == before:
            assert total == 7 * before
