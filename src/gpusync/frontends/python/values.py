"""What an expression stands for while a kernel is being compiled.

Whatever is known at compile time stands for itself: a Python number, a string, None, a module, a helper. A
dtype is the IR's `Scalar`, and a tuple is a tuple of values. The classes here hold registers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpusync.ir import layout, types
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError, Span
from gpusync.ir.types import SCALARS, Scalar, Space

Value = Any
Literals = frozenset[int | float | None]


class Weak(IntEnum):
    """Whether a number is a Python one, which takes the type of the NumPy number that it meets (NEP 50)."""

    NO = 0
    LITERAL = 1
    """The number is computed from literals and `float` arguments."""
    COUNT = 2
    """The number comes from `range`, `len` or the like, or a loop changes it. It may need all 64 bits."""
    BITS = 3
    """The number is a literal shifted by a run-time count. Beside a uint64, its top bit is not a sign."""


@dataclass(frozen=True, slots=True, eq=False)
class Number:
    operand: Operand
    weak: Weak = Weak.NO
    literals: Literals = frozenset()
    """The Python numbers that it may be; see `literals.py`."""

    @property
    def dtype(self) -> Scalar:
        assert isinstance(self.operand.type, Scalar)
        return self.operand.type


class Origin(NamedTuple):
    """Memory that an array may be a view of."""

    name: str
    space: Space
    """Global for the kernel's arguments, and for nothing else. A peer block's array may be generic."""
    declared: Span | None = None
    """Where a shared or local array is declared. To a reader, each run of that line makes a new array."""


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    pointer: Operand
    dtype: Scalar
    shape: tuple[Operand, ...]
    strides: tuple[Operand, ...]
    """In bytes."""
    contiguous: bool
    origins: frozenset[Origin]

    @property
    def name(self) -> str:
        return " or ".join(sorted({origin.name for origin in self.origins}))


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    cls: type
    fields: dict[str, Value]


@dataclass(frozen=True, slots=True, eq=False)
class Reference:
    """A raw pointer to a struct or to items, as `ir.layout` describes."""

    pointer: Operand
    item: layout.PointerTo | type[layout.Struct]


@dataclass(frozen=True, slots=True, eq=False)
class Text:
    """An f-string: a number stands between each two pieces."""

    pieces: tuple[str, ...]
    operands: tuple[Operand, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Range:
    """A loop to run at run time. `item` gives the loop's variable from the counter."""

    start: Operand
    stop: Operand
    step: Operand
    item: Callable[[Operand], Value]


@dataclass(frozen=True, slots=True, eq=False)
class Partial:
    """A function with its first arguments given, such as a bound method."""

    function: Value
    arguments: tuple[Value, ...]


RUN_TIME = (Number, Array, Record, Reference, Text, Range)


class bfloat16:
    """float32's range with 8 significant bits. NumPy lacks this dtype and the next two."""


class float8_e4m3fn:
    """4 significant bits, up to 448, with no infinity."""


class float8_e5m2:
    """3 significant bits, up to 57,344."""


def as_dtype(value: object) -> Scalar | None:
    """The type that a NumPy dtype, a NumPy or Python number class, or an `ir.layout` annotation names."""
    if isinstance(value, Scalar):
        return value
    if isinstance(value, np.dtype):
        return SCALARS.get(value.name)
    if isinstance(value, type):
        if value in (bool, int, float) or value in _NUMPY_CLASSES:
            return SCALARS.get(np.dtype(value).name)
        return types.NOT_NUMPYS.get(value.__name__)
    item = layout.item_of(value)
    return item if isinstance(item, Scalar) else None


_NUMPY_CLASSES = frozenset(np.sctypeDict.values())


def require_dtype(value: Value) -> Scalar:
    dtype = SCALARS.get(value) if isinstance(value, str) else as_dtype(value)
    if dtype is None:
        raise CompileError(f"expected a dtype, got {describe(value)}", fix="write one such as gs.float32")
    return dtype


def is_static(value: Value) -> bool:
    return all(map(is_static, value)) if isinstance(value, tuple) else not isinstance(value, RUN_TIME)


def is_number(value: Value) -> bool:
    return isinstance(value, Number | int | float)


def known_integer(value: Value) -> int | None:
    """The value of an integer or a bool that is known at compile time."""
    if isinstance(value, Number) and not value.dtype.is_float:
        value = value.operand
    if isinstance(value, Constant):
        return int(value.value)
    return int(value) if isinstance(value, int) else None


def require_known_integer(value: Value, what: str) -> int:
    number = known_integer(value)
    if number is None:
        fix = "use a literal, a constant from outside the kernel, or a parameter annotated gs.Const[int]"
        raise CompileError(f"{what} must be an integer known at compile time, not {describe(value)}", fix=fix)
    return number


def count(operand: Operand) -> Value:
    """An int64 as the Python integer that `len` or `range` would give."""
    return int(operand.value) if isinstance(operand, Constant) else Number(operand, Weak.COUNT)


def describe(value: Value) -> str:
    """A value's type, for a message."""
    if isinstance(value, Number):
        name = value.dtype.name.rstrip("0123456789") if value.weak else value.dtype.name
        return f"a {'constant' if isinstance(value.operand, Constant) else 'run-time'} {name}"
    if isinstance(value, Array):
        return f"a {len(value.shape)}-dimensional array of {value.dtype}"
    if isinstance(value, Record):
        return f"a {value.cls.__name__}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, RUN_TIME):
        return f"a {type(value).__name__.lower()}"
    if value is None or isinstance(value, int | float | str | Scalar):
        return repr(value)
    return getattr(value, "__name__", None) or f"a {type(value).__name__}"
