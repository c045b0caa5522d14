"""Find the lines of CUDA C++ whose stores nvcc may have removed, since they put back what was there.

`x[0] += 1; x[0] -= 1` races, and compiles to nothing. A store that is only overwritten is of no interest,
since the store that replaces it races wherever it would have.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpusync.ir.ops import Op
from gpusync.ir.program import Program
from gpusync.ir.source import Span
from gpusync.loading.cpp.expressions import callee_name, operator_of
from gpusync.loading.cpp.source import FUNCTIONS, CppSource, ancestors, descendants, read
from gpusync.loading.cpp.variables import PARAMETERS, declarations_for

if TYPE_CHECKING:
    from tree_sitter import Node

Line = tuple[str, int]

_STORES = (Op.STORE, Op.ATOMIC_STORE)
_ASSIGNMENTS = {"assignment_expression": "left", "update_expression": "argument"}
"""For each kind of node that assigns, the tree-sitter field that holds its target."""
_BUILT_IN = re.compile(r"__|atomic|assert|printf|[A-Z_]+$")
_SYNCHRONIZES = re.compile(r"sync|fence|barrier|atomic|wait")


def lines_without_stores(program: Program, source: str | None) -> frozenset[Line]:
    """The lines of updates that have left no store in the program, and of calls that have left no code."""
    stores = Counter(each.span.user for each in program.instructions() if each.op in _STORES)
    # Each inlined copy of a function is optimised by itself.
    copies: dict[tuple[str, Span | None], Counter[int]] = defaultdict(Counter)
    for frame in {frame for span in {each.span for each in program.instructions()} for frame in span.stack()}:
        if not frame.library and frame.line:
            copies[frame.file, frame.caller][frame.line] += stores[frame]

    found: set[Line] = set()
    for file in {file for file, _ in copies}:
        if not (code := read(file, source)):
            continue
        own = [stored for (each, _), stored in copies.items() if each == file]
        for function in _functions_on(code, {line for stored in own for line in stored}):
            first, last = code.lines_of(function)
            updates, calls = _updates(code, function), _calls(code, function)
            for stored in (each for each in own if any(first <= line <= last for line in each)):
                for lines, count in updates.items():
                    if sum(stored[line] for line in _all(lines)) < count:
                        found.update((file, line) for line in _all(lines))
                vanished = (lines for lines in calls if stored.keys().isdisjoint(_all(lines)))
                found.update((file, line) for lines in vanished for line in _all(lines))
    return frozenset(found)


def _all(lines: tuple[int, int]) -> range:
    return range(lines[0], lines[1] + 1)


def _functions_on(code: CppSource, lines: set[int]) -> Iterator[Node]:
    """The innermost function of each line, so that the host code around a device lambda is left out."""
    pending = [(code.root, lines)]
    while pending:
        node, inside = pending.pop()
        nested = list(_functions_in(node))
        left = set(inside)
        for function in nested:
            if held := inside.intersection(_all(code.lines_of(function))):
                pending.append((function, held))
                left -= held
        if left and node.type in FUNCTIONS:
            yield node


def _functions_in(node: Node) -> Iterator[Node]:
    pending = list(node.named_children)
    while pending:
        if (node := pending.pop()).type in FUNCTIONS:
            yield node
        else:
            pending += node.named_children


def _calls(code: CppSource, function: Node) -> list[tuple[int, int]]:
    """The lines of each statement that calls a helper which may update memory."""
    calls = (node for node in descendants(function) if node.type == "call_expression")
    statements = (each for each in calls if each.parent and each.parent.type == "expression_statement")
    return [code.lines_of(each) for each in statements if _may_update(code, callee_name(code, each))]


@functools.lru_cache(maxsize=256)
def _may_update(code: CppSource, name: str) -> bool:
    """A helper that is not defined in this file may be in one of the user's headers."""
    heads = (
        node.parent for node in code.named(name) if node.parent and node.parent.type == "function_declarator"
    )
    defined = [outer for head in heads if head for outer in ancestors(head) if outer.type in FUNCTIONS]
    if defined:
        return any(_updates(code, function) for function in defined)
    return not _BUILT_IN.match(name) and any(
        re.match(r'#\s*include\s*"', each.text) for each in code.directives
    )


def _updates(code: CppSource, function: Node) -> dict[tuple[int, int], int]:
    """The lines of each assignment that may restore an old value, with the stores to expect there."""
    by_target: dict[str, list[tuple[Node, Node]]] = defaultdict(list)
    for node in descendants(function):
        if node.type in _ASSIGNMENTS and (target := node.child_by_field_name(_ASSIGNMENTS[node.type])):
            by_target[code.text_of(target)].append((node, target))
    text, due, restoring = code.text_of(function), Counter[tuple[int, int]](), set()
    for name, found in by_target.items():
        if not _is_memory(code, found[0][1]):
            continue
        nodes = [node for node, _ in found]
        pairs = zip(nodes, [*nodes[1:], None], strict=True)
        lasting = [
            code.lines_of(node) for node, later in pairs if not (later and _replaces(code, later, node))
        ]
        due.update(lasting)
        if any(operator_of(node) != "=" for node in nodes) or text.count(name) > len(nodes):
            restoring.update(lasting)
    return {lines: due[lines] for lines in restoring}


def _replaces(code: CppSource, later: Node, earlier: Node) -> bool:
    """Whether the later assignment follows the earlier one under no further condition, with no barrier."""
    around = set(ancestors(earlier))
    is_conditional = any(each.type == "if_statement" and each not in around for each in ancestors(later))
    return not (is_conditional or _SYNCHRONIZES.search(code.code, earlier.end_byte, later.start_byte))


def _is_memory(code: CppSource, target: Node) -> bool:
    """Whether a target may be in memory. Only local variables, their elements and their fields are not."""
    subscripts = 0
    while target.type != "identifier":
        if operator_of(target) in ("*", "->") or not target.named_children:
            return True
        if target.type == "field_expression" and subscripts:
            return True
        subscripts += target.type == "subscript_expression"
        target = target.named_children[0]
    declared = declarations_for(code, target)
    return not declared or any(
        "&" in each.symbols
        or not any(outer.type in FUNCTIONS for outer in ancestors(each.node))
        or subscripts > (0 if each.node.type in PARAMETERS else each.symbols.count("[]"))
        for each in declared
    )
