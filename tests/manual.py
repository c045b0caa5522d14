"""Reads the pages of the manual: their fenced blocks, their prose and their headings."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^(?: *<!-- (.*) -->\n+)? *```(\w*)\n((?s:.*?))^ *```", re.MULTILINE)
_FILE_NAME = re.compile(r"(?://|#) ([\w./-]+\.\w+)\n")


@dataclass(frozen=True)
class Block:
    kind: str
    text: str
    line: int
    mark: str | None
    """The text of the HTML comment before the block."""

    @property
    def file_name(self):
        """A block is a file if its first line is a comment that holds only a name."""
        found = _FILE_NAME.match(self.text)
        return found and found[1]


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(found[2], textwrap.dedent(found[3]), text.count("\n", 0, found.start(3)), found[1])
        for found in _FENCE.finditer(text)
    ]


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]*)`", prose(page))]


def links(page):
    """The targets of the links that stay within the repository."""
    return re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    """The names that GitHub gives to the headings. It numbers those that repeat."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{seen}" if (seen := names[:i].count(name)) else name for i, name in enumerate(names)}
