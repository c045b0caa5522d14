"""The vectorised form of a kernel gives the same results and the same errors."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.runtime.cpu import device


@pytest.fixture(autouse=True)
def vectorise_every_launch(monkeypatch):
    monkeypatch.setattr(device, "VECTOR_THREADS", 0)


@gs.kernel
def shifted(x, out, shift, limit):
    i = gs.global_id() + shift
    if limit > i:
        out[gs.global_id()] = x[i] + 1


def test_it_has_a_vectorised_form():
    plan, target = shifted[1, 1].plan(np.zeros(1), np.zeros(1), 0, 0), device.cpu_device().target
    assembly = target.vectorise(plan.call.variant.compilation(target.traits).program).assembly
    assert "addpd" in assembly or ".2d" in assembly


@pytest.mark.parametrize("limit", [-1, 0, 5, 68, 69, 70, 197, 300])
def test_a_guard_holds_in_every_thread(limit):
    x, out = np.arange(300.0), np.zeros(192)
    shifted[3, 64](x, out, 5, limit)
    np.testing.assert_array_equal(out, np.where(x[5:197] < limit, x[5:197] + 1, 0))


@pytest.mark.parametrize(
    ("size", "shift", "limit", "culprit"),
    [
        (191, 0, 999, "thread 63 of block 2"),
        (999, -1, 999, "thread 0 of block 0"),
        (999, 2**63 - 10, 0, "thread 10 of block 0"),
    ],
)
def test_an_index_out_of_range_at_either_end_of_a_row_is_caught(size, shift, limit, culprit):
    with pytest.raises(IndexError, match=culprit):
        shifted[3, 64](np.zeros(size), np.zeros(192), shift, limit)


def test_rows_of_a_matrix():
    @gs.kernel
    def transpose(x, out):
        row, column = gs.global_id(1), gs.global_id(0)
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = x[column, row]

    x, out = np.arange(70 * 9).reshape(70, 9), np.zeros((9, 70), np.int64)
    transpose[(3, 3), (32, 4)](x, out)
    np.testing.assert_array_equal(out, x.T)
