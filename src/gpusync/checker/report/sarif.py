"""A report as SARIF 2.1.0, which code review tools and editors show beside the source."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpusync import __version__
from gpusync.checker.patches import Change
from gpusync.checker.report.findings import KINDS, Finding
from gpusync.checker.report.report import Report
from gpusync.checker.source import Location, display_path

Json = dict[str, Any]


def to_sarif(report: Report) -> str:
    rules = [{"id": kind, "shortDescription": {"text": meaning}} for kind, meaning in KINDS.items()]
    unfinished = [f"{each.kernel} did not finish: {each.limit}" for each in report.launches if each.limit]
    limits = [{"level": "error", "message": _message(text)} for text in (report.limit, *unfinished) if text]
    conventions = [
        {
            "level": "note",
            "message": _message(str(each)),
            "locations": [_location(each.at)],
            "properties": {"convention": each.name},
        }
        for each in report.conventions
    ]
    driver = {"name": "gpusync", "version": __version__, "rules": rules}
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not limits, "toolExecutionNotifications": [*limits, *conventions]}
        ],
        "results": [_result(finding) for finding in (*report.findings, *report.waived)],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: Finding) -> Json:
    advice = [f"{'Fix' if finding.verified else 'Hint'}: {finding.fix}"] if finding.fix else []
    advice += [finding.caveat] if finding.caveat else []
    places = [_location(location) for location in finding.locations]
    # The fingerprint uses the lines' text, because edits elsewhere in the file change their numbers.
    lines = sorted(at.text.strip() for at in finding.locations if at.role == "fault")
    fingerprint = hashlib.sha256(ascii((finding.kind, finding.kernel, lines)).encode()).hexdigest()
    result: Json = {
        "ruleId": finding.kind,
        "level": "error",
        "message": _message("\n".join([finding.message, *finding.notes, *advice])),
        "locations": places[:1],
        "relatedLocations": [{"id": number, **place} for number, place in enumerate(places[1:], 1)],
        "partialFingerprints": {"gpusync/v1": fingerprint},
    }
    if finding.waiver:
        result["suppressions"] = [{"kind": "external", "justification": finding.waiver}]
    if finding.verified and finding.changes:
        edits = [
            {
                "artifactLocation": _artifact(file),
                "replacements": [_replacement(change) for change in finding.changes if change.file == file],
            }
            for file in dict.fromkeys(change.file for change in finding.changes)
        ]
        result["fixes"] = [{"description": _message(finding.fix), "artifactChanges": edits}]
    return result


def _message(text: str) -> Json:
    """SARIF reads brackets as links, as in `x[0](1)`, so those that could start one are escaped."""
    return {"text": text.replace("](", "\\](")}


def _location(location: Location) -> Json:
    physical: Json = {"artifactLocation": _artifact(location.file)}
    if location.line > 0:
        region = _region(location.line, location.start, location.line, location.end)
        physical["region"] = {**region, "snippet": {"text": location.text[location.start : location.end]}}
    return {"physicalLocation": physical, "message": _message(location.label)}


def _replacement(change: Change) -> Json:
    region = _region(change.line, change.column, change.end_line, change.end_column)
    return {"deletedRegion": region, "insertedContent": {"text": change.text}}


def _region(line: int, column: int, end_line: int, end_column: int) -> Json:
    return {"startLine": line, "startColumn": column + 1, "endLine": end_line, "endColumn": end_column + 1}


def _artifact(file: str) -> Json:
    path = Path(display_path(file))
    return {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")}
