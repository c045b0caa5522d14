"""The verdicts on volatile data, unset memory, unused values and watchdogs do not depend on the seed."""

import numpy as np
import pytest

import gpusync as gs
from tests.programs.test_agents import runner
from tests.programs.test_cases import FOLDER
from tests.support import slow

pytestmark = slow
SEEDS = range(20)

FAULTY = {
    "volatile_partials": "race",
    "atomic_totals": "race",
    "message_test": "race",
    "ticket_never_zeroed": "uninitialised",
    "tail_rows_not_filled -arch=sm_90a": "uninitialised",
    "named_barrier_run_ahead -arch=sm_90a": "barrier",
    "grid_barrier_fences_on_arrival -arch=sm_90a": "race",
    "arrive_early -DWORK=1": "race",
}
PROGRAMS = {
    **{command: [kind] for command, kind in FAULTY.items()},
    **{f"{command} -DFIXED": [] for command in FAULTY},
    **{f"quiet_{name}": [] for name in ("best_so_far", "masked_tail", "packed_look_back")},
    **{f"spin_timeout -DCLOCK={clock}": [] for clock in range(3)},
    **{f"spin_timeout -DCLOCK={clock} -DLOST": ["hang"] for clock in range(3)},
    "speculated_load": [],
    "widened_load": [],
    "same_value": ["race"],
    "volatile_warp": ["race"],
    "folded_race": ["race"] * 2,
    "volatile_as_plain": ["race"] * 4,
}


def program(folder, command):
    name, *flags = command.split()
    return runner(folder, FOLDER / f"{name}.cu", *flags)


@pytest.mark.parametrize("command", PROGRAMS)
def test_a_program_has_one_verdict(tmp_path, command):
    run = program(tmp_path, command)
    for seed in SEEDS:
        report = run(seed=seed)
        assert [each.kind for each in report.findings] == PROGRAMS[command], (seed, report)
        assert report.findings or report.ok, (seed, report)


def test_a_refusal_is_no_finding(tmp_path):
    run = program(tmp_path, "trap_after_refusal")
    for seed in SEEDS:
        report = run(seed=seed)
        assert report.inconclusive and not report.findings, (seed, report)


@pytest.mark.parametrize("seed", SEEDS)
def test_much_unrelated_work_does_not_change_the_fix(tmp_path, seed):
    (finding,) = program(tmp_path, "arrive_early -DWORK=400")(seed=seed).findings
    assert finding.verified and "__syncthreads()" in finding.fix, finding


@gs.kernel
def histogram_never_zeroed(x, totals):
    bins = gs.shared_array(64, gs.int32)
    gs.atomic_add(bins, x[gs.global_id()], 1, "relaxed", "block")
    gs.sync_threads()
    gs.atomic_add(totals, gs.thread_id(), bins[gs.thread_id()], "relaxed", "device")


@gs.kernel
def one_narrow_atomic(x, totals):
    if gs.global_id() == 0:
        gs.atomic_add(totals, 0, 1, "relaxed", "block")
    else:
        gs.atomic_add(totals, 0, 1, "relaxed", "device")


@pytest.mark.parametrize(
    "launch, kind",
    [
        (histogram_never_zeroed[4, 64], "uninitialised"),
        (one_narrow_atomic[8, 256], "race"),
        (one_narrow_atomic[1024, 256], "race"),
    ],
    ids=["never-zeroed", "narrow-among-few", "narrow-among-many"],
)
def test_a_kernel_has_one_verdict(launch, kind):
    for seed in SEEDS:
        report = gs.check(launch, np.zeros(256, np.int32), np.zeros(64, np.int32), seed=seed)
        assert [each.kind for each in report.findings] == [kind], (seed, report)
