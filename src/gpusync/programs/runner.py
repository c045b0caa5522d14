"""Start a program, serve each of its processes that uses CUDA, and report on all of it."""

from __future__ import annotations

import contextlib
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.inspection import Settings
from gpusync.checker.report.report import Report
from gpusync.ir.source import CompileError
from gpusync.loading.nvcc import capability
from gpusync.programs.api import cuda
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.device.effort import NO_KERNEL, Choices
from gpusync.programs.device.work import Blocking, Wait
from gpusync.programs.errors import NotModelled
from gpusync.programs.process import binaries
from gpusync.programs.process.building import Built, Recipe, build
from gpusync.programs.process.child import (
    CALL_RETURNED,
    FAULT,
    LOG_FULL,
    STRONG,
    BadAddress,
    Ended,
    Process,
    Request,
)
from gpusync.programs.process.family import Arrival, Family
from gpusync.programs.process.glue.objects import Glue
from gpusync.programs.process.mappings import mappings
from gpusync.programs.watchdog import Watchdog
from gpusync.targets.lookup import target_named

IDLE_SECONDS = 0.1
"""After so long with no request, pending work runs in case the host is watching for its results."""
BLOCKED_SECONDS = 0.01
_STOPS = (NotModelled, CompileError, MemoryError)
_INTERRUPTED = "the run was interrupted"


class Ran(NamedTuple):
    report: Report
    status: int | None
    """The program's own, or minus the signal that killed it, if all that it did was checked and is clean."""


def run_program(recipe: Recipe, arguments: Sequence[str], settings: Settings, choices: Choices) -> Ran:
    """A program that cannot be built raises CompileError.

    The settings' `progress` is given an empty text whenever the program is about to go on, and so may print.
    """
    with _scratch() as scratch:
        built = build(recipe, cuda.NAMES, scratch, settings.progress)
        if settings.progress:
            settings.progress("", 1)
        command = [str(recipe.sources[0].with_suffix("")), *arguments]
        return _Run(built.glue, built, built.target, settings, choices).of(built.executable, command)


def run_binary(command: Sequence[str], gpu: str | None, settings: Settings, choices: Choices) -> Ran:
    """Run an executable or a script. One that is known not to work raises ValueError."""
    if gpu:
        capability(target_named(gpu).name)
    with _scratch() as scratch:
        program = binaries.find(command[0])
        glue = binaries.glue_for(program, cuda.NAMES, scratch)
        return _Run(glue, None, gpu, settings, choices).of(program.absolute(), command)


def execute(built: Built, command: Sequence[str], settings: Settings, choices: Choices) -> Report:
    """`command` starts with the name that the program is told it has."""
    return _Run(built.glue, built, built.target, settings, choices).of(built.executable, command).report


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ValueError("whole programs run only on x86-64 Linux")
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)


class _Run:
    """The processes that use CUDA are served one after another, each with GPUs of its own."""

    def __init__(
        self, glue: Glue, built: Built | None, gpu: str | None, settings: Settings, choices: Choices
    ) -> None:
        self._glue, self._built, self._gpu, self._settings, self._choices = (
            glue,
            built,
            gpu,
            settings,
            choices,
        )
        self._reports: list[Report] = []
        self._shortfalls: list[str] = []
        self._crash = ""

    def of(self, executable: Path, command: Sequence[str]) -> Ran:
        family = Family(self._glue, executable, command, self._choices.output_to_stderr)
        status = None
        with contextlib.closing(family):
            try:
                # Instrumented code is followed from its start, since its threads' order counts.
                first = family.next_caller(is_early=self._built is not None)
                while first and self._serve(family, first):
                    first = family.next_caller()
                status = None if first else family.child.wait()
            except _STOPS as error:
                if isinstance(error, CompileError) and not self._reports:
                    raise
                self._reports.append(Report([], [], [], limit=_reason(error)))
            except KeyboardInterrupt:
                self._reports.append(Report([], [], [], limit=_INTERRUPTED))
        checked = Report.merge(self._reports)
        if status:
            limit = self._ending(status)
        elif status is None or checked.limit or not all(self._shortfalls):
            limit = ""
        else:
            limit = next((each for each in self._shortfalls if each != NO_KERNEL), NO_KERNEL)
        is_clean = not checked.findings and not checked.inconclusive
        return Ran(Report.merge([Report([], [], [], limit=limit), checked]), status if is_clean else None)

    def _serve(self, family: Family, first: Arrival) -> bool:
        """False if the process had to be stopped."""
        built, executable = self._built, Path(os.readlink(f"/proc/{first.channel.pid}/exe"))
        if not built or executable != built.executable.resolve():
            files = dict.fromkeys(mapping.file for mapping in mappings(first.channel.pid))
            built = binaries.describe(executable, files, self._glue, self._gpu)
        with contextlib.ExitStack() as stack:
            shared_file = os.memfd_create("gpusync")
            stack.callback(os.close, shared_file)
            try:
                process = Process(built, family, first, shared_file)
            except Ended:
                return True
            stack.callback(process.close)
            settings = replace(self._settings, target=built.target)
            runtime = Runtime(built, process, shared_file, settings, self._choices)
            stack.callback(runtime.close)
            server = _Server(runtime)
            self._reports.append(server.run(lambda: not family.next_caller() and bool(family.child.wait())))
            self._shortfalls.append(runtime.queue.launches.effort.shortfall())
            self._crash = server.crash
            return not server.was_stopped

    def _ending(self, status: int) -> str:
        if status < 0:
            return f"the program crashed{self._crash}: {signal.strsignal(-status)}"
        return f"the program exited with status {status}"


class _Blocked(NamedTuple):
    request: Request
    call: Blocking[int]
    wait: Wait


class _Server:
    """Serves one request at a time. A call that has to wait is set aside, while other threads are served."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._process, self._queue = runtime, runtime.process, runtime.queue
        self._watchdog = Watchdog(runtime.process, runtime.queue, runtime.wording)
        self._blocked: dict[int, _Blocked] = {}
        self._serving: Request | None = None
        self._is_idle = False
        """Whether the host has gone quiet, as when it waits for a host function. Work then runs on."""
        self.crash = ""
        """Where the process had a segmentation fault, as the end of a phrase."""
        self.was_stopped = False
        self._queue.before_call = self._print

    def run(self, has_failed: Callable[[], bool]) -> Report:
        """`has_failed` is asked once the process has ended."""
        limit, has_ended, failed = "", False, False
        try:
            try:
                while True:
                    self._serve_next()
            except Ended:
                self._serving, self._blocked, has_ended = None, {}, True
                failed = has_failed()
            except _STOPS as error:
                limit = _reason(error)
            # The work that was issued before the end may hold findings too.
            if has_ended or not self._queue.executor.has_stopped:
                self._queue.finish(is_cut_short=failed or bool(limit))
        except _STOPS as error:
            limit = limit or _reason(error)
        except KeyboardInterrupt:
            # The signal may have come in the middle of an exchange, so no thread is known to be listening.
            self._serving, self._blocked, limit = None, {}, _INTERRUPTED
            self._queue.executor.interrupt()
        with contextlib.suppress(Ended, BadAddress):
            if self._print():
                self._process.call("fflush", 0)
        self.was_stopped = bool(limit)
        limit = limit or ("" if failed else "; ".join(self._runtime.rejections.unread()))
        remarks = [remark for remark in self._runtime.remarks.values() if remark not in limit]
        return self._queue.whole_report(limit, [*remarks, *self._runtime.modules.remarks])

    def _serve_next(self) -> None:
        queue = self._queue
        if (self._blocked or self._is_idle) and queue.executor.outcome is Outcome.RUNNING:
            seconds = 0.0
        else:
            seconds = BLOCKED_SECONDS if self._blocked else IDLE_SECONDS
        request = self._serving = self._process.receive(seconds)
        self._is_idle = request is None
        queue.observe(request)
        if request:
            self._serve(request)
        elif not self._blocked:
            queue.idle()
            if queue.executor.is_held_up and not queue.is_storing:
                self._watchdog.check((), self._any_woke, None, 0)
        if self._blocked:
            self._wake(is_quiet=request is None or request.thread in self._blocked)

    def _serve(self, request: Request) -> None:
        queue = self._queue
        if request.function == STRONG:
            self._answer(request, queue.strong(request))
        elif request.function == FAULT:
            goes_on = queue.fault(request)
            self.crash = "" if goes_on else self._runtime.wording.where(request)
            self._process.answer(request, goes_on)
        elif request.function == CALL_RETURNED:
            queue.call_returned(request.thread)
            self._answer(request, 0)
        elif request.function == LOG_FULL:
            self._answer(request, 0)
        else:
            self._resume(request, cuda.serve(self._runtime))
        self._serving = None

    def _resume(self, request: Request, call: Blocking[int]) -> None:
        """Run a call until it returns or has to wait."""
        self._runtime.request = self._process.serving = self._serving = request
        try:
            wait = next(call)
        except StopIteration as returned:
            self._answer(request, returned.value)
        else:
            self._blocked[request.thread] = _Blocked(self._runtime.request, call, wait)
            self._watchdog.reset()
            self._queue.begin_wait(wait, request.thread)

    def _answer(self, request: Request, value: int) -> None:
        self._process.serving = request
        if self._queue.is_fruitless:
            self._watchdog.check(self._blocked.keys(), self._any_woke, request, value)
        else:
            self._watchdog.reset()
        self._queue.before_answer()
        self._process.answer(request, value)
        self._serving, self._queue.is_fruitless = None, False

    def _any_woke(self) -> bool:
        return any(self._queue.has_run(each.wait.works) for each in self._blocked.values())

    def _wake(self, is_quiet: bool) -> None:
        """Let the work run that threads wait for, and go on with the calls whose work has run."""
        queue = self._queue
        if not self._any_woke() and not queue.is_storing:
            queue.run(until=self._any_woke)
        while woken := next(
            (each for each in self._blocked.values() if queue.has_run(each.wait.works)), None
        ):
            del self._blocked[woken.request.thread]
            self._process.serving = self._serving = woken.request
            queue.end_wait(woken.wait, woken.request.thread)
            self._resume(woken.request, woken.call)
            is_quiet = False
        if self._blocked and is_quiet and not queue.is_storing:
            self._watchdog.check(self._blocked.keys(), self._any_woke, None, 0)

    def _print(self) -> bool:
        """Print what kernels have printed, if some thread is held that can do so."""
        held = self._serving or next((each.request for each in self._blocked.values()), None)
        if held:
            self._process.serving = held
            self._runtime.flush()
        return held is not None


def _reason(error: Exception) -> str:
    return str(error) or "the checker ran out of memory"
