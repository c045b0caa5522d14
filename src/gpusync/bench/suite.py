"""What a benchmark is: some cases, and the contenders that are each timed on all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gpusync.runtime.device import Device

Case = tuple[int, ...]


class Absent(Exception):
    """A contender that cannot run on this machine, and why."""


class Failed(Exception):
    """A contender that crashed, hung or computed a wrong result."""

    def __init__(self, why: str, seconds: list[float] | None = None) -> None:
        super().__init__(why)
        self.seconds = seconds
        """The times for each case, if only some failed. Those are NaN."""


class Setting(NamedTuple):
    """Where a run takes place."""

    device: Device
    scratch: Path


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def build(self, setting: Setting) -> None:
        """Do the slow work that would disturb others' timings. May raise Absent or Failed."""

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        """The seconds for each case, or NaN for one that it has no way to do. May raise Absent or Failed."""


@dataclass(frozen=True)
class Ours:
    """gpusync, in this process."""

    measure: Callable[..., float]
    """Takes the setting and the numbers of a case."""
    name: str = "gpusync"

    def build(self, setting: Setting) -> None:
        """Kernels compile at their first launch, which is not timed."""

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        return [self.measure(setting, *case) for case in cases]


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    """What each figure is the time of."""
    cases: Callable[[Device], dict[str, Case]]
    contenders: tuple[Contender, ...]
    """gpusync comes first."""
    runs_on: Literal["gpu", "cpu", "any"] = "gpu"
    notes: tuple[str, ...] = ()
    """What a reader must know to compare the figures, such as what each contender does."""


@dataclass(frozen=True)
class Result:
    suite: str
    title: str
    device: str
    seconds: dict[str, dict[str, float]]
    """By case, then by contender."""
    absent: dict[str, str]
    failed: dict[str, str]
    notes: tuple[str, ...] = ()

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.seconds.values() for name in row))

    def speedup(self, case: str, peer: str) -> float | None:
        """How many times as fast as `peer` gpusync was."""
        row = self.seconds[case]
        return row[peer] / row["gpusync"] if peer in row and "gpusync" in row else None


def tabulate(labels: Iterable[str], times: dict[str, list[float]]) -> dict[str, dict[str, float]]:
    """Turn each contender's times into each case's, without the gaps."""
    return {
        label: {name: column[row] for name, column in times.items() if not math.isnan(column[row])}
        for row, label in enumerate(labels)
    }


def expect(got: Any, wanted: Any) -> None:
    """A time counts only if the result was right."""
    if not np.all(got == wanted):
        raise Failed(f"computed {got}, not {wanted}")
