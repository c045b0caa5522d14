"""Find NVIDIA GPUs, without the cost of importing the driver's bindings on a machine that has none."""

from __future__ import annotations

import ctypes

from gpusync.runtime.gpu import Gpu


def find_gpus() -> list[Gpu]:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    from gpusync.runtime.cuda_driver import usable_gpus

    return usable_gpus()
