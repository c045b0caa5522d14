"""A fair lock, which a block's threads pass among themselves before another block gets it.

It is two ticket locks, one behind the other. Threads queue in shared memory, and only the head of each
block's queue waits for the device's lock. A hand-over inside a block then costs a block-scope fence, where
one between blocks costs a device-scope fence and two trips to the L2 cache.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import address_of, static_assert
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

TURNS = 32
"""How many times in a row one block's warps may hold the lock, which bounds the other blocks' wait.

A block's tickets go up in steps of TURNS. The low bits of SERVING count the block's turns in a row.
"""

# The words of a block's queue. Only the thread at its head uses DEVICE_TICKET.
NEXT, SERVING, DEVICE_TICKET = range(3)
# The words of the device's queue.
DEVICE_NEXT, DEVICE_SERVING = 0, LINE


@record
class Mutex:
    """A lock, like `threading.Lock`. Its holder sees all that earlier holders wrote.

    Prefer `with mutex:`, which is safe when all lanes of a lockstep wave take it. At block scope each block
    has a lock of its own.
    """

    scope: Const[Scope]
    words: Words
    queue: Words = None
    """The block's queue, in shared memory."""

    def __init__(self, scope: Scope | str = "device", *, device: object = None) -> None:
        scope = scope_of(self, scope)
        words = device_words(DEVICE_SERVING + 1, uint32, scope, device)
        initialize(self, scope=scope, words=words)

    def __prologue__(self) -> Mutex:
        return dataclasses.replace(self, queue=block_words(3, uint32))

    def __enter__(self) -> Iterator[None]:
        return self._take_turns(lane_mask())

    def __exit__(self, *_: object) -> None:
        """Nothing to do: `__enter__` is a generator around the `with` block, and releases the lock."""

    def __getitem__(self, _: object) -> None:
        static_assert(False, "a Mutex is one lock", "for a lock in each bucket, use gs.MutexArray(length)")

    def acquire(self) -> None:
        """Wait for the lock. On AMD, only one lane of a wave may call this at a time."""
        ticket = atomic_add(self.queue, NEXT, TURNS, "relaxed", "block")
        while (turns := atomic_load(self.queue, SERVING, "relaxed", "block") - ticket) >= TURNS:
            pass
        fence("acquire", "block")  # Pairs with the RELEASE in _serve, in this block.
        if self.scope != Scope.BLOCK and turns == 0:
            ticket = self.queue[DEVICE_TICKET] = atomic_add(self.words, DEVICE_NEXT, 1, "relaxed", self.scope)
            while atomic_load(self.words, DEVICE_SERVING, "relaxed", self.scope) != ticket:
                pass
            fence("acquire", self.scope)  # Pairs with the RELEASE in release, in any block.

    def try_acquire(self) -> bool:
        """Take the lock if no thread holds it or waits for it, and say whether that was so."""
        ticket = atomic_load(self.queue, SERVING, "relaxed", "block")
        if atomic_cas(self.queue, NEXT, ticket, ticket + TURNS, "relaxed", "block") != ticket:
            return False
        fence("acquire", "block")  # Pairs with the RELEASE in _serve, in this block.
        if self.scope == Scope.BLOCK:
            return True
        serving = self.queue[DEVICE_TICKET] = atomic_load(self.words, DEVICE_SERVING, "relaxed", self.scope)
        if atomic_cas(self.words, DEVICE_NEXT, serving, serving + 1, "relaxed", self.scope) == serving:
            fence("acquire", self.scope)  # Pairs with the RELEASE in release, in any block.
            return True
        self._serve(ticket + TURNS)
        return False

    def release(self) -> None:
        serving = atomic_load(self.queue, SERVING, "relaxed", "block")
        turns = serving % TURNS + 1
        following = (serving | TURNS - 1) + 1
        if self.scope == Scope.BLOCK:
            turns = 0
        elif atomic_load(self.queue, NEXT, "relaxed", "block") == following or turns == TURNS:
            # RELEASE hands the writes of all this block's turns to the next block's ACQUIRE.
            atomic_store(self.words, DEVICE_SERVING, self.queue[DEVICE_TICKET] + 1, "release", self.scope)
            turns = 0
        self._serve(following + turns)

    def _take_turns(self, together: int) -> Iterator[None]:
        """Lanes that arrive together take turns, so that none ever waits for a lock that its wave holds."""
        waiting = together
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

    def _serve(self, ticket: int) -> None:
        # RELEASE hands the guarded writes to the ACQUIRE of the next thread in this block's queue.
        atomic_store(self.queue, SERVING, ticket, "release", "block")
