"""Time the calls that a Python program makes, on small and large inputs that nothing was tuned to."""

import functools
import importlib
import importlib.util
import math
import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gpusync as gs
from benchmarks import BENCHMARKS
from gpusync.bench.suite import Ours, Setting, Suite, expect
from gpusync.bench.timing import load, seconds_per_run

LAYOUTS = {
    "dense": lambda matrix: matrix[: len(matrix) // 2, : len(matrix) // 2],
    "every other column": lambda matrix: matrix[: len(matrix) // 2, ::2],
    "transposed": lambda matrix: matrix[: len(matrix) // 2, : len(matrix) // 2].T,
}


def _library(setting: Setting) -> Any:
    """The array library whose own `add` and `RawKernel` are the peers, or None if it is missing."""
    name = "cupy" if setting.device.is_gpu else "numpy"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


@gs.kernel
def _add(x, y, out):
    row, column = gs.block_id(1), gs.global_id()
    if column < out.shape[1]:
        out[row, column] = x[row, column] + y[row, column]


def measure_add(is_ours: bool, setting: Setting, layout: int, side: int) -> float:
    if not (library := _library(setting)):
        return math.nan
    x, y, out = (
        list(LAYOUTS.values())[layout](library.full((2 * side, 2 * side), value, np.float32))
        for value in (1, 2, 0)
    )
    add = _add[(-(-side // 256), side), 256] if is_ours else library.add
    seconds = seconds_per_run(lambda: add(x, y, out), gs.synchronize)
    expect(bool((out == 3).all()), True)
    return seconds


def _new_kernel(setting: Setting, parameters: str, lines: list[str]) -> Any:
    path = setting.scratch / f"kernel_{random.getrandbits(64)}.py"
    body = "".join(f"    {line}\n" for line in lines)
    path.write_text(f"import gpusync as gs\n@gs.kernel\ndef kernel({parameters}):\n{body}")
    return load(path).kernel


def measure_arguments(is_ours: bool, setting: Setting, count: int, is_loaded: int) -> float:
    if not (cupy := _library(setting)):
        return math.nan
    arrays = tuple(cupy.zeros(1, np.float32) for _ in range(count))
    names = [f"x{index}" for index in range(count)]
    parameters, stores = ", ".join(f"float* {name}" for name in names), [f"{name}[0] = 1" for name in names]
    raw = cupy.RawKernel(f'extern "C" __global__ void fill({parameters}) {{ {"; ".join(stores)}; }}', "fill")
    if is_ours:
        launch = (gs.load(raw) if is_loaded else _new_kernel(setting, ", ".join(names), stores))[1, 1]
        seconds = seconds_per_run(lambda: launch(*arrays), gs.synchronize)
    else:
        seconds = seconds_per_run(lambda: raw((1,), (1,), arrays), gs.synchronize)
    expect([float(each[0]) for each in arrays], [1] * count)
    return seconds


def _once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _first_use(step: str, is_checked: bool, setting: Setting, steps: int) -> float:
    """Each step multiplies by a new random number, so that no cache has the kernel."""
    factors = [2 * random.getrandbits(20) + 1 for _ in range(steps)]
    lines = [line for factor in factors for line in step.format(factor).splitlines()]
    kernel = _new_kernel(setting, "x, rounds", ["v = x[gs.thread_id()]", *lines, "x[gs.thread_id()] = v"])
    if is_checked:
        return _once(lambda: expect(gs.check(kernel[1, 64], np.ones(64, np.uint32), 1).ok, True))
    x = gs.to_device(np.ones(64, np.uint32), setting.device)
    wanted = functools.reduce(lambda v, factor: (v ^ v >> 3) * factor % (1 << 32), factors, 1)
    return _once(lambda: (kernel[1, 64](x, 1), expect(x.numpy(), wanted)))


@functools.cache
def _argmax() -> Any:
    return load(BENCHMARKS / "argmax/in_gpusync.py").argmax


def _launch(threads: int) -> tuple[Any, ...]:
    arrays = np.arange(threads, dtype=np.int32), np.zeros(2, np.int32), np.zeros(1, np.int32)
    return _argmax()[threads // 256, 256], *arrays


def _checking(setting: Setting, launches: int) -> float:
    launch, *arrays = _launch(1024)
    with gs.checking():
        return _once(lambda: [launch(*arrays) for _ in range(launches)])


def _of_argmax(call: Callable[..., bool]) -> Callable[[Setting, int], float]:
    return lambda setting, threads: _once(lambda: expect(call(*_launch(threads)), True))


_LINE = "v = (v ^ v >> 3) * {}"
_LOOP = f"for _ in range(rounds):\n    {_LINE}"
GROWING = {
    "first launch, 500 lines": (functools.partial(_first_use, _LINE, False), 500),
    "first launch, 40 loops": (functools.partial(_first_use, _LOOP, False), 40),
    "first check, 500 lines": (functools.partial(_first_use, _LINE, True), 500),
    "first check, 40 loops": (functools.partial(_first_use, _LOOP, True), 40),
    "gs.check, 25,600 threads": (_of_argmax(lambda *launch: gs.check(*launch).ok), 25_600),
    "gs.check_together, twice as many": (
        _of_argmax(lambda *launch: gs.check_together(launch, launch).ok),
        25_600,
    ),
    "gs.tune, 25,600 threads": (_of_argmax(lambda *launch: bool(gs.tune(*launch).changes)), 25_600),
    "gs.checking, 30 launches": (_checking, 30),
}


def measure_growth(factor: int, setting: Setting, row: int) -> float:
    """A tenth of the size goes first, and takes the start-up."""
    measure, size = list(GROWING.values())[row]
    measure(setting, size // 10)
    return measure(setting, size * factor)


def _beside(peer: str, measure: Callable[..., float]) -> tuple[Ours, ...]:
    return Ours(functools.partial(measure, True)), Ours(functools.partial(measure, False), peer)


SUITES = (
    Suite(
        "layouts",
        "Adding two float32 matrices that are views of larger ones",
        lambda device: {
            f"{name}, {side:,}²": (layout, side)
            for layout, name in enumerate(LAYOUTS)
            for side in (100, 3000)
        },
        _beside("add", measure_add),
        runs_on="any",
        notes=("the peer is CuPy's add on a GPU, and NumPy's on the CPU",),
    ),
    Suite(
        "arguments",
        "A launch on CuPy's arrays",
        lambda device: {
            f"{count} arrays, {kind}": (count, is_loaded)
            for is_loaded, kind in enumerate(("a Python kernel", "a gs.load kernel"))
            for count in (3, 30)
        },
        _beside("RawKernel", measure_arguments),
    ),
    Suite(
        "growth",
        "One call from Python, at two sizes",
        lambda device: {label: (row,) for row, label in enumerate(GROWING)},
        (
            Ours(functools.partial(measure_growth, 1), "this size"),
            Ours(functools.partial(measure_growth, 10), "ten times"),
        ),
        runs_on="any",
    ),
)
