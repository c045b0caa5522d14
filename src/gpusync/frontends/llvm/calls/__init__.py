"""The functions that have a meaning by name: LLVM's intrinsics, and those of AMD's device libraries."""

from gpusync.frontends.llvm.calls import (  # noqa: F401
    assembly,
    bits,
    buffers,
    copies,
    grids,
    lanes,
    masks,
    maths,
    matrices,
    memory,
    messages,
    narrow_floats,
    positions,
    synchronization,
)
from gpusync.frontends.llvm.calls.table import builtin_named

__all__ = ["assembly", "builtin_named", "synchronization"]
