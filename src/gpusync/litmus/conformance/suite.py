"""List the conformance checks, and run them on a device."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpusync.ir.source import CompileError
from gpusync.litmus.conformance import atomics, lanes
from gpusync.litmus.conformance.groups import group_checks
from gpusync.litmus.conformance.orderings import Ordering, orderings
from gpusync.litmus.conformance.results import Result, Twin
from gpusync.litmus.conformance.vectors import vector_checks
from gpusync.litmus.hardware.rig import Memory
from gpusync.litmus.hardware.runner import Histogram, run
from gpusync.litmus.hardware.stress import Stress
from gpusync.litmus.parser import parse
from gpusync.litmus.syntax import LitmusError
from gpusync.litmus.verdict import Verdict, decide
from gpusync.runtime.device import Device, DeviceError, LaunchError
from gpusync.runtime.discovery import gpus


class Check(NamedTuple):
    group: str
    name: str
    perform: Callable[[], Result]

    def run(self) -> Result:
        start = time.perf_counter()
        try:
            result = self.perform()
        except LitmusError as refusal:
            result = Result(skipped=refusal.message)
        except (CompileError, DeviceError, LaunchError) as error:
            result = Result(failure=str(error))
        return replace(result, group=self.group, name=self.name, seconds=time.perf_counter() - start)


def checks(device: Device, seconds: float, words: Sequence[str] = ()) -> list[Check]:
    """Those whose titles hold all the `words`. Each ordering test and each twin runs for `seconds`."""
    return [
        check
        for check in _all_checks(device, seconds)
        if all(word.lower() in f"{check.group}: {check.name}".lower() for word in words)
    ]


def _all_checks(device: Device, seconds: float) -> Iterator[Check]:
    runs = _Runs(device, seconds)
    for ordering in orderings():
        yield Check(ordering.group, ordering.name, functools.partial(runs.check, ordering))
    for memory, dtype in itertools.product(Memory, atomics.DTYPES):
        yield Check(
            "atomics", f"{memory}: {dtype}", functools.partial(atomics.check_atomics, device, dtype, memory)
        )
    yield from itertools.starmap(Check, vector_checks(device))
    for situation, dtype in itertools.product(lanes.SITUATIONS, lanes.DTYPES):
        yield Check(
            "lanes", f"{situation}: {dtype}", functools.partial(lanes.check_lanes, device, dtype, situation)
        )
    yield from itertools.starmap(Check, group_checks(device))


class _Runs:
    """Many tests have the same twin, which runs only once."""

    def __init__(self, device: Device, seconds: float) -> None:
        self.device = device
        self.seconds = seconds
        self.done: dict[tuple[str, Memory], tuple[Verdict, Histogram]] = {}

    def check(self, ordering: Ordering) -> Result:
        if ordering.needs_two_gpus and not (self.device.is_gpu and len(gpus()) > 1):
            return Result(skipped="needs two GPUs")
        broken = {name: self._run(text, ordering.memory) for name, text in ordering.twins.items()}
        # A pass means most under the stress that exposed a twin's fault.
        favoured = next((histogram.best for _, histogram in broken.values() if histogram.best), None)
        verdict, histogram = self._run(ordering.text, ordering.memory, favoured)
        failures = [
            f"{count:,} runs of {name} gave the forbidden outcome {verdict.test.describe(outcome)}"
            for name, (verdict, seen) in {"the test": (verdict, histogram), **broken}.items()
            for outcome, count in seen.counts.items()
            if verdict.forbids(outcome)
        ]
        twins = (
            Twin(name, seen.instances, seen.sought(verdict.test), seen.first_sought)
            for name, (verdict, seen) in broken.items()
        )
        return Result(instances=histogram.instances, failure="; ".join(failures) or None, twins=tuple(twins))

    def _run(self, text: str, memory: Memory, favoured: Stress | None = None) -> tuple[Verdict, Histogram]:
        if (text, memory) not in self.done:
            verdict = decide(parse(text))
            self.done[text, memory] = verdict, run(verdict, self.device, self.seconds, memory, favoured)
        return self.done[text, memory]
