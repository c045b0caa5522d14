"""Launches that wait for others, which are held as a group until the rest of the group has come.

A group is checked again from its initial memory whenever a launch joins it. A member that ends in such a
check returns to its thread with its results, since that thread may have the next member to launch.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpusync.checker.engine.state.codes import HOST, MOST_GPUS
from gpusync.checker.inspection import JointInspection
from gpusync.checker.run.results import SURVIVED, Hang, Run
from gpusync.checker.run.subject import PlacedLaunch
from gpusync.checker.run.world.memory import Bytes
from gpusync.runtime.device import Device
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.runtime.launch.launch import Plan
from gpusync.runtime.launch.placement import choose_streams


class Member:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.thread = plan, threading.current_thread()
        self.after: list[Member] = []
        """The members that end before this one starts."""
        self.is_admitted = False
        """Whether another thread has checked it, while its own waited for the turn."""
        self.has_ended = False
        self.runs_for_real = False
        """Whether its thread is to launch it, since it has had no effect."""
        self.error: BaseException | None = None
        """What its thread is to raise."""
        self.streams: list[tuple[Device, int]] = []
        """On a GPU, its own stream, and then the others that it waits for."""
        if isinstance(gpu := plan.device, Gpu):
            own, others = choose_streams(plan.launch.placement, gpu, plan.call.arrays)
            self.streams = [(gpu, own), *others]

    def is_queued_behind(self, other: Member) -> bool:
        return bool(other.streams) and other.streams[0] in self.streams

    def shares_memory(self, other: Member) -> bool:
        own, others = ([array.view.extent for array in each.plan.call.arrays] for each in (self, other))
        return any(low < end and start < high for low, high in own for start, end in others)


@dataclass(eq=False)
class Group:
    members: list[Member]
    inspection: JointInspection
    """The group's latest check, in which some members hang."""
    memory: Sequence[Bytes]
    """What the members' memory holds now, unless something else has written it."""
    since: float = field(default_factory=time.monotonic)

    @property
    def has_had_effect(self) -> bool:
        return any(member.has_ended for member in self.members)

    @functools.cached_property
    def is_open_to_other_processes(self) -> bool:
        """Whether another process may write what it waits for, as through `multiprocessing.shared_memory`."""
        views = [array.view for member in self.members for array in member.plan.call.arrays]
        return any(_is_shared(view.address) for view in views if not view.gpu and not view.mapped)

    def concerns(self, member: Member, alone: JointInspection) -> bool:
        """Whether a new launch has to be checked with this group."""
        variables = set(alone.subject.program.module_variables())
        return not variables.isdisjoint(self.inspection.subject.program.module_variables()) or any(
            member.shares_memory(other) or (member.is_queued_behind(other) and not other.has_ended)
            for other in self.members
        )


def placed(members: Sequence[Member]) -> list[PlacedLaunch]:
    """Place each member on the device where it really runs. A GPU keeps its ordinal if the checker has it."""
    gpus = list(dict.fromkeys(gpu for member in members if isinstance(gpu := member.plan.device, Gpu)))
    numbers = [gpu.ordinal for gpu in gpus]
    if len(set(numbers)) < len(numbers) or any(number >= MOST_GPUS for number in numbers):
        numbers = [index % MOST_GPUS for index in range(len(gpus))]
    devices: dict[Device, int] = dict(zip(gpus, numbers, strict=True))
    indices = {member: index for index, member in enumerate(members)}
    return [
        PlacedLaunch(
            each.plan, devices.get(each.plan.device, HOST), tuple(map(indices.__getitem__, each.after))
        )
        for each in members
    ]


def stalled_run(inspection: JointInspection) -> Run | None:
    """A run that hangs in a way that another launch could end, with no thread stopped by a fault."""
    runs = inspection.exploration.runs
    for run in (runs[-1], runs[0]):
        if run.faults and isinstance(hang := run.faults[-1], Hang) and hang.awaits_others:
            if all(fault.kind in SURVIVED or inspection.is_waived(fault) for fault in run.faults[:-1]):
                return run
    return None


def ended_in(stalled: Run, members: Sequence[Member]) -> Iterator[Member]:
    """The members that are neither stuck in this run, nor behind one that is."""
    hang, stuck = stalled.faults[-1], set[Member]()
    assert isinstance(hang, Hang)
    for index, member in enumerate(members):
        if index in hang.tasks or not stuck.isdisjoint(member.after):
            stuck.add(member)
        else:
            yield member


def _is_shared(address: int) -> bool:
    """Whether memory is mapped so that other processes can write it. Only Linux says."""
    maps = Path("/proc/self/maps").read_bytes() if sys.platform == "linux" else b""
    shared = re.findall(rb"^(\w+)-(\w+) ...s ", maps, re.MULTILINE)
    return any(int(start, 16) <= address < int(end, 16) for start, end in shared)
