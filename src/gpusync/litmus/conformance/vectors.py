"""Check that a vector's adds lose nothing, and that a 128-bit pair never tears.

Lost updates are counted as in `atomics.py`. Each pair that is written has the complement of its first
element as its second, so any other that is read was torn.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpusync as gs
from gpusync.litmus.conformance.atomics import CELLS, SCOPES, THREADS, count_lost, swap_in
from gpusync.litmus.conformance.results import Result, Twin
from gpusync.litmus.hardware.rig import Memory
from gpusync.runtime.arrays.views import numpy_dtype, scalar_of

_MEMORIES = (Memory.SHARED, Memory.GLOBAL)
_VECTORS = (("float32", 2), ("float32", 4), *itertools.product(("float16", "bfloat16"), (2, 4, 8)))


@gs.function
def _add_in_two_steps(cells: Any, row: int, values: Any, order: str, scope: str) -> Any:
    old = tuple(gs.atomic_load(cells, (row, at), order, scope) for at in gs.static_range(len(values)))
    gs.sync_lane()
    for at in gs.static_range(len(values)):
        gs.atomic_store(cells, (row, at), old[at] + values[at], order, scope)
    return old


@gs.function
def _load_and_store(cells: Any, row: int, pair: Any, order: str, scope: str) -> Any:
    old = gs.atomic_load(cells, row, order, scope, count=2)
    gs.atomic_store(cells, row, pair, order, scope)
    return old


@gs.function
def _exchange_halves(cells: Any, row: int, pair: Any, order: str, scope: str) -> Any:
    """Lanes that share a row start with different halves, so that even one warp tears it."""
    first = gs.thread_id() // CELLS % 2
    one = gs.atomic_exchange(cells, (row, first), pair[first], order, scope)
    gs.sync_lane()
    other = gs.atomic_exchange(cells, (row, 1 - first), pair[1 - first], order, scope)
    return (other, one) if first else (one, other)


_PAIR_OPERATIONS = {
    "load and store": (_load_and_store, "atomic.pair"),
    "exchange": (gs.atomic_exchange, "atomic.pair_swap"),
    "cas": (swap_in, "atomic.pair_swap"),
}
"""Each one's function, and the feature that it needs."""


@gs.kernel
def _contend(
    operation: gs.Const[Any], scope: gs.Const[str], width: gs.Const[int], cells: Any, values: Any
) -> None:
    """`cells` is indexed by group and row; `values` by round, block and thread. It gets the old values."""
    block, thread = gs.block_id(), gs.thread_id()
    group = cells[block % len(cells)]
    rows = gs.shared_array((CELLS, width), cells.dtype) if scope == "block" else group
    if scope == "block" and thread < CELLS:
        gs.store_vector(rows, (thread, 0), gs.load_vector(group, (thread, 0), width))
    gs.sync_threads()
    for round_ in range(len(values)):
        own = values[round_, block, thread]
        gs.store_vector(
            own, 0, operation(rows, thread % CELLS, gs.load_vector(own, 0, width), "relaxed", scope)
        )
    gs.sync_threads()
    if scope == "block" and thread < CELLS:
        gs.store_vector(group, (thread, 0), gs.load_vector(rows, (thread, 0), width))


def vector_checks(device: gs.Device) -> Iterator[tuple[str, str, Callable[[], Result]]]:
    """Each check's group, its name, and the function that performs it."""
    for memory, (dtype, width) in itertools.product(_MEMORIES, _VECTORS):
        check = functools.partial(check_vector_add, device, dtype, width, memory)
        yield "vector adds", f"{memory}: {width} of {dtype}", check
    for memory, name in itertools.product(_MEMORIES, _PAIR_OPERATIONS):
        yield "128-bit pairs", f"{memory}: {name}", functools.partial(check_pairs, device, name, memory)


def check_vector_add(device: gs.Device, dtype: str, width: int, memory: Memory) -> Result:
    random, element = np.random.default_rng(0), numpy_dtype(scalar_of(dtype))
    # One value in 16 is zero, for which NVIDIA's float32 add takes its other path.
    first, values = (
        random.integers(-8, 8, (*shape, width)).astype(element) for shape in _shapes(device, memory)
    )

    def lost(operation: Any) -> int:
        last, old = _run(device, operation, memory, first, values)
        return count_lost(first, last, old, old + values)

    count = lost(gs.atomic_add)
    return Result(
        instances=first.size,
        failure=f"adds were lost or miscomputed at {count:,} cells" if count else None,
        twins=(Twin("load, then store", first.size, lost(_add_in_two_steps)),),
    )


def check_pairs(device: gs.Device, name: str, memory: Memory) -> Result:
    operation, feature = _PAIR_OPERATIONS[name]
    if feature not in device.target.traits.features:
        return Result(skipped=f"{device.target.name} has no 128-bit {name}")
    halves = (np.random.default_rng(0).integers(1 << 63, size=shape) for shape in _shapes(device, memory))
    first, values = (np.stack([half, ~half], axis=-1) for half in halves)
    last, old = _run(device, operation, memory, first, values)
    _, twins_old = _run(device, _exchange_halves, memory, first, values)
    lost = 0 if operation is _load_and_store else count_lost(first, last, old, values)
    torn, instances = _count_torn(old) + _count_torn(last), values.size // 2
    return Result(
        instances=instances,
        failure=f"{torn:,} pairs were torn, and {lost:,} cells lost an update" if torn or lost else None,
        twins=(Twin("two 64-bit exchanges", instances, _count_torn(twins_old)),),
    )


def _count_torn(pairs: NDArray[Any]) -> int:
    return int((pairs[..., 0] != ~pairs[..., 1]).sum())


def _shapes(device: gs.Device, memory: Memory) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those of `_contend`'s cells and values, without the vector's own axis."""
    rounds, blocks = (4, 256) if device.is_gpu else (2, 16)
    return (blocks if memory is Memory.SHARED else blocks // 16, CELLS), (rounds, blocks, THREADS)


def _run(
    device: gs.Device, operation: Any, memory: Memory, first: NDArray[Any], values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The cells at the end, and the old value that each operation gave."""
    cells, old = gs.to_device(first, device), gs.to_device(values, device)
    launch = _contend.configure(values.shape[1], THREADS, device=device)
    launch(operation, SCOPES[memory], first.shape[-1], cells, old)
    return cells.numpy(), old.numpy()
