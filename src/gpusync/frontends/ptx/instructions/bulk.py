"""Bulk copies (PTX ISA 9.7.9.25.4), which go through the async proxy."""

from __future__ import annotations

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.mbarriers import tracked
from gpusync.frontends.ptx.instructions.memory import SHARED, load_vector
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.syntax import Operand
from gpusync.ir.attributes import Completion
from gpusync.ir.ops import Op
from gpusync.ir.types import Agent, int64, uint32


@means(f"cp async bulk {SHARED} global mbarrier::complete_tx::bytes {{L2::cache_hint}}")
def copy_in_bulk(
    op: Operation, destination: Operand, source: Operand, size: Operand, barrier: Operand, policy: Operand = 0
) -> None:
    code, count = op.code, op.word(size)
    code.require((count & 15).eq(0), "a bulk copy moves a multiple of 16 bytes, not {}", count)
    to, start = op.pointer(destination, 0, "shared"), op.pointer(source, 0, "global")
    with (
        tracked(code, op.pointer(barrier, 8, "shared"), Agent.BULK_TRACKED, count),
        code.count(code.constant(int64, 0), count.to(int64), 16) as offset,
    ):
        words = load_vector(code, code.offset(start, offset.value), uint32, 4)
        code.do(Op.STORE, code.offset(to, offset.value), *words)


@means("cp async bulk commit_group")
def commit(op: Operation) -> None:
    op.code.do(Op.ASYNC_COMMIT, agent=Agent.BULK_GROUPED)


@means("cp async bulk wait_group {read}")
def wait_for_groups(op: Operation, newest: Operand) -> None:
    completion = Completion.READS if "read" in op.form else None
    op.code.do(Op.ASYNC_WAIT, op.word(integer(newest)), agent=Agent.BULK_GROUPED, attribute=completion)
