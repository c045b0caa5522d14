"""Where a thread is, and how it meets other threads."""

from __future__ import annotations

from gpusync.frontends.python.context import Context, primitive
from gpusync.frontends.python.operators import truth
from gpusync.frontends.python.promotion import integer_operand
from gpusync.frontends.python.values import Number, Value, Weak, require_known_integer
from gpusync.frontends.python.variables import Unreachable
from gpusync.ir.attributes import Axis
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import bool_, int64, uint32, uint64


def _position(context: Context, op: Op, axis: Value) -> Number:
    number = require_known_integer(axis, "an axis")
    if number not in (0, 1, 2):
        raise CompileError(f"there is no axis {number}", fix="use 0, 1 or 2, for CUDA's x, y and z")
    builder = context.builder
    return Number(builder.convert(builder.value(op, uint32, attribute=Axis(number)), int64))


@primitive
def thread_id(context: Context, axis: int = 0) -> Value:
    """This thread's place in its block."""
    return _position(context, Op.THREAD_ID, axis)


@primitive
def block_id(context: Context, axis: int = 0) -> Value:
    """This block's place in the grid."""
    return _position(context, Op.BLOCK_ID, axis)


@primitive
def num_threads(context: Context, axis: int = 0) -> Value:
    """How many threads a block has along `axis`."""
    return _position(context, Op.NUM_THREADS, axis)


@primitive
def num_blocks(context: Context, axis: int = 0) -> Value:
    """How many blocks the grid has along `axis`."""
    return _position(context, Op.NUM_BLOCKS, axis)


@primitive
def lane_id(context: Context) -> Value:
    """This thread's place in its warp."""
    return Number(context.builder.convert(context.builder.value(Op.LANE_ID, uint32), int64))


@primitive
def num_lanes(context: Context) -> Value:
    """How many lanes a full warp has: 32 or 64, known at compile time."""
    return Number(Constant(int64, context.traits.lanes))


def _mask(context: Context, mask: Value) -> Operand:
    if isinstance(mask, bool) or (isinstance(mask, Number) and mask.dtype is bool_):
        raise CompileError(
            "a bool cannot be a mask", fix="unlike in CUDA, the mask comes last, and may be left out"
        )
    return integer_operand(context.builder, ALL_LANES if mask is None else mask, uint64, "a mask")


@primitive
def lane_bits(context: Context, mask: Value) -> Value:
    """A `mask=` argument as the uint64 that the IR takes."""
    return Number(_mask(context, mask))


@primitive
def sync_threads(context: Context) -> None:
    """Wait for every thread of the block that has not exited, and order memory among them."""
    context.builder.emit(Op.BARRIER)


@primitive
def sync_lane(context: Context, mask: Value = None) -> None:
    """Wait for the lanes of `mask`, and order memory among them."""
    context.builder.emit(Op.SYNC_LANE, _mask(context, mask))


@primitive
def lane_mask(context: Context) -> Value:
    """The lanes that happen to be here together. Others on the same path may come earlier or later."""
    return Number(context.builder.value(Op.LANE_MASK, uint64))


@primitive
def ballot(context: Context, predicate: Value, mask: Value = None) -> Value:
    """The lanes of `mask` for which `predicate` is true."""
    builder = context.builder
    return Number(builder.value(Op.BALLOT, uint64, _mask(context, mask), truth(builder, predicate)))


@primitive
def exit(context: Context) -> None:
    """End this thread, from any depth of helpers."""
    context.builder.emit(Op.EXIT)
    raise Unreachable


@primitive
def clock(context: Context) -> Value:
    """The target's cycle counter, as a Python integer."""
    builder = context.builder
    return Number(builder.convert(builder.value(Op.CLOCK, uint64), int64), Weak.COUNT)


@primitive
def sleep(context: Context, ns: Value) -> None:
    """Let other threads run for about `ns` nanoseconds, up to a millisecond. It orders nothing."""
    builder = context.builder
    duration = builder.binary(Op.MAX, integer_operand(builder, ns, int64, "a duration"), 0)
    builder.emit(Op.SLEEP, builder.convert(builder.binary(Op.MIN, duration, 1_000_000), uint32))
