"""Faulty CUDA kernels give one finding, their corrected forms none, and the checker's own diffs mend them.

The comment above a kernel gives its launch, the kind that it `finds` and `out[0]` once it is right. It says
`mended` if a diff is due, and `rewritten` if that diff exists only once it has been compiled.
The verdicts are model-labelled, from the PTX memory model.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.patches import apply_changes
from tests.support import slow

FILES = sorted(Path(__file__).with_name("faulty").glob("*.cu"))


class Case(NamedTuple):
    path: Path
    kernel: str
    comment: str

    def __str__(self):
        return self.kernel

    def get(self, field, default=None):
        return dict(re.findall(r"(\w+)=(\S+)", self.comment)).get(field, default)

    def sizes(self, field):
        return tuple(map(int, self.get(field, "1").split(",")))

    def check(self, module, **options):
        launch = module[self.kernel].configure(
            self.sizes("grid"),
            self.sizes("block"),
            cluster=self.sizes("cluster"),
            cooperative=bool(self.get("cooperative")),
        )
        arrays = (np.zeros(2048, np.int32) for _ in range(3))
        return gs.check(launch, *arrays, resident=int(self.get("resident", 0)) or None, **options)

    def assert_right(self, module):
        report = self.check(module)
        assert report.ok, str(report)
        assert report.outputs[2][0] == int(self.get("out0"))


CASES = [
    Case(path, kernel, comment)
    for path in FILES
    for comment, kernel in re.findall(r"// (grid=.*)\nKERNEL\((\w+)\)", path.read_text())
]


@functools.cache
def load(path, *flags):
    return gs.load(path, flags=flags)


# The last test compiles each file's diffs at once.
pytestmark = [slow, pytest.mark.usefixtures("uncompiled_fixes")]


@functools.cache
def findings(case, build):
    return case.check(load(case.path, build)).findings


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_fault_is_one_finding_in_the_users_file(case, build):
    (finding,) = findings(case, build)
    assert finding.kind == case.get("finds")
    assert {Path(location.file) for location in finding.locations} == {case.path}
    is_due = case.comment.endswith(("mended", "rewritten"))
    assert bool(finding.verified and finding.diff) == is_due, str(finding)
    assert not (finding.verified and finding.caveat), str(finding)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_corrected_form_is_clean(case, build):
    case.assert_right(load(case.path, build, "-DFIXED"))


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_stale_load_is_explained_whichever_later_write_was_the_newest(seed):
    (case,) = (case for case in CASES if case.kernel == "sequence_lock")
    arrays = (np.zeros(2048, np.int32) for _ in range(3))
    (finding,) = gs.check(load(case.path, "-O3")[case.kernel][2, 1], *arrays, seed=seed).findings
    assert finding.verified, finding


def test_a_path_is_found_however_much_the_threads_do_afterwards(monkeypatch):
    monkeypatch.setattr("gpusync.checker.fixes.candidates._RACE_WORK", 300)
    (case,) = (case for case in CASES if case.kernel == "lock_that_is_taken_long_after_the_fault")
    (finding,) = case.check(load(case.path, "-O3")).findings
    assert finding.verified and finding.message.startswith("no release between"), finding


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_diffs_compile_and_mend(path, build, tmp_path):
    cases = [case for case in CASES if case.path == path and case.comment.endswith("mended")]
    changes = [change for case in cases for finding in findings(case, build) for change in finding.changes]
    mended = tmp_path / path.name
    mended.write_text("".join(apply_changes(path.read_text().splitlines(keepends=True), changes)))
    for case in cases:
        case.assert_right(load(mended, build))
