"""The ELF files that a process has loaded, and how their static CUDA runtimes are redirected to the glue."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import struct
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from gpusync.programs.process import toolkits
from gpusync.programs.process.elf import LOAD_NOTICE, REGISTER, Elf
from gpusync.programs.process.glue import LIBRARY

_CODE = re.compile(rb"(?m)^(\w+)-\w+ ..x. (\w+) \S+ \d+ +(/.*)$")
_JUMP = struct.Struct("<HQH")
_MOVE_TO_RAX, _JUMP_TO_RAX = 0xB848, 0xE0FF
WARP = "warp.so"
"""NVIDIA Warp's core, which holds NVRTC and calls the driver. warp_core.py bypasses its static runtime."""
SHARE_RUNTIME = "link it with nvcc's `-cudart shared`, or CMake's `-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared`"


class Mapping(NamedTuple):
    """An ELF file that a process has loaded."""

    file: Elf
    shift: int
    """What is added to the file's own addresses."""
    obstacle: str
    """Why the file's static runtime cannot be redirected, or an empty text."""


def _opened(path: str) -> Elf | None:
    """The ELF file at a path.

    None if it is unreadable, or is the glue or a library that the glue replaces.
    """
    name = os.path.basename(path)
    if name != LIBRARY and not toolkits.LIBRARY_FILE.fullmatch(name):
        with contextlib.suppress(OSError, ValueError):
            return _version_of(path, os.stat(path).st_ctime_ns)
    return None


@functools.lru_cache(maxsize=512)
def _version_of(path: str, changed: int) -> Elf:
    return Elf(path)


def mappings(pid: int) -> list[Mapping]:
    found, executable = [], _opened(os.readlink(f"/proc/{pid}/exe"))
    for start, offset, path in _CODE.findall(Path(f"/proc/{pid}/maps").read_bytes()):
        if (file := _opened(os.fsdecode(path))) and int(offset, 16) in file.code_pages:
            shift = int(start, 16) - file.code_pages[int(offset, 16)]
            found.append(Mapping(file, shift, obstacle(file, executable or file)))
    return found


def obstacle(file: Elf, executable: Elf) -> str:
    """Why a file's static runtime cannot be redirected before it is first called, if it cannot."""
    if not file.has_static_runtime:
        return ""
    if REGISTER not in file.functions:
        why, fix = "is stripped", f"do not strip it (no `-s`), or {SHARE_RUNTIME}"
    elif file.path != executable.path and LOAD_NOTICE not in file.imports:
        why, fix = "is linked without the C start files", SHARE_RUNTIME
    elif file.path != executable.path and LOAD_NOTICE in executable.functions:
        why, fix = "is loaded by a program that is built with `-pg`", SHARE_RUNTIME
    else:
        return ""
    return f"{file.name} {why}, so its static CUDA runtime cannot be redirected; {fix}"


def redirect(pid: int, mapping: Mapping, known: Collection[str], stub_of: Callable[[str], int]) -> None:
    """Have each function of a file's static runtime jump to the glue. The file itself does not change.

    The functions are aligned to 16 bytes, so even the shortest has room for the jump. A function that is not
    `known` counts as NVIDIA's if it lies between known ones, and otherwise as the program's own.
    """
    functions = mapping.file.functions
    runtime = [address for name, address in functions.items() if name in known and "cuda" in name[:6]]
    among = range(min(runtime), max(runtime))
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:

        def jump(name: str) -> bytes:
            return _JUMP.pack(_MOVE_TO_RAX, stub_of(name), _JUMP_TO_RAX)

        # A library that was closed and opened again may be where it was, and has lost its jumps.
        if os.pread(memory.fileno(), _JUMP.size, mapping.shift + functions[REGISTER]) != jump(REGISTER):
            for name, address in functions.items():
                if name in known or (address in among and toolkits.FUNCTION.fullmatch(name)):
                    os.pwrite(memory.fileno(), jump(name), mapping.shift + address)
