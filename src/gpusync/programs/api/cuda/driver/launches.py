"""Launch the kernels of modules and libraries, and answer queries about them."""

from __future__ import annotations

import itertools

from gpusync.programs.api.cuda import kernels
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers, kernel_at
from gpusync.programs.device.code.modules import Kernel
from gpusync.programs.errors import Error, require
from gpusync.runtime.device import Geometry

_END, _BUFFER, _BUFFER_SIZE = range(3)
"""The keys in a launch's `extra`."""


@covers("cuLaunchKernel cuLaunchCooperativeKernel")
def launch(runtime: Runtime, function: int) -> None:
    launch_module_kernel(runtime, function, _END)


def launch_module_kernel(runtime: Runtime, function: int, end: int) -> None:
    """`end` is the key that closes the launch's `extra`."""
    *sizes, shared_bytes = (word % (1 << 32) for word in runtime.request.words[1:8])
    stream, pointers, extra = runtime.request.words[8:11]
    cooperative = "Cooperative" in runtime.request.function
    x, y, z, *block = sizes
    geometry = Geometry((x, y, z), (block[0], block[1], block[2]), shared_bytes, cooperative=cooperative)
    configuration = kernels.Configuration(geometry, runtime.stream(stream))
    _launch(runtime, function, configuration, pointers, 0 if cooperative else extra, end)


@covers("cuLaunchKernelEx")
def launch_configured(runtime: Runtime, configuration: int, function: int, pointers: int, extra: int) -> None:
    _launch(runtime, function, kernels.configured(runtime, configuration), pointers, extra, _END)


def _launch(
    runtime: Runtime, function: int, configuration: kernels.Configuration, pointers: int, extra: int, end: int
) -> None:
    kernel = kernel_at(runtime, function, configuration.stream.gpu)
    require(not (pointers and extra), Error.INVALID_VALUE, "it has both `kernelParams` and `extra`")
    arguments = pointers or _packed(runtime, extra, end)
    if isinstance(arguments, bytes):
        size = max((slot.offset + slot.size for slot in kernel.signature.parameters), default=0)
        reason = f"its arguments have {len(arguments)} bytes, and the kernel takes {size}"
        require(len(arguments) >= size, Error.INVALID_VALUE, reason)
    kernels.issue_launch(runtime, kernel, configuration, arguments)


def _packed(runtime: Runtime, extra: int, end: int) -> bytes:
    values = {}
    for address in itertools.count(extra, 16) if extra else ():
        if (key := runtime.process.word(address)) == end:
            break
        require(key in (_BUFFER, _BUFFER_SIZE))
        values[key] = runtime.process.word(address + 8)
    if len(values) < 2:
        return b""
    size = runtime.process.word(values[_BUFFER_SIZE])
    require(size < 1 << 15)
    return runtime.process.read(values[_BUFFER], size)


@covers("cuFuncGetAttribute")
def get_attribute(runtime: Runtime, out: int, attribute: Int, kernel: Kernel) -> None:
    values = list(kernels.attributes_of(runtime, kernel).values())
    require(0 <= attribute < len(values))
    runtime.put(out, "i", values[attribute])


def _on_gpu(runtime: Runtime, function: int, gpu: int) -> Kernel:
    runtime.device.gpus.check(gpu)
    return kernel_at(runtime, function, gpu)


@covers("cuKernelGetAttribute")
def get_kernel_attribute(runtime: Runtime, out: int, attribute: Int, function: int, gpu: Int) -> None:
    get_attribute(runtime, out, attribute, _on_gpu(runtime, function, gpu))


@covers("cudaKernelSetAttributeForDevice")
def set_attribute_on(runtime: Runtime, function: int, attribute: Int, value: Int, gpu: Int) -> None:
    kernels.set_attribute(runtime, _on_gpu(runtime, function, gpu), attribute, value)


@covers("cuKernelSetAttribute")
def set_kernel_attribute(runtime: Runtime, attribute: Int, value: Int, function: int, gpu: Int) -> None:
    set_attribute_on(runtime, function, attribute, value, gpu)


@covers("cuKernelSetCacheConfig")
def set_kernel_preference(runtime: Runtime, function: int, _: Int, gpu: Int) -> None:
    _on_gpu(runtime, function, gpu)


@covers("cuFuncIsLoaded")
def is_loaded(runtime: Runtime, out: int, kernel: Kernel) -> None:
    runtime.put(out, "i", True)


@covers("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags")
def potential_block_size(
    runtime: Runtime, blocks: int, threads: int, kernel: Kernel, bytes_for: int, dynamic_bytes: int, most: Int
) -> None:
    """The largest block size that keeps the most threads resident. `bytes_for` is the program's callback."""
    require(most >= 0)
    lanes, limit = runtime.rules.lanes, kernels.most_threads(runtime, kernel)
    limit = min(most or limit, limit)
    resident = {}
    for size in (limit, *range((limit - 1) // lanes * lanes, 0, -lanes)):
        shared_bytes = runtime.process.call(bytes_for, size) if bytes_for else dynamic_bytes
        resident[size] = kernels.blocks_each(runtime, kernel, size, shared_bytes)
    best = max(resident, key=lambda size: size * resident[size])
    runtime.put(blocks, "i", resident[best] * runtime.rules.capacity.multiprocessors)
    runtime.put(threads, "i", best if resident[best] else 0)
