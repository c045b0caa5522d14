"""Allocate, register and free memory, with the waits that freeing implies.

Allocating orders nothing: the CUDA programming guide's "Implicit Synchronization" no longer says that it
does, and an H200 does not wait there.
"""

from __future__ import annotations

from collections.abc import Collection

from gpusync.programs.device.device import Device
from gpusync.programs.device.memory import Block, Kind, Pool
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.subjects import THE_HOST
from gpusync.programs.device.work import Allocate, Blocking, Free, Wait, call_name
from gpusync.programs.errors import Error, NotModelled, Refused, require
from gpusync.programs.process.child import Request

DEVICE_KINDS = (Kind.DEVICE, Kind.MANAGED)
"""The kinds of memory that `cudaFree` frees."""


def allocate(device: Device, size: int, kind: Kind, request: Request) -> Block:
    device.captures.check_safe(request.thread)
    return device.memory.allocate(size, kind, request, device.gpus.current(request.thread))


def allocate_async(device: Device, size: int, pool: Pool, stream: Stream, request: Request) -> Block:
    _check_stream(device, stream, request)
    block = device.memory.allocate(size, Kind.DEVICE, request, pool.gpu)
    block.pool = pool
    if work := device.issue(stream, Allocate(block), request):
        block.first_work = work.number
    return block


def free_async(device: Device, address: int, stream: Stream, request: Request) -> None:
    _check_stream(device, stream, request)
    if address:
        _free_in(device, _to_free(device, address, DEVICE_KINDS, request), stream, request)


def free(device: Device, address: int, kinds: Collection[Kind], request: Request) -> Blocking[None]:
    device.captures.check_safe(request.thread)
    if not address:
        return
    block = _to_free(device, address, kinds, request)
    if block.is_pooled:
        # cudaFree "will not perform any implicit synchronization" for stream-ordered memory.
        _free_in(device, block, Stream(THE_HOST, block.owner, is_blocking=False), request)
        return
    yield Wait(device.streams.everything(device.gpus.reaching(block)))
    # Another thread may have freed the block during the wait.
    device.queue.release(_to_free(device, address, kinds, request), request)


def free_lazily(device: Device, address: int, request: Request) -> None:
    """Free memory as a caching allocator does, which waits for nothing."""
    if address:
        device.queue.executor.released[_to_free(device, address, DEVICE_KINDS, request)] = request


def register(device: Device, address: int, size: int, request: Request) -> None:
    device.captures.check_safe(request.thread)
    require(address and size and not device.memory.near(address))
    device.memory.register(address, size, request, device.gpus.current(request.thread))


def unregister(device: Device, address: int, request: Request) -> Blocking[None]:
    device.captures.check_safe(request.thread)
    require(device.memory.registration(address), Error.NOT_REGISTERED)
    yield Wait(device.streams.everything(device.gpus.numbers))
    if not (found := device.memory.registration(address)):
        raise Refused(Error.NOT_REGISTERED)
    device.queue.release(found.mirror, request)


def reset(device: Device, gpu: int, request: Request, kept: Collection[Block]) -> Blocking[None]:
    """Free what was allocated while the GPU was current. By the reference, stream-ordered memory stays."""
    yield Wait(device.streams.everything([gpu]))
    for block in [block for block in device.memory.live.values() if block not in kept]:
        if block.owner == gpu and block.made and not block.freed and not block.is_pooled:
            device.queue.release(block, request)
    for stream in [stream for stream in device.captures.branches if stream.gpu == gpu]:
        device.captures.destroy(stream)
    device.gpus.reset(gpu)


def _check_stream(device: Device, stream: Stream, request: Request) -> None:
    device.captures.check_usable(stream)
    if stream in device.captures.branches:
        call = f"{call_name(request)}{device.wording.where(request)}"
        raise NotModelled(f"the program captures {call} in a graph, which is not covered")
    device.captures.check_safe(request.thread)


def _free_in(device: Device, block: Block, stream: Stream, request: Request) -> None:
    device.memory.retire(block, request)
    device.issue(stream, Free(block), request)


def _to_free(device: Device, address: int, kinds: Collection[Kind], request: Request) -> Block:
    block = device.memory.near(address)
    if block and block.address == address and block.made and not block.freed and block.kind in kinds:
        return block
    if block and block.address == address and block.freed:
        problem, fix = "memory that was freed already", "free it once"
    else:
        problem = "a pointer that its own kind of allocation did not return"
        fix = "free the start of an allocation, with the call that matches the one that made it"
    message = f"`{call_name(request)}` is given {problem}"
    device.queue.report(request.stack, lambda: device.wording.misuse(request, message, fix, block))
    raise Refused(Error.INVALID_VALUE)
