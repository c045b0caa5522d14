"""AMD's rules, on the clean and faulty kernels of rules.hip."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run import explore, prepare
from gpusync.ir.ops import Op
from gpusync.ir.types import Space
from tests.support import IS_SLOW

SOURCE = Path(__file__).with_name("rules.hip")
RULES = {
    name: kinds
    for name, *kinds in re.findall(r"^RULE\((\w+), (\w+), (\w+)\)", SOURCE.read_text(), re.MULTILINE)
}
THREADS = 128


def targets_of(name):
    """The default suite tries 32 lanes only where they make a difference."""
    if name.startswith("split_"):
        return ["gfx1201"]
    return ["gfx942", "gfx1100"] if IS_SLOW or len(set(RULES[name])) > 1 else ["gfx942"]


CASES = [(name, target) for name in RULES for target in targets_of(name)]


@functools.cache
def module(target):
    return gs.load(SOURCE, arch=target)


def explored(kernel, target="gfx942", is_strict=False):
    plan = module(target)[kernel][1, THREADS].plan(np.zeros(3 * THREADS, np.int32))
    subject = prepare(plan, target, is_strict=is_strict)
    exploration = explore(subject, most=32)
    assert exploration.inconclusive is None
    return subject, exploration


def verdict(*arguments, **options):
    _, exploration = explored(*arguments, **options)
    return exploration.failing.faults[0].kind if exploration.failing else "clean"


@pytest.mark.parametrize(("name", "target"), CASES)
def test_a_rule_tells_the_twins_apart(name, target):
    assert explored(f"clean_{name}", target)[1].failing is None
    assert verdict(f"faulty_{name}", target) == RULES[name][target != "gfx942"]


IN_STEP = ("volatile", "fence_orders", "clobber", "split", "masks", "push", "plain", "fences_at", "unlock")


@pytest.mark.parametrize(
    ("name", "target"), [each for each in CASES if IS_SLOW or each[0].startswith(IN_STEP)]
)
def test_a_clean_kernel_also_runs_on_the_cpu(name, target):
    subject, exploration = explored(f"clean_{name}", target)
    data = np.zeros(3 * THREADS, np.int32)
    module(target)[f"clean_{name}"][1, THREADS](data)
    assert sorted(data) == sorted(subject.arrays(exploration.runs[0])[0])


def test_a_lost_update_gets_an_atomic():
    launch = module("gfx942")["faulty_volatile_update_that_is_read_back"][1, THREADS]
    assert "update it with an atomic" in str(gs.check(launch, np.zeros(3 * THREADS, np.int32)))


def test_strict_rules_do_not_let_a_fence_order_its_wave():
    assert verdict("clean_fence_orders_only_its_own_wave", is_strict=True) == "race"
    assert verdict("clean_plain_exchange_in_a_wave", is_strict=True) == "clean"


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("barrier_needs_release", Space.GENERIC),
        ("barrier_on_shared_memory", Space.SHARED),
        ("barrier_on_global_memory", Space.GLOBAL),
        ("builtin_wait_is_no_fence", Space.SHARED),
        ("assembly_needs_its_clobber", Space.SHARED),
    ],
)
def test_fences_beside_a_barrier_become_part_of_it(name, space):
    instructions = explored(f"clean_{name}")[0].program.instructions()
    found = [
        (each.op, each.space) for each in instructions if each.op in (Op.FENCE, Op.BARRIER, Op.BARE_BARRIER)
    ]
    assert found == [(Op.BARRIER, space)]


@pytest.mark.parametrize(
    "name", ["reduction_from_16", "wave_sync_holds_only_active_lanes", "fences_at_a_distance"]
)
def test_lockstep_leaves_no_choice_so_one_run_is_enough(name):
    assert len(explored(f"clean_{name}")[1].runs) == 1


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_lanes_past_the_blocks_end_spoil_a_maximum_but_not_a_sum(name, dtype):
    launch, total = module("gfx942")[f"over_a_wave<{name}>"][1, 32], np.zeros(1, dtype)
    assert explore(prepare(launch.plan(total, False), "gfx942")).ok
    launch(total, False)
    assert total[0] == -528
    faults = explore(prepare(launch.plan(total, True), "gfx942")).failing.faults
    assert {fault.reason for fault in faults} == {Reason.ABSENT_SOURCE}


def test_with_ndebug_a_mask_may_name_inactive_lanes_but_must_hold_its_caller():
    kernels = gs.load(SOURCE, defines=["NDEBUG"])
    for name, is_clean in [("faulty_mask_names_an_inactive_lane", True), ("faulty_mask_of_32_lanes", False)]:
        plan = kernels[name][1, THREADS].plan(np.zeros(3 * THREADS, np.int32))
        assert explore(prepare(plan, "gfx942")).ok is is_clean
