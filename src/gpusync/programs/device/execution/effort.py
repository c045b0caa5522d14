"""Decide how many schedules each launch is checked with. A launch that is repeated gets fewer and fewer."""

from __future__ import annotations

import dataclasses
import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from gpusync.checker.report.report import Explored
from gpusync.checker.run.exploration import FEWEST_SCHEDULES, INTRICATE
from gpusync.checker.run.world.memory import Bytes
from gpusync.loading import names
from gpusync.programs.choices import Choices
from gpusync.programs.device.memory import Block
from gpusync.programs.device.work import Launch
from gpusync.programs.errors import NO_KERNEL
from gpusync.runtime import bulk

FULL_CHECKS = 3
"""So many of a kernel's first launches get every schedule."""
REPEAT_STEPS = 1 << 22
"""The repeats of a launch are all checked until they have taken so many steps, and then only on new data."""
LEAST_STEPS = 1 << 14
"""The least number of steps that a run is charged, which pays for setting it up."""
BYTES_PER_STEP = 64
"""About how much memory can be hashed in the time of one checked step."""


class Depth(Enum):
    FULL = "checked in full"
    FEW = "with fewer schedules"
    REPEAT = "unchecked repeats on the same data"
    UNSAMPLED = "left out of the sample"
    UNCHOSEN = "unchecked"


class Plan(NamedTuple):
    depth: Depth
    schedules: int | None
    """The most schedules, or None for as many as the launch needs."""


@dataclass
class History:
    """What is known of one kernel, on whichever GPUs it ran."""

    symbol: str
    is_library: bool
    depths: Counter[Depth] = field(default_factory=Counter)
    explored: Explored | None = None
    steps: int = 0
    """The total steps of the first runs of its checked launches."""
    full_checks: Counter[str] = field(default_factory=Counter)
    """The number of full checks of each build, such as an autotuner's configuration.

    While the kernel is cheap, each build gets FULL_CHECKS of its own.
    """
    has_faults: bool = False
    has_failed: bool = False
    """Whether any fault was more than a race, and so would also stop a run that is not checked."""
    follows_pointers: bool = False
    """Whether the kernel has reached memory that its parameters do not point at."""


@dataclass
class _Repeats:
    """What is known of the launches with the same sizes and arguments."""

    seen: int = 0
    steps: int = 0
    last_steps: int = 0
    checked_data: set[bytes] = field(default_factory=set)
    """Digests of the memory with which repeats have been checked."""


def _kernel_of(launch: Launch) -> Hashable:
    return launch.kernel.symbol, launch.program.kernel.span


class Effort:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._histories: dict[Hashable, History] = {}
        self._repeats: defaultdict[Launch, _Repeats] = defaultdict(_Repeats)
        self._uploads: set[tuple[int, ...]] = set()
        self.is_paused = False

    def history(self, launch: Launch) -> History:
        if (key := _kernel_of(launch)) not in self._histories:
            self._histories[key] = History(launch.kernel.symbol, launch.kernel.is_library)
        return self._histories[key]

    def follows_pointers(self, launch: Launch) -> bool:
        history = self._histories.get(_kernel_of(launch))
        return history is not None and history.follows_pointers

    def note_upload(self, address: int, data: Bytes) -> None:
        """After the host has sent data that it never sent before, no launch is a repeat."""
        flat = data.ravel()
        upload = address, *bulk.by_pieces(len(flat), lambda piece: zlib.crc32(flat[piece].data))
        if upload not in self._uploads:
            self._uploads.add(upload)
            self._repeats.clear()

    def is_chosen(self, launch: Launch) -> bool:
        chosen = self._choices.kernels
        if self.is_paused or launch.kernel.is_library:
            return False
        return not chosen or any(names.matching(name, [launch.kernel.symbol]) for name in chosen)

    def plan(self, launch: Launch, blocks: Sequence[Block] | None) -> Plan:
        """Count a launch, and choose its depth.

        `blocks` is its memory, or None if it has already been run.
        """
        history, repeats = self.history(launch), self._repeats[launch]
        repeats.seen += 1
        if not self.is_chosen(launch):
            return Plan(Depth.UNCHOSEN, 1)
        done, build = history.full_checks, launch.kernel.module.file
        is_owed = (done[build] if history.steps < REPEAT_STEPS else done.total()) < FULL_CHECKS
        if self._choices.every_launch or (repeats.seen == 1 and is_owed):
            done[build] += 1
            return Plan(Depth.FULL, None)
        if blocks is not None and repeats.steps >= REPEAT_STEPS:
            if self._choices.samples and repeats.seen.bit_count() != 1:
                return Plan(Depth.UNSAMPLED, 1)
            if not self._has_new_data(repeats, blocks):
                return Plan(Depth.REPEAT, 1)
        return Plan(Depth.FEW, FEWEST_SCHEDULES if repeats.seen == 1 and not history.has_faults else 1)

    def foresee(self, launch: Launch, before: Sequence[Launch]) -> int:
        """Estimate the most schedules that a launch will get after those `before` it, or 0 for a repeat."""
        if not self.is_chosen(launch):
            return 0
        if self._choices.every_launch:
            return INTRICATE.schedules
        if launch in self._repeats or launch in before:
            return 0
        history = self._histories.get(kernel := _kernel_of(launch))
        done = (history.full_checks.total() if history else 0) + [*map(_kernel_of, before)].count(kernel)
        return INTRICATE.schedules if done < FULL_CHECKS else FEWEST_SCHEDULES

    def _has_new_data(self, repeats: _Repeats, blocks: Sequence[Block]) -> bool:
        """Data that would take longer to compare than the launch takes to check counts as new."""
        if sum(block.size for block in blocks) > BYTES_PER_STEP * repeats.last_steps:
            return True
        digest = hashlib.sha256(repr([block.address for block in blocks]).encode())
        for block in blocks:
            digest.update(block.bytes.data)
        is_new = digest.digest() not in repeats.checked_data
        repeats.checked_data.add(digest.digest())
        return is_new

    def charge(self, launch: Launch, steps: int, has_faults: bool) -> None:
        """Count a check's cost. A fault uses up the whole budget, since repeats would only show it again."""
        repeats = self._repeats[launch]
        self.history(launch).steps += steps
        repeats.last_steps = max(LEAST_STEPS, steps)
        repeats.steps += REPEAT_STEPS if has_faults else repeats.last_steps

    def record(self, launch: Launch, depth: Depth, latest: Explored | None = None) -> None:
        """Count a launch for the summary, which describes the first checked launch, with later notes."""
        if launch.kernel.is_library:
            return
        history = self.history(launch)
        history.depths[depth] += 1
        first = history.explored
        if not latest or not first or (latest.limit and not first.limit):
            history.explored = latest or first
        elif latest is not first:
            history.explored = dataclasses.replace(
                first,
                unreached=tuple(at for at in first.unreached if at in latest.unreached),
                notes=tuple(dict.fromkeys([*first.notes, *latest.notes])),
                conventions=tuple(
                    {each.name: each for each in (*latest.conventions, *first.conventions)}.values()
                ),
            )

    def summary(self) -> Iterator[Explored]:
        for history in self._histories.values():
            if explored := history.explored:
                depths = history.depths
                parts = ", ".join(f"{depths[depth]:,} {depth.value}" for depth in Depth if depths[depth])
                notes = [f"of its {depths.total():,} launches: {parts}"] * (depths.total() > 1)
                checked = depths[Depth.FULL] + depths[Depth.FEW]
                yield dataclasses.replace(explored, notes=(*notes, *explored.notes), launches=checked)

    def start_afresh(self) -> None:
        """The next summary is of later launches only."""
        for history in self._histories.values():
            history.depths, history.explored = Counter(), None
        self._repeats.clear()
        self._uploads.clear()

    def notes(self) -> Iterator[str]:
        if unchosen := sum(history.depths[Depth.UNCHOSEN] for history in self._histories.values()):
            yield f"{unchosen:,} launch{'es' * (unchosen > 1)} of other kernels ran unchecked"
        if any(history.depths[Depth.UNSAMPLED] for history in self._histories.values()):
            yield "`--sample` left out repeats whose data may have been new"

    def shortfall(self) -> str:
        """Why the run is inconclusive, if no kernel was launched or one that the user named never was."""
        symbols = [history.symbol for history in self._histories.values() if not history.is_library]
        if not symbols:
            return NO_KERNEL
        missing = [name for name in self._choices.kernels if not names.matching(name, symbols)]
        launched = ", ".join(sorted(set(map(names.identifier, symbols))))
        return f"no kernel that was launched is named {missing[0]}; they were {launched}" if missing else ""
