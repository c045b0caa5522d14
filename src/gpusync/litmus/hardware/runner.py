"""Run a litmus test on a device for a while, and count what happens."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

from gpusync.litmus.hardware.rig import Memory, Rig
from gpusync.litmus.hardware.stress import Stress
from gpusync.litmus.syntax import Litmus, Outcome
from gpusync.litmus.verdict import Verdict
from gpusync.runtime.device import Device


@dataclass
class Histogram:
    counts: Counter[Outcome] = field(default_factory=Counter)
    unfinished: int = 0
    """Instances in which a thread gave up waiting in a loop."""
    seconds: float = 0
    """The time spent running and counting, but not compiling."""
    first_sought: float | None = None
    """The seconds until an outcome that the test asks about had been counted."""
    best: Stress | None = None
    """The conditions that gave such outcomes fastest, if any did."""

    @property
    def instances(self) -> int:
        return self.counts.total()

    def sought(self, test: Litmus) -> int:
        return sum(count for outcome, count in self.counts.items() if test.is_sought(outcome))

    def forbidden(self, verdict: Verdict) -> int:
        return sum(count for outcome, count in self.counts.items() if verdict.forbids(outcome))


def run(
    verdict: Verdict,
    device: Device,
    seconds: float,
    memory: Memory = Memory.GLOBAL,
    favoured: Stress | None = None,
) -> Histogram:
    """Try each kind of stress, then mostly the one that has given the outcomes in question fastest.

    Until one has given any, that is `favoured`. Raises LitmusError for a test that cannot run here.
    """
    rig = Rig(verdict, device, memory)
    result = Histogram()
    sought: Counter[Stress] = Counter()
    spent = dict.fromkeys(rig.stresses, 0.0)
    rotation = itertools.cycle(rig.stresses)
    batch = 0
    while batch < len(spent) or result.seconds < seconds:
        exploring = batch < len(spent) or batch % 8 == 0
        stress = (None if exploring else result.best or favoured) or next(rotation)
        before, start = result.sought(verdict.test), time.perf_counter()
        result.counts, result.unfinished = rig.batch(stress)
        elapsed = time.perf_counter() - start
        result.seconds += elapsed
        spent[stress] += elapsed
        if gained := result.sought(verdict.test) - before:
            sought[stress] += gained
            result.first_sought = result.first_sought or result.seconds
        result.best = max(sought, key=lambda each: sought[each] / spent[each], default=None)
        batch += 1
    return result
