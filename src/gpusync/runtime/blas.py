"""Import NumPy without letting OpenBLAS waste CPU time or address space."""

import importlib
import os

from gpusync.runtime.room import address_limit


def import_numpy() -> None:
    """Each of OpenBLAS's threads would spin for a tenth of a second as it starts, and maps about 40 MiB."""
    settings = {"OPENBLAS_THREAD_TIMEOUT": "4"} | ({"OPENBLAS_NUM_THREADS": "1"} if address_limit() else {})
    ours = settings.keys() - os.environ.keys()
    os.environ.update({name: settings[name] for name in ours})
    importlib.import_module("numpy")
    for name in ours:
        del os.environ[name]
