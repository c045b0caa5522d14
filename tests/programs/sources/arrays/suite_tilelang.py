"""A user's tests on TileLang. Each with `race` in its id has that fault, and a clean twin."""

import pytest
import tilelang
import tilelang.language as T
import torch

both = pytest.mark.parametrize("is_right", [True, False], ids=["clean", "race"])


@tilelang.jit(pass_configs={"tl.disable_thread_storage_sync": True})
def flip(waits):
    @T.prim_func
    def main(x: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            tile, thread = T.alloc_shared((64,), "float32"), T.get_thread_binding()
            tile[thread] = x[thread]
            if waits:
                T.sync_threads()
            x[thread] = tile[63 - thread]

    return main


@tilelang.jit
def product(is_atomic):
    @T.prim_func
    def main(
        a: T.Tensor((64, 128), "float16"), b: T.Tensor((128, 64), "float16"), c: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(2, threads=128) as half:
            left, right = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(a[0, half * 64 + step * 32], left)
                T.copy(b[half * 64 + step * 32, 0], right)
                T.gemm(left, right, total)
            for i, j in T.Parallel(64, 64):
                if is_atomic:
                    T.atomic_add(c[i, j], total[i, j])
                else:
                    c[i, j] += total[i, j]

    return main


@both
def test_tile(is_right):
    flip(is_right)(x := torch.arange(64.0, device="cuda"))
    assert not is_right or x[0] == 63


@both
def test_split_product(is_right):
    a, b = (torch.randn(*shape, device="cuda").half() for shape in ((64, 128), (128, 64)))
    product(is_right)(a, b, c := torch.zeros(64, 64, device="cuda"))
    assert not is_right or torch.allclose(c, a.float() @ b.float(), atol=1e-3)
