"""Conversions to and from floats of 8 and 16 bits.

AMD calls E4M3 `fp8` and E5M2 `bf8`. gfx942 has them in a form of its own, FNUZ. Its bias is one more, it
has no infinity, and its only NaN is in the place of negative zero.
"""

from __future__ import annotations

import math

from gpusync.frontends.formats import E4M3, E5M2, F16, F32, Format
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import Typed, as_float, from_words, words_of
from gpusync.frontends.rounding import narrow, widen
from gpusync.ir.numbers import Num, join
from gpusync.ir.types import float32, float64, uint8, uint16, uint32

FORMATS = {"fp8": E4M3, "bf8": E5M2}
_FNUZ_NAN = 0x80


def is_fnuz(call: Call) -> bool:
    return call.frame.linker.target.startswith("gfx94")


def from_byte(byte: Num, format_: Format, fnuz: bool) -> Num:
    if not fnuz:
        return widen(byte, format_)
    sign, magnitude = (byte & format_.sign).to(uint32), (byte & format_.nan).to(uint32)
    bits = sign << 24 | magnitude << F32.fraction_bits - format_.fraction_bits
    return byte.eq(_FNUZ_NAN).pick(math.nan, bits.view(float32) * 2.0 ** (F32.bias - format_.bias - 1))


def to_byte(number: Num, format_: Format, fnuz: bool) -> Num:
    """A number that is too large becomes an infinity, or a NaN where there is none."""
    if not fnuz:
        return narrow(number, format_)
    doubled = number.to(float64) * 2
    byte = narrow(doubled, format_._replace(has_infinity=False, has_nan=False), finite=True)
    too_large = (2 - 2.0 ** -(format_.fraction_bits + 1)) * 2.0 ** (format_.bias + 1)
    return (abs(doubled) < too_large).pick(byte.eq(_FNUZ_NAN).pick(0, byte), _FNUZ_NAN)


def _widened(call: Call, name: str, word: Num, first: int, count: int) -> list[Num]:
    return [
        from_byte(byte, FORMATS[name], is_fnuz(call)) for byte in word.split(uint8)[first : first + count]
    ]


def _narrowed(call: Call, name: str, numbers: list[Num], old: Typed, half: int) -> Typed:
    """The two bytes replace one half of the word `old`."""
    halves = words_of(old)[0].split(uint16)
    halves[half & 1] = join([to_byte(number, FORMATS[name], is_fnuz(call)) for number in numbers])
    return from_words([join(halves)], old.type)


def _power_of_two(scale: Num) -> Num:
    """Only a scale's exponent counts."""
    return (scale.unsigned & F32.infinity).view(float32)


@builtin("llvm.amdgcn.cvt.f32.(fp8|bf8)", "i32 constant")
def widen_one(call: Call, name: str, word: Num, byte: int) -> list[Num]:
    return _widened(call, name, word, byte, 1)


@builtin("llvm.amdgcn.cvt.pk.f32.(fp8|bf8)", "i32 constant")
def widen_two(call: Call, name: str, word: Num, half: int) -> list[Num]:
    return _widened(call, name, word, 2 * half, 2)


@builtin("llvm.amdgcn.cvt.scalef32.pk.(?:f32|f16|bf16).(fp8|bf8)", "i32 float constant")
def widen_two_and_scale(call: Call, name: str, word: Num, scale: Num, half: int) -> list[Num]:
    return [number * _power_of_two(scale) for number in _widened(call, name, word, 2 * half, 2)]


@builtin("llvm.amdgcn.cvt.pk.(fp8|bf8).f32", "float float any constant")
def narrow_two(call: Call, name: str, a: Num, b: Num, old: Typed, half: int) -> Typed:
    return _narrowed(call, name, [a, b], old, half)


@builtin("llvm.amdgcn.cvt.scalef32.pk.(fp8|bf8).f32", "any float float float constant")
def scale_and_narrow_two(call: Call, name: str, old: Typed, a: Num, b: Num, scale: Num, half: int) -> Typed:
    return _narrowed(call, name, [each / _power_of_two(scale) for each in (a, b)], old, half)


@builtin("llvm.amdgcn.cvt.scalef32.pk.(fp8|bf8).b?f16", "any any float constant")
def scale_and_narrow_pair(call: Call, name: str, old: Typed, pair: Typed, scale: Num, half: int) -> Typed:
    if pair.require(Kind.FLOAT).type.length != 2 or pair.type.bits != 32:
        raise call.mismatch()
    a, b = (as_float(part, pair.type.element) for part in pair.parts)
    return scale_and_narrow_two(call, name, old, a, b, scale, half)


@builtin("llvm.amdgcn.cvt.pkrtz", "float float")
def truncate_two(call: Call, a: Num, b: Num) -> list[Num]:
    return [widen(narrow(each, F16, "rz"), F16) for each in (a, b)]
