"""Word what a PRINT, PRINTF or FAIL has to say."""

from __future__ import annotations

import ctypes
import re

import numpy as np

from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction, align
from gpusync.ir.types import Pointer, Type, bfloat16

CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|[lLjzt])?([diouxXeEfFgGaAcsp%])")
INTEGER_BITS = {"hh": 8, "h": 16, None: 32}


def message(site: Instruction, values: int) -> str:
    """`values` is the address that the kernel reported, with eight bytes for each operand."""
    if site.op is Op.PRINTF:
        return _Printf(_read("uint64", values + 8)).format(_string(_read("uint64", values)))
    shown = [_show(operand.type, values + 8 * index) for index, operand in enumerate(site.operands)]
    return "".join(piece + value for piece, value in zip(site.text, [*shown, ""], strict=False))


def _number(dtype: str, address: int) -> np.generic:
    number: np.generic = np.frombuffer(ctypes.string_at(address, np.dtype(dtype).itemsize), dtype)[0]
    return number


def _read(dtype: str, address: int) -> int:
    return int(_number(dtype, address).item())


def _string(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace") if address else "(null)"


def _show(type_: Type, address: int) -> str:
    if isinstance(type_, Pointer):
        return hex(_read("uint64", address))
    if type_ is bfloat16:
        return str(np.uint32(_read("uint16", address) << 16).view(np.float32))
    return str(_number(type_.name, address))


class _Printf:
    """C's formatting, of arguments packed as CUDA's `vprintf` takes them."""

    def __init__(self, arguments: int) -> None:
        self._next = arguments

    def format(self, text: str) -> str:
        return CONVERSION.sub(self._convert, text)

    def _take(self, size: int) -> int:
        address = align(self._next, size)
        self._next = address + size
        return address

    def _convert(self, match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        if width == "*":
            width = str(_read("int32", self._take(4)))
        if precision == "*":
            asked = _read("int32", self._take(4))
            precision = str(asked) if asked >= 0 else None
        field = f"%{flags}{width}"
        exact = field if precision is None else f"{field}.{precision}"
        if kind in "diouxX":
            bits = INTEGER_BITS.get(length, 64)
            dtype = f"int{bits}" if kind in "di" else f"uint{bits}"
            return (exact + kind) % _read(dtype, self._take(max(4, bits // 8)))
        if kind == "c":
            return f"{field}c" % _read("uint8", self._take(4))
        if kind == "s":
            return f"{exact}s" % _string(_read("uint64", self._take(8)))
        if kind == "p":
            return f"{field}s" % hex(_read("uint64", self._take(8)))
        number = float(_number("float64", self._take(8)).item())
        if kind in "aA":
            return f"{field}s" % (number.hex() if kind == "a" else number.hex().upper())
        return (exact + kind) % number
