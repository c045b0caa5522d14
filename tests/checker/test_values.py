"""A load that races, strays or finds unset memory is a fault only if its value is used."""

import numpy as np
import pytest

import gpusync as gs
from tests.checker.support import check, written


def kinds(launch, *arguments, **options):
    report = gs.check(launch, np.zeros(128, np.int32), *arguments, **options)
    assert not report.inconclusive, report
    return [each.kind for each in report.findings]


@gs.kernel
def histogram(out, zeroes):
    bins = gs.shared_array(64, gs.int32)
    if zeroes:
        bins[gs.thread_id()] = 0
    gs.sync_threads()
    gs.atomic_add(bins, gs.thread_id() // 2, 1, "relaxed", "block")
    gs.sync_threads()
    out[gs.global_id()] = bins[gs.thread_id()]


@gs.kernel
def times_zero(out, fills):
    tile = gs.shared_array(64, gs.int32)
    if gs.thread_id() < 60 or fills:
        tile[gs.thread_id()] = 1
    gs.sync_threads()
    out[gs.global_id()] *= tile[63 - gs.thread_id()]


@gs.kernel
def through_a_shuffle(out, drops):
    tile = gs.shared_array(64, gs.int32)
    t = gs.thread_id()
    if t != 5:
        tile[t] = t
    value = gs.shuffle_xor(tile[t] + 1, 1)
    if t != (4 if drops else 5):
        out[gs.global_id()] = value


@gs.kernel
def through_a_wide_shuffle(out, fills):
    tile, t = gs.shared_array(64, gs.float64), gs.thread_id()
    if t % 32 == fills:
        tile[t] = t
    out[gs.global_id()] = gs.int32(gs.shuffle_idx(tile[t], 1))


@gs.kernel
def through_memory(out, drops):
    tile, own, t = gs.shared_array(64, gs.int32), gs.local_array(4, gs.int32), gs.thread_id()
    if t != 5:
        own[t % 4] = t
    tile[t] = own[t % 4] + 1
    gs.sync_threads()
    if t != (58 if drops else 5):
        out[gs.global_id()] = tile[63 - t]


@gs.kernel
def some_bits(out, masks):
    words, t = gs.shared_array(64, gs.uint32), gs.thread_id()
    words[t] = words[t] & 0xFFFFFF00 | 3
    if (words[t] << 8) & (0xFF00 if masks else 0x1FF00):
        out[gs.global_id()] = 1


@gs.kernel
def as_an_index(out, fills):
    own = gs.local_array(2, gs.uint8)
    own[fills] = 0
    out[gs.global_id()] = out[gs.global_id() + own[1] // 255 * 0]


@gs.kernel
def in_a_later_block(out, fills):
    tile = gs.shared_array(64, gs.int32)
    if gs.block_id() == 0 or fills:
        tile[gs.thread_id()] = 1
    out[gs.global_id()] = tile[gs.thread_id()] + 1


@gs.function(inline=False)
def last_of(count):
    own = gs.local_array(4, gs.int32)
    for index in range(count):
        own[index] = index
    return own[3] + 1


@gs.kernel
def in_a_second_call(out, fills):
    first = last_of(4)
    out[gs.global_id()] = first + last_of(4 if fills else 3)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize(
    "kernel",
    [
        histogram,
        times_zero,
        through_a_shuffle,
        through_a_wide_shuffle,
        through_memory,
        some_bits,
        as_an_index,
        in_a_later_block,
        in_a_second_call,
    ],
    ids=lambda kernel: kernel.name,
)
def test_a_used_value_that_nobody_wrote(kernel, target):
    assert kinds(kernel[2, 64], 0, target=target) == ["uninitialised"]
    assert kinds(kernel[2, 64], 1, target=target) == []


def test_the_finding_shows_the_read_and_the_use():
    (finding,) = gs.check(through_a_shuffle[1, 64], np.zeros(64, np.int32), 0).findings
    assert finding.message == "a read of shared `tile[5]`, which nobody has written"
    assert [each.label for each in finding.locations] == [
        "read by thread 5",
        "the value is used here in thread 4",
    ]


@gs.kernel
def neighbour(out, user, reads_first):
    tile, t = gs.shared_array(64, gs.int32), gs.thread_id()
    tile[t] = 0
    gs.sync_threads()
    if t == (63 if reads_first else 0):
        tile[0] = 1
    seen = tile[0 if t < 8 else t]
    if t == user:
        out[0] = seen


@pytest.mark.parametrize("reads_first", [0, 1])
def test_only_the_threads_that_use_a_racing_load_are_at_fault(reads_first):
    assert kinds(neighbour[1, 64], 9, reads_first) == []
    (finding,) = gs.check(neighbour[1, 64], np.zeros(1, np.int32), 3, reads_first).findings
    assert finding.kind == "race" and "read by thread 3" in str(finding)


@gs.kernel
def two_rounds(out, used):
    tile, t = gs.shared_array(2, gs.int32), gs.thread_id()
    kept = 0
    for round_ in range(2):
        if t == 0:
            tile[round_] = 1
        if round_ == 1:
            gs.sync_threads()
        seen = tile[round_]
        kept += seen if round_ == used else 0
    out[gs.global_id()] = kept


def test_each_round_of_a_loop_is_judged_by_itself():
    assert kinds(two_rounds[1, 64], 1) == []
    assert kinds(two_rounds[1, 64], 0) == ["race"]


def test_a_long_run_blames_a_thread_that_uses_its_value():
    @gs.kernel
    def one_user(out):
        t = gs.thread_id()
        value = out[0]
        if t == 255:
            out[0] = 1
        if t == 254:
            out[1] = value
        for _ in range(100):
            gs.sync_threads()

    (finding,) = gs.check(one_user[1, 256], np.zeros(2, np.int32)).findings
    assert "read by thread 254" in [each.label for each in finding.locations], finding
    assert "sync_lane" in finding.fix, finding


def test_an_unused_load_behind_another_is_judged_too():
    @gs.kernel
    def twice(out, user):
        word, t = gs.shared_array(1, gs.int32), gs.thread_id()
        if t == 0:
            word[0] = 0
        gs.sync_threads()
        first = word[0]
        second = word[0]
        if t == 63:
            word[0] = 1
        out[t] = (first if t == user else 0) + (second if t == 63 else 0)

    assert kinds(twice[1, 64], 63, schedules=1) == []
    assert kinds(twice[1, 64], 3) == ["race"]


def test_padding_may_be_copied_by_a_load_that_races_in_another_thread():
    @gs.kernel
    def copy(out, copiers):
        tile, t = gs.shared_array(64, gs.int32), gs.thread_id()
        if t == 0:
            tile[63] = 1
        value = tile[t]
        if t < copiers:
            out[t] = value

    assert kinds(copy[1, 64], 63) == []
    assert kinds(copy[1, 64], 64) == ["race"]


@pytest.mark.parametrize("inputs", [0, -1])
def test_inputs_that_decide_a_bitwise_result_hide_no_race(inputs):
    @gs.kernel
    def combine(out, x, waits):
        tile, t = gs.shared_array(64, gs.int32), gs.thread_id()
        tile[t] = x[t]
        if waits:
            gs.sync_threads()
        out[t] = tile[t] & tile[63 - t] if inputs == 0 else tile[t] | tile[63 - t]

    x = np.full(64, inputs, np.int32)
    assert kinds(combine[1, 64], x, 0) == ["race"]
    assert kinds(combine[1, 64], x, 1) == []


def test_too_many_suspect_values_give_no_false_alarm(monkeypatch):
    monkeypatch.setattr("gpusync.checker.run.suspects.values.MOST_TAINTS", 32)
    report = gs.check(neighbour[1, 64], np.zeros(1, np.int32), 9, 0)
    assert report.inconclusive and not report.findings


def test_a_race_is_found_if_the_taints_run_out_before_any_value_is_used(monkeypatch):
    @gs.kernel
    def long_sum(out, is_used):
        tile, t = gs.shared_array(32, gs.int32), gs.thread_id()
        tile[t] = t
        total = 0
        for step in range(4096):
            total += tile[(t + step + 1) % 32]
        if is_used:
            out[t] = total

    monkeypatch.setattr("gpusync.checker.run.suspects.values.MOST_TAINTS", 1024)
    out = np.zeros(32, np.int32)
    assert [each.kind for each in gs.check(long_sum[1, 32], out, 1).findings] == ["race"]
    report = gs.check(long_sum[1, 32], out, 0)
    assert report.inconclusive and not report.findings


def test_a_long_run_is_judged_as_a_short_one_is():
    assert kinds(neighbour[400, 64], 99, 0) == []
    (finding,) = gs.check(two_rounds[400, 64], np.zeros(400 * 64, np.int32), 0).findings
    assert "shared" in finding.message and gs.check(two_rounds[400, 64], np.zeros(400 * 64, np.int32), 1).ok


def test_a_read_that_races_with_the_first_write_is_only_a_race():
    @gs.kernel
    def reverse(out):
        tile, t = gs.shared_array(64, gs.int32), gs.thread_id()
        tile[t] = t
        out[t] = tile[63 - t] + 1

    assert kinds(reverse[1, 64]) == ["race"]


def test_equal_stores_are_a_race_that_says_so():
    @gs.kernel
    def clamp(out, step):
        out[0] = 7 + step * (gs.thread_id() // 32)

    for step in 0, 1:
        report = gs.check(clamp[1, 64], np.zeros(1, np.int32), step)
        (finding,) = report.findings
        assert ("same value" in "".join(finding.notes)) == (step == 0)
        assert "harmless" not in str(report)


def test_a_wide_shuffle_moves_both_halves():
    @gs.kernel
    def rotate(x):
        x[gs.thread_id()] = gs.shuffle_idx(x[gs.thread_id()], gs.thread_id() + 1)

    x = np.arange(32) * -0x1_8000_0003
    assert (gs.check(rotate[1, 32], x).outputs[0] == np.roll(x, -1)).all()


@gs.kernel
def used_if_out_of_turn(out, fills):
    tile = gs.shared_array(2, gs.int32)
    if fills:
        tile[gs.thread_id()] = 1
    value = tile[gs.thread_id()]
    if gs.atomic_add(out, 0, 1, "relaxed", "device") != gs.thread_id():
        out[1 + gs.thread_id()] = value + 1


@pytest.mark.parametrize("fills, found", [(0, ["uninitialised"]), (1, [])])
def test_an_unset_value_that_the_first_schedule_drops_may_be_used_in_another(fills, found):
    assert kinds(used_if_out_of_turn[1, 2], fills) == found


@gs.function(inline=False)
def five_times(number):
    return number * 5


@gs.kernel
def chosen_by_a_branch(out, keeps, has_else, races):
    tile = gs.shared_array(64, gs.int32)
    t = gs.thread_id()
    if t < 60:
        tile[t] = t
    elif races:
        tile[t ^ 1] = t
    value, chosen = tile[t], 3
    if value == 1234:
        chosen = five_times(t)
    elif has_else:
        chosen = t + 7
    if t < keeps:
        out[t] = chosen


@pytest.mark.parametrize("kind", ["race", "uninitialised"])
@pytest.mark.parametrize("has_else", [False, True])
def test_a_branch_whose_arms_only_compute_is_a_select(has_else, kind):
    assert kinds(chosen_by_a_branch[1, 64], 60, has_else, kind == "race") == []
    assert kinds(chosen_by_a_branch[1, 64], 61, has_else, kind == "race") == [kind]


@gs.kernel
def through_a_reduction(out, keeps):
    tile, t = gs.shared_array(64, gs.int32), gs.thread_id()
    if t != 40:
        tile[t] = t
    total = gs.lane_sum(tile[t])
    if t == keeps:
        out[0] = total


def test_a_warps_reduction_passes_its_lanes_values_on():
    assert kinds(through_a_reduction[1, 64], 0) == []
    assert kinds(through_a_reduction[1, 64], 32) == ["uninitialised"]


def test_a_load_that_a_fix_leaves_unused_does_not_count_against_it(tmp_path):
    """The first schedule uses the racing value. With the acquire, others still race and drop it."""
    body = """
        if gs.block_id() == 0:
            data[0] = 7
            gs.atomic_store(flags, 0, 1, "release", "device")
        else:
            is_ready = gs.atomic_load(flags, 0, "relaxed", "device")
            early = data[0]
            if is_ready:
                out[0] = early
    """
    (finding,) = check(written(tmp_path, body)).findings
    assert finding.verified and "acquire" in finding.fix, finding
