"""NVIDIA's driver library, opened without the Python bindings, which are slow to import."""

from __future__ import annotations

import ctypes
import functools

NAME = "libcuda.so.1"
OLDEST_VERSION = 12000
"""CUDA 12.0, which is driver 525. No call that gpusync makes is newer."""


@functools.cache
def library() -> ctypes.CDLL:
    """Raises OSError if the driver is not installed."""
    return ctypes.CDLL(NAME)


def version() -> int:
    """The newest CUDA that the driver is for, as 12040 for 12.4. It is 0 if the driver does not say."""
    found = ctypes.c_int()
    library().cuDriverGetVersion(ctypes.byref(found))
    return found.value


def release(version: int) -> str:
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


def capture_number(stream: int) -> int:
    """The id of a stream's capture. CUDA 13's bindings have only a form that needs CUDA 12.3."""
    status, number = ctypes.c_int(), ctypes.c_uint64()
    library().cuStreamGetCaptureInfo_v2(
        ctypes.c_void_p(stream), ctypes.byref(status), ctypes.byref(number), None, None, None
    )
    return number.value
