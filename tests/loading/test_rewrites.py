"""A race that no new line can mend gets a fix that reshapes the source, if that keeps its sense."""

import functools
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.patches import apply_changes
from tests.checker import support
from tests.support import slow

SOURCE = Path(__file__).with_name("reshaped.cu")
MENDED = {
    "on_one_line": ("= threadIdx.x; __syncthreads(); out[", list(range(63, -1, -1))),
    "between_commas": ("data[0] = 1, __threadfence(), data[32] = 1;", [1, 1]),
    "lock_on_one_line": ("int step = 1; *data = *data + step; __threadfence(); atomicExch(", [0]),
    "in_lockstep": ("{ auto other = s[t + 16]; __syncwarp(); s[t] += other; __syncwarp(); }", [224]),
    "under_a_guard": ("+  }\n+  __syncthreads();\n+  if (t < n) {\n", [t // 2 for t in range(40)] + [0]),
}
load = functools.cache(gs.load)


def check(path, kernel, count=64):
    launch = load(path)[kernel][(2, 1) if kernel in ("between_commas", "lock_on_one_line") else (1, 64)]
    return gs.check(launch, np.zeros(256, np.int32), np.zeros(256, np.int32), count)


@pytest.mark.parametrize(
    "kernel", ["on_one_line", *(pytest.param(each, marks=slow) for each in list(MENDED)[1:])]
)
def test_the_rewrite_mends_the_kernel_and_keeps_its_results(kernel, tmp_path):
    text, results = MENDED[kernel]
    (finding,) = check(SOURCE, kernel).findings
    assert finding.verified and not finding.caveat and text in finding.diff, finding
    mended = tmp_path / SOURCE.name
    mended.write_text("".join(apply_changes(SOURCE.read_text().splitlines(keepends=True), finding.changes)))
    report = check(mended, kernel, 40)
    assert report.ok and report.outputs[1][: len(results)].tolist() == results


@pytest.mark.parametrize("kernel", ["guard_that_changes", "guard_with_a_variable", "ragged_on_one_line"])
def test_a_rewrite_that_would_be_wrong_is_not_offered(kernel):
    (finding,) = check(SOURCE, kernel).findings
    assert not finding.verified and not finding.diff, finding


@pytest.mark.parametrize(("step", "is_split"), [("pass", True), ("i += 1", False)])
def test_a_guard_in_python_is_split_unless_its_test_would_change(tmp_path, step, is_split):
    body = f"""
        tile, t, i = gs.shared_array(64, gs.int32), gs.thread_id(), gs.global_id()
        if i < len(out):
            {step}
            tile[t] = data[t]
            out[i] = tile[t // 2]
        gs.sync_threads()
    """
    path = support.written(tmp_path, body, 2, 64)
    (finding,) = support.check(path).findings
    assert finding.verified == is_split, finding
    assert ("+    gs.sync_threads()\n+    if i < len(out):\n" in finding.diff) == is_split
