"""A user's tests on Numba. Each with `race` or `bounds` in its id has that fault, and a clean twin."""

import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

both = pytest.mark.parametrize("is_right", [True, False], ids=["clean", "race"])
PAIR = np.dtype([("count", np.int32), ("weight", np.float64)], align=True)


@cuda.jit(device=True)
def mirrored(tile, waits):
    if waits:
        cuda.syncthreads()
    return tile[63 - cuda.threadIdx.x]


@cuda.jit(cache=True)
def flip(x, waits):
    tile = cuda.shared.array(64, float32)
    tile[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    x[cuda.threadIdx.x] = mirrored(tile, waits)


@cuda.jit
def add(source, target, count):
    at = cuda.grid(1)
    if at < count:
        target[at] += source[at]


def counting():
    return np.arange(64, dtype=np.float32)


@both
def test_device_function(is_right):
    flip[1, 64](x := counting(), is_right)
    assert not is_right or x[0] == 63


@both
def test_streams(is_right):
    first, second, event = cuda.stream(), cuda.stream(), cuda.event()
    x, y = cuda.to_device(counting()), cuda.to_device(counting())
    cuda.synchronize()
    add[1, 64, first](x, y, 64)
    event.record(first)
    if is_right:
        event.wait(second)
    add[1, 64, second](y, x, 64)
    assert x.copy_to_host(stream=second) is not None
    cuda.synchronize()
    assert not is_right or x.copy_to_host()[5] == 15


@both
def test_numbas_own_kernel_on_another_stream(is_right):
    first, second = cuda.stream(), cuda.stream()
    x, total = cuda.to_device(counting()), cuda.device_array(1, np.float32)
    add[1, 64, first](x, x, 64)
    if is_right:
        first.synchronize()
    cuda.reduce(lambda a, b: a + b)(x, res=total, stream=second)
    cuda.synchronize()
    assert not is_right or total[0] == 4032


@both
def test_mapped_array(is_right):
    x, stream = cuda.mapped_array(64, np.float32), cuda.stream()
    x[:] = 1
    add[1, 64, stream](x, x, 64)
    if is_right:
        stream.synchronize()
    assert x[3] == 2 or not is_right
    stream.synchronize()


@pytest.mark.parametrize("count", [64, 65], ids=["clean", "bounds"])
def test_forall(count):
    class Foreign:
        owner = cuda.to_device(counting())
        __cuda_array_interface__ = owner.__cuda_array_interface__

    add.forall(count)(cuda.to_device(np.ones(65, np.float32)), Foreign(), count)
    assert Foreign.owner.copy_to_host()[63] == 64


@both
def test_records(is_right):
    @cuda.jit
    def weigh(table, pair, step):
        table[1, cuda.threadIdx.x * step].weight = pair.weight + cuda.threadIdx.x

    table = cuda.to_device(np.zeros((2, 3), PAIR))
    weigh[1, 3](table, np.array([(1, 2.0)], PAIR)[0], int(is_right))
    assert not is_right or table.copy_to_host()["weight"].sum() == 9


def test_pinned_and_managed_arrays():
    stream, pinned, managed = (
        cuda.stream(),
        cuda.pinned_array(64, np.float32),
        cuda.managed_array(64, np.float32),
    )
    pinned[:], managed[:] = 1, 2
    add[1, 64, stream](managed, x := cuda.to_device(pinned, stream), 64)
    x.copy_to_host(pinned, stream)
    stream.synchronize()
    assert (pinned == 3).all()


@both
def test_random_states(is_right):
    @cuda.jit
    def draw(states, out, step):
        out[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1) * step)

    draw[1, 4](create_xoroshiro128p_states(4, seed=1), out := np.zeros(4, np.float32), int(is_right))
    assert not is_right or len(set(out)) == 4


@both
def test_grid_sync(is_right):
    @cuda.jit
    def rotate(x, out, waits):
        grid = cuda.cg.this_grid()
        x[cuda.grid(1)] = cuda.grid(1)
        if waits:
            grid.sync()
        out[cuda.grid(1)] = x[63 - cuda.grid(1)]

    rotate[2, 32](counting(), out := counting(), is_right)
    assert not is_right or out[0] == 63


def test_kernel_with_no_module_and_a_type_that_has_no_debug_information():
    exec("def count(x, empties):\n    x[0] = len(empties)", scope := {})
    cuda.jit(scope["count"])[1, 1](x := counting(), ((), ()))
    assert x[0] == 2


@both
def test_copy_to_pageable_memory_on_a_stream(is_right):
    stream, other, out = cuda.stream(), cuda.stream(), np.zeros(64, np.float32)
    x, y = cuda.to_device(counting()), cuda.to_device(counting())
    add[1, 64, stream](x, y, 64)
    y.copy_to_host(out, stream)
    if is_right:
        stream.synchronize()
    add[1, 64, other](
        x, y, 64
    )  # The copy may have waited for the first launch, but CUDA does not promise it.
    cuda.synchronize()
    assert out[9] == 18


@cuda.jit
def pick(source, places, first, picked):
    picked[cuda.threadIdx.x] = source[places[cuda.threadIdx.x] - first]


@both
def test_pinned_buffer_is_filled_again(is_right):
    stream, copied, staging = cuda.stream(), cuda.event(), cuda.pinned_array(64, np.int32)
    x, picked = (cuda.to_device(counting(), stream) for _ in range(2))
    staging[:] = range(64)
    places = cuda.to_device(staging, stream)
    copied.record(stream)
    pick[1, 64, stream](x, places, 0, picked)
    copied.synchronize()
    staging += 1000  # Had either copy read the other's data, `pick` would stray.
    later = cuda.to_device(staging, stream)
    pick[1, 64, stream](x, later, 1000, picked)
    flip[1, 64, stream](picked, is_right)
    stream.synchronize()
    assert later[0] == 1000 and (not is_right or picked[0] == 63)


MIRROR = """
extern "C" __device__ int mirror(float* result, float value, bool waits) {
  __shared__ float tile[64];
  tile[threadIdx.x] = value;
  if (waits) __syncthreads();
  *result = tile[63 - threadIdx.x];
  return 0;
}
"""


@both
@pytest.mark.parametrize("form", ["file", "text"])
def test_linked_cpp(form, is_right, tmp_path):
    (file := tmp_path / "mirror.cu").write_text(MIRROR)
    link = str(file) if form == "file" else cuda.CUSource(MIRROR)
    mirror = cuda.declare_device("mirror", "float32(float32, boolean)", link=[link])

    @cuda.jit
    def flip_in_cpp(x, waits):
        x[cuda.threadIdx.x] = mirror(x[cuda.threadIdx.x], waits)

    flip_in_cpp[1, 64](x := counting(), is_right)
    assert not is_right or x[0] == 63


def test_linked_c_function_with_no_result():
    link = cuda.CUSource('extern "C" __device__ void pause(int) { __nanosleep(1); }')
    pause = cuda.declare_device("pause", "void(int32)", link=link, abi="c")

    @cuda.jit
    def mark(x):
        pause(1)
        x[0] = 7

    mark[1, 1](x := counting())
    assert x[0] == 7


@pytest.mark.filterwarnings("error:Could not find source")
def test_lines_cause_no_warning():
    @cuda.jit
    def count_bits(x):
        x[0] = np.uint32(x[7]).bit_count()

    count_bits[1, 1](x := counting())
    assert x[0] == 3


def test_the_name_has_the_vendor():
    assert "NVIDIA" in str(cuda.get_current_device().name)


def test_machine_code_is_refused():
    with pytest.raises(Exception, match="not covered"):
        cuda.jit(link=[cuda.Cubin(b"\x7fELF", "other.cubin")])(lambda x: None)[1, 1](1)


def test_the_suite_goes_on():
    assert cuda.to_device(counting())[7] == 7
