"""Let gpusync's own kernels run on the simulated GPUs. They have been checked in this process by then."""

from __future__ import annotations

import functools
from typing import Any

from gpusync.programs.process.descriptions import Description


def adapt(driver: Any) -> None:
    """`driver` is the module of `CudaGpu`."""
    load = driver.CudaGpu.load_module

    @functools.wraps(load)
    def load_as_library(gpu: Any, ptx: bytes, *args: Any, **keywords: Any) -> Any:
        return load(gpu, Description(is_library=True).attached_to(ptx.decode()), *args, **keywords)

    driver.CudaGpu.load_module = load_as_library
