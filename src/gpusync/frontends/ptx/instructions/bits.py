"""Logic, shifts and bit fields (PTX ISA 9.7.1, 9.7.8 and `prmt` of 9.7.9)."""

from __future__ import annotations

from gpusync.frontends.ptx.forms import Form, computes, means
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.syntax import Operand
from gpusync.ir.numbers import Num, join
from gpusync.ir.ops import Op
from gpusync.ir.types import int8, uint8, uint16, uint32, uint64

LOGIC = {"and": Op.AND, "or": Op.OR, "xor": Op.XOR}
COUNTS = {"popc": Op.POPCOUNT, "clz": Op.LEADING_ZEROS}

# Each of prmt's modes stands for four generic selectors, chosen by the low two bits of c.
PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def shift_left(a: Num, count: Num) -> Num:
    """Unlike the IR's shifts, PTX's take any count."""
    return (count < a.type.bits).pick(a << (count & a.type.bits - 1), 0)


def shift_right(a: Num, count: Num) -> Num:
    shifted = a >> count.min(a.type.bits - 1)
    return shifted if a.type.is_signed else (count < a.type.bits).pick(shifted, 0)


def _low_bits(model: Num, count: Num) -> Num:
    return ~shift_left(model.like(-1), count)


def _position(count: Num, field: Num) -> Num:
    """The ISA allows 0 to 255. Beyond that, an H100 looks at the low byte for 32-bit fields only."""
    return count & 0xFF if field.type.bits == 32 else count


def _limited(form: Form, count: Num) -> Num:
    return count.min(32) if "clamp" in form else count & 31


@computes("and|or|xor pred|b16|b32|b64")
def logic(form: Form, a: Num, b: Num) -> Num:
    return a.binary(LOGIC[form.mnemonic], b)


@computes("not pred|b16|b32|b64", "cnot b16|b32|b64")
def complement(form: Form, a: Num) -> Num:
    return ~a if form.mnemonic == "not" else a.eq(0).to(a.type)


@means("lop3 b32")
def look_up_table(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand, table: Operand) -> None:
    op.write(d, _truth_table(integer(table), op.read(a), op.read(b), op.read(c)))


def _truth_table(table: int, first: Num, *others: Num) -> Num:
    """Apply the boolean function with this truth table. `first` is the highest bit of a row's number."""
    if others:
        when_clear, when_set = _truth_table(table, *others), _truth_table(table >> 2 ** len(others), *others)
    else:
        when_clear, when_set = first.like(-(table & 1)), first.like(-(table >> 1 & 1))
    return (first & (when_set ^ when_clear)) ^ when_clear


@computes("shl b16|b32|b64", "shr b16|b32|b64|u16|u32|u64|s16|s32|s64", operands="d a u32")
def shift(form: Form, a: Num, count: Num) -> Num:
    return shift_left(a, count) if form.mnemonic == "shl" else shift_right(a, count)


@computes("shf l|r clamp|wrap b32")
def funnel_shift(form: Form, low: Num, high: Num, count: Num) -> Num:
    both, count = join([low, high]), _limited(form, count)
    return (both << count >> 32 if "l" in form else both >> count).to(uint32)


@computes("popc|clz b32|b64", operands="u32 a")
def count_bits(form: Form, a: Num) -> Num:
    return a.apply(COUNTS[form.mnemonic]).to(uint32)


@computes("brev b32|b64")
def reverse(form: Form, a: Num) -> Num:
    return a.apply(Op.REVERSE_BITS)


@computes("bfind {shiftamt} u32|u64|s32|s64", operands="u32 a")
def find_highest(form: Form, a: Num) -> Num:
    a = (a < 0).pick(~a, a)
    zeros = a.apply(Op.LEADING_ZEROS).to(uint32)
    return a.eq(0).pick(-1, zeros if "shiftamt" in form else a.type.bits - 1 - zeros)


@computes("fns b32", operands="b32 b32 u32 s32")
def find_nth_set(form: Form, mask: Num, base: Num, offset: Num) -> Num:
    """An H100 gives 0 for the one offset that has no absolute value."""
    return offset.eq(offset.type.min).pick(0, mask.code.call(_nth_set, mask, base, offset)[0])


def _nth_set(mask: Num, base: Num, offset: Num) -> list[Num]:
    code, downwards = mask.code, offset < 0
    ahead = shift_right(downwards.pick(mask.apply(Op.REVERSE_BITS), mask), downwards.pick(31 - base, base))
    ahead = code.variable(offset.eq(0).pick(ahead & 1, ahead))
    with code.count(mask.like(1), abs(offset).unsigned.min(33)):
        ahead.assign(ahead & (ahead - 1))
    distance = ahead.apply(Op.TRAILING_ZEROS)
    return [ahead.eq(0).pick(-1, downwards.pick(base - distance, base + distance))]


@computes("bfe u32|u64|s32|s64", operands="d a u32 u32")
def extract_field(form: Form, a: Num, start: Num, length: Num) -> Num:
    return _extended(shift_right(a, _position(start, a)), _position(length, a))


@computes("szext clamp|wrap u32|s32", operands="d a u32")
def extend(form: Form, a: Num, length: Num) -> Num:
    return _extended(a, _limited(form, length))


def _extended(a: Num, length: Num) -> Num:
    """The lowest bits of `a`, extended by its type's sign."""
    spare = a.type.bits - length.min(a.type.bits)
    return shift_right(shift_left(a, spare), spare)


@computes("bfi b32|b64", operands="d a a u32 u32")
def insert_field(form: Form, field: Num, into: Num, start: Num, length: Num) -> Num:
    start = _position(start, into)
    mask = shift_left(_low_bits(into, _position(length, into)), start)
    return (into & ~mask) | (shift_left(field, start) & mask)


@computes("bmsk clamp|wrap b32")
def field_mask(form: Form, start: Num, length: Num) -> Num:
    return shift_left(_low_bits(start, _limited(form, length)), _limited(form, start))


@computes(f"prmt b32 {{{'|'.join(PERMUTATIONS)}}}")
def permute(form: Form, a: Num, b: Num, selectors: Num) -> Num:
    if mode := form.which(PERMUTATIONS):
        table = join([a.code.constant(uint16, row) for row in PERMUTATIONS[mode]])
        selectors = (table >> (selectors & 3) * 16).to(uint32)
    source, chosen = join([a, b]), []
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (source >> (selector & 7).to(uint64) * 8).to(int8)
        chosen.append((selector & 8).ne(0).pick(byte >> 7, byte).to(uint8))
    return join(chosen)
