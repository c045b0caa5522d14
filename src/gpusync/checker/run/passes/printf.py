"""Follow a checked thread's pointer from Python, as `printf` must for its format and its strings."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from gpusync.checker.engine.state import world
from gpusync.checker.engine.state.codes import Area
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.world.layout import Layout

LONGEST_STRING = 1 << 16
_USE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64)


def read_as(thread: Any, layout: Layout, global_regions: Iterable[Any], address: int, size: int) -> bytes:
    """Read so many bytes, or a string if `size` is negative.

    Memory that is not there is reported as a fault, and suspect values count as used.
    """
    bases = {
        Area.LOCAL: thread.locals,
        Area.SHARED: world.Block.ctype().from_address(thread.block).storage,
        Area.PARAMETERS: world.Grid.ctype().from_address(thread.grid).parameters,
    }
    found = b""
    for region in (*layout.placed[layout.task_of(thread.number)].code.regions, *global_regions):
        if 0 <= address - region.start < region.size:
            length = min(region.start + region.size - address, LONGEST_STRING if size < 0 else size)
            kept_at = (bases.get(region.area, 0) + region.data + address) % (1 << 64)
            found = ctypes.string_at(kept_at, length)
    if not found:
        report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64)(hooks().report_stray_print)
        report(ctypes.addressof(thread), address)
    if size < 0:
        found = found.partition(b"\0")[0]
    if world.World.ctype().from_address(thread.world).tracking[0].taints:
        _USE(hooks().printed)(ctypes.addressof(thread), address, len(found))
    return found.ljust(size, b"\0")
