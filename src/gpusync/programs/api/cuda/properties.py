"""The properties that each GPU reports, which are those of the largest GPU of its architecture."""

from __future__ import annotations

from typing import Any

from gpusync.checker.run.world.rules import Rules
from gpusync.loading.compilers.clang import is_amd
from gpusync.loading.compilers.nvcc import capability
from gpusync.programs.device.memory import GPU_BYTES

REGISTERS = 32
"""The registers that each thread is said to use. With so few, they never limit occupancy."""

_FEATURES = """canMapHostMemory canUseHostPointerForRegisteredMem computePreemptionSupported concurrentKernels
concurrentManagedAccess cooperativeLaunch deviceOverlap globalL1CacheSupported hostRegisterSupported
localL1CacheSupported managedMemory memoryPoolsSupported streamPrioritiesSupported unifiedAddressing"""
_FIELDS = {
    "MaxSharedMemoryPerBlock": "sharedMemPerBlock",
    "MaxSharedMemoryPerBlockOptin": "sharedMemPerBlockOptin",
    "MaxSharedMemoryPerMultiprocessor": "sharedMemPerMultiprocessor",
    "ReservedSharedMemoryPerBlock": "reservedSharedMemPerBlock",
    "TotalConstantMemory": "totalConstMem",
    "MaxPitch": "memPitch",
    "MaxRegistersPerBlock": "regsPerBlock",
    "MaxRegistersPerMultiprocessor": "regsPerMultiprocessor",
    "MaxBlocksPerMultiprocessor": "maxBlocksPerMultiProcessor",
    "ComputeCapabilityMajor": "major",
    "ComputeCapabilityMinor": "minor",
    "GlobalMemoryBusWidth": "memoryBusWidth",
    "MaxPersistingL2CacheSize": "persistingL2CacheMaxSize",
    "MaxAccessPolicyWindowSize": "accessPolicyMaxWindowSize",
    "PciBusId": "pciBusID",
    "GpuOverlap": "deviceOverlap",
}
"""The attributes whose fields in cudaDeviceProp have other names."""


def generation(gpu: str) -> int:
    """90 for sm_90a, and 94 for gfx942, whose last character is a stepping."""
    return int(gpu[3:-1]) if is_amd(gpu) else capability(gpu)


def properties(rules: Rules, gpu: int) -> dict[str, Any]:
    """By the names of cudaDeviceProp's fields. Features that are left out, such as textures, read as 0."""
    limits, capacity = rules.limits, rules.capacity
    major, minor = divmod(generation(rules.name), 10)
    return dict.fromkeys(_FEATURES.split(), 1) | {
        # Libraries look for the vendor in the name. A real chip's name would share their tuning caches.
        "name": f"{'AMD' if is_amd(rules.name) else 'NVIDIA'} {rules.name} (gpusync)".encode(),
        "uuid": bytes([gpu]),
        "pciBusID": gpu,
        "major": major,
        "minor": minor,
        "warpSize": rules.lanes,
        "maxThreadsPerBlock": limits.threads,
        "maxThreadsDim": limits.block,
        "maxGridSize": limits.grid,
        "clusterLaunch": int(limits.cluster > 1),
        "multiProcessorCount": capacity.multiprocessors,
        "maxThreadsPerMultiProcessor": capacity.threads,
        "maxBlocksPerMultiProcessor": capacity.blocks,
        "regsPerBlock": 1 << 16,
        "regsPerMultiprocessor": 1 << 16,
        "sharedMemPerBlock": limits.static_shared_bytes,
        "sharedMemPerBlockOptin": limits.shared_bytes,
        "sharedMemPerMultiprocessor": capacity.shared_bytes,
        "reservedSharedMemPerBlock": capacity.reserved_shared_bytes,
        "totalGlobalMem": GPU_BYTES,
        "totalConstMem": 1 << 16,
        "memPitch": (1 << 31) - 1,
        "textureAlignment": 512,
        "texturePitchAlignment": 32,
        # The rest decide no launch and no verdict, and are an H100's on every chip.
        "asyncEngineCount": 3,
        "l2CacheSize": 50 << 20,
        "persistingL2CacheMaxSize": 32_768_000,
        "accessPolicyMaxWindowSize": 128 << 20,
        "memoryBusWidth": 5120,
        "clockRate": 1_980_000,
        "memoryClockRate": 2_619_000,
        "singleToDoublePrecisionPerfRatio": 2,
    }


def attribute(known: dict[str, Any], name: str) -> int:
    """One of these properties, for a name such as cudaDevAttrWarpSize."""
    name = name.removeprefix("cudaDevAttr")
    if name[:-1] in ("MaxBlockDim", "MaxGridDim"):
        return int(known["maxThreadsDim" if "Block" in name else "maxGridSize"]["XYZ".index(name[-1])])
    return int(known.get(_FIELDS.get(name, name[0].lower() + name[1:]), 0))
