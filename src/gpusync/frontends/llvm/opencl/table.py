"""Declare a built-in function by its name in the source. Its symbol tells what LLVM's types leave out."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gpusync.frontends.llvm.calls.table import Call, Handler, builtin, builtin_named, each_element
from gpusync.frontends.llvm.types import Kind, vector
from gpusync.frontends.llvm.values import Typed, as_float, as_signed, as_unsigned
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.numbers import Num
from gpusync.ir.types import SCALARS, SIGNED, Scalar, int64

Meaning = TypeVar("Meaning")

_PREFIX = "opencl "
"""This keeps OpenCL's names apart from the others in the table of builtins."""
_MANGLED = re.compile(r"_Z([1-9]\d?)(.*)", re.ASCII | re.DOTALL)
_FIRST_TYPE = re.compile(r"(?:[PVK]|U3AS\d|U7_Atomic)*(?:Dv(\d\d?)_)?(Dh|[a-z])", re.ASCII)
_SCALARS = {
    **dict(zip("csil", ("int8", "int16", "int32", "int64"), strict=True)),
    **dict(zip("htjm", ("uint8", "uint16", "uint32", "uint64"), strict=True)),
    **{"a": "int8", "Dh": "float16", "f": "float32", "d": "float64"},
}
_REFUSED = {
    r"(read|write|get)_image\w*": "the image function",
    r"\w*_pipe\w*|is_valid_reserve_id": "the pipe function",
    r"enqueue_\w+|get_kernel_\w+|get_default_queue|ndrange_\dD|\w+_event\w*": "the device enqueue function",
}
_VARIANT = re.compile(r"^__|_(\d(_bl)?|[rw]o|impl|basic\w*|(events_)?varargs)$")
"""What clang adds to the names of the functions that take a pipe or a block."""


class Symbol(NamedTuple):
    name: str
    element: Scalar | None = None
    """The type of the numbers that the first parameter holds or points to."""
    length: int = 1


@functools.lru_cache(maxsize=4096)
def demangled(symbol: str) -> Symbol:
    if not (match := _MANGLED.fullmatch(symbol)):
        return Symbol(symbol)
    name, parameters = match[2][: int(match[1])], match[2][int(match[1]) :]
    first = _FIRST_TYPE.match(parameters)
    if not first or first[2] not in _SCALARS:
        return Symbol(name)
    return Symbol(name, SCALARS[_SCALARS[first[2]]], int(first[1] or 1))


def call_builtin(call: Call) -> Typed:
    """Call an OpenCL built-in function, or refuse it by name."""
    name = demangled(call.name).name
    if meaning := builtin_named(_PREFIX + name):
        return meaning(call)
    written = _VARIANT.sub("", name)
    kind = next((kind for names, kind in _REFUSED.items() if re.fullmatch(names, written)), None)
    raise Unsupported(f"{kind} {written}" if kind else f"the function {name}")


def function(names: str, parameters: str = "") -> Callable[[Handler], Handler]:
    """As `builtin`, for all the overloads of these names."""
    return builtin(f"{_PREFIX}(?:{names})", parameters)


def is_signed(call: Call) -> bool:
    element = demangled(call.name).element
    return bool(element and element.is_signed)


def numbers_of(call: Call, value: Typed) -> list[Num]:
    """The elements as floats to compute with, or as integers with the sign of the first parameter."""
    leaf = value.require(Kind.INTEGER, Kind.FLOAT).type.element
    if leaf.kind is Kind.FLOAT:
        return [as_float(part, leaf) for part in value.parts]
    if leaf.bits not in SIGNED:
        raise call.mismatch()
    return [as_signed(part, leaf.bits) if is_signed(call) else as_unsigned(part) for part in value.parts]


def widened(call: Call) -> Call:
    """The call with each scalar argument repeated, to make a vector as long as the others."""
    length = max((each.type.length for each in call.arguments), default=1)

    def repeated(value: Typed) -> Typed:
        if value.type.length == length or value.type.kind not in (Kind.INTEGER, Kind.FLOAT):
            return value
        return Typed(vector(length, value.type), [*value.parts] * length)

    return call._replace(arguments=[*map(repeated, call.arguments)])


def componentwise(names: str, parameters: str) -> Callable[[Handler], Handler]:
    """As `elementwise`. An `integer` has the sign of the first parameter, and a `number` may be a float."""

    def register(handler: Handler) -> Handler:
        @function(names, "any ...")
        def meaning(call: Call, *groups_and_arguments: object) -> Typed:
            groups = groups_and_arguments[: -len(call.arguments)]
            integer = "signed" if is_signed(call) else "unsigned"
            number = "float" if call.arguments[0].type.element.kind is Kind.FLOAT else integer
            words = parameters.replace("integer", integer).replace("number", number)
            return each_element(widened(call), functools.partial(handler, *groups), words)

        return handler

    return register


def truths(call: Call, results: Sequence[Num]) -> list[Num]:
    """True is 1 in a scalar, and has every bit set in a vector."""
    return [-each.to(int64) if call.result.kind is Kind.VECTOR else each for each in results]


def each_choice(number: Num, meanings: Mapping[int, Meaning], what: str) -> Iterator[Meaning]:
    """Yield a constant's meaning. For a run-time number, yield each meaning in a branch that tests for it."""
    if number.constant is not None and number.constant in meanings:
        yield meanings[number.constant]
        return
    code = number.code
    code.require(
        functools.reduce(Num.__or__, map(number.eq, meanings)), f"{{}} is not a valid {what}", number
    )
    for value, meaning in meanings.items() if number.constant is None else ():
        with code.when(number.eq(value).value):
            yield meaning
