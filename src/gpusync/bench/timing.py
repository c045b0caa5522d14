"""The stopwatch that every contender in Python uses. The peers in CUDA C++ have one like it.

Run as a script, it times one function of a file in a fresh process:

    timing.py FILE FUNCTION warm|cold CASE...

It imports only the standard library, so that a cold run pays for all of its own imports.
"""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

SAMPLES = 5
SAMPLE_SECONDS = 0.01


def seconds_per_run(run: Callable[[], object], wait: Callable[[], object]) -> float:
    """The median of a few batches of runs back to back, each batch long enough to hide its one wait."""

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        wait()
        return (time.perf_counter() - start) / runs

    batch(1)
    runs = 1
    while batch(runs) * runs < SAMPLE_SECONDS:
        runs *= 2
    return statistics.median(batch(runs) for _ in range(SAMPLES))


def load(file: Path) -> ModuleType:
    """Import a file that is in no package."""
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is no Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _cold_start(file: Path, name: str) -> list[float]:
    """The time to import a file and run its first kernel, then the median time for each new kernel."""

    def since_start(run: Callable[[], object], wait: Callable[[], object]) -> float:
        run()
        wait()
        return time.perf_counter() - start

    start = time.perf_counter()
    measure = getattr(load(file), name)
    times = []
    for factor in range(2, 3 + SAMPLES):
        times.append(measure(since_start, factor=factor))
        start = time.perf_counter()
    return [times[0], statistics.median(times[1:])]


def _main(file: str, name: str, mode: str, *cases: str) -> None:
    if mode == "cold":
        times = _cold_start(Path(file), name)
    else:
        measure = getattr(load(Path(file)), name)
        times = [measure(seconds_per_run, *map(int, case.split(","))) for case in cases]
    print("\nseconds", *times)


if __name__ == "__main__":
    _main(*sys.argv[1:])
