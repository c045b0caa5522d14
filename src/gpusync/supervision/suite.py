"""Check every launch of a pytest suite, its fixtures' too, and sum up at the end."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Generator, Hashable
from pathlib import Path
from typing import Any, NoReturn

import pytest

from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.report.progress import progress_line
from gpusync.checker.report.report import CheckError, Report
from gpusync.checker.report.sarif import to_sarif
from gpusync.checker.report.styled import printable
from gpusync.checker.settings import DEFAULT_TARGET, Settings
from gpusync.ir.source import CompileError
from gpusync.supervision import termination
from gpusync.supervision.summary import UNCHECKED, Summary, headline
from gpusync.supervision.supervision import Supervision, forbid_later_launches, simulated_gpus
from gpusync.targets.lookup import target_named

_REPORT = pytest.StashKey[Report]()


class SuiteChecks:
    """Each phase of a test carries its report as JSON, which is how it comes back from an xdist worker."""

    def __init__(self, config: pytest.Config, options: Namespace) -> None:
        self._config, target = config, options.gpusync_target
        try:
            target_named(target or DEFAULT_TARGET)
        except CompileError as error:
            raise pytest.UsageError(f"--gpusync-target: {error}") from None
        capture = config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            simulated_gpus.progress = os.dup(2)
        config.add_cleanup((stack := contextlib.ExitStack()).close)
        tell = stack.enter_context(progress_line(os.fdopen(simulated_gpus.progress, "w", closefd=False)))
        tell("", 1)
        settings = Settings(
            target or DEFAULT_TARGET,
            seed=options.gpusync_seed or 0,
            is_strict=options.gpusync_strict,
            max_steps=options.gpusync_max_steps,
            progress=lambda doing, done: tell(doing and f"gpusync: {doing}", done),
        )
        self._supervision = Supervision(
            Checks(StopAt.FINDING), settings, target is None, uses_real_gpus=options.gpusync_real_gpu
        )
        config.add_cleanup(self._supervision.close)
        # pytest imports other plugins before this one, and each library whose warnings it is to filter.
        if self._owns_process and not capture:
            self._supervision.restart_if_late()
        self._summary, self._why_stopped = Summary(), ""
        self._outside_tests = self._summary.outside_tests
        self._shown: dict[Hashable, str] = {}
        """For each fault, the test whose failure describes it."""

    def _take_report(self) -> Report:
        """The report on the launches since the last call. Other threads may be adding theirs meanwhile."""
        reports = self._supervision.checks.reports
        return Report.merge([reports.pop(0) for _ in range(len(reports))])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if not item.get_closest_marker(UNCHECKED):
            return (yield)
        with self._supervision.paused():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        if item.get_closest_marker(UNCHECKED):
            return (yield)
        self._supervision.collect()
        if self._supervision.checks.reports:
            self._outside_tests.append(self._take_report())
        try:
            with self._supervision.stretch():
                result = yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            # A finding may be why the test's own assertion failed, and a skip must not hide one.
            report = item.stash[_REPORT] = self._take_report()
            if report.findings and not isinstance(error, CheckError):
                self._fail(item, report)
            raise
        report = item.stash[_REPORT] = self._take_report()
        # The test may have swallowed the error, and a launch in another thread or process raises none here.
        if not report.ok:
            self._fail(item, report)
        return result

    def _fail(self, item: pytest.Item, report: Report) -> NoReturn:
        """A fault is described once. The later tests that meet it only point to that one."""
        __tracebackhide__ = True
        firsts = [self._shown.setdefault(finding.identity, item.nodeid) for finding in report.findings]
        if report.inconclusive or item.nodeid in firsts or item.get_closest_marker("xfail"):
            raise CheckError(report)
        repeats = zip(report.findings, firsts, strict=True)
        pytest.fail("\n".join(f"{headline(each)}, as in {first}" for each, first in repeats), pytrace=False)

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        outcome = yield
        if _REPORT in item.stash:
            report = item.stash[_REPORT]
            outcome.gpusync_report = report.to_json()
            del item.stash[_REPORT]
            # pytest puts the skip of a `unittest.TestCase` in the place of our error.
            if report.findings and outcome.skipped and not hasattr(outcome, "wasxfail"):
                outcome.outcome, outcome.longrepr = "failed", str(report)
        return outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        saved = getattr(report, "gpusync_report", None)
        self._summary.add(report, Report.from_json(saved) if saved else None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if saved := getattr(node, "workeroutput", {}).get("gpusync_report"):
            self._outside_tests.append(Report.from_json(saved))
        else:
            self._outside_tests.append(Report.unfinished("a worker died before its last report"))

    def pytest_sessionstart(self) -> None:
        self._config.add_cleanup((stack := contextlib.ExitStack()).close)
        stack.enter_context(termination.interrupting_on(signal.SIGTERM))
        stack.callback(self._end_processes)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """pytest and xdist raise subclasses of their own for other reasons."""
        if excinfo.type in (KeyboardInterrupt, termination.Terminated):
            self._why_stopped = termination.why_stopped(excinfo.value)

    def _end_processes(self) -> None:
        if self._why_stopped and self._owns_process:
            termination.end_descendants()

    @property
    def _owns_process(self) -> bool:
        """Whether the process ends with the suite.

        A program that calls `pytest.main` may go on afterwards.
        """
        return hasattr(self._config, "workerinput") or "pytest" in Path(sys.argv[0]).parts[-2:]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # Libraries keep idle workers until Python exits, so a process that is left is no failure.
        is_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        left = "" if is_interrupted else self._supervision.wait()
        if self._owns_process:
            forbid_later_launches()
        self._supervision.close()
        notes = tuple(filter(None, (left, *self._supervision.notes)))
        self._outside_tests += [self._take_report(), Report([], [], [], limit=self._why_stopped, notes=notes)]
        outside = Report.merge(self._outside_tests)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["gpusync_report"] = outside.to_json()
            return
        if session.exitstatus == pytest.ExitCode.OK and (
            outside.findings or self._summary.report.inconclusive or self._summary.lacked_cuda
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if path := self._config.getoption("gpusync_sarif"):
            path.write_text(to_sarif(self._summary.report), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("gpusync")
        for line in self._summary.lines(names_kernels=self._config.get_verbosity() > 0):
            terminalreporter.line(printable(line))
