"""A counter that threads count down, and wait for to reach zero."""

from __future__ import annotations

import dataclasses

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.primitives import atomic_add, atomic_load, fence
from gpusync.ir.types import Scope, uint32
from gpusync.library.counters import Words, block_words, count_of, device_words, initialize, scope_of


@record
class Latch:
    """Opens once it has been counted down `count` times, and stays open, like `cuda::latch`.

    A thread that finds it open sees all that threads wrote before they counted down. At block scope each
    block has a new latch in every launch. Any other is used once, until the host calls `reset`.
    """

    count: int
    scope: Const[Scope]
    arrived: Words

    def __init__(self, count: int, scope: Scope | str = "device", *, device: object = None) -> None:
        count, scope = count_of("a Latch's count", count), scope_of(self, scope)
        initialize(self, count=count, scope=scope, arrived=device_words(1, uint32, scope, device))

    def reset(self) -> None:
        """On the host: close the latch again, once the launches that use it have ended."""
        if self.arrived is not None:
            self.arrived[0] = 0

    def __prologue__(self) -> Latch:
        if self.scope == Scope.BLOCK:
            return dataclasses.replace(self, arrived=block_words(1, uint32))
        return self

    def count_down(self, n: int = 1) -> None:
        # RELEASE hands this thread's writes to the ACQUIRE in try_wait, through the later additions.
        atomic_add(self.arrived, 0, n, "release", self.scope)

    def try_wait(self) -> bool:
        """Whether the latch is open."""
        is_open: bool = atomic_load(self.arrived, 0, "relaxed", self.scope) >= self.count
        if is_open:
            fence("acquire", self.scope)  # Pairs with the RELEASE of each count_down.
        return is_open

    def wait(self) -> None:
        while not self.try_wait():
            pass

    def arrive_and_wait(self, n: int = 1) -> None:
        self.count_down(n)
        self.wait()
