"""Advice holds beyond the launch that was checked, and does not depend on that launch's size."""

import pytest

from gpusync.checker.fixes import excerpts, search
from tests.checker.support import check, written

EXCHANGE = """
    tile, t, i, n = gs.shared_array(64, gs.int32), gs.thread_id(), gs.global_id(), len(data) // 2
    {}:
        tile[t] = data[i]
        out[i] = tile[t ^ {}]
    gs.sync_threads()
"""


@pytest.mark.parametrize(
    ("guard", "partner", "fix"),
    [
        ("if i < n", 32, "split the `if`"),
        ("if i < n", 1, "split the `if`"),
        ("if flags[i] == 0", 32, ""),
        ("if n > 0 and i < n", 32, "split the `if`"),
        ("for _ in range(i, n, 128)", 32, ""),
        ("if i // 32 < n", 32, "split the `if`"),
        ("if i // 32 < n", 1, "sync_lane"),
        ("if t < 32", 1, "sync_lane"),
        ("if gs.block_id() < n", 32, "sync_threads"),
        ("if flags[gs.block_id()] == 0", 32, "sync_threads"),
        ("if i >= n:\n        return\n    if n > 0", 32, "sync_threads"),
    ],
)
def test_a_barrier_goes_only_where_a_ragged_block_would_reach_it(tmp_path, guard, partner, fix):
    (finding,) = check(written(tmp_path, EXCHANGE.format(guard, partner), 2, 64)).findings
    assert finding.verified == bool(fix), finding
    assert (fix or "ragged last block, line 7") in finding.fix, finding


EARLY_ARRIVAL = """
    tally = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        tally[0] = 0
    gs.sync_threads()
    for _ in range({work}):
        gs.atomic_add(tally, 0, 1, "relaxed", "block")
    if gs.thread_id() == 183 and gs.block_id() == 0:
        data[0] = 1
    if gs.thread_id() == 0:
        if gs.atomic_add(flags, 0, 1, "acq_rel", "device") == gs.num_blocks() - 1:
            out[0] = data[0]
"""


@pytest.mark.parametrize(("work", "blocks"), [(1, 3), (600, 3), (1, 600)])
def test_the_diagnosis_is_the_same_after_any_amount_of_other_work(tmp_path, work, blocks):
    (finding,) = check(written(tmp_path, EARLY_ARRIVAL.format(work=work), blocks, 256), schedules=2).findings
    assert finding.message.startswith("no barrier") and finding.verified, finding
    assert finding.fix == "add `gs.sync_threads()` before line 14"


def test_a_path_runs_on_through_updates_that_the_excerpt_has_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "WHOLE", 16)
    monkeypatch.setattr(excerpts, "QUOTA", 4)
    body = """
        if gs.block_id() == 0:
            data[0] = 1
        if gs.atomic_add(flags, 0, 1, "release", "device") == gs.num_blocks() - 1:
            out[0] = data[0]
    """
    (finding,) = check(written(tmp_path, body, 200, 1)).findings
    assert finding.message.startswith("no acquire") and finding.verified, finding


def test_every_race_is_reported_up_to_a_cap_that_the_report_states(tmp_path, monkeypatch):
    path = written(
        tmp_path, "\n".join(f'gs.atomic_add(out, {each}, 1, "relaxed", "block")' for each in range(12))
    )
    report = check(path, schedules=1)
    assert [finding.verified for finding in report.findings] == [True] * 12 and "stops" not in str(report)
    monkeypatch.setattr(search, "MOST_FINDINGS", 2)
    report = check(path, schedules=1)
    assert len(report.findings) == 2 and "the report stops at" in str(report)


def test_no_barrier_goes_behind_a_helpers_early_return(tmp_path):
    helpers = """
        @gs.function
        def exchange(tile, out, n):
            if gs.global_id() >= n:
                return
            tile[gs.thread_id()] = 1
            out[gs.global_id()] = tile[gs.thread_id() ^ 32]
    """
    body = "exchange(gs.shared_array(64, gs.int32), out, len(out))\ngs.sync_threads()"
    (finding,) = check(written(tmp_path, body, 2, 64, helpers)).findings
    assert not finding.verified and "ragged" in finding.fix, finding


def test_a_loop_over_tiles_gets_both_its_barriers(tmp_path):
    body = """
        tile = gs.shared_array(64, gs.int32)
        for start in range(0, len(data), 64):
            tile[gs.thread_id()] = data[start + gs.thread_id()]
            out[gs.thread_id()] += tile[63 - gs.thread_id()]
    """
    (finding,) = check(written(tmp_path, body, 1, 64)).findings
    assert finding.verified and finding.diff.count("gs.sync_threads()") == 2, finding
