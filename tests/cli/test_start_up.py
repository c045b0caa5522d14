"""A repeated command compiles nothing, imports only what it needs, and gives what the first one gave."""

import os
import subprocess
import sys

import pytest

import gpusync as gs
from gpusync import cache
from tests.support import NVCC

PROGRAM = """
#include <cstdio>
__device__ int table[4] = {1, 2, 3, 4};
__device__ int* last = table + 3;
__global__ void add(int* out) { atomicAdd(table + threadIdx.x % 4, 1); }
__global__ void take(int* out) { out[threadIdx.x] = table[threadIdx.x] + *last; }
int main() {
  int *out, got[4];
  cudaMalloc(&out, 16);
  add<<<1, 32>>>(out), take<<<1, 4>>>(out);
  cudaMemcpy(got, out, 16, cudaMemcpyDeviceToHost);
  printf("%d %d\\n", got[0], got[3]);
}
"""
NEEDLESS = """
lark pydantic rich gpusync.checker.fixes gpusync.checker.tuning gpusync.checker.report.wording
gpusync.checker.run.instrumenting.instrument gpusync.checker.engine.schedule gpusync.frontends.ptx.translation
gpusync.frontends.llvm.translation gpusync.frontends.python.compiler gpusync.library
gpusync.programs.process.glue.entries gpusync.programs.api.hip gpusync.targets.nvptx.emitter
""".split()


@pytest.mark.skipif(sys.platform != "linux", reason="whole programs run only on Linux")
def test_a_second_run_is_all_from_the_cache(tmp_path):
    if not NVCC:
        pytest.skip("needs nvcc")
    if not cache._package_digest():
        pytest.skip("the package has only just changed, so nothing is cached")
    (source := tmp_path / "app.cu").write_text(PROGRAM)
    command = [sys.executable, "-X", "importtime", "-m", "gpusync", "run", str(source)]
    environment = os.environ | {"PYTHONPATH": str(cache.PACKAGE.parent)}
    first, second = (subprocess.run(command, env=environment, capture_output=True, text=True) for _ in "12")
    assert (first.returncode, first.stdout) == (second.returncode, second.stdout) == (0, "21 24\n")
    imported = [line.rpartition("|")[2].strip() for line in second.stderr.splitlines()]
    assert not set(imported).intersection(NEEDLESS)
    before_the_program_starts = imported[: imported.index("gpusync.programs.runner")]
    assert not {"numpy", "llvmlite.binding"}.intersection(before_the_program_starts)


def test_every_public_name_loads():
    assert all(getattr(gs, name) is not None for name in gs.__all__)
    assert set(gs._homes()) == set(gs.__all__)
