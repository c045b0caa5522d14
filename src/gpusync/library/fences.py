"""CUDA's and OpenCL's names for fences."""

from __future__ import annotations

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.primitives import fence

LOCAL_MEM_FENCE = 1
GLOBAL_MEM_FENCE = 2


@function
def threadfence_block() -> None:
    """CUDA's `__threadfence_block`: a seq_cst fence for the block."""
    fence("seq_cst", "block")


@function
def threadfence() -> None:
    """CUDA's `__threadfence`: a seq_cst fence for the device."""
    fence("seq_cst", "device")


@function
def threadfence_system() -> None:
    """CUDA's `__threadfence_system`: a seq_cst fence for the host and every device."""
    fence("seq_cst", "system")


@function
def mem_fence(flags: int) -> None:
    """OpenCL's fence: seq_cst for the block, on the spaces in `flags`. Flags of 0 do nothing."""
    if flags == LOCAL_MEM_FENCE:
        fence("seq_cst", "block", "shared")
    elif flags == GLOBAL_MEM_FENCE:
        fence("seq_cst", "block", "global")
    elif flags != 0:
        fence("seq_cst", "block")


@function
def read_mem_fence(flags: int) -> None:
    """OpenCL's fence for loads, which is as strong as `mem_fence`."""
    mem_fence(flags)


@function
def write_mem_fence(flags: int) -> None:
    """OpenCL's fence for stores, which is as strong as `mem_fence`."""
    mem_fence(flags)
