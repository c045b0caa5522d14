"""Start a program, serve each of its processes that uses a GPU, and report on all of it.

The server's modules are imported only after the process has started, so that both start at once.
"""

from __future__ import annotations

import contextlib
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpusync.cache import kept
from gpusync.checker.mailbox import Mailbox
from gpusync.checker.report.report import Report
from gpusync.checker.settings import DEFAULT_TARGET, Settings
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.clang import is_amd
from gpusync.programs.choices import Choices
from gpusync.programs.errors import INTERRUPTED, NO_KERNEL, STOPS, reason_for
from gpusync.programs.process import binaries
from gpusync.programs.process.building import Built, build
from gpusync.programs.process.child import (
    Ended,
    Process,
)
from gpusync.programs.process.family import Arrival, Family, Start, preloading
from gpusync.programs.process.glue import objects as glue
from gpusync.programs.process.glue.objects import Glue
from gpusync.programs.process.mappings import mappings
from gpusync.programs.process.recipes import Recipe
from gpusync.runtime.blas import import_numpy
from gpusync.runtime.errands import Errand, dismiss
from gpusync.targets.lookup import target_named


class Ran(NamedTuple):
    report: Report
    status: int | None
    """The program's exit status, or minus the signal that killed it. None unless the verdict is clean."""


def run_program(recipe: Recipe, arguments: Sequence[str], settings: Settings, choices: Choices) -> Ran:
    """Build a program from its sources, and run it. Raises CompileError if it cannot be built.

    `settings.progress` is given an empty text, which clears its line, whenever the program may be about to
    print.
    """
    with _scratch() as scratch:
        built = build(recipe, covered(), scratch, settings.progress, _load_engine)
        if settings.progress:
            settings.progress("", 1)
        command = [str(recipe.sources[0].with_suffix("")), *arguments]
        return run_built(built, command, settings, choices)


def run_binary(command: Sequence[str], gpu: str | None, settings: Settings, choices: Choices) -> Ran:
    """Run an executable or a script. Raises ValueError if it is known not to work."""
    if gpu and is_amd(target_named(gpu).name):
        raise ValueError(
            f"--target {gpu} is for a HIP program's sources, since a built one holds only machine code; "
            "give a Python script to `gpusync check`"
        )
    with _scratch() as scratch:
        program = binaries.find(command[0])
        library = binaries.glue_for(program, covered(), scratch)
        start = preloading(program.absolute(), command, choices.output_to_stderr)
        return _Run(library, None, gpu, settings, choices).of(start)


def run_built(built: Built, command: Sequence[str], settings: Settings, choices: Choices) -> Ran:
    """`command` starts with the name that the program is told it has."""
    start = preloading(built.executable, command, choices.output_to_stderr)
    return _Run(built.glue, built, built.target, settings, choices).of(start)


def serve_parent(start: Start, settings: Settings, choices: Choices, mailbox: Mailbox | None) -> None:
    """Serve this process's parent, a Python program. `mailbox`, if given, gets each report unasked."""
    with _scratch() as scratch, contextlib.ExitStack() as stack:
        library = glue.write(scratch, covered())
        # The parent is about to import torch or its like, which leaves this process idle for seconds.
        import_numpy()
        stack.callback(dismiss, [Errand(_load_engine)])
        gpu = settings.target if settings.target.startswith("sm_") else DEFAULT_TARGET
        _Run(library, None, gpu, settings, choices, mailbox).of(start)


def _load_engine() -> None:
    """With an empty cache, this takes about as long as compiling a program does."""
    from gpusync.checker.run.hooks import hooks

    hooks()


def covered() -> tuple[str, ...]:
    """The names of the calls that the simulated GPUs serve."""

    def list_calls() -> tuple[str, ...]:
        from gpusync.programs.api.everything import COVERED

        return COVERED

    return kept("the calls that are covered", list_calls)


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ValueError("whole programs run only on x86-64 Linux")
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)


class _Run:
    """One run of a command. Its processes that use CUDA are served in turn, each with its own GPUs."""

    def __init__(
        self,
        library: Glue,
        built: Built | None,
        gpu: str | None,
        settings: Settings,
        choices: Choices,
        mailbox: Mailbox | None = None,
    ) -> None:
        self._glue, self._built, self._gpu = library, built, gpu
        self._settings, self._choices, self._mailbox = settings, choices, mailbox
        self._reports: list[Report] = []
        self._shortfalls: list[str] = []
        self._crash = ""

    def of(self, start: Start) -> Ran:
        family = Family(self._glue, start)
        status = None
        with contextlib.closing(family):
            try:
                # An instrumented program is served from its start, since the order of its threads matters.
                first = family.next_caller(is_early=self._built is not None)
                while first and self._serve(family, first):
                    first = family.next_caller()
                status = None if first else family.child.wait()
            except STOPS as error:
                if isinstance(error, CompileError) and not self._reports:
                    raise
                self._reports.append(Report.unfinished(reason_for(error)))
            except KeyboardInterrupt:
                self._reports.append(Report.unfinished(INTERRUPTED))
        checked = Report.merge(self._reports)
        if status:
            limit = self._ending(status)
        elif status is None or checked.limit or not all(self._shortfalls):
            limit = ""
        else:
            limit = next((each for each in self._shortfalls if each != NO_KERNEL), NO_KERNEL)
        is_clean = not checked.findings and not checked.inconclusive
        return Ran(Report.merge([Report.unfinished(limit), checked]), status if is_clean else None)

    def _serve(self, family: Family, first: Arrival) -> bool:
        """Serve one process to its end. False if it had to be stopped."""
        built, executable = self._built, Path(os.readlink(f"/proc/{first.channel.pid}/exe"))
        if not built or executable != built.executable.resolve():
            files = dict.fromkeys(mapping.file for mapping in mappings(first.channel.pid))
            built = binaries.describe(executable, files, self._glue, self._gpu)
        with contextlib.ExitStack() as stack:
            shared_file = os.memfd_create("gpusync")
            stack.callback(os.close, shared_file)
            try:
                process = stack.enter_context(contextlib.closing(Process(built, family, first, shared_file)))
                # Let the program run while we import the server, unless its accesses have to be followed.
                if not built.is_instrumented:
                    process.let_start()
                import_numpy()
                from gpusync.programs import session

                if not built.is_instrumented:
                    process.await_request()
            except Ended:
                return True
            served = session.serve(
                built,
                process,
                shared_file,
                self._settings,
                self._choices,
                self._mailbox,
                lambda: not family.next_caller() and bool(family.child.wait()),
            )
        self._reports += served.reports
        self._shortfalls.append(served.shortfall)
        self._crash = served.crash
        return not served.was_stopped

    def _ending(self, status: int) -> str:
        if status < 0:
            return f"the program crashed{self._crash}: {signal.strsignal(-status)}"
        return f"the program exited with status {status}"
