"""The work for each launch and each finding does not grow with their number. Nothing here is timed."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.fixes.search import Repair
from gpusync.checker.settings import Settings
from gpusync.programs.device.execution import live
from gpusync.programs.device.execution.effort import Choices
from gpusync.programs.device.host.threads import Hosts
from gpusync.programs.process.recipes import Recipe
from gpusync.programs.runner import run_program
from tests.support import NVCC, slow

needs_nvcc = pytest.mark.skipif(sys.platform != "linux" or not NVCC, reason="needs nvcc")


def spy(monkeypatch, owner, name, measure):
    """A list that gets `measure` of each call's object and result."""
    method, found = getattr(owner, name), []

    def noted(self, *arguments, **keywords):
        result = method(self, *arguments, **keywords)
        found.append(measure(self, result))
        return result

    monkeypatch.setattr(owner, name, noted)
    return found


def run_many(*arguments):
    recipe = Recipe.parse([str(Path(__file__).parent / "sources/many_calls.cu")])
    assert run_program(recipe, arguments, Settings(), Choices()).report.ok


@needs_nvcc
def test_a_host_function_does_not_go_through_the_work_before_it(monkeypatch):
    known = spy(monkeypatch, Hosts, "start", lambda hosts, _: len(hosts.agents[-1].known))
    run_many("50", "calls")
    assert len(known) == 50 and max(known) < 5


@needs_nvcc
def test_an_episode_leaves_out_the_blocks_that_are_yet_to_be_allocated(monkeypatch):
    monkeypatch.setattr(live, "EPISODE_LAUNCHES", 8)
    sizes = spy(monkeypatch, live.LiveWorld, "episode", lambda _, episode: len(episode.subject.allocations))
    run_many("80", "none")
    assert len(sizes) == 10 and max(sizes) < 12


@slow
def test_many_barriers_are_weighed_in_few_trials_with_the_same_report(tmp_path, monkeypatch):
    """Each array needs a barrier of its own, but for the last two, which one barrier serves."""
    body = [f"s{i} = gs.shared_array(64, gs.int32)" for i in range(18)]
    for i in range(16):
        body += [f"s{i}[t] = t", f"out[t] += s{i}[63 - t]"]
    body += ["s16[t] = t", "s17[t] = t", "out[t] += s17[63 - t]", "out[t] += s16[63 - t]"]
    lines = ["import gpusync as gs\n@gs.kernel\ndef races(out):", "t = gs.thread_id()", *body]
    (tmp_path / "races.py").write_text("\n    ".join(lines))
    launch = runpy.run_path(tmp_path / "races.py")["races"][1, 64]
    trials = spy(monkeypatch, Repair, "attempt", lambda *_: None)
    quick, quick_trials = gs.check(launch, np.zeros(64, np.int32)), len(trials)
    monkeypatch.setattr(Repair, "needed_barriers", lambda self: set())
    assert gs.check(launch, np.zeros(64, np.int32)) == quick and len(quick.findings) == 17
    assert quick_trials < len(trials) - quick_trials
