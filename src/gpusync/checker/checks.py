"""Keep the reports of a program's launches, and decide after each check whether the program goes on.

Nothing here knows where a launch came from. checker/diversion.py handles Python's launches.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from gpusync.checker.faults import identity
from gpusync.checker.inspection import SubjectInspection
from gpusync.checker.report.report import Report
from gpusync.checker.run import Subject
from gpusync.checker.run.results import SURVIVED, Hang, Run
from gpusync.ir.types import Scope

_Spread = frozenset[Scope]
"""Whether a launch has several warps in a block, and several blocks. Without them its fix may be too weak."""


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
        self._known_by_spread: defaultdict[_Spread, set[Hashable]] = defaultdict(set)
        self._spreads: dict[Hashable, _Spread] = {}
        """For each finding, the spread of the launch for which its fix was found."""

    def known_for(self, subject: Subject) -> set[Hashable]:
        """The faults that an inspection need not diagnose again."""
        own = _spread(subject)
        return set().union(*(known for spread, known in self._known_by_spread.items() if spread >= own))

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
        spread = _spread(inspection.subject)
        self._add(dataclasses.replace(report, outputs=()), spread)
        shown = [fault for run in runs for fault in run.faults]
        shown += [diagnosis.fault for diagnosis in inspection.second_build.shown]
        faults = [fault for fault in shown if not inspection.is_waived(fault)]
        new = {identity(fault) for fault in faults if not inspection.ignores(fault)}
        self.known |= new
        self._known_by_spread[spread] |= new
        first = runs[0]
        has_ended = not first.inconclusive and not any(isinstance(fault, Hang) for fault in first.faults)
        has_failed = any(finding.kind not in SURVIVED for finding in report.findings)
        stops = {
            StopAt.FINDING: bool(report.findings),
            StopAt.FAILURE: has_failed or report.inconclusive,
            StopAt.NO_END: not has_ended,
        }
        return Verdict(stops[self.stop_at], first if has_ended else None, bool(faults))

    def _add(self, report: Report, spread: _Spread) -> None:
        """Keep a report. Its findings replace those of the same faults from launches of a smaller spread."""
        own = {finding.identity for finding in report.findings}
        widened = {key for key in own if self._spreads.setdefault(key, spread) < spread}
        self._spreads |= dict.fromkeys(widened, spread)
        for number, earlier in enumerate(self.reports if widened else ()):
            kept = [finding for finding in earlier.findings if finding.identity not in widened]
            self.reports[number] = dataclasses.replace(earlier, findings=kept)
        self.reports.append(report)


def _spread(subject: Subject) -> _Spread:
    geometries = [task.geometry for task in subject.kernels]
    has_several = {
        Scope.WARP: any(each.threads > subject.rules.lanes for each in geometries),
        Scope.BLOCK: any(each.blocks > 1 for each in geometries),
    }
    return frozenset(scope for scope in has_several if has_several[scope])
