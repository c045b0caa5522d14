"""Read a float as any release of LLVM writes it: in decimal, by its own bits or a double's, or by name."""

from __future__ import annotations

import re

import numpy as np

from gpusync.frontends.formats import BF16, F16, F32, F64
from gpusync.frontends.llvm.tokens import Tokens
from gpusync.frontends.llvm.types import BFLOAT, DOUBLE, FLOAT, HALF, Type

_FORMATS = {HALF: F16, BFLOAT: BF16, FLOAT: F32, DOUBLE: F64}
_LITERAL = re.compile(
    r"(?:0x[HR]|f0x)(?P<own>[0-9A-Fa-f]{1,16})|0x(?P<double>[0-9A-Fa-f]{1,16})"
    r"|(?P<sign>[-+])(?P<name>inf|[qs]?nan)|[-+]?\d+\.\d*([eE][-+]?\d+)?",
    re.ASCII,
)


def float_bits(tokens: Tokens, type_: Type) -> int:
    if not (match := _LITERAL.fullmatch(tokens.peek())):
        raise tokens.unexpected(f"a {type_}")
    tokens.next()
    format_ = _FORMATS[type_]
    if match["own"]:
        bits = int(match["own"], 16)
    elif name := match["name"]:
        is_quiet = name in ("nan", "qnan")
        bits = format_.infinity | is_quiet << format_.fraction_bits - 1 | _payload(tokens)
        bits |= format_.sign * (match["sign"] == "-")
    else:
        number = np.array(int(match["double"], 16), "u8").view("f8") if match["double"] else float(match[0])
        bits = _nearest(float(number), type_)
    return bits % (1 << type_.bits)


def _payload(tokens: Tokens) -> int:
    if not tokens.accept("("):
        return 0
    if not re.fullmatch("0x[0-9A-Fa-f]{1,16}", tokens.peek()):
        raise tokens.unexpected("the payload of a NaN")
    payload = int(tokens.next(), 16)
    tokens.expect(")")
    return payload


def _nearest(number: float, type_: Type) -> int:
    """The text is never near the middle of two bfloats, so those may be rounded by way of a float32."""
    size = 4 if type_ is BFLOAT else type_.size
    with np.errstate(all="ignore"):
        bits = int(np.array(number, f"f{size}").view(f"u{size}"))
    return bits + 0x7FFF >> 16 if type_ is BFLOAT else bits
