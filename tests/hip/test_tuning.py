"""`tune` weakens HIP's atomics in their own spelling, and leaves a barrier the fences that it needs."""

import numpy as np

import gpusync as gs
from gpusync.checker.patches import apply_changes
from tests.support import slow

SOURCE = """#include <hip/hip_runtime.h>
__global__ void send(int* data, int* flag) {
  if (blockIdx.x == 0) {
    data[0] = 42;
    __hip_atomic_store(flag, 1, __ATOMIC_SEQ_CST, __HIP_MEMORY_SCOPE_SYSTEM);
  } else {
    while (!__scoped_atomic_load_n(flag, __ATOMIC_SEQ_CST, __MEMORY_SCOPE_SYSTEM)) {}
    atomicAdd_system(flag + 1, data[0]);
  }
}
__global__ void meet(int* data, int* flag) {
  data[blockIdx.x * 128 + threadIdx.x] = 1;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  __builtin_amdgcn_s_barrier();
  __threadfence();
  atomicAdd(flag, data[blockIdx.x * 128 + 127 - threadIdx.x]);
}
"""


@slow
def test_the_tuned_source_is_weaker_and_still_clean(tmp_path):
    path = tmp_path / "kernels.hip"
    path.write_text(SOURCE)
    launches = {"send": (2, 1), "meet": (2, 128)}
    arrays, module = np.zeros((2, 512), np.int32), gs.load(path)
    tunings = [gs.tune(module[name][size], *arrays, schedules=3) for name, size in launches.items()]
    changes = [change for tuning in tunings for change in tuning.changes]
    path.write_text(tuned := "".join(apply_changes(SOURCE.splitlines(keepends=True), changes)))
    assert "(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT)" in tuned
    assert "(flag, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)" in tuned and "_system" not in tuned
    assert '(__ATOMIC_ACQ_REL, "workgroup")' in tuned and "__threadfence_block()" in tuned
    module = gs.load(path)
    assert all(gs.check(module[name][size], *arrays, schedules=3) for name, size in launches.items())
