"""Integer arithmetic (PTX ISA 9.7.1 and 9.7.2)."""

from __future__ import annotations

from gpusync.frontends.ptx.forms import Form, computes, means
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES
from gpusync.frontends.rounding import saturate
from gpusync.ir.numbers import Num, join
from gpusync.ir.ops import Op
from gpusync.ir.types import SIGNED, UNSIGNED, Scalar, int32, int64, uint8, uint32

INTEGERS = "u16|u32|u64|s16|s32|s64"
WORDS = "u32|s32|u64|s64"


def _sized(model: Scalar, bits: int) -> Scalar:
    return (SIGNED if model.is_signed else UNSIGNED)[bits]


@computes(f"add {INTEGERS}|u16x2|s16x2", "add sat s32")
def add(form: Form, a: Num, b: Num) -> Num:
    return saturate(a.to(int64) + b.to(int64), int32) if "sat" in form else a + b


@computes(f"sub {INTEGERS}", "sub sat s32")
def subtract(form: Form, a: Num, b: Num) -> Num:
    return saturate(a.to(int64) - b.to(int64), int32) if "sat" in form else a - b


@computes(f"mul lo|hi {INTEGERS}")
@computes("mul wide u16|u32|s16|s32", operands="wide a a")
def multiply(form: Form, a: Num, b: Num) -> Num:
    if "wide" in form:
        wide = _sized(a.type, 2 * a.type.bits)
        return a.to(wide) * b.to(wide)
    return a.apply(Op.MUL_HIGH, b) if "hi" in form else a * b


@computes(f"mad lo|hi {INTEGERS}", "mad hi sat s32")
@computes("mad wide u16|u32|s16|s32", operands="wide a a wide")
def multiply_add(form: Form, a: Num, b: Num, c: Num) -> Num:
    return add(form, multiply(form, a, b), c)


@computes("mul24 lo|hi u32|s32")
def multiply_24(form: Form, a: Num, b: Num) -> Num:
    wide = _sized(a.type, 64)
    product = (a << 8 >> 8).to(wide) * (b << 8 >> 8).to(wide)
    return (product >> 16 if "hi" in form else product).to(a.type)


@computes("mad24 lo|hi u32|s32", "mad24 hi sat s32")
def multiply_add_24(form: Form, a: Num, b: Num, c: Num) -> Num:
    return add(form, multiply_24(form, a, b), c)


@computes(f"sad {INTEGERS}")
def sum_of_absolute_difference(form: Form, a: Num, b: Num, c: Num) -> Num:
    return c + (a < b).pick(b - a, a - b)


@computes(f"div|rem {INTEGERS}")
def divide(form: Form, a: Num, b: Num) -> Num:
    """The ISA leaves division by zero open. An H100 gives all ones."""
    negating = b.eq(-1) if a.type.is_signed else b.eq(0)
    divisor = (b.eq(0) | negating).pick(1, b)
    return b.eq(0).pick(-1, negating.pick(-a, a / divisor) if form.mnemonic == "div" else a % divisor)


@computes("abs|neg s16|s32|s64")
def change_sign(form: Form, a: Num) -> Num:
    return abs(a) if form.mnemonic == "abs" else -a


@computes(f"min|max {INTEGERS}|u16x2|s16x2", "min|max relu s32|s16x2")
def extreme(form: Form, a: Num, b: Num) -> Num:
    result = a.min(b) if form.mnemonic == "min" else a.max(b)
    return result.max(0) if "relu" in form else result


@computes("dp4a u32|s32 u32|s32", "dp2a lo|hi u32|s32 u32|s32", operands="u32 d a u32")
def dot_product(form: Form, a: Num, b: Num, c: Num) -> Num:
    left = a.split(_sized(a.type, 8 if form.mnemonic == "dp4a" else 16))
    right = b.split(_sized(b.type, 8))[2 if "hi" in form else 0 :]
    for x, y in zip(left, right, strict=False):
        c += x.to(uint32) * y.to(uint32)
    return c


@computes("vabsdiff4 {add} u32 u32 u32")
def byte_differences(form: Form, a: Num, b: Num, c: Num) -> Num:
    """The one video instruction that nvcc's SIMD intrinsics still use."""
    differences = [x.max(y) - x.min(y) for x, y in zip(a.split(uint8), b.split(uint8), strict=True)]
    return (
        sum((difference.to(uint32) for difference in differences), c) if "add" in form else join(differences)
    )


@means(f"add|sub cc {WORDS}", f"addc|subc {{cc}} {WORDS}")
def add_with_carry(op: Operation, d: Operand, a: Operand, b: Operand) -> None:
    """Subtraction adds the complement, as the hardware does, so the flag is set when nothing is borrowed."""
    subtracts = op.form.mnemonic.startswith("sub")
    _add_carrying(op, d, op.read(a), ~op.read(b) if subtracts else op.read(b), subtracts)


@means(f"mad lo|hi cc {WORDS}", f"madc lo|hi {{cc}} {WORDS}")
def multiply_add_with_carry(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand) -> None:
    _add_carrying(op, d, multiply(op.form, op.read(a), op.read(b)), op.read(c), False)


def _add_carrying(op: Operation, d: Operand, a: Num, b: Num, first_carry: bool) -> None:
    flag, a = op.frame.carry, a.unsigned
    partial = a + b.unsigned
    total = partial + (flag if op.form.mnemonic.endswith("c") else flag.like(first_carry)).to(a.type)
    if "cc" in op.form:
        flag.assign((partial < a) | (total < partial))
    op.write(d, total, TYPES[f"u{a.type.bits}"])
