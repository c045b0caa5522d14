"""Reports index an array as its C++ declaration does."""

from pathlib import Path

import numpy as np
import pytest

import gpusync as gs


@pytest.fixture(scope="module")
def module():
    return gs.load(Path(__file__).with_name("shapes.cu"))


@pytest.mark.parametrize(
    ("kernel", "element"),
    [("padded", "tile[2, 1]"), ("by_vectors", "tile[12]"), ("unknown_shape", "rows[5]")],
)
def test_a_shared_array(module, kernel, element):
    (finding,) = gs.check(module[kernel][1, 64], np.arange(256, dtype=np.int32)).findings
    assert finding.message.endswith(f"`{element}`")


def test_a_device_array_in_a_kernel_that_takes_an_empty_struct(module):
    (finding,) = gs.check(module["in_global_memory"][1, 64], None, ()).findings
    assert finding.message.endswith("`counts[1, 2]`")
