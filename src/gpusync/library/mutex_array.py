"""Many fair locks, each of one word: a lock for each bucket of a table.

Each is a ticket lock. The word's low half counts the threads that hold the lock or wait for it, and its high
half is the ticket being served. So one addition joins the queue and finds its length, and another leaves it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from gpusync.frontends.python.definitions import Const, function, record
from gpusync.frontends.python.intrinsics import address_of, static_assert, u32, u64
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_cas,
    atomic_load,
    ballot,
    fence,
    lane_mask,
    popcount,
    sleep,
    static_range,
    sync_lane,
)
from gpusync.frontends.python.primitives.private import atomic_reduce, position_in, unnested
from gpusync.ir.types import Scope, uint32, uint64
from gpusync.library.counters import Words, block_words, count_of, device_words, initialize, scope_of
from gpusync.library.match import match_any
from gpusync.library.position import lanes_below
from gpusync.library.reductions import lane_sum

TURN_NS = 256
"""A waiter sleeps this long for each holder ahead of it. No holder is done sooner than this."""

NESTED = "this waits for a lock while `with` holds another of the same MutexArray, which can deadlock"
NESTED_FIX = "take them at once, as in `with locks.all_of(a, b):`"


@record
class MutexArray:
    """`length` locks. The holder of one sees all that its earlier holders wrote.

    `with locks[i]:` and `with locks.all_of(i, j):` are safe whichever locks the lanes of a lockstep wave
    want. At block scope each block has locks of its own.
    """

    scope: Const[Scope]
    words: Words
    shared_length: Const[int]
    """The length at block scope. It is otherwise 0, so that one compiled kernel serves all lengths."""

    def __init__(self, length: int, scope: Scope | str = "device", *, device: object = None) -> None:
        length, scope = count_of("a MutexArray's length", length, least=1), scope_of(self, scope)
        words = device_words(length, uint64, scope, device)
        initialize(self, scope=scope, words=words, shared_length=length if words is None else 0)

    def __prologue__(self) -> MutexArray:
        if self.scope == Scope.BLOCK:
            # A block's threads can be counted in 16 bits.
            return dataclasses.replace(self, words=block_words(self.shared_length, uint32))
        return self

    def __len__(self) -> int:
        return self.shared_length or len(self.words)

    def __getitem__(self, index: int) -> Lock:
        return Lock(self.scope, self.words, position_in(self.words, index))

    def all_of(self, *indices: int) -> Iterator[None]:
        """Hold all these locks for a `with` block. They may come in any order, and may repeat."""
        static_assert(len(indices) > 0, "all_of needs at least one index")
        return _hold(self.scope, self.words, tuple(position_in(self.words, index) for index in indices))


@record
class Lock:
    """One lock of a `MutexArray`."""

    scope: Const[Scope]
    words: Words
    index: int

    def __enter__(self) -> Iterator[None]:
        return _hold(self.scope, self.words, (self.index,))

    def __exit__(self, *_: object) -> None:
        """Nothing to do: `__enter__` is a generator around the `with` block, and releases the lock."""

    def acquire(self) -> None:
        """Wait for the lock. On AMD, only one lane of a wave may call this at a time."""
        with unnested(self.words, NESTED, NESTED_FIX):
            ticket, ahead = self._join()
            while ahead:
                self._pause(ahead)
                ahead = self._ahead_of(ticket)
        self._see_earlier_holders()

    def try_acquire(self) -> bool:
        """Take the lock if no thread holds it or waits for it, and say whether that was so."""
        word = atomic_load(self.words, self.index, "relaxed", self.scope)
        if (
            self._low(word)
            or atomic_cas(self.words, self.index, word, word + 1, "relaxed", self.scope) != word
        ):
            return False
        self._see_earlier_holders()
        return True

    def release(self) -> None:
        # One addition serves the next ticket and takes this thread off the count. RELEASE hands the guarded
        # writes to the next holder's ACQUIRE, through any additions in between.
        atomic_reduce(self.words, self.index, (1 << self._half) - 1, "release", self.scope)

    def _see_earlier_holders(self) -> None:
        fence("acquire", self.scope)  # Pairs with the RELEASE in release.

    def _join(self) -> tuple[int, int]:
        """Take a ticket. Gives it, and the number of turns that come before it."""
        word = atomic_add(self.words, self.index, 1, "relaxed", self.scope)
        return self._low((word >> self._half) + word), self._low(word)

    def _ahead_of(self, ticket: int) -> int:
        return self._low(ticket - (atomic_load(self.words, self.index, "relaxed", self.scope) >> self._half))

    def _pause(self, ahead: int) -> None:
        """Sleep, since polls from far back in a queue would only delay the hand-overs at its head."""
        if self.scope != Scope.BLOCK and ahead > 1:
            sleep((ahead - 1) * u64(TURN_NS))

    @property
    def _half(self) -> int:
        return 4 * int(self.words.itemsize)

    def _low(self, word: int) -> int:
        return u32(word & (1 << self._half) - 1)


@function
def _hold(scope: Scope, words: Words, indices: tuple[int, ...]) -> Iterator[None]:
    """Run a `with` block in each lane once it has its locks, which it takes in the order of their indices.

    The lanes that arrive together stay in one loop, so that none ever waits for a lock that a masked-off lane
    holds. Of the lanes that want the same locks, the first takes them for all, and they then take turns.
    """
    together = group = lane_mask()
    for number in static_range(len(indices)):
        group &= match_any(address_of(words) + u64(indices[number] * words.itemsize), together)
    place = popcount(group & lanes_below())
    lock, last = Lock(scope, words, min(indices)), max(indices)
    ticket, ahead = lock._join() if place == 0 else (u32(0), u32(0))
    is_pending = True
    while True:
        while len(indices) > 1 and is_pending and place == 0 and not ahead and lock.index != last:
            lock = Lock(scope, words, _following(lock.index, last, indices))
            ticket, ahead = lock._join()
        has_locks = is_pending and place == 0 and not ahead
        if has_locks:
            lock._see_earlier_holders()
        is_served, turn = ballot(has_locks, together) & group != 0, 0
        while ballot(is_served and turn <= place, together):
            if is_served and turn == place:
                with unnested(words, NESTED, NESTED_FIX):
                    yield
            sync_lane(together)  # Hands this lane's writes to the next, and the last one's to the first.
            turn += 1
        if has_locks:
            _release_each(lock, indices)
        is_pending = is_pending and not is_served
        if not ballot(is_pending, together):
            break
        nearest = lane_sum(ahead if ahead else u32(-1), together, "min")
        lock._pause(nearest)
        if ahead > nearest:
            ahead -= nearest  # An estimate will do while other lanes are nearer to their locks.
        elif ahead:
            ahead = lock._ahead_of(ticket)


@function
def _following(index: int, last: int, indices: tuple[int, ...]) -> int:
    return min(other if other > index else last for other in indices)


@function
def _release_each(lock: Lock, indices: tuple[int, ...]) -> None:
    for number in static_range(len(indices)):
        if all(indices[number] != earlier for earlier in indices[:number]):
            Lock(lock.scope, lock.words, indices[number]).release()
