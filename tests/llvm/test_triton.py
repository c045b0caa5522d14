"""Triton's kernels, compiled for AMD's chips, give the right numbers and the right verdicts."""

import ml_dtypes
import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

triton = pytest.importorskip("triton", minversion="3.6")
tl = triton.language
RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))
OTHERS = [pytest.param(chip, marks=slow) for chip in ("gfx90a", "gfx950", "gfx1100", "gfx1201")]
on_each_chip = pytest.mark.parametrize("target", ["gfx942", *OTHERS])


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, is_inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + at, is_inside, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, tl.cumsum(powers / tl.sum(powers)), is_inside)


@triton.jit
def product(a, b, out, depth, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr):
    rows, columns, inner = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, STEP)
    total = tl.zeros((M, N), out.dtype.element_ty)
    for start in range(0, depth, STEP):
        left = tl.load(a + rows * depth + start + inner[None, :])
        right = tl.load(b + (start + inner[:, None]) * N + columns)
        total = tl.dot(left, right, total, out_dtype=out.dtype.element_ty)
    tl.store(out + rows * N + columns, total)


@triton.jit
def accumulate(x, out, lock, MEETS: tl.constexpr, ORDER: tl.constexpr, IS_RDNA: tl.constexpr = False):
    columns = tl.arange(0, 256)
    row = tl.load(x + tl.program_id(0) * 256 + columns)
    while tl.atomic_cas(lock, 0, 1, sem="acquire") == 1:
        pass
    if IS_RDNA:  # There, Triton 3.8 acquires only for the cache of the wave that takes the lock.
        tl.debug_barrier()
    tl.store(out + columns, tl.load(out + columns) + row)
    if MEETS:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=ORDER)


@triton.jit(debug=True)
def tally(keys, counts, shift):
    key = tl.load(keys + tl.arange(0, 256) + shift)
    tl.device_assert(key < 16, "a key is too large")
    tl.atomic_add(counts + key, tl.extra.libdevice.tanh(key * 100.0))


@pytest.mark.skipif(not triton.__version__.startswith("3.8"), reason="only Triton 3.8 has this fault")
def test_an_acquire_on_rdna_is_given_a_barrier():
    arrays = np.ones((4, 256), np.float32), np.zeros(256, np.float32), np.zeros(1, np.int32)
    (finding,) = gs.check(accumulate[(4,)], *arrays, MEETS=True, ORDER="release", target="gfx1100").findings
    assert finding.verified and "add `tl.debug_barrier()`" in finding.fix, finding


def outputs(launch, *args, **keywords):
    report = gs.check(launch, *args, **keywords)
    assert report.ok, report
    return report.outputs


@on_each_chip
def test_reductions_and_scans(target):
    x = np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32)
    out = outputs(softmax[(2,)], x, np.zeros_like(x), 500, 512, target=target)[1]
    np.testing.assert_allclose(out, (np.exp(x) / np.exp(x).sum(1, keepdims=True)).cumsum(1), 1e-5)


@on_each_chip
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (np.float16, (64, 64)),
        *(
            pytest.param(each, (32, 16), marks=slow)
            for each in (np.float16, ml_dtypes.bfloat16, np.float32, np.int8)
        ),
        *(pytest.param(each, (64, 64), marks=slow) for each in (np.int8, ml_dtypes.float8_e5m2)),
        pytest.param(np.float16, (4, 64), marks=slow),
    ],
)
def test_matrix_products(target, dtype, shape):
    draw = np.random.default_rng(0)
    a, b = (draw.integers(-4, 5, each) for each in ((shape[0], 128), (128, shape[1])))
    out = np.zeros(shape, np.int32 if dtype is np.int8 else np.float32)
    given = a.astype(dtype), b.astype(dtype), out, 128, *shape, 64
    assert (outputs(product[(1,)], *given, target=target)[2] == a @ b).all()


@on_each_chip
def test_a_lock_needs_its_release(target):
    given = np.ones((3, 256), np.float32), np.zeros(256, np.float32), np.zeros(1, np.int32)
    assert (outputs(accumulate[(3,)], *given, True, "release", target[3] == "1", target=target)[1] == 3).all()
    report = gs.check(accumulate[(3,)], *given, True, "relaxed", target[3] == "1", target=target)
    assert [each.kind for each in report.findings] == ["race"]
    assert 'sem="release"' in str(report) and f"on {target}" in str(report)


@slow
@pytest.mark.skipif(RELEASE >= (3, 9), reason="Triton puts a barrier before a release by itself")
def test_a_lock_needs_the_barrier_before_its_release():
    given = np.ones((3, 256), np.float32), np.zeros(256, np.float32), np.zeros(1, np.int32)
    assert "tl.debug_barrier()" in str(gs.check(accumulate[(3,)], *given, False, "release", target="gfx942"))


def test_assertions_and_negative_indices_are_found():
    keys, counts = np.arange(256, dtype=np.int32) % 16, np.zeros(16, np.float32)
    assert outputs(tally[(1,)], keys, counts, 0, target="gfx942")[1].tolist() == [0] + [16] * 15
    assert "a key is too large" in str(gs.check(tally[(1,)], keys + 1, counts, 0, target="gfx942"))
    assert "error[bounds]" in str(gs.check(tally[(1,)], keys, counts, -16, target="gfx942"))


def test_tritons_own_launch_is_checked_for_the_target_and_takes_effect():
    keys, counts = np.arange(256, dtype=np.int32) % 16, np.zeros(16, np.float32)
    with gs.checking(target="gfx1100") as checks:
        tally[(1,)](keys, counts, 0)
    assert "on gfx1100" in str(checks.report) and counts.sum() == 240
