"""Check that contended atomic updates lose nothing.

Every update reads either the initial value or one that another update wrote. So the values read, plus the
final value, must equal the values written, plus the initial value. The twin splits each update into a load
and a store.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpusync as gs
from gpusync.litmus.conformance.results import Result, Twin
from gpusync.litmus.hardware.rig import Memory, place
from gpusync.runtime.arrays.views import numpy_dtype, scalar_of

DTYPES = ("int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64")
SCOPES = {Memory.SHARED: "block", Memory.GLOBAL: "device", Memory.MAPPED: "system"}
THREADS = 128
CELLS = 16
CLUSTER = 4


@gs.function
def _replace(old: Any, value: Any) -> Any:
    return value


@gs.function
def swap_in(cells: Any, index: int, value: Any, order: str, scope: str) -> Any:
    """An exchange made of compare-and-swap, which must fail whenever another thread got in between."""
    seen = gs.atomic_load(cells, index, order, scope, count=2 if isinstance(value, tuple) else None)
    while True:
        old = gs.atomic_cas(cells, index, seen, value, order, scope)
        if old == seen:
            return old
        seen = old


_ANY_NUMBER: tuple[tuple[str, Any, Any, Any], ...] = (
    ("add", gs.atomic_add, operator.add, np.add),
    ("sub", gs.atomic_sub, operator.sub, np.subtract),
    ("min", gs.atomic_min, min, np.minimum),
    ("max", gs.atomic_max, max, np.maximum),
    ("exchange", gs.atomic_exchange, _replace, _replace),
    ("cas", swap_in, _replace, _replace),
)
"""Each operation's name, its atomic form, and its plain forms for a kernel and for NumPy."""
_INTEGERS = (
    *_ANY_NUMBER,
    ("and", gs.atomic_and, operator.and_, np.bitwise_and),
    ("or", gs.atomic_or, operator.or_, np.bitwise_or),
    ("xor", gs.atomic_xor, operator.xor, np.bitwise_xor),
)


@gs.kernel
def _contend(
    operations: gs.Const[tuple[Any, ...]],
    scope: gs.Const[str],
    torn: bool,
    cells: Any,
    values: Any,
    olds: Any,
) -> None:
    """`cells` is indexed by operation, group and cell; the others by operation, block and thread."""
    block, thread = gs.block_id(), gs.thread_id()
    if scope == "cluster":
        # A cluster is a group, so its blocks get numbers that are as far apart as the groups.
        block = gs.cluster_rank() * cells.shape[1] + block // CLUSTER
    for number in gs.static_range(len(operations)):
        atomic, plain = operations[number]
        value = values[number, block, thread]
        if scope in ("block", "cluster"):
            local, is_owner = gs.shared_array(CELLS, cells.dtype), block < cells.shape[1]
            meet = gs.sync_threads if scope == "block" else gs.sync_cluster
            if is_owner and thread < CELLS:
                local[thread] = cells[number, block, thread]
            meet()
            if scope == "block" or (is_owner and thread < THREADS // 2):
                olds[number, block, thread] = _update(atomic, plain, torn, local, value, scope)
            else:
                peer = gs.peer_shared_array(local, 0)
                olds[number, block, thread] = _update(atomic, plain, torn, peer, value, scope)
            meet()
            if is_owner and thread < CELLS:
                cells[number, block, thread] = local[thread]
        else:
            group = cells[number, block % cells.shape[1]]
            olds[number, block, thread] = _update(atomic, plain, torn, group, value, scope)


@gs.function
def _update(atomic: Any, plain: Any, torn: bool, cells: Any, value: Any, scope: str) -> Any:
    index = gs.thread_id() % CELLS
    if not torn:
        return atomic(cells, index, value, "relaxed", scope)
    old = gs.atomic_load(cells, index, "relaxed", scope)
    gs.sync_lane()
    gs.atomic_store(cells, index, plain(old, value), "relaxed", scope)
    return old


def check_atomics(device: gs.Device, dtype: str, memory: Memory, cluster: int = 1) -> Result:
    """With a `cluster` of CLUSTER blocks, the shared memory is that of each cluster's first block."""
    if device.target.limits.cluster < cluster:
        return Result(skipped="needs clusters")
    (lost, instances), (twin_lost, _) = (
        _lost(device, numpy_dtype(scalar_of(dtype)), memory, cluster, torn) for torn in (False, True)
    )
    wrong = ", ".join(f"{name} at {count} cells" for name, count in lost.items() if count)
    return Result(
        instances=instances,
        failure=f"updates were lost or miscomputed: {wrong}" if wrong else None,
        twins=(Twin("load, then store", instances, sum(twin_lost.values())),),
    )


def _lost(
    device: gs.Device, dtype: np.dtype[Any], memory: Memory, cluster: int, torn: bool
) -> tuple[dict[str, int], int]:
    """For each operation, the cells whose updates do not add up; and how many cells there were in all."""
    operations = _INTEGERS if dtype.kind in "iu" else _ANY_NUMBER
    blocks = 256 if device.is_gpu and memory is not Memory.MAPPED else 16
    groups = blocks // cluster if memory is Memory.SHARED else blocks // 4
    random = np.random.default_rng(0)
    first = _numbers(random, dtype, (len(operations), groups, CELLS))
    values = _numbers(random, dtype, (len(operations), blocks, THREADS))
    cells, olds = place(first, device, memory is Memory.MAPPED), gs.to_device(values, device)
    forms = tuple((atomic, plain) for _, atomic, plain, _ in operations)
    launch = _contend.configure(blocks, THREADS, cluster=cluster, device=device)
    launch(
        forms, "cluster" if cluster > 1 else SCOPES[memory], torn, cells, gs.to_device(values, device), olds
    )

    lost = {}
    for (name, *_, apply), *arrays in zip(
        operations, first, cells.numpy(), values, olds.numpy(), strict=True
    ):
        before, after, value, old = arrays
        lost[name] = count_lost(before, after, old, apply(old, value))
    return lost, first.size


def count_lost(first: NDArray[Any], last: NDArray[Any], read: NDArray[Any], written: NDArray[Any]) -> int:
    """How many cells' updates do not add up.

    The cells are indexed by group and row, and the values by round (optional), block and thread.
    """
    groups, cell_shape = len(first), first.shape[1:]

    def in_order(end: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
        by_cell = values.reshape(-1, groups, THREADS // CELLS, *cell_shape).swapaxes(1, 2)
        whole = np.concatenate([end[None], by_cell.reshape(-1, *first.shape)])
        return np.sort(whole if whole.dtype.kind in "iu" else whole.astype(float), axis=0)

    return int((in_order(last, read) != in_order(first, written)).any(axis=0).sum())


def _numbers(random: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Integers use all their bits. Floats are small, so that no sum overflows."""
    if dtype.kind not in "iu":
        return random.integers(-100, 100, shape).astype(dtype)
    return random.integers(0, 1 << 64, shape, np.uint64).astype(dtype)
