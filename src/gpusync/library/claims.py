"""Give each thread places of its own in its key's bucket, with one global atomic for many threads.

`counts[key]` is how many places the bucket has given out. A queue is one bucket.
"""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, dtype_of, i32, is_constant, static_assert, u32
from gpusync.frontends.python.primitives import (
    atomic_add,
    lane_id,
    lane_mask,
    leading_zeros,
    popcount,
    shared_array,
    sync_threads,
)
from gpusync.frontends.python.primitives.memory import require_index
from gpusync.frontends.python.primitives.private import is_argument
from gpusync.ir.types import Scope
from gpusync.library.block_tables import (
    NO_KEY,
    block_multiplier,
    live_threads,
    require_keys_fit,
    slot_for,
    takes,
)
from gpusync.library.match import match_any
from gpusync.library.position import lanes_below
from gpusync.library.reductions import lane_scan
from gpusync.library.shuffles import read_lane

TABLE_SLOTS = 4096
"""With no more buckets than this, each has a slot in shared memory. Otherwise half as many keys get one."""


@function
def _require_integers(counts: Any, size: Any) -> None:
    static_assert(counts.dtype.kind in "iu", f"counts must be integers, not {counts.dtype}")
    static_assert(dtype_of(size).kind in "iub", "a size must be an integer or a bool")


@function
def lane_claim(counts: Any, key: Any, size: Any = 1, scope: Scope | str = "device") -> Any:
    """Add `size` to `counts[key]`, and give the first of the places that this thread has claimed.

    Any threads may call it. The lanes that are here together with one key share a relaxed atomic.
    """
    _require_integers(counts, size)
    require_keys_fit(counts)
    require_index(counts, key)
    together, own = lane_mask(), counts.dtype.type(size)
    peers = together if is_constant(key) else match_any(u32(key), together)
    if not is_argument(counts):  # Each lane may have its own view, such as a row.
        peers &= match_any(address_of(counts), together)
    if is_constant(size):
        before = own * counts.dtype.type(popcount(peers & lanes_below()))
    else:
        before = lane_scan(own, peers, exclusive=True)
    last, first = 63 - leading_zeros(peers), counts.dtype.type(0)
    if lane_id() == last and before + own != 0:
        first = atomic_add(counts, key, before + own, "relaxed", scope)
    return read_lane(first, last, together) + before


@function
def block_claim(counts: Any, key: Any, size: Any = 1, scope: Scope | str = "device") -> Any:
    """As `lane_claim`, with one atomic for each of the block's keys. A tuple of keys gives a tuple of places.

    Like `sync_threads`, which it includes, it must be reached by every thread that has not exited. A thread
    with nothing to claim gives a `size` of 0 or False, and its key is then ignored.
    """
    keys = key if isinstance(key, tuple) else (key,)
    sizes = size if isinstance(size, tuple) else tuple(size for _ in keys)
    static_assert(len(sizes) == len(keys), "give one size, or one for each key")
    for each in sizes:
        _require_integers(counts, each)
    require_keys_fit(counts)
    firsts = shared_array(TABLE_SLOTS, counts.dtype)
    if len(counts) <= TABLE_SLOTS:
        places = _claim_by_table(counts, keys, sizes, scope, firsts[: len(counts)], None)
    else:
        half = TABLE_SLOTS // 2
        places = _claim_by_table(counts, keys, sizes, scope, firsts[:half], firsts[half:].view(u32))
    return places if isinstance(key, tuple) else places[0]


@function
def _claim_by_table(counts: Any, keys: Any, sizes: Any, scope: Any, firsts: Any, tags: Any) -> Any:
    """Give the first place for each key. `tags` has each slot's key, or is None if keys index the slots.

    A slot counts the block's claims in its low word, and later holds the first of the block's places.
    """
    totals, slots = firsts.view(u32)[:: counts.dtype.itemsize // 4], i32(len(firsts))
    place, threads = live_threads(counts)
    slot = place
    while slot < slots:  # A `range` would cost a division to count its few iterations.
        firsts[slot] = 0
        if tags is not None:
            tags[slot] = NO_KEY
        slot += threads
    sync_threads()
    claims = tuple(
        _claim_in_block(counts, *each, scope, totals, tags) for each in zip(keys, sizes, strict=True)
    )
    sync_threads()
    slot = place
    while slot < slots:
        if total := totals[slot]:
            firsts[slot] = atomic_add(counts, slot if tags is None else tags[slot], total, "relaxed", scope)
        slot += threads
    sync_threads()
    return tuple(before if own == NO_KEY else firsts[own] + before for own, before in claims)


@function
def _claim_in_block(counts: Any, key: Any, size: Any, scope: Any, totals: Any, tags: Any) -> Any:
    """Give the key's slot, and how many places the block had claimed there before.

    A key that gets no slot claims directly from `counts`, and gives NO_KEY and its first place.
    """
    if not size:
        return u32(NO_KEY), counts.dtype.type(0)
    require_index(counts, key)
    slot = u32(key) if tags is None else slot_for(u32(key), block_multiplier(), len(totals))
    if tags is None or takes(tags, slot, u32(key)):
        return slot, counts.dtype.type(atomic_add(totals, slot, size, "relaxed", "block"))
    return u32(NO_KEY), atomic_add(counts, key, size, "relaxed", scope)
