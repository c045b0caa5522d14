"""Begin to check a program's next launches while the later schedules of one are still running.

The program continues with the results of a launch's first run, so the work after that launch can be
predicted, on copies of the allocations that it changes. If a slow kernel is launched several times in a row,
even the first run is not waited for, and its outputs are guessed. A forecast has no effect and makes no
report. When a launch's turn comes, it takes over the runs that were begun for it only if its inputs are the
predicted ones.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpusync.checker.run import Subject
from gpusync.checker.run.exploration import FIXED, begin
from gpusync.checker.run.results import Outputs, Run
from gpusync.checker.run.schedules import Schedule, schedules
from gpusync.checker.run.side_by_side import SideBySide
from gpusync.checker.run.world.memory import Allocation
from gpusync.checker.settings import Settings
from gpusync.checker.sweep.choice import swept
from gpusync.ir.program import Program
from gpusync.programs.device.execution.effort import Effort
from gpusync.programs.device.execution.unchecked import transfer
from gpusync.programs.device.memory import Block, Kind, Memory
from gpusync.programs.device.work import Allocate, Copy, Fill, Launch, Work
from gpusync.runtime.errands import idle_cores
from gpusync.runtime.room import require_room

MOST_LAUNCHES = 4
"""How many launches are begun before their turn. Each holds copies of what it writes."""
BYTES_PER_STEP = 8
"""A copy of so many bytes for each step of a run takes a small part of the run's time."""
WORTH_A_GUESS = 0.35
"""The seconds that a first run must take before a guess pays off, since a guess compiles the kernel again."""
CORES_FOR_A_GUESS = 4
BYTES_PER_SECOND = 64 << 20
"""So much memory is worth copying for each second of a run that is guessed."""

Describe = Callable[[Work, Launch, Memory], Subject]


class _Unforeseeable(Exception):
    pass


class _Foreseen(Memory):
    """The device's memory as it will be, for looking up blocks. It shares the bytes that have not changed."""

    def __init__(self, real: Memory) -> None:
        self._real, self.live = real, real.live
        self._copies: dict[int, Block] = {}
        self.allowance = 0
        """How many more bytes are worth copying."""

    def near(self, address: int) -> Block | None:
        if not (block := self._real.near(address)):
            return None
        if block.kind is not Kind.DEVICE:  # The host may change it.
            raise _Unforeseeable
        if block.address not in self._copies:
            self._copies[block.address] = copy.copy(block)
        return self._copies[block.address]

    def about_to_change(self, address: int) -> None:
        """Give a block new bytes, since the runs that are under way read the old ones."""
        block = self.near(address)
        if not block or block.size > self.allowance:
            raise _Unforeseeable
        require_room(2 * block.size, 2 * block.size)
        self.allowance -= block.size
        block.bytes, block.defined = block.bytes.copy(), copy.copy(block.defined)

    def take_effect(self, subject: Subject, after: Outputs, transfers: Iterable[Copy | Fill]) -> None:
        outputs = zip(subject.allocations, *after, strict=True)
        written = [
            (old.address, new, defined)
            for old, new, defined in outputs
            if new is not old.contents or defined is not old.defined
        ]
        for block in dict.fromkeys(self.near(address) for address, _, _ in written):
            assert block
            self.about_to_change(block.address)
        for address, contents, defined in written:
            block = self.near(address)
            assert block
            part = slice(address - block.address, address - block.address + len(contents))
            block.bytes[part] = contents
            if block.defined is not None and defined is not None:
                block.defined[part] = defined
        for each in transfers:
            self.about_to_change(each.target.address)
            transfer(each, self, None)


class _Begun(NamedTuple):
    work: Work
    launch: Launch
    runs: SideBySide
    most: int
    """The most schedules that it is expected to get."""
    assumed: Outputs
    """The outputs that the launch before it was assumed to leave."""


class Forecast:
    def __init__(self, memory: Memory, describe: Describe, effort: Effort, settings: Settings) -> None:
        self._memory, self._describe, self._effort, self._settings = memory, describe, effort, settings
        self.following: Callable[[], Iterable[Work]] = tuple
        """Gives the works that will run, each by itself, right after the launch that is being checked."""
        self._begun: deque[_Begun] = deque()
        self._steps: Iterator[bool] | None = None
        self._unguessable: set[Program] = set()

    @property
    def holds_memory(self) -> bool:
        return self._steps is not None

    def close(self) -> None:
        """Drop all that was foreseen, and look no further until `following` is set again."""
        self.following = tuple
        self.drop()

    def runs_for(self, work: Work, subject: Subject) -> SideBySide:
        """The runs that have been begun for a launch, or else new ones. The caller closes them."""
        if self._begun and self._begun[0].work is work and _are_alike(self._begun[0].runs.subject, subject):
            runs = self._begun.popleft().runs
        else:
            self.drop()
            runs = SideBySide(subject)
            runs.during_first = functools.partial(self._during_first, runs, time.monotonic())
        if not self._begun:
            self._steps = None
        runs.meanwhile = functools.partial(self._after_first, runs.subject)
        return runs

    def confirm(self, subject: Subject, first: Run) -> None:
        """Drop the forecast unless a launch's first run left the outputs that were assumed."""
        if not self._begun:
            return
        real, assumed = Outputs(first.outputs, first.defined), self._begun[0].assumed
        if all(
            len(one) == len(other) and all(map(_is_equal, one, other))
            for one, other in zip(real, assumed, strict=True)
        ):
            self._begun[0] = self._begun[0]._replace(assumed=real)  # The next comparison is then free.
        else:
            self._unguessable.add(subject.kernels[0].program)
            self.drop()

    def drop(self) -> None:
        begun, self._begun, self._steps = self._begun, deque(), None
        for each in begun:
            each.runs.close()

    def _during_first(self, runs: SideBySide, started: float, done: float, blocks: int) -> None:
        """Begin the next launches on guesses, as soon as this first run is seen to be slow."""
        elapsed = time.monotonic() - started
        seconds = elapsed * blocks / done if done * 64 >= blocks else elapsed
        if seconds < WORTH_A_GUESS:
            return
        runs.during_first = None
        if idle_cores() >= CORES_FOR_A_GUESS:
            self._steps = self._guessed(runs.subject, seconds)
            if not self._go_on(MOST_LAUNCHES):
                self._steps = None

    def _after_first(self, subject: Subject, first: Run) -> bool:
        self.confirm(subject, first)
        self._steps = self._steps or self._chained(subject, first)
        return self._go_on(1)

    def _go_on(self, launches: int) -> bool:
        """Begin up to so many more launches, and say whether there was any to begin."""
        assert self._steps
        before = len(self._begun)
        with contextlib.suppress(Exception):  # The launch raises the same error again when its turn comes.
            for _ in itertools.islice(self._steps, min(launches, MOST_LAUNCHES - before)):
                pass
        for each in itertools.islice(self._begun, before, None):
            if not each.runs.early:
                each.runs.begin(self._likely(each.most))
        return len(self._begun) > before

    def _likely(self, most: int) -> list[Schedule]:
        count = self._settings.schedules or FIXED.schedules
        return list(itertools.islice(schedules(self._settings.seed), min(count, most, FIXED.schedules)))

    def _chained(self, subject: Subject, first: Run) -> Iterator[bool]:
        """Make each launch's first run, on the outputs of the one before."""
        memory = _Foreseen(self._memory)
        for work, launch, most, transfers in self._launches():
            if not first.ok:
                return
            memory.allowance += BYTES_PER_STEP * first.steps
            assumed = Outputs(first.outputs, first.defined)
            memory.take_effect(subject, assumed, transfers)
            subject = self._describe(work, launch, memory)
            runs, first = self._begin(subject, most)
            self._begun.append(_Begun(work, launch, runs, most, assumed))
            yield True

    def _guessed(self, subject: Subject, seconds: float) -> Iterator[bool]:
        """Give all runs of the same kernel's next launches to idle cores. Each run takes about `seconds`."""
        memory, program = _Foreseen(self._memory), subject.kernels[0].program
        for work, launch, most, transfers in self._launches():
            worth = int(BYTES_PER_SECOND * seconds)
            is_small = sum(len(each.contents) for each in subject.allocations) <= worth
            if launch.program is not program or program in self._unguessable or not is_small:
                return
            from gpusync.programs.device.execution.guesses import guess  # Few checks need the CPU's compiler.

            if not (assumed := guess(subject, seconds / 2)):
                self._unguessable.add(program)
                return
            memory.allowance += 2 * worth
            memory.take_effect(subject, assumed, transfers)
            subject = self._describe(work, launch, memory)
            subject.layout  # noqa: B018  The runs on all cores are to share one layout.
            self._begun.append(_Begun(work, launch, runs := SideBySide(subject), most, assumed))
            # Reversed schedules keep many blocks resident and take longest, so every launch's go first.
            runs.begin(each for each in self._likely(most) if each.reverse)
            yield True

    def _launches(self) -> Iterator[tuple[Work, Launch, int, list[Copy | Fill]]]:
        """Each launch that can be foreseen, with its most schedules and the transfers just before it."""
        transfers: list[Copy | Fill] = []
        for work in self.following():
            action = work.action
            if isinstance(action, Copy | Fill):
                transfers.append(action)
            elif isinstance(action, Launch):
                if not (most := self._effort.foresee(action, [each.launch for each in self._begun])):
                    return
                yield work, action, most, transfers
                transfers = []
            elif not isinstance(action, Allocate | None):
                return

    def _begin(self, subject: Subject, most: int) -> tuple[SideBySide, Run]:
        tell, count = self._settings.progress, self._settings.schedules

        def progress(done: float, blocks: int) -> None:
            if tell:
                tell(f"checking {subject.tasks[0].name}", done / blocks)

        if count is None and (only := swept(subject, self._settings.seed, progress)):
            runs = SideBySide(subject)
            runs.put_back(only, ())
            return runs, only
        return begin(subject, self._settings.seed, count and min(count, most), most, progress)


def _are_alike(foreseen: Subject, real: Subject) -> bool:
    return (
        foreseen.keeps_footprints == real.keeps_footprints
        and len(foreseen.allocations) == len(real.allocations)
        and all(map(_is_same, foreseen.allocations, real.allocations))
    )


def _is_same(one: Allocation, other: Allocation) -> bool:
    return all(
        _is_equal(getattr(one, each.name), getattr(other, each.name)) for each in dataclasses.fields(one)
    )


def _is_equal(one: object, other: object) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.__array_interface__ == other.__array_interface__ or np.array_equal(one, other)
    return type(one) is type(other) and one == other
