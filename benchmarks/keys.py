"""The keys and values of the benchmarks of contended updates, which every contender draws alike."""

from typing import Any

import numpy as np

UNIFORM, ZIPF, SORTED, FEW_OF_MANY, BELL, RUNS = range(6)
_EXACT_IN_BFLOAT16 = 64


def keys_of(distribution: int, bins: int, size: int) -> Any:
    draw = np.random.default_rng(0)
    keys: Any
    if distribution == ZIPF:
        keys = draw.permutation(bins)[draw.zipf(1.2, size) % bins]
    elif distribution == FEW_OF_MANY:
        keys = draw.integers(bins, size=24)[draw.integers(24, size=size)]
    elif distribution == BELL:
        keys = draw.normal(bins / 2, bins / 400, size)
    elif distribution == RUNS:
        keys = np.repeat(draw.integers(bins, size=size // 4), draw.integers(1, 17, size // 4))[:size]
    else:
        keys = draw.integers(bins, size=size, dtype=np.int32)
    return (np.sort(keys) if distribution == SORTED else keys).astype(np.int32)


def values_of(size: int) -> Any:
    """Their float32 sums are exact in any order."""
    return np.random.default_rng(1).integers(1, 3, size, np.uint8).astype(np.float32)


def checked_values(keys: Any, is_narrow: bool) -> Any:
    """The values with which a result is checked. bfloat16 counts only to 256, so most are then zero."""
    values = values_of(len(keys))
    if is_narrow:
        values[np.arange(len(keys)) % (np.bincount(keys).max() // _EXACT_IN_BFLOAT16 + 1) != 0] = 0
    return values


def are_claims(keys: Any, places: Any, counts: Any) -> bool:
    """Whether each bucket's places go from 0 up with no gap and no repeat, and `counts` says how far."""
    sizes = np.bincount(keys, minlength=len(counts))
    if not np.array_equal(sizes, counts) or (places < 0).any() or (places >= sizes[keys]).any():
        return False
    return bool(np.bincount((sizes.cumsum() - sizes)[keys] + places, minlength=len(keys)).all())
