"""Account for every kernel that a script or a test suite runs: in any thread, and in any child process.

A child checks its own launches and posts the reports to a mailbox. A forked child is supervised from the fork
on, and any other from its `import gpusync`, which finds the mailbox in the environment.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from gpusync.checker.bypasses import catching_bypasses
from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.diversion import PATIENCE, Diversion, Stop
from gpusync.checker.inspection import JointInspection
from gpusync.checker.mailbox import VARIABLE, Mailbox, Presence
from gpusync.checker.python_threads import PythonThreads
from gpusync.checker.report.report import CheckError, Report
from gpusync.checker.settings import Settings
from gpusync.programs.python import libraries
from gpusync.runtime.arrays.retention import before_synchronize
from gpusync.runtime.device import Device
from gpusync.runtime.launch.launch import Plan, diverted
from gpusync.supervision.processes import PythonProcesses
from gpusync.supervision.simulated_gpus import SimulatedGpus

LINGERING = 10.0
"""The seconds for which the end of a check waits for a child process that is not launching."""
_LOOK_EVERY = 0.02

_supervisions: list[Supervision] = []
"""The supervisions in force in this process. The last one gets the launches."""
simulated_gpus = SimulatedGpus(lambda: _supervisions[-1].server_options() if _supervisions else None)
_forking = threading.local()
_until_exit = contextlib.ExitStack()


def _limit(reason: str) -> Report:
    return Report.unfinished(reason)


class Supervision:
    """Checks every launch from its creation until `close`, and gives all the reports to `checks`."""

    def __init__(
        self,
        checks: Checks,
        settings: Settings,
        follow_device: bool,
        seen: Callable[[JointInspection], None] = lambda _: None,
        inherited: Mailbox | None = None,
        uses_real_gpus: bool = False,
    ) -> None:
        """Unless `uses_real_gpus` is set, torch, Triton, Numba and CuPy get simulated GPUs."""
        # A child that begins a check of its own, as an xdist worker does, answers for its launches itself.
        for other in [other for other in _supervisions if other.is_child]:
            other.close()
            if other._options["pid"] == os.getpid():  # It is this process's own, from before a restart.
                inherited = other._mailbox
        self._may_restart = not (uses_real_gpus or VARIABLE in os.environ)
        self.checks = checks
        self._target = settings.target
        options = {
            "settings": dataclasses.asdict(dataclasses.replace(settings, progress=None)),
            "pid": os.getpid(),
            "follow_device": follow_device,
            "uses_real_gpus": uses_real_gpus,
            # A test may expect a launch to be refused, but a script that hides a refusal is not clean.
            "reports_refusals": checks.stop_at is StopAt.FAILURE,
        }
        self._mailbox: Mailbox = inherited or Mailbox.create(options)
        self._options: dict[str, Any] = inherited.options() if inherited else options
        self._diversion = Diversion(checks, settings, follow_device, seen)
        self._child: _Child | None = None
        self._threads, self._processes = PythonThreads(), PythonProcesses()
        self._given_up: set[threading.Thread] = set()
        self._catching, self._lasting = contextlib.ExitStack(), contextlib.ExitStack()
        self._lasting.enter_context(self._processes.inheriting(VARIABLE, str(self._mailbox.folder)))
        self._catching.enter_context(self._catching_launches())
        _supervisions.append(self)

    @property
    def is_child(self) -> bool:
        return self._child is not None

    def server_options(self) -> dict[str, Any] | None:
        if self._options["uses_real_gpus"]:
            return None
        return {**self._options, "mailbox": str(self._mailbox.folder), "is_child": self.is_child}

    def restart_if_late(self) -> None:
        """Run this process's command again if it has imported a library too early to simulate GPUs for it.

        The new Python inherits the environment of a child, and so is supervised from its first import.
        """
        if self._may_restart and libraries.missed():
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on the libraries that could not be given simulated GPUs."""
        return tuple(libraries.left_alone(self._options["uses_real_gpus"]))

    @property
    def refusals(self) -> list[Exception]:
        return self._diversion.refusals

    @contextlib.contextmanager
    def _catching_launches(self) -> Iterator[None]:
        # Each `partial` is a new object, so that leaving this block removes no other block's callbacks.
        with (
            diverted(functools.partial(self._launch)),
            before_synchronize(functools.partial(self._synchronize)),
            catching_bypasses(
                functools.partial(self._bypass),
                hears_simulated_gpus=True,
                target=self._target,
            ),
        ):
            yield

    def _launch(self, plan: Plan) -> None:
        __tracebackhide__ = True
        (self._child or self._diversion).launch(plan)

    def _synchronize(self, device: Device | None) -> None:
        __tracebackhide__ = True
        (self._child or self._diversion).synchronize(device)

    def _bypass(self, sentence: str) -> None:
        if self._child:
            self._child.post_bypass(sentence)
        else:
            self.checks.reports.append(_limit(sentence))

    @contextlib.contextmanager
    def stretch(self) -> Iterator[None]:
        """Enclose a script, or one phase of a test.

        Afterwards `checks` has all finished launches' reports.
        """
        __tracebackhide__ = True
        try:
            with self._catching_launches(), self._diversion.concluding():
                yield
        finally:
            self.collect()

    def collect(self) -> None:
        if not self._child:
            simulated_gpus.report(self._mailbox)
            self.checks.reports += self._mailbox.collect()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Let launches run unchecked, once the threads that were started earlier have made theirs."""
        self._wait_for_threads(LINGERING)
        self._catching.close()
        self.collect()
        simulated_gpus.pause(True)
        try:
            with self._mailbox.paused():
                yield
        finally:
            simulated_gpus.report(self._mailbox)
            simulated_gpus.pause(False)
            self._catching.enter_context(self._catching_launches())

    def _wait_for_threads(self, seconds: float) -> set[threading.Thread]:
        """Wait for late threads, and return those that are still busy. They are not waited for again."""
        deadline = time.monotonic() + seconds
        while self._threads.late() - self._given_up and time.monotonic() < deadline:
            time.sleep(_LOOK_EVERY)
        self._given_up = self._threads.late()
        return self._given_up

    def wait(self) -> str:
        """Let late threads and child processes make their launches. Returns a note if any process is left."""
        if self._diversion.has_stopped:
            return ""
        self._given_up.clear()
        with contextlib.suppress(CheckError, Stop), self.stretch():
            for thread in self._wait_for_threads(PATIENCE):
                self.checks.reports.append(_limit(f"the thread {thread.name} outlasted the check"))
        started = time.monotonic()
        while running := self._processes.awaited(self._mailbox.living()):
            if time.monotonic() > started + (PATIENCE if self._mailbox.is_checking else LINGERING):
                return f"{len(running)} of the child processes outlasted the check, and may launch no more"
            time.sleep(_LOOK_EVERY)
        return ""

    def close(self) -> None:
        if self not in _supervisions:
            return
        _supervisions.remove(self)
        self._catching.close()
        self._lasting.close()
        if self._child:
            self._child.presence.close()
        else:
            simulated_gpus.report(self._mailbox)
            self.checks.reports += self._mailbox.close()

    def _become_child(self, presence: Presence) -> None:
        """A fork copies the parent's reports and locks, so the child starts afresh."""
        if self._child:
            self._child.presence.close()
        self._child = _Child(self._mailbox, presence, self._options)
        if self._mailbox.is_paused:
            self._catching.enter_context(self._catching_launches())


class _Child:
    """Checks a child's launches.

    It goes on past findings if it can, since its parent may need its results.
    """

    def __init__(self, mailbox: Mailbox, presence: Presence, options: dict[str, Any]) -> None:
        self._mailbox, self.presence, self._reports_refusals = mailbox, presence, options["reports_refusals"]
        self._checks = Checks(StopAt.NO_END)
        self._diversion = Diversion(self._checks, Settings(**options["settings"]), options["follow_device"])
        self._posting = threading.Lock()
        self._launching: list[str] = []
        presence.sign()

    def launch(self, plan: Plan) -> None:
        __tracebackhide__ = True
        if self._mailbox.is_paused:
            return plan.run()
        name = plan.launch.kernel.name
        with self._posting, contextlib.suppress(FileNotFoundError):
            self._launching.append(name)
            self.presence.show_checking(name)
        try:
            if not self._mailbox.is_open:
                _refuse(plan)
            self._diversion.launch(plan)
        finally:
            self._launching.remove(name)
            self._post()

    def synchronize(self, device: Device | None) -> None:
        __tracebackhide__ = True
        try:
            self._diversion.synchronize(device)
        finally:
            self._post()

    def post_bypass(self, sentence: str) -> None:
        if not self._mailbox.is_paused:
            self._checks.reports.append(_limit(sentence))
            self._post()

    def _post(self) -> None:
        with self._posting, contextlib.suppress(FileNotFoundError):
            while self._reports_refusals and self._diversion.refusals:
                error = self._diversion.refusals.pop(0)
                self._mailbox.post(_limit(f"a launch in a child process could not be checked: {error}"))
            while self._checks.reports:
                self._mailbox.post(self._checks.reports.pop(0))
            self.presence.show_checking(next(iter([*self._launching, *self._diversion.held_kernels]), None))


def join_parent() -> None:
    """Supervise this process on behalf of the check that started it, unless that has ended."""
    mailbox = Mailbox(Path(os.environ[VARIABLE]))
    with contextlib.suppress(FileNotFoundError):
        presence = Presence(mailbox.folder)
        Supervision(Checks(StopAt.NO_END), Settings(), False, inherited=mailbox)._become_child(presence)


def forbid_later_launches() -> None:
    """Refuse all later launches, which would come too late for the report and so run unchecked."""
    _until_exit.enter_context(diverted(_refuse))


def _refuse(plan: Plan) -> NoReturn:
    if threading.current_thread().daemon:
        raise SystemExit  # Python is about to end this thread anyway.
    raise RuntimeError(f"{plan.launch.kernel.name} was not launched, since gpusync's check has ended")


def _before_fork() -> None:
    _forking.presence = None
    if _supervisions:
        with contextlib.suppress(FileNotFoundError):
            _forking.presence = Presence(_supervisions[-1]._mailbox.folder)


def _after_fork_in_parent() -> None:
    if _forking.presence:
        _forking.presence.close()


def _after_fork_in_child() -> None:
    if _forking.presence:
        _supervisions[-1]._become_child(_forking.presence)


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
