"""Simulate a multicast object, so that a kernel with `multimem` instructions can be run and checked."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusync.ir.multicast import COUNT_BITS, LAYOUTS, TAG_SHIFT
from gpusync.targets.cpu.variables import MODULE_MEMORY

_LOCK = threading.Lock()


class Multicast:
    """A simulated multicast object, as `multicast` returns it."""

    def __init__(self, copies: NDArray[Any], tag: int) -> None:
        self.copies = copies
        self.tag = tag
        """The upper bits of the multimem address."""


def multicast(copies: NDArray[Any]) -> Multicast:
    """A multimem address for a loaded kernel's pointer, which stands for `copies[0]`, `copies[1]` and so on.

    Each of those is one GPU's own memory, which that GPU's launch may also be given as an ordinary array.
    """
    if not isinstance(copies, np.ndarray) or copies.ndim < 2 or not copies.flags.c_contiguous:
        raise TypeError("gs.multicast takes a contiguous NumPy array that has a row for each GPU")
    if not copies.size or len(copies) >> COUNT_BITS:
        raise ValueError(f"gs.multicast takes 1 to 255 rows that are not empty, not the shape {copies.shape}")
    layout = copies[0].nbytes << COUNT_BITS | len(copies)
    with _LOCK:
        table = MODULE_MEMORY.bytes_of(LAYOUTS).view(np.uint64)[1:]
        places = np.flatnonzero((table == layout) | (table == 0))
        if not places.size:
            raise ValueError(f"gs.multicast can be given only {len(table):,} different sizes in one process")
        table[places[0]] = layout
    return Multicast(copies, int(places[0]) + 1 << TAG_SHIFT)
