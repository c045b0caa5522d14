"""Warp-wide matrix instructions (PTX ISA 9.7.14.5), built from shuffles. They order no memory.

A fragment spreads a matrix over the warp. Lane 4 * g + t holds parts of row g (column g, for B). The row is
cut into equal stretches, one for each register, and the lane holds quarter t of each.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from gpusync.frontends.ptx.dot_products import Product, packed_dot
from gpusync.frontends.ptx.forms import Form, means
from gpusync.frontends.ptx.instructions.memory import SPACES
from gpusync.frontends.ptx.operation import B32, Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import PtxType
from gpusync.frontends.threads import from_lane, lane
from gpusync.ir.numbers import Num, join, join_each
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Pointer, uint16, uint32

COUNTS = {"x1": 1, "x2": 2, "x4": 4}
MMA = "mma sync aligned row col"


def register_of(type_: PtxType) -> PtxType:
    return type_ if type_.bits == 64 else B32


@means(
    f"{MMA} m16n8k8|m16n8k16 f32 f16 f16 f32",
    f"{MMA} m16n8k8|m16n8k16 f16 f16 f16 f16",
    f"{MMA} m16n8k8|m16n8k16 f32 bf16 bf16 f32",
    f"{MMA} m16n8k4|m16n8k8 f32 tf32 tf32 f32",
    f"{MMA} m8n8k4|m16n8k4|m16n8k8|m16n8k16 {{rn}} f64 f64 f64 f64",
    f"{MMA} m8n8k16|m16n8k16|m16n8k32 {{satfinite}} s32 s8|u8 s8|u8 s32",
    f"{MMA} m8n8k32|m16n8k32|m16n8k64 {{satfinite}} s32 s4|u4 s4|u4 s32",
)
def multiply_accumulate(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand) -> None:
    (m, _, k), (result, left, right, _) = shape_of(op.form), op.form.types
    product = Product(left, right, result, "satfinite" in op.form)
    values = multiply(product, m, k, fragments(op, product, a, b, c))
    op.write_all(op.vector(d, len(values)), values, register_of(result))


def fragments(op: Operation, product: Product, a: Operand, b: Operand, c: Operand) -> list[Num]:
    """The bits in the registers of A, B and C."""
    m, n, k = shape_of(op.form)
    return [
        op.read(item, type_ if type_.bits >= 32 else B32).unsigned
        for operand, type_, elements in [
            (a, product.left, m * k),
            (b, product.right, k * n),
            (c, product.result, m * n),
        ]
        for item in op.vector(operand, elements * type_.bits // register_of(type_).bits // 32)
    ]


def shape_of(form: Form) -> tuple[int, ...]:
    return next(
        tuple(map(int, re.findall(r"\d+", word))) for word in form.modifiers if re.match(r"m\d", word)
    )


def multiply(product: Product, m: int, k: int, registers: Sequence[Num]) -> list[Num]:
    """The registers of D, from those of A, B and C. A has m rows and k columns, and B has 8 columns."""
    unsigned = (value.unsigned for value in registers)
    return registers[0].code.call(_multiply, product, m, k, *unsigned, sited=True)


def _multiply(product: Product, m: int, k: int, *registers: Num) -> list[Num]:
    halves = m // 8
    stretches = k * product.left.bits // registers[0].type.bits // 4
    a, rest = registers[: halves * stretches], registers[halves * stretches :]
    (rows, columns), c = lines(a, rest[:stretches]), rest[stretches:]
    addends = [element for register in c for element in register.split(product.result.scalar)]
    sums = [
        packed_dot(product, addend, row, column)
        for (row, column), addend in zip(itertools.product(rows, columns), addends, strict=True)
    ]
    return join_each(sums, 2) if product.result.bits == 16 else sums


def lines(a: Sequence[Num], b: Sequence[Num]) -> tuple[list[list[Num]], list[list[Num]]]:
    """The registers of the rows of A, and of the two columns of B, whose products this lane sums."""
    mine, halves = lane(a[0].code), len(a) // len(b)
    rows = [gather(a[half::halves], mine & 28) for half in range(halves)]
    return rows, [gather(b, ((mine & 3) * 2 + side) * 4) for side in range(2)]


def gather(stretches: Sequence[Num], first_lane: Num) -> list[Num]:
    """The registers of the row or column that four lanes hold between them.

    A double moves in halves, since the checker follows unset values only through shuffles of 32 bits.
    """
    return [
        join([from_lane(word, first_lane + quarter) for word in register.split(uint32)]).view(register.type)
        for register in stretches
        for quarter in range(4)
    ]


class RowAddresses:
    """The rows of an `ldmatrix` or `stmatrix`, whose addresses the first lanes give."""

    def __init__(self, op: Operation, address: Operand, count: int) -> None:
        self.code = code = op.code
        own = op.pointer(address, 16, op.form.which(SPACES))
        assert isinstance(own.type, Pointer)
        self._space, self._own = own.type.space, code.address(own)
        message = "a matrix's row must be at a multiple of 16 bytes"
        code.require((lane(code) >= count) | (self._own & 15).eq(0), message)

    def start(self, row: Num) -> Num:
        return from_lane(self._own, row)

    def pointer(self, start: Num, offset: Num) -> Value:
        return self.code.pointer(start + offset.to(start.type), self._space)


def _row_pointers(op: Operation, address: Operand, count: int) -> list[list[Value]]:
    """For each 8 by 8 matrix, where this lane's two elements are: together, or apart if it is transposed."""
    mine, rows = lane(op.code), RowAddresses(op, address, 8 * count)
    if "trans" in op.form:
        places = [((mine & 3) * 2 + side, (mine >> 2) * 2) for side in range(2)]
    else:
        places = [(mine >> 2, (mine & 3) * 4)]
    return [
        [rows.pointer(rows.start(row + 8 * matrix), offset) for row, offset in places]
        for matrix in range(count)
    ]


@means("ldmatrix sync aligned m8n8 x1|x2|x4 {trans} {shared|shared::cta} b16")
def load_matrices(op: Operation, d: Operand, address: Operand) -> None:
    count, part = op.form.choose(COUNTS, 1), uint16 if "trans" in op.form else uint32
    matrices = _row_pointers(op, address, count)
    values = [join([op.code.compute(Op.LOAD, part, pointer) for pointer in matrix]) for matrix in matrices]
    op.write_all(op.vector(d, count), values, B32)


@means("stmatrix sync aligned m8n8 x1|x2|x4 {trans} {shared|shared::cta} b16")
def store_matrices(op: Operation, address: Operand, r: Operand) -> None:
    count, part = op.form.choose(COUNTS, 1), uint16 if "trans" in op.form else uint32
    for matrix, item in zip(_row_pointers(op, address, count), op.vector(r, count), strict=True):
        for pointer, value in zip(matrix, op.read(item, B32).split(part), strict=True):
            op.code.do(Op.STORE, pointer, value)


@means("movmatrix sync aligned m8n8 trans b16")
def transpose(op: Operation, d: Operand, a: Operand) -> None:
    mine, value = lane(op.code), op.read(a, B32)
    pairs = [from_lane(value, ((mine & 3) * 2 + side) * 4 + (mine >> 3)) for side in range(2)]
    op.write(d, join([(pair >> (mine & 4) * 4).to(uint16) for pair in pairs]), B32)
