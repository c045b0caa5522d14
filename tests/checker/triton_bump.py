"""Triton looks a kernel's names up among its module's globals."""

import triton
import triton.language as tl


@triton.jit
def bump(x, step):
    own = x + tl.program_id(0) * step
    tl.store(own, tl.load(own) + 1)
