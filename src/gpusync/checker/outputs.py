"""Rebuild a launch's arguments, with the arrays that a run left in place of the original ones."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any


def with_arrays(name: str, value: Any, arrays: dict[str, Any]) -> Any:
    """An argument with each array in it, at any depth, replaced by the one of its name."""
    if name in arrays:
        return arrays[name]
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", None)
        names = (
            [f"{name}.{field}" for field in fields] if fields else [f"{name}[{i}]" for i in range(len(value))]
        )
        items = [with_arrays(*item, arrays) for item in zip(names, value, strict=True)]
        return type(value)(*items) if fields else tuple(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            item = with_arrays(f"{name}.{field.name}", getattr(value, field.name), arrays)
            object.__setattr__(value, field.name, item)
    return value
