"""What a target means to the checker: how wide its warps are, how they move, and how many blocks fit."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from gpusync.ir.program import Traits, align
from gpusync.runtime.device import Geometry
from gpusync.targets.cpu.features import FEATURES
from gpusync.targets.lookup import target_named
from gpusync.targets.target import Capacity, Limits

_TARGETS_OWN = {"lockstep", "cluster", "atomic.pair", "atomic.pair_swap"}
"""The features that cannot be built from others, and so are checked only where the target has them."""


@dataclass(frozen=True)
class Rules:
    name: str
    traits: Traits
    """The traits to compile with. Every lane operation is a primitive, and indices are checked."""
    limits: Limits
    capacity: Capacity
    is_strict: bool = False
    """Whether only the ISA counts, and none of the conventions that NVIDIA's own code relies on."""

    @property
    def lanes(self) -> int:
        return self.traits.lanes

    @property
    def lockstep(self) -> bool:
        return "lockstep" in self.traits.features

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int:
        """The occupancy of blocks that have so many threads, and so much shared memory in all."""
        capacity = self.capacity
        taken = align(shared_bytes + capacity.reserved_shared_bytes, capacity.shared_granule)
        by_memory = capacity.shared_bytes // max(1, taken)
        return min(capacity.blocks, capacity.threads // align(threads, self.lanes), by_memory)

    def shared_bytes_each(self, blocks: int) -> int:
        """The most shared memory that each of so many blocks on one multiprocessor can have."""
        share, granule = self.capacity.shared_bytes // blocks, self.capacity.shared_granule
        return share // granule * granule - self.capacity.reserved_shared_bytes

    def resident_blocks(self, geometry: Geometry, static_shared_bytes: int) -> int:
        """The most that can run at once. A cooperative launch has all of them, or is refused."""
        if geometry.cooperative:
            return geometry.blocks
        each = self.blocks_per_multiprocessor(geometry.threads, static_shared_bytes + geometry.shared_bytes)
        return self.capacity.multiprocessors * max(1, each)


@functools.cache
def rules_for(name: str, is_strict: bool = False) -> Rules:
    target = target_named(name)
    # With the CPU's own traits, a launch that is checked and then run goes through the front end only once.
    features = FEATURES - _TARGETS_OWN | target.traits.features & _TARGETS_OWN
    traits = Traits(target.traits.lanes, features, checks=True)
    return Rules(target.name, traits, target.limits, target.chip.capacity, is_strict)
