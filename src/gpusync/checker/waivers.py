"""Findings that the user has chosen to accept, each with a reason: in a comment, or in pyproject.toml."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpusync.checker.faults import steps_of
from gpusync.checker.project_file import nearest_project, project_settings
from gpusync.checker.report.findings import KINDS
from gpusync.checker.run import Subject
from gpusync.checker.run.results import Fault, Race
from gpusync.checker.run.world.tasks import KernelTask, Task
from gpusync.checker.source import source_lines
from gpusync.ir.source import CompileError, Span

VERSION = 1

_COMMENT = re.compile(r"(?:#|//|/\*)\s*gpusync:\s*allow\b\s*(?P<kind>\w*)[\s:]*(?P<reason>.*?)\s*(?:\*/.*)?$")
_FIELDS = {"kind": str, "reason": str, "file": str, "line": int, "kernel": str}
_EXAMPLE = 'write kind = "race", reason = "why it is harmless", and a file, a kernel or both'


class WaiverError(CompileError):
    """A waiver that cannot be understood."""


@dataclass(frozen=True)
class Waiver:
    """One entry of `[[tool.gpusync.waivers]]`."""

    root: Path
    kind: str
    reason: str
    file: str = "*"
    line: int = 0
    kernel: str = "*"

    def covers(self, kind: str, kernel: str, span: Span) -> bool:
        path = Path(os.path.abspath(span.file))
        names = [path.as_posix(), Path(os.path.relpath(path, self.root)).as_posix()]
        return (
            kind == self.kind
            and fnmatch.fnmatchcase(kernel, self.kernel)
            and any(fnmatch.fnmatchcase(name, self.file.removeprefix("./")) for name in names)
            and (not self.line or span.line <= self.line <= max(span.line, span.end_line))
        )


class Waivers:
    """The waivers that may apply to one kernel."""

    def __init__(self, kernel: str, file: str) -> None:
        self._kernel = kernel
        projects = {nearest_project(start) for start in (Path.cwd(), Path(os.path.abspath(file)).parent)}
        self._listed = [waiver for path in sorted(filter(None, projects)) for waiver in _listed_in(path)]

    def reason(self, kind: str, spans: Iterable[Span]) -> str:
        """The reason for accepting a fault at these spans, or an empty string if no waiver covers it.

        A waiver on a call also covers the code that is called.
        """
        frames = [frame for span in spans for frame in span.stack()]
        reasons = [reason for frame in frames for named, reason in _comments(frame) if named == kind]
        for waiver in self._listed:
            if any(waiver.covers(kind, self._kernel, frame) for frame in frames):
                reasons.append(waiver.reason)
        return next(iter(reasons), "")


class FaultWaivers:
    """The waivers that may apply to the faults of one subject."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._waivers = functools.cache(Waivers)
        self._reasons: dict[Hashable, str] = {}

    def reason(self, fault: Fault) -> str:
        """A race between tasks may also be waived on a line that issues one of them."""
        steps = steps_of(fault)
        tasks = [self._subject.tasks[step.thread.task] for step in steps]
        spans = [step.site.span for step in steps]
        if isinstance(fault, Race) and fault.is_between_tasks:
            spans += filter(None, (task.origin.span for task in tasks if task.origin))
        key = fault.kind, *spans, *(task.name for task in tasks)
        if key not in self._reasons:
            reasons = (self._of(task, spans[0]).reason(fault.kind, spans) for task in tasks)
            self._reasons[key] = next(filter(None, reasons), "")
        return self._reasons[key]

    def _of(self, task: Task, span: Span) -> Waivers:
        return self._waivers(
            task.name, (task.program.kernel.span if isinstance(task, KernelTask) else span).file
        )


def _comments(span: Span) -> Iterator[tuple[str, str]]:
    """The kind and the reason of each waiver comment on the span's lines."""
    lines = source_lines(span.file)[span.line - 1 : max(span.line, span.end_line)]
    for number, line in enumerate(lines, span.line):
        if comment := _COMMENT.search(line):
            at = Span(span.file, number)
            if comment["kind"] not in KINDS:
                fix = f"after `gpusync: allow`, write one of {', '.join(KINDS)}"
                raise WaiverError("this waiver names no kind of finding", at=at, fix=fix)
            if not re.search(r"\w", comment["reason"]):
                fix = f"write `gpusync: allow {comment['kind']}: why it is harmless`"
                raise WaiverError("this waiver gives no reason", at=at, fix=fix)
            yield comment["kind"], comment["reason"]


def _listed_in(path: Path) -> list[Waiver]:
    settings = project_settings(path)
    version = settings.get("waivers-version", 1)
    if version not in range(1, VERSION + 1):
        raise WaiverError(f"{path}: waivers-version is {version!r}", fix="upgrade gpusync to read it")
    entries = settings.get("waivers", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise WaiverError(f"{path}: waivers must be a list", fix="head each with [[tool.gpusync.waivers]]")
    for number, entry in enumerate(entries, 1):
        if problem := _problem(entry):
            raise WaiverError(f"{path}: waiver {number} {problem}", fix=_EXAMPLE)
    return [Waiver(path.parent, **entry) for entry in entries]


def _problem(entry: dict[str, Any]) -> str:
    """What is wrong with a listed waiver, or an empty string if it is valid."""
    for name, value in entry.items():
        if name not in _FIELDS:
            return f"has the unknown key {name!r}"
        if type(value) is not _FIELDS[name]:
            return f"needs {'a number' if name == 'line' else 'text'} for {name}, not {value!r}"
    if entry.get("kind") not in KINDS:
        return f"needs a kind, one of {', '.join(KINDS)}"
    if not entry.get("reason", "").strip():
        return "gives no reason"
    if "file" not in entry and ("kernel" not in entry or "line" in entry):
        return "names no file"
    return ""
