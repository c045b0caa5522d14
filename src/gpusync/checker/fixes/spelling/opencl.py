"""Edits in OpenCL C. A source that uses nothing of 2.0 is kept to 1.2, wherever 1.2 can say it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from gpusync.checker.fixes.edits import NO_STRENGTH, Action, Edit, Strength
from gpusync.checker.fixes.remedies import Addition
from gpusync.checker.fixes.spelling.cpp import Swap, macro_definitions, order_on_failure
from gpusync.checker.fixes.spelling.device import OPERATORS, DeviceCpp
from gpusync.checker.fixes.spelling.language import Phrases, Spelling, word
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope, Space
from gpusync.loading.cpp.expressions import arguments_of, callee_name, operator_of, type_of

if TYPE_CHECKING:
    from tree_sitter import Node

_LOCAL, _GLOBAL = "CLK_LOCAL_MEM_FENCE", "CLK_GLOBAL_MEM_FENCE"
_FLAGS = {Space.SHARED: _LOCAL, Space.GLOBAL: _GLOBAL, Space.GENERIC: f"{_LOCAL} | {_GLOBAL}"}
_SCOPES = {
    Scope.THREAD: "memory_scope_work_item",
    Scope.WARP: "memory_scope_sub_group",
    Scope.BLOCK: "memory_scope_work_group",
    Scope.DEVICE: "memory_scope_device",
    Scope.SYSTEM: "memory_scope_all_svm_devices",
}
_FENCE = "atomic_work_item_fence"
_LEGACY_FENCES = {
    Order.ACQ_REL: "mem_fence",
    Order.ACQUIRE: "read_mem_fence",
    Order.RELEASE: "write_mem_fence",
}
_BARRIERS = ("barrier", "work_group_barrier", "sub_group_barrier")
_WRITTEN_FLAGS = re.compile(r"barrier\s*\(\s*(CLK_\w+(?:\s*\|\s*CLK_\w+)*)")
_OPERANDS = {
    "load|flag_test_and_set|flag_clear": 1,
    "store|exchange|fetch_[a-z]+": 2,
    "compare_exchange_(strong|weak)": 3,
}
"""How many arguments each atomic of 2.0 has before its order."""
_ATOMIC_INTEGER = re.compile(r"(u|unsigned )?(int|long)|unsigned")
_NEEDS_2 = ", which needs `-cl-std=CL2.0`"


class OpenCl(DeviceCpp):
    scopes = (Scope.WARP, Scope.BLOCK, Scope.DEVICE, Scope.SYSTEM)
    phrases = Phrases(
        flag="store it with `atomic_store`, and poll it with `atomic_load`",
        wave_lock="`for (bool waiting = true; sub_group_any(waiting);) if (waiting && try_lock()) "
        "{ work(); unlock(); waiting = false; }`",
        copy="an asynchronous copy",
    )

    @property
    def _uses_2(self) -> bool:
        return bool(re.search(r"\bmemory_(order|scope)_|\batomic_(u?int|u?long|flag)\b", self.source.code))

    def limited(self, edit: Edit, space: Space) -> Edit:
        if edit.op is not Op.FENCE:
            # These are the order and scope that a barrier's instruction has. They have no meaning.
            edit = replace(edit, new=Strength(Order.RELAXED, Scope.SYSTEM))
        return replace(edit, new=edit.new._replace(space=space))

    def nearest(self, edit: Edit) -> Edit:
        """A sub-group's size is the device's choice, so its scope is only for code that has chosen it."""
        if edit.new == NO_STRENGTH or edit.op in (Op.BARRIER, Op.BARE_BARRIER, Op.SYNC_LANE, Op.SYNC_WAVE):
            return edit
        if edit.action in (Action.UPDATE, Action.ATOMIC):
            least = Scope.DEVICE
        else:
            least = Scope.WARP if edit.action is Action.SET and edit.old.scope <= Scope.WARP else Scope.BLOCK
        return super().nearest(replace(edit, new=edit.new._replace(scope=max(least, edit.new.scope))))

    def fence_order(self, edit: Edit) -> Order:
        """In 1.2, the other two fences order only loads or only stores."""
        is_legacy = edit.inserts and not self._uses_2 and edit.new.scope is Scope.BLOCK
        return max(edit.new.order, Order.ACQ_REL) if is_legacy else edit.new.order

    def spell(self, edit: Edit) -> Spelling | None:
        spelling = super().spell(edit)
        if spelling and _FENCE in spelling.advice and not self._uses_2:
            return spelling._replace(advice=spelling.advice + _NEEDS_2)
        return spelling

    def statement(self, edit: Edit) -> str:
        flags = _FLAGS[edit.new.space]
        if edit.op is Op.FENCE:
            return f"{self._fence(flags, edit.new)};"
        if edit.op is Op.SYNC_LANE and re.search(r"\b(get_)?sub_group_", self._function):
            return f"sub_group_barrier({flags});"
        return f"barrier({flags});" if edit.op is Op.BARRIER else ""

    @property
    def _function(self) -> str:
        functions = (node for node in self.nodes if node.type == "function_definition")
        return next(map(self.source.text_of, functions), "")

    def _fence(self, flags: str, strength: Strength) -> str:
        order, scope, _ = strength
        if scope is Scope.BLOCK and order in _LEGACY_FENCES and not self._uses_2:
            return f"{_LEGACY_FENCES[order]}({flags})"
        return f"{_FENCE}({flags}, memory_order_{word(order)}, {_SCOPES[scope]})"

    def name_for(self, addition: Addition) -> str:
        return "`wait_group_events`"

    def whole_warp(self, edit: Edit) -> None:
        """No function takes a mask."""

    def _call(self, *names: str) -> tuple[Node, list[Node]] | None:
        """The call at the span's column and its arguments, if its name matches one of these patterns."""
        call = self.call_here()
        if not (call and re.fullmatch("|".join(names), callee_name(self.source, call))):
            return None
        return (call, arguments_of(call)) if arguments_of(call) else None

    def surround(self, edit: Edit) -> Spelling | None:
        """A barrier with no flags gets its fences by getting flags."""
        found = self._call(*_BARRIERS)
        return self._with_flags(found[1][0], _FLAGS[edit.new.space]) if found else None

    def set(self, edit: Edit) -> Spelling | None:
        if self.at.end_line and edit.op in (Op.BARRIER, Op.FENCE):
            # An earlier fix has added it, and the two are then spelt as one.
            return Spelling(f"strengthen the new statement beside line {self.at.line}")
        if edit.is_of_barrier:
            flag = _GLOBAL if edit.old.space is Space.SHARED else _LOCAL
            if found := self._call(*_BARRIERS):
                return self._with_flags(found[1][0], flag)
            return self._in_macro(flag)
        return self._set_fence(edit) if edit.op is Op.FENCE else self._set_atomic(edit)

    def _flags_with(self, flags: Node, added: str) -> str:
        text = self.text(flags)
        if text == "0":
            return added
        return f"({text}) | {added}" if flags.type == "conditional_expression" else f"{text} | {added}"

    def _with_flags(self, flags: Node, added: str) -> Spelling:
        changes = self.replace((flags.byte_range, self._flags_with(flags, added))).changes
        return Spelling(f"add `{added}` to the flags on line {changes[0].line}", changes)

    def _in_macro(self, flag: str) -> Spelling:
        """A barrier that a macro hides gets the flag at the macro's definition, if that is in this file."""
        name = next((self.text(node) for node in self.nodes_here() if node.type == "identifier"), "")
        text = self.source.text
        definitions = macro_definitions(name, text)
        written = (flags for each in definitions for flags in _WRITTEN_FLAGS.finditer(text, *each.span()))
        swaps = [(flags.span(1), f"{flags[1]} | {flag}") for flags in written if flag not in flags[1]]
        if not swaps:
            return Spelling(f"add `{flag}` to the flags of the barrier on line {self.at.line}")
        changes = self.replace(*swaps).changes
        lines = " and ".join(dict.fromkeys(f"on line {change.line}" for change in changes))
        return Spelling(f"add `{flag}` to the flags {lines}", changes)

    def _set_fence(self, edit: Edit) -> Spelling | None:
        old, new = edit.old, edit.new
        if found := self._call(*_BARRIERS):
            swaps = self._scope_swaps(found[1][1:], edit) if (old.order, old.space) == new[::2] else None
            return self.replace(*swaps) if swaps else None
        if not (found := self._call(_FENCE, *_LEGACY_FENCES.values())):
            return None
        call, (flags, *rest) = found
        added = "" if new.space is old.space else _GLOBAL if old.space is Space.SHARED else _LOCAL
        if added and new[:2] == old[:2]:
            return self._with_flags(flags, added)
        text = self._flags_with(flags, added) if added else self.text(flags)
        if not rest:
            return self.replace((call.byte_range, self._fence(text, new)))
        orders, scopes = self._order_swaps(call, edit), self._scope_swaps(rest[1:], edit)
        if orders is None or scopes is None:
            return None
        return self.replace(*[(flags.byte_range, text)] * bool(added), *orders, *scopes)

    def _set_atomic(self, edit: Edit) -> Spelling | None:
        """The atomics of 1.2 have no order and no scope to change."""
        calls = ((self._call(f"atomic_({names})(_explicit)?"), count) for names, count in _OPERANDS.items())
        found, count = next((each for each in calls if each[0]), (None, 0))
        if found is None:
            return None
        call, arguments = found
        orders = count + 1 + (edit.op is Op.ATOMIC_CAS)
        scope = f", {_SCOPES[edit.new.scope]}" if edit.new.scope is not Scope.DEVICE else ""
        if len(arguments) == count:
            named = [edit.new.order, order_on_failure(edit.new.order)][: orders - count]
            words = [*map(self.text, arguments), *(f"memory_order_{word(order)}" for order in named)]
            text = f"{callee_name(self.source, call)}_explicit({', '.join(words)}{scope})"
            return self.replace((call.byte_range, text))
        swaps, last = self._order_swaps(call, edit), arguments[-1]
        if swaps is None:
            return None
        if len(arguments) > orders:
            scopes = self._scope_swaps([last], edit)
            return None if scopes is None else self.replace(*swaps, *scopes)
        if not scope:
            return self.replace(*swaps)
        final = next((text for (start, _), text in swaps if start == last.start_byte), self.text(last))
        others = (swap for swap in swaps if swap[0][0] != last.start_byte)
        return self.replace(*others, (last.byte_range, final + scope))

    def _order_swaps(self, call: Node, edit: Edit) -> list[Swap] | None:
        """None unless the order is written out. A helper's parameter may be stronger at another call."""
        if edit.new.order is edit.old.order:
            return []
        written = {each.byte_range for each in arguments_of(call)}
        own = [each for each in self.order_arguments(edit.op) if each.text.span() in written]
        return own[0].swaps(edit) if len(own) == 1 and own[0].says(edit.old.order) else None

    def _scope_swaps(self, given: list[Node], edit: Edit) -> list[Swap] | None:
        if edit.new.scope is edit.old.scope:
            return []
        if len(given) != 1 or not self.text(given[0]).startswith("memory_scope_"):
            return None
        return [(given[0].byte_range, _SCOPES[edit.new.scope])]

    def update(self, edit: Edit) -> Spelling | None:
        names = OPERATORS[edit.update]
        if (update := self.assignment(*names)) is None:
            return None
        name = names[operator_of(update.node)].lower()
        return self._legacy_atomic(edit, update.node, update.target, name, update.operand)

    def atomic(self, edit: Edit) -> Spelling | None:
        """Only the atomics of 1.2 work on a plain `int`, and they have no load and no store."""
        if edit.op is Op.STORE:
            store = self.assignment("=")
            return store and self._legacy_atomic(edit, store.node, store.target, "xchg", store.operand)
        read = self.read_here()
        return self._legacy_atomic(edit, read, read, "or", "0") if read else None

    def _legacy_atomic(self, edit: Edit, old: Node, target: Node, name: str, operand: str) -> Spelling | None:
        """The text must show the type, since a compiler only warns if a float's address is passed."""
        type_ = type_of(self.source, target)
        integer = _ATOMIC_INTEGER.fullmatch(type_.base) if type_ and not type_.is_pointer else None
        if not integer or edit.new[:2] != (Order.RELAXED, Scope.DEVICE):
            return None
        function = f"{'atom' if 'long' in integer[0] else 'atomic'}_{name}"
        return self.replace((old.byte_range, f"{function}({self.address_of(target)}, {operand})"))
