"""Keep the reports of a program's launches, and decide after each check whether the program goes on.

Nothing here knows where a launch came from. checker/diversion.py handles Python's launches.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from gpusync.checker.faults import identity
from gpusync.checker.inspection import SubjectInspection
from gpusync.checker.report.report import Report
from gpusync.checker.run import Subject
from gpusync.checker.run.results import SURVIVED, Hang, Run


class StopAt(Enum):
    """What makes a program stop."""

    FINDING = auto()
    """Any finding. An inconclusive launch goes on, unchecked."""
    FAILURE = auto()
    """An inconclusive launch, or a finding that stops threads, which is any but a race or a lane fault."""
    NO_END = auto()
    """A first run that hangs or hits a limit, and so has no results."""


class Verdict(NamedTuple):
    stops: bool
    results: Run | None
    """The run whose results take effect, or None if the checker has no finished run to offer."""
    is_faulty: bool
    """Whether a run had a fault that is not waived, so that launching for real would be unsafe."""


class Checks:
    """Judges each inspection that it is handed, and keeps the reports."""

    def __init__(self, stop_at: StopAt) -> None:
        self.stop_at = stop_at
        self.reports: list[Report] = []
        self.known: set[Hashable] = set()
        """The faults reported so far, and those that they caused."""
        self._known_with_several_warps: set[Hashable] = set()
        self._provisional: set[Hashable] = set()
        """The findings from blocks of one warp, whose fix may be too weak for a larger block."""

    def known_for(self, subject: Subject) -> set[Hashable]:
        """The faults that an inspection need not diagnose again."""
        return set(self._known_with_several_warps if _has_several_warps(subject) else self.known)

    @property
    def report(self) -> Report:
        """The merged report of all the launches so far."""
        return Report.merge(self.reports)

    def judge(self, inspection: SubjectInspection) -> Verdict:
        try:
            report, runs = inspection.report, inspection.exploration.runs
        except KeyboardInterrupt:
            self.reports.append(Report(inspection.findings_so_far(), [], []))
            raise
        has_several_warps = _has_several_warps(inspection.subject)
        self._add(dataclasses.replace(report, outputs=()), has_several_warps)
        shown = [fault for run in runs for fault in run.faults]
        shown += [diagnosis.fault for diagnosis in inspection.second_build.shown]
        faults = [fault for fault in shown if not inspection.is_waived(fault)]
        new = {identity(fault) for fault in faults if not inspection.ignores(fault)}
        self.known |= new
        if has_several_warps:
            self._known_with_several_warps |= new
        first = runs[0]
        has_ended = not first.inconclusive and not any(isinstance(fault, Hang) for fault in first.faults)
        has_failed = any(finding.kind not in SURVIVED for finding in report.findings)
        stops = {
            StopAt.FINDING: bool(report.findings),
            StopAt.FAILURE: has_failed or report.inconclusive,
            StopAt.NO_END: not has_ended,
        }
        return Verdict(stops[self.stop_at], first if has_ended else None, bool(faults))

    def _add(self, report: Report, has_several_warps: bool) -> None:
        """Keep a report. Its findings replace the provisional ones of the same faults."""
        own = {finding.identity for finding in report.findings}
        if not has_several_warps:
            self._provisional |= own
        elif replaced := own & self._provisional:
            self._provisional -= replaced
            for number, earlier in enumerate(self.reports):
                kept = [finding for finding in earlier.findings if finding.identity not in replaced]
                self.reports[number] = dataclasses.replace(earlier, findings=kept)
        self.reports.append(report)


def _has_several_warps(subject: Subject) -> bool:
    return any(task.geometry.threads > subject.rules.lanes for task in subject.kernels)
