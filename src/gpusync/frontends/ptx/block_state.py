"""The hardware's state of a block besides its memory, as fields of the word of `Op.BLOCK_STATE`.

A thread can read a field and change it atomically, since threads switch only at collectives and loops.
"""

from __future__ import annotations

from typing import NamedTuple

from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.types import bool_, uint32, uint64


class Field(NamedTuple):
    shift: int
    bits: int

    def read(self, code: Code, of_peer: bool = False) -> Num:
        return (_add(code.constant(uint64, 0), of_peer) >> self.shift).to(uint32) & (1 << self.bits) - 1

    def write(self, value: Num) -> None:
        """The value wraps at the field's width."""
        new, old = value & (1 << self.bits) - 1, self.read(value.code)
        _add(new.to(uint64) - old.to(uint64) << self.shift, False)


def _add(change: Num, of_peer: bool) -> Num:
    return change.code.compute(Op.BLOCK_STATE, uint64, change.code.constant(bool_, of_peer), change)


ALLOCATED = Field(0, 16)
"""A bit for each 32 columns of tensor memory."""
LAST_ALLOCATION = Field(16, 10)
"""The columns of the block's latest allocation, or 0 before its first."""
HAS_RELINQUISHED = Field(26, 1)
PAIRED_STEPS = Field(27, 8)
"""Counts the allocations and deallocations that the block has begun together with its peer."""
EXITED_THREADS = Field(35, 11)
HAS_SEEN_CANCEL_FAIL = Field(46, 1)
