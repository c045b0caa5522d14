"""`print` and `assert` through vprintf and __assertfail."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from tests.runtime.support import run_script

FLOATS = np.float32([0.1, 1 / 3, 2, 7e4, -0.0, 1e-40, 3e38, np.inf, -np.nan])
DOUBLES = np.array([0.1, 0.1 + 0.2, 5, 1e-7, -np.inf])
SHOWN = [
    '100%d "%s" True False -7 18446744073709551615 -3 0.5',
    *["0.1", "0.33333334", "2.0", "70000.0", "-0.0", "1e-40", "3e+38", "inf", "nan"],
    *["0.1", "0.30000000000000004", "5.0", "1e-07", "-inf"],
    " ".join(["7"] * 40),
]


@gs.kernel
def show(floats, doubles, n):
    print('100%d "%s"', n > 0, n < 0, -n, gs.uint64(-1), gs.int8(-3), gs.float16(0.5))
    for single in floats:
        print(single)
    for double in doubles:
        print(double)
    print(*(n,) * 40)
    assert n == 0, "n is %n"


def test_the_ptx_read_back_prints_as_python_does(capsys):
    code = show.compile(FLOATS, DOUBLES, 7)
    with pytest.raises(AssertionError, match="n is %n"):
        gs.loads(code.assembly)[code.symbol][1, 1](FLOATS, len(FLOATS), DOUBLES, len(DOUBLES), 7)
    assert capsys.readouterr().out.splitlines() == SHOWN


def test_the_driver_prints_the_same_and_names_the_asserts_line(gpu, tmp_path):
    """In a process of its own, since a failed assert leaves the GPU unusable."""
    if gpu.platform != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    source = f"""\
        import runpy, sys, gpusync as gs
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        test = runpy.run_path({__file__!r})
        test["show"][1, 1](gs.to_device(test["FLOATS"]), gs.to_device(test["DOUBLES"]), 7)
        gs.synchronize()
    """
    done = run_script(tmp_path, source)
    assert done.stdout.splitlines() == SHOWN
    assert re.search(r"test_nvidia_printing.py:\d+: show: .*n is %n", done.stderr)
    assert "AssertionError" in done.stderr
