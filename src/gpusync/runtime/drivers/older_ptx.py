"""Restate a compiler's PTX in an older driver's version.

A compiler stamps its own version on PTX, and a driver refuses a later one than its own. Under the older
stamp, the driver still refuses any instruction that it does not know, so none changes its meaning.
"""

from __future__ import annotations

import re

_STAMP = re.compile(rb"(?:\s|//[^\n]*+|/\*.*?\*/)*+\.version\s+((\d+)\.(\d))", re.DOTALL)
"""Only comments may come before a module's version."""
_DISPENSABLE = (
    # This only tells the assembler which bytes of a load are used.
    (83, re.compile(rb'\.pragma\s+"used_bytes_mask [^"]*";')),
    # No other thread sees local memory, and earlier compilers leave `.volatile` out there.
    (91, re.compile(rb"(?<=\s(?:ld|st))\.volatile(?=\.local\b)")),
)
"""What nvcc emits by itself and can be left out, with the PTX version that introduced it."""


def version_of(image: bytes) -> int:
    """86 for PTX 8.6, and 0 for machine code."""
    stamp = _STAMP.match(image)
    return int(stamp[2] + stamp[3]) if stamp else 0


def spelled(version: int) -> str:
    return f"{version // 10}.{version % 10}"


def restated(ptx: bytes, version: int) -> bytes:
    stamp = _STAMP.match(ptx)
    assert stamp
    body = ptx[stamp.end() :]
    for first, pattern in _DISPENSABLE:
        if version < first:
            body = pattern.sub(b"", body)
    return ptx[: stamp.start(1)] + spelled(version).encode() + body
