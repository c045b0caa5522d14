"""Have the calls of cuda-python's runtime bindings come to the glue.

The bindings have a static runtime that is stripped, and so cannot be redirected. But each Cython module that
uses them, such as CuPy's, takes the functions from a table of capsules as it is imported, and we patch that
table.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any

from gpusync.loading.import_hooks import after_import
from gpusync.programs.python.client import Client


def adapt(client: Client) -> None:
    after_import("cuda.bindings.cyruntime", _redirect)


def _redirect(bindings: Any) -> None:
    glue = ctypes.CDLL(None)
    suffix = "_ptsz" * (os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") != "0")
    for name, capsule in bindings.__pyx_capi__.items():
        if name.startswith("cuda") and (function := getattr(glue, name + suffix, None)):
            ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), function)
