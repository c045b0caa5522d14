"""Triton's pipelined `tl.dot`, as `wgmma` and as `tcgen05`, gives the right product and no finding."""

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

triton = pytest.importorskip("triton", minversion="3.6")
tl = triton.language
pytestmark = [slow, pytest.mark.parametrize("target", ["sm_90", "sm_100"])]
M, N, K = 256, 64, 320


@triton.jit
def on_pointers(a, b, out, depth):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros((128, 64), tl.float32)
    for step in range(depth // 64):
        left = tl.load(a + rows * depth + step * 64 + columns)
        total = tl.dot(left, tl.load(b + (step * 64 + tl.arange(0, 64)[:, None]) * 64 + columns), total)
    tl.store(out + rows * 64 + columns, total)


@triton.jit
def on_descriptors(a, b, out, depth, SPECIALISES: tl.constexpr):
    row, total = tl.program_id(0) * 128, tl.zeros((128, 64), tl.float32)
    for step in tl.range(depth // 64, warp_specialize=SPECIALISES):
        total = tl.dot(a.load([row, step * 64]), b.load([step * 64, 0]), total)
    out.store([row, 0], total.to(tl.float16))


@triton.jit
def on_own_descriptors(a, b, out, depth, SPECIALISES: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [256, depth], [depth, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [depth, 64], [64, 1], [64, 64])
    on_descriptors(
        left, right, tl.make_tensor_descriptor(out, [256, 64], [64, 1], [128, 64]), depth, SPECIALISES
    )


def matrices():
    a, b = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float16) for shape in ((M, K), (K, N)))
    return a, b, np.zeros((M, N), np.float16)


def assert_right(report):
    a, b, _ = matrices()
    assert report.ok, report
    assert (report.outputs[2] == a.astype(np.float32) @ b).all()


def test_a_product_on_pointers(target):
    assert_right(gs.check(on_pointers[(2,)], *matrices(), K, num_stages=3, target=target))


def test_a_product_on_descriptors_from_the_host(target):
    maps = map(gs.tensor_map, matrices(), [(128, 64), (64, 64), (128, 64)])
    assert_right(gs.check(on_descriptors[(2,)], *maps, K, False, num_stages=3, target=target))


@pytest.mark.parametrize("specialises", [False, True], ids=["plain", "specialised"])
def test_a_product_on_descriptors_made_in_the_kernel(target, specialises):
    assert_right(gs.check(on_own_descriptors[(2,)], *matrices(), K, specialises, num_stages=3, target=target))
