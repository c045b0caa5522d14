"""Serve the host's threads as they issue work, query it, wait for it and access its memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.report import Report
from gpusync.checker.settings import Settings
from gpusync.checker.waivers import Waivers
from gpusync.ir.source import Span
from gpusync.programs.choices import Choices
from gpusync.programs.device.execution.effort import Effort
from gpusync.programs.device.execution.executor import Executor
from gpusync.programs.device.execution.launches import Launches
from gpusync.programs.device.host.atomics import HostAtomics
from gpusync.programs.device.host.guard import HostGuard
from gpusync.programs.device.host.threads import Hosts, resolved
from gpusync.programs.device.memory import Block, Kind, Memory
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.subjects import Tasks
from gpusync.programs.device.work import Box, Copy, HostCall, HostSteps, Launch, Wait, Work
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.child import Process, Request
from gpusync.programs.process.events import HostEvent, HostEventKind, StrongKind, strong_access

MOST_TRANSPARENT_EDGES = 4
"""A marker with no more predecessors than this is transparent."""
MOST_HELD_BYTES = 256 << 20
"""Pending work is made to run once it holds so much of the host's data."""


class Queue:
    def __init__(
        self,
        process: Process,
        memory: Memory,
        wording: HostWording,
        settings: Settings,
        choices: Choices,
        unseen: str,
    ) -> None:
        """`unseen` says why some of the host's accesses or synchronization may go unseen, if any may."""
        self._process, self._memory, self._wording, self._unseen = process, memory, wording, unseen
        self._tasks = tasks = Tasks(memory, wording.lines)
        self.launches = Launches(memory, wording, tasks, settings, Effort(choices))
        self.executor = Executor(process, memory, wording, tasks, self.launches, settings, bool(unseen))
        self.executor.start_call, self.executor.report = self._start_call, self.report
        self._hosts = Hosts(memory, tasks, self._add, are_one=bool(unseen))
        self._atomics = HostAtomics(memory, tasks, self._hosts, self.executor)
        self._guard = HostGuard(process, memory)
        self.before_call: Callable[[], object] = lambda: None
        """Is called before a host function starts."""
        self.is_fruitless = False
        """Whether the request being served only asks again, and gets the same answer."""
        self._findings: dict[Hashable, Finding] = {}
        self._asked: set[Work] = set()
        self._calls: dict[int, Work] = {}
        """The host functions that are running, by their threads."""
        self._threads: set[int] = set()
        """The threads that have made requests."""
        self._held_bytes = 0
        self.unreported = ""
        """The name of the first kernel that has been launched since the last report."""

    @property
    def is_quiescent(self) -> bool:
        """Whether the host has waited for all work."""
        return not self._hosts.open

    def submit(self, work: Work, thread: int) -> None:
        """The work also follows all that this thread has done or waited for."""
        work.after = resolved([*work.after, *self._hosts.synchronize(self._hosts[thread])])
        if work.primary and work.primary.is_retired:
            work.primary = None
        if work.action is None and len(work.after) <= MOST_TRANSPARENT_EDGES:
            work.is_transparent, work.finished_at = True, time.perf_counter()
            return
        if isinstance(work.action, Launch):
            work.action.program  # noqa: B018  Placing its variables may take a call in the program.
            self.unreported = self.unreported or work.action.kernel.name
        self._add(work)
        self._atomics.has_read = False
        if self._held_bytes > MOST_HELD_BYTES and not self._memory.has_host_memory:
            # A live world would take many times the time and the memory.
            self.executor.run_ahead(is_optional=True)
        if isinstance(work.action, HostCall) or self._held_bytes > MOST_HELD_BYTES or self._is_guarding:
            self.run()

    def _add(self, work: Work) -> None:
        self._hosts.open.append(work)
        self.executor.add(work)
        self._process.logs_accesses = self._memory.has_host_memory
        if isinstance(work.action, Copy) and not isinstance(work.action.source, Box):
            self._held_bytes += work.action.source.nbytes
        elif isinstance(work.action, HostSteps):
            self._held_bytes += sum(step.size for step in work.action.steps)

    @property
    def _is_guarding(self) -> bool:
        """Only work that has run shows which pages to protect."""
        return bool(self._unseen) and self._memory.has_host_memory

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Let all the work that has been issued run, for a short while at most."""
        self._held_bytes = 0
        self.executor.flush()
        self.executor.run(until)

    def run_ahead(self, is_optional: bool = False) -> None:
        if not self._is_guarding:
            self.executor.run_ahead(is_optional)

    def preceding(self, works: Sequence[Work], thread: int) -> list[Work]:
        """The direct predecessors of new work that follows `works` and is issued by this thread."""
        return [*works, *self._hosts.synchronize(self._hosts[thread])]

    def abandon(self) -> None:
        """Drop all issued work, so that the program can be given an error and go on."""
        self.executor.abandon()
        for work in self._hosts.open:
            work.finished_at = work.finished_at or time.perf_counter()
        self._retire_all()

    def idle(self) -> None:
        """The host has made no request for a while, and may be waiting for the device unseen."""
        if self._memory.has_host_memory or self._calls:
            self.executor.flush()
        self.executor.run(until=lambda: True)
        if self.executor.is_held_up:  # The pending work may be what the kernels wait for.
            self.executor.flush()

    def begin_wait(self, wait: Wait, thread: int) -> None:
        own = self._hosts.synchronize(self._hosts[thread])
        is_only_thread = self._hosts.is_single and not self._calls
        self._held_bytes = 0
        # A copy to pageable memory runs its stream's work without ordering it. That work need not take the
        # slower live world, as long as a kernel that waits for another can still be moved there.
        if is_only_thread and not wait.orders and self._unseen and self.executor.is_one_chain:
            self.run_ahead(is_optional=True)
        self.executor.flush([*resolved(wait.works), *own] if is_only_thread and wait.orders else None)

    def has_run(self, works: Sequence[Work]) -> bool:
        return all(work.finished_at is not None for work in resolved(works))

    def end_wait(self, wait: Wait, thread: int) -> None:
        if wait.orders:
            self._hosts.learn(self._hosts[thread], wait.works)
            self._retire_if_quiescent()
            if self._is_guarding and self.executor.live:
                self.executor.live.expect_unseen_writes(self._hosts[thread].known)

    def query(self, wait: Wait, thread: int) -> bool:
        """Whether work is complete.

        The first query of work says no, as a GPU may, unless it was waited for.
        """
        works = wait.works
        unknown = {work for work in resolved(works) if work not in self._hosts[thread].known}
        if not unknown <= self._asked:
            self._asked |= unknown
            return False
        if unknown:
            self.run(until=lambda: self.has_run(works))
        self.is_fruitless = not self.has_run(works)
        if self.is_fruitless:
            return False
        for marker in (work for work in works if work.is_transparent):
            marker.finished_at = max(each.finished_at or 0.0 for each in (marker, *marker.after))
        self.end_wait(wait, thread)
        return True

    def _retire_if_quiescent(self) -> None:
        if not self._hosts.open or not self._hosts.is_quiescent:
            return
        # Only the host's own steps can be left to run.
        self.executor.flush(self._hosts.open)
        while self.executor.outcome is Outcome.RUNNING:
            self.executor.run(until=lambda: False)
        self._retire_all()

    def _retire_all(self) -> None:
        self.executor.retire_all()
        self.launches.tell("", 1)
        self._hosts.retire_all()
        self._atomics.forget()
        self._asked.clear()
        self._process.logs_accesses = False

    def release(self, block: Block, request: Request) -> None:
        """Free memory whose users the host has waited for."""
        for agent in self._hosts.agents:
            self._hosts.synchronize(agent)
        if block.kind is not Kind.DEVICE:
            for work in [work for work in self.executor.unstarted() if isinstance(work.action, HostSteps)]:
                self.executor.run_host_steps(work)
        if self.executor.live:
            self.executor.live.free(block, has_waited=True)
        self._memory.free(block, request)

    def observe(self, request: Request | None) -> None:
        """Take in what the host's threads have done, up to a request or to now."""
        events = self._process.events()
        storing = self._atomics.storing_thread
        if storing is not None:
            has_gone_on = any(event.thread == storing for event in events)
            self._atomics.finish_store(
                has_landed=has_gone_on or (request is not None and request.thread == storing)
            )
        for event in events:
            self._hosts.observe(event)
        if events:
            self._retire_if_quiescent()
            if self._held_bytes > MOST_HELD_BYTES:
                self.run()
        if request:
            self._threads.add(request.thread)
            self.is_fruitless = False

    def before_answer(self) -> None:
        """Make the calls that must run in the program, while one of its threads is still held."""
        while self.executor.freed:
            block = self.executor.freed.pop()
            assert block.freed
            self._memory.free(block, block.freed)
        while self.executor.released and self.executor.is_idle:
            block, request = self.executor.released.popitem()
            if not block.freed:  # A reset of its GPU may have come first.
                self.release(block, request)
        self._memory.update_program()
        if self.executor.outcome is Outcome.RUNNING:
            self.launches.tell("", 1)
        self._process.logs_accesses = self._memory.has_host_memory and bool(self._hosts.open)
        if self._is_guarding:
            self._guard.update(None if self._calls else self.executor.live, self._hosts[0].known)

    def strong(self, request: Request) -> int:
        """Serve an atomic or volatile access, or a fence."""
        access = strong_access(request)
        if access.kind is StrongKind.FENCE:
            self._atomics.fence(request, access)
            return 0
        block = self._memory.stored_at(self._memory.on_device(access.address))
        if block and block.kind is not Kind.DEVICE:
            value, self.is_fruitless = self._atomics.access(request, access, block)
            return value
        if access.kind in (StrongKind.VOLATILE_LOAD, StrongKind.VOLATILE_STORE):
            return 0  # The program's own access follows, and faults if it would have.
        self._report_bad_access(request._replace(words=(access.address,)))
        raise NotModelled(f"the program was stopped at a bad atomic access{self._wording.where(request)}")

    def fault(self, request: Request) -> bool:
        """Judge a segmentation fault. The result is whether the program can go on."""
        address, is_write = request.words
        if not self._is_guarding or not self._guard.open(address):
            self._report_bad_access(request)
            return False
        agent, kind = self._hosts[request.thread], HostEventKind.WRITE if is_write else HostEventKind.READ
        steps = len(agent.steps)
        self._hosts.access(agent, HostEvent(request.thread, kind, address, 1, request.stack))
        self.executor.world().page_faults.update(step.instruction for step in agent.steps[steps:])
        return True

    def _report_bad_access(self, request: Request) -> None:
        if block := self._memory.near(request.words[0]):
            self.report(request.stack, lambda: self._wording.host_fault(request, block))

    def _start_call(self, work: Work) -> None:
        assert isinstance(work.action, HostCall)
        self.before_call()
        thread = self._process.start_call(work.action.function, *work.action.arguments)
        self._calls[thread] = work
        self._hosts.start(thread, work.after, work)

    def call_returned(self, thread: int) -> None:
        self.executor.call_returned(self._calls.pop(thread), self._hosts.end(thread))
        self._hosts.forget(thread)
        self.executor.run(until=lambda: False)

    @property
    def is_storing(self) -> bool:
        """Whether a thread is about to make a volatile store, before which no work may run."""
        return self._atomics.storing_thread is not None

    @property
    def is_calling(self) -> bool:
        return bool(self._calls)

    def finish(self, is_cut_short: bool) -> None:
        """The program has ended. Run what it issued, as far as that can go, and check it."""
        self.executor.is_cut_short = is_cut_short
        self._process.logs_accesses = False
        for event in self._process.events():
            self._hosts.observe(event)
        for agent in self._hosts.agents:
            self._hosts.synchronize(agent)
        self.executor.start_call = lambda work: None
        self.executor.flush(self._hosts.open)
        while self.executor.outcome is Outcome.RUNNING:
            self.executor.run(until=lambda: False)
        self.executor.close_world()

    def take_printed(self) -> str:
        text, self.executor.printed = self.executor.printed, ""
        return text

    def report(self, key: Hashable, finding: Callable[[], Finding]) -> None:
        """Only the first finding of each key is worded."""
        if key not in self._findings:
            found = finding()
            spans = [Span(at.file, at.line) for at in found.locations]
            reason = Waivers(found.kernel, spans[0].file).reason(found.kind, spans) if spans else ""
            self._findings[key] = replace(found, waiver=reason)

    def take_report(self, limit: str, remarks: Sequence[str]) -> Report:
        """The report on everything since the last call."""
        effort, found = self.launches.effort, self._findings.values()
        notes = [*effort.notes(), *remarks]
        # Python programs get no such note, since nearly all have pinned memory or threads. The manual says
        # it.
        is_python = bool(self._process.python_lines)
        if self._unseen and not is_python and (self._memory.has_host_memory or len(self._threads) > 1):
            notes.append(
                f"{self._unseen}, so the host's threads counted as one, and a kernel with fences and "
                "atomics on mapped memory counted as ordered with all else"
            )
        findings, waived = (
            [each for each in found if not each.waiver],
            [each for each in found if each.waiver],
        )
        own = Report(findings, waived, list(effort.summary()), limit=limit, notes=tuple(notes))
        self._findings, self.unreported = {}, ""
        effort.start_afresh()
        return Report.merge([*self.launches.take_reports(), own])
