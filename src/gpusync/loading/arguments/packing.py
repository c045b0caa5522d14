"""Turn Python values into the bytes of a PTX kernel's parameters."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpusync.frontends.python.signature import is_array
from gpusync.ir import types
from gpusync.ir.program import align
from gpusync.ir.types import Scalar
from gpusync.loading.arguments.declarations import Declaration
from gpusync.loading.arguments.local_memory import LocalMemory, local_argument
from gpusync.loading.arguments.multicast import Multicast
from gpusync.loading.arguments.opaque import as_stored
from gpusync.loading.arguments.tensor_maps import TensorMap
from gpusync.runtime.arrays.interop import view_of
from gpusync.runtime.arrays.views import numpy_dtype
from gpusync.runtime.device import LaunchError
from gpusync.runtime.launch.call import BoundArray

POINTER_BYTES = 8
_CTYPES_POINTERS = (ctypes.c_void_p, ctypes._Pointer)
_CODES: dict[type, str] = {
    **dict.fromkeys([int, bool], "bhiqBHIQfd"),
    **dict.fromkeys([float, np.float32, np.float64], "fd"),
    **{np.dtype(code).type: "bhiqBHIQ" for code in "bhilBHIL"},
}
"""The `struct` codes that convert each kind of number as `Packer` does."""


class Packer:
    """Gathers the parameters of one call."""

    def __init__(self, size: int) -> None:
        self.bytes = bytearray(size)
        self.arrays: list[BoundArray] = []
        self.addresses: dict[str, int] = {}
        """By name, the offsets of pointers that were given as bare addresses."""
        self.local: dict[str, LocalMemory] = {}

    def add(self, parameter: Declaration, value: Any, loads: Mapping[int, Scalar]) -> None:
        """`loads` has the type of each read that the kernel is known to make of a struct, by its offset."""
        name, slot = parameter.name, parameter.slot
        try:
            if slot.is_local_memory:
                self.local[name], data = local_argument(parameter, value), bytes(slot.size)
            elif slot.declared and slot.is_struct and (known := _laid_out(parameter, value, loads)):
                data = known
            elif is_array(value) or isinstance(value, Multicast):
                self._check_array(parameter, _pointee(value))
                data = self._pointer(name, slot.offset, value)
            elif isinstance(value, TensorMap):
                data = self._tensor_map(parameter, value)
            elif named_fields(name, value) is not None:
                data = self._struct(parameter, value, loads)
            else:
                data = _scalar(parameter, value)
                self._note_addresses(parameter, value, data)
            if len(data) != slot.size:
                raise TypeError(
                    f"it has {len(data)} bytes, and the kernel takes {slot.size} for `{parameter}`"
                )
        except (TypeError, LaunchError) as error:
            raise type(error)(f"argument '{name}': {error}") from None
        self.bytes[slot.offset : slot.offset + slot.size] = data

    def _check_array(self, parameter: Declaration, value: object) -> None:
        dtype, given = parameter.dtype, view_of(as_stored(value))
        if (
            parameter.slot.size != POINTER_BYTES
            or parameter.slot.type == "f64"
            or (dtype and not parameter.is_pointer)
        ):
            raise TypeError(f"an array cannot be passed as `{parameter}`")
        if dtype and dtype.size != given.dtype.size and 1 not in (dtype.size, given.dtype.size):
            raise TypeError(
                f"`{parameter}` points to {dtype}, and this array holds {given.dtype}; use .astype or .view"
            )

    def _pointer(self, name: str, offset: int, array: object) -> bytes:
        view, tag = view_of(as_stored(_pointee(array))), array.tag if isinstance(array, Multicast) else 0
        self.arrays.append(BoundArray(name, offset, view))
        return struct.pack("<Q", tag | view.address)

    def _tensor_map(self, parameter: Declaration, value: TensorMap) -> bytes:
        """A tensor map starts with its array's address, which is patched if the array is copied."""
        if parameter.slot.size == POINTER_BYTES:
            raise TypeError(f"a tensor map is passed by value, and the kernel takes `{parameter}`")
        self._pointer(parameter.name, parameter.slot.offset, value.array)
        return value.encoding.encoded()

    def _note_addresses(self, parameter: Declaration, value: object, data: bytes) -> None:
        bare = (
            [(parameter.name, 0)]
            if parameter.is_pointer
            else _ctypes_pointers(parameter.name, type(value), 0)
        )
        for name, offset in bare:
            if any(data[offset : offset + POINTER_BYTES]):
                self.addresses[name] = parameter.slot.offset + offset

    def _struct(self, parameter: Declaration, value: object, loads: Mapping[int, Scalar]) -> bytes:
        """Lay out a struct. A Python number gets the width that the kernel reads, or else one that fits."""
        size, name = parameter.slot.size, parameter.name
        if size == 1 and not named_fields(name, value):
            # C++ gives a struct with no fields, such as a functor or a tag, one byte.
            return bytes(1)
        candidates = []
        for ints, floats in ((4, 4), (4, 8), (8, 4), (8, 8)):
            layout = _Layout(loads, ints, floats, parameter.slot.alignment)
            layout.add(name, value)
            if len(layout.bytes) == size:
                candidates.append(layout)
        if not candidates:
            raise TypeError(
                f"its fields do not add up to the {size} bytes of `{parameter}`; "
                "give every field, and each number its NumPy type, as in np.int64(n)"
            )
        if any(other.floats != candidates[0].floats for other in candidates):
            raise TypeError(
                "a field could be a float or a double; give it its NumPy type, as in np.float32(x)"
            )
        # An int before padding could also be twice as wide. The wide layout is correct in both cases.
        *_, chosen = (other for other in candidates if other.offsets == candidates[0].offsets)
        for field, offset, array in chosen.arrays:
            chosen.bytes[offset : offset + POINTER_BYTES] = self._pointer(
                field, parameter.slot.offset + offset, array
            )
        return bytes(chosen.bytes)


def _laid_out(parameter: Declaration, value: Any, fields: Mapping[int, Scalar]) -> bytes | None:
    """An OpenCL vector or struct, if the value has a number for each of its fields."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.tobytes()
    numbers = list(value.flat if isinstance(value, np.ndarray) else _flattened(value))
    if not all(isinstance(each, int | float | np.number | np.bool) for each in numbers):
        return None
    if len(numbers) != len(fields):
        raise TypeError(
            f"`{parameter}` has {len(fields)} numbers, and was given {len(numbers)}; "
            "give them all, or its bytes as a NumPy record or a ctypes structure"
        )
    data = bytearray(parameter.slot.size)
    for (offset, dtype), number in zip(fields.items(), numbers, strict=True):
        if isinstance(number, float | np.floating) and not dtype.is_float:
            raise TypeError(f"{number!r} cannot be passed as an integer of `{parameter}`")
        data[offset : offset + dtype.size] = _number(number, dtype)
    return bytes(data)


def _flattened(value: Any) -> Iterator[Any]:
    if (fields := named_fields("", tuple(value) if isinstance(value, list) else value)) is None:
        yield value
    for _, field in fields or ():
        yield from _flattened(field)


def _pointee(value: object) -> object:
    return value.copies if isinstance(value, Multicast) else value


def struct_code(parameter: Declaration, value: Any) -> str:
    """The `struct` code with which a shortcut packs an argument like this one, or nothing if it cannot."""
    if parameter.slot.declared and parameter.slot.is_struct:
        return ""
    if value is None or is_array(value):
        return "Q"
    cls: type = type(value)
    if cls not in _CODES or parameter.is_pointer:
        return ""
    for code in _codes_of(parameter, cls):
        with contextlib.suppress(struct.error, OverflowError):
            struct.pack(f"<{code}", value)
            return code
    return ""


@functools.lru_cache(maxsize=1024)
def _codes_of(parameter: Declaration, cls: type) -> list[str]:
    """The codes that pack a 1 of this class into the same bytes as `Packer` does for the parameter."""
    packer = Packer(parameter.slot.offset + parameter.slot.size)
    packer.add(parameter, cls(1), {})
    return [
        code for code in _CODES[cls] if struct.pack(f"<{code}", 1) == packer.bytes[parameter.slot.offset :]
    ]


class _Layout:
    """A struct laid out as C would, with a default width for Python's ints and for its floats."""

    def __init__(self, loads: Mapping[int, Scalar], ints: int, floats: int, map_alignment: int) -> None:
        self.bytes = bytearray()
        self.arrays: list[tuple[str, int, object]] = []
        self.floats: list[int] = []
        self.offsets: list[int] = []
        self._loads, self._map_alignment = loads, map_alignment
        self._defaults = {int: ints, float: floats}

    def add(self, name: str, value: Any) -> int:
        """Append a field, and return its alignment."""
        if (fields := named_fields(name, value)) is not None:
            trial = _Layout({}, self._defaults[int], self._defaults[float], self._map_alignment)
            alignment = max((trial.add(*field) for field in fields), default=1)
            self._pad(alignment)
            alignment = max((self.add(*field) for field in fields), default=1)
            self._pad(alignment)
            return alignment
        data, alignment = self._leaf(value)
        self._pad(alignment)
        self.offsets.append(len(self.bytes))
        if is_array(_pointee(array := value.array if isinstance(value, TensorMap) else value)):
            self.arrays.append((name, len(self.bytes), array))
        self.bytes += data
        return alignment

    def _leaf(self, value: Any) -> tuple[bytes, int]:
        if value is None or is_array(_pointee(value)):
            return bytes(POINTER_BYTES), POINTER_BYTES
        if isinstance(value, TensorMap):
            return value.encoding.encoded(), self._map_alignment
        if isinstance(value, np.generic):
            return value.tobytes(), value.dtype.alignment
        if isinstance(value, bool):
            return bytes([value]), 1
        if not isinstance(value, int | float):
            return _raw(value), ctypes.alignment(value) if _is_ctypes(value) else 1
        if isinstance(value, int):
            width = self._defaults[int] if value.bit_length() <= 32 else 8
            dtype = self._next_read(1, 2, 4, 8) or types.SIGNED[8 * width]
        else:
            read = self._next_read(4, 8)
            self.floats.append(read.size if read else self._defaults[float])
            dtype = types.float32 if self.floats[-1] == 4 else types.float64
        return _number(value, dtype), dtype.size

    def _next_read(self, *widths: int) -> Scalar | None:
        """The kernel's read of the next field, if it has one of these widths."""
        for width in widths:
            if (dtype := self._loads.get(align(len(self.bytes), width))) and dtype.size == width:
                return dtype
        return None

    def _pad(self, alignment: int) -> None:
        self.bytes += bytes(-len(self.bytes) % alignment)


def named_fields(name: str, value: Any) -> list[tuple[str, object]] | None:
    """The fields of a dataclass or tuple, named as in a Python kernel's arguments. None for other values."""
    if dataclasses.is_dataclass(value):
        return [(f"{name}.{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    if not isinstance(value, tuple):
        return None
    if hasattr(value, "_fields"):
        return [(f"{name}.{field}", item) for field, item in zip(value._fields, value, strict=True)]
    return [(f"{name}[{place}]", item) for place, item in enumerate(value)]


def _scalar(parameter: Declaration, value: Any) -> bytes:
    slot = parameter.slot
    if value is None and slot.size == POINTER_BYTES:
        return bytes(POINTER_BYTES)
    if not isinstance(value, int | float | np.generic) or isinstance(value, np.void):
        return _raw(value)
    is_float = not isinstance(value, int | np.integer | np.bool)
    dtype = None if parameter.is_pointer else parameter.dtype
    if dtype is None or dtype.size != slot.size:
        if slot.is_struct and isinstance(value, np.generic):
            return value.tobytes()
        # PTX's b types are bare bits, which hold whatever kind of number they are given.
        floating = slot.type.startswith("f") or (
            is_float and slot.type.startswith("b") and not parameter.is_pointer
        )
        dtype = types.SCALARS.get(f"{'float' if floating else 'int'}{8 * slot.size}")
    if dtype is None or (is_float and not dtype.is_float):
        raise TypeError(f"{value!r} cannot be passed as `{parameter}`")
    return _number(value, dtype)


def _number(value: Any, dtype: Scalar) -> bytes:
    """The bytes of a number. As in C, an integer may be in the signed or the unsigned range."""
    if dtype.is_float:
        return np.array(value, numpy_dtype(dtype)).tobytes()
    number = int(value)
    if not -(1 << 8 * dtype.size - 1) <= number < 1 << 8 * dtype.size:
        raise LaunchError(f"{number} does not fit in {8 * dtype.size} bits")
    return number.to_bytes(dtype.size, "little", signed=number < 0)


def _is_ctypes(value: object) -> bool:
    return isinstance(
        value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData | ctypes._Pointer
    )


def _raw(value: Any) -> bytes:
    if not (_is_ctypes(value) or isinstance(value, bytes | bytearray | np.void)):
        raise TypeError(f"a {type(value).__name__} is no array, number, tuple or ctypes structure")
    return value.tobytes() if isinstance(value, np.void) else bytes(value)


def _ctypes_pointers(name: str, cls: Any, offset: int) -> Iterator[tuple[str, int]]:
    if issubclass(cls, _CTYPES_POINTERS):
        yield name, offset
    elif issubclass(cls, ctypes.Structure):
        for field, field_type, *_ in cls._fields_:
            yield from _ctypes_pointers(f"{name}.{field}", field_type, offset + getattr(cls, field).offset)
    elif issubclass(cls, ctypes.Array):
        item: Any = cls
        for place in range(item._length_):
            yield from _ctypes_pointers(
                f"{name}[{place}]", item._type_, offset + place * ctypes.sizeof(item._type_)
            )
