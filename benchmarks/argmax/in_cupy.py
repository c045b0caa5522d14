"""The kernel of argmax.cu, launched by CuPy."""

import os
from pathlib import Path

import cupy as cp


def test_argmax():
    size, best = int(os.environ["THREADS"]), cp.zeros(2, cp.int32)
    argmax = cp.RawKernel(Path(__file__).with_name("argmax.cu").read_text(), "argmax")
    argmax((size // 256,), (256,), (cp.arange(size, dtype=cp.int32), best, cp.zeros(1, cp.int32)))
    assert best[1] == size - 1
