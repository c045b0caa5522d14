"""Catch host code that is not instrumented as it touches mapped memory that unfinished work uses.

The pages are protected in the program's process until it has waited for that work. An access that faults
becomes a step of the host's like any other, and then goes ahead.
"""

from __future__ import annotations

import mmap
from collections.abc import Collection, Iterator

import numpy as np

from gpusync.checker.engine.state.cells import ALL_BYTES
from gpusync.checker.engine.state.sizes import WORD
from gpusync.programs.device.execution.live import LiveWorld
from gpusync.programs.device.memory import Block, Memory
from gpusync.programs.device.work import Work
from gpusync.programs.process.child import Process
from gpusync.runtime.pages import PAGE, READ_WRITE

_PAGE_WORDS = PAGE // WORD
_MOST_RANGES = 64
_NO_ACCESS = 0
Protection = tuple[int, int, int]
"""What the host may do, and from which address to which."""


class HostGuard:
    def __init__(self, process: Process, memory: Memory) -> None:
        self._process, self._memory = process, memory
        self._applied: set[Protection] = set()

    def update(self, live: LiveWorld | None, known: Collection[Work]) -> None:
        """Protect the pages that work has touched, unless that work is `known`: the host has waited for it.

        Call this before the host goes on.
        """
        wanted: set[Protection] = set()
        if live and not live.may_signal_host:
            for block in live.pieces:
                if block.is_mapped and not block.freed and live.works:
                    wanted.update(_protections(live, block, known))
        if wanted != self._applied:
            self._apply(wanted if wanted and self._process.claim_faults() else set())

    def _apply(self, wanted: set[Protection]) -> None:
        lifted = [(READ_WRITE, start, end) for _, start, end in self._applied - wanted]
        # Ranges may overlap, so the strictest protections are applied last.
        for allowed, start, end in sorted(
            [*lifted, *(wanted if lifted else wanted - self._applied)], reverse=True
        ):
            self._process.call("mprotect", start, end - start, allowed)
        self._applied = wanted
        if not wanted:
            self._process.return_faults()

    def open(self, address: int) -> bool:
        """Unprotect the page at which the host faulted. False if this guard did not cause the fault."""
        block = self._memory.holding(address // PAGE * PAGE)
        if not block or not block.is_mapped:
            return False
        self._process.call("mprotect", address // PAGE * PAGE, PAGE, READ_WRITE)
        return True


def _protections(live: LiveWorld, block: Block, known: Collection[Work]) -> Iterator[Protection]:
    """The pages to protect. A system call fails on a protected page, so partly used pages are left open."""
    for index in live.pieces[block]:
        if index not in live.execution.regions or not live.execution.regions[index].was_accessed:
            continue
        allocation = live.layout.allocations[index]
        words = len(cells := live.execution.cells(index))
        starts = np.arange(0, words, _PAGE_WORDS)
        ends = np.minimum(starts + _PAGE_WORDS, words) - 1
        for side, allowed in (("write", _NO_ACCESS), ("read", mmap.PROT_READ)):
            epochs = cells[side][:, 0][np.stack([starts, ends]) if block.size > PAGE else np.arange(words)]
            threads, places = np.unique(epochs["thread"], return_inverse=True)
            is_open = np.array(
                [live.works[live.layout.task_of(each)] not in known for each in threads.tolist()]
            )
            used = (epochs["what"] & ALL_BYTES != 0) & is_open[places].reshape(epochs.shape)
            pages = used.all(axis=0) if block.size > PAGE else used.any(keepdims=True)
            edges = np.flatnonzero(np.diff(pages, prepend=False, append=False)).reshape(-1, 2)
            for first, end in (allocation.address + PAGE * edges[:_MOST_RANGES]).tolist():
                yield allowed, first, end
