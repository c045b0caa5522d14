"""A hash table in shared memory that a block's live threads fill, for `combining` and `block_claim`."""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, i32, static_assert, u32, u64
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_cas,
    atomic_load,
    ballot,
    popcount,
    sync_threads,
    trailing_zeros,
)
from gpusync.frontends.python.primitives.memory import arbitrary_shared_array
from gpusync.frontends.python.primitives.private import has_checks, require
from gpusync.library.position import flat_block_id, lanes_below
from gpusync.library.shuffles import read_lane

NO_KEY = (1 << 32) - 1
"""The tag of a slot that no key has taken."""
_GOLDEN = 0x9E37_79B1
_COUNT_BITS = 11
"""Enough to count a block's threads."""
_DIFFERENT_ARRAYS = (
    "the block's threads must all pass the same array; to choose a row, make it part of the key"
)


@function
def require_keys_fit(array: Any) -> None:
    static_assert(array.ndim == 1, "keys index an array of one axis", "pass array.reshape(-1)")
    is_short_integer = array.dtype.kind in "iub" and array.dtype.itemsize < 4
    static_assert(not is_short_integer, f"no atomic can update {array.dtype}", "use 32- or 64-bit integers")
    assert len(array) < NO_KEY, "an array that is updated by key must have fewer than 2**32 - 1 elements"


@function
def live_threads(array: Any = None) -> tuple[Any, Any]:
    """This thread's place among those of the block that have not exited, and their number.

    It includes a barrier. Any thread may have exited, so none is relied on to clear the counter, and only the
    counter's change is used. On a target that checks, each thread also adds a hash of `array` in the bits
    above the count, which shows whether all threads passed the same array.
    """
    counter, lanes = arbitrary_shared_array(1, u32), ballot(True)
    compares = array is not None and has_checks()
    weight = _hash_of(array) << _COUNT_BITS | 1 if compares else 1
    before = first = counter[0]
    sync_threads()
    if not lanes & lanes_below():
        first = atomic_add(counter, 0, popcount(lanes) * weight, "relaxed", "block")
    place = read_lane(first, trailing_zeros(lanes), None) - before + u32(popcount(lanes & lanes_below()))
    sync_threads()
    change = counter[0] - before
    if not compares:
        return i32(place), i32(change)
    threads = change % (1 << _COUNT_BITS)
    require(change == threads * weight, _DIFFERENT_ARRAYS)
    return i32(place % (1 << _COUNT_BITS)), i32(threads)


@function
def _hash_of(array: Any) -> Any:
    return u32((address_of(array) + u64(len(array))) * u64(_GOLDEN << 32 | _GOLDEN) >> 32 + _COUNT_BITS)


@function
def block_multiplier() -> Any:
    """An odd number for `slot_for`. Each block has its own, so two hot keys collide in only a few blocks."""
    return u32(_GOLDEN) * (2 * u32(flat_block_id()) * u32(_GOLDEN) + 1)


@function
def slot_for(key: Any, multiplier: Any, slots: Any) -> Any:
    """A hash of the key that is below `slots`, of which there are at most 2**16."""
    return (key * multiplier >> 16) * u32(slots) >> 16


@function
def takes(tags: Any, slot: Any, key: Any) -> bool:
    """Take the slot for `key` if it is free, and say whether it is now that key's.

    The first key to come keeps the slot, and that is most often a frequent key.
    """
    tag = atomic_load(tags, slot, "relaxed", "block")
    if tag == NO_KEY:
        tag = atomic_cas(tags, slot, NO_KEY, key, "relaxed", "block")
    return bool(tag == key or tag == NO_KEY)
