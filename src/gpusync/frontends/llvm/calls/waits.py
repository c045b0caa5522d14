"""Waits for the counters of a wave's pending accesses (AMDGPUUsage, "Memory Model", and the ISA guides).

A wait counts as a fence only where the compiler cannot move accesses across it. A wait that leaves some
accesses pending never counts, since the source does not say how many instructions each access becomes.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from gpusync.frontends.llvm.calls.synchronization import (
    BOTH_SPACES,
    acquire_after_barrier,
    add_fence,
    add_wait,
)
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.ops import Effect, Op
from gpusync.ir.types import Order, Scope, Space

_FIELDS = {
    "gfx9": {"vmcnt": 0xC00F, "lgkmcnt": 0x0F00},
    "gfx10": {"vmcnt": 0xC00F, "lgkmcnt": 0x3F00},
    "gfx1": {"vmcnt": 0xFC00, "lgkmcnt": 0x03F0},
}
"""By the start of a chip's name, the bits of each counter in the operand of `s_waitcnt`."""
_COUNTER = re.compile(r"([a-z]+cnt)(?:_sat)?\s*\(([^()]*)\)")


def number(text: str) -> int:
    try:
        return int(text.strip(), 0)
    except ValueError:
        raise Unsupported(f"the assembly operand `{text.strip()}`") from None


def _emptied(call: Call, instruction: str, operands: str) -> set[str]:
    """The counters that must all be zero before the instruction completes."""
    if named := _COUNTER.findall(operands):
        return {name for name, count in named if not number(count)}
    names = instruction.split("_")[2:]
    if names and not names[0].endswith("cnt"):
        return {"dscnt", "storecnt"} if names == ["idle"] else set()
    bits = number(operands.rpartition(",")[2])
    if names:
        # The last counter of a name such as s_wait_loadcnt_dscnt has the lowest byte.
        return {name for place, name in enumerate(reversed(names)) if not bits >> 8 * place & 0x3F}
    fields = next((each for chip, each in _FIELDS.items() if call.frame.linker.target.startswith(chip)), {})
    return {name for name, mask in fields.items() if not bits & mask}


def _wait_for(call: Call, counters: Collection[str]) -> None:
    spaces = {Space.SHARED for name in counters if name in ("lgkmcnt", "dscnt")}
    # On CDNA, LLVM's own fence for a block waits only for shared memory. Triton writes that wait by hand.
    if call.frame.linker.is_cdna and ("vmcnt" in counters or (spaces and call.frame.index.is_tritons)):
        spaces.add(Space.GLOBAL)
    if "vscnt" in counters or "storecnt" in counters:
        # The readers must still invalidate their cache, which takes a real fence.
        add_fence(call.code, [Space.GLOBAL], {"order": Order.RELEASE, "scope": Scope.BLOCK})
    if spaces:
        add_wait(call.frame, spaces)


def wait_in_assembly(call: Call, instruction: str, operands: str, clobbers_memory: bool) -> None:
    """A wait counts if it clobbers memory, or if Triton placed it, since Triton is tested with its waits."""
    if clobbers_memory or call.frame.index.is_tritons:
        _wait_for(call, _emptied(call, instruction, operands))


@builtin(r"llvm.amdgcn.(s.wait(?:cnt|.[a-z]+cnt))", "constant")
def wait(call: Call, name: str, count: int) -> None:
    """Outside Triton this needs a clobber first, or LLVM may move stores past (ROCm/rocm-libraries 10893)."""
    last = next(
        (each for each in reversed(call.code.block.instructions) if each.op.effect is not Effect.PURE), None
    )
    is_pinned = last is not None and last is call.frame.notes.get(clobber_memory)
    wait_in_assembly(call, name.replace(".", "_"), str(count), is_pinned)


def keep_after_barrier(call: Call) -> None:
    """After a bare barrier, a clobber acquires the spaces for which no cache needs to be invalidated."""
    acquire_after_barrier(call.code, BOTH_SPACES if call.frame.linker.is_cdna else [Space.SHARED])


def clobber_memory(call: Call) -> None:
    """A memory clobber orders a wave's accesses: the compiler moves none past it, nor does the hardware."""
    keep_after_barrier(call)
    call.code.do(Op.SYNC_WAVE, order=Order.ACQ_REL)
    call.frame.notes[clobber_memory] = call.code.block.instructions[-1]
