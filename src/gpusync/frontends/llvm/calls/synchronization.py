"""Fences, barriers and waits."""

from __future__ import annotations

from collections.abc import Collection

from gpusync.frontends.llvm.atomics import Ordering
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.frame import Frame
from gpusync.frontends.llvm.values import Typed
from gpusync.ir.attributes import BarrierKind
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Space, bool_, uint32

_SPACES = {frozenset(["local"]): Space.SHARED, frozenset(["global"]): Space.GLOBAL}


def fence(frame: Frame, ordering: Ordering, spaces: Collection[str]) -> None:
    """`spaces` are the names that its annotation has, if it has one."""
    frame.code.do(Op.FENCE, space=_SPACES.get(frozenset(spaces), Space.GENERIC), **ordering)


@builtin("_Z13__syncthreadsv")
def synchronize_block(call: Call) -> None:
    call.code.do(Op.BARRIER)


@builtin("_Z10__syncwarpv")
def synchronize_wave(call: Call) -> None:
    call.code.do(Op.SYNC_WAVE, order=Order.ACQ_REL)


@builtin("__ockl_wgred_(add|and|or)_i32", "i32")
def reduce_block(call: Call, name: str, value: Num) -> Num:
    """HIP's `__syncthreads_count`, `_and` and `_or` give this a 0 or a 1."""
    code, false = call.code, call.code.constant(bool_, False)
    operands = value.like(0), value.like(0), value.eq(0) if name == "and" else value.ne(0), false
    count = code.compute(Op.NAMED_BARRIER, uint32, *operands, attribute=BarrierKind.REDUCE)
    return count if name == "add" else count.eq(0) if name == "and" else count.ne(0)


@builtin("llvm.amdgcn.(?:s.setprio|s.nop|sched.barrier|sched.group.barrier|iglp.opt)", "...")
def scheduling_hint(call: Call, *arguments: Typed) -> None:
    """These change only when instructions are issued."""
