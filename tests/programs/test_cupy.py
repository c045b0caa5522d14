"""CuPy's kernels are checked as a user's tests launch them, with no GPU."""

import importlib.util
import subprocess
import sys

import pytest

from tests.programs import array_suites as suites
from tests.support import slow

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy")


@pytest.fixture(scope="module")
def results(tmp_path_factory, sources):
    files = suites.CASES / "test_cupy_roll.py", suites.SUITES / "suite_cupy.py"
    return suites.verdicts(tmp_path_factory.mktemp("cupy"), *files)


def test_each_fault_is_found_and_each_twin_is_clean(results):
    suites.assert_judged_as_named(results)


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("test_roll", "fix (re-run by the checker): add `__syncthreads()`"),
        ("test_each_array_has_its_own_size[bounds]", "a write of `x[64]`"),
        ("test_cupys_own_kernel_on_another_stream[race]", "`stream.wait_event(event)`"),
        ("test_elementwise_kernel[race]", "two writes of `out[0]`"),
        ("test_textures_are_refused", "calls cudaMalloc3DArray"),
    ],
)
def test_reports_use_the_users_names(results, test, words):
    assert words in " ".join(str(results[test][1]).split())


def test_cupys_own_kernels_are_not_reported_on(results):
    assert not results["test_everyday[reductions]"][1].launches


@slow
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("command", suites.COMMANDS)
def test_each_command_judges_the_case(command, is_fixed, tmp_path, sources):
    suites.assert_case_is_judged("test_cupy_roll.py", "test_roll", command, is_fixed, tmp_path)


SPINS = """
import os, threading
import cupy as cp, numpy as np

def test_spin():
    spin = cp.RawKernel('extern "C" __global__ void spin(volatile int* x) { while (!*x); }', "spin")
    spin((1,), (1,), (flag := cp.asarray(np.zeros(1, np.int32)),))
    threading.Timer(3, os.killpg, (0, 2)).start()
    flag.get()
"""


@slow
def test_ctrl_c_ends_the_wait_for_a_kernel_that_spins(tmp_path, sources):
    (tmp_path / "test_spin.py").write_text(SPINS)
    command = [sys.executable, "-m", *suites.COMMANDS["pytest"]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, start_new_session=True)
    assert "inconclusive: the run was interrupted" in done.stdout
