"""Values from outside a kernel: what they become inside it, and noticing when one is rebound."""

from __future__ import annotations

import builtins
import difflib
import enum
import functools
from collections.abc import Collection, Hashable, Mapping
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType, NoneType

import numpy as np

from gpusync.frontends.python.definitions import Helper, record_fields
from gpusync.frontends.python.signature import MISSING, Watched, identity, is_array
from gpusync.frontends.python.values import Number, Record, Value, as_dtype, describe
from gpusync.ir.program import Constant
from gpusync.ir.source import CompileError
from gpusync.ir.types import Scalar

AS_THEY_ARE = frozenset([int, float, bool, str, NoneType, ModuleType, Helper, Scalar, BuiltinFunctionType])
STABLE_PACKAGES = ("gpusync", "numpy", "math", "operator")


class Outer:
    """Reads outer values, and remembers where each came from."""

    def __init__(self) -> None:
        self._globals: dict[Hashable, tuple[Mapping[str, object], str, object]] = {}
        self._attributes: dict[Hashable, tuple[object, str, object]] = {}

    def is_current(self) -> bool:
        for namespace, name, value in self._globals.values():
            if namespace.get(name, MISSING) is not value:
                return False
        for owner, name, value in self._attributes.values():
            now = getattr(owner, name, MISSING)
            if now is not value and not (type(now) is type(value) and identity(now) == identity(value)):
                return False
        return True

    def watched(self) -> list[Watched]:
        """All that `is_current` looks at."""
        items = [Watched(owner, name, value, True) for owner, name, value in self._globals.values()]
        return items + [
            Watched(owner, name, value, False) for owner, name, value in self._attributes.values()
        ]

    def name(self, function: FunctionType, name: str) -> Value:
        """The value of a name that `function` reads from its closure, its module or the built-ins."""
        free = function.__code__.co_freevars
        if name in free:
            assert function.__closure__
            value = self._cell(function.__closure__[free.index(name)])
        else:
            value = function.__globals__.get(name, MISSING)
            if not _is_stable(function.__module__):
                self._globals[id(function.__globals__), name] = function.__globals__, name, value
            if value is MISSING:
                value = getattr(builtins, name, MISSING)
        if value is MISSING:
            raise CompileError(f"name {name!r} is not defined")
        return self.lift(value, name)

    def _cell(self, cell: CellType) -> object:
        try:
            return self.watch(cell, "cell_contents")
        except ValueError:
            return MISSING

    def watch(self, owner: object, name: str) -> object:
        """Read an attribute, or MISSING, and remember to check that it stays the same."""
        value = getattr(owner, name, MISSING)
        stable = isinstance(owner, enum.EnumType | enum.Enum | int | float | str | tuple)
        if isinstance(owner, ModuleType | type):
            stable |= _is_stable(owner.__name__ if isinstance(owner, ModuleType) else owner.__module__)
        if not stable:
            self._attributes[id(owner), name] = owner, name, value
        return value

    def attribute(self, owner: object, name: str) -> Value:
        value = self.watch(owner, name)
        if value is MISSING:
            close = difflib.get_close_matches(name, dir(owner), 1, cutoff=0.7)
            fix = f"did you mean {close[0]!r}?" if close else None
            raise CompileError(f"{describe(owner)} has no attribute {name!r}", fix=fix)
        return self.lift(value, name)

    def lift(self, value: object, name: str) -> Value:
        """What a Python object is inside a kernel."""
        if type(value) in AS_THEY_ARE or value is int or value is float or value is bool:
            return value
        if isinstance(value, type | np.dtype):
            return as_dtype(value) or value
        if isinstance(value, np.generic) and (dtype := as_dtype(value.dtype)):
            narrow = dtype.is_float and dtype.bits <= 16
            number = value.view(f"u{dtype.size}").item() if narrow else value.item()
            return Number(Constant(dtype, number if isinstance(number, float) else int(number)))
        cls: type = type(value)
        if (fields := record_fields(cls)) is not None and not _is_stable_class(cls):
            if hasattr(cls, "__prologue__") or hasattr(cls, "__cooperative__"):
                raise CompileError(
                    f"{name} is a {cls.__name__} from outside the kernel", fix="pass it as an argument"
                )
            return Record(cls, {field: self.attribute(value, field) for field in fields})
        if isinstance(value, tuple):
            return tuple(self.lift(item, name) for item in value)
        if is_array(cls):
            raise CompileError(f"{name} is an array from outside the kernel", fix="pass it as an argument")
        if isinstance(value, Collection) and not isinstance(value, Hashable):
            message = f"{name} is a {type(value).__name__}, which could change after the kernel is compiled"
            raise CompileError(message, fix="use a tuple or a record")
        return value


@functools.cache
def _is_stable(module: str | None) -> bool:
    return str(module).partition(".")[0] in STABLE_PACKAGES


def _is_stable_class(cls: type) -> bool:
    """The IR's own dataclasses, such as dtypes, are plain constants."""
    return cls.__module__.startswith("gpusync.ir.")
