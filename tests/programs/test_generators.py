"""The kernels of NVIDIA Warp and TileLang are checked as a user's tests launch them."""

import importlib.util

import pytest

from tests.programs import array_suites as suites
from tests.support import slow


@slow
@pytest.mark.parametrize(
    ("library", "test", "words"),
    [
        ("warp", "test_total[race]", "suite_warp.py:15:9"),
        ("tilelang", "test_tile[race]", "put `T.sync_threads()` between them"),
    ],
)
def test_each_fault_is_found_and_each_twin_is_clean(library, test, words, tmp_path, sources):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    results = suites.verdicts(tmp_path, suites.SUITES / f"suite_{library}.py")
    suites.assert_judged_as_named(results)
    assert words in " ".join(str(results[test][1]).split())
