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
        """The faults reported so far, and those that they caused.

        An inspection that is given these ignores them.
        """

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
        self.reports.append(dataclasses.replace(report, outputs=()))
        shown = [fault for run in runs for fault in run.faults]
        shown += [diagnosis.fault for diagnosis in inspection.second_build.shown]
        faults = [fault for fault in shown if not inspection.is_waived(fault)]
        self.known.update(identity(fault) for fault in faults if not inspection.ignores(fault))
        first = runs[0]
        has_ended = not first.inconclusive and not any(isinstance(fault, Hang) for fault in first.faults)
        has_failed = any(finding.kind not in SURVIVED for finding in report.findings)
        stops = {
            StopAt.FINDING: bool(report.findings),
            StopAt.FAILURE: has_failed or report.inconclusive,
            StopAt.NO_END: not has_ended,
        }
        return Verdict(stops[self.stop_at], first if has_ended else None, bool(faults))
