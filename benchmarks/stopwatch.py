"""Time whole commands, which take far longer than a launch."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from gpusync.bench.suite import Failed

Row = TypeVar("Row")
SAMPLES = 3
ENOUGH_SECONDS = 3
"""A command is not timed again once its runs have taken this long."""


def median_seconds(run: Callable[[], object], samples: int | None = None) -> float:
    times: list[float] = []
    while len(times) < (samples or SAMPLES) and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_each(rows: Sequence[Row], measure: Callable[[Row], float]) -> list[float]:
    """The time of each row of a table. A row that fails loses only its own time."""
    seconds, failures = [], []
    for row in rows:
        try:
            seconds.append(measure(row))
        except Failed as error:
            seconds.append(math.nan)
            failures.append(f"{row}: {error}")
    if failures:
        raise Failed("\n".join(failures), seconds)
    return seconds
