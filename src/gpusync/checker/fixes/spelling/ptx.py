"""Edits in PTX."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.remedies import Addition, Amendment, PhaseWait
from gpusync.checker.fixes.spelling.language import Language, Phrases, Spelling, word
from gpusync.checker.fixes.spelling.operands import PATTERNS, amended_text, amendment_advice
from gpusync.checker.patches import Change
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope

SCOPES = {Scope.BLOCK: "cta", Scope.CLUSTER: "cluster", Scope.DEVICE: "gpu", Scope.SYSTEM: "sys"}
OPCODE = r"(?:\b|(?<=\\[nt]))(ld|st|atom|red|fence|membar)((?:\.[\w:]+)+)"
"""In inline PTX, an opcode may follow the escape for a newline or a tab."""
MBARRIER_OPCODES = {
    Op.ATOMIC_UPDATE: r"(mbarrier\.arrive(?:_drop)?(?:\.expect_tx|\.noComplete)?)((?:\.[\w:]+)+)",
    Op.ATOMIC_LOAD: r"(mbarrier\.(?:try|test)_wait(?:\.parity)?)((?:\.[\w:]+)+)",
}

_STATEMENTS = {
    Op.BARRIER: "bar.sync 0;",
    Op.SYNC_LANE: "bar.warp.sync 0xffffffff;",
    Op.GRID_WAIT: "griddepcontrol.wait;",
}
_OPS = {
    "ld": (Op.ATOMIC_LOAD,),
    "st": (Op.ATOMIC_STORE,),
    **dict.fromkeys(["atom", "red"], (Op.ATOMIC_UPDATE, Op.ATOMIC_CAS)),
    **dict.fromkeys(["fence", "membar"], (Op.FENCE,)),
}
_OTHER_FENCE = re.compile(r"\.(proxy|mbarrier_init)\b")
_STRONG = {*map(word, Order), "volatile"}
_STRENGTHS = {*_STRONG, *SCOPES.values(), "weak", "sc", "gl"}


class Ptx(Language):
    scopes = tuple(SCOPES)
    phrases = Phrases(
        cluster_barrier="`barrier.cluster.arrive` and `.wait`; a relaxed arrival orders nothing",
        flag="store it with `st.release`, and poll it with `ld.acquire`",
        plain_load="drop `.nc` from the load",
    )

    def fence_order(self, edit: Edit) -> Order:
        """One-way fences need sm_90 and PTX 8.6, which the file may not declare."""
        return max(edit.new.order, Order.ACQ_REL)

    def statement(self, edit: Edit) -> str:
        return f"{_fence(edit)};" if edit.op is Op.FENCE else _STATEMENTS[edit.op]

    def set(self, edit: Edit) -> Spelling | None:
        opcodes = candidates(self.matches(OPCODE), edit.op)
        text = respelled(opcodes[0], edit) if len(opcodes) == 1 else None
        return self.swap((opcodes[0], text)) if text else None

    def addition(self, addition: Addition) -> str | None:
        return None if isinstance(addition, PhaseWait) else f"{addition.ptx};"

    def set_mbarrier(self, edit: Edit) -> Spelling | None:
        opcode = self.only(MBARRIER_OPCODES[edit.op])
        text = respelled(opcode, edit) if opcode else None
        return self.swap((opcode, text)) if opcode and text else None

    def amend(self, edit: Edit) -> Spelling | None:
        assert isinstance(edit.remedy, Amendment)
        found = self.only(PATTERNS[edit.remedy.operand])
        text = amended_text(found[1], edit.remedy) if found and not found[1].startswith("%") else None
        if found is None or text is None:
            return None
        change = Change(self.at.file, self.at.line, found.start(1), self.at.line, found.end(1), text)
        return Spelling(amendment_advice(found[1], text, self.at.line), (change,))

    def remove(self) -> Spelling | None:
        return self.delete_line() if self.only(r"^\s*(fence|membar)[\w.]+;\s*$") else None


def candidates(opcodes: Iterable[re.Match[str]], op: Op) -> list[re.Match[str]]:
    """The matches of `OPCODE` that may be an instruction of this kind."""
    found = [each for each in opcodes if op in _OPS[each[1]] and not _OTHER_FENCE.search(each[2])]
    # Beside a strong load or store, a plain one is not meant.
    return [
        each for each in found if each[1] not in ("ld", "st") or _STRONG & set(each[2].split("."))
    ] or found


def respelled(opcode: re.Match[str], edit: Edit) -> str | None:
    """The opcode with the edit's order and scope, or None if PTX has no such form."""
    if edit.op is Op.FENCE:
        return _fence(edit)
    if edit.new.order is Order.SEQ_CST or (opcode[1] == "red" and edit.new.order.acquires):
        return None
    if edit.is_mbarrier and edit.new.scope > Scope.CLUSTER:
        return None
    kept = [qualifier for qualifier in opcode[2].split(".")[1:] if qualifier not in _STRENGTHS]
    return ".".join([opcode[1], word(edit.new.order), SCOPES[edit.new.scope], *kept])


def _fence(edit: Edit) -> str:
    order = "sc" if edit.new.order is Order.SEQ_CST else word(edit.new.order)
    return f"fence.{order}.{SCOPES[edit.new.scope]}"
