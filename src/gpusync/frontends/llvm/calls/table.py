"""Declare a function that has a meaning by name, with the types that it takes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from gpusync.frontends.llvm.frame import Frame
from gpusync.frontends.llvm.types import LIMB, SIMPLE, Kind, Type
from gpusync.frontends.llvm.values import Typed, as_float, as_signed, as_unsigned, from_float, wrapped
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.numbers import Code, Num


class Call(NamedTuple):
    frame: Frame
    name: str
    arguments: Sequence[Typed]
    alignments: Sequence[int]
    """The alignment that is promised for each argument that is a pointer."""
    result: Type

    @property
    def code(self) -> Code:
        return self.frame.code

    @property
    def lanes(self) -> int:
        return self.frame.linker.lanes

    def mismatch(self) -> Malformed:
        given = ", ".join(str(argument.type) for argument in self.arguments)
        return Malformed(f"{self.name} does not take ({given}) and give {self.result}")


Builtin = Callable[[Call], Typed]
Meaning = Callable[[tuple[str, ...], Call], Typed]
"""A builtin that first takes the groups of the pattern that its name has matched."""
Handler = TypeVar("Handler", bound=Callable[..., Any])

_OVERLOADS = r"(?:\.(?:v\d+)?(?:i\d+|b?f\d+|p\d+))*"
"""An intrinsic's name ends in the types that it is used for."""
_BUILTINS: list[tuple[re.Pattern[str], Meaning]] = []


@functools.lru_cache(maxsize=4096)
def builtin_named(name: str) -> Builtin | None:
    """The meaning of a function by its name, if it has one. It replaces any body that the module has."""
    for pattern, meaning in _BUILTINS:
        if match := pattern.fullmatch(name):
            return functools.partial(meaning, match.groups())
    return None


def _register(names: str, meaning: Meaning) -> None:
    """`names` is a regular expression, except that a dot matches only a dot."""
    _BUILTINS.append((re.compile(f"(?:{names.replace('.', '[.]')}){_OVERLOADS}", re.ASCII), meaning))


def builtin(names: str, parameters: str = "") -> Callable[[Handler], Handler]:
    """Declare a builtin. Its handler gets the `Call`, the groups of the regex `names`, and the arguments.

    `parameters` has a word for each argument. A type's name, or `int` for any integer that fits one register,
    gives a `Num`. `constant` gives an `int`. `ptr` and `any` give a `Typed`, and a last `...` gives one for
    each further argument. The handler returns None, a `Typed`, or a `Num` for each leaf of the result.
    """

    def register(handler: Handler) -> Handler:
        def meaning(groups: tuple[str, ...], call: Call) -> Typed:
            return _result(call, handler(call, *groups, *_arguments(call, parameters.split())))

        _register(names, meaning)
        return handler

    return register


def _arguments(call: Call, parameters: list[str]) -> Iterator[Num | Typed | int]:
    if parameters[-1:] == ["..."]:
        parameters = parameters[:-1] + ["any"] * (len(call.arguments) - len(parameters) + 1)
    if len(parameters) != len(call.arguments):
        raise call.mismatch()
    for word, argument in zip(parameters, call.arguments, strict=True):
        type_ = argument.type
        is_integer = type_.kind is Kind.INTEGER and type_.bits <= LIMB
        if word == "any" or (word == "ptr" and type_.kind is Kind.POINTER):
            yield argument
        elif type_ is SIMPLE.get(word) or (word == "int" and is_integer):
            yield argument.one
        elif word == "constant" and is_integer:
            if argument.one.constant is None:
                raise Unsupported(f"{call.name} with an argument that is not a constant")
            yield argument.one.constant
        else:
            raise call.mismatch()


def _result(call: Call, returned: Typed | Num | Sequence[Num] | None) -> Typed:
    if isinstance(returned, Typed):
        if returned.type is not call.result:
            raise call.mismatch()
        return returned
    numbers = [returned] if isinstance(returned, Num) else returned or []
    if len(numbers) != len(call.result.leaves):
        raise call.mismatch()
    return Typed(
        call.result,
        [_held(number, leaf) for number, (_, leaf) in zip(numbers, call.result.leaves, strict=True)],
    )


def _held(number: Num, leaf: Type) -> Num:
    if leaf.kind is Kind.FLOAT:
        return from_float(number, leaf)
    if number.type.is_float:
        raise Malformed(f"the result is a float, and not {leaf}")
    return number.to(leaf.held) if leaf.kind is Kind.POINTER else wrapped(number, leaf.bits)


def elementwise(names: str, parameters: str) -> Callable[[Handler], Handler]:
    """Declare a builtin that is applied to each element. Its handler gets the groups of `names` first.

    A parameter is `float`, `signed` or `unsigned`, and parameters with the same word have the same type. A
    `flag` is only a hint to the optimiser, and is not passed on. Several results are the fields of a struct.
    """

    def register(handler: Handler) -> Handler:
        _register(
            names, lambda groups, call: each_element(call, functools.partial(handler, *groups), parameters)
        )
        return handler

    return register


def each_element(call: Call, function: Callable[..., Num | tuple[Num, ...]], parameters: str) -> Typed:
    if len(parameters.split()) != len(call.arguments):
        raise call.mismatch()
    passed = [
        (word, each) for word, each in zip(parameters.split(), call.arguments, strict=True) if word != "flag"
    ]
    length, types = passed[0][1].type.length, {word: each.type for word, each in passed}
    if any(each.type is not types[word] or each.type.length not in (1, length) for word, each in passed):
        raise call.mismatch()
    columns = [numbers_as(call, word, each) * (length // each.type.length) for word, each in passed]
    results = [function(*row) for row in zip(*columns, strict=True)]
    fields = zip(*(each if isinstance(each, tuple) else (each,) for each in results), strict=True)
    return _result(call, [number for field in fields for number in field])


def numbers_as(call: Call, word: str, argument: Typed) -> list[Num]:
    leaf = argument.require(Kind.FLOAT if word == "float" else Kind.INTEGER).type.element
    if word == "float":
        return [as_float(part, leaf) for part in argument.parts]
    if leaf.bits > LIMB or (leaf.bits != leaf.held.bits and not call.name.startswith(_ANY_WIDTH)):
        raise Unsupported(call.name)
    return [as_signed(part, leaf.bits) if word == "signed" else as_unsigned(part) for part in argument.parts]


_ANY_WIDTH = ("llvm.umin", "llvm.umax", "llvm.smin", "llvm.smax", "llvm.abs", "llvm.ctpop")
"""The result of these does not depend on the width of the register that holds an integer."""
