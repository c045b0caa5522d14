import json

import pytest
from typer.testing import CliRunner

from gpusync.cli.main import app
from gpusync.litmus import verdict
from tests.litmus.support import STALE, text

RELAXED = text("st.weak x, 1; st.relaxed.gpu y, 1", "ld.relaxed.gpu r0, y; ld.weak r1, x", exists=STALE)
ORDERED = RELAXED.replace("st.relaxed", "st.release").replace("ld.relaxed", "ld.acquire")


@pytest.fixture
def litmus(tmp_path, monkeypatch):
    """Runs the command on files a.litmus, b.litmus, ... with these texts."""
    monkeypatch.chdir(tmp_path)

    def litmus(texts, *options):
        for name, content in zip("abc", texts, strict=False):
            (tmp_path / f"{name}.litmus").write_text(content)
        return CliRunner().invoke(app, ["litmus", ".", *options])

    return litmus


def test_a_forbidden_outcome_gets_its_axiom_and_its_cycle(litmus):
    ran = litmus([ORDERED])
    assert ran.exit_code == 0
    assert ran.stdout.splitlines() == [
        r"a.litmus: exists (P1:r0 == 1 /\ P1:r1 == 0) does not hold",
        "",
        "  The Causality axiom forbids P1:r0=1 P1:r1=0:",
        "  A read sees no write that causally follows it, and misses none that causally precedes it.",
        "                                         po  sw  po  fr",
        "  P0  st.weak x, 1          writes x=1  .o...........^",
        "      st.release.gpu y, 1   writes y=1  .v...o       |",
        "  P1  ld.acquire.gpu r0, y  reads y=1   .....v...o   |",
        "      ld.weak r1, x         reads x=0   .........v...o",
        "  po: program order, sw: synchronizes with, fr: reads too early to see",
        "",
        "  Data race on x: P0 line 4 (st.weak x, 1) and P1 line 5 (ld.weak r1, x)",
        "",
        "  P1:r0  P1:r1      model",
        "      0      0    allowed",
        "      0      1    allowed",
        "      1      0  forbidden  *",
        "      1      1    allowed",
        "",
    ]


def test_json_is_a_list_with_a_verdict_for_each_path(litmus):
    allowed, forbidden = json.loads(litmus([RELAXED, ORDERED], "--json").stdout)
    assert (allowed["path"], allowed["holds"], forbidden["holds"]) == ("a.litmus", True, False)
    assert allowed["witness"]["edges"] == [
        {"source": 1, "name": "rf", "target": 2},
        {"source": 3, "name": "fr", "target": 0},
    ]
    assert forbidden["refutations"][0]["broken_axioms"] == ["Causality"]


def test_a_bad_file_does_not_stop_the_others(litmus):
    ran = litmus([RELAXED.replace("st.relaxed", "st.lazy"), ORDERED], "--json")
    assert ran.exit_code == 2
    assert ran.stderr.startswith("a.litmus:5: error: st.lazy.gpu: expected")
    assert [entry["holds"] for entry in json.loads(ran.stdout)] == [None, False]


def test_a_missing_file_is_bad_input():
    ran = CliRunner().invoke(app, ["litmus", "absent.litmus"])
    assert (ran.exit_code, ran.stderr) == (
        2,
        "absent.litmus: error: cannot read the file: No such file or directory\n",
    )


def test_an_unfinished_search_is_inconclusive(litmus):
    ran = litmus([ORDERED], "--limit", "2", "--brief")
    assert (ran.exit_code, ran.stdout.split(") ")[1]) == (3, "is undecided\n")


def test_run_puts_counts_beside_the_verdicts(litmus):
    ran = litmus([ORDERED], "--run", "--device", "cpu", "--seconds", "0", "--json")
    (entry,) = json.loads(ran.stdout)
    assert (ran.exit_code, entry["run"]["forbidden"]) == (0, 0)
    assert (
        sum(row["count"] for row in entry["outcomes"] if row["model"] == "allowed")
        == entry["run"]["instances"]
        > 0
    )


@pytest.mark.parametrize("options", [(), ("--brief",)])
def test_a_forbidden_outcome_on_the_device_is_a_failure(litmus, monkeypatch, options):
    monkeypatch.setattr(verdict, "decide", lambda test, *limits: verdict.Verdict(test))
    ran = litmus([ORDERED], "--run", "--device", "cpu", "--seconds", "0", *options)
    assert ran.exit_code == 1
    assert "FAILURE" in ran.stdout


def test_a_test_that_cannot_run_keeps_its_verdict(litmus):
    ran = litmus([ORDERED.replace("ld.weak", "tld.weak")], "--run", "--device", "cpu")
    assert ran.exit_code == 3
    assert ") holds" in ran.stdout
    assert "Not run on cpu: line 5: cannot run 'tld.weak r1, x'" in ran.stdout
