"""Read the value of a kernel's argument from the command line."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusync.ir.types import SCALARS
from gpusync.runtime.arrays.views import numpy_dtype

FORMS = """\
  int32[1024], float32[64,64]   an array of zeros
  int32[1024]=7                 a constant
  int32[1024]=range             0, 1, 2, ...; or range(START, STEP)
  float32[1024]=random          from 0 to 1, or to 100 for integers; or random(LOW, HIGH)
  x.npy, int32[1024]=x.bin      a NumPy file, or raw bytes
  5, 0.5, true, uint32:5        a number, with its type if that matters
  nullptr                       a null pointer
  (float32[64], 5)              a tuple, or a struct's fields
  tensor_map(ARRAY, (8,32))     a tensor map with this box; then perhaps its swizzle, such as 128
  local(float32[256])           OpenCL's local memory of this size; or local(BYTES)"""

_MAX_BYTES = 1 << 32
_C_NAMES = {"int": "int32", "unsigned": "uint32", "float": "float32", "double": "float64", "half": "float16"}
_ARRAY = re.compile(r"(?P<dtype>\w+)\s*\[(?P<shape>[^\]]*)\]\s*(?:=\s*(?P<fill>.+))?")
_GENERATOR = re.compile(r"(?P<name>range|random)(?:\((?P<bounds>.*)\))?")


def parse_value(text: str, random: np.random.Generator) -> object:
    """Raises ValueError, or OSError for a file that cannot be read."""
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        return tuple(parse_value(item, random) for item in _items(text[1:-1]))
    if text.startswith("tensor_map(") and text.endswith(")"):
        return _tensor_map([parse_value(item, random) for item in _items(text.partition("(")[2][:-1])])
    if text.startswith("local(") and text.endswith(")"):
        return _local_memory(text.partition("(")[2][:-1].strip())
    if array := _ARRAY.fullmatch(text):
        return _array(_dtype(array["dtype"]), _shape(array["shape"]), array["fill"] or "0", random)
    if text.lower().endswith(".npy"):
        return _load(text)
    if typed := re.fullmatch(r"(\w+)(?::(.+)|\((.+)\))", text):
        return _scalar(_dtype(typed[1]), typed[2] or typed[3])
    if text in SCALARS:
        return _dtype(text).type
    return _literal(text)


def _tensor_map(arguments: list[Any]) -> object:
    from gpusync.loading.arguments.tensor_maps import tensor_map

    try:
        return tensor_map(*arguments)
    except TypeError:
        raise ValueError("write a tensor map as in tensor_map(float32[64,32], (8,32), 128)") from None


def _local_memory(text: str) -> object:
    from gpusync.loading.arguments.local_memory import local_memory

    if (array := _ARRAY.fullmatch(text)) and not array["fill"]:
        return local_memory(_shape(array["shape"]), _dtype(array["dtype"]))
    if not text.isdecimal():
        raise ValueError("write local memory as in local(float32[256]), or in bytes as in local(1024)")
    return local_memory(int(text))


def _items(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets."""
    start = depth = 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            yield text[start:position]
            start = position + 1
    if text[start:].strip():
        yield text[start:]


def _literal(text: str) -> Any:
    words: dict[str, Any] = {
        "true": True,
        "false": False,
        "inf": math.inf,
        "-inf": -math.inf,
        "nan": math.nan,
    }
    words |= dict.fromkeys(("null", "nullptr"))
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(f"{text!r} is not a value. The forms are:\n{FORMS}") from None


def _dtype(name: str) -> np.dtype[Any]:
    scalar = SCALARS.get(_C_NAMES.get(name, name))
    if scalar is None:
        raise ValueError(f"there is no type {name}; there are {', '.join(SCALARS)}")
    return numpy_dtype(scalar)


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*(0|[1-9][\d_]*)\s*([,x]\s*(0|[1-9][\d_]*)\s*)*", text):
        raise ValueError(f"[{text}] is not a shape: write sizes such as [1024] or [64,64]")
    return tuple(map(int, re.split("[,x]", text)))


def _scalar(dtype: np.dtype[Any], text: str) -> Any:
    number = _literal(text.strip())
    if not isinstance(number, int | float) or (dtype.kind in "iub" and isinstance(number, float)):
        raise ValueError(f"{text} is not a value of {dtype}")
    try:
        return dtype.type(number)
    except OverflowError:
        raise ValueError(f"{text} does not fit in {dtype}") from None


def _array(
    dtype: np.dtype[Any], shape: tuple[int, ...], fill: str, random: np.random.Generator
) -> NDArray[Any]:
    size = math.prod(shape)
    if size * dtype.itemsize > _MAX_BYTES:
        raise ValueError(
            f"an array may have at most {_MAX_BYTES >> 30} GiB; a small launch shows the same faults"
        )
    if generator := _GENERATOR.fullmatch(fill):
        bounds = [_scalar(dtype, bound) for bound in (generator["bounds"] or "").split(",") if bound.strip()]
        if len(bounds) not in (0, 2):
            raise ValueError("write range(START, STEP) or random(LOW, HIGH), with both numbers")
        if generator["name"] == "range":
            start, step = bounds or (0, 1)
            values = start + step * np.arange(size)
        elif dtype.kind in "iub":
            low, high = map(int, bounds or (0, 2 if dtype.kind == "b" else 100))
            values = random.integers(low, high, size, np.int64 if low < 0 else np.uint64)
        else:
            low_float, high_float = map(float, bounds or (0, 1))
            values = random.uniform(low_float, high_float, size)
    elif re.search(r"\.[A-Za-z]\w+$|/", fill):
        values = _load(fill) if fill.lower().endswith(".npy") else np.fromfile(fill, dtype)
        if values.size != size:
            raise ValueError(f"{fill} holds {values.size:,} elements, not {size:,}")
    else:
        values = np.full(size, _scalar(dtype, fill), dtype)
    return np.asarray(values).astype(dtype, copy=False).reshape(shape)


def _load(path: str) -> NDArray[Any]:
    with open(path, "rb") as stream:
        array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
