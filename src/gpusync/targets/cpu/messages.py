"""Format the text of a PRINT, PRINTF or FAIL."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction, align
from gpusync.ir.types import Pointer, Type, bfloat16

Reader = Callable[[int, int], bytes]
OUTSIDE_MASK = "lane {} is not in its own mask, {}"
CONVERSION = re.compile(rb"(%[-+ #0]*(?:\*|\d*)(?:\.(?:\*|\d*))?h{0,2})(ll|[lLjzt])?([diouxXeEfFgGaAcsp%])")


def message(site: Instruction, values: int, read: Reader = ctypes.string_at) -> str:
    """The text of a report. `values` is the address of the site's operands, which take eight bytes each.

    `read` follows the kernel's own pointers: it takes an address and a size, or -1 for a C string.
    """
    if site.op is Op.PRINTF:
        return _printf(_read("uint64", values), _read("uint64", values + 8), read).decode(errors="replace")
    shown = [_show(operand.type, values + 8 * index) for index, operand in enumerate(site.operands)]
    return "".join(piece + value for piece, value in zip(site.text, [*shown, ""], strict=False))


def _number(dtype: str, address: int) -> np.generic:
    number: np.generic = np.frombuffer(ctypes.string_at(address, np.dtype(dtype).itemsize), dtype)[0]
    return number


def _read(dtype: str, address: int) -> int:
    return int(_number(dtype, address).item())


def _show(type_: Type, address: int) -> str:
    if isinstance(type_, Pointer):
        return hex(_read("uint64", address))
    if type_ is bfloat16:
        return str(np.uint32(_read("uint16", address) << 16).view(np.float32))
    return str(_number(type_.name, address))


def _printf(text: int, arguments: int, read: Reader) -> bytes:
    """C's formatting, one conversion at a time, of arguments packed as CUDA's `vprintf` takes them."""
    snprintf = ctypes.CDLL(None).snprintf
    snprintf.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]

    def take(ctype: Any) -> Any:
        nonlocal arguments
        address = align(arguments, ctypes.sizeof(ctype))
        arguments = address + ctypes.sizeof(ctype)
        return ctype.from_buffer_copy(read(address, ctypes.sizeof(ctype)))

    def convert(match: re.Match[bytes]) -> bytes:
        field, wide, kind = match.groups()
        if kind == b"%":
            return kind
        values = [take(ctypes.c_int) for _ in range(field.count(b"*"))]
        if kind in b"eEfFgGaA":
            values.append(take(ctypes.c_double))
        elif kind == b"s":
            address = take(ctypes.c_void_p).value
            values.append(read(address, -1) if address else b"(null)")
        elif kind == b"p":
            values.append(take(ctypes.c_void_p))
        elif wide and kind != b"c":
            field += b"ll"
            values.append(take(ctypes.c_longlong))
        else:
            values.append(take(ctypes.c_int))
        buffer = ctypes.create_string_buffer(max(0, snprintf(None, 0, field + kind, *values)) + 1)
        snprintf(buffer, len(buffer), field + kind, *values)
        return buffer.raw[:-1]

    return CONVERSION.sub(convert, read(text, -1)) if text else b""
