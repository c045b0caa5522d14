"""A user's tests on CuPy. Each with `race` or `bounds` in its id has that fault, and a clean twin."""

import os

import cupy as cp
import cupyx.jit
import numpy as np
import pytest

IS_SLOW = bool(os.environ.get("GPUSYNC_SLOW"))
both = pytest.mark.parametrize("is_right", [True, False], ids=["clean", "race"])
SOURCE = r"""
template <typename T> __global__ void flip(T* x, bool waits) {
  __shared__ T tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  if (waits) __syncthreads();
  x[threadIdx.x] = tile[63 - threadIdx.x];
}
__constant__ float factor = 2;
extern "C" __global__ void scale(float* x) { x[threadIdx.x] *= factor; }
"""
BROADCAST = r"""
extern "C" __global__ void broadcast(float* x) {
  __shared__ float value;
  if (threadIdx.x == 0) value = 42;
  WAIT;
  x[threadIdx.x] = value;
}"""
module = cp.RawModule(code=SOURCE, name_expressions=["flip<float>"])


def counting():
    return cp.asarray(np.arange(64, dtype=np.float32))


@both
def test_name_expression(is_right):
    module.get_function("flip<float>")((1,), (64,), (x := counting(), is_right))
    assert not is_right or float(x[0]) == 63


@pytest.mark.parametrize("threads", [64, 65], ids=["clean", "bounds"])
def test_each_array_has_its_own_size(threads):
    cp.ndarray(1, cp.float32, module.get_global("factor")).set(np.float32([3]))
    module.get_function("scale")((1,), (threads,), (x := counting(),))
    assert x.get()[2] == 6


@both
def test_cupys_own_kernel_on_another_stream(is_right):
    x, first, second = counting(), cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    cp.cuda.Device().synchronize()
    with first:
        x += counting()  # Freeing the temporary array must not order the streams.
    if is_right:
        second.wait_event(first.record())
    module.get_function("flip<float>")((1,), (64,), (x, True), stream=second)
    cp.cuda.Device().synchronize()
    assert not is_right or float(x[0]) == 126


@both
@pytest.mark.parametrize("backend", ["nvrtc", "nvcc"] if IS_SLOW else ["nvrtc"])
def test_store_that_is_optimised_away(backend, is_right):
    source = BROADCAST.replace("WAIT", "__syncthreads()" * is_right)
    cp.RawKernel(source, "broadcast", backend=backend)((1,), (64,), (x := counting(),))
    assert float(x[5]) == 42


@both
def test_elementwise_kernel(is_right):
    scatter = cp.ElementwiseKernel("T x, int32 step", "raw T out", "out[i * step] = x", "scatter")
    scatter(counting(), int(is_right), out := cp.zeros(64, cp.float32))
    assert not is_right or float(out[9]) == 9


@pytest.mark.skipif(not IS_SLOW, reason="slow")
@both
def test_jit(is_right):
    @cupyx.jit.rawkernel()
    def number(x, step):
        x[cupyx.jit.threadIdx.x * step] = cupyx.jit.threadIdx.x

    number((1,), (64,), (x := cp.zeros(64, cp.float32), np.uint32(is_right)))
    assert not is_right or float(x[9]) == 9


def test_products_and_random_numbers():
    a = cp.random.RandomState(1).standard_normal((8, 8), cp.float32)
    assert 0.5 < a.get().std() < 1.5
    cp.testing.assert_allclose(a @ a, a.get() @ a.get(), atol=1e-5)
    cp.testing.assert_array_equal(cp.asfortranarray(a[:3]), a.get()[:3])


EVERYDAY = {
    "arithmetic": lambda xp, x: xp.exp(x / 64) * 2 - xp.ones_like(x),
    "reductions": lambda xp, x: x.reshape(8, 8).sum(axis=0) + x.max() + x.mean() + x.argmin(),
    "indexing": lambda xp, x: xp.concatenate([x[x > 50], x[xp.array([3, 1])], x[::-9]]),
    "comparison": lambda xp, x: xp.where(xp.allclose(x, x) & (x == 3), x, -x),
    "scans": lambda xp, x: xp.cumsum(x.astype(xp.int32)),
    "sorting": lambda xp, x: xp.sort(-x) + xp.argsort(-x),
    "products": lambda xp, x: x.reshape(4, 4, 4) @ x.reshape(4, 4, 4) + x.dot(x),
    "generator": lambda xp, x: xp.random.default_rng(1).random(64) < 1,
}


@pytest.mark.parametrize("name", EVERYDAY if IS_SLOW else ["reductions"])
def test_everyday(name):
    cp.testing.assert_allclose(
        EVERYDAY[name](cp, counting()), EVERYDAY[name](np, counting().get()), rtol=1e-5
    )


def test_textures_are_refused():
    with pytest.raises(Exception, match="not covered"):
        cp.cuda.texture.CUDAarray(cp.cuda.texture.ChannelFormatDescriptor(32, 0, 0, 0, 2), 8)


def test_the_suite_goes_on():
    assert int(counting()[7]) == 7


@both
def test_pinned_array(is_right):
    stream, out = cp.cuda.Stream(), cupyx.empty_pinned(64, np.float32)
    counting().get(stream, out=out, blocking=is_right)
    assert out[9] == 9 or not is_right
    stream.synchronize()
