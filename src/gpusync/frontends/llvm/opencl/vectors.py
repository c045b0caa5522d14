"""Functions that load, store, select and rearrange the elements of vectors."""

from __future__ import annotations

import functools
import operator

from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls.maths import to_float
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.conversions import LENGTH, ROUNDING
from gpusync.frontends.llvm.opencl.table import function, numbers_of
from gpusync.frontends.llvm.types import HALF, Kind, Type, shaped_like
from gpusync.frontends.llvm.values import Typed, as_signed
from gpusync.ir.numbers import Num


def _place(call: Call, type_: Type, index: Num, start: Typed, is_aligned: bool) -> tuple[Typed, int]:
    """The address and alignment of a vector in an array. Three elements take room for four if aligned."""
    if type_.element.kind not in (Kind.INTEGER, Kind.FLOAT):
        raise call.mismatch()
    stride = type_.size if is_aligned else type_.length * type_.element.size
    return accesses.moved(start, index * stride), stride if is_aligned else type_.element.size


@function("vload(?:2|3|4|8|16)", "i64 ptr")
def load(call: Call, index: Num, start: Typed) -> Typed:
    address, alignment = _place(call, call.result, index, start, is_aligned=False)
    return accesses.load(address, call.result, alignment)


@function("vstore(?:2|3|4|8|16)", "any i64 ptr")
def store(call: Call, value: Typed, index: Num, start: Typed) -> None:
    address, alignment = _place(call, value.type, index, start, is_aligned=False)
    accesses.store(address, value, alignment)


@function(f"vload(a?)_half{LENGTH}", "i64 ptr")
def load_halves(call: Call, aligned: str, index: Num, start: Typed) -> list[Num]:
    type_ = shaped_like(call.result, HALF)
    address, alignment = _place(call, type_, index, start, bool(aligned))
    return numbers_of(call, accesses.load(address, type_, alignment))


@function(f"vstore(a?)_half{LENGTH}{ROUNDING}", "any i64 ptr")
def store_halves(
    call: Call, aligned: str, rounding: str | None, value: Typed, index: Num, start: Typed
) -> None:
    type_ = shaped_like(value.type, HALF)
    address, alignment = _place(call, type_, index, start, bool(aligned))
    halves = [to_float(each, HALF, rounding) for each in numbers_of(call, value)]
    accesses.store(address, Typed(type_, halves), alignment)


def _top_bits(call: Call, value: Typed) -> list[Num]:
    return [as_signed(each, each.type.bits) < 0 for each in numbers_of(call, value.require(Kind.INTEGER))]


@function("(any|all)", "any")
def any_or_all(call: Call, name: str, value: Typed) -> Num:
    return functools.reduce(operator.or_ if name == "any" else operator.and_, _top_bits(call, value))


@function("select", "any any any")
def select(call: Call, a: Typed, b: Typed, choice: Typed) -> Typed:
    """An element chooses by its top bit, and a scalar by being other than zero."""
    is_vector = choice.type.kind is Kind.VECTOR
    choices = _top_bits(call, choice) if is_vector else [each.ne(0) for each in numbers_of(call, choice)]
    if a.type is not b.type or len(a.parts) != len(choices):
        raise call.mismatch()
    return Typed(a.type, [*map(Num.pick, choices, b.parts, a.parts)])


@function("bitselect", "any any any")
def select_bits(call: Call, a: Typed, b: Typed, choice: Typed) -> Typed:
    if not a.type is b.type is choice.type or a.require(Kind.INTEGER, Kind.FLOAT).type.element.bits < 8:
        raise call.mismatch()
    rows = zip(*([part.unsigned for part in each.parts] for each in (a, b, choice)), strict=True)
    return Typed(a.type, [(x & ~c | y & c).view(a.parts[0].type) for x, y, c in rows])


@function("shuffle", "any any")
@function("shuffle2", "any any any")
def shuffle(call: Call, *arguments: Typed) -> Typed:
    *sources, mask = arguments
    if any(each.type.element is not call.result.element for each in sources):
        raise call.mismatch()
    parts = [part for each in sources for part in each.require(Kind.INTEGER, Kind.FLOAT).parts]
    indices = [each & len(parts) - 1 for each in numbers_of(call, mask.require(Kind.INTEGER))]
    if len(indices) != len(call.result.leaves) or call.result.element.bits > 64:
        raise call.mismatch()

    def chosen(index: Num) -> Num:
        result = parts[0]
        for position, part in enumerate(parts[1:], 1):
            result = index.eq(position).pick(part, result)
        return result

    return Typed(call.result, [*map(chosen, indices)])
