"""The kernel of argmax.cu, in gpusync's language."""

import os

import numpy as np

import gpusync as gs


@gs.kernel
def argmax(x, best, lock):
    values, places = gs.shared_array(256, gs.int32), gs.shared_array(256, gs.int32)
    me = gs.thread_id()
    values[me], places[me] = x[gs.global_id()] + 12345, gs.global_id()
    half = 128
    while half > 0:
        gs.sync_threads()
        if me < half and values[me + half] > values[me]:
            values[me], places[me] = values[me + half], places[me + half]
        half //= 2
    if me == 0:
        while gs.atomic_cas(lock, 0, 0, 1, "acquire") != 0:
            pass
        if values[0] > best[0]:
            best[0], best[1] = values[0], places[0]
        gs.fence()  # RELEASE
        gs.atomic_store(lock, 0, 0, "relaxed")


def test_argmax():
    size, best = int(os.environ["THREADS"]), np.zeros(2, np.int32)
    argmax[size // 256, 256](np.arange(size, dtype=np.int32), best, np.zeros(1, np.int32))
    assert best[1] == size - 1


if __name__ == "__main__":
    test_argmax()
