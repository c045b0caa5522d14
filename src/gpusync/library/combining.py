"""Updates of an array by key, which are combined before they reach global memory.

An update goes through three stages, each of which combines what it can. A thread sums consecutive updates of
one key in registers. A warp merges neighbouring lanes that have the same key, as is common with sorted keys.
The block keeps totals in shared memory: every key's if the array fits there, and otherwise those of the keys
that come first.

Atomics on one word are serialized, even in shared memory. So a table with room to spare gives each lane its
own copy of the totals, and a hashed table first offers a key a slot that only one lane of each warp uses.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpusync.frontends.python.definitions import Const, function, record
from gpusync.frontends.python.intrinsics import dtype_of, i32, static_assert, u8, u32
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_load,
    atomic_max,
    atomic_min,
    ballot,
    is_shared,
    lane_id,
    lane_mask,
    leading_zeros,
    local_array,
    num_lanes,
    popcount,
    shared_array,
    static_range,
    sync_threads,
    trailing_zeros,
)
from gpusync.frontends.python.primitives.memory import require_index
from gpusync.frontends.python.primitives.private import is_reserved, reserving
from gpusync.ir.types import Scope
from gpusync.library.block_tables import (
    NO_KEY,
    block_multiplier,
    live_threads,
    require_keys_fit,
    slot_for,
    takes,
)
from gpusync.library.position import flat_num_threads, whole_warp
from gpusync.library.shuffles import shuffle_down, shuffle_up
from gpusync.library.words import to_word

OPS = "add", "min", "max"
SCRATCH_BYTES = 32 << 10
LEAST_BYTES = 4 << 10
WORDS_PER_THREAD = 8
"""A block clears and reads its whole table, so a small block uses only part of the room."""
LANE_SHARE = 4
"""One in this many of a hashed table's slots is set aside for a single lane number."""
MOST_SLOTS = 1 << 16
MERGED_SHARE = 4
"""A warp merges its updates if at least one lane in this many has the same key as the lane before it."""


@function
def combining(array: Any, op: str = "add", scope: Scope | str = "device", scratch: Any = None) -> Any:
    """A manager whose `update(key, value)` adds to `array[key]`, or keeps the "min" or "max" there.

    Like `sync_threads`, the `with` must be reached by every thread that has not exited. The block has made
    all its updates, as relaxed atomics of this scope, when its threads leave it. `scratch` is a shared array
    to use in place of 32 KiB of the manager's own.
    """
    static_assert(op in OPS, f"{op!r} is not an operation to combine by", f"use one of {OPS!r}")
    require_keys_fit(array)
    dtype = np.dtype(np.float32) if array.dtype.itemsize < 4 else array.dtype
    if scratch is None:
        memory = shared_array(SCRATCH_BYTES // dtype.itemsize, dtype)
    else:
        static_assert(is_shared(scratch), "the scratch array must be in shared memory")
        memory = scratch.reshape(-1).view(u8)
        memory = memory[: len(memory) // dtype.itemsize * dtype.itemsize].view(dtype)
        assert len(memory) * dtype.itemsize >= LEAST_BYTES, "the scratch array must have 4 KiB at least"

    keys, room = i32(min(len(array), len(memory) + 1)), i32(len(memory))
    wanted = min(room, max(i32(WORDS_PER_THREAD * flat_num_threads()), LEAST_BYTES // dtype.itemsize))
    is_dense, lane_bits = keys <= room, trailing_zeros(num_lanes())
    # How often a dense table can be doubled within `wanted`. The leading zeros may give one too few.
    copy_bits = i32(min(max(leading_zeros(keys) - leading_zeros(wanted) - 1, 0), lane_bits))
    copy_bits += i32(copy_bits < lane_bits and keys << copy_bits + 1 <= wanted)
    # A hashed table's slot also has a tag of 4 bytes. The slots come in whole rows, of one for each lane.
    hashed = min(wanted * dtype.itemsize // (dtype.itemsize + 4), MOST_SLOTS) // num_lanes() * num_lanes()
    slots = i32(keys << copy_bits if is_dense else hashed)
    tags = memory[0 if is_dense else slots :].view(u32)
    run = local_array(1, u32), local_array(1, dtype)
    return _Combiner(array, op, scope, memory, tags, slots, is_dense, copy_bits, block_multiplier(), *run)


@record
class _Combiner:
    array: Any
    op: Const[str]
    scope: Const[Any]
    totals: Any
    tags: Any
    """In a hashed table, the key of each total."""
    slots: Any
    """How many of `totals` are in use."""
    is_dense: Any
    """Whether every key has its totals in the table, which otherwise is hashed."""
    copy_bits: Any
    """A dense table has `2**copy_bits` totals for each key, side by side."""
    multiplier: Any
    run_key: Any
    """With `run_total`, the key of this thread's latest updates and their total. Each is a local array."""
    run_total: Any

    def __enter__(self) -> Any:
        self.run_key[0], self.run_total[0] = NO_KEY, self._identity()
        place, threads = live_threads(self.array)
        for slot in range(place, self.slots, threads):
            self.totals[slot] = self._identity()
            if not self.is_dense:
                self.tags[slot] = NO_KEY
        sync_threads()
        return reserving(
            self.totals, self, "an enclosing `combining` is using this scratch; give each a slice"
        )

    def update(self, key: Any, value: Any) -> None:
        """Any threads may call this, any number of times."""
        static_assert(
            is_reserved(self.totals), "`update` must be called inside the `with` of its `combining`"
        )
        require_index(self.array, key)
        static_assert(
            dtype_of(value).kind in "iub" or self.totals.dtype.kind == "f",
            f"the array holds {self.array.dtype}, and this value is a float",
        )
        own_key, own = u32(key), self.totals.dtype.type(value)
        last_key, last = self.run_key[0], self.run_total[0]
        continues = own_key == last_key
        self.run_key[0], self.run_total[0] = own_key, self._combined(last, own) if continues else own
        self._pass_to_warp(u32(NO_KEY) if continues else last_key, last)

    def __exit__(self, *_: object) -> None:
        self._pass_to_warp(self.run_key[0], self.run_total[0])
        place, threads = live_threads()
        if self.is_dense:
            copies = i32(1) << self.copy_bits
            for key in range(place, self.slots >> self.copy_bits, threads):
                total = self._identity()
                for copy in range(key, key + copies):  # Neighbouring keys start in different banks.
                    total = self._combined(total, self.totals[key * copies + (copy & copies - 1)])
                if to_word(total) != to_word(self._identity()):
                    self._apply(self.array, key, total, self.scope)
        else:
            for slot in range(place, self.slots, threads):
                if self.tags[slot] != NO_KEY:
                    self._apply(self.array, self.tags[slot], self.totals[slot], self.scope)
        sync_threads()

    def _pass_to_warp(self, key: Any, total: Any) -> None:
        """Of neighbouring lanes with one key, the first passes on their total. NO_KEY is no update."""
        has_own_copy = self.is_dense and i32(1) << self.copy_bits == num_lanes()
        if not has_own_copy and lane_mask() == whole_warp():
            follows = shuffle_up(key, 1) == key and lane_id() != 0 and key != NO_KEY
            followers = ballot(follows)
            if popcount(followers) * MERGED_SHARE >= num_lanes():
                own_followers = trailing_zeros(~(followers >> 1 >> lane_id()))
                for power in static_range(trailing_zeros(num_lanes())):
                    later = shuffle_down(total, 1 << power)
                    if 1 << power <= own_followers:
                        total = self._combined(total, later)
                key = u32(NO_KEY) if follows else key
        if key != NO_KEY:
            self._pass_to_block(key, total)

    def _pass_to_block(self, key: Any, total: Any) -> None:
        """A hashed table tries this lane's own slot, then one that all lanes share, and then the array."""
        lane, is_kept = u32(lane_id()), True
        if self.is_dense:
            slot = key << self.copy_bits | lane & (u32(1) << self.copy_bits) - 1
        else:
            rows = u32(self.slots) // (LANE_SHARE * num_lanes())
            slot = slot_for(key, self.multiplier, rows) * num_lanes() + lane
            if not takes(self.tags, slot, key):
                first = rows * num_lanes()
                slot = first + slot_for(key, self.multiplier * self.multiplier, u32(self.slots) - first)
                is_kept = takes(self.tags, slot, key)
        if not is_kept:
            self._apply(self.array, key, total, self.scope)
        elif self.op == "add" or self._changes(atomic_load(self.totals, slot, "relaxed", "block"), total):
            self._apply(self.totals, slot, total, "block")

    def _changes(self, old: Any, value: Any) -> Any:
        return to_word(self._combined(old, value)) != to_word(old)

    def _identity(self) -> Any:
        dtype = self.totals.dtype
        if dtype.kind == "f":
            return dtype.type(-0.0 if self.op == "add" else np.nan)
        return dtype.type(
            0 if self.op == "add" else np.iinfo(dtype).max if self.op == "min" else np.iinfo(dtype).min
        )

    def _combined(self, one: Any, other: Any) -> Any:
        return one + other if self.op == "add" else (np.fmin if self.op == "min" else np.fmax)(one, other)

    def _apply(self, array: Any, index: Any, value: Any, scope: Any) -> None:
        (atomic_add, atomic_min, atomic_max)[OPS.index(self.op)](array, index, value, "relaxed", scope)
