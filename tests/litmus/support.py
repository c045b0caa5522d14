"""Short ways to write a litmus test, and the public ones with their verdicts."""

import csv
from pathlib import Path

import pytest

from gpusync.litmus.conformance.orderings import litmus_text
from gpusync.litmus.parser import parse

PUBLIC = Path(__file__).parents[3] / "shared" / "litmus" / "ptx"
needs_public_tests = pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs Dat3M's litmus tests")

APART = [f"cta {number}, gpu 0" for number in range(4)]
TOGETHER = ["cta 0, gpu 0"] * 4
STALE = r"P1:r0 == 1 /\ P1:r1 == 0"


def text(*threads, exists, places=APART):
    return litmus_text("test", places[: len(threads)], threads, exists)


def litmus(*threads, exists, places=APART):
    return parse(text(*threads, exists=exists, places=places))


def message(publish, receive, places=APART):
    return litmus(f"st.weak x, 1; {publish}", f"{receive}; ld.weak r1, x", exists=STALE, places=places)


def public_verdicts(kind):
    """Whether each file's `safety` or `liveness` property holds."""
    with (PUBLIC / "expected.csv").open() as file:
        return {row["path"]: row["holds"] == "1" for row in csv.DictReader(file) if row["property"] == kind}
