"""Which kernels are also checked as clang optimises them, and what happens if that cannot be done."""

import sys

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.patches import apply_changes
from gpusync.loading.clang_source import ClangSource
from tests.programs.test_agents import runner
from tests.support import slow

SOURCE = """#include <hip/hip_runtime.h>
__global__ void histogram(int* words) {
  for (int i = threadIdx.x; i < 16; i += blockDim.x) atomicAdd(words + i % 4, 1);
}
__global__ void maximum(int* words) {
  for (int seen = 0, old; (old = atomicCAS(words, seen, max(seen, int(threadIdx.x)))) != seen;) seen = old;
}
__global__ void lock(int* words) {
  bool is_done = false;
  while (!is_done) {
    if (atomicCAS(words, 0, 1) == 0) {
      words[1] += 1;
      atomicExch(words, 0);
      is_done = true;
    }
  }
}
__global__ void wait(int* words) {
  if (threadIdx.x == 0) atomicExch(words, 1);
  __syncwarp();
  if (threadIdx.x == 1)
    while (!atomicAdd(words, 0)) {}
#ifdef UNKNOWN
  int ones = 0;
  for (int i = 0; i < 3; i++) ones += 1;
  if (__builtin_constant_p(ones)) asm volatile("s_wakeup");
#endif
}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "kernels.hip").write_text(SOURCE)
    return tmp_path / "kernels.hip"


def check(module, kernel, threads=4):
    return gs.check(module[kernel][1, threads], np.zeros(4, np.int32), schedules=4)


def test_a_kernel_in_which_no_lane_can_wait_for_another_is_compiled_once(path, monkeypatch):
    module = gs.load(path)
    monkeypatch.delattr(ClangSource, "again")
    assert check(module, "histogram").ok and check(module, "maximum").ok
    assert check(module, "lock", threads=1).ok


def test_the_check_is_inconclusive_once_the_source_has_changed(path):
    module = gs.load(path)
    path.write_text(SOURCE + "\n")
    report = check(module, "wait")
    assert report.inconclusive and not report.findings
    assert "optimised code" in report.launches[0].limit and "has changed" in report.launches[0].limit


@slow
def test_the_check_is_inconclusive_if_only_the_optimised_code_is_not_modelled(path):
    assert check(gs.load(path), "wait").ok
    report = check(gs.load(path, defines=["UNKNOWN"]), "wait")
    assert "optimised code" in report.launches[0].limit and "s_wakeup" in report.launches[0].limit


@slow
def test_the_cure_for_the_hang_goes_with_the_fix_for_a_race(path):
    race, hang = check(gs.load(path), "lock").findings
    assert (race.kind, hang.kind) == ("race", "hang") and race.verified and hang.verified
    lines = apply_changes(SOURCE.splitlines(keepends=True), [*race.changes, *hang.changes])
    path.write_text("".join(lines))
    report = check(gs.load(path), "lock")
    assert report.ok and report.outputs[0][1] == 4


MAIN = """int main(int count, char**) {
  int* words;
  hipStream_t other;
  if (hipMalloc(&words, 64) || hipMemset(words, 0, 64) || hipDeviceSynchronize()) return 1;
  if (hipStreamCreateWithFlags(&other, hipStreamNonBlocking)) return 1;
  if (count > 1) histogram<<<1, 4, 0, other>>>(words + 8);
  lock<<<1, 4>>>(words);
  if (count > 1) histogram<<<1, 4, 0, other>>>(words + 8);
  return hipDeviceSynchronize();
}
"""


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="programs run on Linux")
def test_a_programs_launch_is_checked_optimised_alone_and_beside_other_work(path):
    fenced = SOURCE.replace("words[1] += 1;", "__threadfence(); words[1] += 1; __threadfence();")
    path.write_text(fenced + MAIN)
    run = runner(path.parent, path)
    for report in (run(), run("overlapping")):
        (finding,) = report.findings
        assert finding.message.startswith("once optimised") and finding.verified, report
