"""Follow a run in which no thread has ended for a long time, and decide whether it may go on.

A loop is *closing* while the two sides of its exit test draw nearer. Steps do not count against the engine's
limit while some thread's loop is closing, at a pace that would end it within MOST_STEPS. So counted loops
finish, and waits and endless loops are given up in seconds. Nothing here changes which steps a run takes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpusync.checker.engine.state import world
from gpusync.checker.run.instrumenting.loop_tests import MAY_WAIT, NAME_BITS

MOST_STEPS = 1 << 34
"""The steps from one thread's end to the next that closing loops may take. They take about ten minutes."""
LONG = 1 << 18
"""Loops are watched once so many steps have passed with no thread ending."""
FOLLOWED_THREADS = 16
MOST_RESTARTS = 4
"""A loop that restarts more often than this is an inner loop, and only the loop around it can count."""
_THREAD = world.Thread.ctype()


class _Loop(NamedTuple):
    depth: int
    name: int


class _Seen(NamedTuple):
    first_distance: int
    first_step: int
    distance: int


class LongLoops:
    """Watches the loops during one stretch of a run, from one thread's end to the next."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.start = self._looked_at = scheduler.ended_at
        self._threads: dict[int, dict[_Loop, _Seen]] = {}
        """What has been seen of the loops of each followed thread, by that thread's address."""
        self._restarts: Counter[_Loop] = Counter()
        self._outermost = world.LOOP_DEPTHS
        """The depth of the outermost loop that has been closing."""
        self.expected_steps = 0
        """The latest estimate of the stretch's length, from the pace of that loop."""

    @property
    def share_done(self) -> float:
        """From 0 to 1. With no closing loop, it is the share of the limit that has been used."""
        steps, limit = self._scheduler.steps - self.start, self._scheduler.step_limit
        return float(
            min(steps / (self.expected_steps if 0 < self.expected_steps <= MOST_STEPS else limit), 1)
        )

    def look(self, may_excuse: bool) -> None:
        """Sample the followed threads between slices, and excuse the steps so far if a loop is closing."""
        scheduler = self._scheduler
        if scheduler.current not in self._threads and len(self._threads) < FOLLOWED_THREADS:
            self._threads[scheduler.current] = {}
        has_waited, self._looked_at = scheduler.polled_in_vain_at > self._looked_at, scheduler.steps
        changes = [change for address in self._threads for change in self._changes(address)]
        self._restarts.update({loop for loop, steps_left in changes if steps_left is None})
        closing = [
            (loop.depth, steps_left)
            for loop, steps_left in changes
            if steps_left is not None
            and self._restarts[loop] <= MOST_RESTARTS
            and not (has_waited and loop.name & MAY_WAIT)
        ]
        if not closing:
            return
        depth, steps_left = min(closing)
        expected = scheduler.steps - self.start + steps_left
        if depth <= self._outermost:
            self._outermost, self.expected_steps = depth, expected
        if may_excuse and max(expected, self.expected_steps) <= MOST_STEPS:
            scheduler.excused_until = scheduler.steps
            self._restarts = Counter({loop: n for loop, n in self._restarts.items() if loop.depth <= depth})

    def _changes(self, address: int) -> Iterator[tuple[_Loop, int | None]]:
        """Each of a thread's loops that has moved, with the steps left, or with None if it restarted."""
        seen, step = self._threads[address], self._scheduler.steps
        for depth, note in enumerate(_THREAD.from_address(address).distances):
            loop, distance = _Loop(depth, note % (1 << NAME_BITS)), abs(note >> NAME_BITS)
            last = seen.get(loop)
            if not last or distance > last.distance:
                seen[loop] = _Seen(distance, step, distance)
                if last:
                    yield loop, None
            elif distance < last.distance:
                seen[loop] = last._replace(distance=distance)
                yield loop, distance * (step - last.first_step) // (last.first_distance - distance)
