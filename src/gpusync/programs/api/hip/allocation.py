"""Allocate memory that is coherent or not, and free, describe and copy it."""

from __future__ import annotations

import os

from gpusync.checker.engine.state.codes import Grain
from gpusync.programs.api.cuda import allocation as cuda
from gpusync.programs.api.cuda import copies
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device import allocation
from gpusync.programs.device.memory import Block, Kind
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking, call_name
from gpusync.programs.errors import require

_MAPPED, _UNCACHED, _NUMA_USER, _COHERENT, _NON_COHERENT = 2, 1 << 28, 1 << 29, 1 << 30, 1 << 31
"""The flags of hipHostMalloc that decide coherence."""
_COARSE_GRAINED = 8
"""hipExtHostRegisterCoarseGrained."""
_DEFAULT, _FINE_GRAINED, _SIGNAL, _DEVICE_UNCACHED, _CONTIGUOUS = range(5)
"""The flags of hipExtMallocWithFlags."""
_SET_COARSE_GRAIN, _UNSET_COARSE_GRAIN = 100, 101
_DEVICE_TO_DEVICE_NO_CU = 1024


def _grain(is_coherent: object) -> Grain:
    """Unless the host's memory is coherent, HIP promises nothing of it while a kernel runs."""
    return Grain.FINE if is_coherent else Grain.COARSE


def _mark(runtime: Runtime, out: int, grain: Grain) -> None:
    if block := runtime.memory.holding(runtime.process.word(out)):
        block.grain = grain


@covers("hipHostMalloc hipHostAlloc")
def host_malloc(runtime: Runtime, out: int, size: int, flags: Int) -> None:
    """The rule is in HIP's "Coherence control". hipHostMallocPortable alone is not coherent."""
    require(not (flags & _COHERENT and flags & _NON_COHERENT))
    cuda.malloc_host(runtime, out, size)
    is_asked = not flags or flags & (_COHERENT | _MAPPED | _NUMA_USER | _UNCACHED)
    is_default = os.environ.get("HIP_HOST_COHERENT", "0") != "0"
    _mark(runtime, out, _grain(not flags & _NON_COHERENT and (is_asked or is_default)))


@covers("hipExtMallocWithFlags")
def malloc_with_flags(runtime: Runtime, out: int, size: int, flags: Int) -> None:
    require(_DEFAULT <= flags <= _CONTIGUOUS and (flags != _SIGNAL or size == 8))
    (cuda.malloc_host if flags == _SIGNAL else cuda.malloc)(runtime, out, size)
    if flags not in (_DEFAULT, _CONTIGUOUS):
        _mark(runtime, out, Grain.FINE)


@covers("hipHostRegister")
def host_register(runtime: Runtime, address: int, size: int, flags: Int) -> None:
    cuda.host_register(runtime, address, size)
    runtime.memory.registered[-1].mirror.grain = _grain(not flags & _COARSE_GRAINED)


@covers("hipMemAdvise")
def advise(runtime: Runtime, address: int, size: int, advice: Int) -> None:
    cuda.advise(runtime)
    if advice in (_SET_COARSE_GRAIN, _UNSET_COARSE_GRAIN):
        block = runtime.memory.holding(address)
        if not block or block.kind is not Kind.MANAGED or size < block.size or not runtime.queue.is_quiescent:
            raise runtime.not_covered(
                "changes the grain of memory that is not a whole, idle managed allocation"
            )
        block.grain = _grain(advice == _UNSET_COARSE_GRAIN)


@covers("hipMemPrefetchAsync")
def prefetch(runtime: Runtime, address: int, size: int, gpu: Int, stream: Stream) -> None:
    cuda.take_turn(runtime, stream)


@covers("hipFree hipHostFree hipFreeHost")
def free(runtime: Runtime, address: int) -> Blocking[None]:
    """Each "performs an implicit hipDeviceSynchronize() call", and the runtime lets each free any kind."""
    if address:
        runtime.check_safe()
        yield from runtime.device.synchronize(runtime.gpu)
    kinds = (*allocation.DEVICE_KINDS, Kind.PINNED)
    yield from allocation.free(runtime.device, address, kinds, runtime.request)


def _flags_of(block: Block | None) -> int:
    has_flags = block and block.made and call_name(block.made).startswith(("hipHost", "hipExtMalloc"))
    return block.made.words[2] % (1 << 32) if block and block.made and has_flags else 0


@covers("hipHostGetFlags")
def host_get_flags(runtime: Runtime, out: int, address: int) -> None:
    block = runtime.memory.holding(runtime.memory.on_device(address))
    require(block and block.kind in (Kind.PINNED, Kind.MIRROR))
    runtime.put(out, "I", _flags_of(block))


@covers("hipPointerGetAttributes")
def pointer_get_attributes(runtime: Runtime, out: int, address: int) -> None:
    """HIP's struct has two more fields than CUDA's."""
    cuda.pointer_get_attributes(runtime, out, address)
    block = runtime.memory.holding(runtime.memory.on_device(address))
    runtime.put(out + 24, "iI", bool(block and block.kind is Kind.MANAGED), _flags_of(block))


@covers("hipMemcpy hipMemcpyAsync")
def memcpy(
    runtime: Runtime, target: int, source: int, size: int, direction: Int, stream: int
) -> Blocking[None]:
    direction = Int(copies.DEVICE_TO_DEVICE) if direction == _DEVICE_TO_DEVICE_NO_CU else direction
    return copies.memcpy(runtime, target, source, size, direction, stream)


@covers("hipMemcpyWithStream")
def memcpy_with_stream(
    runtime: Runtime, target: int, source: int, size: int, direction: Int, stream: Stream
) -> Blocking[None]:
    if copy := copies.planned_flat(runtime, target, source, size, direction):
        yield from runtime.copy_sync(copy, stream)
