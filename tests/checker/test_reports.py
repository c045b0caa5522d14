"""What `gs.check` and `gs.checking` promise beyond the faults themselves."""

import threading
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from tests.checker.support import changed, check, written

LAST_BLOCK = """
    data[gs.block_id()] = 1
    {}
    if gs.atomic_add(flags, 0, 1, "relaxed", "device") == gs.num_blocks() - 1:
        {}
        out[0] = data[0] + data[1]
        {}
"""
RELEASE, ACQUIRE = 'gs.fence("release", "device")', 'gs.fence("acquire", "device")'


@gs.kernel
def increment(x):
    x[gs.global_id()] += 1


@gs.kernel
def last_wins(x):
    x[0] = gs.global_id()


def test_two_faults_are_two_findings_and_their_fixes_work_together(tmp_path):
    body = """
        gs.atomic_add(out, 0, 1, "relaxed", "block")
        tile = gs.shared_array(64, gs.int32)
        tile[gs.thread_id()] = 1
        data[gs.global_id()] = tile[63 - gs.thread_id()]
    """
    path = written(tmp_path, body, 2, 64)
    first, second = check(path).findings
    assert first.verified and second.verified
    assert check(changed(tmp_path, path, first.changes + second.changes)).ok


def test_two_faults_with_no_fix_are_still_two_findings(tmp_path):
    report = check(
        written(tmp_path, "out[0] = gs.block_id()\ndata[0] = gs.block_id()\nflags[gs.block_id()] = out[0]")
    )
    assert [finding.verified for finding in report.findings] == [False, False]
    assert "hint: " in str(report) and "re-run" not in str(report)


def test_a_hand_over_that_lacks_both_halves_is_one_finding(tmp_path):
    [finding] = check(written(tmp_path, LAST_BLOCK.format("", "", ""))).findings
    assert finding.message.startswith("no release and no acquire")
    assert finding.fix == 'give `atomic_add` on line 8 the order "acq_rel"'


def test_a_fence_on_the_wrong_side_is_pointed_out(tmp_path):
    [finding] = check(written(tmp_path, LAST_BLOCK.format(RELEASE, "", ACQUIRE))).findings
    assert any("would have to come" in at.label and ACQUIRE in at.text for at in finding.locations)


def test_a_fence_on_the_wrong_memory_is_named(tmp_path):
    path = written(tmp_path, LAST_BLOCK.format('gs.fence("release", "device", "shared")', ACQUIRE, ""))
    [finding] = check(path).findings
    assert finding.fix == 'give `fence` on line 7 the space "all"'
    assert check(changed(tmp_path, path, finding.changes)).ok


@pytest.mark.parametrize(("operator", "expected"), [("-=", 3), ("|=", 15), ("^=", 15), ("&=", 0)])
def test_each_plain_update_becomes_its_own_atomic(tmp_path, operator, expected):
    body = f"out[0] {operator} {'-' * (operator == '-=')}(1 << gs.block_id())"
    path = written(tmp_path, body, grid=2 if operator == "-=" else 4)
    mended = check(changed(tmp_path, path, check(path).findings[0].changes))
    assert mended.ok and mended.outputs[2][0] == expected


def test_a_lost_wakeup_is_mended_with_seq_cst_fences(tmp_path):
    body = """
        gs.atomic_store(flags, gs.block_id(), 1, "relaxed", "device")
        other = gs.atomic_load(flags, 1 - gs.block_id(), "relaxed", "device")
        if other:
            gs.atomic_store(data, 0, 1, "relaxed", "device")
        while gs.atomic_load(data, 0, "relaxed", "device") == 0:
            pass
    """
    [finding] = check(written(tmp_path, body)).findings
    assert (finding.kind, finding.fix) == ("hang", 'add `gs.fence("seq_cst", "device")` before line 7')


def test_a_message_in_updates_keeps_both_halves_of_its_fix(tmp_path):
    body = """
        if gs.block_id() == 0:
            gs.atomic_add(data, 0, 1, "relaxed", "device")
            gs.atomic_add(flags, 0, 1, "relaxed", "device")
        elif gs.atomic_add(flags, 0, 0, "relaxed", "device"):
            assert gs.atomic_add(data, 0, 0, "relaxed", "device")
    """
    [finding] = check(written(tmp_path, body)).findings
    assert [change.text for change in finding.changes] == ['"release"', '"acquire"']


def test_forgotten_dynamic_shared_memory_is_named(tmp_path):
    [finding] = check(written(tmp_path, "gs.dynamic_shared_array(gs.int32)[0] = 1")).findings
    assert "shared_bytes=" in finding.fix


def test_a_fix_brings_its_import(tmp_path):
    path = tmp_path / "names.py"
    path.write_text(
        "from gpusync import kernel as compiled, thread_id\nCASE = dict(grid=1, block=64)\n@compiled\n"
        "def kernel(data, flags, out):\n    data[thread_id()] = 1\n"
        "    out[thread_id()] = data[63 - thread_id()]\n"
    )
    assert check(changed(tmp_path, path, check(path).findings[0].changes)).ok


def test_a_fault_in_the_library_is_reported_at_the_users_line(tmp_path):
    path = written(tmp_path, "if gs.thread_id() % 2:\n    gs.block_sum(1)\ngs.sync_threads()", 1, 64)
    [finding] = check(path).findings
    assert {location.file for location in finding.locations} == {str(path)}


def test_a_fault_in_a_helper_shows_the_call(tmp_path):
    helpers = "@gs.function\ndef put(out):\n    out[0] = gs.block_id()\n"
    [finding] = check(written(tmp_path, "put(out)", helpers=helpers)).findings
    assert [(at.role, at.text.strip()) for at in finding.locations][-1] == ("call", "put(out)")


def test_a_clean_report_lists_the_synchronization_that_never_ran(tmp_path):
    report = check(written(tmp_path, "if data[0]:\n    gs.threadfence()\ngs.sync_threads()"))
    assert report.ok and report
    assert [at.text.strip() for at in report.launches[0].unreached] == ["gs.threadfence()"]
    assert "never ran" in str(report)


def test_a_run_that_does_not_end_is_not_clean(tmp_path):
    report = check(written(tmp_path, "n = 0\nwhile n >= 0:\n    n += 1\nout[0] = n", 1))
    assert (report.ok, report.inconclusive, report.findings) == (False, True, [])
    assert "inconclusive" in str(report)


class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


def test_outputs_have_the_arguments_shape_and_the_arguments_stay_as_they_were():
    @gs.kernel
    def fill(pair, scale, more):
        pair.right[0] = scale
        more[1][0] = 2 * scale

    x = np.zeros(4)
    pair, scale, more = gs.check(fill[1, 1], Pair(x[:1], x[1:]), more=(1, x[2:]), scale=3).outputs
    assert (pair.right.tolist(), scale, more[0], more[1].tolist()) == ([3, 6, 0], 3, 1, [6, 0])
    assert not x.any()


def test_a_kernel_without_its_sizes_is_refused():
    with pytest.raises(TypeError, match=r"gs.check\(kernel\[grid, block\], x, y\)"):
        gs.check(increment, np.zeros(1))


def test_launches_inside_checking_take_effect(device):
    x = gs.zeros(128, np.int32, device)
    with gs.checking() as checks:
        increment[2, 64](x)
        increment[2, 64](x)
    assert (x.numpy() == 2).all()
    assert len(checks.report.launches) == 2


def test_checking_for_another_warp_size_keeps_the_checked_result():
    @gs.kernel
    def width(x):
        x[0] = gs.num_lanes()

    x = np.zeros(1, np.int32)
    with gs.checking(target="gfx942"):
        width[1, 1](x)
    assert x[0] == 64


def test_a_finding_raises_before_the_launch_changes_anything():
    x = np.full(1, -1)
    with pytest.raises(gs.CheckError, match=r"error\[race\]") as raised, gs.checking():
        last_wins[2, 1](x)
    assert (raised.value.report.findings[0].kernel, x[0]) == ("last_wins", -1)
    last_wins[2, 1](x)
    assert x[0] >= 0


def test_checking_covers_other_threads():
    with gs.checking() as checks:
        thread = threading.Thread(target=increment[1, 1], args=[np.zeros(1)])
        thread.start()
        thread.join()
    assert len(checks.report.launches) == 1


def test_an_access_that_a_fix_makes_atomic_gets_the_scope_of_all_its_races(tmp_path):
    body = """
        if gs.block_id() == 0 or gs.atomic_load(flags, 0, "acquire") == 0:
            out[0] += 1
        gs.sync_threads()
        gs.atomic_store(flags, 0, 1, "release")
    """
    path = written(tmp_path, body, 2, 2)
    (finding,) = check(path).findings
    assert finding.fix == 'use `gs.atomic_add(out, 0, 1, "relaxed", "device")` on line 7'
    assert finding.verified and check(changed(tmp_path, path, finding.changes)).ok


def test_dekkers_fence_on_the_wrong_memory_is_what_gets_fixed(tmp_path):
    body = """
        gs.atomic_store(flags, gs.thread_id(), 1, "relaxed")
        gs.fence("seq_cst", "block", "shared")
        if gs.atomic_load(flags, 1 - gs.thread_id(), "relaxed") == 0:
            out[0] += 1
    """
    path = written(tmp_path, body, 1, 2)
    (finding,) = check(path).findings
    assert "a fence on the wrong memory" in finding.message
    assert finding.verified and check(changed(tmp_path, path, finding.changes)).ok


def test_a_misaligned_vector_is_not_blamed_on_the_arrays_length(tmp_path):
    (finding,) = check(written(tmp_path, "out[0] = gs.load_vector(data, 1, 4)[0]", 1)).findings
    assert finding.fix == "align the address to the size of the whole access"


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("before", ["pass", "gs.sync_threads()", "gs.sync_lane()"])
def test_lanes_may_store_one_value_but_each_races_with_anothers_next_store(tmp_path, target, before):
    body = "{}\nout[0] = 1\nif gs.thread_id() == {}:\n    out[0] = 5"
    for lane in (0, 7, 31):
        (finding,) = check(written(tmp_path, body.format(before, lane), 1, 32), target=target).findings
        assert finding.kind == "race" and finding.verified
    assert check(written(tmp_path, body.format(before, 32), 1, 32), target=target).ok
