"""Register a program's device code, launch its kernels, and answer queries about them."""

from __future__ import annotations

import math
import re
import struct
from typing import NamedTuple

import numpy as np

from gpusync.loading.compilers.nvcc import capability
from gpusync.programs.api.cuda.properties import REGISTERS, generation
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers, kernel_at
from gpusync.programs.device.code.modules import Kernel
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking, Launch, Wait
from gpusync.programs.errors import Error, NotModelled, Refused, require
from gpusync.programs.process.glue import LINKED_BINARY
from gpusync.runtime.device import ClusterError, Geometry, LaunchError, Sizes
from gpusync.runtime.launch.refusals import check_geometry

_CONFIGURATION = "6I3QI"
"""cudaLaunchConfig_t: the grid, the block, the shared bytes, the stream, the attributes and their count."""
_DRIVER_CONFIGURATION = "7I2QI"
"""CUlaunchConfig has the same fields."""
_ATTRIBUTE = struct.Struct("i4x3I52x")
_HINTS = re.compile(r"Ignore|AccessPolicyWindow|\w+Policy|Priority|MemSync\w+|\w*Prefer\w+|Nvlink\w+")
"""The attributes of a launch that change no result."""
_NON_PORTABLE_CLUSTER = 16


class Configuration(NamedTuple):
    geometry: Geometry
    stream: Stream
    is_dependent: bool = False
    """Whether it is a programmatic dependent launch."""


@covers("__cudaRegisterFatBinary")
def register_binary(runtime: Runtime, wrapper: int) -> int:
    runtime.modules.add(wrapper, is_relocatable=False)
    return len(runtime.modules.units)


@covers(LINKED_BINARY)
def register_linked_binary(runtime: Runtime, callback: int, wrapper: int) -> int:
    runtime.modules.add(wrapper, is_relocatable=True)
    return len(runtime.modules.units)


@covers("__cudaRegisterManagedVar")
def register_managed(runtime: Runtime, handle: int, pointer: int, _: int, name: int) -> None:
    runtime.modules.add_managed(pointer, *runtime.modules.named(handle, name))


@covers("__cudaInitModule")
def initialise_module(runtime: Runtime) -> int:
    runtime.modules.place_managed()
    return True


@covers("__cudaRegisterFatBinaryEnd")
def finish_binary(runtime: Runtime) -> None:
    pass


@covers("__cudaUnregisterFatBinary")
def unregister_binary(runtime: Runtime) -> Blocking[None]:
    """The program is exiting. Work that it has not waited for still runs, so that it is checked."""
    yield Wait(runtime.device.streams.everything(runtime.device.gpus.numbers), orders=False)


@covers("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol cuKernelGetFunction")
def get_kernel(runtime: Runtime, out: int, function: int) -> None:
    runtime.put(out, "Q", function)


@covers("__cudaPushCallConfiguration")
def push_configuration(runtime: Runtime) -> None:
    runtime.thread.configurations.append(runtime.request)


@covers("__cudaPopCallConfiguration")
def pop_configuration(runtime: Runtime, grid: int, block: int, shared_bytes: int, stream: int) -> None:
    require(runtime.thread.configurations, Error.MISSING_CONFIGURATION)
    pushed = runtime.thread.launching = runtime.thread.configurations.pop()
    words = struct.pack("6Q", *pushed.words[:6])
    for address, start, size in ((grid, 0, 12), (block, 16, 12), (shared_bytes, 32, 8), (stream, 40, 8)):
        runtime.process.write(address, words[start : start + size])


@covers("cudaLaunchKernel __cudaLaunchKernel cudaLaunchCooperativeKernel")
def launch_kernel(
    runtime: Runtime,
    kernel: Kernel,
    grid: Sizes,
    block: Sizes,
    arguments: int,
    shared_bytes: int,
    stream: Stream,
) -> None:
    cooperative = "Cooperative" in runtime.request.function
    geometry = Geometry(grid, block, shared_bytes, cooperative=cooperative)
    issue_launch(runtime, kernel, Configuration(geometry, stream), arguments)


def configured(runtime: Runtime, configuration: int) -> Configuration:
    layout = _DRIVER_CONFIGURATION if runtime.is_driver_call else _CONFIGURATION
    *sizes, shared_bytes, stream, attributes, count = runtime.process.unpack(layout, configuration)
    geometry = Geometry(tuple(sizes[:3]), tuple(sizes[3:]), shared_bytes)
    is_dependent = False
    for number, x, y, z in _ATTRIBUTE.iter_unpack(runtime.process.read(attributes, count * _ATTRIBUTE.size)):
        name = runtime.header.name("cudaLaunchAttributeID", number).removeprefix("cudaLaunchAttribute")
        if name == "Cooperative":
            geometry = geometry._replace(cooperative=bool(x))
        elif name == "ClusterDimension":
            geometry = geometry._replace(cluster=(x, y, z))
        elif name == "ProgrammaticStreamSerialization":
            is_dependent = bool(x)
        elif not _HINTS.fullmatch(name):
            attribute = runtime.spelled(f"cudaLaunchAttribute{name or number}")
            raise NotModelled(f"the program launches with {attribute}, which is not covered")
    return Configuration(geometry, runtime.stream(stream), is_dependent)


@covers("cudaLaunchKernelExC")
def launch_configured(runtime: Runtime, configuration: int, kernel: Kernel, arguments: int) -> None:
    issue_launch(runtime, kernel, configured(runtime, configuration), arguments)


def issue_launch(
    runtime: Runtime, kernel: Kernel, configuration: Configuration, arguments: int | bytes
) -> None:
    geometry, stream, is_dependent = configuration
    # Programming guide, "Programmatic Dependent Launch": overlap takes compute capability 9.0.
    may_overlap = is_dependent and capability(runtime.rules.name) >= 90
    with runtime.device.captures.issuing(stream):
        launch = planned_launch(runtime, kernel, geometry, arguments)
        runtime.device.launch(stream, launch, runtime.request, may_overlap)


def planned_launch(runtime: Runtime, kernel: Kernel, geometry: Geometry, arguments: int | bytes) -> Launch:
    """`arguments` is the address of an array of pointers to the arguments, or their packed bytes."""
    runtime.modules.place_managed()
    return Launch(kernel, _accepted(runtime, kernel, geometry), _parameters(runtime, kernel, arguments))


def _accepted(runtime: Runtime, kernel: Kernel, geometry: Geometry) -> Geometry:
    limits = runtime.rules.limits
    if kernel.allows_large_clusters and limits.cluster > 1:
        limits = limits._replace(cluster=_NON_PORTABLE_CLUSTER)
    require(all(geometry.grid + geometry.block + geometry.cluster), reason="one of its sizes is 0")
    asked, allowed = geometry.shared_bytes, kernel.most_dynamic_bytes
    require(asked <= allowed, reason=f"{asked} bytes of dynamic shared memory exceed the kernel's {allowed}")
    try:
        geometry = kernel.fit(geometry)
        check_geometry(geometry, limits, kernel.shared_bytes, "the device")
    except ClusterError as error:
        raise Refused(Error.INVALID_CLUSTER, str(error)) from None
    except LaunchError as error:
        raise Refused(Error.INVALID_VALUE, str(error)) from None
    if geometry.cooperative:
        most = _resident(runtime, kernel, geometry)
        require(geometry.blocks <= most, Error.COOPERATIVE_TOO_LARGE, f"only {most} blocks can run at once")
    return geometry


def _parameters(runtime: Runtime, kernel: Kernel, arguments: int | bytes) -> bytes:
    slots, packed = kernel.signature.parameters, bytearray(kernel.signature.size)
    if isinstance(arguments, bytes):
        packed[: len(arguments)] = arguments[: len(packed)]
    else:
        for slot, address in zip(slots, runtime.process.unpack(f"{len(slots)}Q", arguments), strict=True):
            packed[slot.offset : slot.offset + slot.size] = runtime.process.read(address, slot.size)
    if runtime.memory.registered:
        words = np.frombuffer(packed, np.uint64, len(packed) // 8)
        words[:] = [runtime.memory.on_device(word) for word in words.tolist()]
    return bytes(packed)


def most_threads(runtime: Runtime, kernel: Kernel) -> int:
    signature = kernel.signature
    return signature.most_threads or math.prod(signature.block or [runtime.rules.limits.threads])


def blocks_each(runtime: Runtime, kernel: Kernel, threads: int, dynamic_bytes: int) -> int:
    require(threads > 0)
    if threads > most_threads(runtime, kernel) or dynamic_bytes > kernel.most_dynamic_bytes:
        return 0
    return runtime.rules.blocks_per_multiprocessor(threads, kernel.shared_bytes + dynamic_bytes)


def _resident(runtime: Runtime, kernel: Kernel, geometry: Geometry) -> int:
    each = blocks_each(runtime, kernel, geometry.threads, geometry.shared_bytes)
    return each * runtime.rules.capacity.multiprocessors


@covers(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor "
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags cuOccupancyMaxActiveBlocksPerMultiprocessor "
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
)
def active_blocks(runtime: Runtime, out: int, kernel: Kernel, threads: Int, dynamic_bytes: int) -> None:
    runtime.put(out, "i", blocks_each(runtime, kernel, threads, dynamic_bytes))


@covers("cudaOccupancyAvailableDynamicSMemPerBlock cuOccupancyAvailableDynamicSMemPerBlock")
def available_shared_bytes(runtime: Runtime, out: int, kernel: Kernel, blocks: Int) -> None:
    require(blocks > 0)
    share = runtime.rules.shared_bytes_each(blocks) - kernel.shared_bytes
    runtime.put(out, "Q", max(0, min(share, kernel.most_dynamic_bytes)))


@covers("cudaOccupancyMaxActiveClusters cuOccupancyMaxActiveClusters")
def active_clusters(runtime: Runtime, out: int, kernel: Kernel, configuration: int) -> None:
    geometry = configured(runtime, configuration).geometry
    blocks = math.prod(kernel.signature.cluster or geometry.cluster)
    require(blocks)
    runtime.put(out, "i", _resident(runtime, kernel, geometry) // blocks)


@covers("cudaOccupancyMaxPotentialClusterSize cuOccupancyMaxPotentialClusterSize")
def potential_cluster_size(runtime: Runtime, out: int, kernel: Kernel) -> None:
    runtime.put(out, "i", math.prod(kernel.signature.cluster or [runtime.rules.limits.cluster]))


def attributes_of(runtime: Runtime, kernel: Kernel) -> dict[str, int]:
    """By the names of cudaFuncAttributes' fields, in the order of CUfunction_attribute."""
    cluster = kernel.signature.cluster or (0, 0, 0)
    return {
        "maxThreadsPerBlock": most_threads(runtime, kernel),
        "sharedSizeBytes": kernel.shared_bytes,
        "constSizeBytes": 0,
        "localSizeBytes": 0,
        "numRegs": REGISTERS,
        "ptxVersion": generation(kernel.module.target),
        "binaryVersion": generation(runtime.rules.name),
        "cacheModeCA": 0,
        "maxDynamicSharedSizeBytes": kernel.most_dynamic_bytes,
        "preferredShmemCarveout": kernel.carveout,
        "clusterDimMustBeSet": 0,
        "requiredClusterWidth": cluster[0],
        "requiredClusterHeight": cluster[1],
        "requiredClusterDepth": cluster[2],
        "nonPortableClusterSizeAllowed": kernel.allows_large_clusters,
        "clusterSchedulingPolicyPreference": 0,
    }


@covers("cudaFuncGetAttributes")
def get_attributes(runtime: Runtime, out: int, kernel: Kernel) -> None:
    runtime.memory.write(out, runtime.header.packed("cudaFuncAttributes", attributes_of(runtime, kernel)))


@covers("cudaFuncGetName cuFuncGetName cuKernelGetName")
def get_name(runtime: Runtime, out: int, function: int) -> None:
    runtime.put(out, "Q", runtime.process.constant(kernel_at(runtime, function, 0).symbol))


@covers("cudaFuncGetParamInfo cuFuncGetParamInfo cuKernelGetParamInfo")
def get_parameter(runtime: Runtime, function: int, number: int, offset: int, size: int) -> None:
    slots = kernel_at(runtime, function, 0).signature.parameters
    require(number < len(slots))
    runtime.put(offset, "Q", slots[number].offset)
    runtime.put_optional(size, "Q", slots[number].size)


@covers("cudaFuncSetAttribute cuFuncSetAttribute")
def set_attribute(runtime: Runtime, kernel: Kernel, attribute: Int, value: Int) -> None:
    name = runtime.header.name("cudaFuncAttribute", attribute)
    require(name)
    if "RequiredCluster" in name:
        raise NotModelled(f"the program sets {name}, which is not covered")
    if name == "cudaFuncAttributeMaxDynamicSharedMemorySize":
        require(0 <= value <= runtime.rules.limits.shared_bytes - kernel.shared_bytes)
        kernel.dynamic_limit = value
    elif name == "cudaFuncAttributePreferredSharedMemoryCarveout":
        kernel.carveout = value
    elif name == "cudaFuncAttributeNonPortableClusterSizeAllowed":
        kernel.allows_large_clusters = bool(value)


@covers(
    "cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig cuFuncSetCacheConfig cuFuncSetSharedMemConfig "
    "cuFuncLoad"
)
def set_preference(runtime: Runtime, function: int) -> None:
    kernel_at(runtime, function)
