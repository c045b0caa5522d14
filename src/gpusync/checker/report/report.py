"""What a check found and how far it looked, for one launch or many, and the JSON that saves it."""

from __future__ import annotations

import dataclasses
import json
import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gpusync.checker.report.findings import Finding, paragraph
from gpusync.checker.report.styled import Line, Shown, Style, count
from gpusync.checker.source import Location

FORMAT = "gpusync-report"
VERSION = 1
"""The version rises only when a field changes its meaning, since readers ignore unknown fields."""


@dataclass(frozen=True)
class Reliance:
    """A convention without which a launch would have a finding."""

    name: str
    allows: str
    at: Location
    """The first access that needs it."""

    def __str__(self) -> str:
        return f"{self.at} relies on the convention `{self.name}`: {self.allows}"


@dataclass(frozen=True)
class Explored:
    """How thoroughly one launch was checked."""

    kernel: str
    target: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    runs: int
    stale_runs: int = 0
    """The number of runs in which atomic loads could return old values."""
    seed: int = 0
    exhaustive: bool = False
    """Whether one run covers every schedule, as with only block barriers and masked warp operations."""
    blocks_needed: int = 1
    """How many blocks had to run at once for the kernel to end."""
    unreached: tuple[Location, ...] = ()
    """The synchronization operations that never ran on these inputs."""
    limit: str = ""
    """Why a run could not finish, if one could not."""
    notes: tuple[str, ...] = ()
    strict: bool = False
    conventions: tuple[Reliance, ...] = ()
    """What the launch relies on beyond the PTX ISA. A strict check makes findings of these."""
    launches: int = 1
    """How many checked launches of the kernel this stands for."""

    def lines(self, repeats: int) -> Iterator[Line]:
        runs = count(self.runs, "run")
        if self.exhaustive:
            runs += ", which stands for every schedule"
        elif self.stale_runs:
            runs += f" ({self.stale_runs} with stale loads)"
        launch = f"{self.kernel}[{_size(self.grid)}, {_size(self.block)}]"
        again = f", in each of {repeats} launches" if repeats > 1 else ""
        facts = [f"{launch} on {self.target}{', strict' * self.strict}, seed {self.seed}: {runs}{again}"]
        if self.limit:
            facts.append(f"{self.kernel} did not finish: {self.limit}")
        if self.blocks_needed > 1:
            facts.append(f"it ends only if {self.blocks_needed:,} blocks can run at once")
        for fact in (*facts, *self.notes, *map(str, self.conventions)):
            yield from paragraph("  = ", Style.FRAME, fact)
        for at in self.unreached:
            yield [
                (Style.FRAME, "  = "),
                (Style.LINK, "never ran"),
                (Style.PLAIN, f": {at}: {at.text.strip()}"),
            ]


def _size(size: tuple[int, ...]) -> str:
    while len(size) > 1 and size[-1] == 1:
        size = size[:-1]
    return str(size[0] if len(size) == 1 else size)


@dataclass(frozen=True, repr=False)
class Report(Shown):
    """The result of a check. Print it, or leave it at the end of a notebook cell."""

    findings: list[Finding]
    waived: list[Finding]
    launches: list[Explored]
    outputs: tuple[Any, ...] = field(default=(), compare=False)
    """The arguments after the first run, with arrays as NumPy copies. They are not saved."""
    limit: str = ""
    """Why the check as a whole is unfinished, such as a program that failed between its launches."""
    notes: tuple[str, ...] = ()

    @property
    def inconclusive(self) -> bool:
        """Whether a run hit a limit, or an instruction that is not modelled."""
        return bool(self.limit) or any(launch.limit for launch in self.launches)

    @property
    def conventions(self) -> list[Reliance]:
        """Each convention that any launch relies on, once."""
        return list(
            {each.name: each for launch in self.launches[::-1] for each in launch.conventions}.values()
        )

    @property
    def ok(self) -> bool:
        return not self.findings and not self.inconclusive

    def __bool__(self) -> bool:
        """True only for a clean report, so that `assert gs.check(...)` fails for any other."""
        return self.ok

    def __repr__(self) -> str:
        return str(self)

    def lines(self) -> list[Line]:
        lines: list[Line] = []
        for finding in (*self.findings, *self.waived):
            lines += [*finding.lines(), []]
        if self.findings:
            verdict = [(Style.FAULT, "failed"), (Style.STRONG, f": {count(len(self.findings), 'finding')}")]
        elif self.inconclusive:
            verdict = [
                (Style.LINK, "inconclusive"),
                (Style.STRONG, ": no finding, but the check is incomplete"),
            ]
        else:
            verdict = [(Style.GOOD, "clean"), (Style.STRONG, ": no finding on these inputs")]
        lines.append([*verdict, (Style.STRONG, f", {len(self.waived)} waived" if self.waived else "")])
        if self.limit:
            lines += paragraph("  = ", Style.FRAME, self.limit)
        for launch, repeats in Counter(self.launches).items():
            lines += launch.lines(repeats)
        for note in self.notes:
            lines += paragraph("  = ", Style.FRAME, note)
        return lines

    @classmethod
    def unfinished(cls, limit: str) -> Report:
        """A report of no launch, which says only why the check did not finish."""
        return cls([], [], [], limit=limit)

    @classmethod
    def merge(cls, reports: Iterable[Report]) -> Report:
        """One report for several launches, in which a fault that they share is one finding."""
        parts = list(reports)
        return cls(
            _distinct(finding for report in parts for finding in report.findings),
            _distinct(finding for report in parts for finding in report.waived),
            [launch for report in parts for launch in report.launches],
            limit="; ".join(dict.fromkeys(report.limit for report in parts if report.limit)),
            notes=tuple(dict.fromkeys(note for report in parts for note in report.notes)),
        )

    def to_json(self) -> str:
        document = {"format": FORMAT, "version": VERSION, "ok": self.ok, "inconclusive": self.inconclusive}
        for name in ("findings", "waived", "launches"):
            document[name] = [dataclasses.asdict(item) for item in getattr(self, name)]
        return json.dumps({**document, "limit": self.limit, "notes": self.notes}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        """Open what `to_json` or `--json` wrote, in this release or an earlier one."""
        try:
            document = json.loads(text)
        except ValueError as error:
            raise ValueError(f"not a saved report: {error}") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'not a saved report: it lacks "format": "{FORMAT}"')
        if document.get("version") not in range(1, VERSION + 1):
            raise ValueError(
                f"this report has version {document.get('version')!r}; upgrade gpusync to open it"
            )
        try:
            report: Report = _restore(cls, document)
        except TypeError as error:
            raise ValueError(f"this saved report is damaged: {error}") from None
        return report


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    first: dict[object, Finding] = {}
    for finding in findings:
        first.setdefault(finding.identity, finding)
    return list(first.values())


def _restore(type_: Any, saved: Any) -> Any:
    """Build a value of this type from its JSON. Raises TypeError if the JSON does not fit the type."""
    if dataclasses.is_dataclass(type_) and isinstance(type_, type) and isinstance(saved, dict):
        fields = typing.get_type_hints(type_).items()
        return type_(**{name: _restore(each, saved[name]) for name, each in fields if name in saved})
    if typing.get_origin(type_) in (tuple, list) and isinstance(saved, list):
        return typing.get_origin(type_)(_restore(typing.get_args(type_)[0], item) for item in saved)
    if type(saved) is not type_:
        raise TypeError(f"{saved!r} is not {getattr(type_, '__name__', type_)}")
    return saved


class CheckError(AssertionError):
    """Raised when a launch that must be clean is faulty or inconclusive. `report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        verdict = "has a synchronization fault" if self.report.findings else "could not be checked to its end"
        return f"the kernel {verdict}\n\n{self.report}"
