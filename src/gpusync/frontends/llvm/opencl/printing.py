"""`printf`, which has conversions for vectors that C lacks."""

from __future__ import annotations

import re

from gpusync.frontends.addresses import text_at
from gpusync.frontends.llvm.calls.messages import print_formatted
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.table import function
from gpusync.frontends.llvm.operands import address_of
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import Typed, as_float
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.numbers import Num
from gpusync.ir.program import Variable
from gpusync.ir.types import Space, float64, uint32, uint64

_CONVERSION = re.compile(r"%%|(%[-+ #0-9.]*)v(2|3|4|8|16)(?:hl|(hh?|l))?(\w)")


def _for_each_element(conversion: re.Match[str]) -> str:
    field, count, length, kind = conversion.groups("")
    if not count:
        return conversion[0]
    return ",".join([field + ("" if kind in "aAeEfFgG" else length) + kind] * int(count))


@function("printf", "ptr ...")
def printf(call: Call, format_: Typed, *arguments: Typed) -> Num:
    text = text_at(format_.one.place)
    if text is None:
        raise Unsupported("a printf whose format is not a constant")
    plain = _CONVERSION.sub(_for_each_element, text).encode() + b"\0"
    elements = [
        element
        for each in arguments
        for element in each.require(Kind.INTEGER, Kind.FLOAT, Kind.POINTER).elements
    ]
    values = [
        as_float(each.one, each.type).to(float64).unsigned
        if each.type.kind is Kind.FLOAT
        else each.one.to(uint64)
        for each in elements
    ]
    variable = Variable("a format", Space.GLOBAL, len(plain), 1, initial=plain)
    print_formatted(call.code, address_of(call.code, variable), values)
    return call.code.constant(uint32, 0)
