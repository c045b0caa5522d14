"""Importing this module registers every call that is served, of the driver, cuBLAS, HIP and Python too."""

from gpusync.programs.api import hip, python  # noqa: F401
from gpusync.programs.api.cuda import HANDLERS, cublas, driver  # noqa: F401

COVERED = tuple(HANDLERS)
