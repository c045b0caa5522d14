"""A warpgroup's asynchronous matrix products (PTX ISA 9.7.15).

Each thread computes its own accumulators at once: two rows of A times two of every eight columns of B. Its
loads are marked as the WGMMA agent's, so the checker treats them as in flight until the wait.
`../wgmma_registers.py` does the same for the registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.frontends.ptx.dot_products import Product, dot, factors, kept_by_sparse_row, packed_dot
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.matrices import gather, shape_of
from gpusync.frontends.ptx.operation import B32, U64, Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.shared_matrices import SharedMatrix
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import PtxType
from gpusync.frontends.refusals import Malformed
from gpusync.frontends.threads import from_lane, lane, thread_rank
from gpusync.ir.attributes import AccessKind, BarrierKind
from gpusync.ir.numbers import Num, join, join_each
from gpusync.ir.ops import WARPGROUP, WARPGROUP_BARRIERS, Op
from gpusync.ir.types import UNSIGNED, Agent, Space, uint16, uint32, uint64

ROW_BYTES = 32
"""The bytes in a row of A, whatever its type. A column of B has as many, or twice that if A is sparse."""
_ROW_WORDS = ROW_BYTES // 8
_FP8_BITS = 13
"""A sum of 8-bit floats keeps only this many bits below its largest exponent."""


def _patterns(k: int, rest: str) -> list[str]:
    dense, sparse = ("|".join(f"m64n{n}k{depth}" for n in range(8, 257, 8)) for depth in (k, 2 * k))
    return [f"wgmma mma_async sync aligned {shapes} {rest}" for shapes in (dense, f"sp {sparse}")]


class _Variant(NamedTuple):
    """Everything that decides which routines a `wgmma` needs."""

    product: Product
    negates: bool
    b_is_mn_major: bool
    is_sparse: bool


@means(
    *_patterns(16, "f16|f32 f16 f16"),
    *_patterns(16, "f32 bf16 bf16"),
    *_patterns(8, "f32 tf32 tf32"),
    *_patterns(32, "f16|f32 e4m3|e5m2 e4m3|e5m2"),
    *_patterns(32, "{satfinite} s32 s8|u8 s8|u8"),
    _patterns(256, "and popc s32 b1 b1")[0],
)
def multiply_accumulate(op: Operation, d: Operand, a: Operand, b: Operand, *rest: Operand) -> None:
    code, (result, left, right), (_, n, _) = op.code, op.form.types, shape_of(op.form)
    a_is_shared, is_sparse = len(op.items(a)) == 1, "sp" in op.form
    immediates = 2 * bool(left.format) + (left.bits == 16) * (1 + a_is_shared)
    if len(rest) != (expected := 2 * is_sparse + 1 + immediates):
        raise Malformed(f"expected {3 + expected} operands, but found {3 + len(rest)}")
    sparsity, (accumulates, *options) = rest[: 2 * is_sparse], rest[2 * is_sparse :]
    signs = [_immediate(each, (1, -1)) for each in options[:2]]
    *_, a_is_mn_major, b_is_mn_major = [0, 0, *(_immediate(each, (0, 1)) for each in options[2:])]

    product = Product(left, right, result, "satfinite" in op.form)
    if left.format and left.bits == 8:
        product = product._replace(aligned_bits=_FP8_BITS, result_bits=_FP8_BITS)
    variant = _Variant(product, len(set(signs)) == 2, bool(b_is_mn_major), is_sparse)
    registers = op.vector(d, n * result.bits // 64)
    sums = [op.read(register, B32) for register in registers]
    if a_is_shared:
        with code.acting_for(Agent.WGMMA):
            rows = code.call(_shared_rows, left, bool(a_is_mn_major), op.read(a, U64), sited=True)
    else:
        rows = code.call(_register_rows, *(op.read(item, B32) for item in op.vector(a, 4)), sited=True)
    if is_sparse:
        selector = _immediate(sparsity[1], (0,) if left.bits == 8 else (0, 1))
        rows += code.call(_metadata, left.bits == 8, selector, op.word(sparsity[0]), sited=True)
    with code.acting_for(Agent.WGMMA):
        operands = op.read(b, U64), op.predicate(accumulates), *rows, *sums
        op.write_all(registers, code.call(_multiply, variant, *operands, sited=True), B32)


def _immediate(operand: Operand, allowed: tuple[int, ...]) -> int:
    if not isinstance(operand, int) or operand not in allowed:
        raise Malformed(f"expected the constant {' or '.join(map(str, allowed))}")
    return operand


def _matrix(descriptor: Num) -> SharedMatrix:
    mode = (descriptor >> 62).to(uint32)
    return SharedMatrix.described(descriptor, mode.eq(0).pick(4, 8 - mode))


def _shared_rows(type_: PtxType, is_mn_major: bool, descriptor: Num) -> list[Num]:
    """This thread's two rows of A, as uint64s."""
    code, matrix = descriptor.code, _matrix(descriptor)
    first = (thread_rank(code) >> 5 & 3) * 16 + (lane(code) >> 2)
    rows = [matrix.load_line(first + below, ROW_BYTES, type_.size, is_mn_major) for below in (0, 8)]
    return [word for row in rows for word in join_each(row, len(row) // _ROW_WORDS)]


def _register_rows(*registers: Num) -> list[Num]:
    first_of_group = lane(registers[0].code) & 28
    return [word for half in range(2) for word in join_each(gather(registers[half::2], first_of_group), 2)]


def _metadata(has_bytes: bool, selector: int, register: Num) -> list[Num]:
    """For each of the thread's two rows, the positions of its elements, at two bits each."""
    first = (lane(register.code) & 28) + 2 * selector
    if has_bytes:
        return [join([from_lane(register, first + half + step) for step in (0, 2)]) for half in range(2)]
    pairs = [from_lane(register, first + step).split(uint16) for step in range(2)]
    return [join(halves).to(uint64) for halves in zip(*pairs, strict=True)]


def _multiply(variant: _Variant, descriptor: Num, accumulates: Num, *operands: Num) -> list[Num]:
    code, product, count = descriptor.code, variant.product, 2 * _ROW_WORDS + 2 * variant.is_sparse
    rows, sums = list(operands[:count]), [accumulates.pick(each, 0) for each in operands[count:]]
    if variant.negates:
        signs = sum(1 << end - 1 for end in range(64, 0, -product.left.bits))
        rows[: 2 * _ROW_WORDS] = [word ^ signs for word in rows[: 2 * _ROW_WORDS]]
    matrix, column, step = _matrix(descriptor), (lane(code) & 3) * 2, product.result.bits // 8
    place = code.address(matrix.window), *matrix[1:-1]
    results = []
    for tile, start in enumerate(range(0, len(sums), step)):
        columns = code.call(_columns, variant, column + 8 * tile, *place, sited=True)
        results += code.mix(_tile, variant, *sums[start : start + step], *columns, *rows)
    return results


def _columns(variant: _Variant, first: Num, window: Num, *fields: Num) -> list[Num]:
    """Two neighbouring columns of B, as uint64s."""
    matrix = SharedMatrix._make([first.code.pointer(window, Space.SHARED), *fields, first.like(4)])
    size, kind = ROW_BYTES << variant.is_sparse, AccessKind.BROADCAST
    if not variant.b_is_mn_major:
        return [word for side in range(2) for word in matrix.load_line(first + side, size, 0, False, kind)]
    pairs = [pair.split(uint16) for pair in matrix.load_line(first >> 1, 2 * size, 4, True, kind)]
    return [word for column in zip(*pairs, strict=True) for word in join_each(column, 4)]


def _tile(variant: _Variant, *operands: Num) -> list[Num]:
    """The new values of the registers that hold four accumulators."""
    product, registers = variant.product, variant.product.result.bits // 8
    addends = [each for register in operands[:registers] for each in register.split(product.result.scalar)]
    end = registers + (2 * _ROW_WORDS << variant.is_sparse)
    columns, rows = _halves(operands[registers:end]), _halves(operands[end : end + 2 * _ROW_WORDS])
    if variant.is_sparse:
        sums = [
            packed_dot(product, addends.pop(0), row, _chosen(column, positions, product.right))
            for row, positions in zip(rows, operands[-2:], strict=True)
            for column in columns
        ]
    else:
        left, right = [factors(x, product.left) for x in rows], [factors(y, product.right) for y in columns]
        sums = [dot(product, addends.pop(0), row, column) for row in left for column in right]
    return join_each(sums, 4 // registers)


def _halves(words: Sequence[Num]) -> list[Sequence[Num]]:
    return [words[: len(words) // 2], words[len(words) // 2 :]]


def _chosen(column: Sequence[Num], positions: Num, type_: PtxType) -> list[Num]:
    """The two of every four elements that a sparse row meets. A tf32 counts as two elements."""
    bits = min(type_.bits, 16)
    fours = [four for word in column for four in word.split(UNSIGNED[4 * bits])]
    return join_each(kept_by_sparse_row(fours, positions, bits), 64 // bits)


def _meet(op: Operation, kind: BarrierKind) -> None:
    name = thread_rank(op.code) / WARPGROUP + WARPGROUP_BARRIERS
    op.code.do(Op.NAMED_BARRIER, name, op.word(WARPGROUP), op.predicate(0), op.predicate(1), attribute=kind)


@means("wgmma fence sync aligned")
def fence(op: Operation) -> None:
    _meet(op, BarrierKind.WGMMA_FENCE)


@means("wgmma commit_group sync aligned")
def commit(op: Operation) -> None:
    _meet(op, BarrierKind.MEET)
    op.code.do(Op.ASYNC_COMMIT, agent=Agent.WGMMA)


@means("wgmma wait_group sync aligned")
def wait(op: Operation, newest: Operand) -> None:
    op.code.do(Op.ASYNC_WAIT, op.word(integer(newest)), agent=Agent.WGMMA)
