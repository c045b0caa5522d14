"""`mma` on floats of 8 bits and fewer, and the loads and stores of their fragments (PTX ISA 9.7.14)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gpusync.frontends.formats import F16, F32
from gpusync.frontends.ptx.dot_products import Factor, Product, dot, factors
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.matrices import (
    COUNTS,
    MMA,
    RowAddresses,
    fragments,
    lines,
    multiply,
    shape_of,
)
from gpusync.frontends.ptx.operation import B32, Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.rounding import narrow, widen
from gpusync.frontends.threads import from_lane, lane
from gpusync.ir.numbers import Num, join, join_each
from gpusync.ir.ops import Op
from gpusync.ir.types import uint8, uint32

_ANY = "e4m3|e5m2|e3m2|e2m3|e2m1"
_SCALES = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4}
_PACKED_BITS = {"b6x16_p32": 6, "b4x16_p64": 4}
_UNPACKING = "b8x16 b6x16_p32|b4x16_p64"
_SHARED = "{shared|shared::cta}"


@means(*(f"{MMA} m16n8k16|m16n8k32 {sum_} e4m3|e5m2 e4m3|e5m2 {sum_}" for sum_ in ("f16", "f32")))
def multiply_bytes(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand) -> None:
    """An H100 has no such instruction, so this follows the code that ptxas writes for it.

    That code widens the factors to f16 and sums the low halves of their registers, then the high halves. It
    adds C last, rounding to nearest.
    """
    (m, _, k), product = shape_of(op.form), _product(op)
    values = op.code.call(_multiply_bytes, product, m, k, *fragments(op, product, a, b, c), sited=True)
    op.write_all(op.vector(d, len(values)), values, B32)


def _multiply_bytes(product: Product, m: int, k: int, *registers: Num) -> list[Num]:
    code, count, halves = registers[0].code, k // 16, product._replace(left=TYPES["f16"], right=TYPES["f16"])
    a, b, c = registers[: 2 * count], registers[2 * count : 3 * count], registers[3 * count :]
    widened = [code.call(_widened, product.left, x) for x in a] + [
        code.call(_widened, product.right, y) for y in b
    ]
    sums = [code.constant(uint32, 0)] * len(c)
    for half in zip(*widened, strict=True):
        sums = multiply(halves, m, k // 2, [*half, *sums])
    return [code.call(_added, product.result, x, y)[0] for x, y in zip(sums, c, strict=True)]


def _added(type_: PtxType, first: Num, second: Num) -> list[Num]:
    format_, pairs = (
        type_.format or F32,
        zip(first.split(type_.scalar), second.split(type_.scalar), strict=True),
    )
    return [join([narrow(widen(x, format_) + widen(y, format_), format_) for x, y in pairs])]


def _widened(type_: PtxType, register: Num) -> list[Num]:
    return join_each([narrow(widen(byte, type_.format or F16), F16) for byte in register.split(uint8)], 2)


@means(*(f"{MMA} m16n8k32 kind::f8f6f4 {sum_} {_ANY} {_ANY} {sum_}" for sum_ in ("f16", "f32")))
def multiply_mixed(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand) -> None:
    values = multiply(_product(op), 16, 32, fragments(op, _product(op), a, b, c))
    op.write_all(op.vector(d, len(values)), values, B32)


def _product(op: Operation) -> Product:
    """Unless K is 64, an e2m1 is in the middle of a byte, where it reads as an e2m3 that ends in zeros."""
    result, *pair = op.form.types[:3]
    left, right = (TYPES["e2m3"] if each.bits == 4 and "m16n8k32" in op.form else each for each in pair)
    return Product(left, right, result)


@means(
    f"{MMA} m16n8k32 kind::mxf8f6f4 block_scale {{scale_vec::1X}} f32 {_ANY} {_ANY} f32 ue8m0",
    f"{MMA} m16n8k64 kind::mxf4 block_scale {{scale_vec::2X}} f32 e2m1 e2m1 f32 ue8m0",
    f"{MMA} m16n8k64 kind::mxf4nvf4 block_scale scale_vec::2X|scale_vec::4X f32 e2m1 e2m1 f32 ue8m0",
    f"{MMA} m16n8k64 kind::mxf4nvf4 block_scale scale_vec::4X f32 e2m1 e2m1 f32 ue4m3",
)
def multiply_scaled(
    op: Operation,
    d: Operand,
    a: Operand,
    b: Operand,
    c: Operand,
    a_scales: Operand,
    a_selectors: Operand,
    b_scales: Operand,
    b_selectors: Operand,
) -> None:
    count = op.form.choose(_SCALES, 1 if "m16n8k32" in op.form else 2)
    scales = []
    for data, selectors, threads in ((a_scales, a_selectors, 2), (b_scales, b_selectors, 4)):
        byte, thread = (op.read(each, TYPES["u16"]).to(uint32) for each in op.vector(selectors, 2))
        is_valid = (byte < 4) & (byte & count - 1).eq(0) & (thread < threads)
        op.code.require(is_valid, "no block scales have the selectors {} and {}", byte, thread)
        scales += [op.word(data) >> byte * 8, thread]
    operands = *scales, *fragments(op, _product(op), a, b, c)
    values = op.code.call(_multiply_scaled, _product(op), op.form.types[-1], count, *operands, sited=True)
    op.write_all(op.vector(d, 4), values, B32)


def _multiply_scaled(product: Product, scale: PtxType, count: int, *operands: Num) -> list[Num]:
    a_scales, a_thread, b_scales, b_thread, *registers = operands
    code, (rows, columns) = a_scales.code, lines(registers[:4], registers[4:6])
    for side in range(2):
        rows[side].append(from_lane(a_scales, (lane(code) & 28) + a_thread * 2 + side))
        columns[side].append(from_lane(b_scales, ((lane(code) & 3) * 2 + side) * 4 + b_thread))
    return [
        code.call(_scaled_dot, product, scale, count, addend.view(product.result.scalar), *row, *column)[0]
        for (row, column), addend in zip(itertools.product(rows, columns), registers[6:], strict=True)
    ]


def _scaled_dot(product: Product, scale: PtxType, count: int, addend: Num, *words: Num) -> list[Num]:
    """The words are a row and its scales, and then a column and its scales."""

    def scaled(line: Sequence[Num], type_: PtxType) -> list[Factor]:
        elements, scales = factors(line[:-1], type_), factors(line[-1:], scale)
        return [each.times(scales[index * count // len(elements)]) for index, each in enumerate(elements)]

    half = len(words) // 2
    return [dot(product, addend, scaled(words[:half], product.left), scaled(words[half:], product.right))]


@means(
    f"ldmatrix sync aligned m16n16 x1|x2 trans {_SHARED} b8",
    f"ldmatrix sync aligned m16n16 x1|x2 trans {_SHARED} {_UNPACKING}",
    f"ldmatrix sync aligned m8n16 x1|x2|x4 {_SHARED} {_UNPACKING}",
)
def load_matrices(op: Operation, d: Operand, address: Operand) -> None:
    count, bits = op.form.choose(COUNTS, 1), op.form.choose(_PACKED_BITS, 8)
    height = 16 if "trans" in op.form else 8
    group, first, rows = (
        lane(op.code) >> 2,
        (lane(op.code) & 3) * 4,
        RowAddresses(op, address, count * height),
    )
    elements = []
    for top in range(0, count * height, height):
        if "trans" in op.form:
            starts = [rows.start(first + top + step) for step in range(4)]
            elements += [_element(rows, start, group + right, bits) for right in (0, 8) for start in starts]
        else:
            start = rows.start(group + top)
            elements += [_element(rows, start, first + step, bits) for step in range(4)]
    op.write_all(op.vector(d, len(elements) // 4), join_each(elements, 4), B32)


def _element(rows: RowAddresses, start: Num, index: Num, bits: int) -> Num:
    """An element of a row that is packed with no gaps, moved to the bottom of a byte."""
    first = index * bits
    ends = [first, first + bits - 1] if bits == 6 else [first]
    word = join([rows.code.compute(Op.LOAD, uint8, rows.pointer(start, bit >> 3)) for bit in ends])
    return (word >> (first & 7)).to(uint8) & (1 << bits) - 1


@means(f"stmatrix sync aligned m16n8 x1|x2|x4 trans {_SHARED} b8")
def store_matrices(op: Operation, address: Operand, r: Operand) -> None:
    count, mine = op.form.choose(COUNTS, 1), lane(op.code)
    rows = RowAddresses(op, address, 8 * count)
    for matrix, item in enumerate(op.vector(r, count)):
        starts = [rows.start((mine & 3) * 2 + 8 * matrix + side) for side in range(2)]
        for index, byte in enumerate(op.read(item, B32).split(uint8)):
            op.code.do(Op.STORE, rows.pointer(starts[index % 2], (mine >> 2) + index // 2 * 8), byte)
