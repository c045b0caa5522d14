"""Atomics on 16-bit floats, on vectors and on 128-bit pairs."""

import ml_dtypes
import numpy as np
import pytest

import gpusync as gs
from tests.language.test_atomics import contend

pytestmark = pytest.mark.usefixtures("any_width")

HALVES = [np.float16, ml_dtypes.bfloat16]
RELAXED = "relaxed", "device"


def bits(array):
    return array.view(f"u{array.itemsize}").tolist()


@pytest.mark.parametrize("dtype", HALVES)
def test_every_update_of_a_16_bit_float(run, dtype):
    """No partial sum passes 256, so each is exact. Cell 7 is a NaN that must keep its bits."""
    values = np.random.default_rng(0).choice([-1, 1, 2], (4, 48)).astype(dtype)
    start = np.array([0, 0, np.nan, -5, 0, 0, 0, 0, 0, 0], dtype)
    start.view(np.uint16)[7] = 0xFFF5
    in_global, in_shared = start.copy(), np.tile(start, (4, 1))
    run(contend, 4, 48, values, in_global, in_shared)
    for cells, given in [(in_global, values), *zip(in_shared, values, strict=True)]:
        total, found = given.astype(float).sum(), cells[:7].astype(float)
        assert [*found[:4], found[4] + found[5], found[6]] == [total, -total, -1, 2, total, total]
        assert bits(cells)[7] == 0xFFF5


@gs.kernel
def add_rows(cells, addends, old, width: gs.Const[int], order: gs.Const[str]):
    row = gs.global_id()
    vector = gs.load_vector(addends, (row, 0), width)
    gs.store_vector(old, (row, 0), gs.atomic_add(cells, row, vector, order, "device"))


VECTORS = [(np.float32, 2), (np.float32, 4), (np.float64, 2), *((t, n) for t in HALVES for n in (1, 2, 8))]


@pytest.mark.parametrize(("dtype", "width"), VECTORS)
def test_a_vector_adds_as_plus_does_with_subnormals_and_zeros(run, dtype, width):
    info, random = ml_dtypes.finfo(dtype), np.random.default_rng(width)
    edges = [0, info.smallest_subnormal, info.smallest_normal, 1.5 * float(info.smallest_normal), info.max]
    choices = np.array([*edges, *random.normal(size=8)], dtype)
    start, addends = random.choice(np.concatenate([choices, -choices]), (2, 512, width))
    cells, old = start.copy(), np.zeros_like(start)
    run(add_rows, 4, 128, cells, addends, old, width, "relaxed")
    with np.errstate(over="ignore"):
        assert (bits(cells), bits(old)) == (bits(start + addends), bits(start))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_vectors_and_single_elements_lose_no_update(run, dtype):
    @gs.kernel
    def mix(x):
        tile = gs.shared_array(4, x.dtype)
        if gs.thread_id() == 0:
            gs.store_vector(tile, 0, (0, 0, 0, 0))
        gs.sync_threads()
        gs.atomic_add(tile, 0, (1, 0, -1, 2), "relaxed", "block")
        gs.atomic_sub(x, 4, (1, 0, -1, 0.5), *RELAXED)
        gs.atomic_add(x, 4 + gs.thread_id() % 4, 1, *RELAXED)
        gs.atomic_max(x, 8, (gs.thread_id(), -gs.thread_id()), *RELAXED)
        gs.sync_threads()
        if gs.thread_id() == 0:
            gs.atomic_add(x, 0, gs.load_vector(tile, 0, 4))

    x = np.zeros(10, dtype)
    run(mix, 4, 32, x)
    assert x.tolist() == [128, 0, -128, 256, -96, 32, 160, -32, 31, 0]


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16])
def test_a_narrow_flag_hands_over(run, dtype):
    @gs.kernel
    def hand_over(flags, data):
        if gs.block_id() == 0:
            data[0] = 7
            gs.atomic_store(flags, 1, flags.dtype(-3), "release", "device")
        else:
            while not gs.atomic_load(flags, 1, "acquire", "device"):
                pass
            data[1] = data[0] + gs.atomic_load(flags, 1, *RELAXED)

    flags, data, raised = np.zeros(4, dtype), np.zeros(2, np.int32), np.int64(-3).astype(dtype)
    run(hand_over, 2, 1, flags, data)
    assert (flags.tolist(), data[1]) == ([0, raised, 0, 0], 7 + int(raised))


@gs.kernel
def contend_for_pairs(pairs, torn, sums):
    """Every pair that is ever stored adds up to zero."""
    own = gs.global_id() + 1
    seen = gs.atomic_load(pairs, 0, *RELAXED, count=2)
    while (found := gs.atomic_cas(pairs, 0, seen, (seen[0] + own, seen[1] - own), "acq_rel")) != seen:
        seen = found
    old = gs.atomic_exchange(pairs, (1, 0), (own, -own), *RELAXED)
    gs.atomic_add(sums, 0, old, *RELAXED)
    gs.atomic_store(pairs, 2, (own, -own), "release", "device")
    last = gs.atomic_load(pairs, 2, "acquire", "device", count=2)
    torn[own - 1] = sum(seen) != 0 or sum(old) != 0 or sum(last) != 0


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_pair_never_tears(run, device, dtype):
    if "atomic.pair_swap" not in device.target.traits.features:
        pytest.skip("this GPU has no 128-bit compare-and-swap")
    pairs, torn, sums = np.zeros((3, 2), dtype), np.ones(2048, bool), np.zeros(2, dtype)
    run(contend_for_pairs, 32, 64, pairs, torn, sums)
    total = 2048 * 2049 // 2
    assert pairs[0].tolist() == (pairs[1] + sums).tolist() == [total, -total]
    assert not torn.any()


def test_a_pair_is_swapped_only_if_both_halves_match(run, device):
    if "atomic.pair_swap" not in device.target.traits.features:
        pytest.skip("this GPU has no 128-bit compare-and-swap")

    @gs.kernel
    def swap(x, old):
        tile = gs.shared_array((4, 2), x.dtype)
        for row in range(4):
            gs.atomic_store(tile, row, (x[row, 0], x[row, 1]))
            gs.store_vector(old, (row, 0), gs.atomic_cas(tile, row, (1, 2), (-1, 2**40)))
            gs.store_vector(x, (row, 0), gs.atomic_load(tile, row, count=2))

    start = [[1, 2], [1, 3], [0, 2], [2, 1]]
    x, old = np.array(start), np.zeros((4, 2), np.int64)
    run(swap, 1, 1, x, old)
    assert (x.tolist(), old.tolist()) == ([[-1, 2**40], *start[1:]], start)


@pytest.mark.parametrize(
    ("shape", "index", "message"),
    [
        (8, 2, "a vector at index 2 of x is not aligned to its 16 bytes"),
        (6, 4, "index 7 is out of bounds"),
        ((2, 8), 1, "a row of x has 8 elements, and this vector has 4"),
    ],
)
def test_the_cpu_reports_a_misplaced_vector(shape, index, message):
    @gs.kernel
    def add(x, index):
        gs.atomic_add(x, index, (1, 2, 3, 4), *RELAXED)

    with pytest.raises(IndexError, match=message):
        add[1, 1](np.zeros(shape, np.float32), index)
