"""List the suites, and run those that were asked for."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpusync as gs
from gpusync.bench import (
    barrier,
    checker,
    costs,
    cpu,
    fences,
    handover,
    match,
    startup,
)
from gpusync.bench.suite import Absent, Failed, Result, Setting, Suite, tabulate
from gpusync.runtime.device import Device

INSTALLED = (
    costs.COSTS,
    fences.FENCES,
    handover.CHANNEL,
    handover.MUTEX,
    handover.BUCKETS,
    barrier.BARRIER,
    *match.SUITES,
    startup.LAUNCH,
    startup.COMPILE,
    cpu.CPU,
    *checker.SUITES,
)
"""The suites that need no checkout. They time gpusync alone, and a checkout adds their peers."""
_SUITES_FILE = "benchmarks/suites.py"


def own_checkout() -> Path | None:
    """The checkout from which gpusync is running, unless it is installed."""
    root = Path(__file__).parents[3]
    return root if (root / _SUITES_FILE).is_file() else None


def choose(names: Sequence[str], device: Device, checkout: Path | None) -> list[Suite]:
    """The suites named, or with no names all that the device can run."""
    suites = {suite.name: suite for suite in (_suites_of(checkout) if checkout else INSTALLED)}
    for name in names:
        if name not in suites:
            more = "" if checkout else ", or give --checkout for more"
            raise ValueError(f"there is no benchmark {name!r}; choose from {', '.join(suites)}{more}")
        if not _can_run(suites[name], device):
            raise ValueError(f"the benchmark {name!r} needs a GPU, and the device is {device}")
    return [suites[name] for name in names] or [suite for suite in suites.values() if _can_run(suite, device)]


def _suites_of(checkout: Path) -> Sequence[Suite]:
    if not (checkout / _SUITES_FILE).is_file():
        raise ValueError(f"{checkout} is no checkout of this release of gpusync: it has no {_SUITES_FILE}")
    sys.path.insert(0, str(checkout.absolute()))
    suites: Sequence[Suite] = importlib.import_module("benchmarks.suites").all_suites(INSTALLED)
    return suites


def run(suites: Sequence[Suite], device: Device) -> Iterator[Result]:
    """Build every peer, side by side; then time one contender at a time."""
    host = next(each for each in gs.devices() if not each.is_gpu)
    with tempfile.TemporaryDirectory() as scratch:
        settings = [Setting(host if suite.runs_on == "cpu" else device, Path(scratch)) for suite in suites]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            builds = [
                [pool.submit(contender.build, setting) for contender in suite.contenders]
                for suite, setting in zip(suites, settings, strict=True)
            ]
        for suite, setting, built in zip(suites, settings, builds, strict=True):
            cases = suite.cases(setting.device)
            times: dict[str, list[float]] = {}
            absent: dict[str, str] = {}
            failed: dict[str, str] = {}
            for contender, build in zip(suite.contenders, built, strict=True):
                try:
                    build.result()
                    times[contender.name] = contender.time(setting, list(cases.values()))
                except Absent as error:
                    absent[contender.name] = str(error)
                except Failed as error:
                    failed[contender.name] = str(error)
                    if error.seconds:
                        times[contender.name] = error.seconds
            seconds = tabulate(cases, times)
            yield Result(
                suite.name, suite.title, setting.device.description, seconds, absent, failed, suite.notes
            )


def _can_run(suite: Suite, device: Device) -> bool:
    return device.is_gpu or suite.runs_on != "gpu"
