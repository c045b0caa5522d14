"""Triton's tensor descriptors, made on the host or in the kernel, run and are checked."""

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

triton = pytest.importorskip("triton", minversion="3.6")
tl = triton.language
TARGETS = ["sm_90", pytest.param("sm_100", marks=slow)]


@triton.jit
def add_one(source, destination, STEP: tl.constexpr):
    at = [tl.program_id(0) * STEP, tl.program_id(1) * 64]
    destination.store(at, source.load(at) + 1)


@triton.jit
def sum_rows(x, out, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [8, 32])
    total = tl.make_tensor_descriptor(out, [8, columns], [columns, 1], [8, 32])
    total.atomic_add([0, 0], source.load([tl.program_id(0) * 8, 0]))


@triton.jit
def permute_rows(source, destination, order):
    rows = tl.arange(0, 32)
    destination.scatter(source.gather(tl.load(order + rows), 0), 31 - rows, 0)


def matrix(rows, columns, dtype=np.float32):
    return np.random.default_rng(0).integers(-99, 99, (rows, columns)).astype(dtype)


@pytest.mark.parametrize("target", [*TARGETS, pytest.param("sm_80", marks=slow)])
def test_descriptors_from_the_host(target):
    x = matrix(27, 104, np.float16)
    maps = [gs.tensor_map(each, (16, 64)) for each in (x, np.zeros_like(x))]
    report = gs.check(add_one[2, 2], *maps, 16, target=target)
    assert report.ok and (report.outputs[1] == x + 1).all()
    assert not maps[1].array.any()


@slow
def test_tiles_that_overlap_race():
    x = matrix(27, 64)
    report = gs.check(add_one[2, 1], *(gs.tensor_map(each, (16, 64)) for each in (x, x.copy())), 8)
    assert [each.kind for each in report.findings] == ["race"] and "destination[8, 0]" in str(report)
    assert "several threads write this element" in report.findings[0].fix and "wait" not in str(report)


@slow
def test_tritons_own_descriptors_run(device):
    from triton.tools.tensor_descriptor import TensorDescriptor

    if device.lanes != 32:
        pytest.skip("PTX has 32 lanes")

    def descriptor(array, rows):
        made = object.__new__(TensorDescriptor)  # Its constructor takes only torch's tensors.
        vars(made).update(base=array, shape=[rows, 64], strides=[64, 1], block_shape=[16, 64], padding="nan")
        return made

    x, out = (gs.to_device(matrix(16, 64), device) for _ in range(2))
    gs.load(add_one)[1, 1](descriptor(x, 5), descriptor(out, 16), 16)
    assert (out.numpy()[:5] == x.numpy()[:5] + 1).all() and np.isnan(out.numpy()[5:]).all()


@pytest.mark.parametrize("target", TARGETS)
def test_descriptors_made_in_the_kernel(target):
    x, out = matrix(20, 24), np.zeros((8, 24), np.float32)
    report = gs.check(sum_rows[(3,)], x, out, 20, 24, target=target)
    assert report.ok and (report.outputs[1] == np.pad(x, [(0, 4), (0, 0)]).reshape(3, 8, 24).sum(0)).all()


@slow
def test_scratch_memory_is_on_the_device_of_the_arguments(device):
    if device.lanes != 32:
        pytest.skip("PTX has 32 lanes")
    x, out = gs.to_device(matrix(16, 32), device), gs.zeros((8, 32), np.float32, device)
    gs.load(sum_rows)[(2,)](x, out, 16, 32)
    assert (out.numpy() == x.numpy().reshape(2, 8, 32).sum(0)).all()


@slow
def test_a_descriptor_that_is_larger_than_its_array_is_out_of_bounds():
    report = gs.check(sum_rows[(3,)], matrix(19, 24), np.zeros((8, 24), np.float32), 20, 24)
    assert [each.kind for each in report.findings] == ["bounds"] and "x[19, 0]" in str(report)


@slow
def test_gather_and_scatter():
    x, order = matrix(40, 32), np.random.default_rng(0).integers(0, 44, 32, np.int32)
    maps = [gs.tensor_map(each, (1, 32)) for each in (x, matrix(32, 32))]
    report = gs.check(permute_rows[(1,)], *maps, order, target="sm_100")
    assert report.ok and (report.outputs[1] == np.pad(x, [(0, 4), (0, 0)])[order[::-1]]).all()
