"""Count keys in a hash table with open addressing. Lanes that hold the same key insert it once."""

import numpy as np

import gpusync as gs

THREADS = 256
EMPTY = -1
"""Marks a free slot, so it cannot be a key."""


@gs.record
class Table:
    keys: gs.Array
    counts: gs.Array

    def add(self, key, count):
        """Returns False if the table is full."""
        slot = gs.int64(gs.uint64(key) * 0x9E3779B97F4A7C15 >> 32) % len(self.keys)
        for _ in range(len(self.keys)):
            # A slot publishes only its key, and its count starts at zero, so nothing needs ordering.
            owner = gs.atomic_cas(self.keys, slot, EMPTY, key, "relaxed", "device")
            if owner == EMPTY or owner == key:
                gs.atomic_add(self.counts, slot, count, "relaxed", "device")
                return True
            slot = slot + 1 if slot + 1 < len(self.keys) else 0
        return False


@gs.kernel
def insert(table, keys, refused):
    if gs.global_id() >= len(keys):
        return
    key = keys[gs.global_id()]
    same = gs.match_any(key)
    if not same & gs.lanes_below() and (key == EMPTY or not table.add(key, gs.popcount(same))):
        gs.atomic_add(refused, 0, gs.popcount(same), "relaxed", "device")


def empty_table(slots, device):
    return Table(gs.to_device(np.full(slots, EMPTY, np.int64), device), gs.zeros(slots, gs.int32, device))


def count_keys(keys, slots, device):
    """How often each int64 key occurs."""
    table, refused = empty_table(slots, device), gs.zeros(1, gs.int32, device)
    insert[len(keys) // THREADS + 1, THREADS](table, gs.to_device(keys, device), refused)
    if refused[0]:
        raise ValueError(f"{refused[0]} keys were {EMPTY} or did not fit in {slots} slots")
    pairs = zip(table.keys.numpy().tolist(), table.counts.numpy().tolist(), strict=True)
    return {key: count for key, count in pairs if key != EMPTY}


def main():
    device = gs.devices()[0]
    keys = np.random.default_rng(0).zipf(1.3, size=200_000)
    counts = count_keys(keys, 1 << 16, device)
    assert counts == dict(zip(*np.unique(keys, return_counts=True), strict=True))
    print(f"{len(counts):,} distinct keys among {len(keys):,}, on {device}")


if __name__ == "__main__":
    main()
