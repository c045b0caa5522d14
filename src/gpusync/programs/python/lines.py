"""Tell the server from which lines of the user's Python a call comes."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
import sys
import sysconfig
import threading
from types import FrameType

_MOST_LINES = 6
_LIBRARIES = (
    "torch|triton|numba|numba_cuda|cupy|cupyx|cuda|warp|tilelang|tvm_ffi"
    "|_pytest|pytest|pluggy|xdist|execnet|typer|click"
)
_NOT_USERS = re.compile(
    rf"<|.*-packages/({_LIBRARIES})/|.*/bin/(pytest|gpusync)$"
    rf"|{re.escape(sysconfig.get_path('stdlib'))}/(?!site-packages/)"
    rf"|{re.escape(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))}/"
)
_OWN_TESTS = re.compile(rf"/({_LIBRARIES})/tests/")
"""The user of a library's own tests is its maintainer."""
_texts: dict[tuple[tuple[str, int], ...], ctypes.Array[ctypes.c_char]] = {}


def current() -> int:
    """The address of a permanent C string with the caller's files and lines as JSON, innermost first.

    A thread that runs none of the user's lines, such as autograd's, gets those of the main thread.
    """
    found = _users(sys._getframe()) or _users(sys._current_frames().get(threading.main_thread().ident or 0))
    if found not in _texts:
        _texts.setdefault(found, ctypes.create_string_buffer(json.dumps(found).encode()))
    return ctypes.addressof(_texts[found])


def _users(frame: FrameType | None) -> tuple[tuple[str, int], ...]:
    found: list[tuple[str, int]] = []
    while frame and len(found) < _MOST_LINES:
        if file := _users_file(frame.f_code.co_filename):
            found.append((file, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(found)


@functools.cache
def _users_file(name: str) -> str:
    """A library that was built from its source is not in site-packages, so its own folder counts too."""
    starts = (getattr(sys.modules.get(library), "__file__", None) or "" for library in _LIBRARIES.split("|"))
    folders = tuple(start.removesuffix("__init__.py") for start in starts if start)
    is_library = _NOT_USERS.match(name) or name.startswith(folders)
    return "" if is_library and not _OWN_TESTS.search(name) else os.path.abspath(name)


def is_users(file: str) -> bool:
    return bool(_users_file(file))
