"""Edits in PTX."""

from __future__ import annotations

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.language import Language, Spelling, word
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope

SCOPES = {Scope.BLOCK: "cta", Scope.CLUSTER: "cluster", Scope.DEVICE: "gpu", Scope.SYSTEM: "sys"}
OPCODE = r"\b(ld|st|atom|red|fence|membar)((?:\.[\w:]+)+)"

_BARRIERS = {Op.BARRIER: "bar.sync 0;", Op.SYNC_LANE: "bar.warp.sync 0xffffffff;"}
_STRENGTHS = {*map(word, Order), *SCOPES.values(), "volatile", "weak", "sc", "gl"}


class Ptx(Language):
    scopes = tuple(SCOPES)

    def fence_order(self, edit: Edit) -> Order:
        """One-way fences need sm_90 and PTX 8.6, which the file may not declare."""
        return max(edit.new.order, Order.ACQ_REL)

    def statement(self, edit: Edit) -> str:
        return f"{_fence(edit)};" if edit.op is Op.FENCE else _BARRIERS[edit.op]

    def set(self, edit: Edit) -> Spelling | None:
        opcode = self.only(OPCODE)
        if opcode is None:
            return None
        if edit.op is Op.FENCE:
            return self.swap((opcode, _fence(edit)))
        if edit.new.order is Order.SEQ_CST or (opcode[1] == "red" and edit.new.order.acquires):
            return None
        kept = [qualifier for qualifier in opcode[2].split(".")[1:] if qualifier not in _STRENGTHS]
        return self.swap((opcode, ".".join([opcode[1], word(edit.new.order), SCOPES[edit.new.scope], *kept])))

    def remove(self) -> Spelling | None:
        return self.delete_line() if self.only(r"^\s*(fence|membar)[\w.]+;\s*$") else None


def _fence(edit: Edit) -> str:
    order = "sc" if edit.new.order is Order.SEQ_CST else word(edit.new.order)
    return f"fence.{order}.{SCOPES[edit.new.scope]}"
