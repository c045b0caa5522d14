"""The driver's copies and sets. They wait as the runtime's do."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpusync.programs.api.cuda import copies
from gpusync.programs.api.cuda.contexts import Context
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.work import Blocking, Box, Extent
from gpusync.programs.errors import Error, require

_DIRECTIONS = {"HtoD": copies.HOST_TO_DEVICE, "DtoH": copies.DEVICE_TO_HOST, "DtoD": copies.DEVICE_TO_DEVICE}
_HOST, _DEVICE, _ARRAY, _UNIFIED = range(1, 5)
"""The values of CUmemorytype."""
_SIDE_2D = "2Qi4Q"
"""Of CUDA_MEMCPY2D: x and y, the memory's type, its address as each of three types, and the pitch."""
_SIDE_3D = "4Qi6Q"
"""Of CUDA_MEMCPY3D: x, y, z and a level; the type and the addresses; a context, the pitch and the rows."""


def _with_async(names: str) -> str:
    return " ".join(f"{name} {name}Async" for name in names.split())


@covers(_with_async("cuMemcpy cuMemcpyHtoD cuMemcpyDtoH cuMemcpyDtoD"))
def memcpy(runtime: Runtime, target: int, source: int, size: int, stream: int) -> Blocking[None]:
    direction = _DIRECTIONS.get(runtime.request.function.partition("Memcpy")[2][:4], copies.INFERRED)
    return copies.memcpy(runtime, target, source, size, Int(direction), stream)


@covers(_with_async("cuMemcpyPeer"))
def memcpy_peer(
    runtime: Runtime, target: int, to: Context, source: int, from_: Context, size: int, stream: int
) -> Blocking[None]:
    return copies.memcpy_peer(runtime, target, Int(to.gpu), source, Int(from_.gpu), size, stream)


def _box(side: Sequence[int], extent: Extent) -> Box:
    x, y, z, _, type_, on_host, on_device, _, _, pitch, rows = side
    require(_HOST <= type_ <= _UNIFIED)
    address = on_host if type_ == _HOST else on_device
    return copies.box_at((type_ == _ARRAY, x, y, z, address, pitch, 0, rows), extent)


def _copy(
    runtime: Runtime, source: Sequence[int], target: Sequence[int], extent: Extent, stream: int
) -> Blocking[None]:
    """Each side has the fields of `_SIDE_3D`."""
    boxes = _box(target, extent), _box(source, extent)
    if "Peer" in runtime.request.function:
        gpus = [runtime.find(side[8], Context, Error.INVALID_CONTEXT).gpu for side in (target, source)]
        return copies.issue_peer_copy(runtime, *boxes, stream, gpus)
    named = "to".join("D" if side[4] == _DEVICE else "H" for side in (source, target))
    copy = copies.planned(runtime, *boxes, _DIRECTIONS.get(named, copies.INFERRED))
    return copies.issue_copy(runtime, copy, stream)


@covers(_with_async("cuMemcpy2D") + " cuMemcpy2DUnaligned")
def memcpy_2d(runtime: Runtime, description: int, stream: int) -> Blocking[None]:
    *fields, width, height = runtime.process.unpack(f"{_SIDE_2D * 2}2Q", description)
    source, target = ((x, y, 0, 0, *memory, 0, pitch, 0) for x, y, *memory, pitch in (fields[:7], fields[7:]))
    return _copy(runtime, source, target, (width, height, 1), stream)


@covers(_with_async("cuMemcpy3D cuMemcpy3DPeer"))
def memcpy_3d(runtime: Runtime, description: int, stream: int) -> Blocking[None]:
    *fields, width, height, depth = runtime.process.unpack(f"{_SIDE_3D * 2}3Q", description)
    return _copy(runtime, fields[:11], fields[11:], (width, height, depth), stream)


@covers(_with_async("cuMemsetD8 cuMemsetD16 cuMemsetD32"))
def memset(runtime: Runtime, address: int, value: Int, count: int, stream: int) -> Blocking[None]:
    return memset_2d(runtime, address, 0, value, count, 1, stream)


@covers(_with_async("cuMemsetD2D8 cuMemsetD2D16 cuMemsetD2D32"))
def memset_2d(
    runtime: Runtime, address: int, pitch: int, value: Int, width: int, height: int, stream: int
) -> Blocking[None]:
    size = int(re.findall(r"D(8|16|32)", runtime.request.function)[0]) // 8
    require(address % size == 0 and (height == 1 or pitch % size == 0))
    return copies.issue_set(runtime, Box(address, (width * size, height, 1), pitch), value, stream, size)
