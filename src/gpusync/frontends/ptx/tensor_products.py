"""The arithmetic of `tcgen05.mma`, whose types are known only from its descriptor (PTX ISA 9.7.16.4.2).

Each step is a routine that all of a kernel's instructions share. A decoded row or column is one flat list,
with the value and the exponent of each of its `Factor`s.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.frontends.formats import F16
from gpusync.frontends.ptx.dot_products import Factor, Product, dot, factors, kept_by_sparse_row
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.refusals import refuse_if
from gpusync.frontends.rounding import narrow, widen
from gpusync.ir.numbers import Num, join, join_each
from gpusync.ir.program import Register
from gpusync.ir.types import float32, float64, int32, uint8, uint32


class Kind(NamedTuple):
    bits: int
    """The room that an element takes in tensor memory."""
    inputs: tuple[tuple[int, str], ...]
    """The types that A and B may have, each with its code in the descriptor."""
    results: tuple[tuple[int, str], ...] = ()
    """The same for D, which is always f32 if the kind is block-scaled."""

    @property
    def elements(self) -> int:
        """How many elements a stored row of A has."""
        return 256 // self.bits

    @property
    def padded_bits(self) -> tuple[int, ...]:
        """The sizes of the types of which shared memory holds 16 packed elements in every 16 bytes."""
        return (4, 6) if self.inputs is _NARROW else ()


_NARROW = ((0, "e4m3"), (1, "e5m2"), (3, "e2m3"), (4, "e3m2"), (5, "e2m1"))
_FLOATS = ((0, "f16"), (1, "f32"))
KINDS = {
    "kind::tf32": Kind(32, ((2, "tf32"),), ((1, "f32"),)),
    "kind::f16": Kind(16, ((0, "f16"), (1, "bf16")), _FLOATS),
    "kind::f8f6f4": Kind(8, _NARROW, _FLOATS),
    "kind::i8": Kind(8, ((0, "u8"), (1, "s8")), ((2, "s32"),)),
    "kind::mxf8f6f4": Kind(8, _NARROW),
    "kind::mxf4": Kind(4, ((1, "e2m1"),)),
    "kind::mxf4nvf4": Kind(4, ((1, "e2m1"),)),
}


class Descriptor(NamedTuple):
    """An instruction descriptor. A `side` is 0 for A and 1 for B."""

    kind: Kind
    word: Num

    def field(self, first: int, bits: int = 1) -> Num:
        return self.word >> first & (1 << bits) - 1

    @property
    def m(self) -> Num:
        return self.field(24, 5) * 16

    @property
    def n(self) -> Num:
        return self.field(17, 6) * 8

    @property
    def sparsity_selector(self) -> Num:
        return self.field(0, 2) if self.kind.bits >= 16 else self.word.like(0)

    def input_type(self, side: int) -> Num:
        return self.field(7 + 3 * side, 3)

    def is_transposed(self, side: int) -> Num:
        return self.field(15 + side).ne(0)

    def packed_bits(self, side: int) -> Num:
        """The size of an element in shared memory, if the kind has `padded_bits`."""
        type_ = self.input_type(side)
        return (type_ < 3).pick(8, type_.eq(5).pick(4, type_.like(6)))

    def first_scale(self, side: int) -> Num:
        """The byte of a word at which the scales of a row or a column start."""
        return self.field(4 if side else 29, 2)

    def check(self, is_sparse: bool, scales: int) -> None:
        """Stop the launch if the types, or the options that go with them, are not valid or not modelled."""
        code, kind = self.word.code, self.kind
        types = [("A", self.input_type(0), kind.inputs), ("B", self.input_type(1), kind.inputs)]
        for name, given, known in [*types, ("D", self.field(4, 2), kind.results)]:
            if known:
                is_known = (given.like(sum(1 << number for number, _ in known)) >> given & 1).ne(0)
                code.require(is_known, f"this kind of tcgen05.mma has no type {{}} for {name}", given)
        message = "the descriptor of tcgen05.mma must have its sparsity bit if, and only if, it is .sp"
        code.require(self.field(2).eq(is_sparse), message)
        for side in range(2):
            if kind.bits == 4 or kind.padded_bits:
                is_narrow = (self.packed_bits(side) < 8) | (kind.bits == 4)
                refuse_if(
                    self.is_transposed(side) & is_narrow, "tcgen05.mma on transposed floats of 4 or 6 bits"
                )
            if scales:
                message = f"the {scales} scales of a row or a column cannot start at byte {{}} of a word"
                code.require((self.first_scale(side) % scales).eq(0), message, self.first_scale(side))
        if scales:
            refuse_if(self.field(31).ne(0), "tcgen05.mma with K = 96")


def decode(
    descriptor: Descriptor, side: int, words: Sequence[Num], scale_count: int, scales: Num
) -> list[Num]:
    """A row or a column, negated if the descriptor says so, and times its `scale_count` bytes of `scales`."""
    kind, word = descriptor
    own = scales >> descriptor.first_scale(side) * 8 & (1 << 8 * scale_count) - 1
    options = descriptor.input_type(side), descriptor.field(13 + side), descriptor.field(23)
    return word.code.mix(_decode, kind, scale_count, *options, own, *words)


def _decode(
    kind: Kind, scale_count: int, type_: Num, negates: Num, is_power: Num, scales: Num, *words: Num
) -> list[Num]:
    code = type_.code
    flat = [each for word in words for each in code.call(_decode_word, kind, type_, word)]
    if flat[0].type is int32:
        return flat
    sign = Factor(negates.ne(0).pick(code.constant(float64, -1), 1), code.constant(int32, 0))
    multipliers = [_scale(byte, is_power).times(sign) for byte in scales.split(uint8)[:scale_count]] or [sign]
    run = kind.elements // len(multipliers)
    return _flat([each.times(multipliers[index // run]) for index, each in enumerate(_factors(flat))])


def _scale(byte: Num, is_power: Num) -> Factor:
    (power,), (fraction,) = factors([byte], TYPES["ue8m0"]), factors([byte & 0x7F], TYPES["ue4m3"])
    return Factor(*(is_power.ne(0).pick(*pair) for pair in zip(power, fraction, strict=True)))


def _decode_word(kind: Kind, type_: Num, word: Num) -> list[Num]:
    code = word.code
    results: list[Num] = []
    for number, name in kind.inputs:
        with code.when(type_.eq(number).value):
            if name == "e2m1" and kind.bits == 8:
                decoded = _flat(factors([word >> 2], TYPES[name])[::2])
            else:
                decoded = _flat(factors([word], TYPES[name]))
            results = results or [Num(code, Register(each.type)) for each in decoded]
            for result, value in zip(results, decoded, strict=True):
                result.assign(value)
    return results


def _flat(elements: Sequence[Factor]) -> list[Num]:
    return [part for element in elements for part in element]


def _factors(flat: Sequence[Num]) -> list[Factor]:
    return [Factor(*pair) for pair in zip(flat[::2], flat[1::2], strict=True)]


def accumulate(
    descriptor: Descriptor, addend: Num, shift: int, row: Sequence[Num], column: Sequence[Num]
) -> Num:
    """The new word of D. `addend` is its old word, which is first divided by 2 to the power of `shift`."""
    code, kind = addend.code, descriptor.kind
    total, inputs = code.variable(addend), TYPES[kind.inputs[0][1]]

    def add(result: PtxType, saturates: bool = False) -> None:
        before = _divided(addend.split(result.scalar)[0], shift)
        (after,) = code.mix(_dot, Product(inputs, inputs, result, saturates), before, *row, *column)
        total.assign(after.unsigned.to(uint32))

    if not kind.results:
        add(TYPES["f32"])
    elif inputs.format is None:
        for saturates in (False, True):
            with code.when(descriptor.field(3).eq(saturates).value):
                add(TYPES["s32"], saturates)
    else:
        for number, name in kind.results:
            with code.when(descriptor.field(4, 2).eq(number).value):
                add(TYPES[name])
    return total


def _dot(product: Product, addend: Num, *flat: Num) -> list[Num]:
    elements = _factors(flat)
    return [dot(product, addend, elements[: len(elements) // 2], elements[len(elements) // 2 :])]


def _divided(addend: Num, shift: int) -> Num:
    if not shift:
        return addend
    return addend * 2.0**-shift if addend.type is float32 else narrow(widen(addend, F16) * 2.0**-shift, F16)


def select_sparse(kind: Kind, metadata: Sequence[Num], column: Sequence[Num]) -> list[Num]:
    """The half of a column of B that meets the stored elements of a sparse row (PTX ISA 9.7.16.10.8).

    Every two bits of the metadata choose one of four pieces. A tf32 is two pieces, and a piece of 4-bit
    floats is a pair.
    """
    return column[0].code.call(_select_sparse, 16 if kind.bits >= 16 else 8, join(metadata), *column)


def _select_sparse(bits: int, metadata: Num, *column: Num) -> list[Num]:
    return join_each(kept_by_sparse_row(join_each(column, bits // 8), metadata, bits), 32 // bits)
