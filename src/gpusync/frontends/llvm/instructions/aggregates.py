"""Instructions that take vectors, arrays and structs apart, and put them together."""

from __future__ import annotations

from gpusync.frontends.llvm.instructions.operations import chosen
from gpusync.frontends.llvm.instructions.table import Statement, means
from gpusync.frontends.llvm.types import Kind, Type, vector
from gpusync.frontends.llvm.values import Typed, as_unsigned, gathered
from gpusync.frontends.refusals import Malformed
from gpusync.ir.numbers import Num
from gpusync.ir.types import uint64


def _vector(value: Typed) -> Typed:
    if value.type.kind is not Kind.VECTOR:
        raise Malformed(f"expected a vector, but found {value.type}")
    return value


def _index(statement: Statement) -> Num:
    return as_unsigned(statement.after_comma().require(Kind.INTEGER).one).to(uint64)


@means("extractelement")
def extract_element(statement: Statement) -> Typed:
    elements, index = _vector(statement.typed()).elements, _index(statement)
    if index.constant is not None:
        return elements[index.constant % len(elements)]
    result = elements[0]
    for position, element in enumerate(elements[1:], 1):
        result = Typed(result.type, chosen(index.eq(position), element, result))
    return result


@means("insertelement")
def insert_element(statement: Statement) -> Typed:
    whole, element, index = _vector(statement.typed()), statement.after_comma(), _index(statement)
    if element.type is not whole.type.element:
        raise Malformed(f"{element.type} cannot be an element of {whole.type}")
    if index.constant is not None:
        return _replaced(whole, index.constant % whole.type.count * len(element.parts), element)
    return gathered(whole.type, (chosen(index.eq(at), element, old) for at, old in enumerate(whole.elements)))


@means("shufflevector")
def shuffle(statement: Statement) -> Typed:
    first, second = _vector(statement.typed()), statement.after_comma()
    mask = [part.constant for part in _vector(statement.after_comma()).require(Kind.INTEGER).parts]
    elements = [*first.elements, *second.elements]
    picked = [elements[position] for position in mask if position is not None and position < len(elements)]
    if first.type is not second.type or len(picked) < len(mask):
        raise Malformed("expected two vectors of one type, and the constant positions of their elements")
    return gathered(vector(len(mask), first.type.element), (element.parts for element in picked))


def _member(statement: Statement, type_: Type) -> tuple[int, Type]:
    """Read a member's indices. Gives the position of its first leaf, and its type."""
    first = 0
    while statement.tokens.accept(","):
        position = statement.tokens.integer()
        _, member = type_.member(position)
        if type_.kind is Kind.STRUCT:
            first += sum(len(field.leaves) for field in type_.members[:position])
        else:
            first += position * len(member.leaves)
        type_ = member
    return first, type_


@means("extractvalue")
def extract_value(statement: Statement) -> Typed:
    whole = statement.typed()
    first, member = _member(statement, whole.type)
    return Typed(member, whole.parts[first : first + len(member.leaves)])


@means("insertvalue")
def insert_value(statement: Statement) -> Typed:
    whole, value = statement.typed(), statement.after_comma()
    first, member = _member(statement, whole.type)
    if member is not value.type:
        raise Malformed(f"this member is {member}, and not {value.type}")
    return _replaced(whole, first, value)


def _replaced(whole: Typed, first: int, member: Typed) -> Typed:
    return Typed(whole.type, [*whole.parts[:first], *member.parts, *whole.parts[first + len(member.parts) :]])
