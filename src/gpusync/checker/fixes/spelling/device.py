"""What the edits of device code share in CUDA, HIP and OpenCL C: finding the expression to change."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.cpp import LVALUES, Cpp
from gpusync.checker.fixes.spelling.language import Spelling, threadfence, word
from gpusync.checker.source import characters
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope, Type, int64, uint64
from gpusync.loading.cpp.expressions import (
    callee_name,
    fields_named,
    is_bit_field,
    operator_of,
    position_of,
    type_of,
)
from gpusync.loading.cpp.source import ancestors, descendants

if TYPE_CHECKING:
    from tree_sitter import Node

CLASSIC_ATOMIC = r"\b(atomic(?:Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor))(_block|_system)?\b"
OPERATORS = {
    AtomicOp.ADD: {"+=": "Add", "++": "Add", "-=": "Sub", "--": "Sub"},
    AtomicOp.OR: {"|=": "Or"},
    AtomicOp.XOR: {"^=": "Xor"},
    AtomicOp.AND: {"&=": "And"},
}
_STATEMENTS = {
    Op.BARRIER: "__syncthreads",
    Op.SYNC_LANE: "__syncwarp",
    Op.GRID_WAIT: "cudaGridDependencySynchronize",
}


class Assignment(NamedTuple):
    node: Node
    target: Node
    address: str
    operand: str


class DeviceCpp(Cpp):
    """By default it writes the classic intrinsics, which CUDA and HIP share."""

    without_atomic_sub: ClassVar[dict[Type | None, str]] = {}
    """The name of each type that has no `atomicSub`."""

    def statement(self, edit: Edit) -> str:
        return f"__{threadfence(edit.new.scope)}();" if edit.op is Op.FENCE else f"{_STATEMENTS[edit.op]}();"

    def nodes_here(self) -> list[Node]:
        """The expressions that clang places at the span's column, outermost first."""
        if self.at.end_line:
            return []
        offset = self.source.extent_of_line(self.at.line).start + characters(self.line, self.at.column)
        return [node for node in self.nodes if position_of(node) == offset]

    def call_here(self) -> Node | None:
        """The call, or the use of a macro, that clang places at the span's column."""
        return next((node for node in self.nodes_here() if node.type == "call_expression"), None)

    def statement_here(self) -> Node | None:
        """The statement that is nothing but the expression at the span's column."""
        for node in self.nodes_here()[:1]:
            outer = itertools.dropwhile(lambda each: each.type == "parenthesized_expression", ancestors(node))
            statement = next(outer, None)
            if statement and statement.type == "expression_statement" and self.is_parsed:
                return statement
        return None

    def read_here(self) -> Node | None:
        """The expression at the span's column that names what is read, if its address can be taken."""
        read = next((node for node in self.nodes_here() if node.type in LVALUES), None)
        return read if read and not self.is_bit_field(read) and self.is_parsed else None

    def remove(self) -> Spelling | None:
        statement, call = self.statement_here(), self.call_here()
        is_fence = call and re.fullmatch(r"__threadfence\w*|\w+_fence", callee_name(self.source, call))
        if not (
            is_fence and statement and statement.parent and statement.parent.type == "compound_statement"
        ):
            return None
        is_alone = self.source.has_own_lines(statement) and len(set(self.source.lines_of(statement))) == 1
        return self.delete_line() if is_alone else None

    def update(self, edit: Edit) -> Spelling | None:
        names = OPERATORS[edit.update]
        assignment = self.assignment(*names)
        if assignment is None or edit.new.order is not Order.RELAXED:
            return None
        update, target, address, value = assignment
        name = names[operator_of(update)]
        if name == "Sub" and edit.type in self.without_atomic_sub:
            name, value = "Add", f"-({self.without_atomic_sub[edit.type]})({value})"
        # The 64-bit atomics take only this type: not `size_t`, and not `long long`.
        cast = "(unsigned long long*)" if edit.type in (int64, uint64) else ""
        if edit.op is Op.ATOMIC_STORE:
            # No atomic function takes a pointer to volatile.
            type_ = type_of(self.source, target)
            if type_ is None:
                return None
            cast = cast if cast and type_.is_integer else f"({type_.base}*)"
        text = f"atomic{name}{suffix(edit.new.scope)}({cast}{address}, {value})"
        return self.replace((update.byte_range, text))

    def assignment(self, *operators: str) -> Assignment | None:
        """The span's statement with such an operator. Without clang's column, the line must have only one."""
        found = self.statements_that_assign(*operators)
        if self.at.dialect:
            found = [each for each in self.nodes_here() if each in found]
        if len(found) != 1 or found[0].has_error or not self.is_parsed:
            return None
        field = found[0].child_by_field_name
        target, value = field("left") or field("argument"), field("right")
        if target is None or self.is_bit_field(target):
            return None
        if value and any(
            each.type in ("assignment_expression", "initializer_list") for each in descendants(value)
        ):
            return None
        return Assignment(found[0], target, self.address_of(target), self.text(value) if value else "1")

    def is_bit_field(self, target: Node) -> bool:
        name = target.child_by_field_name("field") or target
        return any(map(is_bit_field, fields_named(self.source, self.text(name))))


def suffix(scope: Scope) -> str:
    """What gives a classic atomic this scope."""
    return "" if scope is Scope.DEVICE else f"_{word(scope)}"
