"""A report as SARIF 2.1.0, which code review tools and editors show beside the source.

It keeps to what GitHub's "SARIF support for code scanning" asks for. Sections are those of the standard.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpusync import __version__
from gpusync.checker.patches import Change
from gpusync.checker.report.findings import KINDS, Finding
from gpusync.checker.report.line_hashes import line_hash
from gpusync.checker.report.report import Report
from gpusync.checker.source import Location, display_path

Json = dict[str, Any]

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_REMEDIES = {
    "race": "Order the accesses with a barrier, or with a release and an acquire whose scope has both.",
    "lane": "Give the operation a mask of just the lanes that reach it, and have all of those reach it.",
    "barrier": "Have every thread that a barrier counts reach that barrier, in the same round of a loop.",
    "hang": "Write the awaited value on every path, from a thread that can run while the others wait.",
    "uninitialised": "Write the memory on every path before it is read.",
    "bounds": "Check the index, the size and the alignment, and that the memory is still allocated.",
    "assert": "If the assertion is right, add the order or the fence that it relies on.",
}
_WHOLE_PROJECT = Location(".", 0, 0, 0, "")
"""GitHub needs a location for each result, and a program that was built without its lines gives none."""


def to_sarif(report: Report) -> str:
    unfinished = [f"{each.kernel} did not finish: {each.limit}" for each in report.launches if each.limit]
    limits = [{"level": "error", "message": _message(text)} for text in (report.limit, *unfinished) if text]
    notes = [_note(str(each), each.at, convention=each.name) for each in report.conventions]
    # GitHub ignores `suppressions`, so a waived finding among the results would be an open alert.
    notes += [
        _note(f"waived {each.kind}: {each.message}\n{each.waiver}", _primary(each), waiver=each.waiver)
        for each in report.waived
    ]
    results = [_result(finding) for finding in report.findings]
    _tell_apart(results)
    run = {
        "tool": {"driver": {"name": "gpusync", "version": __version__, "rules": list(map(_rule, KINDS))}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": not limits, "toolExecutionNotifications": [*limits, *notes]}],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(kind: str) -> Json:
    evidence = "The GPU's memory model allows this execution, even if no test on hardware has shown it."
    waiver = f"To accept a finding, give its line the comment `gpusync: allow {kind}: your reason`."
    advice = f"{_REMEDIES[kind]} A fix that a result names has been re-run by the checker.\n\n{waiver}"
    return {
        "id": kind,
        "shortDescription": {"text": KINDS[kind]},
        "fullDescription": {"text": f"{KINDS[kind]} {evidence}"},
        "help": {"text": advice, "markdown": advice},
        "defaultConfiguration": {"level": "error"},
    }


def _note(text: str, at: Location, **properties: str) -> Json:
    return {
        "level": "note",
        "message": _message(text),
        "locations": [_location(at)],
        "properties": properties,
    }


def _primary(finding: Finding) -> Location:
    return next(iter(finding.locations), _WHOLE_PROJECT)


def _result(finding: Finding) -> Json:
    advice = [f"{'Fix' if finding.verified else 'Hint'}: {finding.fix}"] if finding.fix else []
    advice += [finding.caveat] if finding.caveat else []
    related = dict(enumerate(finding.locations[1:], 1))
    # GitHub shows a related location only if the message links to it.
    links = [_link(at, number) for number, at in related.items()]
    paragraphs = [_plain(finding.message), *links, *map(_plain, (*finding.notes, *advice))]
    # This fingerprint uses the lines' text, because edits elsewhere in the file change their numbers.
    lines = sorted(at.text.strip() for at in finding.locations if at.role == "fault")
    fingerprint = hashlib.sha256(ascii((finding.kind, finding.kernel, lines)).encode()).hexdigest()
    primary = _primary(finding)
    result: Json = {
        "ruleId": finding.kind,
        "level": "error",
        "message": {"text": "\n".join(paragraphs)},
        "locations": [_location(primary)],
        "relatedLocations": [{"id": number, **_location(at)} for number, at in related.items()],
        "partialFingerprints": {"primaryLocationLineHash": line_hash(primary), "gpusync/v1": fingerprint},
    }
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


def _tell_apart(results: list[Json]) -> None:
    """Number the findings of one kind on one line, which GitHub would otherwise merge into one alert."""
    seen: Counter[tuple[str, ...]] = Counter()
    for result in results:
        prints = result["partialFingerprints"]
        file = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        alert = result["ruleId"], file, prints["primaryLocationLineHash"]
        seen[alert] += 1
        if seen[alert] > 1:
            prints["primaryLocationLineHash"] += f":{seen[alert]}"


def _message(text: str) -> Json:
    return {"text": _plain(text)}


def _plain(text: str) -> str:
    """Escape what SARIF would read as a link, as in `x[0](1)` (3.11.6)."""
    return re.sub(r"(\\*)\]\(", r"\1\1\\](", _without_placeholders(text))


def _link(at: Location, number: int) -> str:
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", f"{at}: {at.label}" if at.label else str(at))
    return f"[{_without_placeholders(text)}]({number})"


def _without_placeholders(text: str) -> str:
    """Braces are doubled, since `{0}` would stand for an argument (3.11.5)."""
    return re.sub("[{}]", r"\g<0>\g<0>", text)


def _location(location: Location) -> Json:
    physical: Json = {"artifactLocation": _artifact(location.file)}
    if location.line > 0:
        region = _region(location.line, location.start, location.line, location.end)
        physical["region"] = {**region, "snippet": {"text": location.text[location.start : location.end]}}
    return {"physicalLocation": physical} | ({"message": _message(location.label)} if location.label else {})


def _replacement(change: Change) -> Json:
    region = _region(change.line, change.column, change.end_line, change.end_column)
    return {"deletedRegion": region, "insertedContent": {"text": change.text}}


def _region(line: int, column: int, end_line: int, end_column: int) -> Json:
    return {"startLine": line, "startColumn": column + 1, "endLine": end_line, "endColumn": end_column + 1}


def _artifact(file: str) -> Json:
    path = Path(display_path(file))
    return {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")}
