"""Propose fixes that reshape the source, for races that no new line between two statements can mend.

No edit to the IR stands for these, so they can be tried only as text.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.fixes.edits import Action, Edit, Strength
from gpusync.checker.fixes.placement import ragged_guard
from gpusync.checker.fixes.raggedness import ragged_branches
from gpusync.checker.fixes.spelling.device import DeviceCpp
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.checker.fixes.spelling.lookup import language_at, nearest
from gpusync.checker.fixes.spelling.opencl import OpenCl
from gpusync.checker.fixes.statements import Cursor, Form, cursors_around, python_tree
from gpusync.checker.patches import Change
from gpusync.checker.run import Subject
from gpusync.checker.run.results import Race
from gpusync.checker.source import indentation, source_line, source_lines, user_frames
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope, Space
from gpusync.loading.cpp.expressions import operator_of
from gpusync.loading.cpp.source import CppSource, ancestors, descendants, parse

if TYPE_CHECKING:
    from tree_sitter import Node

_WRITES = re.compile(r"(?<![=!<>])=(?!=)|\+\+|--|atomic")
_SCOPES = ("compound_statement", "for_statement")
_INDICES = re.compile(r"\blen\(\w+\)|\w+_id\(\)")
_HAS_EFFECTS = re.compile(r"\[|->|\+\+|--|(?<![=!<>])=(?!=)|(^|[^\w\s)])\s*\*|\w\(")
"""In a condition, a read of memory, an assignment or a call."""


def rewrites(subject: Subject, race: Race) -> Iterator[Spelling]:
    sites = race.first.site, race.second.site
    if any(site.is_scripted or site.span.user.library for site in sites):
        return
    first, second = (site.span.user for site in sites)
    if race.reason is Reason.UNFENCED:
        yield from _fences_within_lines(first, second, race.distance)
        return
    code, space = language_at(second), race.place.space
    if (
        race.distance is Scope.WARP
        and isinstance(code, DeviceCpp)
        and not isinstance(code, OpenCl)
        and not _is_ragged(subject, race, Scope.WARP)
    ):
        yield from _read_then_write(code)
    if Scope.THREAD < race.distance <= Scope.BLOCK and all(len(user_frames(s.span)) == 1 for s in sites):
        if first[:2] != second[:2]:
            yield from _split_guard(subject, space, *sorted((first, second), key=lambda span: span.line))
        elif isinstance(code, DeviceCpp) and not _is_ragged(subject, race, Scope.BLOCK):
            yield from _barrier_within_line(code, space)


def _is_ragged(subject: Subject, race: Race, level: Scope) -> bool:
    """Whether other inputs may keep some threads of a block or a warp from one of the accesses."""
    accesses = {race.first.site.instruction, race.second.site.instruction}
    return any(
        not accesses.isdisjoint(region.steps)
        for task in subject.kernels
        for region in ragged_branches(
            task.program, level, subject.rules.lanes, task.geometry.block[0]
        ).values()
    )


def _steps(code: DeviceCpp) -> list[Node]:
    """Give the line's parts that run in sequence: the statements of a block, and the operands of commas."""

    def split(node: Node) -> list[Node]:
        inner = (
            node.named_children[0] if node.type == "expression_statement" and node.named_children else node
        )
        return [part for each in inner.named_children for part in split(each)] if _is_comma(inner) else [node]

    blocks = (node for node in code.nodes if node.type == "compound_statement" and code.source.is_sound(node))
    steps = (part for block in blocks for statement in block.named_children for part in split(statement))
    on_line = (step for step in steps if code.source.lines_of(step)[0] == code.at.line)
    return sorted(on_line, key=lambda step: step.start_byte)


def _is_comma(node: Node | None) -> bool:
    return node is not None and node.type == "comma_expression"


def _before(code: DeviceCpp, step: Node, statement: str) -> Spelling:
    """Run a statement just before a step. It gets a line of its own if the step starts its line."""
    source, call = code.source, statement.rstrip(";")
    line, column = source.position(source.start_of(step))
    if _is_comma(step.parent) and column > indentation(code.line):
        text = f"{call}, "
    else:
        is_first_operand = _is_comma(step.parent) and not source.code[: step.start_byte].rstrip().endswith(
            ","
        )
        end = ";" if is_first_operand or not _is_comma(step.parent) else ","
        text = call + end + (f"\n{code.line[:column]}" if column == indentation(code.line) else " ")
    change = Change(code.at.file, line, column, line, column, text)
    return Spelling(f"add `{call}` before `{source.text_of(step).rstrip(';')}` on line {line}", (change,))


def _writing_steps(code: DeviceCpp) -> list[Node]:
    return [step for step in _steps(code) if _WRITES.search(code.source.text_of(step))]


def _barrier_within_line(code: DeviceCpp, space: Space) -> Iterator[Spelling]:
    barrier = code.statement(code.limited(Edit(Action.BEFORE, code.at, Op.BARRIER), space))
    steps = _writing_steps(code)
    # A declaration mostly computes an index, so a barrier after one is the less likely.
    pairs = sorted(itertools.pairwise(steps), key=lambda pair: pair[0].type == "declaration")
    yield from (_before(code, step, barrier) for _, step in pairs)


def _fences_within_lines(first: Span, second: Span, level: Scope) -> Iterator[Spelling]:
    """A release between the earlier access and a signal on its line, and an acquire if that is not enough."""
    writer, reader = language_at(first), language_at(second)
    if isinstance(writer, DeviceCpp) and isinstance(reader, DeviceCpp):
        fence = writer.statement(
            nearest(Edit(Action.BEFORE, first, Op.FENCE, Strength(Order.SEQ_CST, level)))
        )
        acquires = [_before(reader, step, fence) for step in _steps(reader)]
        releases = [_before(writer, step, fence) for step in _writing_steps(writer)[1:]]
        # Each fence is tried alone before it is paired, so that a fix has none that it does not need.
        yield from releases
        for acquire in (each for each in acquires if releases and each not in releases):
            yield acquire
            for release in releases:
                advice = f"{release.advice}, and {acquire.advice}"
                yield Spelling(advice, (*release.changes, *acquire.changes))


def _read_then_write(code: DeviceCpp) -> Iterator[Spelling]:
    """Split each step of a reduction that assumes lockstep, as `s[t] += s[t + 16]` does, with warp syncs."""
    source = code.source
    blocks = [node for node in code.nodes if node.type == "compound_statement" and source.is_sound(node)]
    names = itertools.chain(["other"], (f"other{number}" for number in itertools.count(2)))
    name = next(each for each in names if not any(source.named(each)))
    sync = code.statement(Edit(Action.BEFORE, code.at, Op.SYNC_LANE))
    changes: list[Change] = []
    for statement in blocks[-1].named_children if blocks else ():
        if sides := _sides_of_step(source, statement):
            target, value = map(code.text, sides)
            update = f"{target} {operator_of(statement.named_children[0])} {name}"
            text = f"{{ auto {name} = {value}; {sync} {update}; {sync} }}"
            changes += code.replace((statement.byte_range, text)).changes
    if changes:
        call = code.name_of(Op.SYNC_LANE)
        advice = f"in each step, read into a variable, call {call}, write, and call {call} again"
        yield Spelling(advice, tuple(changes))


def _sides_of_step(source: CppSource, statement: Node) -> tuple[Node, Node] | None:
    """The target and value of a statement that assigns to one element of an array, and reads another."""
    node = next(iter(statement.named_children), None) if statement.type == "expression_statement" else None
    if node is None or node.type != "assignment_expression":
        return None
    target, value = node.named_children
    if target.type != "subscript_expression":
        return None
    array = source.text_of(target.named_children[0])
    elements = (each for each in descendants(value) if each.type == "subscript_expression")
    read = {source.text_of(each) for each in elements if source.text_of(each.named_children[0]) == array}
    return (target, value) if read - {source.text_of(target)} else None


def _split_guard(subject: Subject, space: Space, first: Span, second: Span) -> Iterator[Spelling]:
    """End an `if` between the accesses, and start it again after a barrier that every thread reaches."""
    earlier, later = cursors_around(first), cursors_around(second)
    pairs = ((one, other, later[depth + 1]) for one in earlier for depth, other in enumerate(later[:-1]))
    found = next((each for each in pairs if each[0].body is each[1].body), None)
    if found is None or found[0].number >= found[1].number:
        return
    behind, ahead, around = found
    file, guard = around.file, around.statement
    if guard.form is not Form.BRANCH or len(guard.bodies) != 1 or not guard.alone:
        return
    lines, head = around.lines, source_line(file, guard.first)
    language = language_at(first)
    barrier = language.statement(language.limited(Edit(Action.BEFORE, lines, Op.BARRIER), space))
    test = re.fullmatch(r"(\s*)if\b(.*?)([:{])\s*((#|//).*)?", head)
    if not (barrier and test) or ragged_guard(subject, lines, Op.BARRIER):
        return
    rests = (ahead._replace(number=number) for number in range(ahead.number, behind.number, -1))
    rest = next((each for each in rests if each.statement.alone and _holds_still(test[2], each)), None)
    if rest is None:
        return
    start = rest.statement.first
    indent, closing = test[1], f"{test[1]}}}\n" * (test[3] == "{")
    change = Change(file, start, 0, start, 0, f"{closing}{indent}{barrier}\n{head[: test.end(3)]}\n")
    advice = f"split the `if` before line {start}, and put `{barrier.rstrip(';')}` between its halves"
    yield Spelling(advice, (change,))


def _holds_still(condition: str, rest: Cursor) -> bool:
    """Whether the condition, and the statements from `rest` on, mean the same after a split."""
    if _HAS_EFFECTS.search(_INDICES.sub("0", condition)):
        return False
    names, text = set(re.findall(r"\w+", condition)), source_lines(rest.file)
    before, after = (
        range(rest.body[0].first, rest.statement.first),
        range(rest.statement.first, rest.body[-1].last + 1),
    )
    if tree := python_tree("\n".join(text)):
        stored = (
            node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        return names.isdisjoint(node.id for node in stored if node.lineno in before)
    # In C++ a variable ends with its block, and a call may change one through a reference.
    source = parse("\n".join(text)).showing(rest.statement.first)
    used = set(re.findall(r"\w+", "\n".join(text[line - 1] for line in after)))
    for node in {node for line in before for node in source.nodes_on(line) if node.type == "identifier"}:
        parent, name = node.parent, source.text_of(node)
        assert parent
        is_declared = (
            parent.child_by_field_name("declarator") == node or parent.type == "reference_declarator"
        )
        is_target = parent.type == "assignment_expression" and parent.named_children[0] == node
        may_change = is_target or parent.type in ("update_expression", "argument_list", "pointer_expression")
        scope = next((each for each in ancestors(node) if each.type in _SCOPES), source.root)
        lives_on = source.lines_of(scope)[1] >= rest.statement.first
        if (is_declared and lives_on and name in used | names) or (may_change and name in names):
            return False
    return True
