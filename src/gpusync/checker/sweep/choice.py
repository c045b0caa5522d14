"""Decide which launches are swept. The answer never depends on the cores or the cache, so no report does."""

from __future__ import annotations

from gpusync.checker.run.passes.driver import Progress
from gpusync.checker.run.results import Run
from gpusync.checker.run.subject import Subject

LEAST_THREADS = 1 << 13
LEAST_BYTES = 1 << 20
"""The engine is quick enough for a launch that has fewer threads and less memory than these."""


def swept(subject: Subject, seed: int, progress: Progress | None) -> Run | None:
    """A clean run that stands for every schedule, if a sweep is worth trying and can give one."""
    threads = sum(task.geometry.blocks * task.geometry.threads for task in subject.kernels)
    is_large = (
        threads >= LEAST_THREADS or sum(len(each.contents) for each in subject.allocations) >= LEAST_BYTES
    )
    if not is_large:
        return None
    from gpusync.checker.sweep.driver import sweep  # A small check need not load it.

    result = sweep(subject, seed, progress)
    return result if isinstance(result, Run) else None
