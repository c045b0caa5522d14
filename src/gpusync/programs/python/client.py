"""A Python program's link to the simulated GPUs: loading the glue, and the calls that only Python makes."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from gpusync.programs.process import arena, protocol
from gpusync.programs.python import lines
from gpusync.runtime.room import spare_addresses

_PR_SET_PTRACER = 0x59616D61


class SimulatedGpuError(RuntimeError):
    """The simulated GPUs cannot do what the program asks."""


def is_preloaded() -> bool:
    """Whether the process was started by `gpusync run`, which serves it."""
    return hasattr(ctypes.CDLL(None), "gpusyncConnect")


def load_glue(server: int, lobby: str, libraries: Sequence[str]) -> None:
    """Have the server with this process id serve this process, from now on."""
    # Under Yama, a process may otherwise read only its descendants' memory.
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(server), 0, 0, 0)
    os.environ[protocol.VARIABLE] = lobby
    try:
        for library in libraries:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    finally:
        del os.environ[protocol.VARIABLE]


class Client:
    """Makes calls to the server. programs/api/python/ serves those that only Python makes."""

    def __init__(self) -> None:
        spare_addresses()
        self.pid = os.getpid()
        self._locate = ctypes.CFUNCTYPE(ctypes.c_uint64)(lines.current)
        shift, folder = ctypes.c_int64(), ctypes.c_char_p()
        self.call("gpusyncConnect", ctypes.byref(shift), ctypes.byref(folder))
        self._shift = shift.value
        self.libraries = Path(os.fsdecode(folder.value or b""))
        """The folder of the libraries that stand in for NVIDIA's, for a linker."""
        self.call("gpusyncLocate", self._locate)
        atexit.register(self._stop_locating)

    def _stop_locating(self) -> None:
        """Python cannot be called once it has begun to shut down."""
        if os.getpid() == self.pid:
            self.call("gpusyncLocate", None)

    def call(self, name: str, *arguments: Any) -> None:
        """Call one of the glue's functions, and raise its error if it fails. Integers are passed as words."""
        words = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
        if error := _function(name)(*words):
            reason = ctypes.c_char_p()
            _function("gpusyncGetErrorString")(error, ctypes.byref(reason))
            raise SimulatedGpuError(os.fsdecode(reason.value or b""))

    def refuse(self, what: str) -> NoReturn:
        """Make the verdict inconclusive, even if the error is caught. `what` is as in "calls cupy.fft"."""
        self.call("gpusyncRefuse", os.fsencode(what))
        raise AssertionError(what)

    def reachable(self, address: int) -> int | None:
        """An alias of a device address through which this process can access it untracked.

        None for the host's.
        """
        return address + self._shift if 0 <= address - arena.BASE < arena.SPAN else None


@functools.cache
def _function(name: str) -> Callable[..., int]:
    return getattr(ctypes.CDLL(None), name)  # type: ignore[no-any-return]
