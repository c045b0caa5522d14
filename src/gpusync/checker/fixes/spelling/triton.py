"""Edits in Triton, which has orders and scopes on its atomics, a block barrier, and no fence."""

from __future__ import annotations

import ast

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.remedies import Addition, Commit, Fence, GroupWait, PhaseWait
from gpusync.checker.fixes.spelling.calls import PythonSyntax, argument, name_of, unpacks
from gpusync.checker.fixes.spelling.language import Phrases, Spelling, word
from gpusync.checker.fixes.spelling.ptx import SCOPES
from gpusync.ir.attributes import ProxyFence
from gpusync.ir.ops import Op
from gpusync.ir.types import Agent, Order, Space

_SEM_POSITION = 3
_GLUON_WAITS = {
    Agent.COPY: "async_copy.wait_group({})",
    Agent.BULK_GROUPED: "tma.store_wait({})",
    Agent.WGMMA: "warpgroup_mma_wait({}, deps=[...])",
}
_GLUON_CALLS: dict[Addition, str] = {
    Commit(Agent.COPY): "async_copy.commit_group()",
    **{Commit(agent): "tcgen05_commit" for agent in Agent if agent >= Agent.TENSOR_MMA},
    Fence(ProxyFence.ASYNC, Space.SHARED): "fence_async_shared()",
}


class Triton(PythonSyntax):
    phrases = Phrases(
        grid_barrier="a counter that each program adds to and polls, with `tl.atomic_add`",
        flag="set it with `tl.atomic_xchg`, and poll it by adding 0 with `tl.atomic_add`",
        bounds="give the access a `mask` that leaves out the offsets beyond the tensor",
        bounds_of_swap="`tl.atomic_cas` takes no mask, so use `tl.where` to give the offsets beyond "
        "the tensor a valid address, and have them store the value that they expect",
    )

    def statement(self, edit: Edit) -> str | None:
        prefix = self.imported_as("triton.language") or "tl."
        return f"{prefix}debug_barrier()" if edit.op is Op.BARRIER else None

    def name_for(self, addition: Addition) -> str:
        """Gluon has calls for a pipeline's parts. Plain Triton has only inline assembly."""
        is_gluon = "gluon" in self.source
        if isinstance(addition, PhaseWait) and is_gluon:
            return "`mbarrier.wait`"
        if isinstance(addition, GroupWait) and is_gluon and addition.agent in _GLUON_WAITS:
            # `tma.store_wait` waits only for a store's reads.
            if addition.agent is not Agent.BULK_GROUPED or addition.only_reads:
                commit = "`async_copy.commit_group()` and " * (
                    addition.commits and addition.agent is Agent.COPY
                )
                return f"{commit}`{_GLUON_WAITS[addition.agent].format(addition.newest)}`"
        if is_gluon and addition in _GLUON_CALLS:
            return f"`{_GLUON_CALLS[addition]}`"
        prefix = "gl." if is_gluon else self.imported_as("triton.language") or "tl."
        if isinstance(addition, PhaseWait) or not addition.can_be_added:
            return f"{super().name_for(addition)}, through `{prefix}inline_asm_elementwise`"
        return f'`{prefix}inline_asm_elementwise("{addition.ptx}; // $0", "=r", [], {prefix}int32, False, 1)`'

    def set(self, edit: Edit) -> Spelling | None:
        call = self.call("atomic_")
        if call is None or edit.op is Op.FENCE or edit.new.order is Order.SEQ_CST:
            return None
        wanted = {}
        if edit.new.order is not edit.old.order:
            wanted["sem"] = _SEM_POSITION, f'"{word(edit.new.order)}"'
        if edit.new.scope is not edit.old.scope:
            wanted["scope"] = _SEM_POSITION + 1, f'"{SCOPES[edit.new.scope]}"'
        if not wanted:  # The edit is to a fence or a barrier that Triton puts around the atomic.
            return None
        keywords = [f"{name}={text}" for name, (_, text) in wanted.items()]
        advice = f"give `{name_of(call)}` on line {self.at.line} `{', '.join(keywords)}`"
        changes, added = [], []
        for keyword, (name, (position, text)) in zip(keywords, wanted.items(), strict=True):
            given = argument(call, position, name)
            if unpacks(call) or not isinstance(given, ast.Constant | None):
                return Spelling(advice)
            if given is None:
                added.append(keyword)
            else:
                changes.append(self.replace(given, text))
        return Spelling(advice, (*changes, *([self.append_arguments(call, added)] if added else [])))

    def whole_warp(self, edit: Edit) -> None:
        return None
