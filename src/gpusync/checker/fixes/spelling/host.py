"""Edits in C++ that runs on the host, where every access has system scope.

A host access is known only by its line, so a line with two accesses that might be meant is left alone.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.cpp import LVALUES, Cpp
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope
from gpusync.loading.cpp.expressions import operator_of, type_of
from gpusync.loading.cpp.masking import MACRO
from gpusync.loading.cpp.source import FUNCTIONS, ancestors
from gpusync.loading.cpp.variables import declaration_for

if TYPE_CHECKING:
    from tree_sitter import Node

_UNREAD_UNDER = ("qualified_identifier", "template_function", "sizeof_expression", "lambda_capture_specifier")


class Host(Cpp):
    scopes = (Scope.SYSTEM,)

    def statement(self, edit: Edit) -> str | None:
        return f"__atomic_thread_fence(__ATOMIC_{edit.new.order.name});" if edit.op is Op.FENCE else None

    def whole_warp(self, edit: Edit) -> None:
        return None

    def set(self, edit: Edit) -> Spelling | None:
        orders = {order.call: order for order in self.order_arguments(edit.op)}
        calls = [
            call
            for call in self.atomic_calls(edit.op)
            if call not in orders or orders[call].says(edit.old.order)
        ]
        volatile = []
        if edit.op in (Op.ATOMIC_LOAD, Op.ATOMIC_STORE) and edit.old.order is Order.RELAXED:
            accesses = self._accesses(stores=edit.op is Op.ATOMIC_STORE)
            types = {node: type_of(self.source, node) for node in accesses}
            # An access of unknown type may be the volatile one, unless an atomic call explains the edit.
            volatile = [node for node, type_ in types.items() if (type_.is_volatile if type_ else not calls)]
        if len(calls) + len(volatile) != 1:
            return None
        if volatile:
            return self._as_builtin(volatile[0], edit)
        return self.replace(*orders[calls[0]].swaps(edit)) if calls[0] in orders else None

    def atomic(self, edit: Edit) -> Spelling | None:
        """A variable that is named on the line may be the access too, unless it is a local one."""
        accesses = [node for node in self._accesses(stores=edit.op is Op.STORE) if not self._is_local(node)]
        return self._as_builtin(accesses[0], edit) if len(accesses) == 1 else None

    def _accesses(self, stores: bool) -> list[Node]:
        """The expressions on the line that are written, or those that are read."""
        lvalues = (node for node in self.nodes if node.type in LVALUES and operator_of(node) != "&")
        return [node for node in lvalues if ("w" if stores else "r") in self._use_of(node)]

    def _use_of(self, node: Node) -> str:
        """`r` if it is read, `w` if it is written, `rw` if both, and empty if it is only named."""
        while node.parent and node.parent.type == "parenthesized_expression":
            node = node.parent
        parent = node.parent
        if parent is None or re.fullmatch(MACRO, self.text(node)):
            return ""
        field, operator = parent.child_by_field_name, operator_of(parent)
        if parent.type == "assignment_expression" and node == field("left"):
            return "w" if operator == "=" else "rw"
        if parent.type == "update_expression":
            return "rw"
        named = node in (field("function"), *parent.children_by_field_name("declarator"))
        addressed = parent.type == "pointer_expression" and operator == "&"
        in_head = parent.type.endswith("_declarator") and node != field("value")
        return "" if named or addressed or in_head or operator == "." or parent.type in _UNREAD_UNDER else "r"

    def _is_local(self, node: Node) -> bool:
        declared = declaration_for(self.source, node) if node.type == "identifier" else None
        if declared is None or "&" in declared.symbols:
            return False
        return any(each.type in FUNCTIONS for each in ancestors(declared.node))

    def _as_builtin(self, access: Node, edit: Edit) -> Spelling | None:
        type_, order = type_of(self.source, access), f"__ATOMIC_{edit.new.order.name}"
        if type_ is None or not (type_.is_integer or type_.is_pointer) or not self.is_parsed:
            return None
        if edit.op in (Op.LOAD, Op.ATOMIC_LOAD):
            call = f"__atomic_load_n({self.address_of(access)}, {order})"
            return self.replace((access.byte_range, call)) if self._use_of(access) == "r" else None
        for store in self.statements_that_assign("="):
            value = store.child_by_field_name("right")
            if store.child_by_field_name("left") == access and value and value.type != "initializer_list":
                call = f"__atomic_store_n({self.address_of(access)}, {self.text(value)}, {order})"
                return self.replace((store.byte_range, call))
        return None
