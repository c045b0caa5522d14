"""Pass an array to a loaded kernel as plain bytes, if gpusync has no type for its elements."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpusync.ir.types import SCALARS


def is_opaque(array: Any) -> bool:
    """Whether the array holds complex numbers, records or one of the rarer 8-bit floats."""
    dtype = getattr(array, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.name not in SCALARS and (dtype.kind in "cV" or dtype.name.startswith("float8"))
    name = str(dtype).removeprefix("torch.")
    return name not in SCALARS and name.startswith(("float8", "complex"))


def as_stored(array: Any) -> Any:
    """The array itself or, if it is opaque, its memory. Elements of several bytes become a last axis."""
    if not is_opaque(array):
        return array
    size = array.dtype.itemsize
    if isinstance(array.dtype, np.dtype) and not isinstance(array, np.ndarray):
        interface = array.__cuda_array_interface__
        shape, strides = interface["shape"], interface.get("strides")
        of_bytes = {"typestr": "|u1", "shape": (*shape, size), "strides": strides and (*strides, 1)}
        return SimpleNamespace(__cuda_array_interface__=interface | of_bytes, owner=array)
    byte = np.uint8 if isinstance(array, np.ndarray) else sys.modules["torch"].uint8
    return (array if size == 1 else array[..., None]).view(byte)
