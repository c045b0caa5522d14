"""A bounded queue of numbers, between warps, blocks, or the host and a device.

Messages have positions 0, 1, 2, ... in a ring of slots. A slot is one 64-bit word for each 32 bits of a
message, with the message below and a tag above: twice the lap while the slot waits for that lap's message,
and one more once it holds it. A message and its tag thus arrive together, with no fence between them.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import i64, u32, u64
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_cas,
    atomic_load,
    atomic_store,
    fence,
    local_array,
    static_range,
)
from gpusync.ir.types import Order, Scope, uint64
from gpusync.library.counters import Words, block_words, count_of, device_words, initialize, scope_of
from gpusync.library.waiting import Retry
from gpusync.library.words import from_word, to_word
from gpusync.runtime.arrays import mapped_array
from gpusync.runtime.views import scalar_of

# The words of a channel. The next position to send and the next to receive have a cache line each.
SENT, RECEIVED, SLOTS = 0, 16, 32
EMPTY, FULL = 0, 1


@record
class Channel:
    """Holds up to `capacity` numbers, first in and first out, for any number of senders and receivers.

    A receiver sees all that the message's sender wrote before sending it. With `order="relaxed"` it is
    promised only the message, which is faster.

    At block scope each block has a new channel in every launch. Any other keeps its messages from launch to
    launch. At system scope, with no `device`, it lives in mapped memory, and a CPU kernel may be one end.
    """

    dtype: Const[Any]
    capacity: Const[int]
    scope: Const[Scope]
    ordered: Const[bool]
    parts: Const[int]
    """The words in a slot."""
    words: Words

    def __init__(
        self,
        dtype: Any,
        capacity: int = 16,
        scope: Scope | str = "device",
        *,
        order: Order | str = "acq_rel",
        device: object = None,
    ) -> None:
        if order not in ("acq_rel", "relaxed", Order.ACQ_REL, Order.RELAXED):
            raise ValueError(f"a Channel's order is 'acq_rel' or 'relaxed', not {order!r}")
        dtype, scope = scalar_of(dtype), scope_of(self, scope)
        capacity, parts = count_of("a Channel's capacity", capacity, least=1), 2 if dtype.size == 8 else 1
        size = SLOTS + capacity * parts
        mapped = scope is Scope.SYSTEM and device is None
        words = mapped_array(size, uint64) if mapped else device_words(size, uint64, scope, device)
        ordered = order in ("acq_rel", Order.ACQ_REL)
        initialize(
            self, dtype=dtype, capacity=capacity, scope=scope, ordered=ordered, parts=parts, words=words
        )

    def __prologue__(self) -> Channel:
        if self.scope == Scope.BLOCK:
            return dataclasses.replace(self, words=block_words(SLOTS + self.capacity * self.parts, uint64))
        return self

    def send(self, message: Any) -> None:
        """Wait for room, then add a message."""
        position = atomic_add(self.words, SENT, 1, "relaxed", self.scope)
        self._release()
        slot = self._slot()
        with Retry(lambda: slot.read(position).is_in(EMPTY, position)):
            slot.fill(position, message)

    def receive(self) -> Any:
        """Wait for a message, then take it."""
        position = atomic_add(self.words, RECEIVED, 1, "relaxed", self.scope)
        slot = self._slot()
        with Retry(lambda: slot.read(position).is_in(FULL, position)):
            slot.empty(position)
        return self._open(slot)

    def try_send(self, message: Any) -> bool:
        """Add a message if there is room, and say whether there was."""
        slot = self._slot()
        claimed, position = self._claim(SENT, EMPTY, slot)
        if claimed:
            self._release()
            slot.fill(position, message)
        return claimed

    def try_receive(self) -> tuple[bool, Any]:
        """Whether there was a message, and the message or else zero."""
        slot = self._slot()
        claimed, position = self._claim(RECEIVED, FULL, slot)
        if not claimed:
            return False, self.dtype(0)
        slot.empty(position)
        return True, self._open(slot)

    def sender(self) -> Sender:
        """`with channel.sender() as end:` gives a faster `end.send`. No other thread may send meanwhile."""
        first = atomic_load(self.words, SENT, "relaxed", self.scope)
        return Sender(first, local_array(1, uint64), self._slot())

    def _slot(self) -> Slot:
        return Slot(self, local_array(self.parts, uint64))

    def _release(self) -> None:
        if self.ordered:
            fence("release", self.scope)  # Pairs, through the slot, with the receiver's ACQUIRE in _open.

    def _open(self, slot: Slot) -> Any:
        if self.ordered:
            fence("acquire", self.scope)  # Pairs with the sender's RELEASE in _release.
        low = u32(slot.seen[0])
        return from_word(low if self.parts == 1 else slot.seen[1] << 32 | low, self.dtype)

    def _claim(self, counter: int, state: int, slot: Slot) -> tuple[bool, int]:
        """Take the next position of `counter`, if its slot is in `state`."""
        position = atomic_load(self.words, counter, "relaxed", self.scope)
        while True:
            ready = slot.read(position).is_in(state, position)
            # Even adding nothing tells a slot that is not ready from a position that is out of date.
            found = atomic_cas(self.words, counter, position, position + u64(ready), "relaxed", self.scope)
            if found == position:
                return ready, position
            position = found


@record
class Slot:
    """One thread's view of the slot for a position."""

    channel: Channel
    seen: Words
    """Its words, as they were last read."""

    def read(self, position: int) -> Slot:
        channel = self.channel
        for part in static_range(channel.parts):
            self.seen[part] = atomic_load(
                channel.words, self._index(position, part), "relaxed", channel.scope
            )
        return self

    def is_in(self, state: int, position: int) -> bool:
        tag = self._tag(state, position)
        return u32(self.seen[0] >> 32) == tag and u32(self.seen[-1] >> 32) == tag

    def fill(self, position: int, message: Any) -> None:
        # Through an array, so that a message converts just as an assigned item does.
        item = local_array(1, self.channel.dtype)
        item[0] = message
        self._write(FULL, position, u64(to_word(item[0])))

    def empty(self, position: int) -> None:
        self._write(EMPTY, position + self.channel.capacity, u64(0))

    def _write(self, state: int, position: int, bits: int) -> None:
        channel = self.channel
        for part in static_range(channel.parts):
            word = u64(self._tag(state, position)) << 32 | u32(bits >> 32 * part)
            atomic_store(channel.words, self._index(position, part), word, "relaxed", channel.scope)

    def _index(self, position: int, part: int) -> int:
        return SLOTS + i64(position % self.channel.capacity) * self.channel.parts + part

    def _tag(self, state: int, position: int) -> int:
        return u32(position // self.channel.capacity) * 2 + state


@record
class Sender:
    """A channel's sending end in one thread's hands, which needs no ticket and reads ahead for room."""

    first: int
    position: Words
    slot: Slot

    def __enter__(self) -> Sender:
        self.position[0] = self.first
        self.slot.read(self.first)
        return self

    def __exit__(self, *_: object) -> None:
        channel = self.slot.channel
        found = atomic_cas(channel.words, SENT, self.first, self.position[0], "relaxed", channel.scope)
        assert found == self.first, "another thread sent on this channel during `with channel.sender()`"

    def send(self, message: Any) -> None:
        position, slot = self.position[0], self.slot
        slot.channel._release()
        with Retry(lambda: slot.is_in(EMPTY, position) or slot.read(position).is_in(EMPTY, position)):
            slot.fill(position, message)
        self.position[0] = position + 1
        slot.read(position + 1)
