"""`convert_int4_sat_rte` and its like."""

from __future__ import annotations

from gpusync.frontends.llvm.calls.maths import ROUNDINGS, to_float
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.table import function, numbers_of
from gpusync.frontends.llvm.types import DOUBLE, FLOAT, HALF, Kind
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.rounding import TO_INTEGER, saturate
from gpusync.ir.numbers import Num
from gpusync.ir.types import SIGNED, UNSIGNED, Scalar

ROUNDING = f"(?:_({'|'.join(ROUNDINGS)}))?"
LENGTH = "(?:2|3|4|8|16)?"


def _to_integer(number: Num, type_: Scalar, saturates: bool, rounding: str | None) -> Num:
    """A float that does not fit has no defined result without `_sat`, and is saturated all the same."""
    if number.type.is_float:
        return number.math(TO_INTEGER[ROUNDINGS[rounding or "rtz"]]).to(type_)
    return saturate(number, type_) if saturates else number.to(type_)


@function(f"convert_(u?)(?:char|short|int|long){LENGTH}(_sat)?{ROUNDING}", "any")
def convert_to_integer(
    call: Call, unsigned: str, saturates: str | None, rounding: str | None, value: Typed
) -> list[Num]:
    leaf = call.result.element
    if leaf.kind is not Kind.INTEGER or leaf.bits not in SIGNED:
        raise call.mismatch()
    type_ = (UNSIGNED if unsigned else SIGNED)[leaf.bits]
    return [_to_integer(each, type_, bool(saturates), rounding) for each in numbers_of(call, value)]


@function(f"convert_(?:half|float|double){LENGTH}{ROUNDING}", "any")
def convert_to_float(call: Call, rounding: str | None, value: Typed) -> Typed:
    leaf = call.result.element
    if leaf not in (HALF, FLOAT, DOUBLE) or value.type.length != call.result.length:
        raise call.mismatch()
    return Typed(call.result, [to_float(each, leaf, rounding) for each in numbers_of(call, value)])
