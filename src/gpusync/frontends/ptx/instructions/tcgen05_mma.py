"""`tcgen05.mma` (PTX ISA 9.7.16.10). The issuing thread works out the whole product, even for a pair.

Shapes and types come from the instruction descriptor, and so are known only when the kernel runs. The ISA
gives the layouts in tensor memory only as figures, so they follow CUTLASS's `mma_traits_sm100_frag.hpp`:

- Each quarter of the lanes holds up to 32 rows of D. If a block has fewer than 128 rows, either each quarter
  uses only 16 lanes, or the columns are cut into 2 or 4 *parts*, which lie one below the other.
- A row of A, and its sparsity metadata, are in the lane of the row of D that they go into.
- Each quarter has its own copy of the scales, with those of 32 rows or columns in each of its columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.tcgen05_moves import decompress, shift_rows
from gpusync.frontends.ptx.operation import U64, Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.syntax import Address, Operand, Vector
from gpusync.frontends.ptx.tensor_memory import (
    CTA_GROUP,
    LANES,
    QUARTER,
    WORD,
    Cell,
    each_block,
    group_size,
    shared_matrix,
    tensor_address,
)
from gpusync.frontends.ptx.tensor_products import KINDS, Descriptor, Kind, accumulate, decode, select_sparse
from gpusync.frontends.refusals import Malformed, refuse_if
from gpusync.ir.numbers import Num, join_each
from gpusync.ir.ops import Op
from gpusync.ir.types import Agent, uint32

_LINE_WORDS = 8
"""The length of a row of A as it is stored, and of a column of B if A is dense."""
_TILE = 8
"""How many columns of B are kept decoded while the rows of A pass."""
_SCALES = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4}
_USES = ("fill", "use", "lastuse", "discard")
_MMA = f"tcgen05 mma {{sp}} {CTA_GROUP} {{{'|'.join(f'collector::a::{use}' for use in _USES)}}}"
_B_COLLECTORS = "|".join(f"collector::b{buffer}::{use}" for buffer in range(4) for use in _USES)
_UNSCALED = "kind::f16|kind::tf32|kind::f8f6f4|kind::i8"


class Variant(NamedTuple):
    """What is known of an instruction before it runs."""

    kind: Kind
    blocks: int
    is_sparse: bool
    is_stationary: bool
    has_a_in_tensor_memory: bool
    scales: int
    """How many scales a row or a column has, or 0."""
    addend_shift: int
    """The operand scale-input-d."""


class Operands(NamedTuple):
    d: Num
    a: Num
    b: Num
    descriptor: Num
    accumulates: Num
    metadata: Num
    a_scales: Num
    b_scales: Num


@means(
    f"{_MMA} {_UNSCALED} {{ashift}}",
    f"{_MMA} kind::mxf8f6f4 block_scale {{scale_vec::1X|block32}}",
    f"{_MMA} kind::mxf4 block_scale {{scale_vec::2X|block32}}",
    f"{_MMA} kind::mxf4nvf4 block_scale scale_vec::2X|scale_vec::4X|block16|block32",
    f"tcgen05 mma ws {{sp}} cta_group::1 {_UNSCALED} {{{_B_COLLECTORS}}}",
)
def multiply(op: Operation, d: Operand, a: Operand, b: Operand, *others: Operand) -> None:
    """A collector buffer only saves loads, and the hardware may load again, so it changes nothing here."""
    code, form, rest, none = op.code, op.form, list(others), op.word(0)
    kind, is_scaled = KINDS[form.which(KINDS)], "block_scale" in form
    if len(rest) < 2 + ("sp" in form) + 2 * is_scaled:
        raise Malformed("some operands are missing")
    metadata = tensor_address(op, rest.pop(0)) if "sp" in form else none
    descriptor = op.word(rest.pop(0))
    scales = [tensor_address(op, rest.pop(0)) if is_scaled else none for _ in "ab"]
    has_mask = len(rest) > 1 and isinstance(rest[0], Vector)
    masks = [op.word(item) for item in op.vector(rest.pop(0), 4 * group_size(form))] if has_mask else []
    accumulates, addend_shift = op.predicate(rest.pop(0)), _last_operand(op, rest)

    in_tensor_memory = isinstance(a, Address)
    if "ashift" in form and not in_tensor_memory:
        raise Malformed(".ashift needs A in tensor memory")
    left = tensor_address(op, a) if in_tensor_memory else op.read(a, U64)
    scale_count = form.choose(_SCALES, kind.elements // 32) if is_scaled else 0
    variant = Variant(
        kind, group_size(form), "sp" in form, "ws" in form, in_tensor_memory, scale_count, addend_shift
    )
    operands = Operands(
        tensor_address(op, d), left, op.read(b, U64), descriptor, accumulates, metadata, *scales
    )
    code.do(Op.ASYNC_BEGIN, agent=Agent.TENSOR_MMA)
    with code.acting_for(Agent.TENSOR_MMA):
        code.call(_multiply, variant, *operands, *masks, sited=True)
        if "ashift" in form:
            code.call(shift_rows, left, LANES // QUARTER, variant.blocks, sited=True)


def _last_operand(op: Operation, rest: Sequence[Operand]) -> int:
    """Give scale-input-d. With `.ws` the operand is a zero-column mask, which may only be switched off."""
    if len(rest) > ("ws" in op.form or bool(op.form.which(("kind::f16", "kind::tf32")))):
        raise Malformed("there are too many operands")
    if rest and "ws" in op.form:
        refuse_if(
            (op.read(rest[0], U64) & (1 << 39 | 63 << 56)).ne(0), "tcgen05.mma.ws with a zero-column mask"
        )
    elif rest:
        if not 0 <= integer(rest[0]) <= 15:
            raise Malformed("scale-input-d is from 0 to 15")
        return integer(rest[0])
    return 0


def _multiply(variant: Variant, *values: Num) -> list[Num]:
    operands, masks = Operands(*values[: len(Operands._fields)]), values[len(Operands._fields) :]
    code, product = operands.d.code, _Product(variant, operands)
    with each_block(code, variant.blocks) as rank, code.repeat(LANES // QUARTER) as quarter:
        disabled = quarter.like(0)
        for index, mask in enumerate(masks):
            disabled = (rank % variant.blocks * 4 + quarter).eq(index).pick(mask, disabled)
        product.fill_quarter(rank, quarter, disabled)
    return []


class _Product:
    """Emits the code of one instruction, starting with the tests of its operands."""

    def __init__(self, variant: Variant, operands: Operands) -> None:
        self.variant, self.operands, self.code = variant, operands, operands.d.code
        self.descriptor = descriptor = Descriptor(variant.kind, operands.descriptor)
        self.d = Cell.at(operands.d)
        self.rows = descriptor.m / variant.blocks
        """The rows of D in one block."""
        self._check_shape()
        is_cut = variant.is_stationary or (variant.blocks == 2 and not variant.is_sparse)
        self.parts = self.rows.like(LANES) / self.rows if is_cut else self.rows.like(1)
        self.quarter_rows = self.rows * self.parts / 4
        self.width = descriptor.n / self.parts
        """The columns of tensor memory that D takes."""
        self._check_places()

    def _check_shape(self) -> None:
        variant, descriptor, n = self.variant, self.descriptor, self.descriptor.n
        descriptor.check(variant.is_sparse, variant.scales)
        if variant.is_stationary:
            fits = self.rows.eq(32) | self.rows.eq(64) | self.rows.eq(128)
            fits &= n.eq(64) | n.eq(128) | n.eq(256)
        else:
            fits = self.rows.eq(128) | self.rows.eq(64) & (not variant.scales or variant.blocks == 2)
            fits &= (n > 0) & (n <= 256) & (n % (8 * variant.blocks)).eq(0)
        self.code.require(fits, "this tcgen05.mma has no shape with M = {} and N = {}", descriptor.m, n)

    def _check_places(self) -> None:
        variant, operands, lane = self.variant, self.operands, self.d.lane
        message = "the accumulator of this tcgen05.mma cannot start at lane {} of tensor memory"
        self.code.require(lane.eq(0) | lane.eq(16) & self.quarter_rows.eq(16), message, lane)
        self.d.require_columns(self.width, "the accumulator of tcgen05.mma takes")
        others: list[tuple[str, Num, Num | int]] = []
        if variant.has_a_in_tensor_memory:
            self.code.require(~self.descriptor.is_transposed(0), "A cannot be transposed in tensor memory")
            if variant.kind.padded_bits:  # NVIDIA's sources differ on where in a byte these lie.
                refuse_if(self.descriptor.packed_bits(0).eq(6), "an A of 6-bit floats in tensor memory")
            others.append(("A", operands.a, _LINE_WORDS))
        if variant.is_sparse:
            refuse_if(self.quarter_rows.eq(16), "a sparse tcgen05.mma with 64 rows to a block")
            others.append(("the metadata", self._metadata, 1 if variant.kind.bits >= 16 else 2))
        if variant.scales:
            others.append(("the scale of A", operands.a_scales, self.rows / QUARTER))
            others.append(("the scale of B", operands.b_scales, (self.width + QUARTER - 1) / QUARTER))
        for name, address, columns in others:
            start = Cell.at(address)
            message = (
                f"{name} of tcgen05.mma starts at lane {{}} of tensor memory, and its accumulator at {{}}"
            )
            self.code.require(start.lane.eq(lane), message, start.lane, lane)
            start.require_columns(columns, f"{name} of tcgen05.mma takes")

    @property
    def _metadata(self) -> Num:
        return self.operands.metadata + self.descriptor.sparsity_selector

    def fill_quarter(self, rank: Num, quarter: Num, disabled: Num) -> None:
        """Compute the elements of D in one quarter of a block's lanes, except for the `disabled` lanes."""
        code, variant, quarters_of_part = self.code, self.variant, quarter.like(4) / self.parts
        first_row = quarter % quarters_of_part * self.quarter_rows
        first_column = quarter / quarters_of_part * self.width
        tile = 1 if variant.is_sparse else _TILE
        with code.repeat(self.width / tile) as step:
            columns = [step * tile + offset for offset in range(tile)]
            b_scales = [self._scale(self.operands.b_scales, rank, quarter, column) for column in columns]
            right = [self._column_of_b(rank, first_column + column) for column in columns]
            if not variant.is_sparse:
                right = [self._decode(1, *each) for each in zip(right, b_scales, strict=True)]
            with (
                code.repeat(self.quarter_rows) as row,
                code.when((disabled >> self.d.lane + row & 1).eq(0).value),
            ):
                lane, a_scale = (
                    quarter * QUARTER + row,
                    self._scale(self.operands.a_scales, rank, quarter, first_row + row),
                )
                left = self._decode(0, self._row_of_a(rank, lane, first_row + row), a_scale)
                if variant.is_sparse:
                    kept = select_sparse(variant.kind, self._row_of_metadata(rank, lane), right[0])
                    right = [self._decode(1, kept, b_scales[0])]
                for column, elements in zip(columns, right, strict=True):
                    self._add_product(self.d.moved(lane, column), rank, left, elements)

    def _add_product(self, cell: Cell, rank: Num, left: Sequence[Num], right: Sequence[Num]) -> None:
        code, pointer = self.code, cell.pointer(rank)
        addend = code.variable(rank.like(0))
        with code.when(self.operands.accumulates.value):
            addend.assign(code.compute(Op.LOAD, uint32, pointer))
        code.do(
            Op.STORE, pointer, accumulate(self.descriptor, addend, self.variant.addend_shift, left, right)
        )

    def _decode(self, side: int, words: Sequence[Num], scales: Num) -> list[Num]:
        return decode(self.descriptor, side, words, self.variant.scales, scales)

    def _words(self, cell: Cell, rank: Num, count: int) -> list[Num]:
        pointer = cell.pointer(rank)
        return [Num(self.code, self.code.load(uint32, pointer, index * WORD)) for index in range(count)]

    def _scale(self, address: Num, rank: Num, quarter: Num, line: Num) -> Num:
        if not self.variant.scales:
            return address
        return self._words(
            Cell.at(address).moved(quarter * QUARTER + line % QUARTER, line / QUARTER), rank, 1
        )[0]

    def _row_of_a(self, rank: Num, lane: Num, row: Num) -> list[Num]:
        if self.variant.has_a_in_tensor_memory:
            return self._words(Cell.at(self.operands.a).moved(lane), rank, _LINE_WORDS)
        return self._line(0, self.operands.a, rank, row, _LINE_WORDS)

    def _column_of_b(self, rank: Num, column: Num) -> list[Num]:
        """Each block of a pair holds half of the columns."""
        blocks, words = self.variant.blocks, _LINE_WORDS * (1 + self.variant.is_sparse)
        each = self.descriptor.n / blocks
        return self._line(1, self.operands.b, rank - rank % blocks + column / each, column % each, words)

    def _line(self, side: int, matrix: Num, rank: Num, line: Num, words: int) -> list[Num]:
        layout = self.descriptor.is_transposed(side), self.descriptor.packed_bits(side)
        return self.code.call(_load_line, self.variant.kind, words, matrix, rank, line, *layout, sited=True)

    def _row_of_metadata(self, rank: Num, lane: Num) -> list[Num]:
        """For wide elements, lanes 8 apart each hold one half of both their rows' metadata."""
        start = Cell.at(self._metadata)
        if self.variant.kind.bits < 16:
            return self._words(start.moved(lane), rank, 2)
        low, high = (
            self._words(start.moved(lane & ~8 | half), rank, 1)[0] >> (lane & 8) * 2 for half in (0, 8)
        )
        return [low & 0xFFFF | high << 16]


def _load_line(
    kind: Kind, count: int, descriptor: Num, rank: Num, line: Num, is_transposed: Num, packed_bits: Num
) -> list[Num]:
    """Load `count` words of a row of A or a column of B from shared memory, in tensor memory's layout."""
    code, matrix, element = line.code, shared_matrix(descriptor, rank), max(1, kind.bits // 8)
    words = [code.variable(descriptor.like(0)) for _ in range(count // 2)]

    def keep(values: Sequence[Num]) -> None:
        for word, value in zip(words, values, strict=True):
            word.assign(value)

    with code.when(is_transposed.value):
        keep(join_each(matrix.load_line(line, count * WORD, element, True), 8 // element))
    with code.when((~is_transposed).value):
        keep(matrix.load_line(line, count * WORD, element, False))
    for bits in kind.padded_bits:
        with code.when(packed_bits.eq(bits).value):
            keep(decompress(words, bits))
    return [half for word in words for half in word.split(uint32)]
