"""Parse statements by grammar.lark, and evaluate their constant expressions (PTX ISA 4.5)."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from gpusync.frontends.ptx.syntax import (
    Address,
    AddressByte,
    Declaration,
    Element,
    FloatBits,
    Group,
    Header,
    Name,
    Not,
    Operand,
    Pair,
    TensorAddress,
    Vector,
)
from gpusync.frontends.refusals import Malformed
from gpusync.ir.types import int64, uint64

WARP_SIZE = 32
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
FLOAT_OPERATORS = {**ARITHMETIC, "/": operator.truediv}
INTEGER_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **ARITHMETIC,
    "/": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: a >> (b & 63),
}
_REGISTER = re.compile(r"%\w+", re.ASCII)
_OPERAND = re.compile(r"(?:[^,{(\[]+|\{[^}]*\}?|\([^)]*\)?|\[[^]]*\]?)+")


class _Unsigned(int):
    """A constant of type .u64; any other is .s64."""


def _typed(number: int, unsigned: bool) -> int:
    return _Unsigned(uint64.wrap(number)) if unsigned else int64.wrap(number)


@v_args(inline=True)
class _Nodes(Transformer[Token, Any]):
    def INTEGER(self, token: str) -> int:
        digits = token.removesuffix("U")
        number = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        return _typed(number, digits != token or number > int64.max)

    def FLOAT(self, token: str) -> float | FloatBits:
        if token[:2].lower() in ("0f", "0d"):
            return FloatBits(int(token[2:], 16), 4 * len(token[2:]))
        return float(token)

    def name(self, token: str) -> Name | int:
        return WARP_SIZE if token == "WARP_SZ" else Name(str(token))

    def element(self, array: str, position: Operand) -> Element:
        return Element(str(array), integer(position))

    def address(self, target: Operand) -> Address:
        return Address(target)

    def tensor_address(self, map_: Operand, coordinates: Operand) -> TensorAddress:
        return TensorAddress(map_, coordinates)

    def vector(self, *items: Operand) -> Vector:
        return Vector(items)

    def group(self, *items: Operand) -> Operand:
        return items[0] if len(items) == 1 and isinstance(items[0], int | float) else Group(items)

    def masked(self, mask: int, value: Operand) -> Operand:
        byte = mask.bit_length() // 8 - 1
        if byte < 0 or mask != 0xFF << 8 * byte:
            raise Malformed(f"the mask {mask:#x} does not select one byte")
        return AddressByte(value, byte) if isinstance(value, Name) else integer(value) >> 8 * byte & 0xFF

    def unary(self, sign: str, value: Operand) -> Operand:
        match str(sign), value:
            case "!", Name() as predicate:
                return Not(predicate)
            case "!", int(number):
                return int(not number)
            case "~", int(number):
                return _typed(~number, True)
            case "-", int(number):
                return _typed(-number, isinstance(number, _Unsigned))
            case "-", float(real):
                return -real
            case "-", FloatBits(bits, width):
                return FloatBits(bits ^ 1 << width - 1, width)
            case "+", int() | float() | FloatBits():
                return value
        raise Malformed(f"`{sign}` cannot be applied to this operand")

    def binary(self, left: Operand, sign: str, right: Operand) -> Operand:
        match left, str(sign), right:
            case _, "/", 0:
                raise Malformed("a constant is divided by zero")
            case int(a), _, int(b):
                typing = (a,) if sign in ("<<", ">>") else (a, b)
                unsigned = any(isinstance(number, _Unsigned) for number in typing)
                return _typed(INTEGER_OPERATORS[sign](_typed(a, unsigned), _typed(b, unsigned)), unsigned)
            case float(x), "+" | "-" | "*" | "/", float(y):
                return float(FLOAT_OPERATORS[sign](x, y))
            case Name(text, offset), "+" | "-", int(b):
                return Name(text, int64.wrap(ARITHMETIC[sign](offset, b)))
            case Name() as first, "|", Name() as second:
                return Pair(first, second)
        raise Malformed(f"`{sign}` cannot be applied to these operands")

    def qualifier(self, directive: str, number: Operand | None) -> tuple[str, int | None]:
        return directive[1:], number if isinstance(number, int) else None

    def qualifiers(self, *pairs: tuple[str, int | None]) -> dict[str, int | None]:
        return dict(pairs)

    def dimensions(self, *sizes: Operand | None) -> tuple[int | None, ...]:
        return tuple(None if size is None else integer(size) for size in sizes)

    def declarator(self, name: str, *rest: Any) -> Declaration:
        return Declaration(str(name), {}, *rest)

    def parameter(self, qualifiers: dict[str, int | None], declarator: Declaration) -> Declaration:
        return declarator._replace(qualifiers=qualifiers)

    def declaration(self, qualifiers: dict[str, int | None], *declarators: Declaration) -> Any:
        return tuple(declarator._replace(qualifiers=qualifiers) for declarator in declarators)

    def parameters(self, *parameters: Declaration) -> tuple[Declaration, ...]:
        return parameters

    def tuning(self, directive: str, *values: int | str) -> tuple[str, tuple[int, ...]]:
        return directive[1:], tuple(value for value in values if isinstance(value, int))

    def header(self, _: object, results: Any, name: str, parameters: Any, *tuning: Any) -> Header:
        return Header(str(name), results or (), parameters or (), dict(tuning))


def integer(operand: Operand) -> int:
    if not isinstance(operand, int):
        raise Malformed("expected an integer constant")
    return operand


@functools.cache
def _lark() -> Lark:
    starts = ["header", "declaration", "operand"]
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", start=starts, transformer=_Nodes())


def _parse(text: str, start: str) -> Any:
    try:
        return _lark().parse(text, start)
    except UnexpectedToken as error:
        found = "end" if error.token.type == "$END" else f"`{str(error.token)[:40]}`"
    except UnexpectedCharacters as error:
        found = repr(error.char)
    raise Malformed(f"unexpected {found} in this {start}")


def header(text: str) -> Header:
    return cast(Header, _parse(text, "header"))


@functools.lru_cache(maxsize=4096)
def declarations(text: str) -> tuple[Declaration, ...]:
    return cast(tuple[Declaration, ...], _parse(text, "declaration"))


@functools.lru_cache(maxsize=1 << 16)
def operand(text: str) -> Operand:
    if _REGISTER.fullmatch(text):  # Most operands are registers, and Lark takes 40 times as long.
        return Name(text)
    return cast(Operand, _parse(text, "operand"))


def split_operands(text: str) -> list[str]:
    """An instruction's operands. They are parsed one by one because the same few recur, and are cached."""
    pieces = _OPERAND.findall(text)
    if ",".join(pieces) != text or any(map(str.isspace, pieces)):
        raise Malformed("an operand is missing beside a comma")
    return [piece.strip() for piece in pieces]
