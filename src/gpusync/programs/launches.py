"""Check a launch as hard as its novelty deserves, and let it take effect."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from gpusync.checker.faults import identity
from gpusync.checker.inspection import Settings, SubjectInspection
from gpusync.checker.report import Explored, Report
from gpusync.checker.run import Subject
from gpusync.checker.run.exploring import FEWEST_SCHEDULES
from gpusync.checker.run.memory import Allocation, Label
from gpusync.checker.run.results import BadAccess, Failure, Hang, Run
from gpusync.checker.run.rules import rules_for
from gpusync.checker.styled import count
from gpusync.loading import names
from gpusync.programs.errors import NotModelled
from gpusync.programs.footprints import Footprint
from gpusync.programs.memory import Block, Kind, Memory
from gpusync.programs.modules import Kernel
from gpusync.programs.process import Request
from gpusync.programs.tracing import FastKernel, Tracer
from gpusync.programs.wording import HostWording, LaunchWording
from gpusync.runtime.cpu.events import FAILURES
from gpusync.runtime.device import DeviceError, Geometry

FULL_CHECKS = 3
"""A kernel's first launches get every schedule."""
REPEAT_STEPS = 1 << 22
"""Launches with the same sizes and arguments are all checked until they have taken so many steps."""
LEAST_STEPS = 1 << 14
"""What setting a run up is counted as."""


class Launch(NamedTuple):
    kernel: Kernel
    geometry: Geometry
    parameters: bytes


class Effect(NamedTuple):
    printed: str
    footprint: Footprint | None = None
    error: str = ""
    """The runtime's name for what ended the kernel, if something did."""


class Depth(Enum):
    FULL = "in full"
    FEW = "with fewer schedules"
    REPEAT = "repeats of the same sizes and arguments, not checked"
    UNCHOSEN = "not checked"


@dataclass
class _History:
    """Of one kernel."""

    depths: Counter[Depth] = field(default_factory=Counter)
    explored: Explored | None = None
    known: set[Hashable] = field(default_factory=set)
    """The faults that have been reported, with their echoes."""


@dataclass
class _Repeats:
    """Of one launch."""

    seen: int = 0
    steps: int = 0
    footprint: Footprint | None = None


class Launches:
    def __init__(
        self, memory: Memory, wording: HostWording, settings: Settings, chosen: Sequence[str], every: bool
    ) -> None:
        self._memory, self._wording, self._settings = memory, wording, settings
        self._chosen, self._every = chosen, every
        self.tracer = Tracer(memory)
        self.reports: list[Report] = []
        """Those that hold a finding."""
        self._histories: defaultdict[Kernel, _History] = defaultdict(_History)
        self._repeats: defaultdict[Launch, _Repeats] = defaultdict(_Repeats)
        self._fast = functools.cache(FastKernel)
        self._number = 0

    def run(self, launch: Launch, request: Request, traces: bool, has_company: bool) -> Effect:
        """`traces` asks for the footprint. `has_company` if other streams may run beside it."""
        history, repeats = self._histories[launch.kernel], self._repeats[launch]
        self._number += 1
        repeats.seen += 1
        depth = self._depth(launch, history, repeats)
        history.depths[depth] += 1
        if depth in (Depth.FULL, Depth.FEW):
            return self._check(launch, request, depth, traces, has_company)
        self._tell(f"running {launch.kernel.name}", 0)
        try:
            effect = self._run_fast(launch, traces and depth is Depth.REPEAT and not repeats.footprint)
        except (*FAILURES.values(), DeviceError) as error:
            # It has had part of its effect, but the checker will most likely meet the same fault, and explain it.
            effect = self._check(launch, request, Depth.FEW, False, has_company)
            if not history.known:
                raise NotModelled(
                    f"{launch.kernel.name} failed in a launch that was not checked: {error}"
                ) from None
        repeats.footprint = effect.footprint or repeats.footprint
        return effect._replace(footprint=repeats.footprint)

    def _depth(self, launch: Launch, history: _History, repeats: _Repeats) -> Depth:
        if self._chosen and not any(names.matching(name, [launch.kernel.symbol]) for name in self._chosen):
            return Depth.UNCHOSEN
        if self._every or (repeats.seen == 1 and history.depths[Depth.FULL] < FULL_CHECKS):
            return Depth.FULL
        # The data may differ from one repeat to the next, so the 2nd, the 4th, the 8th and so on are checked.
        is_due = repeats.steps < REPEAT_STEPS or repeats.seen.bit_count() == 1
        return Depth.FEW if is_due else Depth.REPEAT

    def _tell(self, doing: str, done: float) -> None:
        if self._settings.progress:
            self._settings.progress(f"{doing} (launch {self._number:,})", done)

    def _run_fast(self, launch: Launch, traces: bool) -> Effect:
        kernel, geometry, parameters = launch
        fast = self._fast(kernel.placed_program(geometry.cooperative), len(parameters), self.tracer, traces)
        return Effect(*fast.run(geometry, parameters))

    def _check(
        self, launch: Launch, request: Request, depth: Depth, traces: bool, has_company: bool
    ) -> Effect:
        kernel, geometry, parameters = launch
        history, repeats, settings = self._histories[kernel], self._repeats[launch], self._settings
        program = kernel.placed_program(geometry.cooperative)
        blocks = list(self._memory.live.values())
        allocations = self._allocations(launch, blocks)
        subject = Subject(
            program, geometry, parameters, allocations, rules_for(settings.target), settings.resident
        )
        schedules = settings.schedules
        if depth is Depth.FEW:
            is_novel = repeats.seen == 1 and not subject.is_simple and not history.known
            schedules = min(schedules or FEWEST_SCHEDULES, FEWEST_SCHEDULES if is_novel else 1)
        settings = dataclasses.replace(settings, schedules=schedules, progress=self._tell)
        inspection = SubjectInspection(kernel.name, subject, settings)
        inspection.wording = LaunchWording(kernel.name, subject, self._wording, request)
        inspection.known = set(history.known)

        runs = inspection.exploration.runs
        self._refuse_waits_for_others(kernel, runs[-1], has_company)
        self._keep(history, inspection.report)
        history.known |= {identity(fault) for run in runs for fault in run.faults}
        first = runs[0]
        repeats.steps += max(LEAST_STEPS, first.steps)
        if first.inconclusive or any(isinstance(fault, Hang) for fault in first.faults):
            raise NotModelled(f"the program was stopped, since {kernel.name} did not finish")
        if traces and not first.faults:
            try:
                effect = self._run_fast(launch, True)
            except (*FAILURES.values(), DeviceError) as error:
                raise NotModelled(f"{kernel.name} failed as it took effect: {error}") from None
            repeats.footprint = effect.footprint
            return effect
        for block, allocation, output in zip(blocks, allocations, first.outputs, strict=True):
            if output is not allocation.contents:
                # The host's threads may be writing other parts of memory that they share.
                where = block.bytes != output if block.is_mapped else ...
                block.bytes[where] = output[where]
        return Effect(first.printed, None, _error(first))

    def _refuse_waits_for_others(self, kernel: Kernel, run: Run, has_company: bool) -> None:
        """A launch runs alone, so it is no proof of a hang that it waits for what another party may write."""
        hangs = (fault for fault in run.faults if isinstance(fault, Hang) and not fault.residency)
        for place in (waiting.place for hang in hangs for waiting in hang.waiting if waiting.place):
            block = self._memory.holding(place.address)
            if block and (block.kind is not Kind.DEVICE or has_company):
                writer = "another stream" if block.kind is Kind.DEVICE else "the host"
                raise NotModelled(
                    f"{kernel.name} waits for `{place}` to change. Unless {writer} is to write it while the "
                    "kernel runs, which is not modelled, it hangs"
                )

    def _allocations(self, launch: Launch, blocks: list[Block]) -> tuple[Allocation, ...]:
        """Memory goes by the names of the parameters that point into it."""
        labels = defaultdict(list)
        for parameter in launch.kernel.parameters:
            if parameter.is_pointer and parameter.slot.size == 8:
                (address,) = struct.unpack_from("Q", launch.parameters, parameter.slot.offset)
                if (block := self._memory.holding(address)) and parameter.dtype:
                    size = block.element_size = parameter.dtype.size
                    shape = ((block.end - address) // size,)
                    if parameter.name != f"arg{launch.kernel.parameters.index(parameter)}":
                        labels[block].append(Label(parameter.name, address - block.address, size, shape))
        return tuple(
            Allocation(
                block.address,
                block.bytes,
                tuple(sorted(labels[block], key=lambda label: -label.offset))
                or (self._wording.label(block),),
            )
            for block in blocks
        )

    def _keep(self, history: _History, report: Report) -> None:
        """The first launch speaks for the kernel, with whatever a later one adds."""
        (latest,), first = report.launches, history.explored
        if report.findings or report.waived:
            self.reports.append(Report(report.findings, report.waived, []))
        if not first or (latest.limit and not first.limit):
            history.explored = latest
        else:
            history.explored = dataclasses.replace(
                first,
                unreached=tuple(at for at in first.unreached if at in latest.unreached),
                notes=tuple(dict.fromkeys([*first.notes, *latest.notes])),
            )

    def summary(self) -> Iterator[Explored]:
        for history in self._histories.values():
            if explored := history.explored:
                depths = history.depths
                parts = ", ".join(f"{depths[depth]:,} {depth.value}" for depth in Depth if depths[depth])
                notes = [f"it was launched {depths.total():,} times: {parts}"] * (depths.total() > 1)
                yield dataclasses.replace(explored, notes=(*notes, *explored.notes))

    def notes(self) -> Iterator[str]:
        if unchosen := sum(history.depths[Depth.UNCHOSEN] for history in self._histories.values()):
            yield f"{count(unchosen, 'launch').replace('chs', 'ches')} of other kernels ran unchecked"

    def shortfall(self) -> str:
        """Why nothing can be said of what the user asked about, if that is so."""
        symbols = [kernel.symbol for kernel in self._histories]
        if not symbols:
            return "the program launched no kernel"
        missing = [name for name in self._chosen if not names.matching(name, symbols)]
        launched = ", ".join(sorted(set(map(names.identifier, symbols))))
        return f"no kernel that was launched is named {missing[0]}; they were {launched}" if missing else ""


def _error(run: Run) -> str:
    """A GPU seldom notices a bad access, so the program goes on past one, as it does past a race."""
    for fault in run.faults:
        if isinstance(fault, Failure) and not isinstance(fault, BadAccess) and fault.kind == "assert":
            return "cudaErrorLaunchFailure" if "`trap`" in fault.message else "cudaErrorAssert"
    return ""
