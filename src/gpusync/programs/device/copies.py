"""Copy and set memory, and wait as "API synchronization behavior" in the CUDA runtime's reference says."""

from __future__ import annotations

from collections.abc import Collection
from enum import Enum, auto

from gpusync.programs.device.device import Device
from gpusync.programs.device.memory import Kind
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking, Box, Copy, Fill, Wait
from gpusync.programs.errors import Error, require
from gpusync.programs.process.child import Request


class Side(Enum):
    """The kinds of memory that the rules tell apart."""

    PAGEABLE = auto()
    PINNED = auto()
    MANAGED = auto()
    DEVICE = auto()


_SIDES = {
    Kind.PINNED: Side.PINNED,
    Kind.MIRROR: Side.PINNED,
    Kind.MANAGED: Side.MANAGED,
    Kind.DEVICE: Side.DEVICE,
}
_HOST = {Side.PAGEABLE, Side.PINNED}


def plan_copy(
    device: Device, target: Box, source: Box, request: Request, to_device: bool, from_device: bool
) -> Copy | None:
    """Validate a copy, or return None if it is empty. A side on the device must be in an allocation."""
    if not all(target.extent):
        return None
    for box in (target, source):
        require(box.extent[1] == 1 or box.pitch >= box.extent[0], Error.INVALID_PITCH)
    source = device.checked(source, request, "a copy reads", from_device)
    return Copy(device.checked(target, request, "a copy writes", to_device), source)


def plan_fill(device: Device, box: Box, pattern: bytes, request: Request) -> Fill | None:
    if not all(box.extent):
        return None
    require(box.extent[1] == 1 or box.pitch >= box.extent[0])
    return Fill(device.checked(box, request, "a memset writes", must_be_allocated=True), pattern)


def copy_async(device: Device, copy: Copy, stream: Stream, request: Request) -> Blocking[None]:
    target, source = sides(device, copy)
    if {target, source} <= _HOST and stream not in device.captures.branches:
        # Asynchronous, 2: from any host memory to any host memory, the call is fully synchronous.
        yield from copy_sync(device, copy, stream, request)
    elif (work := device.issue(stream, copy, request)) and target is Side.PAGEABLE:
        # Asynchronous, 1: the call "might be synchronous". Programs rely on the data, so it is delivered.
        yield Wait([work], orders=False)


def copy_sync(
    device: Device, copy: Copy, stream: Stream, request: Request, named_gpus: Collection[int] = ()
) -> Blocking[None]:
    """`stream` is the caller's default stream, and `named_gpus` are those that a peer copy names."""
    device.captures.check_uncaptured(stream)
    target, source = sides(device, copy)
    if source is Side.PAGEABLE:
        # Synchronous, 1: "a stream sync is performed before the copy is initiated".
        yield Wait(device.streams.to_wait_for(stream, request))
    if target is source is Side.DEVICE:
        # Synchronous, 4: "no host-side synchronization is performed".
        _copy_among_gpus(device, copy, stream, request, named_gpus)
        return
    work = device.issue(stream, copy, request)
    # From pageable memory to the device, the call returns once the data is staged. By rules 2, 3 and 5, the
    # others return when the copy is complete. Editions up to 11.1 say so of managed memory too.
    if work and (target, source) != (Side.DEVICE, Side.PAGEABLE):
        yield Wait([work])


def fill_sync(device: Device, fill: Fill, stream: Stream, request: Request) -> Blocking[None]:
    """A memset is "asynchronous with respect to the host except when the target memory is pinned"."""
    work = device.issue(stream, fill, request)
    if work and side(device, fill.target) is Side.PINNED:
        yield Wait([work])


def _copy_among_gpus(
    device: Device, copy: Copy, stream: Stream, request: Request, named_gpus: Collection[int]
) -> None:
    """A copy between two GPUs is serialized with every stream of both, and of the current GPU.

    So say cudaMemcpyPeer's reference and "Peer-to-Peer Memory Copy" in the programming guide. A peer copy
    within one GPU is an ordinary copy: on an H200 it does not wait for a non-blocking stream.
    """
    blocks = (device.memory.near(box.address) for box in _boxes(copy))
    gpus = {block.owner for block in blocks if block}
    if named_gpus:
        gpus |= {*named_gpus, stream.gpu}
    if len(gpus) > 1:
        device.streams.serialize(stream, copy, request, gpus)
    else:
        device.issue(stream, copy, request)


def _boxes(copy: Copy) -> tuple[Box, Box]:
    assert isinstance(copy.source, Box), "a copy's source is read only as the copy is issued"
    return copy.target, copy.source


def sides(device: Device, copy: Copy) -> list[Side]:
    return [side(device, box) for box in _boxes(copy)]


def side(device: Device, box: Box) -> Side:
    block = device.memory.near(box.address)
    return _SIDES[block.kind] if block else Side.PAGEABLE
