"""Fixes to CUDA C++ mend the file when they are applied, and keep its results."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.patches import apply_changes
from tests.checker.support import arrays
from tests.support import needs_nvcc, slow

pytestmark = needs_nvcc

SOURCE = """\
__device__ void lock(int* word) {
  while (true) {
    if (atomicCAS(word, 0, 1) == 0) return;
  }
}
extern "C" __global__ void k(int* data, int* flags, int* out) {
  __shared__ int tile[128];
  int t = threadIdx.x;
  tile[t] = 1;
#ifdef NEVER
  __syncthreads();
#endif
#pragma unroll
  for (int s = 64; s > 0; s >>= 1) {
    if (t < s)
      tile[t] += tile[t + s];
  }
  if (t == 0) {
    lock(flags);
    out[0] = 2 * out[0] + tile[0];
    atomicExch(flags,
               0);
  }
}
"""
EARLY_FENCE = """\
extern "C" __global__ void k(int* data, int* flags, int* out) {
  __shared__ bool last;
  data[blockIdx.x * 64 + threadIdx.x] = 1;
  if (threadIdx.x == 0) __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicAdd(flags, 1) == gridDim.x - 1;
  __syncthreads();
  if (!last) return;
  __threadfence();
  for (int b = 0; b < gridDim.x; b++) out[threadIdx.x] += data[b * 64 + threadIdx.x];
}
"""
NESTED_GRID_BARRIER = """\
template <bool MANY> __device__ void count(int* data, int* flags, int* out, int rounds) {
  for (int row = 0; row < rounds; row++) {
    for (int round = row * rounds; round < (row + 1) * rounds; round++) {
      out[128 + blockIdx.x * 64 + threadIdx.x] = round;
      if constexpr (MANY) {
        atomicAdd(&data[round * 64 + threadIdx.x], 1);
        if (threadIdx.x == 0) {
          __threadfence();
          atomicAdd(flags, 1);
          while (atomicAdd(flags, 0) < (round + 1) * gridDim.x) {}
          __threadfence();
        }
        __syncthreads();
        out[blockIdx.x * 64 + threadIdx.x] += data[round * 64 + threadIdx.x];
      }
    }
  }
}
extern "C" __global__ void k(int* data, int* flags, int* out, int rounds) {
  count<true>(data, flags, out, rounds);
}
"""


def test_a_barrier_goes_between_two_accesses_under_one_condition_in_nested_loops(tmp_path):
    (path := tmp_path / "k.cu").write_text(NESTED_GRID_BARRIER)
    data, flags, out = np.zeros((3, 256), np.int32)
    [finding] = gs.check(gs.load(path)["k"][2, 64], data, flags, out, 2, schedules=4).findings
    assert (finding.fix, finding.verified) == ("add `__syncthreads()` before line 7", True), finding


def test_barriers_and_fences_go_where_cpp_can_take_them(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text(SOURCE)
    report = gs.check(gs.load(path)["k"][2, 128], *arrays())
    assert all(finding.verified for finding in report.findings), report
    assert "`tile[1]`" in report.findings[0].message
    changes = [change for finding in report.findings for change in finding.changes]
    path = tmp_path / "mended.cu"
    path.write_text("".join(apply_changes(SOURCE.splitlines(keepends=True), changes)))
    mended = gs.check(gs.load(path)["k"][2, 128], *arrays())
    assert mended.ok, f"{report}\n{mended}"
    assert mended.outputs[2][0] == 3 * 128


def test_one_new_fence_is_not_taken_for_part_of_the_statement_that_another_follows(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text(EARLY_FENCE)
    [finding] = gs.check(gs.load(path)["k"][4, 64], *arrays()).findings
    assert (finding.fix, finding.verified) == ("add `__threadfence()` before line 6", True)


@pytest.mark.parametrize(
    ("type_", "statement", "total"),
    [
        ("int", "for (int i = threadIdx.x; i < n; i += blockDim.x) out[0] += min(i, 1);", 127),
        pytest.param("float", "out[0] -= 2u;", -128, marks=slow),
        pytest.param("size_t", "out[0] -= 2u;", 2**64 - 128, marks=slow),
    ],
)
def test_an_update_that_is_made_atomic_compiles_and_keeps_its_sum(tmp_path, type_, statement, total):
    source = f'extern "C" __global__ void k({type_}* out, int n) {{\n  {statement}\n}}\n'
    out = np.zeros(1, {"int": np.int32, "float": np.float32}.get(type_, np.uint64))
    (tmp_path / "k.cu").write_text(source)
    [finding] = gs.check(gs.load(tmp_path / "k.cu")["k"][1, 64], out, 128).findings
    assert finding.verified
    (tmp_path / "mended.cu").write_text("".join(apply_changes(source.splitlines(True), finding.changes)))
    mended = gs.check(gs.load(tmp_path / "mended.cu")["k"][1, 64], out, 128)
    assert mended.ok, mended
    assert mended.outputs[0][0] == total


@pytest.mark.parametrize(
    "body", ["if (out[0] < 999) out[0] += 1;", "out[0] += 1;\n  data[threadIdx.x] = out[0];"]
)
def test_an_update_is_not_made_atomic_if_nvcc_has_merged_another_read_into_it(tmp_path, body):
    path = tmp_path / "k.cu"
    path.write_text(f'extern "C" __global__ void k(int* data, int* flags, int* out) {{\n  {body}\n}}\n')
    [finding] = gs.check(gs.load(path)["k"][1, 64], *arrays()).findings
    assert not finding.verified, finding
