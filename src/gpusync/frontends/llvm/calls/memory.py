"""Functions that copy or fill memory, or tell where a pointer leads."""

from __future__ import annotations

from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.values import Typed, as_unsigned
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import bool_, uint64


@builtin("llvm.mem(?:cpy|move)(?:.inline)?", "ptr ptr int constant")
def copy(call: Call, to: Typed, source: Typed, size: Num, is_volatile: int) -> None:
    strength = accesses.strength_of(call.frame.index, bool(is_volatile))
    accesses.copy(to, source, as_unsigned(size), min(call.alignments[:2]), strength)


@builtin("llvm.memset(?:.inline)?", "ptr i8 int constant")
def fill(call: Call, to: Typed, byte: Num, size: Num, is_volatile: int) -> None:
    strength = accesses.strength_of(call.frame.index, bool(is_volatile))
    accesses.fill(to, byte, as_unsigned(size), call.alignments[0], strength)


@builtin("llvm.amdgcn.is.(shared|private)", "ptr")
def is_in(call: Call, space: str, address: Typed) -> Num:
    op = Op.IS_SHARED if space == "shared" else Op.IS_LOCAL
    return call.code.compute(op, bool_, call.code.pointer(address.one))


@builtin("llvm.ptrmask", "ptr int")
def masked_pointer(call: Call, address: Typed, mask: Num) -> Typed:
    """The bits that a narrow pointer lacks are kept."""
    return address._replace(parts=[address.one & ~(~mask).to(uint64)])
