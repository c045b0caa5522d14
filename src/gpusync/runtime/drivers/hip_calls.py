"""Call HIP through hip-python, and turn its failures into exceptions."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hip import hip

from gpusync.runtime.drivers.errors import driver_error

RELAXED_CAPTURE = 2
"""hipStreamCaptureModeRelaxed."""
READ_WRITE = 3
"""hipMemAccessFlagsProtReadWrite."""
_A_GPU = 1
"""hipMemLocationTypeDevice."""


def attempt(function: Callable[..., Any], *arguments: object) -> Any:
    results = function(*arguments)
    if results[0]:
        # HIP keeps a thread's last error, which torch would take for that of its own next launch.
        hip.hipGetLastError()
    return results


def checked(function: Callable[..., Any], *arguments: object) -> Any:
    status, *results = attempt(function, *arguments)
    if status:
        raise hip_error(status, function.__name__)
    return results[0] if results else None


def filled(function: Callable[..., Any], struct: Callable[[], Any], argument: int) -> Any:
    """Call a function that describes `argument` in a struct. Before ROCm 10, the caller makes the struct."""
    try:
        return checked(function, argument)
    except TypeError:
        checked(function, result := struct(), argument)
        return result


def hip_error(status: Any, doing: str) -> Exception:
    """HIP's codes are CUDA's, spelt `hipErrorOutOfMemory` for `CUDA_ERROR_OUT_OF_MEMORY`."""
    words = re.findall("[A-Z][^A-Z]*", status.name.removeprefix("hipError"))
    return driver_error("_".join(words).upper(), f"{status.name} from {doing}")


def exchange_capture_mode(mode: int) -> int:
    """Set how this thread's calls treat a graph's capture. hip-python's form of this takes no mode."""
    exchanged = ctypes.c_int(mode)
    _library().hipThreadExchangeStreamCaptureMode(ctypes.byref(exchanged))
    return exchanged.value


def capture_of(stream: int) -> int | None:
    is_capturing, number = ctypes.c_int(), ctypes.c_uint64()
    arguments = ctypes.c_void_p(stream), ctypes.byref(is_capturing), ctypes.byref(number)
    return number.value if _succeeds("hipStreamGetCaptureInfo", *arguments) and is_capturing.value else None


def virtual_access(ordinal: int, address: int) -> int | None:
    """A GPU's access flags for an address, or None if the address is not in virtual memory."""
    flags, location = ctypes.c_uint64(), (ctypes.c_int * 2)(_A_GPU, ordinal)
    is_known = _succeeds("hipMemGetAccess", ctypes.byref(flags), location, ctypes.c_void_p(address))
    return flags.value if is_known else None


def open_pool(owner: int, visitor: int) -> bool:
    """Give `visitor` access to the current memory pool of `owner`, if any. False if that fails."""
    pool, access = ctypes.c_void_p(), (ctypes.c_int * 3)(_A_GPU, visitor, READ_WRITE)
    has_pool = _succeeds("hipDeviceGetMemPool", ctypes.byref(pool), owner) and pool.value
    return not has_pool or _succeeds("hipMemPoolSetAccess", pool, access, ctypes.c_size_t(1))


def _succeeds(name: str, *arguments: object) -> bool:
    """Call HIP's C function. Unlike hip-python's, its signature is the same in every release."""
    return not attempt(lambda: (getattr(_library(), name)(*arguments),))[0]


@functools.cache
def _library() -> ctypes.CDLL:
    """The copy of HIP that is in use, wherever it was found."""
    return ctypes.CDLL(re.findall(r"/.*/libamdhip64\.so\S*", Path("/proc/self/maps").read_text())[0])
