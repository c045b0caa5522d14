"""Allocate, free and describe memory."""

from __future__ import annotations

import struct

from gpusync.ir.program import align
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device import allocation
from gpusync.programs.device.memory import Kind, Pool
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking
from gpusync.programs.errors import require

PITCH_ALIGNMENT = 512
STACK_WORDS = 6
"""Where a structure that is passed by value starts among a call's words, on x86-64."""
_TYPES = {Kind.PINNED: 1, Kind.MIRROR: 1, Kind.DEVICE: 2, Kind.MANAGED: 3}
_ACCESS = struct.Struct("3i")
"""cudaMemAccessDesc: the kind of location, its number, and the access that it gets."""
_ON_DEVICE = 1
"""cudaMemLocationTypeDevice."""
_TORCH_ALLOCATOR = "libc10_cuda.so"
"""The library of torch's caching allocator. Its cache is off here, but on a GPU its frees never wait."""


def _allocate(runtime: Runtime, out: int, size: int, kind: Kind) -> None:
    runtime.context()
    if kind is not Kind.DEVICE:
        runtime.check_host_is_followed()
    runtime.put(out, "Q", 0)
    require(size or kind is Kind.PINNED or not runtime.is_driver_call)
    if size:
        runtime.put(out, "Q", allocation.allocate(runtime.device, size, kind, runtime.request).address)


@covers("cudaMalloc cuMemAlloc")
def malloc(runtime: Runtime, out: int, size: int) -> None:
    _allocate(runtime, out, size, Kind.DEVICE)


@covers("cudaMallocManaged cuMemAllocManaged")
def malloc_managed(runtime: Runtime, out: int, size: int) -> None:
    _allocate(runtime, out, size, Kind.MANAGED)


@covers("cudaMallocHost cudaHostAlloc cuMemAllocHost cuMemHostAlloc")
def malloc_host(runtime: Runtime, out: int, size: int) -> None:
    _allocate(runtime, out, size, Kind.PINNED)


@covers("cudaMallocPitch cuMemAllocPitch")
def malloc_pitch(runtime: Runtime, out: int, pitch: int, width: int, height: int) -> None:
    runtime.put(pitch, "Q", align(width, PITCH_ALIGNMENT))
    _allocate(runtime, out, align(width, PITCH_ALIGNMENT) * height, Kind.DEVICE)


@covers("cudaMalloc3D")
def malloc_3d(runtime: Runtime, out: int) -> None:
    width, height, depth = runtime.request.words[STACK_WORDS:][:3]
    malloc_pitch(runtime, out, out + 8, width, height * depth)
    runtime.put(out + 16, "2Q", width, height)


@covers("cudaMallocAsync cuMemAllocAsync")
def malloc_async(runtime: Runtime, out: int, size: int, stream: Stream) -> None:
    """The pool is that of the stream's GPU, which need not be the current one."""
    malloc_from_pool(runtime, out, size, runtime.device.gpus[stream.gpu].pool, stream)


@covers("cudaMallocFromPoolAsync cuMemAllocFromPoolAsync")
def malloc_from_pool(runtime: Runtime, out: int, size: int, pool: Pool, stream: Stream) -> None:
    runtime.put(out, "Q", 0)
    if size:
        block = allocation.allocate_async(runtime.device, size, pool, stream, runtime.request)
        runtime.put(out, "Q", block.address)


@covers("cudaFreeAsync cuMemFreeAsync")
def free_async(runtime: Runtime, address: int, stream: Stream) -> None:
    allocation.free_async(runtime.device, address, stream, runtime.request)


@covers("cudaFree cuMemFree")
def free(runtime: Runtime, address: int) -> Blocking[None]:
    if runtime.is_python and runtime.caller == _TORCH_ALLOCATOR:
        allocation.free_lazily(runtime.device, address, runtime.request)
    else:
        yield from allocation.free(runtime.device, address, allocation.DEVICE_KINDS, runtime.request)


@covers("cudaFreeHost cuMemFreeHost")
def free_host(runtime: Runtime, address: int) -> Blocking[None]:
    return allocation.free(runtime.device, address, [Kind.PINNED], runtime.request)


@covers("cudaHostRegister cuMemHostRegister")
def host_register(runtime: Runtime, address: int, size: int) -> None:
    runtime.context()
    runtime.check_host_is_followed()
    allocation.register(runtime.device, address, size, runtime.request)


@covers("cudaHostUnregister cuMemHostUnregister")
def host_unregister(runtime: Runtime, address: int) -> Blocking[None]:
    return allocation.unregister(runtime.device, address, runtime.request)


@covers("cudaHostGetDevicePointer cuMemHostGetDevicePointer")
def host_get_device_pointer(runtime: Runtime, out: int, address: int) -> None:
    address = runtime.memory.on_device(address)
    block = runtime.memory.holding(address)
    require(block and block.kind is not Kind.DEVICE)
    runtime.put(out, "Q", address)


@covers("cudaHostGetFlags cuMemHostGetFlags")
def host_get_flags(runtime: Runtime, out: int, address: int) -> None:
    block = runtime.memory.holding(address)
    require(block and block.kind is Kind.PINNED)
    assert block and block.made
    mapped = 2
    runtime.put(out, "i", (mapped | (block.made.words[2] & 7 if "HostAlloc" in block.made.function else 0)))


@covers("cudaPointerGetAttributes")
def pointer_get_attributes(runtime: Runtime, out: int, address: int) -> None:
    """The device pointer is null for memory that the current GPU cannot access."""
    on_device, gpu = runtime.memory.on_device(address), runtime.device.gpus[runtime.gpu]
    if block := runtime.memory.holding(on_device):
        device_pointer = on_device if block.is_reachable(gpu.number, gpu.peers) else 0
        host_pointer = 0 if block.kind is Kind.DEVICE else address
        runtime.put(out, "2i2Q", _TYPES[block.kind], block.owner, device_pointer, host_pointer)
    else:
        runtime.put(out, "2i2Q", 0, -2, 0, address)


@covers("cudaMemGetInfo cuMemGetInfo")
def mem_get_info(runtime: Runtime, unused: int, total: int) -> None:
    runtime.put(unused, "Q", runtime.memory.capacity - runtime.memory.used[runtime.gpu])
    runtime.put(total, "Q", runtime.memory.capacity)


@covers("cudaDeviceGetDefaultMemPool cuDeviceGetDefaultMemPool")
def get_default_pool(runtime: Runtime, out: int, gpu: Int) -> None:
    runtime.hand_out(out, runtime.device.gpus[gpu].default_pool)


@covers("cudaDeviceGetMemPool cuDeviceGetMemPool")
def get_pool(runtime: Runtime, out: int, gpu: Int) -> None:
    runtime.hand_out(out, runtime.device.gpus[gpu].pool)


@covers("cudaDeviceSetMemPool cuDeviceSetMemPool")
def set_pool(runtime: Runtime, gpu: Int, pool: Pool) -> None:
    chosen = runtime.device.gpus[gpu]
    require(pool.gpu == gpu)
    chosen.pool = pool


@covers("cudaMemPoolCreate cuMemPoolCreate")
def create_pool(runtime: Runtime, out: int, properties: int) -> None:
    location, gpu = runtime.process.unpack("8x2i", properties)
    runtime.hand_out(out, Pool(_gpu_at(runtime, location, gpu)))


@covers("cudaMemPoolDestroy cuMemPoolDestroy")
def destroy_pool(runtime: Runtime, handle: int) -> None:
    pool = runtime.find(handle, Pool)
    gpu = runtime.device.gpus[pool.gpu]
    require(pool is not gpu.default_pool)
    runtime.destroy(handle, Pool)
    if gpu.pool is pool:
        gpu.pool = gpu.default_pool


@covers("cudaMemPoolSetAccess cuMemPoolSetAccess")
def set_pool_access(runtime: Runtime, pool: Pool, descriptions: int, count: int) -> None:
    for location, gpu, access in _ACCESS.iter_unpack(
        runtime.process.read(descriptions, count * _ACCESS.size)
    ):
        runtime.device.gpus.set_pool_access(pool, _gpu_at(runtime, location, gpu), bool(access))


def _gpu_at(runtime: Runtime, location: int, gpu: int) -> int:
    require(location)
    if location != _ON_DEVICE:
        raise runtime.not_covered("gives a memory pool a location on the host")
    runtime.device.gpus.check(gpu)
    return gpu


@covers("cudaMemPoolTrimTo cuMemPoolTrimTo")
def trim_pool(runtime: Runtime) -> None:
    """This does nothing, since it changes no result."""


def _pool_format(runtime: Runtime, attribute: int) -> str:
    name = runtime.header.name("cudaMemPoolAttr", attribute)
    require(name)
    return "i" if "Reuse" in name else "Q"


@covers("cudaMemPoolSetAttribute cuMemPoolSetAttribute")
def set_pool_attribute(runtime: Runtime, pool: Pool, attribute: Int, value: int) -> None:
    (runtime.settings[pool, attribute],) = runtime.process.unpack(_pool_format(runtime, attribute), value)


@covers("cudaMemPoolGetAttribute cuMemPoolGetAttribute")
def get_pool_attribute(runtime: Runtime, pool: Pool, attribute: Int, out: int) -> None:
    """A pool reserves only what is in use, and its high-water marks are its present size."""
    format_, name = _pool_format(runtime, attribute), runtime.header.name("cudaMemPoolAttr", attribute)
    if "Threshold" in name or "Reuse" in name:
        value = runtime.settings.get((pool, attribute), int("Reuse" in name))
    else:
        value = sum(
            block.size for block in runtime.memory.live.values() if block.pool is pool and not block.freed
        )
    runtime.put(out, format_, value)


@covers("cudaMemAdvise cuMemAdvise")
def advise(runtime: Runtime) -> None:
    """Advice is ignored, since the location of managed memory changes no result."""
    runtime.check_safe()


@covers("cudaMemPrefetchAsync cuMemPrefetchAsync")
def prefetch(runtime: Runtime) -> None:
    is_newest = runtime.header.version >= 13000 and not runtime.is_driver_call
    has_flags = is_newest or "_v2" in runtime.request.function
    take_turn(runtime, runtime.stream(runtime.request.words[4 if has_flags else 3]))


@covers("cudaStreamAttachMemAsync cuStreamAttachMemAsync")
def take_turn(runtime: Runtime, stream: Stream) -> None:
    """Issue an empty action. It changes no data, but in the legacy stream it still orders other work."""
    runtime.device.captures.check_uncaptured(stream)
    runtime.device.issue(stream, None, runtime.request)
