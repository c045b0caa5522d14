"""Reports name a C++ variable as its source does."""

import pytest

from gpusync.frontends.sources import readable


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZZ6kernelPiE4tile", "tile"),
        ("_ZZ7gemm_v6E4tile", "tile"),
        ("_ZZ1kILi8EEvPiE1s", "s"),
        ("_ZZ1kvE3a1b_0", "a1b"),
        ("_ZN2ns5totalE", "total"),
        ("counter", "counter"),
    ],
)
def test_digits_in_a_kernels_name_are_not_taken_for_a_length(symbol, name):
    assert readable(symbol) == name
