"""The types of a kernel's arguments, for which it is compiled, and what compiling it gives.

Arguments become the kernel's parameters depth first, packed by `ir.program.pack`:

| Argument | Parameters |
|---|---|
| `NumberArgument` | The number |
| `ArrayArgument` | A global pointer, the int64 shape and, unless contiguous, the int64 strides in bytes |
| `TupleArgument`, `RecordArgument` | Those of each item |
| `ConstantArgument` | None |
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import NamedTuple

from gpusync.ir.program import Program
from gpusync.ir.source import Span
from gpusync.ir.types import Scalar


def is_array(value: object) -> bool:
    """Whether a host value, or a class, offers DLPack or the CUDA array interface."""
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


@dataclass(frozen=True)
class NumberArgument:
    """A Python `int` is an int64 and a `bool` a bool. A Python `float` is a weak float64, as in NumPy."""

    dtype: Scalar
    weak: bool = False


@dataclass(frozen=True)
class ArrayArgument:
    dtype: Scalar
    ndim: int
    contiguous: bool
    """In C order with no gaps, so that the strides follow from the shape."""


@dataclass(frozen=True)
class TupleArgument:
    items: tuple[Argument, ...]


@dataclass(frozen=True)
class RecordArgument:
    """An instance of a dataclass or a named tuple, with an item for each of `record_fields(cls)`."""

    cls: type
    items: tuple[Argument, ...]


@dataclass(frozen=True)
class ConstantArgument:
    """A value compiled in: whatever a `Const` parameter or field holds, None, a string, a dtype, a helper."""

    value: Hashable = field(compare=False)
    identity: Hashable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "identity", identity(self.value))


Argument = NumberArgument | ArrayArgument | TupleArgument | RecordArgument | ConstantArgument


def identity(value: object) -> Hashable:
    """A key that is equal only for constants that compile alike, unlike 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if is_dataclass(value) and type(value).__eq__ not in (object.__eq__, type.__eq__):
        return identity((type(value), *(getattr(value, item.name) for item in fields(value))))
    if not isinstance(value, Hashable):
        return id(value)
    return type(value), repr(value) if hasattr(value, "__float__") and not callable(value) else value


@dataclass
class ArrayUse:
    """What the kernel does with one array argument."""

    name: str
    """As the kernel spells it: `x`, `pair[0]`, `queue.items`."""
    written: Span | None = None
    """One place that may write it."""
    alignment: int = 1
    """The widest access made to it, in bytes, to which its start must be aligned."""


MISSING = object()


class Watched(NamedTuple):
    """Where an outer value that was compiled in came from."""

    owner: object
    name: str
    value: object
    """MISSING if the name was absent, as a built-in's name is from a module's globals."""
    is_item: bool
    """Whether it is `owner[name]`, and not an attribute."""


@dataclass
class Compilation:
    program: Program
    arrays: list[ArrayUse]
    """In the order of the parameters."""
    is_current: Callable[[], bool]
    """False once an outer constant or helper that was compiled in has been rebound."""
    watched: Sequence[Watched] = ()
    """While each of these is the same object, `is_current` is true."""
