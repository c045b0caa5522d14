"""Serve the requests of one process, and let its work run between them."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import NamedTuple

from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.report.report import Report
from gpusync.programs.api import cuda
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.device.work import Blocking, Wait
from gpusync.programs.errors import INTERRUPTED, STOPS, reason_for
from gpusync.programs.process.child import (
    CALL_RETURNED,
    FAULT,
    LOG_FULL,
    STRONG,
    BadAddress,
    Ended,
    Request,
)
from gpusync.programs.watchdog import Watchdog

IDLE_SECONDS = 0.1
"""After so long with no request, pending work runs in case the host is watching for its results."""
BLOCKED_SECONDS = 0.01


class _Blocked(NamedTuple):
    request: Request
    call: Blocking[int]
    wait: Wait


class Server:
    """Serves one request at a time. A call that has to wait is set aside, while other threads are served."""

    def __init__(self, runtime: Runtime, before_answer: Callable[[], None]) -> None:
        self._before_answer = before_answer
        self._runtime, self._process, self._queue = runtime, runtime.process, runtime.queue
        self._watchdog = Watchdog(runtime.process, runtime.queue, runtime.wording)
        self._blocked: dict[int, _Blocked] = {}
        self._serving: Request | None = None
        self._is_idle = False
        """Whether the host has gone quiet, as when it waits for a host function. Work then runs on."""
        self.crash = ""
        """Where the process had a segmentation fault, as in " at app.cu:12"."""
        self.was_stopped = False
        self._queue.before_call = self._print

    def run(self, has_failed: Callable[[], bool]) -> Report:
        """Serve the process until it ends, and report. `has_failed` then says whether its status was bad."""
        limit, has_ended, failed = "", False, False
        try:
            try:
                while True:
                    self._serve_or_stop()
            except Ended:
                self._serving, self._blocked, has_ended = None, {}, True
                failed = has_failed()
            except STOPS as error:
                limit = reason_for(error)
            # The work that was issued before the end may hold findings too.
            if has_ended or not self._queue.executor.has_stopped:
                self._queue.finish(is_cut_short=failed or bool(limit))
        except STOPS as error:
            limit = limit or reason_for(error)
        except KeyboardInterrupt:
            # The signal may have come in the middle of an exchange, so no thread is known to be listening.
            self._serving, self._blocked, limit = None, {}, INTERRUPTED
            self._queue.executor.interrupt()
        with contextlib.suppress(Ended, BadAddress):
            if self._print():
                self._process.call("fflush", 0)
        self.was_stopped = bool(limit)
        return self._runtime.take_report(limit, failed)

    def _serve_or_stop(self) -> None:
        """Serve one request. A stop reaches a Python program as an error, so that only one test fails."""
        try:
            self._serve_next()
        except STOPS as error:
            if not self._runtime.is_python:
                raise
            self._runtime.stop(reason_for(error))
            held = [*filter(None, [self._serving]), *(each.request for each in self._blocked.values())]
            self._blocked = {}
            for request in {each.thread: each for each in held}.values():
                self._runtime.request = request
                self._answer(request, cuda.refuse(self._runtime))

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
            if not cuda.is_covered(request.function):
                importlib.import_module("gpusync.programs.api.everything")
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
        self._runtime.show_selection()
        self._before_answer()
        self._process.answer(request, value)
        self._serving, self._queue.is_fruitless = None, False

    def _any_woke(self) -> bool:
        return any(self._queue.has_run(each.wait.works) for each in self._blocked.values())

    def _wake(self, is_quiet: bool) -> None:
        """Run the work that blocked threads wait for, and resume the calls whose work has run."""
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
        """Print the kernels' output through a thread that is waiting for us. False if there is none."""
        held = self._serving or next((each.request for each in self._blocked.values()), None)
        if held:
            self._process.serving = held
            self._runtime.flush()
        return held is not None
