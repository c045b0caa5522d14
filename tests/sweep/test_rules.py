"""Each reason for which the sweep gives up, beside a twin that it proves clean."""

from dataclasses import replace

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.run import explore
from gpusync.checker.run.results import Run
from gpusync.checker.sweep import driver
from gpusync.checker.sweep.driver import sweep
from gpusync.checker.sweep.interpreter.state import Outcome
from gpusync.runtime import bulk
from tests.checker.test_values import last_of
from tests.engine.support import subject_of, zeros


@gs.kernel
def reverse_tile(data, is_faulty):
    tile = gs.shared_array(128, gs.int32)
    for _ in range(2):
        tile[gs.thread_id()] = data[gs.global_id()] + gs.thread_id()
        gs.sync_threads()
        data[gs.global_id()] = tile[127 - gs.thread_id()]
        if not is_faulty:
            gs.sync_threads()


@gs.kernel
def swap_with_lane(data, is_faulty):
    data[gs.global_id()] = gs.thread_id()
    if not is_faulty:
        gs.sync_lane()
    data[512 + gs.global_id()] = data[gs.global_id() ^ 1]


@gs.kernel
def read_before_the_last_block_writes(data, is_faulty):
    assert data[0] < 9
    if gs.global_id() == 511:
        data[0 if is_faulty else 1] = 5


@gs.kernel
def count_and_look(data, is_faulty):
    gs.atomic_add(data, gs.thread_id() % 4, 1)
    data[512 + gs.global_id()] = data[3 if is_faulty else 4] + 1


@gs.kernel
def count_in_scope(data, is_faulty):
    if is_faulty:
        gs.atomic_add(data, 0, 1, "relaxed", "block")


@gs.kernel
def call_twice(data, is_faulty):
    data[gs.global_id()] = last_of(4) + last_of(3 if is_faulty else 4)


@gs.kernel
def fill_in_the_first_block(data, is_faulty):
    tile = gs.shared_array(128, gs.int32)
    if gs.block_id() == 0 or not is_faulty:
        tile[gs.thread_id()] = 1
    data[gs.global_id()] = tile[gs.thread_id()] + 1


@gs.kernel
def overrun(data, is_faulty):
    data[gs.global_id() + 512 + is_faulty] = 1


@gs.kernel
def wait_in_turns(data, is_faulty):
    for turn in range(2):
        if (gs.thread_id() // 64 if is_faulty else 0) != turn:
            continue
        gs.sync_threads()


@gs.kernel
def pad_and_leave(data, is_faulty):
    if gs.thread_id() >= 100:
        return
    if is_faulty and gs.thread_id() >= 90:
        data[gs.global_id()] = 1
        return
    gs.sync_threads()
    data[512 + gs.global_id()] = data[gs.global_id() ^ 7] + 1


@gs.kernel
def shuffle_from_the_departed(data, is_faulty):
    if is_faulty and gs.lane_id() == 5:
        return
    data[gs.global_id()] = gs.shuffle_idx(gs.thread_id(), 5)


@gs.kernel
def wait_for_nobody(data, is_faulty):
    while data[0] < is_faulty:
        pass


@pytest.mark.parametrize(
    ("kernel", "target", "reason"),
    [
        (reverse_tile, "sm_90", Outcome.CONFLICT),
        (swap_with_lane, "sm_90", Outcome.CONFLICT),
        (read_before_the_last_block_writes, "sm_90", Outcome.CONFLICT),
        (count_and_look, "sm_90", Outcome.CONFLICT),
        (count_in_scope, "sm_90", Outcome.BAD_ADDRESS),
        (call_twice, "sm_90", Outcome.UNSET),
        (fill_in_the_first_block, "sm_90", Outcome.UNSET),
        (overrun, "sm_90", Outcome.UNMODELLED),
        (wait_in_turns, "sm_90", Outcome.DIVERGED),
        (pad_and_leave, "gfx942", Outcome.DIVERGED),
        (shuffle_from_the_departed, "sm_90", Outcome.DIVERGED),
        (wait_for_nobody, "sm_90", Outcome.TOO_LONG),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_the_sweep_proves_only_the_clean_twin(kernel, target, reason, monkeypatch):
    monkeypatch.setattr(driver, "MOST_WORK", 1 << 20)
    clean, faulty = (subject_of(kernel, 4, 128, zeros(1024), flag, target=target) for flag in (0, 1))
    proof = sweep(clean)
    assert isinstance(proof, Run)
    assert all(map(np.array_equal, proof.outputs, explore(clean, count=1).runs[0].outputs))
    assert sweep(faulty) is reason
    assert explore(faulty).failing


@gs.kernel
def scatter(sums, keys, values):
    gs.atomic_add(sums, keys[gs.global_id()], values[gs.global_id()])


def test_floats_are_added_in_one_order_on_any_number_of_cores(monkeypatch):
    draw, outputs = np.random.default_rng(0), []
    keys, values = draw.integers(0, 3, 1 << 17), draw.normal(size=1 << 17).astype(np.float32)
    for cores in ("1", "2", "7"):
        monkeypatch.setenv("GPUSYNC_CORES", cores)
        report = gs.check(scatter[512, 256], zeros(3, np.float32), keys, values)
        assert report.ok and report.launches[0].exhaustive
        outputs.append(report.outputs[0].tobytes())
    in_turn = zeros(3, np.float32)
    np.add.at(in_turn, keys, values)
    assert set(outputs) == {in_turn.tobytes()}


@gs.kernel
def take_tickets(counter, tickets):
    tickets[gs.global_id()] = gs.atomic_add(counter, 0, 1)


@gs.kernel
def add_and_clamp(total):
    gs.atomic_add(total, 0, 1)
    gs.atomic_min(total, 0, 7)


def test_what_depends_on_the_schedule_is_left_to_the_engine():
    assert sweep(subject_of(take_tickets, 2, 32, zeros(), zeros())) is Outcome.UNMODELLED
    assert sweep(subject_of(add_and_clamp, 2, 32, zeros())) is Outcome.UNMODELLED


def test_a_large_launch_that_the_sweep_gives_up_on_gets_its_finding():
    assert gs.check(reverse_tile[128, 128], zeros(1 << 14), 0).ok
    (finding,) = gs.check(reverse_tile[128, 128], zeros(1 << 14), 1).findings
    assert finding.kind == "race"


@gs.kernel
def count_threads(total):
    gs.atomic_add(total, 0, 1, "seq_cst", "system")


def test_tuning_a_swept_launch_keeps_the_scope_that_its_blocks_need():
    tuned = str(gs.tune(count_threads[64, 128], zeros(1)))
    assert '"relaxed", "device"' in tuned


ADDING = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry add(.param .u64 total, .param .f32 value) {
  .reg .b64 %address;
  .reg .f32 %value, %old;
  ld.param.u64 %address, [total];
  ld.param.f32 %value, [value];
  atom.global.add.f32 %old, [%address], %value;
  ret;
}
"""


def test_a_float_atom_is_swept_unless_its_sum_must_be_flushed():
    add = gs.loads(ADDING)["add"]
    proof = sweep(subject_of(add, 2, 32, zeros(1, np.float32), 0.5))
    assert proof.outputs[0].view(np.float32)[0] == 32
    assert sweep(subject_of(add, 1, 1, np.float32([-1.5e-38]), 2e-38)) is Outcome.UNMODELLED


@gs.kernel
def touch_bytes(data):
    data[9] = data[2] + data[3]


def test_footprints_have_just_the_bytes_that_were_touched():
    subject = replace(subject_of(touch_bytes, 1, 1, zeros(14, np.uint8)), keeps_footprints=True)
    ((reads, writes),) = sweep(subject).footprints.values()
    assert (reads.tolist(), writes.tolist()) == ([0b1100, 0, 0, 0], [0, 0, 0b0010, 0])


@gs.function(inline=False)
def through_a_large_array(value):
    own = gs.local_array(1 << 12, gs.int32)
    own[value] = value
    return own[value]


@gs.kernel
def call_often(data, calls):
    for call in range(calls):
        data[gs.global_id()] = through_a_large_array(call)


@pytest.mark.parametrize(("blocks", "calls"), [(64, 0), (1, 64)])
def test_clearing_large_local_arrays_leaves_time_for_ctrl_c(blocks, calls, monkeypatch):
    """Each block and each call clears 2 MiB, and does little else."""
    looks = []
    monkeypatch.setenv("GPUSYNC_CORES", "1")
    monkeypatch.setattr(driver, "SLICE", 1 << 20)
    monkeypatch.setattr(driver, "stop_if_cancelled", lambda: looks.append(None))
    assert sweep(subject_of(call_often, blocks, 128, zeros(128 * blocks), calls)).ok
    assert len(looks) >= 8


def test_many_cores_do_not_multiply_the_memory_of_large_workers(monkeypatch):
    offered = []
    monkeypatch.setattr(driver, "HELPERS_BYTES", 10 << 20)
    monkeypatch.setattr(driver, "across_cores", lambda work, most: (offered.append(most), work()))
    assert sweep(subject_of(call_often, 64, 128, zeros(128 * 64), 0)).ok
    assert offered == [3]


@gs.kernel
def walk(data, stride):
    place = 0
    while place < 1 << 14:
        data[gs.thread_id()] += data[32 + place]
        place += stride


def test_only_a_block_that_moves_through_memory_gets_more_time_for_it(monkeypatch):
    looks = []
    monkeypatch.setattr(driver, "MOST_WORK", 1 << 16)
    monkeypatch.setattr(driver, "SLICE", 1 << 16)
    assert sweep(subject_of(walk, 1, 32, zeros(1 << 16), 1)).ok
    monkeypatch.setattr(driver, "stop_if_cancelled", lambda: looks.append(None))
    assert sweep(subject_of(walk, 1, 32, zeros(1 << 16), 0)) is Outcome.TOO_LONG
    assert len(looks) <= 2


@gs.kernel
def touch_one(large):
    large[gs.thread_id()] += 1


def test_a_large_allocation_is_copied_only_where_it_is_touched(monkeypatch):
    subject = subject_of(touch_one, 1, 32, zeros(1 << 20))
    (whole,) = subject.allocations
    pieces = tuple(
        replace(whole, address=whole.address + start, contents=whole.contents[start : start + (1 << 20)])
        for start in range(0, len(whole.contents), 1 << 20)
    )
    copied, joined = [], bulk.joined
    monkeypatch.setattr(bulk, "joined", lambda part: copied.append(len(part)) or joined(part))
    assert sweep(replace(subject, allocations=pieces)).ok
    assert copied == [1 << 20]
