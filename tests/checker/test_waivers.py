"""Waivers in comments and in pyproject.toml."""

import shutil

import pytest

import gpusync as gs
from tests.checker.support import HERE, check, written

RACE = "out[0] = gs.block_id()"


def test_a_waived_finding_is_listed_with_its_reason(tmp_path):
    report = check(written(tmp_path, f"{RACE}  # gpusync: allow race: any block's number will do"))
    assert report.ok and not report.findings
    assert [finding.waiver for finding in report.waived] == ["any block's number will do"]
    assert "waived: any block's number will do" in str(report)


def test_a_waiver_hides_no_other_fault(tmp_path):
    body = f"""
        {RACE}  # gpusync: allow race: any will do
        gs.atomic_store(flags, gs.block_id(), 1, "relaxed")
        if gs.atomic_load(flags, 1 - gs.block_id(), "relaxed") == 0:
            data[0] = gs.block_id()
    """
    report = check(written(tmp_path, body))
    assert (len(report.waived), len(report.findings)) == (1, 1)
    assert "data[0]" in report.findings[0].message and report.findings[0].verified


def test_a_waiver_is_for_one_kind(tmp_path):
    assert not check(written(tmp_path, f"{RACE}  # gpusync: allow hang: it ends")).ok


def test_a_waiver_on_a_call_covers_the_helper(tmp_path):
    helpers = f"@gs.function\ndef put(out):\n    {RACE}\n"
    assert check(written(tmp_path, "put(out)  # gpusync: allow race: any will do", helpers=helpers)).ok


@pytest.mark.parametrize(
    ("comment", "error"),
    [("allow race", "gives no reason"), ("allow race: -", "gives no reason"), ("allow it: fine", "no kind")],
)
def test_a_bad_comment_is_refused_at_its_line(tmp_path, comment, error):
    with pytest.raises(gs.CompileError, match=rf"\.py:6: error: .*{error}"):
        check(written(tmp_path, f"{RACE}  # gpusync: {comment}"))


@pytest.mark.parametrize(
    ("folder", "reasons"), [("vendor", ["Reported upstream; any value will do."]), ("src", [])]
)
def test_the_first_version_of_project_waivers_still_opens(tmp_path, folder, reasons):
    shutil.copy(HERE / "saved" / "waivers-v1.toml", tmp_path / "pyproject.toml")
    (tmp_path / folder).mkdir()
    report = check(written(tmp_path / folder, RACE))
    assert [finding.waiver for finding in report.waived] == reasons
    assert report.ok == bool(reasons)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('[[tool.gpusync.waivers]]\nkind = "race"\nfile = "*"', "waiver 1 gives no reason"),
        ('[[tool.gpusync.waivers]]\nkind = "race"\nreason = "r"', "waiver 1 names no file"),
        ('[[tool.gpusync.waivers]]\nkind = "race"\nreason = "r"\nfiles = "*"', "unknown key 'files'"),
        (
            '[[tool.gpusync.waivers]]\nkind = "race"\nreason = "r"\nfile = "*"\nline = "6"',
            "a number for line",
        ),
        ('[tool.gpusync.waivers]\nkind = "race"', "must be a list"),
        ("[tool.gpusync]\nwaivers-version = 2", "upgrade gpusync"),
        ("[tool.gpusync", "line 1|end of document"),
    ],
)
def test_bad_project_waivers_are_refused(tmp_path, text, error):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(gs.CompileError, match=error):
        check(written(tmp_path, RACE))
