"""Check every launch of a pytest suite, its fixtures' too, and sum up at the end."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.inspection import DEFAULT_TARGET, Settings
from gpusync.checker.report.report import CheckError, Report
from gpusync.checker.report.sarif import to_sarif
from gpusync.checker.report.styled import count, printable
from gpusync.supervision.supervision import Supervision, forbid_later_launches

_REPORT = pytest.StashKey[Report]()
_UNCHECKED = "gpusync_unchecked"


class SuiteChecks:
    """Each phase of a test carries its report as JSON, which is how it comes back from an xdist worker."""

    def __init__(self, config: pytest.Config, options: Namespace) -> None:
        self._config, target = config, options.gpusync_target
        settings = Settings(
            target or DEFAULT_TARGET, seed=options.gpusync_seed, is_strict=options.gpusync_strict
        )
        self._supervision = Supervision(Checks(StopAt.FINDING), settings, follow_device=target is None)
        config.add_cleanup(self._supervision.close)
        self._in_tests: list[Report] = []
        self._outside_tests: list[Report] = []
        """Those of launches that no test answers for: during collection, between tests, or after the last."""

    def _take_report(self) -> Report:
        """Of the launches since the last call. Other threads may be adding theirs meanwhile."""
        reports = self._supervision.checks.reports
        return Report.merge([reports.pop(0) for _ in range(len(reports))])

    @property
    def _report(self) -> Report:
        return Report.merge([*self._in_tests, *self._outside_tests])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if not item.get_closest_marker(_UNCHECKED):
            return (yield)
        with self._supervision.paused():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        if item.get_closest_marker(_UNCHECKED):
            return (yield)
        self._supervision.collect()
        if self._supervision.checks.reports:
            self._outside_tests.append(self._take_report())
        try:
            with self._supervision.stretch():
                result = yield
        finally:
            report = item.stash[_REPORT] = self._take_report()
        # The test may have swallowed the error, and a launch in another thread or process raises none here.
        if not report.ok:
            raise CheckError(report)
        return result

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        outcome = yield
        if _REPORT in item.stash:
            outcome.gpusync_report = item.stash[_REPORT].to_json()
            del item.stash[_REPORT]
        return outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if saved := getattr(report, "gpusync_report", None):
            self._in_tests.append(Report.from_json(saved))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if saved := getattr(node, "workeroutput", {}).get("gpusync_report"):
            self._outside_tests.append(Report.from_json(saved))
        else:
            self._outside_tests.append(Report([], [], [], limit="a worker died before its last report"))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # Libraries keep idle workers until Python exits, so a process that is left is no failure.
        is_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        left = "" if is_interrupted else self._supervision.wait()
        # A program that calls `pytest.main` may go on to launch kernels of its own.
        if hasattr(self._config, "workerinput") or "pytest" in Path(sys.argv[0]).parts[-2:]:
            forbid_later_launches()
        self._supervision.close()
        self._outside_tests += [self._take_report(), Report([], [], [], notes=(left,) if left else ())]
        outside = Report.merge(self._outside_tests)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["gpusync_report"] = outside.to_json()
            return
        if session.exitstatus == pytest.ExitCode.OK and (outside.findings or self._report.inconclusive):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if path := self._config.getoption("gpusync_sarif"):
            path.write_text(to_sarif(self._report), encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        report, outside = self._report, Report.merge(self._outside_tests)
        unfinished = [
            f"{launch.kernel}: inconclusive: {launch.limit}" for launch in report.launches if launch.limit
        ]
        unfinished += [f"inconclusive: {report.limit}"] * bool(report.limit)
        lines = []
        for finding in (*report.findings, *report.waived):
            waived = f" (waived: {finding.waiver})" if finding.waiver else ""
            lines.append(f"{finding.locations[0]}: {finding.kind}: {finding.message}{waived}")
        lines += [*dict.fromkeys(unfinished), *outside.notes, *map(str, report.conventions)]
        if not outside.ok:
            lines += ["the run fails for what was launched outside any test:", *str(outside).splitlines()]
        if report.inconclusive:
            lines.append(f"the run fails, since not all was checked; `{_UNCHECKED}` leaves a test out")
        elif not report.launches:
            lines.append("no kernel was launched, so nothing was checked")
        checked = sum(each.launches for each in report.launches)
        lines.append(
            f"launches checked: {checked:,}; {count(len(report.findings), 'finding')}, "
            f"{len(report.waived)} waived, {len(unfinished)} inconclusive"
        )
        terminalreporter.section("gpusync")
        for line in lines:
            terminalreporter.line(printable(line))
