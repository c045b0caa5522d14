"""Go through large arrays of bytes on all the cores, with few page faults."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpusync.ir.program import align
from gpusync.runtime.errands import across_cores
from gpusync.runtime.pages import PAGE, use_huge_pages

T = TypeVar("T")
Bytes = NDArray[np.uint8]
HUGE_PAGE = 2 << 20
PIECE = 2 * HUGE_PAGE


def by_pieces(size: int, work: Callable[[slice], T]) -> list[T]:
    """The results of `work` on each piece of `size` bytes, in order, on any number of cores."""
    starts, results = range(0, size, PIECE), {}
    unclaimed = iter(starts)

    def claim() -> None:
        for start in unclaimed:
            results[start] = work(slice(start, start + PIECE))

    if size > PIECE:
        across_cores(claim, len(starts))
    else:
        claim()
    return [results[start] for start in starts]


def fill(target: Bytes, source: Bytes) -> None:
    """Copy `source` into the contiguous `target`. A source of one byte is repeated."""
    if len(target) < PIECE or np.may_share_memory(target, source):
        target[:] = source
        return
    expect_filling(target)
    by_pieces(
        len(target), lambda piece: np.copyto(target[piece], source[piece] if len(source) > 1 else source)
    )


def joined(*parts: Bytes) -> Bytes:
    """As `np.concatenate`."""
    whole, start = np.empty(sum(map(len, parts)), np.uint8), 0
    for part in parts:
        fill(whole[start : start + len(part)], part)
        start += len(part)
    return whole


def update(target: Bytes, source: Bytes) -> None:
    """As `fill`, but write only the pages that differ, so that untouched pages take no memory."""

    def update_piece(piece: slice) -> None:
        old, new = target[piece], source[piece]
        whole = len(old) // PAGE * PAGE
        old_pages, new_pages = (each[:whole].view(np.uint64).reshape(-1, PAGE // 8) for each in (old, new))
        has_changed = (old_pages != new_pages).any(axis=1)
        if has_changed.all():
            expect_filling(old)
            old[:] = new
        else:
            old_pages[has_changed], old[whole:] = new_pages[has_changed], new[whole:]

    if len(target) < PIECE:
        target[:] = source
    else:
        by_pieces(len(target), update_piece)


def expect_filling(target: Bytes) -> None:
    """Ask for huge pages wherever one lies wholly within the array."""
    start = align(target.ctypes.data, HUGE_PAGE)
    if (size := (target.ctypes.data + len(target) - start) // HUGE_PAGE * HUGE_PAGE) > 0:
        use_huge_pages(start, size)
