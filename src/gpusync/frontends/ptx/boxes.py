"""Walk the box of a tensor copy, chunk by chunk, as its tensor map describes it (PTX ISA 5.5).

A box is a series of rows along axis 0. The map is read when the copy runs, so only the rank and the mode are
known here. Where the ISA is silent, this follows an H100.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpusync.frontends.addresses import window
from gpusync.frontends.refusals import refuse_if
from gpusync.ir import tensor_maps as fields
from gpusync.ir.attributes import AccessKind, FailureKind
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.tensor_maps import CHUNK, Atomicity, Element, Field
from gpusync.ir.types import Space, bool_, int64, uint32, uint64


class TensorMap:
    """A map that a copy has read. Calling it gives a field's value, as an int64."""

    def __init__(self, address: Num) -> None:
        code = self.code = address.code
        pointers = (code.pointer(address + offset) for offset in range(0, fields.USED_BYTES, CHUNK))
        pairs = (code.values(Op.LOAD, [uint64] * 2, at, attribute=AccessKind.TENSOR_MAP) for at in pointers)
        self._words = [Num(code, word) for pair in pairs for word in pair]
        self.element = self(fields.ELEMENT)

    def __call__(self, field: Field) -> Num:
        word, shift = divmod(field.start, 64)
        return (self._words[word] >> shift & field.mask).to(int64) + field.bias

    def stride(self, axis: int) -> Num:
        return (self(fields.STRIDE_HIGH(axis - 1)) << 32 | self(fields.STRIDE_LOW(axis - 1))) * CHUNK

    def corner(self, field: Field, position: int, rank: int) -> Num:
        bits = fields.CORNER_BITS[rank]
        return self(field) << 64 - bits * (position + 1) >> 64 - bits

    def holds(self, *elements: Element) -> Num:
        return (self.element.like(sum(1 << each for each in elements)) >> self.element & 1).ne(0)

    def by_element(self, property_: Callable[[Element], int]) -> Num:
        """Look up a property, from 0 to 15, of the type of the elements."""
        table = sum(property_(each) << 4 * each for each in Element)
        return self.element.like(table) >> self.element * 4 & 15


class Chunk(NamedTuple):
    shared: Value
    global_: Value
    inside: Num
    """How many of the chunk's bytes are in the tensor. This is 0 or less for a chunk outside it."""


class _Axis(NamedTuple):
    """One of the axes that lead from row to row. Each number is an int64."""

    size: Num
    stride: Num
    step: Num
    first: Num
    restart: Num
    """The coordinate goes back to this when it reaches `end`, and the next axis takes a step."""
    end: Num


class Box:
    """`mode` is `tile`, `im2col` or `four_rows`, which stands for `gather4` and `scatter4`."""

    def __init__(
        self, map_: TensorMap, mode: str, coordinates: Sequence[Num], offsets: Sequence[Num]
    ) -> None:
        code, rank = map_.code, 2 if mode == "four_rows" else len(coordinates)
        self._map, self._code = map_, code
        self._check_kind(mode == "im2col", rank)
        start = [each.to(int64) for each in coordinates]
        interleave, zero = map_(fields.INTERLEAVE), code.constant(int64, 0)
        self._is_interleaved = interleave.ne(0)
        code.require(~self._is_interleaved | (rank >= 3), "an interleaved tensor needs at least 3 dimensions")
        self._slice_bytes = zero.like(8) << interleave
        self._address, self._is_inside = map_(fields.ADDRESS), code.constant(bool_, True)
        self._lay_out_row(start[0])
        self._listed = start[1:] if mode == "four_rows" else []
        if mode == "im2col":
            self._axes, self._rows = self._pixels(start, offsets), map_(fields.PIXELS)
        elif self._listed:
            code.require(map_(fields.BOX(1)).eq(1), "the box of a gather or a scatter must be one row")
            self._axes, self._rows = [self._tiled(1, zero, rank)], zero.like(len(self._listed))
        else:
            self._axes, self._rows = [self._tiled(n, start[n], rank) for n in range(1, rank)], zero.like(1)
            for axis in self._axes:
                self._rows *= _steps(axis.end - axis.first, axis.step)
        size = self._rows * self._chunks * self._chunk_bytes
        code.require(
            size <= fields.LARGEST_BOX, "the tensor map's box has {} bytes, more than a block can hold", size
        )
        self.size = size.to(uint32)
        """The bytes that an mbarrier counts. They include the fill outside the tensor, but no padding."""

    def _check_kind(self, is_im2col: bool, rank: int) -> None:
        map_, code = self._map, self._code
        message = f"this copy is {rank}-dimensional, and its tensor map has a rank of {{}}"
        code.require(map_(fields.RANK).eq(rank), message, map_(fields.RANK))
        modes = ["tiled", "im2col"]
        message = f"this copy is {modes[is_im2col]}, and its tensor map is {modes[not is_im2col]}"
        code.require(map_(fields.IS_IM2COL).eq(is_im2col), message)
        is_valid = map_.holds(*Element) & (map_(fields.INTERLEAVE) < 3) & (map_(fields.ADDRESS) % CHUNK).eq(0)
        code.require(is_valid, "the tensor map is not valid: it has no such type, interleave or address")
        refuse_if(map_(fields.HAS_96_BYTE_SWIZZLE).ne(0), "the 96-byte swizzle")
        refuse_if(map_(fields.ATOMICITY).eq(Atomicity.B32_FLIPPED), "the swizzle with an 8-byte flip")

    def _lay_out_row(self, start: Num) -> None:
        """A plain row is consecutive chunks. An interleaved row is slices of one or two chunks."""
        map_, code, is_interleaved = self._map, self._code, self._is_interleaved
        size, box, step = map_(fields.SIZE), map_(fields.BOX), map_(fields.STEP)
        shift = map_.by_element(lambda each: each.in_chunk.bit_length() - 1)
        part = (shift.like(1) << shift) - 1
        with code.when((~is_interleaved & (start & part).ne(0)).value):
            message = "the box starts at element {} of its rows, which is not at a multiple of 16 bytes"
            code.fail(FailureKind.BOUNDS, message, start)
        message = "the rows of the tensor map's box have {} elements, which is not a multiple of 16 bytes"
        code.require((box & part).eq(0), message, box)
        self._chunk_bytes = map_.by_element(lambda each: each.in_chunk * each.bits // 16) * 2
        """The bytes that a chunk takes in global memory."""
        self._halves = self._slice_bytes >> 5
        """1 if a slice has two chunks, and else 0."""
        self._first = is_interleaved.pick(start * self._slice_bytes, (start >> shift) * self._chunk_bytes)
        self._step = is_interleaved.pick(step * self._slice_bytes, self._chunk_bytes)
        self._end = is_interleaved.pick(size * self._slice_bytes, size * self._chunk_bytes >> shift)
        self._chunks = is_interleaved.pick(_steps(box, step) << self._halves, box >> shift)

    def _tiled(self, number: int, start: Num, rank: int) -> _Axis:
        map_, box = self._map, self._map(fields.BOX(number))
        if number == rank - 2:
            box = self._is_interleaved.pick(1, box)
        size, step = map_(fields.SIZE(number)), map_(fields.STEP(number))
        return _Axis(size, map_.stride(number), step, start, start, start + box)

    def _pixels(self, start: Sequence[Num], offsets: Sequence[Num]) -> list[_Axis]:
        """An im2col row is one pixel. Its axes are C, W, H, D and N; or, interleaved, W, H, D, C and N."""
        map_, rank, pick, axes = self._map, len(start), self._is_interleaved.pick, []
        strides = [self._slice_bytes, *map(map_.stride, range(1, rank))]
        for n in range(rank - 2):
            size, step = (pick(map_(field(n)), map_(field(n + 1))) for field in (fields.SIZE, fields.STEP))
            lower, upper = (
                map_.corner(field, n, rank) for field in (fields.LOWER_CORNER, fields.UPPER_CORNER)
            )
            first, end = pick(start[n], start[n + 1]), size + upper
            message = "the copy starts at pixel {}, and the tensor map's corners allow {} to {}"
            self._code.require((first >= lower) & (first < end), message, first, lower, end - 1)
            if not offsets:
                message = "the corners of an im2col store must be inside its tensor"
                self._code.require((lower >= 0) & (upper <= 0), message)
            offset = offsets[n].to(int64) & (1 << fields.CORNER_BITS[rank]) - 1 if offsets else 0
            stride = pick(strides[n], strides[n + 1])
            axes.append(_Axis(size, stride, step, first + offset, lower + offset, end + offset))

        # An interleaved pixel is one slice.
        slice_ = start[-2]
        self._address += pick(slice_ * strides[-2], 0)
        self._is_inside = ~self._is_interleaved | _is_within(slice_, map_(fields.SIZE(rank - 2)))
        self._first, self._end = pick(0, self._first), pick(self._slice_bytes, self._end)
        self._chunks = pick(self._halves + 1, self._chunks)
        images = self._tiled(rank - 1, start[-1], rank)
        return [*axes, images._replace(end=images.end.like(int64.max))]

    @contextmanager
    def chunks(self, tile: Num) -> Iterator[Chunk]:
        """A loop over the chunks. `tile` is the box's distance from the start of the cluster's memory."""
        code, map_ = self._code, self._map
        width = tile.like(CHUNK) << map_(fields.SWIZZLE)
        atomicity = map_(fields.ATOMICITY)
        atom_shift = atomicity.eq(Atomicity.B64).pick(6, atomicity + 4)
        # A row that is shorter than its swizzle still takes the whole width.
        is_dense = self._is_interleaved | width.eq(CHUNK)
        pitch = is_dense.pick(self._chunks * CHUNK, width)
        message = "the rows of the tensor map's box have {} bytes, and its swizzle only {}"
        code.require(self._chunks * CHUNK <= pitch, message, self._chunks * CHUNK, width)

        positions = [code.variable(axis.first) for axis in self._axes]
        with code.repeat(self._rows.to(uint32)) as row:
            for number, listed in enumerate(self._listed):
                positions[0].assign(row.eq(number).pick(listed, positions[0]))
            address, is_inside = self._address, self._is_inside
            for axis, position in zip(self._axes, positions, strict=True):
                address += position * axis.stride
                is_inside &= _is_within(position, axis.size)
            with code.repeat(self._chunks.to(uint32)) as counter:
                chunk = counter.to(int64)
                byte = self._first + (chunk >> self._halves) * self._step + (chunk & self._halves) * CHUNK
                plain = tile + row.to(int64) * pitch + chunk * CHUNK
                swizzled = plain ^ (plain >> 7 << atom_shift & width - 1)
                yield Chunk(
                    code.offset(window(code), swizzled.value),
                    code.pointer(address + byte, Space.GLOBAL),
                    (is_inside & (byte >= 0)).pick((self._end - byte).min(self._chunk_bytes), 0),
                )
            carries = code.constant(bool_, True)
            for axis, position in zip(self._axes, positions, strict=True):
                moved = carries.pick(position + axis.step, position)
                carries = moved >= axis.end
                position.assign(carries.pick(axis.restart, moved))


def _steps(length: Num, step: Num) -> Num:
    return (length + step - 1) / step


def _is_within(coordinate: Num, size: Num) -> Num:
    return coordinate.unsigned < size.unsigned
