"""Where the elements of a matrix lie in shared memory, given its descriptor (PTX ISA 9.7.15.5.1.2, 9.7.16.3).

A *line* is a row of A or a column of B, and so has K elements. In memory a matrix is cut into rows as wide as
its swizzle, which run along a line if it is K-major, and across the lines if it is MN-major. Eight such rows
lie together, and the descriptor's two offsets lead to the next eight and to the next stretch of each row.
"""

from __future__ import annotations

from typing import NamedTuple

from gpusync.frontends.ptx.special import cluster_rank
from gpusync.ir.attributes import AccessKind
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import UNSIGNED, Pointer, Space, int64, uint32, uint64

_ADDRESS_MASK = 0x3FFFF
_CHUNK_SHIFT = 4
"""A swizzle moves chunks of 16 bytes, and a descriptor counts in them."""


class SharedMatrix(NamedTuple):
    """A decoded matrix descriptor. Each `Num` is a uint32."""

    window: Value
    """The start of the shared memory of the block that holds the matrix."""
    start: Num
    leading_offset: Num
    stride_offset: Num
    base_offset: Num
    width_shift: Num
    """The logarithm of the swizzle's width in bytes, from 4 for no swizzle to 7."""
    atom_shift: Num
    """The logarithm of the bytes that the swizzle keeps together: 4, or 5 in one mode of `tcgen05`."""

    @classmethod
    def described(
        cls, descriptor: Num, width_shift: Num, atom_shift: Num | int = _CHUNK_SHIFT, rank: Num | None = None
    ) -> SharedMatrix:
        """Read the fields that `wgmma` and `tcgen05` share. `rank` names another block than this one."""
        code, own_rank = descriptor.code, cluster_rank(descriptor.code)
        first, own, window = (
            code.value(Op.SHARED_WINDOW, Pointer(Space.SHARED), each.value)
            for each in (own_rank.like(0), own_rank, rank or own_rank)
        )
        start, leading, stride = (
            (descriptor >> shift).to(uint32) << _CHUNK_SHIFT & _ADDRESS_MASK for shift in (0, 16, 32)
        )
        # The descriptor has the low bits of an address that counts from the start of the cluster's memory.
        start = start - (code.address(own) - code.address(first)).to(uint32) & _ADDRESS_MASK
        base_offset = (descriptor >> 49).to(uint32) & 7
        return cls(window, start, leading, stride, base_offset, width_shift, start.like(atom_shift))

    def pointer(self, row: Num, byte: Num, is_mn_major: bool) -> Value:
        """The address of a byte of a row in memory. A row is a line if K-major, and one index in K if not."""
        down, across = self.stride_offset, self.leading_offset
        if is_mn_major:
            is_plain = self.width_shift.eq(_CHUNK_SHIFT)
            down, across = is_plain.pick(across, down), is_plain.pick(down, across)
        width, group_shift = row.like(1) << self.width_shift, 7 - self.atom_shift
        group = row >> group_shift
        address = self.start + group * down + (row - (group << group_shift) << self.width_shift)
        address += (byte >> self.width_shift) * across + (byte & width - 1)
        twist = (address >> 7) - self.base_offset << self.atom_shift & width - 1
        return row.code.offset(self.window, ((address ^ twist) & _ADDRESS_MASK).to(int64).value)

    def load_line(
        self, line: Num, size: int, element_size: int, is_mn_major: bool, kind: AccessKind | None = None
    ) -> list[Num]:
        """The first `size` bytes of a line: as uint64s if it is K-major, and else as its elements' bits."""
        code = line.code
        if is_mn_major:
            byte, element = line * element_size, UNSIGNED[8 * element_size]
            pointers = (self.pointer(line.like(k), byte, True) for k in range(size // element_size))
            return [code.compute(Op.LOAD, element, pointer, attribute=kind) for pointer in pointers]
        chunks = (self.pointer(line, line.like(byte), False) for byte in range(0, size, 16))
        return [
            Num(code, word)
            for chunk in chunks
            for word in code.values(Op.LOAD, [uint64] * 2, chunk, attribute=kind)
        ]
