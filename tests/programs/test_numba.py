"""Numba's kernels are checked as a user's tests launch them, with no GPU."""

import importlib.util
import operator

import pytest

from gpusync.programs.process.descriptions import CannotRecompileError, rebuilt
from gpusync.programs.python.rebuilds import saved
from tests.programs import array_suites as suites
from tests.support import slow

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sources):
    return tmp_path_factory.mktemp("numba")


@pytest.fixture(scope="module")
def results(folder):
    return suites.verdicts(folder, suites.CASES / "test_numba_flip.py", suites.SUITES / "suite_numba.py")


def test_each_fault_is_found_and_each_twin_is_clean(results):
    suites.assert_judged_as_named(results)


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("test_flip", "a write and a read of shared `tile[32]`"),
        ("test_device_function[race]", "fix (re-run by the checker): add `cuda.syncthreads()`"),
        ("test_streams[race]", "`event.wait(stream)`"),
        ("test_records[race]", "two writes of `table[1, 0]`"),
        ("test_forall[bounds]", "a write of `target[64]`"),
        ("test_machine_code_is_refused", "other.cubin"),
    ],
)
def test_reports_use_the_users_names(results, test, words):
    assert words in " ".join(str(results[test][1]).split())


def test_nothing_goes_into_numbas_disk_cache(results, folder):
    assert not list(folder.rglob("*.nb[ic]"))


@slow
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("command", suites.COMMANDS)
def test_each_command_judges_the_case(command, is_fixed, tmp_path, sources):
    suites.assert_case_is_judged("test_numba_flip.py", "test_flip", command, is_fixed, tmp_path)


def test_a_compiler_that_fails_outside_the_program_leaves_a_fix_uncompiled():
    with pytest.raises(CannotRecompileError, match="works only inside the program"):
        rebuilt(saved(operator.attrgetter("row_stack")), ())
