"""Have a child of a check import gpusync before any library that uses CUDA, so that its launches are seen.

The check puts this folder first on `PYTHONPATH`, and Python then runs this file as it starts.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec


class _Finder:
    """Imports gpusync just before the first library that uses CUDA. Other children never pay for it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name in ("torch", "triton", "numba", "cupy", "warp") and "gpusync" not in sys.modules:
            with contextlib.suppress(ImportError):  # The child may be another installation's Python.
                importlib.import_module("gpusync")
                return importlib.util.find_spec(name)
        return None


def _run_hidden_file() -> None:
    """This file hides any other `sitecustomize`, which still has to run."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = own


sys.meta_path.insert(0, _Finder())
_run_hidden_file()
