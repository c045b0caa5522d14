"""Count the outcomes on the device, since there are far too many instances to copy to the host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import gpusync as gs
from gpusync.frontends.python.intrinsics import u32, u64
from gpusync.litmus.hardware.interpreter import Instance
from gpusync.litmus.hardware.kernels import Arena
from gpusync.litmus.hardware.script import GAVE_UP
from gpusync.litmus.syntax import LitmusError, Outcome

MAX_SLOTS = 4096


@gs.record
class Tables:
    """A hash table of outcomes for each block.

    After its slots come two more counts: the instances that did not finish, and those for which there was no
    room.
    """

    columns: Any
    """The columns that make up an outcome."""
    keys: Any
    outcomes: Any
    counts: Any

    def slot(self, instance: Instance) -> int:
        keys = self.keys[gs.block_id()]
        if _value(instance, GAVE_UP) != 0:
            return len(keys)
        key = u64(1)
        for term in range(len(self.columns)):
            key = (key ^ key >> 29 ^ u64(u32(_value(instance, self.columns[term])))) * u64(0x9E3779B97F4A7C15)
        key |= u64(1 if key == 0 else 0)
        for probe in range(len(keys)):
            slot = u32(key >> 40) + probe & len(keys) - 1
            found = gs.atomic_load(keys, slot, "relaxed", "block")
            if found == 0:
                found = gs.atomic_cas(keys, slot, 0, key, "relaxed", "block")
            if found == 0:
                for term in range(len(self.columns)):
                    self.outcomes[gs.block_id(), slot, term] = _value(instance, self.columns[term])
            if found == 0 or found == key:
                return slot
        return len(keys) + 1


@gs.function
def _value(instance: Instance, column: int) -> int:
    value: int = instance.cells[column, instance.index(column)]
    return value


@gs.kernel
def count_and_reset(arena: Arena, initial: Any, tables: Tables) -> None:
    totals = tables.counts[gs.block_id()]
    counts = gs.shared_array(MAX_SLOTS + 2, u32)
    for slot in range(gs.thread_id(), len(totals), gs.num_threads()):
        counts[slot] = 0
    gs.sync_threads()
    shift = gs.trailing_zeros(arena.instances)
    for number in range(gs.global_id(), len(arena.cells) << shift, gs.num_blocks() * gs.num_threads()):
        instance = arena.instance(number >> shift, number & arena.instances - 1, 0)
        gs.atomic_add(counts, tables.slot(instance), 1, "relaxed", "block")
        for column in range(len(initial)):
            instance.cells[column, instance.index(column)] = initial[column]
    gs.sync_threads()
    for slot in range(gs.thread_id(), len(totals), gs.num_threads()):
        totals[slot] += counts[slot]


class Tally:
    def __init__(
        self, device: gs.Device, columns: Sequence[int], initial: Sequence[int], expected: int
    ) -> None:
        """Makes room for well over `expected` different outcomes."""
        slots = min(MAX_SLOTS, max(32, 4 << expected.bit_length()))
        self._has_room_to_spare = slots > expected
        blocks, threads = (2 * device.multiprocessors, 512) if device.is_gpu else (1, 1)
        self._launch = count_and_reset.configure(blocks, threads, device=device)
        self._initial = gs.to_device(np.array(initial, np.int32), device)
        self._tables = Tables(
            gs.to_device(np.array(columns, np.int32), device),
            gs.zeros((blocks, slots), np.uint64, device),
            gs.zeros((blocks, slots, len(columns)), np.int32, device),
            gs.zeros((blocks, slots + 2), np.int64, device),
        )

    def add(self, arena: Arena) -> None:
        """Count the arena's instances, and make them ready to run again."""
        self._launch(arena, self._initial, self._tables)

    def totals(self) -> tuple[Counter[Outcome], int]:
        """How often each outcome has been counted, and how many instances did not finish."""
        tables = self._tables
        counts = tables.counts.numpy()
        # A full table that had room to spare holds forbidden outcomes, which must be reported.
        if counts[:, -1].any() and not self._has_room_to_spare:
            raise LitmusError(f"the test has more than {MAX_SLOTS} different outcomes on this device")
        used = np.nonzero(counts[:, :-2])
        _, first, kinds = np.unique(tables.keys.numpy()[used], return_index=True, return_inverse=True)
        outcomes = map(tuple, tables.outcomes.numpy()[used][first].tolist())
        sums = np.bincount(kinds, counts[used]).astype(np.int64).tolist()
        return Counter(dict(zip(outcomes, sums, strict=True))), int(counts[:, -2].sum())
