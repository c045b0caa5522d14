"""Tell the bounds checks of a loaded kernel where the launch's arrays are.

Such a kernel takes bare pointers. On the CPU, the extent of each array is passed after the kernel's
parameters, and `ir/guards.py` tests each access against those extents and the module's variables.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from gpusync.ir.attributes import Invariance
from gpusync.ir.guards import Guards, lies_within
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Program, Variable, align
from gpusync.ir.types import bool_, uint64

_EXTENT = struct.Struct("<3Q")


class Extent(NamedTuple):
    """An array's first address, and how many bytes from there may be read, and written."""

    start: int
    readable: int
    writable: int


def with_extents(parameters: bytes, extents: Iterable[Extent]) -> bytes:
    """The parameters of a program with bounds checks: the kernel's own, and then the extents."""
    padded = parameters.ljust(align(len(parameters), 8), b"\0")
    return padded + b"".join(_EXTENT.pack(*each) for each in extents)


def guards_for(program: Program, parameter_bytes: int, pointers: tuple[int, ...]) -> Guards:
    """The bounds checks for a launch whose parameters hold pointers to arrays at the offsets `pointers`."""
    memory = _ArraysAndVariables(align(parameter_bytes, 8), pointers, program.module_variables())
    return Guards(parameter_bytes, memory)


class _ArraysAndVariables(NamedTuple):
    first_extent: int
    """The offset of the first extent in the launch's parameters."""
    pointers: tuple[int, ...]
    variables: tuple[Variable, ...]

    def holds(
        self, address: Num, size: Num | int, writes: bool, origins: Sequence[Hashable] | None = None
    ) -> Num:
        code = address.code
        parameters, valid = code.value(Op.PARAMETERS, RAW), code.constant(bool_, False)

        def word(offset: int) -> Num:
            return code.compute(Op.LOAD, uint64, code.offset(parameters, offset), attribute=Invariance.BLOCK)

        for array, pointer in enumerate(self.pointers):
            if origins is None or pointer in origins:
                extent = self.first_extent + array * _EXTENT.size
                valid |= lies_within(address, size, word(extent), word(extent + (16 if writes else 8)))
        for variable in self.variables:
            if origins is None or variable in origins:
                start = code.address(code.address_of(variable))
                valid |= lies_within(address, size, start, variable.size or 0)
        return valid

    def describe(self, writes: bool) -> str:
        return "the writable arrays given" if writes else "the arrays given"
