"""Rewrite a HIP spin lock so that the lanes of one wave can contend for it.

A wave leaves a loop only when all its lanes do. So the unlock must be inside the loop, and the loop must end
on a vote, or else a compiler may move the unlock out again.
"""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gpusync.checker.engine.state.codes import SiteKind
from gpusync.checker.fixes.spelling.hip import Hip
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.checker.run import Subject
from gpusync.checker.run.results import Hang
from gpusync.checker.run.sites import Site
from gpusync.checker.source import characters, indentation, source_line, user_frames
from gpusync.ir.source import HIP, Span
from gpusync.loading.cpp.expressions import operator_of
from gpusync.loading.cpp.source import FUNCTIONS, ancestors, descendants
from gpusync.loading.cpp.variables import declared_by

if TYPE_CHECKING:
    from tree_sitter import Node

_LOOPS = ("while_statement", "do_statement", "for_statement", "for_range_loop")
_ONLY_SLEEPS = re.compile(r"[{};\s]*(__builtin_amdgcn_s_sleep\(\w+\)[};\s]*)?")
_OPPOSITES = {"==": "!=", "!=": "=="}
_WHY = "so that the wave stays in the loop until every lane has had the lock"


def lock_rewrites(subject: Subject, hang: Hang) -> Iterator[Spelling]:
    """The section from the wait to the unlock may be in any of the functions that lead to the wait."""
    poll = hang.waiting[0].at.site.span
    is_past_loop = False
    for frame in (frame for frame in user_frames(poll) if frame.dialect == HIP and not frame.library):
        code = _Section(frame, subject.sites, poll)
        for statement in code.statements_around():
            is_wait = statement.type in _LOOPS and not is_past_loop
            is_past_loop |= is_wait
            sections = list(code.sections(statement, is_wait)) if is_past_loop else []
            for section in sections:
                yield from code.rewrites(section, is_wait)
            if sections:
                return


class _Section(Hip):
    def __init__(self, at: Span, sites: Sequence[Site], poll: Span) -> None:
        super().__init__(at)
        self._unlocks = [
            site
            for site in sites
            if site.is_strong and site.may_write and site.span.user[:3] != poll.user[:3]
        ]
        self._meetings = [site for site in sites if SiteKind.BARRIER <= site.kind <= SiteKind.LANE_OPERATION]

    def _offset(self, frame: Span) -> int:
        column = characters(source_line(frame.file, frame.line), frame.column)
        return self.source.extent_of_line(frame.line).start + column

    def _holds(self, statement: Node, sites: Sequence[Site]) -> bool:
        frames = {frame[:3] for site in sites for frame in site.span.stack() if frame.file == self.at.file}
        return any(self._offset(Span(*frame)) in range(*statement.byte_range) for frame in frames)

    def statements_around(self) -> Iterator[Node]:
        """Innermost first, as far as the function."""
        offset = self._offset(self.at)
        node = self.source.root.descendant_for_byte_range(offset, offset) if self.is_parsed else None
        inside = itertools.takewhile(lambda each: each.type not in FUNCTIONS, ancestors(node)) if node else ()
        return (each for each in inside if each.type.endswith("_statement") or each.type == "declaration")

    def sections(self, first: Node, is_wait: bool) -> Iterator[list[Node]]:
        """Each run of statements from this one to one that may unlock, if it can go into a new block."""
        block = first.parent.named_children if first.parent else []
        rest = (
            block[block.index(first) :] if first.parent and first.parent.type == "compound_statement" else []
        )
        for length, last in enumerate(rest, 1):
            may_unlock = (is_wait or last != first) and self._holds(last, self._unlocks)
            if may_unlock and self._can_move(rest[:length], rest[length:]):
                yield rest[:length]

    def _can_move(self, section: list[Node], later: list[Node]) -> bool:
        source, extent = self.source, range(section[0].start_byte, section[-1].end_byte)
        declarations = (each for each in section if each.type == "declaration")
        declared = {name.name for each in declarations for name in declared_by(source, each)}
        used = {name for each in later for name in re.findall(r"\w+", source.text_of(each))}
        roles = [each.role for each in source.directives if each.start in extent]
        splits_conditional = roles.count("if") != roles.count("endif") or "el" in roles[:1]
        meets = any(self._holds(each, self._meetings) for each in section)
        return not (declared & used or splits_conditional or meets or any(map(_jumps_out, section)))

    def rewrites(self, section: list[Node], is_wait: bool) -> Iterator[Spelling]:
        loop = section[0]
        clause, body = loop.child_by_field_name("condition"), loop.child_by_field_name("body")
        if is_wait and loop.type == "while_statement" and clause and body and clause.named_children:
            test = clause.named_children[0]
            if len(section) > 1 and _ONLY_SLEEPS.fullmatch(self.source.text_of(body)):
                yield self._work_inside(section, test, body)
            elif len(section) == 1 and re.fullmatch(r"!?\s*\w+", self.text(test)) and test.type != "true":
                yield from self._end_on_vote(test, body)
        yield self._take_turns(section)

    def _work_inside(self, section: list[Node], is_busy: Node, pause: Node) -> Spelling:
        waiting = self._new_name("waiting")
        head = f"for (bool {waiting} = true; __any({waiting});)"
        sleeps = re.findall(r"__builtin[^;]*;", self.source.text_of(pause))
        work = f"{self._lines(section[0].end_byte, section[-1].end_byte)}\n{waiting} = false;"
        guarded = self._block(f"if ({waiting} && {self._negated(is_busy)})", work)
        text = self._block(head, "\n".join([guarded, *sleeps]))
        return self._in_place_of(section, text, f"do the work and unlock inside `{head}`, {_WHY}")

    def _end_on_vote(self, is_waiting: Node, body: Node) -> Iterator[Spelling]:
        statements = body.named_children if body.type == "compound_statement" else [body]
        attempt = statements[0] if len(statements) == 1 and statements[0].type == "if_statement" else None
        clause = attempt.child_by_field_name("condition") if attempt else None
        if attempt and clause and len(clause.named_children) == 1:
            waits, test = self.text(is_waiting), clause.named_children[0]
            binds_less = operator_of(test) == "||" or test.type in (
                "conditional_expression",
                "assignment_expression",
            )
            guarded = f"{waits} && {f'({self.text(test)})' if binds_less else self.text(test)}"
            changes = self.replace(
                (is_waiting.byte_range, f"__any({waits})"), (test.byte_range, guarded)
            ).changes
            if not attempt.child_by_field_name("alternative"):
                yield Spelling(f"end the loop on line {changes[0].line} on `__any({waits})`, {_WHY}", changes)

    def _take_turns(self, section: list[Node]) -> Spelling:
        turns = self._new_name("turns")
        head = f"for (auto {turns} = __ballot(true); {turns}; {turns} &= {turns} - 1)"
        work = self._lines(section[0].start_byte, section[-1].end_byte)
        text = self._block(head, self._block(f"if (__lane_id() == __ffsll({turns}) - 1)", work))
        return self._in_place_of(section, text, f"have a wave's lanes take turns at the lock, with `{head}`")

    def _negated(self, test: Node) -> str:
        parts, operator = test.named_children, operator_of(test)
        if operator == "!":
            return self.text(parts[0])
        if operator in _OPPOSITES:
            return f"{self.text(parts[0])} {_OPPOSITES[operator]} {self.text(parts[1])}"
        return f"!{self.text(test)}" if test.type == "call_expression" else f"!({self.text(test)})"

    def _new_name(self, name: str) -> str:
        names = (f"{name}{number or ''}" for number in itertools.count())
        function = next(node for node in self.nodes if node.type in FUNCTIONS)
        return next(each for each in names if not self.find(rf"\b{each}\b", function))

    def _margin(self, offset: int) -> str:
        line = source_line(self.at.file, self.source.line_of(offset))
        return line[: indentation(line)]

    def _lines(self, start: int, end: int) -> str:
        """The text between two offsets, with its comments and without its margin."""
        return re.sub(rf"(?m)^{self._margin(start)}", "", self.source.text[start:end].strip())

    def _block(self, head: str, body: str) -> str:
        first_margin = re.search(r"\{\n([ \t]+)\S", self.source.text)
        step = first_margin[1] if first_margin else "  "
        return f"{head} {{\n{textwrap.indent(body, step, _is_code)}\n}}"

    def _in_place_of(self, section: list[Node], text: str, advice: str) -> Spelling:
        start, end = section[0].start_byte, section[-1].end_byte
        placed = textwrap.indent(text, self._margin(start), _is_code).lstrip()
        return Spelling(advice, self.replace(((start, end), placed)).changes)


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def _jumps_out(statement: Node) -> bool:
    def is_caught(jump: Node) -> bool:
        holders = (*_LOOPS, "switch_statement") if jump.type == "break_statement" else _LOOPS
        return any(
            each.type in holders and each.start_byte >= statement.start_byte for each in ancestors(jump)
        )

    return any(
        each.type in ("return_statement", "goto_statement")
        or (each.type in ("break_statement", "continue_statement") and not is_caught(each))
        for each in descendants(statement)
    )
