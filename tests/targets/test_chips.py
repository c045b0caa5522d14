"""The table of NVIDIA's chips, against NVIDIA's own headers."""

import itertools
import subprocess
from pathlib import Path

import pytest

from gpusync.checker.run.world.rules import rules_for
from gpusync.programs.api.cuda.properties import properties
from gpusync.targets.nvptx.chips import CHIPS

FIELDS = {
    "maxThreadsPerBlock": "max_threads_per_block",
    "maxThreadsPerMultiProcessor": "max_threads_per_multiprocessor",
    "maxBlocksPerMultiProcessor": "max_blocks_per_multiprocessor",
    "regsPerBlock": "max_registers_per_block",
    "regsPerMultiprocessor": "max_registers_per_multiprocessor",
    "sharedMemPerBlock": "max_shared_memory_per_block",
    "sharedMemPerBlockOptin": "max_shared_memory_per_block_optin",
    "sharedMemPerMultiprocessor": "max_shared_memory_per_multiprocessor",
    "reservedSharedMemPerBlock": "reserved_shared_memory_per_block",
    "totalConstMem": "total_constant_memory",
    "warpSize": "warp_size",
    "clusterLaunch": "cluster_supported",
}
BLOCKS = list(itertools.product((32, 65, 512, 1024), (0, 4353, 7 << 10, 33_000, 64 << 10)))
PROGRAM = """
#include <cstdio>
#include <cuda/__device/arch_traits.h>
#include <cuda_occupancy.h>

extern "C" const char* cudaGetErrorString(cudaError_t) { return ""; }

int resident(const cuda::arch_traits_t& chip, int threads, int shared) {
    cudaOccDeviceProp gpu;
    gpu.computeMajor = chip.compute_capability_major, gpu.computeMinor = chip.compute_capability_minor;
    gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = chip.max_threads_per_multiprocessor;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536, gpu.warpSize = 32, gpu.numSms = 1;
    gpu.sharedMemPerBlock = chip.max_shared_memory_per_block;
    gpu.sharedMemPerMultiprocessor = chip.max_shared_memory_per_multiprocessor;
    gpu.sharedMemPerBlockOptin = chip.max_shared_memory_per_block_optin;
    gpu.reservedSharedMemPerBlock = chip.reserved_shared_memory_per_block;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024, kernel.numRegs = 16;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared;
    cudaOccDeviceState state;
    cudaOccResult result;
    bool failed = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared);
    return failed ? -1 : result.activeBlocksPerMultiprocessor;
}

int main() {
    for (int number : {NUMBERS}) {
        auto chip = cuda::arch_traits_for(cuda::compute_capability{number});
        for (int value : {VALUES}) printf("%d ", value);
        puts("");
    }
}
"""


def test_the_properties_and_the_occupancy_are_nvidias(tmp_path):
    wheels = pytest.importorskip("nvidia").__path__
    folders = (each for wheel in wheels for each in Path(wheel).glob("cu*/include"))
    include = next((each for each in folders if (each / "cccl/cuda/__device/arch_id.h").exists()), None)
    if not include:
        pytest.skip("needs the headers of the nvcc extra")
    values = [f"int(chip.{field})" for field in FIELDS.values()]
    values += [f"resident(chip, {threads}, {shared})" for threads, shared in BLOCKS]
    numbers = ", ".join(str(chip.number) for chip in CHIPS)
    source, program = tmp_path / "ask.cpp", tmp_path / "ask"
    source.write_text(PROGRAM.replace("NUMBERS", numbers).replace("VALUES", ", ".join(values)))
    flags = f"-I{include}", f"-I{include / 'cccl'}"
    subprocess.run(["g++", *flags, source, "-o", program], check=True)
    rows = subprocess.check_output([program], text=True).splitlines()
    theirs = {chip.name: list(map(int, row.split())) for chip, row in zip(CHIPS, rows, strict=True)}
    ours = {
        rules.name: [properties(rules, 0)[field] for field in FIELDS]
        + [rules.blocks_per_multiprocessor(*block) for block in BLOCKS]
        for rules in map(rules_for, theirs)
    }
    assert ours == theirs
