"""Break a correct pipeline in one place: the finding says what is missing, and its advice cures it.

A kernel's first line gives its launch, and `out[0]`. The verdicts are model-labelled, from the PTX ISA.
"""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.fixes import search
from gpusync.checker.patches import apply_changes
from tests.loading.conftest import nvcc  # noqa: F401
from tests.support import slow

FOLDER = Path(__file__).with_name("pipelines")


class Break(NamedTuple):
    kernel: str
    old: str
    new: str
    message: str
    advice: str
    """This is a verified fix's, unless it starts with `hint:` and asks for the change to be undone."""
    is_quick: bool = False


def bulk(text):
    return f'asm volatile("cp.async.bulk.{text};" ::: "memory");'


USE = "      sum += stage[s][threadIdx.x];\n"
FREE = "      proxy_fence();\n      __syncwarp();\n      if (threadIdx.x % 32 == 0) arrive(empty + s);\n"
BREAKS = {
    "count": Break("staged", "<STAGES - 2>", "<STAGES - 1>", "too few groups", "`STAGES - 2` in place", True),
    "no wait": Break("staged", "wait_for_copies<STAGES - 2>();", "", "no wait between", "wait_group 1`"),
    "no last wait": Break("staged", "wait_for_copies<0>();", "", "no wait between", "wait_group 0` before"),
    "no commit": Break(
        "staged", "commit();  // a group a round", "", "too few groups|no commit", "commit_group"
    ),
    "no barrier": Break("staged", "__syncthreads();  // before", "//", "no barrier", "`__syncthreads()`"),
    "no full wait": Break(
        "ring",
        "await(full + s, lap);",
        "",
        "before anybody has waited",
        "hint: wait on the mbarrier `full[0]` and its like",
    ),
    "no empty wait": Break(
        "ring",
        "await(empty + s, lap ^ 1);",
        "",
        "before anybody has waited",
        "hint: wait on the mbarrier `empty[0]` and its like",
    ),
    "full parity": Break("ring", "full + s, lap)", "full + s, lap ^ 1)", "wrong parity", "`lap` in place"),
    "empty parity": Break("ring", "s, lap ^ 1)", "s, lap)", "`empty", "`lap ^ 1` in place"),
    "same parity": Break(
        "ring",
        "full + s, lap)",
        "full + s, 0)",
        "before anybody has waited",
        "hint: flip the parity at ring.cu:26 after each wait",
    ),
    "few bytes": Break("ring", "s, 256)", "s, 128)", "128 bytes more than", "`256` in place of `128`"),
    "many bytes": Break("ring", "s, 256)", "s, 512)", "lacks 256 expected bytes", "`256` in place of `512`"),
    "no fence": Break(
        "ring", "proxy_fence();", "", "no proxy fence", "`fence.proxy.async.shared::cta` before"
    ),
    "no warp sync": Break("ring", "__syncwarp();", "", "no barrier", "`__syncwarp()`"),
    "no arrival": Break(
        "ring", "% 32 == 0) arrive", "== 0) arrive", "lacks 1 of its 2 arrivals", "hint: have every"
    ),
    "low count": Break(
        "ring",
        "threadIdx.x, 2)",
        "threadIdx.x, 1)",
        "before anybody has waited",
        "hint: make the count 2 at ring.cu:10",
    ),
    "early arrival": Break(
        "ring", USE + FREE, FREE + USE, "too soon", "hint: arrive at ring.cu:29 only after ring.cu:30"
    ),
    "no init barrier": Break("ring", "__syncthreads();", "", "no barrier|uninitialised", "`__syncthreads()`"),
    "no only wait": Break(
        "tiles", "await(&full, 0);", "", "no wait on the mbarrier", "a wait on `full` for parity 0"
    ),
    "barrier for a wait": Break(
        "tiles", "await(&full, 0);", "__syncthreads();", "no wait on the mbarrier", "a wait on `full`"
    ),
    "one waits": Break(
        "tiles", "await(", "if (threadIdx.x == 0) await(", "no barrier", "`__syncthreads()` before line 17"
    ),
    "one copy counted": Break("tiles", "512", "256", "count of bytes", "`512` in place of `256`"),
    "named count": Break(
        "tiles", "512", "sizeof tile[0]", "count of bytes", "hint: expect 512 bytes at tiles.cu:12"
    ),
    "only parity": Break("tiles", "full, 0)", "full, 1)", "wrong parity", "`0` in place of `1`"),
    "no global fence": Break("tiles", "proxy_fence();", "", "no proxy fence", "async.global` before line 10"),
    "no store fence": Break("stores", "proxy_fence();", "", "no proxy fence", "async.shared::cta` before"),
    "wrong fence": Break(
        "stores",
        "proxy_fence();",
        'asm volatile("fence.proxy.async.global;");',
        "no proxy fence",
        "async.shared::cta` before",
    ),
    "unfilled": Break("stores", "__syncthreads();  // filled", "", "no barrier", "`__syncthreads()`"),
    "unfilled, unfenced": Break(
        "stores",
        "proxy_fence();\n    __syncthreads();",
        "",
        "no barrier and no proxy fence",
        "cta` before line 10, and add `__syncthreads()`",
    ),
    "no read wait": Break(
        "stores", bulk("wait_group.read 0"), "", "no wait", "`cp.async.bulk.wait_group.read 0`"
    ),
    "not freed": Break("stores", "__syncthreads();  // free", "", "no barrier", "`__syncthreads()`"),
    "reads only": Break("stores", "wait_group 0", "wait_group.read 0", "for reads alone", "drop `.read`"),
    "no bulk commit": Break("stores", bulk("commit_group"), "", "no commit", "`cp.async.bulk.commit_group`"),
    "not started": Break(
        "exchange", "cluster_sync();  // started", "", "may not have started", "barrier.cluster"
    ),
    "not delivered": Break("exchange", "cluster_sync();  // delivered", "", "no barrier", "barrier.cluster"),
    "not finished": Break(
        "exchange", "cluster_sync();  // finished", "", "may have ended", "barrier.cluster"
    ),
    "arrival's scope": Break(
        "exchange", "arrive.release.cluster", "arrive", "too narrow", "arrive.release.cluster"
    ),
    "wait's scope": Break(
        "exchange", "acquire.cluster", "acquire.cta", "too narrow", "parity.acquire.cluster"
    ),
    "fence in the issuer": Break(
        "stores",
        "proxy_fence();\n    __syncthreads();  // filled\n    if (threadIdx.x == 0) {",
        "\n\n    if (threadIdx.x == 0) { proxy_fence();",
        "no barrier between",
        "`__syncthreads()`",
    ),
    "tile not freed": Break(
        "epilogue", "consumers_meet();  // free", "", "no barrier", "hint: or a named barrier"
    ),
    "tile not filled": Break(
        "epilogue", "consumers_meet();  // filled", "", "no barrier", "hint: or a named barrier"
    ),
    "never given back": Break(
        "epilogue",
        "arrive(empty + r % STAGES);",
        "",
        "lacks 64 of its 64 arrivals",
        "hint: arrives on the mbarrier `empty[0]`: have the threads that wait at epilogue.cu:28 arrive",
        True,
    ),
    "never counted": Break(
        "epilogue", "expect(full + r % STAGES, 4 * N);", "", "256 bytes more", "hint: count their bytes"
    ),
    "counted once": Break(
        "epilogue", "expect(", "if (r < STAGES) expect(", "256 bytes more", "hint: count their bytes"
    ),
    "lapped": Break(
        "epilogue",
        "await(empty + r % STAGES, r / STAGES % 2 ^ 1);",
        "",
        "before anybody has waited",
        "hint: wait on the mbarrier `empty[0]`",
    ),
    "lapped once": Break(
        "ring",
        "await(empty",
        "if (r != STAGES) await(empty",
        "before anybody has waited|free stage",
        "hint: the producer must wait for those arrivals",
    ),
    "wgmma count": Break("product", "aligned 1;", "aligned 2;", "too few groups", "`1` in place of `2`"),
    "no wgmma wait": Break(
        "product",
        'asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");',
        "",
        "no wait between a `wgmma`'s read",
        "wait_group.sync.aligned 1`",
    ),
    "no operand fence": Break(
        "product", "proxy_fence();  // for b", "", "no proxy fence", "async.shared::cta` before"
    ),
    "no operand wait": Break(
        "product",
        "await(full + r % STAGES, r / STAGES % 2);",
        "",
        "before anybody has waited",
        "hint: wait on the mbarrier `full[0]`",
    ),
    "no refill wait": Break(
        "product",
        "await(empty + r % STAGES, r / STAGES % 2 ^ 1);",
        "",
        "before anybody has waited",
        "hint: a producer waits for an empty stage",
    ),
}


def check(path, **options):
    launch = {
        key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", path.read_text().partition("\n")[0])
    }
    blocks = launch.get("cluster", 1)
    kernel = gs.load(path, arch="sm_90a" if "wgmma" in path.read_text() else "sm_90")["kernel"]
    arrays = np.arange(512, dtype=np.int32), np.zeros(128, np.int32)
    report = gs.check(kernel.configure(blocks, launch["block"], cluster=blocks), *arrays, **options)
    assert not report.ok or report.outputs[1][0] == launch["out0"]
    return report


def broken(folder, case):
    shutil.copy(FOLDER / "wrappers.cuh", folder)
    text = (FOLDER / f"{case.kernel}.cu").read_text()
    assert text.count(case.old) == 1
    (path := folder / f"{case.kernel}.cu").write_text(text.replace(case.old, case.new))
    return path


HINTS = {
    "count": "give the wait at staged.cu:14 a count of 1, and not 2",
    "no warp sync": "meet between ring.cu:28 and ring.cu:30, with `__syncwarp()`",
    "arrival's scope": "give the signal at exchange.cu:",
    "wait's scope": "give the wait at exchange.cu:",
    "tile not freed": "meet between epilogue.cu:33 and epilogue.cu:35",
    "tile not filled": "meet between epilogue.cu:36 and epilogue.cu:39",
    "fence in the issuer": "make the threads meet between stores.cu:9 and stores.cu:12",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "count" else slow) for name in HINTS]
)
def test_a_large_kernel_gets_the_same_advice_as_a_hint_with_no_trial(tmp_path, monkeypatch, name):
    monkeypatch.setattr(search, "LARGEST_PIPELINE", 0)
    monkeypatch.delattr(search.Repair, "attempt")
    (finding,) = check(broken(tmp_path, BREAKS[name])).findings
    assert not finding.verified and HINTS[name] in finding.fix, finding
    assert "fence" not in finding.fix


HANDOVER = """
#include <cuda/atomic>
#include <cuda_pipeline.h>
__global__ void kernel(int* in, int* out) {
  __shared__ int tile[64];
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(out[127]);
  for (int round = 0; round < in[1]; round++) {
    if (blockIdx.x == 0) {
      __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, 4);
      __pipeline_commit();
      __pipeline_wait_prior(0);
      out[threadIdx.x] = tile[threadIdx.x];
      if (threadIdx.x == 0) flag.store(1, cuda::memory_order_release);
    } else if (threadIdx.x == 0) {
      while (!flag.load(cuda::memory_order_acquire)) {}
      out[64] = out[63];
    }
  }
}
"""


@slow
def test_an_ordinary_race_in_a_large_kernel_with_copies_gets_a_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "LARGEST_PIPELINE", 0)
    (path := tmp_path / "handover.cu").write_text(HANDOVER)
    arrays = np.arange(64, dtype=np.int32), np.zeros(128, np.int32)
    (finding,) = gs.check(gs.load(path)["kernel"][2, 64], *arrays).findings
    assert finding.verified and "__syncthreads()" in finding.fix, finding


@slow
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.cu")), ids=lambda path: path.stem)
def test_a_correct_pipeline_is_clean_even_when_strict(path):
    report = check(path, strict=True)
    assert report.ok, report


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if case.is_quick else slow) for name, case in BREAKS.items()]
)
def test_a_broken_pipeline_gets_one_finding_and_advice_that_cures_it(tmp_path, name):
    case = BREAKS[name]
    report = check(broken(tmp_path, case))
    assert len(report.findings) == 1, report
    (finding,) = report.findings
    assert re.search(case.message, finding.message) and case.advice.removeprefix("hint: ") in finding.fix, (
        report
    )
    assert finding.verified != case.advice.startswith("hint: ") and not finding.caveat, report
    assert not re.search(r"\d{9}", str(finding).replace(str(tmp_path), "")), "an mbarrier's word is shown"
    if finding.verified:
        for file in {change.file for change in finding.changes}:
            own = [change for change in finding.changes if change.file == file]
            Path(file).write_text("".join(apply_changes(Path(file).read_text().splitlines(True), own)))
        mended = check(tmp_path / f"{case.kernel}.cu", strict=True)
        assert mended.ok, mended
