"""A finding's words, before its sites become locations in the source."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpusync.checker.run.sites import Site

Mark = tuple[Site, str]


@dataclass
class Draft:
    message: str
    marks: list[Mark]
    hint: str = ""
    notes: list[str] = field(default_factory=list)
    links: list[Mark] = field(default_factory=list)


def one(noun: str) -> str:
    return f"{'an' if noun[0] in 'au' else 'a'} {noun}"
