"""One C++ file as a tree-sitter syntax tree, with the way back from its nodes to lines and text."""

from __future__ import annotations

import bisect
import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gpusync.cache import kept
from gpusync.ir.source import extension
from gpusync.loading.cpp.masking import closing_parenthesis, mask

if TYPE_CHECKING:
    from tree_sitter import Node

T = TypeVar("T")
FUNCTIONS = ("function_definition", "lambda_expression")
_PARENTHESIZED = ("argument_list", "gnu_asm_expression", "condition_clause", "parenthesized_expression")


class CppSource:
    """Offsets count characters of `text`, and lines count from 1. Parts of the tree may be in error."""

    def __init__(self, text: str, shown: int = -1) -> None:
        # Imported here, so that programs which read no C++ do not pay for it at start-up.
        import tree_sitter
        import tree_sitter_cuda

        self.text = text
        self.code, self.skeleton, self.comments, self.directives, self._hidden_arms = mask(text, shown)
        self._line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
        # With one byte for each character, the tree's byte offsets are offsets in `text`.
        one_byte_each = re.sub(r"[^\x01-\x7f]", "_", self.skeleton).encode()
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
        self.root = parser.parse(one_byte_each).root_node

    def showing(self, line: int) -> CppSource:
        """This source; or, if the line is in a hidden arm of a conditional, one that has that arm instead."""
        start = self.extent_of_line(line).start
        return parse(self.text, start) if any(start in arm for arm in self._hidden_arms) else self

    @functools.cached_property
    def macros(self) -> dict[str, list[str]]:
        """What follows the name in each `#define` of this file."""
        found = defaultdict(list)
        for directive in self.directives:
            if definition := re.fullmatch(r"#\s*define\s+(\w+)(.*)", directive.text, re.DOTALL):
                found[definition[1]].append(definition[2].strip())
        return dict(found)

    def line_of(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    def position(self, offset: int) -> tuple[int, int]:
        """The line, and the column from 0."""
        line = self.line_of(offset)
        return line, offset - self._line_starts[line - 1]

    def extent_of_line(self, line: int) -> range:
        """Its offsets, without the newline. Empty for a line that the file lacks."""
        starts = self._line_starts
        if not 0 < line <= len(starts):
            return range(0)
        return range(starts[line - 1], starts[line] - 1 if line < len(starts) else len(self.text))

    def start_of(self, node: Node) -> int:
        """Where a declaration or statement starts, counting the attributes and macros masked before it."""
        start = position = node.start_byte
        while position and self.skeleton[position - 1].isspace():
            position -= 1
            if not self.code[position].isspace():
                start = position
        return start

    def lines_of(self, node: Node) -> tuple[int, int]:
        """The first and last lines of a declaration or statement."""
        return self.line_of(self.start_of(node)), self.line_of(node.end_byte - 1)

    def has_own_lines(self, node: Node) -> bool:
        """Whether a new line just above a statement, or just below it, would run exactly next to it."""
        first, last = self.lines_of(node)
        start, end = self.extent_of_line(first).start, self.extent_of_line(last).stop
        beside = self.code[start : self.start_of(node)] + self.code[node.end_byte : end]
        if beside.strip() or self._is_continued(start - 1) or self._is_continued(end):
            return False
        low, high = (bisect.bisect(self.directives, at, key=lambda each: each.start) for at in (start, end))
        depth = 0
        for directive in self.directives[low:high]:
            if directive.role in ("el", "endif") and not depth:
                return False
            depth += (directive.role == "if") - (directive.role == "endif")
        return not depth

    def _is_continued(self, newline: int) -> bool:
        """Whether a line ends inside a comment, or with a backslash."""
        index = bisect.bisect(self.comments, newline, key=lambda comment: comment.start)
        return (index > 0 and newline in self.comments[index - 1]) or self.text[newline - 1 : newline] == "\\"

    def is_sound(self, node: Node) -> bool:
        """Whether all its parse errors are inside parentheses, where they cannot misplace a statement."""
        pending = [node]
        while pending:
            node = pending.pop()
            if node.is_error or node.is_missing:
                return False
            opening = self.skeleton.find("(", node.start_byte) if node.type in _PARENTHESIZED else -1
            if opening < 0 or closing_parenthesis(self.skeleton, opening + 1) != node.end_byte:
                pending += (child for child in node.children if child.has_error)
        return True

    def text_of(self, node: Node) -> str:
        """On one line, without comments."""
        return " ".join(self.code[node.start_byte : node.end_byte].split())

    def named(self, name: str) -> Iterator[Node]:
        """Each identifier with this name."""
        for match in re.finditer(rf"{re.escape(name)}\b", self.skeleton):
            node = self.root.descendant_for_byte_range(*match.span())
            if node and node.byte_range == match.span():
                yield node

    def nodes_on(self, line: int) -> Iterator[Node]:
        """The nodes that overlap a line, each before those inside it."""
        extent, pending = self.extent_of_line(line), [self.root]
        while pending:
            node = pending.pop()
            if node.start_byte < extent.stop and extent.start < node.end_byte:
                yield node
                pending += reversed(node.named_children)


@functools.lru_cache(maxsize=16)
def parse(text: str, shown: int = -1) -> CppSource:
    return CppSource(text, shown)


def _text_in(file: str, source: str | None) -> str | None:
    if source is None:
        if not os.path.isfile(file) or extension(file) in (".py", ".ptx"):
            return None
        source = Path(file).read_text("utf-8-sig", errors="replace")
    return source.removesuffix("\n")


def read(file: str, source: str | None) -> CppSource | None:
    """The C++ in `source`, or else in `file` if that is at hand."""
    text = _text_in(file, source)
    return None if text is None else parse(text)


def looked_up(file: str, source: str | None, question: object, answer: Callable[[CppSource], T]) -> T | None:
    """Apply `answer` to the C++ that `read` gives, and cache the result under `question` to save parsing."""
    text = _text_in(file, source)
    if text is None:
        return None
    return kept(ascii(question), lambda: answer(parse(text)), text.encode(errors="surrogatepass"))


def ancestors(node: Node) -> Iterator[Node]:
    """Innermost first."""
    while parent := node.parent:
        yield parent
        node = parent


def descendants(node: Node) -> Iterator[Node]:
    """The node itself, and every named node inside it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)
