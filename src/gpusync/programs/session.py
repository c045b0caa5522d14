"""Give one process its simulated GPUs, and serve it until it ends."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpusync.checker.mailbox import Mailbox, Presence
from gpusync.checker.report.report import Report
from gpusync.checker.settings import Settings
from gpusync.loading.compilers.clang import is_amd
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.choices import Choices
from gpusync.programs.process.building import Built
from gpusync.programs.process.child import Process
from gpusync.programs.serving import Server


class Served(NamedTuple):
    reports: list[Report]
    shortfall: str
    crash: str
    was_stopped: bool


def serve(
    built: Built,
    process: Process,
    shared_file: int,
    settings: Settings,
    choices: Choices,
    mailbox: Mailbox | None,
    has_failed: Callable[[], bool],
) -> Served:
    """Serve a process. One of its threads must be waiting for an answer, since the setup runs on it."""
    kind = Runtime
    if is_amd(built.target):
        from gpusync.programs.api.hip.runtime import HipRuntime

        kind = HipRuntime
    with contextlib.ExitStack() as stack:
        runtime = kind(built, process, shared_file, replace(settings, target=built.target), choices)
        stack.callback(runtime.close)
        for wrapper in process.early_binaries:
            runtime.modules.add(wrapper, is_relocatable=False)
        outlet = mailbox and stack.enter_context(contextlib.closing(_Outlet(mailbox, runtime)))
        server = Server(runtime, outlet.update if outlet else lambda: None)
        report = server.run(has_failed)
        if outlet:
            outlet.post(report)
        shortfall = runtime.queue.launches.effort.shortfall()
        return Served([report, *runtime.posted], shortfall, server.crash, server.was_stopped)


class _Outlet:
    """Posts a child process's reports as they come, since nothing says when its parent's test will end."""

    def __init__(self, mailbox: Mailbox, runtime: Runtime) -> None:
        self._mailbox, self._runtime = mailbox, runtime
        self._presence: Presence | None = None
        """Tells the parent that a check is under way.

        It is set while some launch has not been reported on.
        """

    def update(self) -> None:
        queue = self._runtime.queue
        if self._runtime.asks_for_reports:
            return self.close()
        if not self._presence and (queue.unreported or self._runtime.stops):
            with contextlib.suppress(FileNotFoundError):
                self._presence = Presence(self._mailbox.folder)
                self._presence.sign()
                self._presence.show_checking(queue.unreported or "a kernel")
        if self._presence and queue.is_quiescent:
            self._runtime.post_report(self._mailbox)
            self.close()

    def post(self, report: Report) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._mailbox.post(report)

    def close(self) -> None:
        if self._presence:
            self._presence.show_checking(None)
            self._presence.close()
        self._presence = None
