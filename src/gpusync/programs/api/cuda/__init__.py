"""The functions that a program may call: a file for each chapter of the runtime's reference, and a folder
each for the driver and cuBLAS. A driver's call that takes what the runtime's does shares its function.
"""

from gpusync.programs.api.cuda import (  # noqa: F401
    allocation,
    capture,
    copies,
    cublas,
    devices,
    driver,
    graphs,
    kernels,
    streams,
)
from gpusync.programs.api.cuda.table import HANDLERS, refuse, serve

__all__ = ["HANDLERS", "refuse", "serve"]
