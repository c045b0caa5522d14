"""`printf`, failed assertions and traps.

clang turns a `printf` into a chain of calls, each of which gives the next a descriptor of the message so far.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpusync.frontends.addresses import text_at
from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import I8, array
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.attributes import FailureKind
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import pack
from gpusync.ir.types import uint32, uint64

_CONVERSION = re.compile(r"%([-+ #0-9.*]*)(hh?|ll?|[jztL])?(.)")


def print_formatted(code: Code, format_: Num, values: Sequence[Num]) -> None:
    """Each value has 64 bits. `Op.PRINTF` takes them packed in memory, where an `int` has only 32."""
    text = text_at(format_.place)
    if text is None:
        raise Unsupported("a printf whose format is not a constant")
    are_wide = []
    for field, length, kind in _CONVERSION.findall(text):
        is_wide = kind in "eEfFgGaAsp" or (kind != "c" and length[:1] not in ("", "h"))
        are_wide += [False] * field.count("*") + [is_wide] * (kind != "%")
    numbers = [
        value if is_wide else value.to(uint32) for value, is_wide in zip(values, are_wide, strict=False)
    ]
    offsets, size = pack([number.type for number in numbers])
    packed = accesses.allocate(code, "printed", array(max(size, 1), I8), 8)
    accesses.store_fields(packed, zip(offsets, numbers, strict=True))
    code.do(Op.PRINTF, code.pointer(format_), code.pointer(packed.one))


def _descriptor(call: Call, values: Sequence[Num], is_last: int = 0) -> Num:
    descriptor = call.code.variable(call.code.constant(uint64, 0))
    call.frame.notes[descriptor.value] = values
    if is_last and values:
        print_formatted(call.code, values[0], values[1:])
    return descriptor


def _so_far(call: Call, descriptor: Num) -> Sequence[Num]:
    values: Sequence[Num] | None = call.frame.notes.get(descriptor.value)
    if values is None:
        raise Unsupported("a printf whose parts have been merged with another's")
    return values


@builtin("__ockl_(?:printf|fprintf_stdout|fprintf_stderr)_begin", "...")
def begin(call: Call, *version: Typed) -> Num:
    return _descriptor(call, [])


@builtin("__ockl_f?printf_append_string_n", "i64 ptr i64 constant")
def append_string(call: Call, descriptor: Num, text: Typed, length: Num, is_last: int) -> Num:
    return _descriptor(call, [*_so_far(call, descriptor), text.one], is_last)


@builtin("__ockl_f?printf_append_args", "i64 constant i64 i64 i64 i64 i64 i64 i64 constant")
def append_numbers(call: Call, descriptor: Num, count: int, *rest: Num | int) -> Num:
    numbers = [each for each in rest[:count] if isinstance(each, Num)]
    return _descriptor(call, [*_so_far(call, descriptor), *numbers], rest[-1] != 0)


@builtin("__assert_fail", "ptr ...")
def assertion_failed(call: Call, condition: Typed, *where: Typed) -> None:
    call.code.fail(FailureKind.ASSERT, text_at(condition.one.place) or "an assertion failed")


@builtin("llvm.(?:trap|debugtrap|ubsantrap)|__assertfail", "...")
def trap(call: Call, *arguments: Typed) -> None:
    call.code.fail(FailureKind.TRAP, "the kernel executed a trap")


@builtin("llvm.amdgcn.endpgm")
def end(call: Call) -> None:
    call.code.do(Op.EXIT)
