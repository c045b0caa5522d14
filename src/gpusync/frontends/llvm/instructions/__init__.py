"""The meaning of each of LLVM's instructions, in a file for each chapter of its reference."""

from gpusync.frontends.llvm.instructions import aggregates, control, memory, operations  # noqa: F401
from gpusync.frontends.llvm.instructions.table import INSTRUCTIONS

__all__ = ["INSTRUCTIONS"]
