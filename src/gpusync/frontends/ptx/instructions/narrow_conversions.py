"""The forms of `cvt` that Blackwell adds: floats of 4 and 6 bits, scales, and stochastic rounding."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.frontends.formats import BF16, F16, F32, UE8M0
from gpusync.frontends.ptx.forms import Form, computes, means
from gpusync.frontends.ptx.instructions.conversions import float_to_float
from gpusync.frontends.ptx.instructions.floats import clamp, format_of, outlined
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES
from gpusync.frontends.rounding import exponent_of, narrow, power_of_two, widen
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num, join
from gpusync.ir.ops import Op
from gpusync.ir.types import float64, uint8, uint16

_PAIRS = "e2m1x2|e2m3x2|e3m2x2"


def _packed(form: Form, elements: Sequence[Num]) -> Num:
    """The destination's value, from its elements, lowest first."""
    if form.type.bits // form.type.elements == 4:
        elements = [low | high << 4 for low, high in zip(elements[::2], elements[1::2], strict=True)]
    return join(elements)


@computes(f"cvt rn {{relu}} satfinite {_PAIRS} f32")
def floats_to_pair(form: Form, high: Num, low: Num) -> Num:
    return _packed(form, [float_to_float(form, low), float_to_float(form, high)])


@means(
    f"cvt rn {{relu}} satfinite {_PAIRS} f16x2",
    f"cvt rn {{relu}} satfinite e4m3x2|e5m2x2|{_PAIRS} bf16x2",
    f"cvt rn {{relu}} f16x2 {_PAIRS}",
    "cvt rn bf16x2 ue8m0x2",
)
def pair_to_pair(op: Operation, d: Operand, a: Operand) -> None:
    elements = op.elements(a, op.form.types[1])
    if len(elements) == 1:
        elements = [elements[0] & 15, elements[0] >> 4]
    op.write(d, _packed(op.form, [float_to_float(op.form, element) for element in elements]))


@computes("cvt rz|rp {satfinite} ue8m0x2 bf16x2")
@outlined
def float_to_scale(form: Form, a: Num) -> Num:
    """The sign is dropped, and no result is below the smallest scale."""
    number = widen(a, format_of(form))
    bits, unit = number.unsigned & F32.nan, 1 << F32.fraction_bits
    exponent = (bits <= unit // 2).pick(0, bits + (unit - 1) * ("rp" in form) >> F32.fraction_bits)
    return number.is_nan.pick(UE8M0.nan, exponent.min(UE8M0.nan - ("satfinite" in form)).to(uint8))


@computes("cvt rz|rp {satfinite} ue8m0x2 f32")
def floats_to_scales(form: Form, high: Num, low: Num) -> Num:
    return join([float_to_scale(form, low), float_to_scale(form, high)])


@outlined
def _stochastic(form: Form, a: Num, random: Num) -> Num:
    """Round away from zero if the dropped digits and 16 random ones carry when they are added."""
    format_, number = form.type.format, clamp(form, a).to(float64)
    assert format_
    unit = power_of_two(exponent_of(number).max(1 - format_.bias).min(BF16.bias) - format_.fraction_bits)
    steps = (abs(number) / unit + random.to(float64) * 2.0**-16).math(MathFunction.FLOOR)
    return narrow((steps * unit).math(MathFunction.COPYSIGN, number), format_, "rn", "satfinite" in form)


@computes("cvt rs {relu} {satfinite} f16x2|bf16x2 f32", operands="d a a b32")
def floats_to_pair_stochastically(form: Form, high: Num, low: Num, random: Num) -> Num:
    unused = F16.fraction_bits - BF16.fraction_bits if form.type.format == F16 else 0
    pairs = zip((low, high), random.split(uint16), strict=True)
    return join([_stochastic(form, number, bits << unused) for number, bits in pairs])


@means("cvt rs {relu} satfinite e4m3x4|e5m2x4|e2m3x4|e3m2x4|e2m1x4 f32")
def floats_to_four_stochastically(op: Operation, d: Operand, a: Operand, random: Operand) -> None:
    """Two elements share 16 random bits. The ISA does not say how, so here one reads them backwards."""
    bits = op.word(random)
    shared = bits.split(uint16)
    if op.form.type.bits == 16:
        shared = [join(bits.split(uint8)[first::2]) for first in range(2)]
    draws = [draw for each in shared for draw in (each, each.apply(Op.REVERSE_BITS))]
    numbers = [op.read(item, TYPES["f32"]) for item in reversed(op.vector(a, 4))]
    op.write(d, _packed(op.form, [_stochastic(op.form, *each) for each in zip(numbers, draws, strict=True)]))
