"""The functions of the CUDA runtime that a program may call, a file for each chapter of its reference."""

from gpusync.programs.api.cuda import allocation, capture, copies, devices, driver, graphs, kernels, streams  # noqa: F401
from gpusync.programs.api.cuda.table import HANDLERS, serve

NAMES = frozenset(HANDLERS)

__all__ = ["NAMES", "serve"]
