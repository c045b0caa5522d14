"""Instructions in which the lanes of a warp meet (PTX ISA 9.7.9.6 and 9.7.13)."""

from __future__ import annotations

from gpusync.frontends.formats import F32
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.operation import B32, PRED, Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.refusals import Malformed
from gpusync.frontends.threads import lane
from gpusync.ir.attributes import Reduction
from gpusync.ir.numbers import Num
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.types import int32, uint32, uint64

REDUCTIONS = ("add", "min", "max", "and", "or", "xor")
WHOLE_WARP = 0xFFFF_FFFF


def _mask(op: Operation, operand: Operand) -> Num:
    mask = op.word(operand).to(uint64)
    return mask.eq(WHOLE_WARP).pick(ALL_LANES, mask)


def _ballot(mask: Num, vote: Num) -> Num:
    return mask.code.compute(Op.BALLOT, uint64, mask, vote).to(uint32)


def _write_pair(op: Operation, operand: Operand, value: Num, truth: Num) -> None:
    d, p = op.pair(operand)
    op.write(d, value, B32)
    if p:
        op.write(p, truth, PRED)


@means("shfl sync up|down|bfly|idx b32")
def shuffle(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand, members: Operand) -> None:
    mine, distance, control = lane(op.code).to(int32), op.word(b).to(int32) & 31, op.word(c).to(int32)
    segment = (control >> 8) & 31
    limit = (mine & segment) | (control & 31 & ~segment)
    if "idx" in op.form:
        source = (mine & segment) | (distance & ~segment)
    else:
        source = mine.binary(op.form.choose({"up": Op.SUB, "down": Op.ADD}, Op.XOR), distance)
    in_range = source >= limit if "up" in op.form else source <= limit
    operands = _mask(op, members), op.read(a), in_range.pick(source, mine).to(uint32)
    _write_pair(op, d, op.code.compute(Op.SHUFFLE, uint32, *operands), in_range)


@means("vote sync all|any|uni pred", "vote sync ballot b32")
def vote(op: Operation, d: Operand, a: Operand, members: Operand) -> None:
    mask, truth = _mask(op, members), op.predicate(a)
    if "uni" in op.form:
        op.write(d, op.code.compute(Op.MATCH_ALL, uint64, mask, truth.to(uint32)).ne(0))
    elif "all" in op.form:
        op.write(d, _ballot(mask, ~truth).eq(0))
    else:
        op.write(d, _ballot(mask, truth).ne(0) if "any" in op.form else _ballot(mask, truth))


@means("match any|all sync b32|b64")
def match(op: Operation, d: Operand, a: Operand, members: Operand) -> None:
    if "any" in op.form and op.pair(d)[1]:
        raise Malformed("only match.all sets a predicate")
    lanes = op.code.compute(
        Op.MATCH_ANY if "any" in op.form else Op.MATCH_ALL, uint64, _mask(op, members), op.read(a)
    )
    _write_pair(op, d, lanes.to(uint32), lanes.ne(0))


@means("redux sync add|min|max u32|s32", "redux sync and|or|xor b32")
def reduce(op: Operation, d: Operand, a: Operand, members: Operand) -> None:
    value, reduction = op.read(a), Reduction(op.form.which(REDUCTIONS))
    op.write(d, op.code.compute(Op.LANE_REDUCE, value.type, _mask(op, members), value, attribute=reduction))


@means("redux sync min|max {abs} {NaN} f32")
def reduce_floats(op: Operation, d: Operand, a: Operand, members: Operand) -> None:
    """The floats are mapped to integers in the same order, with a NaN at whichever end the opcode needs."""
    number, reduction = op.read(a), Reduction(op.form.which(REDUCTIONS))
    bits = number.signed & (F32.nan if "abs" in op.form else -1)
    nan = int32.max if ("NaN" in op.form) == ("max" in op.form) else int32.min
    key = number.is_nan.pick(nan, bits ^ (bits >> 31 & F32.nan))
    best = op.code.compute(Op.LANE_REDUCE, int32, _mask(op, members), key, attribute=reduction)
    op.write(d, best.eq(nan).pick(F32.nan, best ^ (best >> 31 & F32.nan)), B32)


@means("elect sync")
def elect(op: Operation, d: Operand, members: Operand) -> None:
    leader = _ballot(_mask(op, members), op.predicate(1)).apply(Op.TRAILING_ZEROS)
    _write_pair(op, d, leader, leader.eq(lane(op.code)))


@means("activemask b32")
def active_mask(op: Operation, d: Operand) -> None:
    op.write(d, op.code.compute(Op.LANE_MASK, uint64).to(uint32))


@means("bar warp sync")
def synchronize(op: Operation, members: Operand) -> None:
    op.code.do(Op.SYNC_LANE, _mask(op, members))
