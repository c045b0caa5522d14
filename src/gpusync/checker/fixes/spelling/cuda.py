"""Edits in CUDA C++ device code, in the style of the line: classic intrinsics, libcu++, or inline PTX."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gpusync.checker.fixes.edits import Action, Edit
from gpusync.checker.fixes.remedies import Addition, Amendment, ClusterSync, Commit, GroupWait, PhaseWait
from gpusync.checker.fixes.spelling import ptx
from gpusync.checker.fixes.spelling.cpp import FENCE, Swap
from gpusync.checker.fixes.spelling.device import CLASSIC_ATOMIC, DeviceCpp, suffix
from gpusync.checker.fixes.spelling.language import Phrases, Spelling, word
from gpusync.checker.fixes.spelling.libcu import scope_swaps
from gpusync.checker.fixes.spelling.operands import amended_text, amendment_advice
from gpusync.checker.source import indentation
from gpusync.ir.ops import Op
from gpusync.ir.types import Agent, Order, Scope, Type, float32, float64, int64, uint64
from gpusync.loading.cpp.expressions import type_of
from gpusync.loading.cpp.variables import declarations_of

if TYPE_CHECKING:
    from tree_sitter import Node

_DEVICE_SCOPE_ONLY = re.compile(r"half|bfloat16|short|int16_t")
"""The classic atomics on these types have no `_block` or `_system` form."""
_EXCHANGEABLE = re.compile(r"unsigned( long long)?( int)?|int|(\w*::)*u?int32_t")
"""The integers that `atomicExch` takes."""
_MBARRIER_TYPE = re.compile(r"(\w*::)*(u?int64_t|__mbarrier_t)|(unsigned )?long( long)?( int)?")
_WITHOUT_ATOMIC_SUB: dict[Type | None, str] = {
    float32: "float",
    float64: "double",
    **dict.fromkeys([int64, uint64], "unsigned long long"),
}


class Cuda(DeviceCpp):
    without_atomic_sub = _WITHOUT_ATOMIC_SUB
    phrases = Phrases(
        grid_barrier="`grid.sync()`",
        cluster_barrier="`cluster.sync()`; a relaxed arrival orders nothing",
        plain_load="use a plain load in place of `__ldg`, or drop `const __restrict__`",
    )

    def fence_order(self, edit: Edit) -> Order:
        """A new fence is a `__threadfence`, which is seq_cst."""
        if edit.action is Action.SET and self._opcodes(edit.op):
            return ptx.Ptx(self.at).fence_order(edit)
        explicit = edit.action is Action.SET and len(self.order_arguments(edit.op)) == 1
        return edit.new.order if explicit else Order.SEQ_CST

    def addition(self, addition: Addition) -> str | None:
        if isinstance(addition, PhaseWait):
            return self._phase_wait(addition)
        return self._toolkit_calls(addition) or f'asm volatile("{addition.ptx};" ::: "memory");'

    def name_for(self, addition: Addition) -> str:
        if isinstance(addition, PhaseWait):
            return f"a wait on `{addition.mbarrier}` for parity {addition.parity}"
        if calls := self._toolkit_calls(addition):
            return " and ".join(f"`{call}`" for call in calls.rstrip(";").split("; "))
        return super().name_for(addition)

    def _toolkit_calls(self, addition: Addition) -> str:
        """Empty unless the toolkit has calls for it, of a kind that the file uses already."""
        if isinstance(addition, ClusterSync):
            group = re.search(r"(?:\w+::)*this_cluster\(\)", self.source.code)
            return f"{group[0]}.sync();" if group else ""
        if (
            not isinstance(addition, Commit | GroupWait)
            or addition.agent is not Agent.COPY
            or "__pipeline_" not in self.source.code
        ):
            return ""
        if isinstance(addition, Commit):
            return "__pipeline_commit();"
        return "__pipeline_commit(); " * addition.commits + f"__pipeline_wait_prior({addition.newest});"

    def _phase_wait(self, wait: PhaseWait) -> str | None:
        declared = list(declarations_of(self.source, wait.mbarrier.name))
        if not any(_MBARRIER_TYPE.fullmatch(each.base) and each.symbols in ([], ["[]"]) for each in declared):
            return None
        loop = f"{{ .reg .pred p; L: {wait.ptx}.shared::cta.b64 p, [%0], {wait.parity}; @!p bra L; }}"
        address = f"(unsigned)__cvta_generic_to_shared(&{wait.mbarrier})"
        indent = self.line[: indentation(self.line)]
        return f'asm volatile("{loop}"\n{indent}             :: "r"({address}) : "memory");'

    def set_mbarrier(self, edit: Edit) -> Spelling | None:
        blocks = (node for node in self.nodes if node.type == "gnu_asm_expression")
        opcodes = [each for block in blocks for each in self.find(ptx.MBARRIER_OPCODES[edit.op], block)]
        if len(opcodes) == 1 and self.source.code[opcodes[0].end()] not in '".':
            text = ptx.respelled(opcodes[0], edit)
            return self.replace((opcodes[0].span(), text)) if text else None
        if edit.new.scope > Scope.CLUSTER:
            return None
        if edit.new.order is edit.old.order and len(scopes := self.find(r"\bscope_cta\b")) == 1:
            return self.replace((scopes[0].span(), "scope_cluster"))
        what = "wait" if edit.op is Op.ATOMIC_LOAD else "arrival"
        return Spelling(
            f"give the {what} on line {self.at.line} `.{word(edit.new.order)}.{ptx.SCOPES[edit.new.scope]}`"
        )

    def amend(self, edit: Edit) -> Spelling | None:
        assert isinstance(edit.remedy, Amendment)
        old = self.source.code[slice(*edit.extent)] if edit.extent else ""
        new = amended_text(old, edit.remedy)
        if edit.extent is None or new is None:
            return None
        spelling = self.replace((edit.extent, new))
        return spelling._replace(advice=amendment_advice(old, new, spelling.changes[0].line))

    def set(self, edit: Edit) -> Spelling | None:
        if opcodes := self._opcodes(edit.op):
            # An opcode that runs to the end of its string may go on in the next string, or in a macro.
            whole = len(opcodes) == 1 and self.source.code[opcodes[0].end()] not in '".'
            text = ptx.respelled(opcodes[0], edit) if whole else None
            return self.replace((opcodes[0].span(), text)) if text else None
        if edit.op is Op.FENCE and len(fences := self.find(FENCE)) == 1:
            return self.replace((fences[0].span(), self.statement(edit).rstrip(";")))
        if edit.op in (Op.ATOMIC_UPDATE, Op.ATOMIC_CAS):
            atomics = [
                each for each in self.find(CLASSIC_ATOMIC) if (each[2] or "") == suffix(edit.old.scope)
            ]
            if len(atomics) > 1:
                atomics = [each for each in atomics if (each[1] == "atomicCAS") == (edit.op is Op.ATOMIC_CAS)]
            if len(atomics) == 1:
                return self._set_classic(atomics[0], edit)
        return self._set_libcu(edit)

    def _opcodes(self, op: Op) -> list[re.Match[str]]:
        """The opcodes that may be this instruction's, on any line of the `asm` statements on this line."""
        blocks: list[Node | None] = [node for node in self.nodes if node.type == "gnu_asm_expression"]
        found = (each for block in blocks or [None] for each in self.find(ptx.OPCODE, block))
        in_strings = (each for each in found if self.source.skeleton[each.start()] == " ")
        return ptx.candidates(in_strings, op)

    def _set_classic(self, atomic: re.Match[str], edit: Edit) -> Spelling | None:
        call = self.call_around(atomic)
        arguments = call.child_by_field_name("arguments") if call else None
        pointer = type_of(self.source, next(iter(arguments.named_children), None) if arguments else None)
        if edit.new.order is not edit.old.order or (pointer and _DEVICE_SCOPE_ONLY.search(pointer.base)):
            return None
        return self.replace((atomic.span(), atomic[1] + suffix(edit.new.scope)))

    def _set_libcu(self, edit: Edit) -> Spelling | None:
        swaps: list[Swap] = []
        if edit.new.order is not edit.old.order:
            orders = [order for order in self.order_arguments(edit.op) if order.says(edit.old.order)]
            if len(orders) != 1:
                return self._elsewhere(edit) if edit.op is Op.FENCE else None
            swaps += orders[0].swaps(edit)
        if edit.new.scope is not edit.old.scope:
            scopes = scope_swaps(self, edit)
            if not scopes:
                return self._elsewhere(edit)
            swaps += scopes
        return self.replace(*swaps)

    def _elsewhere(self, edit: Edit) -> Spelling:
        """Advice with no changes, for when the text to change is in a macro, a wrapper or another file."""
        if edit.op is Op.FENCE and edit.new.order is Order.SEQ_CST:
            return Spelling(f"make the fence on line {self.at.line} `{self.statement(edit).rstrip(';')}`")
        wanted = [f"`cuda::thread_scope_{word(edit.new.scope)}`"]
        if edit.new.order is not edit.old.order:
            wanted.append(f"`cuda::memory_order_{word(edit.new.order)}`")
        what = "fence" if edit.op is Op.FENCE else "atomic"
        return Spelling(f"give the {what} on line {self.at.line} {' and '.join(wanted)}")

    def whole_warp(self, edit: Edit) -> Spelling | None:
        active = self.only(r"\b__activemask\(\)") if edit.op is Op.LANE_MASK else None
        return self.swap((active, "0xffffffffu")) if active else super().whole_warp(edit)

    def atomic(self, edit: Edit) -> Spelling | None:
        """Only relaxed accesses have a classic form."""
        if edit.new.order is not Order.RELAXED:
            return None
        if edit.op is Op.LOAD:
            return Spelling(f"make the read on line {self.at.line} volatile or atomic")
        if assignment := self.assignment("="):
            store, target, address, value = assignment
            type_ = type_of(self.source, target)
            if type_ and type_.is_integer and not _EXCHANGEABLE.fullmatch(type_.base):
                return Spelling(f"make the write on line {self.at.line} volatile or atomic")
            return self.replace((store.byte_range, f"atomicExch{suffix(edit.new.scope)}({address}, {value})"))
        return None
