"""How many cores this process should use."""

from __future__ import annotations

import contextlib
import functools
import math
import os

from gpusync.runtime import cgroups

VARIABLE = "GPUSYNC_CORES"
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
"""For each cgroup version, the files that give the CPU time allowed in a period, and the period."""


def usable_cores() -> int:
    """The user's setting, or else this process's share of the cores that its affinity and quota allow."""
    if setting := os.environ.get(VARIABLE, "").strip():
        if not setting.isdecimal() or not int(setting):
            raise ValueError(f"{VARIABLE} must be a whole number from 1 up, not {setting!r}")
        return int(setting)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, _quota() or allowed) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


def share_of_cores(processes: int) -> dict[str, str]:
    """What to add to the environment of each of so many children that run at once."""
    return {VARIABLE: str(max(1, usable_cores() // processes))}


@functools.cache
def _quota() -> int | None:
    """The fewest cores that any cgroup allows. joblib can tell too, but is too slow to import."""
    quotas = []
    for folder, version in cgroups.folders("cpu"):
        with contextlib.suppress(OSError):
            time, period = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version]).split()
            if time.isdecimal():
                quotas.append(math.ceil(int(time) / int(period)))
    return min(quotas, default=None)
