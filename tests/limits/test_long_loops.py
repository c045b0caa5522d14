"""A counted loop finishes however long it is, while a wait or an endless loop is soon given up."""

import itertools
import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import gpusync as gs
from gpusync.checker.engine.state.codes import Limit
from gpusync.checker.report import progress
from gpusync.checker.run import Schedule, run
from gpusync.checker.run.passes import driver, long_loops
from gpusync.cli.main import app
from tests.engine.support import subject_of, zeros
from tests.support import slow

pytest_plugins = ["pytester"]
LIMIT = 1 << 20
"""Stands for the default limit, which takes seconds to reach."""


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(driver, "STEP_LIMIT", LIMIT)
    monkeypatch.setattr(driver, "DOOMED_SHARE", 2)


@gs.kernel
def counted(out, n, fault):
    if fault == 1:
        out[1] = gs.thread_id()
    if fault == 2 and gs.block_id() == 1:
        out[1 << 20] = 1
    total = 0
    for i in range(n):
        total += i
        gs.sync_threads()
    if gs.global_id() == 0:
        out[0] = total % 1000


@pytest.mark.parametrize(("fault", "kinds"), [(0, set()), (1, {"race"}), (2, {"bounds"})])
def test_a_counted_loop_outlasts_the_limit_with_or_without_a_finding(low_limit, fault, kinds):
    subject, done = subject_of(counted, 2, 32, zeros(), 80_000, fault), []
    result = run(subject, Schedule(), lambda blocks, _: done.append(blocks))
    assert {each.kind for each in result.faults} == kinds and not result.inconclusive
    assert result.steps > 2 * LIMIT and subject.arrays(result)[0][0] == sum(range(80_000)) % 1000
    assert len({round(each, 1) for each in done}) > 5


def test_the_progress_of_one_block_follows_its_loop(low_limit):
    done = []
    run(subject_of(counted, 1, 32, zeros(), 100_000, 0), Schedule(), lambda blocks, _: done.append(blocks))
    np.testing.assert_allclose(done[4:], np.linspace(0, 1, len(done) + 1)[5:], atol=0.05)


@gs.function(inline=False)
def spin(out, n):
    while n != 0:
        n -= 1
        gs.atomic_max(out, 0, 0)


@gs.kernel
def other_forms(out, form):
    if form == 0:
        for _ in range(3):
            for _ in range(1_500_000):
                gs.atomic_add(out, 0, 1)
    elif form == 1:
        while gs.atomic_add(out, 0, 1) < 3_000_000:
            pass
    elif form == 2:
        spin(out, 1_500_000)
        spin(out, 1_500_000)
    elif form == 3:
        for i in range(3_000_000):
            if gs.atomic_load(out, 1):
                break
            out[0] = i
    elif gs.block_id() == 0:
        while gs.atomic_load(out, 1, "acquire", "device") == 0:
            pass
    else:
        for _ in range(3_000_000):
            gs.atomic_add(out, 0, 1)
        gs.atomic_store(out, 1, 1, "release", "device")


@pytest.mark.parametrize("form", range(5), ids=["nested", "queue", "calls", "cancellable", "awaited"])
def test_other_loops_that_near_their_ends_finish(low_limit, form):
    result = run(subject_of(other_forms, 1 + (form == 4), 1, zeros(), form), Schedule())
    assert result.ok and result.steps > 2 * LIMIT


@gs.kernel
def unending(out, form):
    tries = 0
    if form == 0:
        while gs.atomic_load(out, 0, "acquire", "device") == 0 and tries < 1_000_000_000:
            tries += 1
    elif form == 1:
        for _ in range(1_000_000_000):
            if gs.atomic_load(out, 0, "acquire", "device"):
                break
    elif form == 2:
        while out[0] == 0:
            for i in range(100):
                tries += gs.atomic_add(out, 1, i)
    else:
        for i in range(1 << 40):
            tries += gs.atomic_add(out, 1, i)
    out[2] = tries


@pytest.mark.parametrize("form", range(4), ids=["tries", "break", "endless", "too long"])
def test_waits_and_endless_loops_are_soon_given_up(low_limit, form):
    result = run(subject_of(unending, 1, 1, zeros(), form), Schedule())
    assert result.inconclusive.limit is Limit.STEPS and result.steps < 6 * LIMIT
    expected = re.search(r"would take about ([\d,]+);", result.inconclusive.message)
    assert form != 3 or 1 << 40 <= int(expected[1].replace(",", "")) * 1.1 < 1 << 42
    assert "--max-steps" in result.inconclusive.message


def test_a_counted_loop_has_a_limit_too(low_limit, monkeypatch):
    monkeypatch.setattr(long_loops, "MOST_STEPS", 2 * LIMIT)
    subject = subject_of(counted, 1, 32, zeros(), 100_000, 0)
    assert run(subject, Schedule()).inconclusive.limit is Limit.STEPS
    assert run(replace(subject, step_limit=4 * LIMIT), Schedule()).ok


def test_gs_check_takes_the_limit():
    reports = [gs.check(counted[1, 32], zeros(), 1000, 0, max_steps=limit) for limit in (10_000, 100_000)]
    assert [report.inconclusive for report in reports] == [True, False]
    with pytest.raises(ValueError, match="max_steps must be at least 1"):
        gs.check(counted[1, 32], zeros(), 1000, 0, max_steps=0)


SCRIPT = """
import gpusync as gs

@gs.kernel
def rounds():
    for _ in range(1000):
        gs.sync_threads()

def test_rounds():
    rounds[1, 32]()

if __name__ == "__main__":
    test_rounds()
"""


@pytest.mark.parametrize(("limit", "status"), [(10_000, 3), (100_000, 0)])
def test_the_command_takes_the_limit(tmp_path, limit, status):
    (tmp_path / "rounds.py").write_text(SCRIPT)
    done = CliRunner().invoke(app, ["check", str(tmp_path / "rounds.py"), f"--max-steps={limit}", "--json"])
    assert done.exit_code == status and json.loads(done.stdout)["inconclusive"] == bool(status)


@slow
@pytest.mark.parametrize(("limit", "status"), [(10_000, 3), (100_000, 0)])
def test_a_project_and_pytest_take_the_limit(pytester, limit, status):
    pytester.makepyfile(test_rounds=SCRIPT)
    pytester.makepyprojecttoml(f'[[tool.gpusync.checks]]\nfile = "test_rounds.py"\nmax-steps = {limit}')
    assert CliRunner().invoke(app, ["check"]).exit_code == status
    assert pytester.runpytest_subprocess("--gpusync-check", f"--gpusync-max-steps={limit}").ret == bool(
        status
    )


def test_a_terminal_gets_a_bar_that_fills_and_is_wiped(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    assert gs.check(counted[1, 32], zeros(), 100_000, 0) and not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert gs.check(counted[1, 32], zeros(), 100_000, 0)
    shown = capsys.readouterr().err
    filled = [len(bar) for bar in re.findall(r"checking counted, run 1 of 1: \[(#*)\.*\]", shown)]
    assert filled == sorted(filled) and len(set(filled)) > 10 and shown.endswith("\r\x1b[K")
