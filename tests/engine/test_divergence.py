"""Barriers that some threads reach in another round of a loop, or skip on their way out."""

import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Reason
from tests.engine.support import faults_of, only_fault, subject_of, zeros


@gs.function(inline=False)
def meet_if(condition):
    if condition:
        gs.sync_threads()


@gs.kernel
def in_turn(group):
    for turn in range(2):
        if gs.thread_id() // group % 2 == turn:
            gs.sync_threads()


@gs.kernel
def in_turn_through_a_call(group):
    for turn in range(2):
        meet_if(gs.thread_id() // group % 2 == turn)


@pytest.mark.parametrize(
    ("kernel", "target", "group"),
    [
        (in_turn, "sm_90", 1),
        (in_turn, "sm_90", 32),
        (in_turn, "gfx942", 64),
        (in_turn_through_a_call, "sm_90", 32),
    ],
)
def test_a_barrier_is_reached_in_one_round(kernel, target, group):
    assert only_fault(subject_of(kernel, 1, 128, group, target=target)).reason is Reason.DIFFERENT_ROUNDS
    assert faults_of(subject_of(kernel, 1, 128, 128, target=target)) == ()


@gs.kernel
def after_many_rounds(apart):
    for turn in range(3000):
        if turn == 2000 + gs.warp_id() * apart:
            gs.sync_threads()


@gs.kernel
def in_an_inner_or_an_outer_round(apart):
    for outer in range(2):
        for inner in range(2):
            if outer == gs.warp_id() * apart and inner != outer:
                gs.sync_threads()


@gs.kernel
def in_a_callers_or_its_own_round(apart):
    for outer in range(2):
        meet_in_round(1 - outer, outer == gs.warp_id() * apart)


@gs.function(inline=False)
def meet_in_round(wanted, condition):
    for inner in range(2):
        if condition and inner == wanted:
            gs.sync_threads()


@pytest.mark.parametrize(
    "kernel", [after_many_rounds, in_an_inner_or_an_outer_round, in_a_callers_or_its_own_round]
)
def test_every_round_of_every_loop_is_told_apart(kernel):
    assert only_fault(subject_of(kernel, 1, 64, 1)).reason is Reason.DIFFERENT_ROUNDS
    assert faults_of(subject_of(kernel, 1, 64, 0)) == ()


COUNTED = """.version 8.0
.target sm_90
.address_size 64
.visible .entry k(.param .u32 group) {
  .reg .b32 %turn, %mine, %group; .reg .pred %p;
  ld.param.u32 %group, [group]; mov.u32 %mine, %tid.x; div.u32 %mine, %mine, %group; and.b32 %mine, %mine, 1;
  mov.u32 %turn, 0;
again:
  setp.eq.u32 %p, %turn, %mine;
  @%p bar.sync 1, 64;
  add.u32 %turn, %turn, 1; setp.lt.u32 %p, %turn, 2;
  @%p bra again;
}
"""


def test_at_a_barrier_with_a_count_only_the_lanes_of_a_warp_must_be_in_one_round(tmp_path):
    (tmp_path / "k.ptx").write_text(COUNTED)
    launch = gs.load(tmp_path / "k.ptx")["k"][1, 64]
    (finding,) = gs.check(launch, 1).findings
    assert "different rounds" in finding.message
    assert gs.check(launch, 32).ok


def test_rounds_of_a_loop_that_has_been_left_do_not_count():
    @gs.kernel
    def kernel(meets):
        for outer in range(5):
            for _ in range(gs.thread_id() % 3):
                if meets:
                    gs.sync_threads()
            if outer % 2:
                gs.sync_threads()

    assert faults_of(subject_of(kernel, 1, 64, 0)) == ()
    assert faults_of(subject_of(kernel, 1, 64, 1))[0].kind == "barrier"


def test_counting_rounds_leaves_a_hang_provable():
    @gs.kernel
    def kernel(flags):
        while gs.atomic_load(flags, 0, "acquire", "device") == 0:
            if flags[1]:
                gs.sync_threads()

    assert only_fault(subject_of(kernel, 1, 2, zeros())).kind == "hang"


@gs.kernel
def skip_and_write(data, reads, is_warp):
    if gs.thread_id() < 7:
        if is_warp:
            gs.sync_lane()
        else:
            gs.sync_threads()
        data[128 + gs.thread_id()] = data[reads + gs.thread_id()]
    data[gs.thread_id()] = 1


@pytest.mark.parametrize(
    ("target", "reads", "is_warp", "kinds"),
    [
        ("gfx942", 8, 0, ["race"]),
        ("gfx942", 8, 1, ["race"]),
        ("gfx942", 64, 0, []),  # The barrier waits for another wave to end.
        ("gfx942", 0, 0, []),
        ("sm_90", 8, 0, []),
    ],
)
def test_lanes_in_lockstep_that_skip_a_barrier_go_on_only_after_it(target, reads, is_warp, kinds):
    subject = subject_of(skip_and_write, 1, 128, zeros(), reads, is_warp, target=target)
    assert [fault.kind for fault in faults_of(subject)] == kinds


@gs.kernel
def pad_and_leave(data, count):
    if gs.thread_id() >= count:
        data[gs.thread_id()] = 0
        return
    gs.sync_threads()
    data[128 + gs.thread_id()] = data[127 - gs.thread_id()]


@pytest.mark.parametrize(
    ("target", "count", "kinds"), [("gfx942", 100, ["race"]), ("gfx942", 64, []), ("sm_90", 100, [])]
)
def test_lanes_in_lockstep_may_run_the_branch_of_their_exit_after_the_barrier(target, count, kinds):
    subject = subject_of(pad_and_leave, 1, 128, zeros(), count, target=target)
    assert [fault.kind for fault in faults_of(subject)] == kinds


@gs.kernel
def pad_the_last_tile(data, count):
    tile = gs.shared_array(64, gs.int32)
    for start in range(0, count, 64):
        if start + gs.thread_id() >= count:
            tile[gs.thread_id()] = 0
            continue
        tile[gs.thread_id()] = 1
        gs.sync_threads()
        data[start + gs.thread_id()] = tile[63 - gs.thread_id()]
        gs.sync_threads()


@pytest.mark.parametrize(
    ("target", "count", "kinds"), [("gfx942", 100, ["race"]), ("gfx942", 128, []), ("sm_90", 100, [])]
)
def test_so_may_lanes_that_could_have_come_to_the_barrier_in_a_later_round(target, count, kinds):
    subject = subject_of(pad_the_last_tile, 1, 64, zeros(), count, target=target)
    assert [fault.kind for fault in faults_of(subject)] == kinds


@gs.kernel
def skip_and_meet(data, is_warp, then):
    if gs.thread_id() < 7:
        gs.sync_lane() if is_warp else gs.sync_threads()
    data[gs.thread_id()] = 1
    if then == 1:
        gs.sync_threads()
    elif then == 2:
        gs.sync_lane()
    elif then == 3:
        gs.sync_lane(gs.lane_mask())


@pytest.mark.parametrize(
    ("is_warp", "then", "kinds"),
    [
        (0, 0, []),
        (0, 1, ["barrier"]),
        (0, 2, ["lane"]),
        (0, 3, []),
        (1, 0, []),
        (1, 1, ["lane"]),
        (1, 2, ["lane"]),
    ],
)
def test_lanes_in_lockstep_that_skip_a_barrier_must_not_meet_the_others_again(is_warp, then, kinds):
    subject = subject_of(skip_and_meet, 1, 64, zeros(), is_warp, then, target="gfx942")
    assert [fault.kind for fault in faults_of(subject)] == kinds
