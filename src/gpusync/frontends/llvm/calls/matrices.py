"""A whole wave's matrix products, CDNA's MFMA and RDNA's WMMA, built from shuffles. They order no memory.

The layouts are those of AMD's ISA manuals. The products are summed in float64, and rounded once. These
instructions work on all lanes, whichever are active, so the whole wave must reach them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.frontends.formats import BF16, F16, TF32
from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls.narrow_floats import FORMATS, from_byte, is_fnuz
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import BFLOAT, HALF, I32, I64, Kind, vector
from gpusync.frontends.llvm.values import Bits, Typed, as_float, bits_of, from_bits, from_float, repacked
from gpusync.frontends.refusals import Unsupported
from gpusync.frontends.rounding import widen
from gpusync.frontends.threads import from_lane, lane
from gpusync.ir.numbers import Num, join
from gpusync.ir.types import UNSIGNED, float32, float64, int32, int64, uint32

_BITS = {"f64": 64, "f32": 32, "xf32": 32, "f16": 16, "bf16": 16, "i8": 8, "u8": 8, "fp8": 8, "bf8": 8}
_ELEMENT = "|".join(_BITS)


class _Product(NamedTuple):
    left: str
    right: str
    """The types of the factors' elements."""
    fnuz: bool
    rows: int
    columns: int
    groups: int
    """How many lanes a row of the left factor, or a column of the right one, is spread over."""
    blocks: int
    """How many independent products one instruction makes."""
    words: int
    """How many words of 32 or 64 bits a lane has of each factor."""


def _words(value: Typed) -> list[Num]:
    width = 64 if value.type.bits % 64 == 0 else 32
    return repacked(bits_of(value), [width] * (value.type.bits // width))


def _elements(words: Sequence[Num], type_: str, fnuz: bool) -> list[Num]:
    parts = [part for word in words for part in word.split(UNSIGNED[_BITS[type_]])]
    if type_ in ("i8", "u8"):
        return [(part.signed if type_ == "i8" else part).to(int64) for part in parts]
    if type_ in FORMATS:
        return [from_byte(part, FORMATS[type_], fnuz).to(float64) for part in parts]
    if format_ := {"f16": F16, "bf16": BF16, "xf32": TF32}.get(type_):
        return [widen(part, format_).to(float64) for part in parts]
    return [part.view(float32 if type_ == "f32" else float64).to(float64) for part in parts]


def _dot(product: _Product, *words: Num) -> list[Num]:
    half = len(words) // 2
    left, right = (
        _elements(words[:half], product.left, product.fnuz),
        _elements(words[half:], product.right, product.fnuz),
    )
    first, *others = (a * b for a, b in zip(left, right, strict=True))
    return [sum(others, first)]


def _line(product: _Product, words: Sequence[Num], position: Num, length: int, block: Num) -> list[Num]:
    """A row or a column of a factor of that block, from the lanes that have its parts."""
    lanes = (position + (block + product.blocks * group) * length for group in range(product.groups))
    return [from_lane(word, source) for source in lanes for word in words]


def _sum_of_products(product: _Product, row: Num, left_block: Num, *words: Num) -> list[Num]:
    """`words` are the caller's part of the left factor, and then a whole column of the right one."""
    own, column = words[: product.words], words[product.words :]
    return row.code.mix(_dot, product, *_line(product, own, row, product.rows, left_block), *column)


def _multiply(
    call: Call, product: _Product, a: Typed, b: Typed, outputs: Sequence[tuple[Num, Num, Num]]
) -> list[Num]:
    """Each output is a row, and the blocks of the two factors. Its column is the lane's."""
    code = call.code
    column, columns, sums = lane(call.code) % product.columns, {}, []
    for row, left_block, right_block in outputs:
        if right_block.value not in columns:
            columns[right_block.value] = _line(product, _words(b), column, product.columns, right_block)
        sums += code.call(
            _sum_of_products, product, row, left_block, *_words(a), *columns[right_block.value], sited=True
        )
    return sums


def _product(call: Call, shape: str, types: tuple[str, str], a: Typed, b: Typed, blocks: int) -> _Product:
    (rows, columns, depth), bits = map(int, shape.split("x")), a.type.bits
    if b.type.bits != bits or bits % 32 or not bits or _BITS[types[0]] != _BITS[types[1]]:
        raise call.mismatch()
    groups, left_over = divmod(depth * _BITS[types[0]], bits)
    if left_over or _BITS[types[0]] > bits or not 0 < groups * blocks * rows <= call.lanes or rows != columns:
        raise call.mismatch()
    return _Product(*types, is_fnuz(call), rows, columns, groups, blocks, len(_words(a)))


def _accumulated(call: Call, start: Typed, sums: Sequence[Num], clamps: int = 0) -> Typed:
    leaf = start.type.element
    if (
        start.type is not call.result
        or sums[0].type.is_float != (leaf.kind is Kind.FLOAT)
        or len(sums) != len(start.parts)
    ):
        raise call.mismatch()
    if leaf.kind is Kind.FLOAT:
        return Typed(
            start.type,
            [
                from_float(as_float(c, leaf).to(float64) + x, leaf)
                for c, x in zip(start.parts, sums, strict=True)
            ],
        )
    if leaf is not I32:
        raise call.mismatch()
    totals = [c.signed.to(int64) + x for c, x in zip(start.parts, sums, strict=True)]
    return Typed(start.type, [(x.max(int32.min).min(int32.max) if clamps else x).to(uint32) for x in totals])


@builtin(
    rf"llvm.amdgcn.mfma.[fi]\d\d.((?:4x4|16x16|32x32)x\d\d?).?({_ELEMENT})(?:.(fp8|bf8)|.1k)?",
    "any any any constant constant constant",
)
def mfma(
    call: Call,
    shape: str,
    left: str,
    right: str | None,
    a: Typed,
    b: Typed,
    c: Typed,
    spread: int,
    chosen: int,
    swizzle: int,
) -> Typed:
    """The blocks form groups of `2**spread`, each of which takes the left factor of its block `chosen`."""
    size, count = int(shape.partition("x")[0]), len(c.parts)
    if swizzle or (left == "f64" and size == 4):
        raise Unsupported(call.name + " with a swizzle of lanes" * bool(swizzle))
    blocks, left_over = divmod(count * 64, size * size)
    if left_over or count % 4 or call.lanes != 64 or spread > 4:
        raise call.mismatch()
    product = _product(call, shape, (left, right or left), a, b, blocks)
    # A lane has runs of consecutive rows of one column. The other lanes of that column have the runs between
    # those, and any lanes that are then left have other blocks.
    run = 1 if left == "f64" else 4
    runs_across = min(64 // size, size // run)
    runs_along = size // (run * runs_across)
    across, blocks_across = lane(call.code) / size, 64 // (size * runs_across)
    own_blocks = [across / runs_across + blocks_across * each for each in range(count // (run * runs_along))]
    outputs = []
    for block in own_blocks:
        left_block = (block >> spread << spread) + chosen % (1 << spread)
        rows = ((across % runs_across + runs_across * along) * run for along in range(runs_along))
        outputs += [(first + within, left_block, block) for first in rows for within in range(run)]
    return _accumulated(call, c, _multiply(call, product, a, b, outputs))


@builtin(
    "llvm.amdgcn.mfma.scale.f32.(16x16x128|32x32x64).f8f6f4", "any any any constant constant int i32 int i32"
)
def mfma_of_bytes(
    call: Call, shape: str, a: Typed, b: Typed, c: Typed, left: int, right: int, *scales: Num
) -> Typed:
    """To LLVM, two scales of zero mean the instruction that has no scales."""
    if max(left, right) > 1 or any(scale.constant != 0 for scale in scales[1::2]):
        raise Unsupported("an MFMA with scales, or of floats narrower than a byte")
    names = list(FORMATS)
    return mfma(call, shape, names[left], names[right], a, b, c, 0, 0, 0)


def _wmma_sums(call: Call, types: tuple[str, str], a: Typed, b: Typed) -> list[Num]:
    """On RDNA 3 a lane has a whole row, and every other row of the result. On RDNA 4 it has half of each."""
    if call.lanes != 32:
        raise Unsupported(f"{call.name} in waves of 64 lanes")
    product, half, block = (
        _product(call, "16x16x16", types, a, b, 1),
        lane(call.code) >> 4,
        call.code.constant(uint32, 0),
    )
    rows = (half + 2 * each if product.groups == 1 else half * 8 + each for each in range(8))
    return _multiply(call, product, a, b, [(row, block, block) for row in rows])


@builtin("llvm.amdgcn.wmma.f32.16x16x16.(f16|bf16|fp8|bf8)(?:.(fp8|bf8))?", "any any any")
def wmma(call: Call, left: str, right: str | None, a: Typed, b: Typed, c: Typed) -> Typed:
    return _accumulated(call, c, _wmma_sums(call, (left, right or left), a, b))


@builtin("llvm.amdgcn.wmma.i32.16x16x16.iu8", "constant any constant any any constant")
def wmma_of_integers(
    call: Call, a_is_signed: int, a: Typed, b_is_signed: int, b: Typed, c: Typed, clamps: int
) -> Typed:
    types = "i8" if a_is_signed else "u8", "i8" if b_is_signed else "u8"
    return _accumulated(call, c, _wmma_sums(call, types, a, b), clamps)


@builtin("llvm.amdgcn.wmma.(b?f16).16x16x16.b?f16(?:.tied)?", "any any any constant")
def wmma_of_halves(call: Call, type_: str, a: Typed, b: Typed, c: Typed, upper: int) -> Typed:
    """On RDNA 3 each result takes one half of a register."""
    leaf, parts = {"f16": HALF, "bf16": BFLOAT}[type_], list(c.parts)
    if c.type.element.bits != 16 or len(parts) not in (8, 16):
        raise call.mismatch()
    used, sums = slice(upper & 1, None, 2) if len(parts) == 16 else slice(None), vector(8, leaf)
    total = _accumulated(
        call._replace(result=sums), Typed(sums, parts[used]), _wmma_sums(call, (type_, type_), a, b)
    )
    parts[used] = total.parts
    return Typed(c.type, parts)


@builtin("llvm.amdgcn.ds.read.tr(8|16).b64", "ptr")
def transposed_load(call: Call, width: str, address: Typed) -> Typed:
    """Sixteen lanes load the rows of a matrix that has sixteen columns, and each gets one column."""
    if call.result.bits != 64:
        raise call.mismatch()
    bits, mine, own = int(width), lane(call.code), accesses.load(address, I64, 8).one
    count, column = 64 // bits, mine & 15
    sources = ((mine & ~15) + column / count + 16 // count * row for row in range(count))
    elements = [(from_lane(own, source) >> column % count * bits).to(UNSIGNED[bits]) for source in sources]
    return from_bits([Bits(join(elements), 64)], call.result)
