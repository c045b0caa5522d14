"""Arrays from `to_device`, `zeros` and `mapped_array`."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import gpusync as gs
from gpusync.ir.types import SCALARS
from tests.runtime.support import put, run_script


@pytest.mark.parametrize("dtype", SCALARS)
def test_round_trip(device, dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    for original in (values, values.T, values[::-1, :, 1], values[:0], values[1, 1, 1, ...]):
        back = gs.to_device(original, device).numpy()
        assert (back.dtype, back.shape) == (original.dtype, original.shape)
        assert back.tobytes() == original.tobytes()


def test_to_device_takes_lists_swapped_bytes_and_other_arrays(device):
    for source in ([1, 2], np.array([1, 2], ">i4"), gs.to_device([2, 0, 1], device)[::-2]):
        assert gs.to_device(source, device).numpy().tolist() == [1, 2]


def test_copies_share_nothing(device):
    original = np.ones(2)
    array = gs.to_device(original, device)
    for other in (original, array.numpy(), copy.deepcopy(array), pickle.loads(pickle.dumps(array))):
        assert other[1] == 1
        other[1] = 5
    assert array.numpy().tolist() == [1, 1]


def test_indexing_agrees_with_numpy(device):
    expected = np.zeros((4, 5), np.int16)
    array = gs.zeros((4, 5), np.int16, device)
    for value, index in enumerate([..., 1, (2, -1), np.s_[::2, 1::3], np.s_[None, 3], np.s_[4:]], 1):
        array[index] = expected[index] = value
        np.testing.assert_array_equal(array[index], expected[index], strict=True)
    np.testing.assert_array_equal(array, expected)
    for index in (4, [0, 1], True):
        with pytest.raises(IndexError):
            array[index]


def test_numpy_shares_a_mapped_array(device):
    mapped = gs.mapped_array((2, 2), np.int32)
    shared = np.from_dlpack(mapped)
    put.configure(1, 1, device=device)(mapped[1], 3)
    mapped.numpy()[0, 1] = 4
    del mapped
    gs.synchronize()
    assert shared.tolist() == [[0, 4], [3, 0]]


def test_each_spelling_of_a_dtype():
    for dtype, name in ((gs.bfloat16, "bfloat16"), (gs.bool, "bool"), (float, "float64"), ("u2", "uint16")):
        assert gs.zeros(1, dtype, "cpu").dtype.name == name


def test_bad_shapes_and_dtypes():
    with pytest.raises(ValueError, match="negative"):
        gs.mapped_array((2, -1), np.int32)
    with pytest.raises(TypeError, match="no dtype complex128"):
        gs.zeros(1, complex)


def test_import_is_light_and_a_machine_with_no_gpu_lists_the_cpu(tmp_path):
    source = """
        import sys
        before = set(sys.modules)
        import gpusync
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
        print(*sorted(name for name in loaded if not name.startswith("_")), *gpusync.devices())
    """
    result = run_script(tmp_path, source, CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="-1")
    assert result.stderr == ""
    assert set(result.stdout.split()) - {"llvmlite", "numpy"} == {"gpusync", "cpu"}
