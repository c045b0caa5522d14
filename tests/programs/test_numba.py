"""Numba's kernels are checked as a user's tests launch them, with no GPU."""

import importlib.util
import operator
import shutil

import numpy as np
import pytest

from gpusync.programs.process.descriptions import CannotRecompileError, rebuilt
from gpusync.programs.python.rebuilds import saved
from tests.programs import array_suites as suites
from tests.support import slow

pytestmark = [slow, pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")]
# With NumPy 2.5, numba-cuda 0.30 can be imported only in a program that has put `np.row_stack` back.
FIX = "fix (re-run by the checker)" if np.lib.NumpyVersion(np.__version__) < "2.5.0" else "fix (not compiled)"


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
        ("test_device_function[race]", f"{FIX}: add `cuda.syncthreads()`"),
        ("test_streams[race]", "`event.wait(stream)`"),
        ("test_records[race]", "two writes of `table[1, 0]`"),
        ("test_forall[bounds]", "a write of `target[64]`"),
        ("test_copy_to_pageable_memory_on_a_stream[clean]", "2 checked in full"),
        ("test_linked_cpp[file-race]", "mirror.cu:"),
        ("test_linked_cpp[text-race]", "*result = tile[63 - threadIdx.x];"),
        ("test_machine_code_is_refused", "other.cubin"),
    ],
)
def test_reports_use_the_users_names(results, test, words):
    assert words in " ".join(str(results[test][1]).split())


def test_nothing_goes_into_numbas_disk_cache(results, folder):
    assert not list(folder.rglob("*.nb[ic]"))


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("command", suites.COMMANDS)
def test_each_command_judges_the_case(command, is_fixed, tmp_path, sources):
    suites.assert_case_is_judged("test_numba_flip.py", "test_flip", command, is_fixed, tmp_path)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_library_may_be_imported_before_the_plugin(workers, tmp_path):
    (tmp_path / "early.py").write_text("import numpy\nnumpy.row_stack = numpy.vstack\nimport numba.cuda\n")
    shutil.copy(suites.CASES / "test_numba_flip.py", tmp_path)
    (temporary := tmp_path / "temporary").mkdir()
    done = suites.run("pytest", ["-p", "early", f"-n{workers}"], tmp_path, TMPDIR=str(temporary))
    assert "tests: 1 with findings" in done.stdout and "error[race]" in done.stdout, done.stdout + done.stderr
    assert not list(temporary.glob("gpusync-*"))


def test_a_compiler_that_fails_outside_the_program_leaves_a_fix_uncompiled():
    with pytest.raises(CannotRecompileError, match="works only inside the program"):
        rebuilt(saved(operator.attrgetter("row_stack")), ())
