"""The job of argmax.cu, in Triton."""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def argmax(x, best, lock):
    first = tl.program_id(0) * 256
    value, place = tl.max(tl.load(x + first + tl.arange(0, 256)) + 12345, 0, return_indices=True)
    while tl.atomic_cas(lock, 0, 1, sem="acquire") != 0:
        pass
    is_better = value > tl.load(best)
    tl.debug_barrier()
    tl.store(best, value, is_better)
    tl.store(best + 1, first + place, is_better)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem="release")


def test_argmax():
    size, where = int(os.environ["THREADS"]), {"dtype": torch.int32, "device": "cuda"}
    best = torch.zeros(2, **where)
    argmax[(size // 256,)](torch.arange(size, **where), best, torch.zeros(1, **where), num_warps=8)
    assert best[1] == size - 1
