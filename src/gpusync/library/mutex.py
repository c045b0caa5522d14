"""A fair lock that is passed round a block before it goes back to the device.

It is two ticket locks, one behind the other. Threads queue in shared memory, and only the head of each
block's queue waits for the device's lock. A hand-over inside a block then costs a block-scope fence, where
one between blocks costs a device-scope fence and two trips to the L2 cache.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import address_of
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_cas,
    atomic_load,
    atomic_store,
    fence,
    lane_id,
    lane_mask,
    sync_lane,
    trailing_zeros,
)
from gpusync.ir.types import Scope, uint32
from gpusync.library.counters import LINE, Words, block_words, device_words, initialize, scope_of
from gpusync.library.match import match_all
from gpusync.library.position import lanes_below

MOST_TURNS = 32
"""How many times in a row one block's warps may hold the lock, which bounds the other blocks' wait."""
GATES = 32
"""Tickets are called at this many places in turn, so that a call disturbs few of the blocks that poll."""

# The words of a block's queue. The last two belong to the thread at its head.
NEXT, SERVING, TURNS, DEVICE_TICKET = range(4)


@record
class Mutex:
    """A lock, like `threading.Lock`. Its holder sees all that earlier holders wrote.

    Prefer `with mutex:`, which is safe when all lanes of a lockstep wave take it. At block scope each block
    has a lock of its own.
    """

    scope: Const[Scope]
    words: Words
    """One row for the next ticket, then one for each gate."""
    queue: Words

    def __init__(self, scope: Scope | str = "device", *, device: object = None) -> None:
        scope = scope_of(self, scope)
        words = device_words((1 + GATES) * LINE, uint32, scope, device)
        initialize(self, scope=scope, words=words, queue=None)

    def __prologue__(self) -> Mutex:
        return dataclasses.replace(self, queue=block_words(4, uint32))

    def __enter__(self) -> Iterator[None]:
        """Lanes that arrive together take turns, so that none ever waits for a lock that its wave holds."""
        together = waiting = lane_mask()
        # If they all want this one lock, the first takes it and the last gives it back.
        shared = match_all(address_of(self.queue), together) != 0
        while waiting:
            lane = trailing_zeros(waiting)
            waiting &= waiting - 1
            if lane == lane_id():
                if not (shared and together & lanes_below()):
                    self.acquire()
                yield
                if not (shared and waiting):
                    self.release()
            sync_lane(together)  # Hands this lane's writes to the next.

    def __exit__(self, *_: object) -> None:
        """`__enter__` loops round the block, so it also releases."""

    def acquire(self) -> None:
        """Wait for the lock. On AMD, only one lane of a wave may call this at a time."""
        ticket = atomic_add(self.queue, NEXT, 1, "relaxed", "block")
        while atomic_load(self.queue, SERVING, "relaxed", "block") != ticket:
            pass
        fence("acquire", "block")  # Pairs with the RELEASE in _leave_queue, in this block.
        if self.scope != Scope.BLOCK and self.queue[TURNS] == 0:
            ticket = self.queue[DEVICE_TICKET] = atomic_add(self.words, NEXT, 1, "relaxed", self.scope)
            while not self._is_called(ticket):
                pass
            fence("acquire", self.scope)  # Pairs with the RELEASE in release, in any block.

    def try_acquire(self) -> bool:
        """Take the lock if no thread holds it or waits for it, and say whether that was so."""
        ticket = atomic_load(self.queue, SERVING, "relaxed", "block")
        if atomic_cas(self.queue, NEXT, ticket, ticket + 1, "relaxed", "block") != ticket:
            return False
        fence("acquire", "block")  # Pairs with the RELEASE in _leave_queue, in this block.
        if self.scope == Scope.BLOCK:
            return True
        theirs = self.queue[DEVICE_TICKET] = atomic_load(self.words, NEXT, "relaxed", self.scope)
        if (
            self._is_called(theirs)
            and atomic_cas(self.words, NEXT, theirs, theirs + 1, "relaxed", self.scope) == theirs
        ):
            fence("acquire", self.scope)  # Pairs with the RELEASE in release, in any block.
            return True
        self._leave_queue(ticket)
        return False

    def release(self) -> None:
        ticket = atomic_load(self.queue, SERVING, "relaxed", "block")
        if self.scope != Scope.BLOCK:
            turns = self.queue[TURNS] + 1
            if atomic_load(self.queue, NEXT, "relaxed", "block") == ticket + 1 or turns == MOST_TURNS:
                turns = 0
                called = self.queue[DEVICE_TICKET] + 1
                # RELEASE hands the writes of all this block's turns to the next block's ACQUIRE.
                atomic_store(self.words, self._gate(called), called, "release", self.scope)
            self.queue[TURNS] = turns
        self._leave_queue(ticket)

    def _leave_queue(self, ticket: int) -> None:
        # RELEASE hands the guarded writes to the ACQUIRE of the next thread in this block's queue.
        atomic_store(self.queue, SERVING, ticket + 1, "release", "block")

    def _gate(self, ticket: int) -> int:
        return (1 + ticket % GATES) * LINE

    def _is_called(self, ticket: int) -> bool:
        return bool(atomic_load(self.words, self._gate(ticket), "relaxed", self.scope) == ticket)
