"""Algorithms that are relaxed on purpose are clean. faulty/signals.cu has the faults that they resemble."""

import re
from pathlib import Path

import pytest

from tests.loading.test_faulty_kernels import CASES, Case, load
from tests.support import slow

PATH = Path(__file__).with_name("relaxed.cu")
RELAXED = [
    Case(PATH, kernel, comment)
    for comment, kernel in re.findall(r"// (grid=.*)\nKERNEL\((\w+)\)", PATH.read_text())
]


@pytest.mark.parametrize("case", RELAXED, ids=str)
def test_a_relaxed_algorithm_is_clean(case, build):
    case.assert_right(load(PATH, build))


@pytest.mark.parametrize(
    "kernel, is_noted",
    [
        ("last_block_of_the_guide", True),
        ("two_stores_behind_a_signal", True),
        ("volatile_message_with_block_fence", False),
    ],
)
def test_volatile_data_with_no_acquire_gets_a_note(kernel, is_noted, build):
    (case,) = (case for case in CASES if case.kernel == kernel)
    report = case.check(load(case.path, build, "-DFIXED"))
    assert report.ok and [each.name for each in report.conventions] == ["dependent-read"] * is_noted


@slow
@pytest.mark.parametrize("kernel", ["last_block_of_the_guide", "two_stores_behind_a_signal"])
def test_volatile_data_with_no_acquire_is_a_race_in_a_strict_check(kernel, build):
    (case,) = (case for case in CASES if case.kernel == kernel)
    (finding,) = case.check(load(case.path, build, "-DFIXED"), strict=True).findings
    assert finding.verified and "no acquire" in finding.message and "`dependent-read`" in finding.notes[0], (
        finding
    )
