"""A bounded queue of numbers, between warps, blocks, or the host and a device.

Messages have positions 0, 1, 2, ... in a ring of slots. A slot has one 64-bit word for each 32 bits of a
message, with the message in the low half and a tag in the high half. On lap n of the ring, the tag is 2n
while the slot is empty, and 2n + 1 once it holds that lap's message. A message and its tag thus arrive
together, with no fence between them.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import has, i64, u32, u64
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
from gpusync.runtime.arrays.array import mapped_array
from gpusync.runtime.arrays.views import scalar_of

# The words of a channel. The next position to send and the next to receive have a cache line each.
SENT, RECEIVED, SLOTS = 0, 16, 32
EMPTY, FULL = 0, 1
# The words of a thread's view of a slot.
POSITION, INDEX, SEEN = range(3)
NOWHERE = 2**64 - 1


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
    ahead: Words = None
    """This thread's view of the slot after the last that it filled."""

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
        words = self.words
        if self.scope == Scope.BLOCK:
            words = block_words(SLOTS + self.capacity * self.parts, uint64)
        ahead = local_array(SEEN + self.parts, uint64)
        for word in static_range(SEEN + self.parts):
            ahead[word] = NOWHERE
        return dataclasses.replace(self, words=words, ahead=ahead)

    def send(self, message: Any) -> None:
        """Wait for room, then add a message."""
        slot = Slot(self, self.ahead)
        had_room = slot.was(EMPTY)
        position = atomic_add(self.words, SENT, 1, "relaxed", self.scope)
        self._release()
        # If this thread got the position that it read ahead, only the store is left. A wave in lockstep might
        # run this branch last, though, and its other lanes would then wait for room for ever.
        if not has("lockstep") and position == slot.position and had_room:
            slot.fill(message)
            slot.advance()
            return
        if position != slot.position:
            slot.move_to(position)
            slot.read()
        slot.fill_and_advance(message)

    def receive(self) -> Any:
        """Wait for a message, then take it."""
        slot = self._new_slot()
        slot.move_to(atomic_add(self.words, RECEIVED, 1, "relaxed", self.scope))
        return self._wait_for_message(slot)

    def try_send(self, message: Any) -> bool:
        """Add a message if there is room, and say whether there was."""
        slot = self._new_slot()
        if claimed := self._claim(SENT, EMPTY, slot):
            self._release()
            slot.fill(message)
        return claimed

    def try_receive(self) -> tuple[bool, Any]:
        """Whether there was a message, and the message or else zero."""
        slot = self._new_slot()
        if not self._claim(RECEIVED, FULL, slot):
            return False, self.dtype(0)
        slot.empty()
        return True, self._open(slot)

    def sender(self) -> Sender:
        """`with channel.sender() as end:` gives a faster `end.send`. No other thread may send meanwhile."""
        slot = self._next_slot(SENT)
        return Sender(SENT, slot.position, slot)

    def receiver(self) -> Receiver:
        """As `sender`, for a faster `end.receive`. No other thread may receive meanwhile."""
        slot = self._next_slot(RECEIVED)
        return Receiver(RECEIVED, slot.position, slot)

    def _next_slot(self, counter: int) -> Slot:
        slot = self._new_slot()
        slot.move_to(atomic_load(self.words, counter, "relaxed", self.scope))
        slot.read()
        return slot

    def _new_slot(self) -> Slot:
        return Slot(self, local_array(SEEN + self.parts, uint64))

    def _release(self) -> None:
        if self.ordered:
            fence("release", self.scope)  # Pairs, through the slot, with the receiver's ACQUIRE in _open.

    def _wait_for_message(self, slot: Slot) -> Any:
        with Retry(lambda: slot.is_now(FULL)):
            slot.empty()
        return self._open(slot)

    def _open(self, slot: Slot) -> Any:
        if self.ordered:
            fence("acquire", self.scope)  # Pairs with the sender's RELEASE in _release.
        low = u32(slot.state[SEEN])
        return from_word(low if self.parts == 1 else slot.state[SEEN + 1] << 32 | low, self.dtype)

    def _claim(self, counter: int, wanted: int, slot: Slot) -> bool:
        """Take the next position of `counter`, if its slot is as wanted."""
        found = atomic_load(self.words, counter, "relaxed", self.scope)
        while True:
            slot.move_to(found)
            ready = slot.is_now(wanted)
            # The swap is made even if it adds nothing, to learn whether `found` was out of date.
            found = atomic_cas(self.words, counter, found, found + u64(ready), "relaxed", self.scope)
            if found == slot.position:
                return ready


@record
class Slot:
    """One thread's view of the slot for a position."""

    channel: Channel
    state: Words
    """In the thread's registers: the position, where its slot is, and the slot's words as last read."""

    @property
    def position(self) -> int:
        return u64(self.state[POSITION])

    def move_to(self, position: int) -> None:
        self.state[POSITION] = position
        self.state[INDEX] = SLOTS + position % self.channel.capacity * self.channel.parts

    def was(self, wanted: int) -> bool:
        """Whether the slot was in that state when last read. Only its position's holder can change that."""
        tag = self._tag(wanted)
        return u32(self.state[SEEN] >> 32) == tag and u32(self.state[-1] >> 32) == tag

    def is_now(self, wanted: int) -> bool:
        self.read()
        return self.was(wanted)

    def fill(self, message: Any) -> None:
        # Through an array, so that a message converts just as an assigned item does.
        item = local_array(1, self.channel.dtype)
        item[0] = message
        self._write(self._tag(FULL), u64(to_word(item[0])))

    def fill_and_advance(self, message: Any) -> None:
        with Retry(lambda: self.is_now(EMPTY), already=self.was(EMPTY)):
            self.fill(message)
        self.advance()

    def advance(self) -> None:
        """Move to the next slot and read it ahead, so that the next message need not wait for the load."""
        self.move_to(self.position + 1)
        self.read()

    def empty(self) -> None:
        self._write(self._tag(FULL) + 1, u64(0))

    def _tag(self, state: int) -> int:
        return u32(self.position // self.channel.capacity) * 2 + state

    def read(self) -> None:
        channel, index = self.channel, i64(self.state[INDEX])
        for part in static_range(channel.parts):
            self.state[SEEN + part] = atomic_load(channel.words, index + part, "relaxed", channel.scope)

    def _write(self, tag: int, bits: int) -> None:
        channel, index = self.channel, i64(self.state[INDEX])
        for part in static_range(channel.parts):
            word = u64(tag) << 32 | u32(bits >> 32 * part)
            atomic_store(channel.words, index + part, word, "relaxed", channel.scope)


@record
class End:
    """One end of a channel, which one thread has to itself, and so needs no atomic for each position."""

    counter: Const[int]
    first: int
    slot: Slot

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        channel = self.slot.channel
        found = atomic_cas(
            channel.words, self.counter, self.first, self.slot.position, "relaxed", channel.scope
        )
        assert found == self.first, "another thread used this end of the channel during the `with`"


@record
class Sender(End):
    def send(self, message: Any) -> None:
        self.slot.channel._release()
        self.slot.fill_and_advance(message)


@record
class Receiver(End):
    def receive(self) -> Any:
        message = self.slot.channel._wait_for_message(self.slot)
        self.slot.move_to(self.slot.position + 1)
        return message
