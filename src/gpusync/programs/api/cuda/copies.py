"""Read the arguments of the many calls that copy or set memory."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from gpusync.programs.api.cuda.allocation import STACK_WORDS
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device import copies
from gpusync.programs.device.memory import Block
from gpusync.programs.device.work import Blocking, Box, Copy, Extent
from gpusync.programs.errors import Error, NotModelled, Refused, require

HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED = range(5)
_COPY_3D = "8Q8Q3Qi"
"""cudaMemcpy3DParms: an array, a position and a pitched pointer for each side; the extent; the direction."""
_PEER_COPY_3D = "8Qi8Qi3Q"
"""cudaMemcpy3DPeerParms: each side is followed by its GPU, and there is no direction."""


def planned(runtime: Runtime, target: Box, source: Box, direction: int) -> Copy | None:
    require(HOST_TO_HOST <= direction <= INFERRED, Error.INVALID_DIRECTION)
    to_device = direction in (HOST_TO_DEVICE, DEVICE_TO_DEVICE)
    from_device = direction in (DEVICE_TO_HOST, DEVICE_TO_DEVICE)
    return copies.plan_copy(runtime.device, target, source, runtime.request, to_device, from_device)


def planned_flat(runtime: Runtime, target: int, source: int, size: int, direction: int) -> Copy | None:
    return planned(runtime, Box(target, (size, 1, 1)), Box(source, (size, 1, 1)), direction)


def planned_3d(runtime: Runtime, description: int) -> Copy | None:
    *sides, width, height, depth, direction = runtime.process.unpack(_COPY_3D, description)
    extent = width, height, depth
    return planned(runtime, box_at(sides[8:], extent), box_at(sides[:8], extent), direction)


def box_at(side: Sequence[int], extent: Extent) -> Box:
    """`side` is an array, a position and a pitched pointer, as in cudaMemcpy3DParms."""
    array, x, y, z, address, pitch, _, rows = side
    if array:
        raise NotModelled("the program copies a CUDA array, which is not covered")
    return Box(address + x + (y + z * rows) * pitch, extent, pitch, rows * pitch)


def _is_async(runtime: Runtime) -> bool:
    """One handler covers both forms of a call. Only the asynchronous form has the argument for a stream."""
    return "Async" in runtime.request.function


def issue_copy(runtime: Runtime, copy: Copy | None, stream: int, gpus: Sequence[int] = ()) -> Blocking[None]:
    if copy and _is_async(runtime):
        yield from runtime.copy_async(copy, runtime.stream(stream))
    elif copy:
        yield from runtime.copy_sync(copy, runtime.stream(), gpus)


def issue_peer_copy(
    runtime: Runtime, target: Box, source: Box, stream: int, gpus: Sequence[int]
) -> Blocking[None]:
    runtime.device.gpus.check(*gpus)
    if _is_async(runtime):
        runtime.device.captures.check_uncaptured(runtime.stream(stream))
    return issue_copy(runtime, planned(runtime, target, source, INFERRED), stream, gpus)


def issue_set(runtime: Runtime, box: Box, value: int, stream: int, size: int = 1) -> Blocking[None]:
    """The pattern is the value's lowest `size` bytes."""
    fill = copies.plan_fill(runtime.device, box, struct.pack("i", value)[:size], runtime.request)
    if fill and _is_async(runtime):
        runtime.device.issue(runtime.stream(stream), fill, runtime.request)
    elif fill:
        yield from runtime.fill_sync(fill)


@covers("cudaMemcpy cudaMemcpyAsync")
def memcpy(
    runtime: Runtime, target: int, source: int, size: int, direction: Int, stream: int
) -> Blocking[None]:
    return issue_copy(runtime, planned_flat(runtime, target, source, size, direction), stream)


@covers("cudaMemcpy2D cudaMemcpy2DAsync")
def memcpy_2d(
    runtime: Runtime,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    direction: Int,
    stream: int,
) -> Blocking[None]:
    boxes = Box(target, (width, height, 1), target_pitch), Box(source, (width, height, 1), source_pitch)
    return issue_copy(runtime, planned(runtime, *boxes, direction), stream)


@covers("cudaMemcpy3D cudaMemcpy3DAsync")
def memcpy_3d(runtime: Runtime, description: int, stream: int) -> Blocking[None]:
    return issue_copy(runtime, planned_3d(runtime, description), stream)


@covers("cudaMemcpyPeer cudaMemcpyPeerAsync")
def memcpy_peer(
    runtime: Runtime, target: int, target_gpu: Int, source: int, source_gpu: Int, size: int, stream: int
) -> Blocking[None]:
    extent = size, 1, 1
    return issue_peer_copy(
        runtime, Box(target, extent), Box(source, extent), stream, (target_gpu, source_gpu)
    )


@covers("cudaMemcpy3DPeer cudaMemcpy3DPeerAsync")
def memcpy_3d_peer(runtime: Runtime, description: int, stream: int) -> Blocking[None]:
    *sides, width, height, depth = runtime.process.unpack(_PEER_COPY_3D, description)
    (*source, source_gpu), (*target, target_gpu) = sides[:9], sides[9:]
    extent = width, height, depth
    return issue_peer_copy(
        runtime, box_at(target, extent), box_at(source, extent), stream, (target_gpu, source_gpu)
    )


@covers("cudaMemset cudaMemsetAsync")
def memset(runtime: Runtime, address: int, value: Int, size: int, stream: int) -> Blocking[None]:
    return issue_set(runtime, Box(address, (size, 1, 1)), value, stream)


@covers("cudaMemset2D cudaMemset2DAsync")
def memset_2d(
    runtime: Runtime, address: int, pitch: int, value: Int, width: int, height: int, stream: int
) -> Blocking[None]:
    return issue_set(runtime, Box(address, (width, height, 1), pitch), value, stream)


@covers("cudaMemset3D cudaMemset3DAsync")
def memset_3d(runtime: Runtime, value: Int, stream: int) -> Blocking[None]:
    address, pitch, _, rows, width, height, depth = runtime.request.words[STACK_WORDS:][:7]
    return issue_set(runtime, Box(address, (width, height, depth), pitch, rows * pitch), value, stream)


def _symbol(runtime: Runtime, address: int) -> Block:
    """The current GPU's copy of a variable."""
    if registered := runtime.process.variables.get(address):
        return runtime.modules.block(*runtime.modules.named(*registered), runtime.gpu)
    block = runtime.memory.live.get(address)  # The host knows a managed variable by its real address.
    if not block or block.made:
        raise Refused(Error.INVALID_SYMBOL)
    return block


@covers("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync")
def memcpy_to_symbol(
    runtime: Runtime, symbol: int, source: int, size: int, offset: int, direction: Int, stream: int
) -> Blocking[None]:
    require(direction not in (HOST_TO_HOST, DEVICE_TO_HOST), Error.INVALID_DIRECTION)
    return memcpy(runtime, _symbol(runtime, symbol).address + offset, source, size, direction, stream)


@covers("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def memcpy_from_symbol(
    runtime: Runtime, target: int, symbol: int, size: int, offset: int, direction: Int, stream: int
) -> Blocking[None]:
    require(direction not in (HOST_TO_HOST, HOST_TO_DEVICE), Error.INVALID_DIRECTION)
    return memcpy(runtime, target, _symbol(runtime, symbol).address + offset, size, direction, stream)


@covers("cudaGetSymbolAddress")
def get_symbol_address(runtime: Runtime, out: int, symbol: int) -> None:
    runtime.put(out, "Q", _symbol(runtime, symbol).address)


@covers("cudaGetSymbolSize")
def get_symbol_size(runtime: Runtime, out: int, symbol: int) -> None:
    runtime.put(out, "Q", _symbol(runtime, symbol).size)
