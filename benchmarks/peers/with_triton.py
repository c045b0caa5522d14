"""Triton's side of the launch and compile benchmarks."""

import math

import torch
import triton
import triton.language as tl

SIZE = 128
FACTOR = None
"""A global, since a constexpr parameter would add to the time of each launch."""


def scale(timer, tensors=1, factor=2):
    global FACTOR
    if not tensors:
        return math.nan
    FACTOR = tl.constexpr(factor)

    @triton.jit
    def multiply(x, y, n):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(y + i, tl.load(x + i, mask=i < n) * FACTOR, mask=i < n)

    values = torch.arange(SIZE, dtype=torch.float32)
    x, y = values.cuda(), torch.zeros(SIZE).cuda()
    seconds = timer(lambda: multiply[(1,)](x, y, SIZE), torch.cuda.synchronize)
    assert torch.equal(y.cpu(), values * factor)
    return seconds
