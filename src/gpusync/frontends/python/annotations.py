"""The annotations that fix a type: dtypes, the types of `ir.layout`, and tuples of them."""

from __future__ import annotations

import ast
import types
import typing

from gpusync.frontends.python.definitions import Definition
from gpusync.frontends.python.storage import GroupType, HeldNumber, ReferenceType, StaticType
from gpusync.frontends.python.values import as_dtype
from gpusync.ir.layout import item_of
from gpusync.ir.types import Scalar


def declared_type(definition: Definition, annotation: object) -> StaticType | None:
    """The type that an annotation converts to. None for those that only type checkers read, such as `int`."""
    if isinstance(annotation, ast.expr):
        annotation = ast.unparse(annotation)
    if isinstance(annotation, str):
        try:
            return declared_type(definition, definition.evaluate(annotation))
        except Exception:
            # The name may exist only for type checkers. Python would not evaluate it either.
            return None
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        items = [declared_type(definition, argument) for argument in arguments]
        return GroupType(tuple, tuple(filter(None, items))) if all(items) else None
    if origin in (typing.Union, types.UnionType) and len(arguments) == 2 and arguments[1] is types.NoneType:
        optional = declared_type(definition, arguments[0])
        return optional if isinstance(optional, ReferenceType) else None
    item = None if annotation in (int, float, bool) else as_dtype(annotation) or item_of(annotation)
    if item is None:
        return None
    return HeldNumber(item) if isinstance(item, Scalar) else ReferenceType(item)
