"""The functions that a program may call, with a file for each chapter of the CUDA runtime's reference.

The driver and cuBLAS each have a folder. A driver call that takes the same arguments as a runtime call shares
its handler. Importing this package registers only the runtime's usual calls; `api/everything.py` registers
the rest.
"""

from gpusync.programs.api.cuda import (  # noqa: F401
    allocation,
    capture,
    copies,
    devices,
    graphs,
    kernels,
    streams,
)
from gpusync.programs.api.cuda.table import HANDLERS, is_covered, refuse, serve

__all__ = ["HANDLERS", "is_covered", "refuse", "serve"]
