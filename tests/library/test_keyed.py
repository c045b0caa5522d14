"""Combining updates and claims give NumPy's results on every device, and are clean under the checker."""

import inspect
import re

import numpy as np
import pytest

import gpusync as gs
from benchmarks.keys import RUNS, SORTED, UNIFORM, ZIPF, are_claims, keys_of
from gpusync.bench.timing import load
from gpusync.library import combining
from tests.support import IS_SLOW, slow

BY_NUMPY = {"add": np.add, "min": np.fmin, "max": np.fmax}
SHAPES = [(UNIFORM, 1), (UNIFORM, 8), (UNIFORM, 700), (SORTED, 300), (RUNS, 9000), (ZIPF, 50_000)]


@gs.kernel
def by_key(keys, values, out, op: gs.Const[str], live):
    """Threads from `live` on exit before the `with`, and the others leave it at different times."""
    if gs.thread_id() >= live:
        return
    with gs.combining(out, op) as totals:
        i = gs.block_id() * live + gs.thread_id()
        while True:
            if i >= len(keys):
                return
            totals.update(keys[i], values[i])
            i += gs.num_blocks() * live


def case(distribution, bins, size, dtype, op):
    keys, draw = keys_of(distribution, bins, size), np.random.default_rng(bins)
    values, out = (draw.integers(-9, 10, count).astype(dtype) for count in (size, bins))
    if op != "add" and values.dtype.kind == "f":
        values[::7], out[::3] = np.nan, np.nan
    wanted = out.copy()
    BY_NUMPY[op].at(wanted, keys, values)
    return keys, values, out, wanted


@pytest.mark.parametrize(
    ("dtype", "op"),
    [(np.float32, "add"), *[(np.int64, "add"), (np.float64, "min"), (np.uint32, "max")] * IS_SLOW],
)
def test_combining(run, dtype, op):
    for distribution, bins in SHAPES:
        for threads, live in ((256, 256), (200, 75)):
            keys, values, out, wanted = case(distribution, bins, 20_011, dtype, op)
            run(by_key, 3, threads, keys, values, out, op, live)
            np.testing.assert_array_equal(out, wanted, f"{distribution}, {bins}, {live}")


@slow
def test_narrow_floats_are_added_in_float32_within_a_block(run):
    out = np.zeros(2, np.float16)
    run(by_key, 1, 64, np.arange(8192, dtype=np.int32) // 3 % 2, np.ones(8192, np.float16), out, "add", 64)
    assert out.tolist() == [4096, 4096]  # Adding ones in float16 would stop at 2,048.


def test_a_key_with_no_update_keeps_its_bits(run):
    out = np.array([-0.0, -0.0], np.float32)
    run(by_key, 1, 32, np.zeros(1, np.int32), np.zeros(1, np.float32), out, "add", 32)
    assert np.signbit(out).tolist() == [False, True]


@gs.kernel
def rounds_then_total(keys, counts, ticket, total):
    scratch = gs.dynamic_shared_array(gs.float64)
    for _ in range(2):
        with gs.combining(counts, scratch=scratch) as totals:
            totals.update(keys[gs.global_id()], True)
        scratch[gs.thread_id()] = 1
    if gs.last_block(ticket):
        gs.atomic_add(total, 0, counts[gs.thread_id()], "relaxed", "block")


def rounds_arguments(bins):
    return keys_of(UNIFORM, 64, 128), *(np.zeros(size, np.int32) for size in (bins, 1, 1))


@slow
@pytest.mark.parametrize("bins", [64, 5000])
def test_the_last_block_sees_updates_through_the_callers_scratch(run, bins):
    *arguments, total = rounds_arguments(bins)
    run(rounds_then_total, 2, 64, *arguments, total, shared_bytes=4100)
    assert total[0] == 256


@gs.kernel
def claim(keys, sizes, counts, places, by_block: gs.Const[bool], live):
    if gs.thread_id() >= live:
        return
    for first in range(2 * gs.block_id() * live, len(keys), 2 * gs.num_blocks() * live):
        mine = first + gs.thread_id(), first + live + gs.thread_id()
        if by_block:
            wanted = tuple(sizes[i] if i < len(keys) else 0 for i in mine)
            got = gs.block_claim(counts, tuple(keys[i] if i < len(keys) else -1 for i in mine), wanted)
            for i, place in zip(mine, got, strict=True):
                if i < len(keys):
                    places[i] = place
        else:
            if mine[0] < len(keys):
                places[mine[0]] = gs.lane_claim(counts, keys[mine[0]], sizes[mine[0]])
            if mine[1] < len(keys) and sizes[mine[1]] == 2:
                places[mine[1]] = gs.lane_claim(counts, keys[mine[1]], 2)
            elif mine[1] < len(keys):
                places[mine[1]] = gs.lane_claim(counts, keys[mine[1]], sizes[mine[1]] == 1)


def claim_arguments(distribution, buckets, size, dtype=np.int32):
    sizes = np.random.default_rng(0).integers(3, size=size, dtype=np.int32)
    return keys_of(distribution, buckets, size), sizes, np.zeros(buckets, dtype), np.zeros(size, np.int64)


def are_right(keys, sizes, counts, places):
    within = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return are_claims(np.repeat(keys, sizes), np.repeat(places, sizes) + within, counts)


@pytest.mark.parametrize(
    ("by_block", "dtype"), [(True, np.int64), *[(True, np.int32), (False, np.uint32)] * IS_SLOW]
)
def test_claims_fill_each_bucket_with_no_gap(run, by_block, dtype):
    start = 1 << 40 if dtype is np.int64 else 0
    for distribution, buckets in SHAPES:
        for threads, live in ((256, 256), (200, 75)):
            keys, sizes, counts, places = claim_arguments(distribution, buckets, 9_001, dtype)
            counts += start
            run(claim, 3, threads, keys, sizes, counts, places, by_block, live)
            assert are_right(keys, sizes, counts - start, places - start), (distribution, buckets, live)


@gs.kernel
def keep_odd(tail, queue):
    if gs.global_id() % 2:
        queue[gs.lane_claim(tail, 0)] = gs.global_id()


def test_a_queue_is_one_bucket(run):
    tail, queue = np.zeros(1, np.int32), np.zeros(150, np.int32)
    run(keep_odd, 3, 100, tail, queue)
    assert tail[0] == 150 and sorted(queue) == list(range(1, 300, 2))


def test_a_bad_key_is_an_index_error_at_the_callers_line():
    keys, values, out, _ = case(UNIFORM, 8, 64, np.float32, "add")
    keys[5] = 8
    with pytest.raises(IndexError, match=r"(?s)index 8 is out of bounds for out.*totals.update"):
        by_key[1, 64](keys, values, out, "add", 64)


def checks(target, bins, is_claim):
    """Each kernel is made anew, since compiled ones take gpusync's own modules never to change."""

    def check(kernel, *arguments, **options):
        launch = gs.kernel(kernel.definition.function).configure(2, 64, **options)
        return gs.check(launch, *arguments, target=target, schedules=8)

    if is_claim:
        yield check(claim, *claim_arguments(RUNS, bins, 400), True, 64)
        yield check(claim, *claim_arguments(RUNS, bins, 200), False, 64)
    else:
        yield check(rounds_then_total, *rounds_arguments(bins), shared_bytes=4096)
        if IS_SLOW:
            yield check(by_key, *case(RUNS, bins, 200, np.float32, "add")[:3], "add", 64)


@pytest.mark.parametrize("is_claim", [False, True])
@pytest.mark.parametrize("bins", [64, 9000] if IS_SLOW else [9000])
@pytest.mark.parametrize("target", ["sm_90", pytest.param("gfx942", marks=slow)])
def test_the_checker_finds_them_clean(target, bins, is_claim):
    for report in checks(target, bins, is_claim):
        assert report.ok, report


def without_one_barrier():
    homes = [(gs, "combining"), (gs, "block_claim"), (combining, "live_threads")]
    for home, name in homes:
        source = inspect.getsource(inspect.getmodule(getattr(home, name)))
        for barrier in re.finditer(r"sync_threads\(\)", source):
            mutant = source[: barrier.start()] + "pass" + source[barrier.end() :]
            line = source.count("\n", 0, barrier.start()) + 1
            yield pytest.param(home, name, mutant, id=f"{name}:{line}")


@slow
@pytest.mark.parametrize(("home", "name", "source"), list(without_one_barrier()))
def test_each_barrier_is_needed(home, name, source, tmp_path, monkeypatch):
    (tmp_path / "mutant.py").write_text(source)
    monkeypatch.setattr(home, name, getattr(load(tmp_path / "mutant.py"), name))
    assert any(report.findings for report in checks("sm_90", 64, name == "block_claim"))


@gs.kernel
def count_in_scope(counts, scope: gs.Const[str]):
    with gs.combining(counts, scope=scope) as totals:
        totals.update(0, 1)


@slow
def test_a_scope_that_leaves_out_other_blocks_is_a_race():
    assert gs.check(count_in_scope[2, 32], np.zeros(1, np.int32), "device").ok
    (finding,) = gs.check(count_in_scope[2, 32], np.zeros(1, np.int32), "block").findings
    assert finding.kind == "race"


@gs.kernel
def by_row(counts, how: gs.Const[str], threads_per_row):
    row = counts[gs.global_id() // threads_per_row % 2]
    if how == "lane":
        gs.lane_claim(row, 1)
    elif how == "block":
        gs.block_claim(row, 1)
    else:
        with gs.combining(row) as totals:
            totals.update(1, 1)


def test_lanes_may_claim_from_different_arrays(run):
    counts = np.zeros((2, 2), np.int32)
    run(by_row, 2, 64, counts, "lane", 1)
    assert counts.tolist() == [[0, 64], [0, 64]]


@pytest.mark.parametrize("how", ["block", "combining"])
def test_a_blocks_threads_must_pass_one_array(how):
    counts = np.zeros((2, 2), np.int32)
    by_row.configure(2, 64, device="cpu")(counts, how, 64)
    assert counts.tolist() == [[0, 64], [0, 64]]
    for threads_per_row in (1, 32):
        with pytest.raises(ValueError, match="must all pass the same array"):
            by_row.configure(2, 64, device="cpu")(counts, how, threads_per_row)


@gs.kernel
def sum_and_largest(sums, largest, second_start):
    scratch = gs.dynamic_shared_array(gs.uint8)
    with (
        gs.combining(sums, scratch=scratch[:4096]) as adding,
        gs.combining(largest, "max", scratch=scratch[second_start:]) as keeping,
    ):
        adding.update(0, 1)
        keeping.update(1, gs.global_id())


def test_nested_managers_need_their_own_scratch():
    sums, largest = np.zeros((2, 2), np.int32)
    launch = sum_and_largest.configure(2, 64, shared_bytes=8192, device="cpu")
    launch(sums, largest, 4096)
    assert (sums.tolist(), largest.tolist()) == ([128, 0], [0, 127])
    with pytest.raises(ValueError, match="an enclosing `combining` is using this scratch"):
        launch(sums, largest, 4092)


@gs.kernel
def update_too_late(sums):
    with gs.combining(sums) as totals:
        totals.update(0, 1)
    totals.update(0, 1)


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (update_too_late, [np.zeros(1, np.int32)], "must be called inside the `with`"),
        (by_row, [np.zeros((2, 2), np.int16), "block", 64], "no atomic can update int16"),
        (by_key, [np.zeros(1, np.int32), *np.zeros((2, 1), bool), "max", 1], "no atomic can update bool"),
    ],
)
def test_misuse_is_a_compile_error(kernel, arguments, message):
    with pytest.raises(gs.CompileError, match=message):
        kernel[1, 32](*arguments)


@gs.kernel
def peek_early(counts, seen):
    with gs.combining(counts, scratch=gs.dynamic_shared_array(gs.uint8)) as totals:
        for key in range(len(counts)):
            totals.update(key, 1)
        seen[0] = counts[len(counts) - 2]


def test_four_bytes_of_scratch_for_each_key_hold_every_update_back():
    counts, seen = np.zeros(2001, np.int32), np.ones(1, np.int32)
    peek_early.configure(1, 1, shared_bytes=counts.nbytes, device="cpu")(counts, seen)
    assert seen[0] == 0 and (counts == 1).all()
