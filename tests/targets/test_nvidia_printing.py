"""`print` and `assert` on an NVIDIA GPU, in a process of their own, since the driver writes them."""

import pytest

from tests.runtime.support import run_script


def test_print_is_as_pythons_and_assert_names_the_line(gpu, tmp_path):
    if gpu.platform != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    source = """\
        import numpy as np, gpusync as gs
        @gs.kernel
        def show(floats, doubles, n):
            print('100%d "%s"', n > 0, n < 0, -n, gs.uint64(-1), gs.int8(-3), gs.float16(0.5))
            for value in floats:
                print(value)
            for double in doubles:
                print(double)
            assert n == 0, "n is %n"
        floats = np.float32([0.1, 1 / 3, 2, -0.0, 1e-40, 3e38, np.inf, np.nan])
        show[1, 1](gs.to_device(floats), gs.to_device(np.array([0.1, 0.1 + 0.2, 5, 1e-7])), 7)
        gs.synchronize()
    """
    done = run_script(tmp_path, source)
    assert done.stdout.splitlines() == [
        '100%d "%s" True False -7 18446744073709551615 -3 0.5',
        *["0.1", "0.33333334", "2.0", "-0.0", "1e-40", "3e+38", "inf", "nan"],
        *["0.1", "0.30000000000000004", "5.0", "1e-07"],
    ]
    assert "script.py:9: show" in done.stderr
    assert "n is %n" in done.stderr
    assert "AssertionError" in done.stderr
