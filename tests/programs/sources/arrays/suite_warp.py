"""A user's tests on NVIDIA Warp. Each with `race` or `bounds` in its id has that fault, and a clean twin."""

import numpy as np
import pytest
import warp as wp

both = pytest.mark.parametrize("is_right", [True, False], ids=["clean", "race"])


@wp.kernel
def total(x: wp.array(dtype=float), out: wp.array(dtype=float), is_atomic: bool):
    if is_atomic:
        wp.atomic_add(out, 0, x[wp.tid()])
    else:
        out[0] = out[0] + x[wp.tid()]


@wp.kernel
def double(x: wp.array(dtype=float), out: wp.array(dtype=float)):
    out[wp.tid()] = 2.0 * x[wp.tid()]


@wp.kernel
def square(x: wp.array2d(dtype=float), out: wp.array2d(dtype=float)):
    tile = wp.tile_load(x, shape=(8, 8))
    wp.tile_store(out, wp.tile_matmul(tile, tile))


def counting(**keywords):
    return wp.array(np.arange(64, dtype=np.float32), device="cuda", **keywords)


@both
def test_total(is_right):
    wp.launch(total, 64, [counting(), out := wp.zeros(1), is_right])
    assert not is_right or out.numpy()[0] == 2016


@pytest.mark.parametrize("threads", [64, 65], ids=["clean", "bounds"])
def test_size(threads):
    wp.launch(double, threads, [wp.full(65, 3.0), out := wp.empty(64)])
    assert out.numpy()[63] == 6


@both
def test_streams(is_right):
    x, y, z, first, second = counting(), counting(), counting(), wp.Stream(), wp.Stream()
    wp.synchronize()
    wp.launch(double, 64, [x, y], stream=first)
    if is_right:
        second.wait_stream(first)
    wp.copy(z, y, stream=second)
    wp.synchronize()
    assert not is_right or z.numpy()[5] == 10


def test_tiles():
    x, out = counting().reshape((8, 8)), wp.empty((8, 8))
    wp.launch_tiled(square, dim=1, inputs=[x, out], block_dim=32)
    assert np.array_equal(out.numpy(), x.numpy() @ x.numpy())


def test_gradients():
    x, out = counting(requires_grad=True), counting(requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(double, 64, [x, out])
    tape.backward(grads={out: wp.ones(64)})
    assert x.grad.numpy()[7] == 2


def test_built_in_kernels_are_refused():
    wp.utils.array_scan(counting(), counting())


def test_the_suite_goes_on():
    wp.launch(double, 64, [counting(), out := wp.empty(64)])
    assert out.numpy()[7] == 14
