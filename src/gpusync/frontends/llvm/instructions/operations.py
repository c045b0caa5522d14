"""Instructions that compute a number from numbers."""

from __future__ import annotations

from gpusync.frontends.llvm import arithmetic
from gpusync.frontends.llvm.casts import CASTS
from gpusync.frontends.llvm.instructions.table import Statement, means
from gpusync.frontends.llvm.types import I1, Kind, shaped_like
from gpusync.frontends.llvm.values import Typed, gathered
from gpusync.frontends.refusals import Malformed
from gpusync.ir.numbers import Num
from gpusync.ir.types import Space


def _pair(statement: Statement) -> tuple[Typed, Typed]:
    first = statement.typed()
    statement.tokens.expect(",")
    return first, statement.value(first.type)


@means(*arithmetic.BINARY)
def binary(statement: Statement) -> Typed:
    return arithmetic.binary(statement.opcode, *_pair(statement))


@means("fneg")
def negate(statement: Statement) -> Typed:
    value = statement.typed().require(Kind.FLOAT)
    return Typed(value.type, [-part if part.type.is_float else part ^ 0x8000 for part in value.parts])


@means("icmp", "fcmp")
def compare(statement: Statement) -> Typed:
    comparer = arithmetic.compare_integers if statement.opcode == "icmp" else arithmetic.compare_floats
    return comparer(statement.tokens.next(), *_pair(statement))


@means(*CASTS)
def cast(statement: Statement) -> Typed:
    return statement.cast(statement.opcode)


@means("freeze")
def freeze(statement: Statement) -> Typed:
    """Poison is zero here, so it is frozen already."""
    return statement.typed()


@means("select")
def select(statement: Statement) -> Typed:
    condition, if_true, if_false = statement.typed(), statement.after_comma(), statement.after_comma()
    if if_true.type is not if_false.type or condition.type not in (I1, shaped_like(if_true.type, I1)):
        raise Malformed(f"{condition.type} cannot choose between {if_true.type} and {if_false.type}")
    if condition.type is I1:
        origin = if_true.origin if if_true.origin is if_false.origin else Space.GENERIC
        return Typed(if_true.type, chosen(condition.one, if_true, if_false), origin)
    return gathered(if_true.type, map(chosen, condition.parts, if_true.elements, if_false.elements))


def chosen(condition: Num, if_true: Typed, if_false: Typed) -> list[Num]:
    return [*map(condition.pick, if_true.parts, if_false.parts)]
