"""Time the examples that have a peer in CUB or torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpusync as gs
from benchmarks import EXAMPLES
from benchmarks.contenders import CudaProgram, python_peer
from gpusync.bench.suite import Ours, Setting, Suite, expect
from gpusync.bench.timing import load, seconds_per_run


def _random_bytes(size: int) -> Any:
    return np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8).astype(np.int32)


def measure_sum(setting: Setting, size: int) -> float:
    example = load(EXAMPLES / "one_launch_sum.py")
    values = _random_bytes(size)
    x, out = gs.to_device(values, setting.device), gs.zeros(1, np.int32, setting.device)
    total = example.Sum(np.int32, setting.device)
    seconds = seconds_per_run(lambda: total(x, out), gs.synchronize)
    expect(out.numpy(), values.sum(dtype=np.int32))
    return seconds


def measure_scan(setting: Setting, size: int) -> float:
    example = load(EXAMPLES / "single_pass_scan.py")
    values = _random_bytes(size)
    x, out = gs.to_device(values, setting.device), gs.zeros(size, np.int32, setting.device)
    scan = example.Scan(size, setting.device)
    seconds = seconds_per_run(lambda: scan(x, out), gs.synchronize)
    expect(out.numpy(), values.cumsum(out=values))
    return seconds


def measure_histogram(setting: Setting, size: int) -> float:
    example = load(EXAMPLES / "histogram.py")
    keys = _random_bytes(size)
    x, out = gs.to_device(keys, setting.device), gs.zeros(256, np.int64, setting.device)
    histogram = example.Histogram(256, setting.device)
    seconds = seconds_per_run(lambda: histogram(x, out), gs.synchronize)
    expect(out.numpy(), np.bincount(keys, minlength=256))
    return seconds


def _suite(name: str, title: str, measure: Callable[..., float], cub: str, torch: str) -> Suite:
    return Suite(
        name,
        title,
        lambda device: {f"2^{power}": (1 << power,) for power in (16, 20, 24, 28)},
        (Ours(measure), CudaProgram("CUB", cub), python_peer("torch", "with_torch.py", torch, "torch")),
    )


SUITES = (
    _suite("sum", "A sum of int32 values", measure_sum, "sum.cu", "total"),
    _suite("scan", "An inclusive scan of int32 values", measure_scan, "scan.cu", "scan"),
    _suite(
        "histogram", "A histogram of int32 keys in 256 bins", measure_histogram, "histogram.cu", "histogram"
    ),
)
