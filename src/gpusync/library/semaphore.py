"""A counting semaphore that serves its waiters in the order of their arrival."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import u32
from gpusync.frontends.python.primitives import atomic_add, atomic_cas, atomic_load, fence
from gpusync.ir.types import Scope, uint32
from gpusync.library.counters import (
    LINE,
    Words,
    block_words,
    count_of,
    device_words,
    has_reached,
    initialize,
    scope_of,
)
from gpusync.library.waiting import Retry

TAKEN = 0
"""Counts the permits asked for. A thread's ticket is its place in that count."""
GIVEN = LINE
"""Counts the permits released."""


@record
class Semaphore:
    """Holds `value` permits at first, like `cuda::counting_semaphore`. Any thread may release one.

    A thread that gets a permit sees all that threads wrote before the releases that made it free. At block
    scope each block has a new semaphore in every launch. Any other keeps its permits from launch to launch.
    """

    value: int
    scope: Const[Scope]
    words: Words

    def __init__(self, value: int = 1, scope: Scope | str = "device", *, device: object = None) -> None:
        value, scope = count_of("a Semaphore's value", value), scope_of(self, scope)
        initialize(self, value=value, scope=scope, words=device_words(GIVEN + 1, uint32, scope, device))

    def __prologue__(self) -> Semaphore:
        if self.scope == Scope.BLOCK:
            return dataclasses.replace(self, words=block_words(GIVEN + 1, uint32))
        return self

    def __enter__(self) -> Iterator[None]:
        """Hold a permit for the `with` block. Unlike `acquire`, safe for all lanes of a lockstep wave."""
        return self._hold(self._take_ticket())

    def __exit__(self, *_: object) -> None:
        """Nothing to do: `__enter__` is a generator around the `with` block, and releases the permit."""

    def acquire(self) -> None:
        """Wait for a permit. On AMD, the release that it waits for must not come from the same wave."""
        ticket = self._take_ticket()
        while not self._is_free(ticket):
            pass
        fence("acquire", self.scope)  # Pairs with the RELEASE of each release().

    def try_acquire(self) -> bool:
        """Take a permit if one is free, and say whether it was."""
        ticket = atomic_load(self.words, TAKEN, "relaxed", self.scope)
        while self._is_free(ticket):
            taken = atomic_cas(self.words, TAKEN, ticket, ticket + 1, "relaxed", self.scope)
            if taken == ticket:
                fence("acquire", self.scope)  # Pairs with the RELEASE of each release().
                return True
            ticket = taken
        return False

    def release(self, n: int = 1) -> None:
        # RELEASE hands this thread's writes to the ACQUIRE of whoever reads this or any later addition.
        atomic_add(self.words, GIVEN, n, "release", self.scope)

    def _hold(self, ticket: int) -> Iterator[None]:
        with Retry(lambda: self._is_free(ticket)):
            fence("acquire", self.scope)  # Pairs with the RELEASE of each release().
            yield
            self.release()

    def _take_ticket(self) -> int:
        return u32(atomic_add(self.words, TAKEN, 1, "relaxed", self.scope))

    def _is_free(self, ticket: int) -> bool:
        given = atomic_load(self.words, GIVEN, "relaxed", self.scope)
        return has_reached(given + u32(self.value), ticket + 1)
