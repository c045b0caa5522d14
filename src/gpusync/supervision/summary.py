"""Sum up what was checked in a pytest run, and what was not."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from enum import IntEnum

import pytest

from gpusync.checker.report.findings import Finding
from gpusync.checker.report.report import Report
from gpusync.checker.report.styled import count
from gpusync.programs.python.libraries import TORCH_LACKS_CUDA

UNCHECKED = "gpusync_unchecked"


class _Verdict(IntEnum):
    """A test's verdict is the highest that holds for any of its phases."""

    IDLE = 0
    SKIPPED = 1
    CLEAN = 2
    FAILED = 3
    LEFT_OUT = 4
    INCONCLUSIVE = 5
    FAULTY = 6


_WORDS = {
    _Verdict.CLEAN: "clean",
    _Verdict.FAULTY: "with findings",
    _Verdict.INCONCLUSIVE: "inconclusive",
    _Verdict.FAILED: "failed by themselves",
    _Verdict.IDLE: "launched no kernel",
    _Verdict.SKIPPED: "skipped",
    _Verdict.LEFT_OUT: "left out",
}


def headline(finding: Finding) -> str:
    where = finding.locations[0] if finding.locations else finding.kernel
    return f"{where}: {finding.kind}: {finding.message}"


def _limits(report: Report) -> list[str]:
    limits = [f"{launch.kernel}: inconclusive: {launch.limit}" for launch in report.launches if launch.limit]
    limits += [f"inconclusive: {report.limit}"] * bool(report.limit)
    return [limit.partition("\n")[0] for limit in limits]  # The test's own failure has the rest.


class Summary:
    def __init__(self) -> None:
        self.outside_tests: list[Report] = []
        """The reports on launches in no test: during collection, between tests, or after the last."""
        self._in_tests: list[Report] = []
        self._verdicts: dict[str, _Verdict] = {}
        self._tests: defaultdict[Hashable, set[str]] = defaultdict(set)
        """For each fault and each reason for being inconclusive, the tests that met it."""

    @property
    def report(self) -> Report:
        return Report.merge([*self._in_tests, *self.outside_tests])

    @property
    def lacked_cuda(self) -> bool:
        """Whether the tests launched nothing under a torch without CUDA, with which GPU tests all skip."""
        report = self.report
        return bool(self._verdicts) and not report.launches and TORCH_LACKS_CUDA in report.notes

    def add(self, phase: pytest.TestReport, report: Report | None) -> None:
        if report is not None:
            self._in_tests.append(report)
        report = Report([], [], []) if report is None else report
        for met in (*(finding.identity for finding in report.findings), *_limits(report)):
            self._tests[met].add(phase.nodeid)
        holding = {
            _Verdict.SKIPPED: phase.skipped,
            _Verdict.CLEAN: bool(report.launches),
            _Verdict.FAILED: phase.failed,
            _Verdict.LEFT_OUT: UNCHECKED in phase.keywords,
            _Verdict.INCONCLUSIVE: report.inconclusive,
            _Verdict.FAULTY: bool(report.findings),
        }
        so_far = self._verdicts.get(phase.nodeid, _Verdict.IDLE)
        self._verdicts[phase.nodeid] = max([so_far, *(each for each, holds in holding.items() if holds)])

    def _how_often(self, met: Hashable) -> str:
        return f" (in {len(self._tests[met]):,} tests)" if len(self._tests[met]) > 1 else ""

    def lines(self, names_kernels: bool) -> Iterator[str]:
        report, outside = self.report, Report.merge(self.outside_tests)
        checked: Counter[str] = Counter()
        for launch in report.launches:
            checked[launch.kernel] += launch.launches
        if names_kernels:
            yield from (f"{kernel}: launches checked: {times:,}" for kernel, times in sorted(checked.items()))
        yield from (headline(each) + self._how_often(each.identity) for each in report.findings)
        yield from (f"{headline(each)} (waived: {each.waiver})" for each in report.waived)
        limits = [limit for each in (*self._in_tests, *self.outside_tests) for limit in _limits(each)]
        yield from (limit + self._how_often(limit) for limit in dict.fromkeys(limits))
        yield from (*outside.notes, *map(str, report.conventions))
        if not outside.ok:
            yield "the run fails for what was launched outside any test:"
            yield from str(outside).splitlines()
        if report.inconclusive:
            yield f"the run fails, since not all was checked; `{UNCHECKED}` leaves a test out"
        elif self.lacked_cuda:
            yield "the run fails, since no kernel was launched and torch is not a CUDA build"
        elif not report.launches:
            yield "no kernel was launched, so nothing was checked"
        if verdicts := Counter(self._verdicts.values()):
            yield "tests: " + ", ".join(
                f"{verdicts[each]:,} {_WORDS[each]}" for each in _WORDS if verdicts[each]
            )
        yield (
            f"launches checked: {checked.total():,}; {count(len(report.findings), 'finding')}, "
            f"{len(report.waived)} waived, {len(limits)} inconclusive"
        )
