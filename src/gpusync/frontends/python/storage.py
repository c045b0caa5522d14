"""The static type of a value that is kept in registers: a variable, a parameter or a result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpusync.frontends.python import literals
from gpusync.frontends.python.definitions import record_fields
from gpusync.frontends.python.promotion import NumberType, convert, holding_either, number_type
from gpusync.frontends.python.signature import ConstantArgument
from gpusync.frontends.python.values import (
    Array,
    Literals,
    Number,
    Origin,
    Record,
    Reference,
    Value,
    Weak,
    describe,
    is_number,
)
from gpusync.ir import layout
from gpusync.ir.builder import Builder
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Pointer, Scalar, Space, Type, float32, float64, int64


class HeldNumber(NamedTuple):
    dtype: Scalar
    weak: Weak = Weak.NO
    literals: Literals = frozenset()


@dataclass(frozen=True)
class ArrayType:
    dtype: Scalar
    sizes: tuple[Constant | None, ...]
    """The shape and then the strides, each where it is constant."""
    contiguous: bool
    origins: frozenset[Origin]

    @property
    def pointer(self) -> Pointer:
        spaces = {origin.space for origin in self.origins}
        return Pointer(spaces.pop() if len(spaces) == 1 else Space.GENERIC)


@dataclass(frozen=True)
class GroupType:
    """A tuple, or a record of class `cls`."""

    cls: type
    items: tuple[StaticType, ...]


@dataclass(frozen=True)
class ReferenceType:
    item: layout.PointerTo | type[layout.Struct]


StaticType = HeldNumber | ArrayType | GroupType | ReferenceType | ConstantArgument


def type_of(value: Value) -> StaticType:
    if is_number(value):
        return HeldNumber(*number_type(value), literals.literals_of(value))
    if isinstance(value, Array):
        sizes = tuple(size if isinstance(size, Constant) else None for size in (*value.shape, *value.strides))
        return ArrayType(value.dtype, sizes, value.contiguous, value.origins)
    if isinstance(value, tuple):
        return GroupType(tuple, tuple(map(type_of, value)))
    if isinstance(value, Record):
        const = record_fields(value.cls) or {}
        items = (
            ConstantArgument(item) if const[name] else type_of(item) for name, item in value.fields.items()
        )
        return GroupType(value.cls, tuple(items))
    return ReferenceType(value.item) if isinstance(value, Reference) else ConstantArgument(value)


def family(type_: StaticType) -> Hashable:
    """A key that is equal for the types that one variable may hold in turn."""
    if isinstance(type_, HeldNumber):
        return Number
    if isinstance(type_, ArrayType):
        return type_.dtype, len(type_.sizes)
    if isinstance(type_, GroupType):
        return type_.cls, *map(family, type_.items)
    return type_


def join(left: StaticType, right: StaticType) -> StaticType:
    """The type that holds the values of two types of one family."""
    if isinstance(left, HeldNumber) and isinstance(right, HeldNumber):
        return _join_numbers(left, right)
    if isinstance(left, ArrayType) and isinstance(right, ArrayType):
        sizes = tuple(a if a == b else None for a, b in zip(left.sizes, right.sizes, strict=True))
        return ArrayType(
            left.dtype, sizes, left.contiguous and right.contiguous, left.origins | right.origins
        )
    if isinstance(left, GroupType) and isinstance(right, GroupType):
        return replace(left, items=tuple(map(join, left.items, right.items)))
    return left


def _join_numbers(left: HeldNumber, right: HeldNumber) -> HeldNumber:
    dtype, weak = holding_either(NumberType(left.dtype, left.weak), NumberType(right.dtype, right.weak))
    if not weak and dtype.bits < 64 and (left.weak or right.weak):
        dtype = _widened(dtype, left if left.weak else right)
    remembers = weak or literals.is_small(dtype)
    return HeldNumber(
        dtype, weak, literals.either(left.literals, right.literals) if remembers else literals.NONE
    )


def _widened(dtype: Scalar, python: HeldNumber) -> Scalar:
    """`dtype`, or a wider one if that would change the Python number that the other path has."""
    if literals.holds(dtype, python.literals):
        return dtype
    if not dtype.is_float:
        return int64
    # NumPy rounds 0.1 or a `float` argument as soon as it meets a float32, and float64 is slow on most GPUs.
    may_round = (
        python.dtype.is_float and python.weak is Weak.LITERAL and literals.are_in_range(python.literals)
    )
    return float32 if may_round or literals.holds(float32, python.literals) else float64


def map_numbers(change: Callable[..., HeldNumber], type_: StaticType, *others: StaticType) -> StaticType:
    """`type_` with each number changed. `change` also gets its counterpart in each of `others`."""
    if isinstance(type_, GroupType):
        columns = zip(
            type_.items, *(other.items for other in others if isinstance(other, GroupType)), strict=True
        )
        return replace(type_, items=tuple(map_numbers(change, *column) for column in columns))
    return change(type_, *others) if isinstance(type_, HeldNumber) else type_


def bare(type_: StaticType) -> StaticType:
    """The type without its literals. Types that are equal in this form use the same registers."""
    return map_numbers(lambda number: HeldNumber(number.dtype, min(number.weak, Weak.LITERAL)), type_)


def leaves(type_: StaticType) -> Iterator[StaticType]:
    if isinstance(type_, GroupType):
        for item in type_.items:
            yield from leaves(item)
    else:
        yield type_


def origins(type_: StaticType) -> set[Origin]:
    return {origin for leaf in leaves(type_) if isinstance(leaf, ArrayType) for origin in leaf.origins}


def register_types(type_: StaticType) -> list[Type]:
    if isinstance(type_, HeldNumber):
        return [type_.dtype]
    if isinstance(type_, ArrayType):
        return [type_.pointer, *(int64 for size in type_.sizes if size is None)]
    if isinstance(type_, GroupType):
        return [register for item in type_.items for register in register_types(item)]
    return [layout.RAW] if isinstance(type_, ReferenceType) else []


def flatten(builder: Builder, value: Value, type_: StaticType) -> list[Operand]:
    """What the registers of `type_` hold for `value`."""
    if isinstance(type_, HeldNumber):
        return [convert(builder, value, type_.dtype, wrap=bool(type_.weak) and _fits_64_bits(value))]
    if isinstance(type_, ArrayType):
        sizes = zip((*value.shape, *value.strides), type_.sizes, strict=True)
        return [
            builder.convert(value.pointer, type_.pointer),
            *(size for size, known in sizes if known is None),
        ]
    if isinstance(type_, GroupType):
        items = zip(_items(value), type_.items, strict=True)
        return [operand for item, item_type in items for operand in flatten(builder, item, item_type)]
    return [value.pointer] if isinstance(type_, ReferenceType) else []


def _fits_64_bits(value: Value) -> bool:
    return not isinstance(value, int) or int64.min <= value < 1 << 64


def assemble(type_: StaticType, operands: Iterator[Operand]) -> Value:
    """The inverse of `flatten`."""
    if isinstance(type_, HeldNumber):
        return Number(next(operands), type_.weak, type_.literals)
    if isinstance(type_, ArrayType):
        pointer, ndim = next(operands), len(type_.sizes) // 2
        sizes = tuple(size or next(operands) for size in type_.sizes)
        return Array(pointer, type_.dtype, sizes[:ndim], sizes[ndim:], type_.contiguous, type_.origins)
    if isinstance(type_, GroupType):
        return group(type_.cls, [assemble(item, operands) for item in type_.items])
    return Reference(next(operands), type_.item) if isinstance(type_, ReferenceType) else type_.value


def coerce(builder: Builder, value: Value, type_: StaticType) -> Value:
    """Convert `value` as an annotation of `type_` does. Constants stay constants."""
    if isinstance(type_, HeldNumber):
        return Number(convert(builder, value, type_.dtype))
    if isinstance(type_, GroupType):
        if not isinstance(value, tuple | Record) or len(_items(value)) != len(type_.items):
            raise CompileError(f"expected a tuple of {len(type_.items)}, got {describe(value)}")
        items = zip(_items(value), type_.items, strict=True)
        return group(type_.cls, [coerce(builder, item, item_type) for item, item_type in items])
    if isinstance(type_, ReferenceType):
        return reference(value, type_.item)
    return value


def reference(value: Value, item: layout.PointerTo | type[layout.Struct]) -> Reference:
    """None, or a pointer to `item` or to a struct that extends it, as a pointer to `item`."""
    if value is None:
        return Reference(Constant(layout.RAW, 0), item)
    if isinstance(value, Reference):
        extends = isinstance(item, type) and isinstance(value.item, type) and issubclass(value.item, item)
        if extends or value.item == item:
            return Reference(value.pointer, item)
    raise CompileError(
        f"expected a pointer to {describe(item)}, got {describe(getattr(value, 'item', value))}"
    )


def group(cls: type, items: list[Value]) -> Value:
    return (
        tuple(items) if cls is tuple else Record(cls, dict(zip(record_fields(cls) or {}, items, strict=True)))
    )


def _items(value: Value) -> tuple[Value, ...]:
    return tuple(value.fields.values() if isinstance(value, Record) else value)
