"""Barriers of a block or a cluster (PTX ISA 9.7.13.1 and 9.7.13.3)."""

from __future__ import annotations

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.memory import ORDERS
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.ir.attributes import Alignment, BarrierKind
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, bool_, uint32

_ALIGNMENTS: dict[str, Alignment | None] = {"aligned": Alignment.ALIGNED}


def _is_aligned(op: Operation) -> bool:
    return op.form.mnemonic == "bar" or "aligned" in op.form


def _operands(op: Operation, name: Operand, threads: Operand | None, vote: Num) -> list[Num]:
    number, count = op.word(name), op.word(0 if threads is None else threads)
    op.code.require(number < 16, "a block has barriers 0 to 15, not {}", number)
    op.code.require((count & 31).eq(0), "a barrier's count must be a multiple of 32 threads, not {}", count)
    return [number, count, vote, op.code.constant(bool_, _is_aligned(op))]


@means("bar|barrier {cta} sync {aligned}")
def synchronize(op: Operation, name: Operand, threads: Operand | None = None) -> None:
    operands = _operands(op, name, threads, op.predicate(0))
    if _is_aligned(op) and operands[0].constant == 0 and threads is None:
        frees = op.next_opcode().startswith("tcgen05.dealloc")
        op.code.do(Op.BARRIER, attribute=Alignment.BEFORE_FREEING if frees else None)
    else:
        op.code.compute(Op.NAMED_BARRIER, uint32, *operands, attribute=BarrierKind.SYNC)


@means("bar|barrier {cta} arrive {aligned}")
def arrive(op: Operation, name: Operand, threads: Operand) -> None:
    op.code.do(Op.NAMED_BARRIER, *_operands(op, name, threads, op.predicate(0)), attribute=BarrierKind.ARRIVE)


@means("bar|barrier {cta} red popc {aligned} u32", "bar|barrier {cta} red and|or {aligned} pred")
def reduce(op: Operation, d: Operand, name: Operand, b: Operand, c: Operand | None = None) -> None:
    threads, vote = (None, op.predicate(b)) if c is None else (b, op.predicate(c))
    operands = _operands(op, name, threads, ~vote if "and" in op.form else vote)
    count = op.code.compute(Op.NAMED_BARRIER, uint32, *operands, attribute=BarrierKind.REDUCE)
    op.write(d, count if "popc" in op.form else count.eq(0) if "and" in op.form else count.ne(0))


@means("barrier cluster arrive {release|relaxed} {aligned}")
def arrive_in_cluster(op: Operation) -> None:
    op.code.do(
        Op.CLUSTER_ARRIVE,
        order=op.form.choose(ORDERS, Order.RELEASE),
        attribute=op.form.choose(_ALIGNMENTS, None),
    )


@means("barrier cluster wait {acquire} {aligned}")
def wait_in_cluster(op: Operation) -> None:
    op.code.do(Op.CLUSTER_WAIT, attribute=op.form.choose(_ALIGNMENTS, None))
