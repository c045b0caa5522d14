"""What the edits of host C++ and of device code share: changing text by its syntax, and memory orders."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, NamedTuple

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.language import Language, Spelling, word
from gpusync.checker.fixes.statements import cursors_around
from gpusync.checker.patches import Change
from gpusync.checker.source import source_lines
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Order
from gpusync.loading.cpp.expressions import callee_name, operator_of
from gpusync.loading.cpp.source import FUNCTIONS, ancestors, parse

if TYPE_CHECKING:
    from tree_sitter import Node

LVALUES = ("identifier", "pointer_expression", "subscript_expression", "field_expression")
"""The types of the syntax nodes that can be assigned to."""
Swap = tuple[tuple[int, int], str]
"""The offsets at which a stretch of the file starts and ends, and the text to put there."""

FENCE = r"\b__threadfence(_block|_system)?\(\)"
_ORDER = r"((?:\w+::)*memory_order(?:_|::)|\b__(?:NV_)?ATOMIC_)(\w+)"
_CALLS = {
    "load|wait|test": (Op.ATOMIC_LOAD,),
    "store|clear": (Op.ATOMIC_STORE,),
    r"compare_exchange\w*": (Op.ATOMIC_CAS,),
    r"exchange|fetch_\w+|\w+_fetch|test_and_set": (Op.ATOMIC_UPDATE, Op.ATOMIC_CAS),
    "thread_fence": (Op.FENCE,),
    "signal_fence": (),
}
"""The instructions that each atomic call of the standard library, libcu++ or the compiler may become."""


class OrderArgument(NamedTuple):
    """A memory order that is written out, such as `cuda::memory_order_relaxed` or `__ATOMIC_RELAXED`."""

    text: re.Match[str]
    call: Node | None
    on_failure: re.Match[str] | None = None
    """The second order of a compare-exchange."""

    def says(self, order: Order) -> bool:
        return self.text[2].lower() == word(order)

    def swaps(self, edit: Edit) -> list[Swap]:
        """Give the swaps for the edit's order. A compare-exchange's failure order changes along with it."""
        swaps = [reworded(self.text, word(edit.new.order))]
        old, new = (word(order_on_failure(strength.order)) for strength in (edit.old, edit.new))
        if self.on_failure and new not in (old, self.on_failure[2].lower()):
            swaps.append(reworded(self.on_failure, new))
        return swaps


class Cpp(Language):
    def __init__(self, at: Span) -> None:
        super().__init__(at)
        self.source = parse("\n".join(source_lines(at.file))).showing(at.line)
        self.nodes = list(self.source.nodes_on(at.line))

    @property
    def is_parsed(self) -> bool:
        """Whether the body of the function around the line is free of errors that could move a statement."""
        bodies = [node.child_by_field_name("body") for node in self.nodes if node.type in FUNCTIONS]
        return any(body and self.source.is_sound(body) for body in bodies)

    def find(self, pattern: str, within: Node | None = None) -> list[re.Match[str]]:
        """The matches in a node's code, or else in the line's. Their positions are offsets in the file."""
        extent = range(*within.byte_range) if within else self.source.extent_of_line(self.at.line)
        return list(re.compile(pattern).finditer(self.source.code, extent.start, extent.stop))

    def text(self, node: Node) -> str:
        """As the user wrote it, with any line breaks and comments."""
        return self.source.text[node.start_byte : node.end_byte]

    def replace(self, *swaps: Swap) -> Spelling:
        source, changes, advice = self.source, [], []
        for line, group in itertools.groupby(swaps, lambda swap: source.line_of(swap[0][0])):
            pairs = []
            for (start, end), new in group:
                changes.append(Change(self.at.file, *source.position(start), *source.position(end), new))
                old = source.code[start:end].strip() or source.text[start:end]  # Or it is in a macro.
                pairs.append(" ".join(f"`{new}` in place of `{old}`".split()))
            advice.append(f"{' and '.join(dict.fromkeys(pairs))} on line {line}")
        return Spelling(f"use {', and '.join(advice)}", tuple(changes))

    def atomic_calls(self, op: Op) -> list[Node]:
        """The calls on the line that are known, by their names, to make this kind of access."""
        calls = (node for node in self.nodes if node.type == "call_expression")
        return [call for call in calls if op in (self._ops_of(call) or ())]

    def _ops_of(self, call: Node) -> tuple[Op, ...] | None:
        name = callee_name(self.source, call)
        name = re.sub(r"^(__(nv_|hip_|scoped_)?)?atomic_(flag_)?|(_n|_explicit)$", "", name)
        return next((ops for names, ops in _CALLS.items() if re.fullmatch(names, name)), None)

    def order_arguments(self, op: Op) -> list[OrderArgument]:
        """The orders that may be this kind of access's. A call on the line may have them on other lines."""
        texts = {text.start(): text for text in self.find(_ORDER)}
        texts |= {text.start(): text for call in self.atomic_calls(op) for text in self.find(_ORDER, call)}
        found: list[OrderArgument] = []
        for _, text in sorted(texts.items()):
            call = self.call_around(text)
            ops = self._ops_of(call) if call else None
            if ops is not None and op not in ops:
                continue
            if ops == (Op.ATOMIC_CAS,) and found and found[-1].call == call:
                found[-1] = found[-1]._replace(on_failure=text)
            elif call is None or call in self.nodes:
                found.append(OrderArgument(text, call))
        return found

    def call_around(self, text: re.Match[str]) -> Node | None:
        node = self.source.root.descendant_for_byte_range(*text.span())
        around = itertools.takewhile(_is_within_statement, ancestors(node)) if node else ()
        return next((each for each in around if each.type == "call_expression"), None)

    def statements_that_assign(self, *operators: str) -> list[Node]:
        """The line's expressions with one of these operators that are whole statements."""
        found = (node for node in self.nodes if operator_of(node) in operators)
        return [node for node in found if node.parent and node.parent.type == "expression_statement"]

    def address_of(self, target: Node) -> str:
        while target.type == "parenthesized_expression":
            target = target.named_children[0]
        pointer = target.child_by_field_name("argument") if operator_of(target) == "*" else None
        return self.text(pointer) if pointer else f"&{self.text(target)}"

    def remove(self) -> Spelling | None:
        alone = self.only(rf"^\s*({FENCE}|[\w:]*atomic_thread_fence\([\w:, ]*\));\s*$")
        cursors = cursors_around(self.at)
        return self.delete_line() if alone and cursors and cursors[0].statement.alone else None


def reworded(text: re.Match[str], new: str) -> Swap:
    """Keep the prefix of an order or a scope, which is the first group, and change the word that follows."""
    return text.span(), text[1] + (new.upper() if text[1].isupper() else new)


def macro_definitions(name: str, text: str) -> list[re.Match[str]]:
    """Find each `#define` of the name, with its continuation lines."""
    return list(re.finditer(rf"(?m)^[ \t]*#\s*define\s+{name}\b(?:\\\n|.)*", text)) if name else []


def order_on_failure(order: Order) -> Order:
    """A compare-exchange that fails writes nothing, so it cannot release."""
    return {Order.ACQ_REL: Order.ACQUIRE, Order.RELEASE: Order.RELAXED}.get(order, order)


def _is_within_statement(node: Node) -> bool:
    return not node.type.endswith("statement")
