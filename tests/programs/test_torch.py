"""torch's tensors, and the kernels of Triton and of extensions, are checked as a user's tests launch them."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from tests.programs import array_suites as suites
from tests.support import slow

_torch = importlib.util.find_spec("torch")
pytestmark = pytest.mark.skipif(
    not (_torch and Path(_torch.origin).with_name("lib").joinpath("libc10_cuda.so").exists()),
    reason="needs a CUDA build of torch, which `make test-slow` installs",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sources):
    return tmp_path_factory.mktemp("torch")


@pytest.fixture(scope="module")
def results(folder):
    cases = (suites.CASES / name for name in ("test_quiet_triton.py", "test_triton_lock.py"))
    return suites.verdicts(folder, *cases, suites.SUITES / "suite_torch.py")


def test_each_fault_is_found_and_each_twin_is_clean(results):
    suites.assert_judged_as_named(results)


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("test_accumulate", "test_triton_lock.py:16:5"),
        ("test_accumulate", 'on line 18 `sem="release"`'),
        ("test_a_launch_in_backward[race]", "fix (re-run by the checker): add `tl.debug_barrier()`"),
        ("test_an_operator_reads_what_a_kernel_writes_in_another_stream[race]", "a read by `torch.sum`"),
        ("test_a_kernel_reads_what_an_operator_writes_in_another_stream[race]", "`stream.wait_event(event)`"),
        ("test_each_tensor_has_its_own_bounds[bounds]", "is outside its array"),
        ("test_an_empty_tensor_is_unset[uninitialised]", "or allocate zeros"),
        ("test_a_sparse_tensor_is_refused", "calls torch._to_sparse"),
    ],
)
def test_reports_use_the_users_names(results, test, words):
    assert words in " ".join(str(results[test][1]).split())


def test_a_skip_does_not_hide_a_finding(results, folder):
    assert "FAILED suite_torch.py::TestUnit::test_a_skip" in (folder / "output").read_text()


def test_a_fault_is_described_once(results, folder):
    output = (folder / "output").read_text()
    assert output.count("as in suite_torch.py::test_a_launch_in_backward[race]") == 2
    assert "`scratch[128]` (in 3 tests)" in output


@slow
@pytest.mark.parametrize(("target", "is_fixed"), [("gfx942", False), ("gfx942", True), ("gfx1100", False)])
def test_triton_is_compiled_for_an_amd_target(target, is_fixed, tmp_path):
    shutil.copy(suites.CASES / "test_triton_lock.py", tmp_path)
    done = suites.run("pytest", ["--gpusync-target", target], tmp_path, **{"FIXED": "1"} if is_fixed else {})
    is_found = "error[race]" in done.stdout and f"on {target}" in done.stdout
    assert (done.returncode == 0, is_found) == (is_fixed, not is_fixed), done.stdout + done.stderr


@slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("command", suites.COMMANDS)
@pytest.mark.parametrize(
    ("case", "test"), [("test_triton_lock.py", "test_accumulate"), ("test_torch_extension.py", "test_flip")]
)
def test_each_command_judges_the_cases(case, test, command, is_fixed, tmp_path, sources):
    suites.assert_case_is_judged(case, test, command, is_fixed, tmp_path)
