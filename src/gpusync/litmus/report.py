"""Report the model's verdict on a test, and any results from a device, as text and as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpusync.litmus.drawing import draw
from gpusync.litmus.model import AXIOMS
from gpusync.litmus.search import Run
from gpusync.litmus.syntax import Outcome
from gpusync.litmus.verdict import Verdict

if TYPE_CHECKING:
    from gpusync.litmus.hardware.runner import Histogram


@dataclass
class Report:
    path: str
    verdict: Verdict
    refutations: list[Run] = field(default_factory=list)
    device: str | None = None
    histogram: Histogram | None = None
    refusal: str | None = None
    """Why the device did not run it."""

    @property
    def forbidden(self) -> int:
        """How many instances on the device gave an outcome that the model forbids."""
        return self.histogram.forbidden(self.verdict) if self.histogram else 0

    def headline(self) -> str:
        answer = {True: "holds", False: "does not hold", None: "is undecided"}[self.verdict.holds]
        failure = f"; FAILURE: {self.forbidden:,} forbidden outcomes on {self.device}" * bool(self.forbidden)
        return f"{self.path}: {self.verdict.test.question} {answer}{failure}"

    def brief(self) -> str:
        return "; ".join(filter(None, [self.headline(), self._run_summary()]))

    def __str__(self) -> str:
        sections = [*self._explanation(), self._races(), self._table(), self._run_summary()]
        return self.headline() + "\n\n" + textwrap.indent("\n\n".join(filter(None, sections)), "  ")

    def _explanation(self) -> Iterator[str]:
        verdict, test = self.verdict, self.verdict.test
        if verdict.witness is not None:
            outcome = test.describe(verdict.witness) or "it"
            yield f"The model allows {outcome}:\n{draw(verdict.allowed[verdict.witness])}"
        elif not verdict.allowed and not verdict.incomplete:
            yield "No execution finishes: some thread always waits for ever."
        elif not self.refutations:
            yield "No execution with that outcome was found, even one that breaks the axioms."
        for run in self.refutations:
            first, *others = run.execution.broken_axioms
            outcome = test.describe(next(filter(test.is_sought, run.outcomes())))
            also = f" (and {', '.join(others)})" if others else ""
            yield f"The {first} axiom{also} forbids {outcome}:\n{AXIOMS[first].__doc__}\n{draw(run)}"
        if verdict.incomplete:
            yield f"There may be other outcomes: {verdict.incomplete}. See --unroll and --limit."

    def _races(self) -> str:
        races = sorted(self.verdict.races)
        return "\n".join(
            f"Data race on {location}: {first} and {second}" for location, first, second in races
        )

    def _outcomes(self) -> list[Outcome]:
        """The allowed ones, those in question, and whatever else the device gave."""
        refuted = (outcome for run in self.refutations for outcome in run.outcomes())
        seen = self.histogram.counts if self.histogram else ()
        return sorted({*self.verdict.allowed, *filter(self.verdict.test.is_sought, refuted), *seen})

    def _model(self, outcome: Outcome) -> str:
        if outcome in self.verdict.allowed:
            return "allowed"
        return "forbidden" if self.verdict.forbids(outcome) else "unknown"

    def _table(self) -> str:
        test, histogram = self.verdict.test, self.histogram
        rows = [[*map(str, test.terms), "model", self.device if histogram and self.device else "", ""]]
        for outcome in self._outcomes():
            count = histogram.counts[outcome] if histogram else 0
            note = "FAILURE" if count and self.verdict.forbids(outcome) else "*" * test.is_sought(outcome)
            rows.append([*map(str, outcome), self._model(outcome), f"{count:,}" if histogram else "", note])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = (
            "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True) if width)
            for row in rows
        )
        return "\n".join(line.rstrip() for line in lines) if len(rows) > 1 else ""

    def _run_summary(self) -> str:
        if not (histogram := self.histogram):
            return f"Not run on {self.device}: {self.refusal}" if self.refusal else ""
        rate = histogram.sought(self.verdict.test) / histogram.seconds
        summary = (
            f"{histogram.instances:,} instances in {histogram.seconds:.2f} s; {rate:,.0f} a second were *."
        )
        if histogram.unfinished:
            summary += f" In {histogram.unfinished:,} more, a thread gave up waiting."
        return summary

    def as_json(self) -> dict[str, Any]:
        verdict, test, histogram = self.verdict, self.verdict.test, self.histogram
        entry: dict[str, Any] = {
            "path": self.path,
            "name": test.name,
            "condition": test.question,
            "holds": verdict.holds,
            "incomplete": verdict.incomplete,
            "outcomes": [
                {
                    "state": dict(zip(map(str, test.terms), outcome, strict=True)),
                    "model": self._model(outcome),
                    "sought": test.is_sought(outcome),
                    **({"count": histogram.counts[outcome]} if histogram else {}),
                }
                for outcome in self._outcomes()
            ],
            "witness": None if verdict.witness is None else _execution(verdict.allowed[verdict.witness]),
            "refutations": [_execution(run) for run in self.refutations],
            "races": [
                {"location": location, "first": first._asdict(), "second": second._asdict()}
                for location, first, second in sorted(verdict.races)
            ],
        }
        if histogram:
            counts = {"instances": histogram.instances, "unfinished": histogram.unfinished}
            entry["run"] = {
                "device": self.device,
                "seconds": histogram.seconds,
                "forbidden": self.forbidden,
                **counts,
            }
        elif self.refusal:
            entry["run"] = {"device": self.device, "refused": self.refusal}
        return entry


def _execution(run: Run) -> dict[str, Any]:
    drawing = draw(run)
    return {
        "broken_axioms": list(run.execution.broken_axioms),
        "events": [row._asdict() for row in drawing.rows],
        "edges": [edge._asdict() for edge in drawing.edges],
    }
