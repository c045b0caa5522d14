"""An option of `gs.check` never swallows a kernel's own keyword of that name."""

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow


@gs.kernel
def fill(out, target, seed=0, strict=0):
    out[0] = target + seed + strict


def out():
    return np.zeros(1, np.int32)


def test_a_parameter_that_is_left_gets_the_keyword():
    report = gs.check(fill[1, 1], out(), target=100, seed=20, strict=1)
    assert report.outputs[0][0] == 121
    assert "on sm_90, seed 0" in str(report)
    assert [note.split("`")[1] for note in report.notes] == ["target", "seed", "strict"]


def test_an_argument_by_position_leaves_the_keyword_to_the_check():
    report = gs.check(fill[1, 1], out(), 100, 20, 0, target="sm_80", seed=3, strict=True)
    assert report.outputs[0][0] == 120 and not report.notes
    assert "on sm_80, strict, seed 3" in str(report)


def test_tuning_says_where_the_keyword_went():
    with pytest.warns(UserWarning, match="`seed` went to the kernel"):
        assert gs.tune(fill[1, 1], out(), 100, seed=20).report.ok


@slow
def test_a_cuda_kernel(tmp_path):
    (tmp_path / "fill.cu").write_text("__global__ void fill(int* out, int seed) { *out = seed; }\n")
    assert gs.check(gs.load(tmp_path / "fill.cu")["fill"][1, 1], out(), seed=7).outputs[0][0] == 7


def test_a_triton_kernel():
    triton = pytest.importorskip("triton", minversion="3.6")
    import triton.language as tl

    @triton.jit
    def fill(a, seed=0):
        tl.store(a, seed)

    assert gs.check(fill[(1,)], out(), seed=7).outputs[0][0] == 7
