"""`mbarrier` objects (PTX ISA 9.7.13.15). `ir/mbarriers.py` has the layout of their word."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.memory import ORDERS, SCOPES, SHARED, SPACES
from gpusync.frontends.ptx.operation import PRED, U32, U64, Operation
from gpusync.frontends.ptx.syntax import SINK, Operand
from gpusync.ir.attributes import AccessKind, AtomicOp
from gpusync.ir.mbarriers import BALANCED, BYTES, COUNTS, EXPECTED, LARGEST_COUNT, PENDING, PHASE
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Agent, Order, Scope, uint32, uint64

_WHERE = f"{{cta|cluster}} {{{SHARED}}} b64"


def mbarrier_at(op: Operation, address: Operand) -> Value:
    return op.pointer(address, 8, op.form.which(SPACES))


def signal(code: Code, mbarrier: Value, agent: Agent, change: Num, scope: Scope = Scope.CLUSTER) -> None:
    """Change an mbarrier's counts on behalf of the thread's operations of this kind, as they complete."""
    fields = {"attribute": AtomicOp.MBARRIER, "order": Order.RELEASE, "scope": scope, "agent": agent}
    code.do(Op.ATOMIC_UPDATE, mbarrier, change, **fields)


def arrivals(count: Num) -> Num:
    """The change that `count` arrivals make to an mbarrier's word."""
    return -(count.to(uint64) << PENDING)


@contextmanager
def tracked(code: Code, mbarrier: Value, agent: Agent, size: Num) -> Iterator[None]:
    """Make the accesses in the `with` block one asynchronous operation, of `size` bytes on the mbarrier."""
    code.do(Op.ASYNC_BEGIN, mbarrier, agent=agent)
    with code.acting_for(agent):
        yield
    signal(code, mbarrier, agent, -(size.to(uint64) << BYTES))


def _count(op: Operation, operand: Operand, least: int) -> Num:
    count = op.word(operand)
    message = f"an mbarrier's count must be from {least} to {LARGEST_COUNT}, not {{}}"
    op.code.require((count >= least) & (count <= LARGEST_COUNT), message, count)
    return count.to(uint64)


def _update(op: Operation, address: Operand, change: Num, order: Order, returns: bool) -> Num:
    """Give the mbarrier's old word if `returns`."""
    operands = mbarrier_at(op, address), change
    fields = {"attribute": AtomicOp.MBARRIER, "order": order, "scope": op.form.choose(SCOPES, Scope.BLOCK)}
    if returns:
        return op.code.compute(Op.ATOMIC_UPDATE, uint64, *operands, **fields)
    op.code.do(Op.ATOMIC_UPDATE, *operands, **fields)
    return change


@means("mbarrier init {shared|shared::cta} b64")
def initialise(op: Operation, address: Operand, expected: Operand) -> None:
    count = _count(op, expected, 1)
    word = count << PENDING | count << EXPECTED | BALANCED
    op.code.do(Op.STORE, mbarrier_at(op, address), word, attribute=AccessKind.MBARRIER)


@means("mbarrier inval {shared|shared::cta} b64")
def invalidate(op: Operation, address: Operand) -> None:
    op.code.do(Op.STORE, mbarrier_at(op, address), op.code.constant(uint64, 0), attribute=AccessKind.MBARRIER)


@means(f"mbarrier arrive|arrive_drop {{expect_tx|noComplete}} {{release|relaxed}} {_WHERE}")
def arrive(op: Operation, state: Operand, address: Operand, count: Operand = 1) -> None:
    expects, must_not_complete = "expect_tx" in op.form, "noComplete" in op.form
    arriving = _count(op, 1 if expects else count, 0)
    change = arrivals(arriving) + (_count(op, count, 0) << BYTES if expects else 0)
    if "arrive_drop" in op.form:
        change -= arriving << EXPECTED
    order = op.form.choose(ORDERS, Order.RELEASE)
    before = _update(op, address, change, order, state != SINK or must_not_complete)
    if must_not_complete:
        message = "this .noComplete arrival completes the phase"
        op.code.require(((before + change) & COUNTS).ne(BALANCED), message)
    op.write(state, before)


@means(f"mbarrier expect_tx|complete_tx {{relaxed}} {_WHERE}")
def count_bytes(op: Operation, address: Operand, count: Operand) -> None:
    change = _count(op, count, 0) << BYTES
    _update(op, address, change if "expect_tx" in op.form else -change, Order.RELAXED, False)


@means(f"mbarrier test_wait|try_wait {{parity}} {{acquire|relaxed}} {_WHERE}")
def test(
    op: Operation, d: Operand, address: Operand, state: Operand, time_limit: Operand | None = None
) -> None:
    parity = op.word(state).to(uint64) & 1 if "parity" in op.form else op.read(state, U64) >> PHASE
    word = op.code.compute(
        Op.ATOMIC_LOAD,
        uint64,
        mbarrier_at(op, address),
        parity,
        attribute=AccessKind.MBARRIER,
        order=op.form.choose(ORDERS, Order.ACQUIRE),
        scope=op.form.choose(SCOPES, Scope.BLOCK),
    )
    op.write(d, (word >> PHASE).ne(parity), PRED)


@means("mbarrier pending_count b64")
def pending_count(op: Operation, d: Operand, state: Operand) -> None:
    op.write(d, (op.read(state) >> PENDING).to(uint32) & LARGEST_COUNT, U32)
