"""What each fence, atomic and lane operation costs, timed inside a kernel with `memory_fence` and `clock`.

One warp repeats a step whose input is the last step's result, so a figure is a latency. Every step maps 1 to
1, which the compiler cannot know and the host can check.
"""

from __future__ import annotations

import functools
import time
from typing import Any

import numpy as np

import gpusync as gs
from gpusync.bench.suite import Ours, Setting, Suite, expect
from gpusync.runtime.device import Device

PASSES, UNROLLED, ATTEMPTS = 16, 8, 3
PLACES = 16
"""A word may be in the near half of the L2 cache or the far half, so each figure is a mean over several."""
MOST_LANES = 64


@gs.kernel
def time_steps(
    places: Any, ticks: Any, step: gs.Const[Any], options: gs.Const[Any], shared: gs.Const[bool]
) -> None:
    lane = gs.lane_id()
    tile = gs.shared_array(MOST_LANES, gs.int32)
    for run in range(ATTEMPTS * PLACES):
        words = places[run % PLACES]
        value = tile[lane] = words[lane]
        gs.sync_lane()
        gs.memory_fence()
        start = gs.clock()
        for _ in range(PASSES):
            for _ in gs.static_range(UNROLLED):
                value = gs.int32(step(tile if shared else words, value, *options))
        words[lane] = value  # Gives the fence something that depends on every step.
        gs.memory_fence()
        end = gs.clock()
        ticks[run, lane, 0], ticks[run, lane, 1] = start, end


@gs.function
def nothing(words: Any, value: Any) -> Any:
    return value


@gs.function
def store_and_call(words: Any, value: Any, function: Any, *arguments: Any) -> Any:
    gs.atomic_store(words, gs.lane_id(), value, "relaxed", "device")
    function(*arguments)
    return value


@gs.function
def load(words: Any, value: Any, order: str, scope: str) -> Any:
    return gs.atomic_load(words, gs.lane_id() * value, order, scope)


@gs.function
def store(words: Any, value: Any, order: str, scope: str) -> Any:
    gs.atomic_store(words, gs.lane_id(), value, order, scope)
    return value


@gs.function
def update(words: Any, value: Any, function: Any, bias: int, order: str, scope: str) -> Any:
    return function(words, gs.lane_id(), value - bias, order, scope)


@gs.function
def cas(words: Any, value: Any, order: str, scope: str) -> Any:
    return gs.atomic_cas(words, gs.lane_id(), value, value, order, scope)


@gs.function
def exchange(words: Any, value: Any, function: Any, *arguments: Any) -> Any:
    return function(value, *arguments)


@gs.function
def from_lane_0(words: Any, value: Any, function: Any, *arguments: Any) -> Any:
    """The lanes must differ, or the compiler knows the answer."""
    return function(value + gs.int32(gs.lane_id()), *arguments)


@gs.function
def my_bit(words: Any, value: Any, function: Any, spread: int) -> Any:
    return function(value + spread * gs.int32(gs.lane_id())) >> gs.lane_id() & 1


@gs.function
def reduce(words: Any, value: Any, function: Any, dtype: Any) -> Any:
    return function(dtype(value if gs.lane_id() == 0 else 0))


def _steps() -> dict[str, tuple[Any, tuple[Any, ...], bool]]:
    """By label: a step, its options, and whether its words are in shared memory."""
    plain: dict[str, tuple[Any, ...]] = {
        f"fence {order} {scope}": (store_and_call, gs.fence, order, scope)
        for scope in ("block", "cluster", "device", "system")
        for order in ("acquire", "release", "acq_rel", "seq_cst")
    }
    plain["memory_fence"] = store_and_call, gs.memory_fence
    for order in ("relaxed", "acquire", "seq_cst"):
        plain[f"atomic_load {order} device"] = load, order, "device"
    for order in ("release", "seq_cst"):
        plain[f"atomic_store {order} device"] = store, order, "device"
    for order, scope in (("acquire", "device"), ("acq_rel", "device"), ("seq_cst", "system")):
        plain[f"atomic_add {order} {scope}"] = update, gs.atomic_add, 1, order, scope

    relaxed: dict[str, tuple[Any, ...]] = {"cas": (cas,)}
    for name in ("add", "sub", "min", "max", "and", "or", "xor", "exchange"):
        relaxed[name] = update, getattr(gs, f"atomic_{name}"), int(name in ("add", "sub", "xor"))
    plain |= {f"atomic_{name} relaxed device": (*step, "relaxed", "device") for name, step in relaxed.items()}
    in_shared = {"load": (load,), "add": relaxed["add"], "cas": relaxed["cas"]}
    shared = {
        f"atomic_{name} in shared memory": (*step, "relaxed", "block") for name, step in in_shared.items()
    }

    lanes: dict[str, tuple[Any, ...]] = {
        "sync_lane": (store_and_call, gs.sync_lane),
        "sync_threads": (store_and_call, gs.sync_threads),
        "ballot": (my_bit, gs.ballot, 0),
        "read_first_lane": (from_lane_0, gs.read_first_lane),
        "shuffle_idx": (from_lane_0, gs.shuffle_idx, 0),
        **{f"shuffle_{way}": (exchange, getattr(gs, f"shuffle_{way}"), 1) for way in ("up", "down", "xor")},
        "match_all": (my_bit, gs.match_all, 0),
        "match_any, all equal": (my_bit, gs.match_any, 0),
        "match_any, all different": (my_bit, gs.match_any, 1),
        "lane_sum int32": (reduce, gs.lane_sum, gs.int32),
        "lane_sum float32": (reduce, gs.lane_sum, gs.float32),
        "lane_scan int32": (reduce, gs.lane_scan, gs.int32),
    }
    return {
        label: (step, tuple(options), label in shared)
        for label, (step, *options) in (plain | shared | lanes).items()
    }


STEPS = _steps()


@gs.kernel
def wait_for_ticks(ticks: int) -> None:
    start = gs.clock()
    while gs.int64(gs.clock() - start) < ticks:
        pass


@functools.cache
def seconds_per_tick(device: Device) -> float:
    def wait(ticks: int) -> float:
        start = time.perf_counter()
        wait_for_ticks.configure(1, 1, device=device)(ticks)
        gs.synchronize()
        return time.perf_counter() - start

    ticks = 1 << 16
    while min(wait(ticks), wait(ticks)) < 0.02:
        ticks *= 2
    return min(wait(ticks) for _ in range(3)) / ticks


def _ticks(device: Device, *step: Any) -> float:
    """From the first lane's start to the last lane's end, since on the CPU lanes run one after another."""
    places, ticks = _places(device), gs.zeros((ATTEMPTS * PLACES, device.lanes, 2), gs.uint64, device)
    time_steps[1, device.lanes](places, ticks, *step)
    expect(places.numpy(), 1)
    return float(np.ptp(ticks.numpy(), axis=(1, 2)).reshape(ATTEMPTS, PLACES).min(axis=0).mean())


@functools.cache
def _places(device: Device) -> gs.Array:
    """The same for every step, so that their figures can be compared."""
    return gs.to_device(np.ones((PLACES, 1024), np.int32), device)


def measure(setting: Setting, row: int) -> float:
    tick = seconds_per_tick(setting.device)
    ticks = _ticks(setting.device, *list(STEPS.values())[row])
    return max(1, ticks - _ticks(setting.device, nothing, (), False)) * tick / (PASSES * UNROLLED)


COSTS = Suite(
    "costs",
    "The latency of one operation in a lone warp; fences and syncs follow a store",
    lambda device: {label: (row,) for row, label in enumerate(STEPS)},
    (Ours(measure),),
    runs_on="any",
)
