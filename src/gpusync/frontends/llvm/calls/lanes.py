"""Functions in which the active lanes of a wave exchange values. They order no memory."""

from __future__ import annotations

from itertools import islice

from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import I32, Kind
from gpusync.frontends.llvm.values import Typed, as_float, from_words, words_of, zero
from gpusync.frontends.refusals import Unsupported
from gpusync.frontends.threads import lane
from gpusync.ir.attributes import Reduction
from gpusync.ir.numbers import Code, Num, join
from gpusync.ir.ops import Op
from gpusync.ir.types import bool_, int32, uint32, uint64

_RECENT = 256
"""How many instructions back `active_lanes` looks for an earlier result."""


def active_lanes(code: Code) -> Num:
    """The wave's active lanes. They do not change within a basic block, so a recent result is reused."""
    recent = islice(reversed(code.block.instructions), _RECENT)
    known = next((each.results[0] for each in recent if each.op is Op.ACTIVE_LANES and each.results), None)
    return Num(code, known) if known else code.compute(Op.ACTIVE_LANES, uint64)


def ballot(vote: Num) -> Num:
    return vote.code.compute(Op.BALLOT, uint64, active_lanes(vote.code), vote)


def from_lane(value: Typed, source: Num, mask: Num | None = None) -> Typed:
    """The value in the lane `source`. If that lane takes no part, any use of the result is a fault."""
    code = source.code
    mask, source = mask or active_lanes(code), source.to(uint32) & 63
    read = [code.compute(Op.SHUFFLE, uint32, mask, word, source) for word in words_of(value)]
    return from_words(read, value.type)


def _if_there(
    value: Typed, source: Num, otherwise: Typed | None = None, is_valid: Num | None = None
) -> Typed:
    """As `from_lane`, but the ISA gives `otherwise`, or zero, if the lane is inactive or not `is_valid`."""
    code, source = source.code, source.to(uint32) & 63
    is_there = (active_lanes(code) >> source & 1).ne(0)
    is_there = is_there if is_valid is None else is_there & is_valid
    read = from_lane(value, is_there.pick(source, lane(code)))
    return Typed(value.type, [*map(is_there.pick, read.parts, (otherwise or zero(code, value.type)).parts)])


@builtin("__ockl_lane_u32")
def lane_index(call: Call) -> Num:
    return lane(call.code)


@builtin("llvm.amdgcn.mbcnt.(lo|hi)", "i32 i32")
def count_below(call: Call, half: str, mask: Num, start: Num) -> Num:
    """How many of the mask's bits stand for lanes below this one, in the low or the high half of a wave."""
    mine = lane(call.code)
    if mask.constant == uint32.max:
        return start + (mine.min(32) if half == "lo" else mine.max(32) - 32)
    return start + (mask & _lanes_below(mine).split(uint32)[half == "hi"]).apply(Op.POPCOUNT)


@builtin("__ockl_activelane_u32")
def rank_among_active(call: Call) -> Num:
    return (active_lanes(call.code) & _lanes_below(lane(call.code))).apply(Op.POPCOUNT)


def _lanes_below(mine: Num) -> Num:
    return (mine.code.constant(uint64, 1) << mine) - 1


@builtin("llvm.amdgcn.ballot", "i1")
def vote(call: Call, truth: Num) -> Num:
    return active_lanes(call.code) if truth.constant else ballot(truth)


@builtin("llvm.amdgcn.icmp", "int int constant")
def vote_on_comparison(call: Call, a: Num, b: Num, predicate: int) -> Num:
    if a.type is not b.type or predicate not in (32, 33):
        raise Unsupported(f"{call.name} with a comparison other than equality")
    return ballot(a.eq(b) if predicate == 32 else a.ne(b))


@builtin("llvm.amdgcn.inverse.ballot", "int")
def own_bit(call: Call, mask: Num) -> Num:
    return (mask.to(uint64) >> lane(call.code) & 1).ne(0)


@builtin("__ockl_wf(any|all)_i32", "i32")
def any_or_all(call: Call, name: str, truth: Num) -> Num:
    return ballot(truth.ne(0)).ne(0) if name == "any" else ballot(truth.eq(0)).eq(0)


@builtin(r"__ockl_wfred_(add|min|max|and|or|xor)_([iuf])(?:32|64)", "any")
def reduce(call: Call, name: str, kind: str, value: Typed) -> Num:
    return reduced(active_lanes(call.code), Reduction(name), kind, value)


def reduced(mask: Num, reduction: Reduction, kind: str, value: Typed) -> Num:
    """`kind` is i, u or f. Floats are combined from the lowest lane up."""
    code, is_arithmetic = mask.code, reduction in (Reduction.ADD, Reduction.MIN, Reduction.MAX)
    number = value.require(Kind.FLOAT if kind == "f" and is_arithmetic else Kind.INTEGER).one
    if kind != "f":
        number = number.to(int32) if number.type is bool_ else number.signed if kind == "i" else number
        return code.compute(Op.LANE_REDUCE, number.type, mask, number, attribute=reduction)
    remaining = code.variable(mask)

    def lowest() -> Num:
        return as_float(from_lane(value, remaining.apply(Op.TRAILING_ZEROS), mask).one, value.type)

    total = code.variable(lowest())
    with code.loop(lambda: (remaining & remaining - 1).ne(0)):
        remaining.assign(remaining & remaining - 1)
        total.assign(total.binary(Op[reduction.name], lowest()))
    return total


@builtin("llvm.amdgcn.readfirstlane", "any")
def first_lane(call: Call, value: Typed) -> Typed:
    if all(part.constant is not None for part in value.parts):
        return value
    return from_lane(value, active_lanes(call.code).apply(Op.TRAILING_ZEROS))


@builtin("llvm.amdgcn.readlane", "any i32")
def read_lane(call: Call, value: Typed, source: Num) -> Typed:
    return from_lane(value, source & call.lanes - 1)


@builtin("llvm.amdgcn.writelane", "any i32 any")
def write_lane(call: Call, value: Typed, target: Num, old: Typed) -> Typed:
    if value.type is not old.type:
        raise call.mismatch()
    return Typed(old.type, [*map(lane(call.code).eq(target & call.lanes - 1).pick, value.parts, old.parts)])


@builtin("llvm.amdgcn.ds.bpermute", "i32 any")
def pull(call: Call, byte: Num, value: Typed) -> Typed:
    return from_lane(value, byte >> 2 & call.lanes - 1)


@builtin("llvm.amdgcn.ds.permute", "i32 any")
def push(call: Call, byte: Num, value: Typed) -> Typed:
    """Each lane sends its value. A lane gets that of the highest one that sends to it, or else zero."""
    mine, senders = lane(call.code), active_lanes(call.code)
    for bit in range((call.lanes - 1).bit_length()):
        voters = ballot((byte >> 2 + bit & 1).ne(0))
        senders &= (mine >> bit & 1).ne(0).pick(voters, ~voters)
    return _if_there(value, 63 - senders.apply(Op.LEADING_ZEROS), None, senders.ne(0))


@builtin("llvm.amdgcn.ds.swizzle", "any constant")
def swizzle(call: Call, value: Typed, pattern: int) -> Typed:
    """The pattern permutes each four lanes, or else masks the index within each 32 by and, or and xor."""
    mine = lane(call.code)
    if pattern >= 0xC000:
        raise Unsupported("a rotation or an FFT by ds_swizzle")
    if pattern & 0x8000:
        return _if_there(value, _within_four(mine, pattern))
    return _if_there(value, (mine & (pattern & 31 | 32) | pattern >> 5 & 31) ^ pattern >> 10 & 31)


def _within_four(mine: Num, pattern: int) -> Num:
    return mine & ~3 | mine.like(pattern & 0xFF) >> (mine & 3) * 2 & 3


def _dpp_source(mine: Num, control: int, lanes: int) -> tuple[Num, Num]:
    """The lane that a DPP control reads, and whether there is one. A row is 16 lanes."""
    kind, count, row, column, always = control >> 4, control & 15, mine & ~15, mine & 15, mine.eq(mine)
    if control < 0x100:
        return _within_four(mine, control), always
    by_kind = {
        0x10: lambda: (mine + count, column + count < 16),
        0x11: lambda: (mine - count, column >= count),
        0x12: lambda: (row | mine - count & 15, always),
        0x15: lambda: (row | count, always),
        0x16: lambda: (mine ^ count, always),
    }
    by_control = {
        0x130: lambda: (mine + 1, mine < lanes - 1),
        0x134: lambda: (mine + 1 & lanes - 1, always),
        0x138: lambda: (mine - 1, mine > 0),
        0x13C: lambda: (mine - 1 & lanes - 1, always),
        0x140: lambda: (mine ^ 15, always),
        0x141: lambda: (mine ^ 7, always),
        0x142: lambda: (row - 1, mine >= 16),
        0x143: lambda: (mine.like(31), mine >= 32),
    }
    if not (source := by_kind.get(kind) or by_control.get(control)):
        raise Unsupported(f"the DPP control {control:#x}")
    return source()


@builtin("llvm.amdgcn.update.dpp", "any any constant constant constant constant")
def update_dpp(
    call: Call, old: Typed, value: Typed, control: int, rows: int, banks: int, zeroes: int
) -> Typed:
    """A lane keeps `old` if its row or bank of four is masked, or if it has no source and not `zeroes`."""
    if old.type is not value.type:
        raise call.mismatch()
    mine = lane(call.code)
    source, is_valid = _dpp_source(mine, control, call.lanes)
    moved = _if_there(value, source, None if zeroes else old, is_valid)
    if rows & banks & 15 == 15:
        return moved
    is_written = (mine.like(rows) >> (mine >> 4) & mine.like(banks) >> (mine >> 2 & 3) & 1).ne(0)
    return Typed(old.type, [*map(is_written.pick, moved.parts, old.parts)])


@builtin("llvm.amdgcn.mov.dpp", "any constant constant constant constant")
def move_dpp(call: Call, value: Typed, control: int, rows: int, banks: int, zeroes: int) -> Typed:
    """LLVM leaves the result open for a lane that is not written. Here such a lane keeps its own value."""
    return update_dpp(call, value, value, control, rows, banks, zeroes)


@builtin("llvm.amdgcn.permlane(x?)16", "any any i32 i32 constant constant")
def permute_row(
    call: Call, crosses: str, old: Typed, value: Typed, low: Num, high: Num, fetches: int, zeroes: int
) -> Typed:
    """Each lane has four bits that name a column, of its own row or of the other one of its 32 lanes."""
    if old.type is not value.type:
        raise call.mismatch()
    mine = lane(call.code)
    column = (join([low, high]) >> (mine & 15) * 4).to(uint32) & 15
    return _if_there(value, (mine & ~15) ^ (16 if crosses else 0) | column, None if zeroes else old)


@builtin("llvm.amdgcn.permlane(16|32).swap", "i32 i32 constant constant")
def swap_rows(call: Call, width: str, first: Num, second: Num, fetches: int, zeroes: int) -> list[Num]:
    """The odd groups of `width` lanes of `first` change places with the even groups of `second`."""
    mine = lane(call.code)
    is_odd = (mine & int(width)).ne(0)
    other = _if_there(Typed(I32, [is_odd.pick(first, second)]), mine ^ int(width)).one
    return [is_odd.pick(other, first), is_odd.pick(second, other)]
