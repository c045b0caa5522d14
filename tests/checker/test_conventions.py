"""Conventions hold by default and are named in every form of report, and a strict check drops them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Convention
from gpusync.checker.report.conventions import CONVENTIONS
from gpusync.checker.report.sarif import to_sarif
from tests.support import slow

UNAWAITED_STORE = """\
.version 8.0
.target sm_90
.address_size 64
.shared .align 16 .b32 tile[4];
.visible .entry k(.param .u64 out) {
  .reg .b64 %a;
  ld.param.u64 %a, [out];
  st.shared.v4.b32 [tile], {1, 2, 3, 4};
  fence.proxy.async;
  cp.async.bulk.global.shared::cta.bulk_group [%a], [tile], 16;
  cp.async.bulk.commit_group;
  ret;
}
"""
SCRIPT = """\
import subprocess, sys
import numpy as np, gpusync as gs

def test_launch():
    gs.load("k.ptx")["k"][1, 1](np.zeros(4, np.int32))

if sys.argv[1:] == ["child"]:
    test_launch()
elif __name__ == "__main__":
    subprocess.run([sys.executable, __file__, "child"])
"""


@pytest.fixture
def launch():
    return gs.loads(UNAWAITED_STORE)["k"][1, 1], np.zeros(4, np.int32)


def test_the_manual_has_the_whole_table():
    assert set(CONVENTIONS) == set(Convention) - {Convention.NONE}
    page = (Path(__file__).parents[2] / "docs" / "hopper.md").read_text(encoding="utf-8")
    rows = (f"| `{row.name}` | {row.allows} | {row.project}: {row.where} |" for row in CONVENTIONS.values())
    assert "\n".join(rows) in page


def test_a_report_names_the_conventions_that_it_needed(launch):
    report = gs.check(*launch)
    assert report.ok and ":10 relies on the convention `store-at-exit`" in str(report)
    assert gs.Report.from_json(report.to_json()).conventions == report.conventions
    (invocation,) = json.loads(to_sarif(report))["runs"][0]["invocations"]
    (note,) = invocation["toolExecutionNotifications"]
    assert invocation["executionSuccessful"] and note["properties"] == {"convention": "store-at-exit"}


def test_a_strict_check_has_a_finding_and_a_fix(launch):
    report = gs.check(*launch, strict=True)
    (finding,) = report.findings
    assert finding.verified and finding.fix == "add `cp.async.bulk.wait_group.read 0` after line 11", finding
    assert "`store-at-exit`" in finding.notes[0] and "sm_90, strict" in str(report) and not report.conventions
    assert gs.check_together(launch, strict=True).findings and gs.tune(*launch, strict=True).report.findings
    with pytest.raises(gs.CheckError), gs.checking(strict=True):
        launch[0](launch[1])


@slow
@pytest.mark.parametrize(
    "command, option",
    [
        ("gpusync check k.ptx --grid 1 --block 1 --arg int32[4]", "--strict"),
        ("gpusync check test_script.py", "--strict"),
        ("gpusync check", "--strict"),
        ("pytest --gpusync-check", "--gpusync-strict"),
    ],
)
def test_each_command_can_be_strict(tmp_path, command, option):
    (tmp_path / "k.ptx").write_text(UNAWAITED_STORE)
    (tmp_path / "test_script.py").write_text(SCRIPT)
    (tmp_path / "pyproject.toml").write_text('[[tool.gpusync.checks]]\nfile = "test_script.py"\n')
    for words, status in (command, 0), (f"{command} {option}", 1):
        done = subprocess.run(
            [sys.executable, "-m", *words.split()], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == status and "`store-at-exit`" in done.stdout, done.stdout + done.stderr
