"""Indices, views and the arrays that a kernel declares."""

import itertools

import numpy as np
import pytest

import gpusync as gs

pytestmark = pytest.mark.usefixtures("any_width")


def test_slices_follow_python(run):
    @gs.kernel
    def take(x, bounds, out):
        case = gs.global_id()
        start, stop, step = bounds[case, 0], bounds[case, 1], bounds[case, 2]
        for place, view in enumerate((x[start:stop:step], x[start::step], x[:stop:step], x[start:stop])):
            for i, value in enumerate(view):
                out[case, place, i] = value

    x, ends = np.arange(1, 7), [-9, -6, -2, 0, 1, 5, 6, 9]
    bounds = np.array(list(itertools.product(ends, ends, [-4, -1, 1, 2])), np.int32)
    out = np.zeros((len(bounds), 4, 6), np.int64)
    run(take, len(bounds), 1, x, bounds, out)
    for (start, stop, step), rows in zip(bounds, out, strict=True):
        expected = x[start:stop:step], x[start::step], x[:stop:step], x[start:stop]
        assert [row[row > 0].tolist() for row in rows] == [view.tolist() for view in expected]


def test_views_of_many_axes(run):
    @gs.function
    def probe(x):
        column = x[1:, ::-2, 3]
        sizes = x.ndim, x.size, len(x), x.shape[-1], column.shape[1], column.strides[1], x.itemsize
        return *sizes, x[-1, -2, -3], x[1][2][3], column[0, 1], x.T[4, 3, 2], x.reshape(-1, 6)[7, 1]

    @gs.kernel
    def gather(x, out):
        for place, value in enumerate(probe(x)):
            out[place] = value

    x, out = np.arange(60, dtype=np.int16).reshape(3, 4, 5), np.zeros(12, np.int64)
    run(gather, 1, 1, x, out)
    assert out.tolist() == list(probe(x))


def test_strided_arguments():
    @gs.kernel
    def copy(source, target):
        target[gs.block_id(), gs.thread_id()] = source[gs.block_id(), gs.thread_id()]

    source, whole = np.arange(48.0).reshape(6, 8)[::-2, 1::2], np.zeros((4, 6), np.float32)
    copy[3, 4](source, whole.T[::2])
    np.testing.assert_array_equal(whole.T[::2], source)
    assert not whole.T[1::2].any()


def test_a_view_as_another_dtype(run):
    @gs.kernel
    def reinterpret(x, out):
        out[0] = x.view(gs.uint32)[1, 0]
        out[1] = x.view(gs.uint8)[0, 7]
        out[2] = x[1].view(gs.int64)[1]
        out[3] = len(x.view(np.float16)[0])

    x, out = np.arange(8, dtype=np.float32).reshape(2, 4), np.zeros(4, np.int64)
    run(reinterpret, 1, 1, x, out)
    assert out.tolist() == [x.view(np.uint32)[1, 0], x.view(np.uint8)[0, 7], x.view(np.int64)[1, 1], 8]


def test_arguments_may_overlap(run):
    @gs.kernel
    def interleave(a, b):
        a[0] = 1
        b[0] = 2
        a[1] = a[0]

    x = np.zeros(2, np.int32)
    run(interleave, 1, 1, x, x)
    assert x.tolist() == [2, 2]


def test_shared_and_local_arrays(run):
    @gs.kernel
    def transpose(x, out):
        row, column = gs.thread_id(1), gs.thread_id(0)
        tile = gs.shared_array((8, 9), x.dtype)
        digits = gs.local_array(4, gs.int16)
        for i in range(4):
            digits[i] = x[row, column] * (i + 1)
        tile[row, column] = x[row, column]
        gs.sync_threads()
        out[row, column] = tile[column, row] + digits[column % 4]

    x, out = np.arange(64, dtype=np.int32).reshape(8, 8), np.zeros((8, 8), np.int32)
    run(transpose, 1, (8, 8), x, out)
    np.testing.assert_array_equal(out, x.T + x * (np.arange(8) % 4 + 1))


def test_dynamic_shared_memory_is_one_piece(run):
    @gs.kernel
    def reverse(out):
        words, octets = gs.dynamic_shared_array(gs.int32), gs.dynamic_shared_array(gs.uint8)
        i = gs.thread_id()
        words[i] = i
        gs.sync_threads()
        out[i] = octets[4 * (len(words) - 1 - i)]

    out = np.zeros(40, np.int32)
    run(reverse, 1, 40, out, shared_bytes=160)
    assert out.tolist() == list(range(39, -1, -1))


def test_a_variable_may_hold_arrays_of_either_space(run):
    @gs.kernel
    def ping_pong(x, spaces):
        source, target = x, gs.shared_array(32, gs.int32)
        i = gs.thread_id()
        for turn in range(len(spaces)):
            target[i] = source[(i + 1) % 32] + 1
            gs.atomic_or(spaces, turn, gs.is_shared(target))
            gs.sync_threads()
            source, target = target, source

    x, spaces = np.arange(32, dtype=np.int32), np.zeros(4, np.int32)
    run(ping_pong, 1, 32, x, spaces)
    np.testing.assert_array_equal(x, np.roll(np.arange(32), -4) + 4)
    assert spaces.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("dtype", [np.bool, np.uint8, np.float16, np.float32, np.int64])
def test_vectors(run, dtype):
    @gs.kernel
    def flip(x, out):
        count = 16 // x.itemsize
        staged = gs.shared_array(8 * count, x.dtype)
        i = gs.thread_id() * count
        gs.store_vector(staged, i, gs.load_vector(x, i)[::-1])
        gs.store_vector(out, i, gs.load_vector(staged, i))

    x = (np.arange(128 // np.dtype(dtype).itemsize) % 7).astype(dtype)
    out = np.zeros_like(x)
    run(flip, 1, 8, x, out)
    np.testing.assert_array_equal(out, x.reshape(8, -1)[:, ::-1].ravel())


@gs.kernel
def pair_at(x, index):
    gs.store_vector(x, index, gs.load_vector(x, 0, 2))


@gs.kernel
def element_at(x, row, column):
    x[row, column] = 1


@pytest.mark.parametrize(
    ("kernel", "shape", "index", "message"),
    [
        (pair_at, 5, (4,), "index 5 is out of bounds for x, of size 5"),
        (pair_at, 5, (1,), "index 1 of x is not aligned to its 8 bytes"),
        (element_at, (2, 3), (0, 3), "index 3 is out of bounds for axis 1 of x, of size 3"),
        (element_at, (2, 3), (-1, 0), "index -1 is out of bounds for axis 0 of x"),
    ],
)
def test_a_bad_index_on_the_cpu(kernel, shape, index, message):
    x = np.zeros(shape, np.int32)
    with pytest.raises(IndexError, match=message) as caught:
        kernel[1, 1](x, *index)
    assert f"{__file__}:{kernel.definition.span.line + 2}" in str(caught.value)
    assert not x.any()


def test_vectors_need_adjacent_elements():
    with pytest.raises(ValueError, match="last axis of x to be contiguous"):
        pair_at[1, 1](np.zeros(8, np.int32)[::2], 0)
