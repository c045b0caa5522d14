"""Time whole jobs whose atomics contend: adding by key, and claiming places in buckets."""

from typing import Any

import numpy as np

import gpusync as gs
from benchmarks import EXAMPLES
from benchmarks.contenders import CudaProgram, python_peer
from benchmarks.keys import (
    BELL,
    FEW_OF_MANY,
    RUNS,
    SORTED,
    UNIFORM,
    ZIPF,
    are_claims,
    checked_values,
    keys_of,
    values_of,
)
from gpusync.bench.suite import Case, Contender, Ours, Setting, Suite, expect
from gpusync.bench.timing import load, seconds_per_run

SIZE = 1 << 24
CLAIM_SHAPES = (256, 16), (512, 16), (1024, 8), (1024, 16)
"""The threads of a block, and the keys of a thread. peers/claim.cu tries the same."""
DISTRIBUTIONS = {
    "8 bins": (UNIFORM, 8),
    "1,024 bins": (UNIFORM, 1024),
    "2^15 bins": (UNIFORM, 1 << 15),
    "2^20 bins": (UNIFORM, 1 << 20),
    "Zipf 1.2 over 2^20 bins": (ZIPF, 1 << 20),
    "Sorted, 2^15 bins": (SORTED, 1 << 15),
}
UNTUNED = {
    "24 keys among 2^22 bins": (FEW_OF_MANY, 1 << 22),
    "A bell curve over 2^18 bins": (BELL, 1 << 18),
    "Runs of 1 to 16, 2^20 bins": (RUNS, 1 << 20),
}


@gs.kernel
def _copy(source: Any, target: Any) -> None:
    if gs.global_id() < len(source):
        target[gs.global_id()] = source[gs.global_id()]


def _converted(array: Any, dtype: Any, setting: Setting) -> Any:
    result = gs.zeros(array.shape, dtype, setting.device)
    _copy[array.shape[0] // 256 + 1, 256](array, result)
    return result


def measure_scatter(setting: Setting, distribution: int, bins: int, size: int, is_narrow: int) -> float:
    device, dtype = setting.device, gs.bfloat16 if is_narrow else np.float32
    add = load(EXAMPLES / "scatter_add.py").ScatterAdd(size, bins, device)
    drawn = keys_of(distribution, bins, size)
    checked = checked_values(drawn, bool(is_narrow))
    first, values = (
        _converted(gs.to_device(each, device), dtype, setting) for each in (checked, values_of(size))
    )
    keys, out = gs.to_device(drawn, device), gs.zeros(bins, dtype, device)
    add(keys, first, out)
    expect(_converted(out, np.float32, setting).numpy(), np.bincount(drawn, checked, bins))
    return seconds_per_run(lambda: add(keys, values, out), gs.synchronize)


@gs.kernel
def _claim(keys: Any, counts: Any, places: Any, threads: gs.Const[int], items: gs.Const[int]) -> None:
    first = gs.block_id() * threads * items + gs.thread_id()
    claimed = gs.block_claim(counts, tuple(keys[first + item * threads] for item in gs.static_range(items)))
    for item in gs.static_range(items):
        places[first + item * threads] = claimed[item]


def measure_claim(setting: Setting, buckets: int, size: int) -> float:
    drawn = keys_of(UNIFORM, buckets, size)
    keys, places = gs.to_device(drawn, setting.device), gs.zeros(size, np.int32, setting.device)

    def seconds(threads: int, items: int) -> float:
        counts, launch = (
            gs.zeros(buckets, np.int32, setting.device),
            _claim[size // (threads * items), threads],
        )
        launch(keys, counts, places, threads, items)
        expect(are_claims(drawn, places.numpy(), counts.numpy()), True)
        return seconds_per_run(lambda: launch(keys, counts, places, threads, items), gs.synchronize)

    return min(seconds(*shape) for shape in CLAIM_SHAPES)


def _scatter(name: str, title: str, cases: dict[str, Case], *peers: Contender) -> Suite:
    index_add = python_peer("index_add_", "with_torch.py", "index_add", "torch")
    return Suite(name, title, lambda device: cases, (Ours(measure_scatter), index_add, *peers))


def _sized(distributions: dict[str, tuple[int, int]], size: int, is_narrow: bool = False) -> dict[str, Case]:
    return {name: (*each, size, int(is_narrow)) for name, each in distributions.items()}


_PLAIN = python_peer("plain atomics", "with_plain_atomics.py", "scatter_add", "cupy")
_PEERS = python_peer("bincount", "with_torch.py", "weighted_bincount", "torch"), _PLAIN
SUITES = (
    _scatter("scatter", "Adding 2^24 float32 values by key", _sized(DISTRIBUTIONS | UNTUNED, SIZE), *_PEERS),
    _scatter("scatter-small", "Adding 2^16 float32 values by key", _sized(DISTRIBUTIONS, 1 << 16), *_PEERS),
    _scatter(
        "scatter-bfloat16", "Adding 2^24 bfloat16 values by key", _sized(DISTRIBUTIONS, SIZE, True), _PLAIN
    ),
    Suite(
        "claim",
        "Giving each of 2^24 keys a place in its bucket",
        lambda device: {f"{buckets:,} buckets": (buckets, SIZE) for buckets in (8, 256, 4096)},
        (
            Ours(measure_claim),
            python_peer("torch.sort", "with_torch.py", "sort", "torch"),
            CudaProgram("plain atomics", "claim.cu"),
            CudaProgram("privatised", "claim.cu"),
        ),
        notes=(
            "torch sorts the keys in the narrowest type that holds them.",
            "gpusync and the privatised kernel each have the best of four shapes of block.",
        ),
    ),
)
