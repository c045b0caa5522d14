"""Word the checker's findings in a whole program, with its streams and its names for memory."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping

from gpusync.checker.engine.state.codes import Grain, Reason
from gpusync.checker.fixes.search import Diagnosis
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.wording import Wording
from gpusync.checker.run import Subject
from gpusync.checker.run.results import BadAccess, Race, Step, UnsetUse
from gpusync.checker.run.world.memory import Place, place_in
from gpusync.checker.run.world.tasks import ScriptTask, Task, is_host_thread
from gpusync.ir.source import extension
from gpusync.ir.types import Scope, Space
from gpusync.programs.device.memory import Block, Kind
from gpusync.programs.device.report.python_calls import respelled
from gpusync.programs.device.report.wording import HostWording, at_line
from gpusync.programs.device.streams import LEGACY
from gpusync.programs.device.subjects import THE_HOST, Call, read_arguments
from gpusync.programs.device.work import Launch

_DRIVER_CALL = re.compile(r"cu[A-Z]")
_FINE_GRAINED = {
    Kind.DEVICE: "allocate it with `hipExtMallocWithFlags` and `hipDeviceMallocFinegrained`",
    Kind.PINNED: "allocate it with `hipHostMallocCoherent`",
    Kind.MIRROR: "register it without `hipExtHostRegisterCoarseGrained`",
    Kind.MANAGED: "drop `hipMemAdviseSetCoarseGrain`",
}
_NEVER_WAITS = re.compile("Async|Launch|^gpusync")


class ProgramWording(Wording):
    """Words the checker's findings with the program's names for its memory, and the calls that would help."""

    def __init__(self, subject: Subject, host: HostWording, launches: Mapping[int, Launch]) -> None:
        """`launches` maps the index of each kernel's task to its launch."""
        super().__init__(subject)
        self._host, self._launches_by_task = host, launches

    def finding(self, diagnosis: Diagnosis, waiver: str = "") -> Finding:
        finding, fault = super().finding(diagnosis, waiver), diagnosis.fault
        if isinstance(fault, UnsetUse) and extension(finding.locations[-1].file) == ".py":
            return dataclasses.replace(
                finding, fix=finding.fix.replace("as with `cudaMemset`", "or allocate zeros")
            )
        if isinstance(fault, Race) and not finding.verified and (block := self._coarse_block(fault)):
            return self._in_coarse_memory(finding, fault, block)
        if not isinstance(fault, BadAccess):
            return finding
        if block := self._host.memory.near(fault.address):
            finding = dataclasses.replace(finding, locations=(*finding.locations, *self._host.history(block)))
            if (
                block.freed
                and fault.reason is Reason.OUT_OF_RANGE
                and block.address <= fault.address < block.end
            ):
                task = self._task(fault.at)
                who = task.name if isinstance(task, ScriptTask) else "a kernel"
                what = f"{who} {'writes' if fault.at.site.may_write else 'reads'}"
                message, fix = self._host.after_free(what, fault.address)
                return dataclasses.replace(finding, message=message, fix=fix, notes=())
            if block.pool and fault.reason is Reason.NO_PEER_ACCESS:
                fix = "peer access does not cover a pool's memory: grant it with `cudaMemPoolSetAccess`"
                return dataclasses.replace(finding, fix=fix)
        elif not fault.place and fault.address >> 20:
            fix = "if this is the host's pointer, copy its data to memory from `cudaMalloc`"
            return dataclasses.replace(finding, fix=fix)
        return finding

    def _coarse_block(self, race: Race) -> Block | None:
        """The race's allocation, if it is too coarse-grained for any flag to order the two accesses."""
        steps, block = (race.first, race.second), self._host.memory.near(race.place.address)
        first, second = tasks = [self._task(step) for step in steps]
        if not block or not block.grain or first.device == second.device or any(map(_is_transfer, tasks)):
            return None
        is_flag = all(step.site.is_strong and step.site.scope is Scope.SYSTEM for step in steps)
        return block if (is_flag and race.reason is Reason.RACE) or block.grain is Grain.COARSE else None

    def _in_coarse_memory(self, finding: Finding, race: Race, block: Block) -> Finding:
        limit = "what a running kernel does there is not ordered with"
        if block.grain is Grain.FENCED:
            limit = "an atomic update there is not atomic with those of"
        note = f"`{block.name}` is coarse-grained memory: {limit} other GPUs or the host, whatever its scope"
        fix = _FINE_GRAINED[block.kind]
        # A wait cannot fix a flag, whose users must overlap.
        if not (race.first.site.is_strong and race.second.site.is_strong):
            fix = f"{self.missing_wait(race)[0]}; or, to share it while a kernel runs, {fix}"
        return dataclasses.replace(
            finding,
            message=f"{self.element(race)} is coarse-grained, and two devices use it at once",
            notes=(note,),
            fix=fix,
            changes=(),
            diff="",
            caveat="",
            locations=(*(at for at in finding.locations if at.role != "link"), *self._host.history(block)),
        )

    def _place(self, place: Place, step: Step) -> Place:
        """In a kernel, memory is named after the parameter that points into it."""
        block = self._host.memory.near(place.address) if place.space is Space.GLOBAL else None
        if block:
            launch = self._launches_by_task.get(step.thread.task)
            labels = read_arguments(launch, self._host.memory).labels.get(block) if launch else None
            labels = labels or [self._host.label(block)]
            place = place_in(labels, place.space, place.address - block.address, place.address)
        return super()._place(place, step)

    def is_in_issue_order(self, race: Race) -> bool:
        """Compare the calls, since a routine's task may be made after those of later work."""
        first, second = (self._task(step).origin for step in (race.first, race.second))
        if isinstance(first, Call) and isinstance(second, Call):
            return first.number < second.number
        return super().is_in_issue_order(race)

    def element(self, race: Race) -> str:
        """Two tasks may have different names for one array, so a race between them uses the host's name."""
        return self._host.place(race.place.address) if race.is_between_tasks else super().element(race)

    def missing_wait(self, race: Race) -> tuple[str, list[str]]:
        """Advice on the missing wait, with the calls named as in the API that issued the work."""
        hint, notes = self._missing_wait(race)
        origins = (self._task(step).origin for step in (race.first, race.second))
        calls = [each for each in origins if isinstance(each, Call)]
        if calls and (span := calls[-1].span) and extension(span.file) == ".py":
            hint = respelled(hint, span.file)
        elif all(_DRIVER_CALL.match(each.function) for each in calls):
            hint = hint.replace("`cudaDevice", "`cuCtx").replace("`cuda", "`cu")
        return hint, notes

    def _missing_wait(self, race: Race) -> tuple[str, list[str]]:
        earlier, later = tasks = sorted(map(self._task, (race.first, race.second)), key=_issue_order)
        calls = [task.origin for task in tasks if isinstance(task.origin, Call)]
        if not calls:
            return "make one thread wait for the other, with a lock, a join or an atomic flag", []
        notes = [
            f"this {call.function} may return before it has finished"
            for call in map(_blocking_call, tasks)
            if call
        ]
        streams = [_stream_of(task) for task in tasks if task.origin]
        if len(streams) == 1:
            return (
                f"wait for {streams[0]} first, with `cudaStreamSynchronize` or `cudaDeviceSynchronize`",
                notes,
            )
        if all(call.graph_launch is not None for call in calls):
            hint = (
                "within one graph, make the later node depend on the earlier, in a capture by "
                "`cudaStreamWaitEvent`; launch two graphs in one stream, or put an event between them"
            )
            return hint, notes
        if earlier.device != later.device and not any(map(is_host_thread, tasks)):
            streams = [f"{name} of GPU {task.device}" for name, task in zip(streams, tasks, strict=True)]
        elif LEGACY in streams:
            notes.insert(0, "a non-blocking stream does not take turns with the default stream")
        after, before = (at_line(call.lines.of(call.graph_launch or call.stack)) for call in calls)
        hint = (
            f"record an event in {streams[0]} after the call{after} with `cudaEventRecord`, and have "
            f"{streams[1]} wait for it with `cudaStreamWaitEvent` before the call{before}; or call "
            f"`cudaStreamSynchronize` on {streams[0]} between the two"
        )
        return hint, notes


def _issue_order(task: Task) -> int:
    return task.origin.number if isinstance(task.origin, Call) else 0


def _stream_of(task: Task) -> str:
    """The stream to wait for. For a graph's node, that is the stream in which the graph was launched."""
    is_node = isinstance(task.origin, Call) and task.origin.graph_launch is not None
    return "the graph's stream" if is_node else task.stream


def _is_transfer(task: Task) -> bool:
    return isinstance(task, ScriptTask) and not is_host_thread(task) and task.stream != THE_HOST


def _blocking_call(task: Task) -> Call | None:
    """The call that issued a copy, a memset or a routine, if its name suggests that it waits."""
    call = task.origin if _is_transfer(task) and isinstance(task.origin, Call) else None
    return call if call and call.graph_launch is None and not _NEVER_WAITS.search(call.function) else None
