"""How much memory a run needs, and the refusal of one that does not fit.

A refusal is a NoRoom, and never a run that ends early. So no limit on memory changes what a run finds.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gpusync.checker.run.passes.workspace import FIRST_POOLS_BYTES, Workspace, copy_bytes, shadow_bytes
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.memory import Allocation, Bytes
from gpusync.runtime.errands import is_on_spare_core
from gpusync.runtime.pages import untouched
from gpusync.runtime.room import (
    LITTLE,
    MARGIN,
    address_budget,
    address_limit,
    budget_after_collection,
    memory_budget,
    memory_left,
    require_room,
)

STEP_BYTES = 1 << 17
"""The most new memory that one step is assumed to touch, as when each round of a loop is on a new page."""
FEWEST_STEPS = 1 << 10
_claims: dict[int, int] = {}
"""For each pass that is under way, on any thread, the most memory that it is expected to touch."""


class MemoryNeeds:
    """Tracks the memory that one pass needs. `regions` and `shadows` are by the index of each allocation."""

    def __init__(
        self, layout: Layout, workspace: Workspace, regions: Mapping[int, Any], shadows: Mapping[int, Bytes]
    ) -> None:
        self._layout, self._workspace, self._regions, self._shadows = layout, workspace, regions, shadows
        self._mapped = 0

    def __del__(self) -> None:
        _claims.pop(id(self), None)

    def add(self, indices: Iterable[int]) -> None:
        """Refuse allocations whose shadows cannot be mapped, or that are written and cannot be copied."""
        mapped = sum(_mapped_bytes(self._layout.allocations[index]) for index in indices)
        self._claim(mapped)
        if is_on_spare_core():
            self._require_spare_room()
        if mapped > LITTLE:
            require_room(addresses=mapped)
            self.require_more(0, 0)

    def drop(self, index: int) -> None:
        self._claim(-_mapped_bytes(self._layout.allocations[index]))

    def _claim(self, more: int) -> None:
        self._mapped += more
        _claims[id(self)] = self._mapped + self._layout.pool_bytes

    def _require_spare_room(self) -> None:
        """A pass that runs early on a spare core must leave room for the other passes, and for one more."""
        own = _claims[id(self)]
        if own > LITTLE and (wanted := own + sum(_claims.copy().values())) > memory_left():
            raise memory_budget().refusal(wanted)
        if address_limit() and (wanted := 2 * (own + FIRST_POOLS_BYTES)) > (budget := address_budget()).left:
            raise budget.refusal(wanted)

    def is_roomy(self) -> bool:
        """Whether there is memory for the whole of each shadow and copy."""
        return self._mapped <= LITTLE or self._mapped < memory_left()

    def safe_steps(self, wanted: int) -> int:
        """How many steps may be taken before the next look at how much memory is left."""
        return wanted if self.is_roomy() else min(wanted, max(FEWEST_STEPS, memory_left() // STEP_BYTES))

    def require_more(self, finished: int, blocks: int) -> None:
        """Raise NoRoom if memory has run out.

        `finished` of the `blocks` have ended, which gives an estimate.
        """
        pools = self._workspace.pool_bytes
        self._layout.pool_bytes = max(self._layout.pool_bytes, pools)
        to_come = pools * (blocks - finished) // finished if finished else pools
        if pools > LITTLE and is_on_spare_core() and memory_left() < MARGIN * len(_claims):
            raise memory_budget().refusal(to_come)
        if self._workspace.lacks_addresses:
            raise address_budget().refusal((pools + to_come) * 3 // 2 - pools)
        if self._mapped + pools <= LITTLE or memory_left() > self._mapped:
            return
        # The first step that writes an allocation copies all of it.
        copies = [
            each for index, each in self._written() if index not in self._regions or self._regions[index].copy
        ]
        next_copy = max(map(copy_bytes, copies), default=0)
        if memory_left() < next_copy and (budget := budget_after_collection(memory_budget)).left < next_copy:
            unused = (each for index, each in self._written() if not self._was_accessed(index))
            used = (self._shadows[index] for index in self._regions if self._was_accessed(index))
            to_come += sum(map(shadow_bytes, unused)) + sum(map(copy_bytes, copies))
            raise budget.refusal(to_come + sum(untouched(each.ctypes.data, len(each)) for each in used))

    def _written(self) -> list[tuple[int, Allocation]]:
        return [(index, self._layout.allocations[index]) for index in self._layout.written.copy()]

    def _was_accessed(self, index: int) -> bool:
        """Whether the pass has begun to fill an allocation's shadow."""
        return (
            index in self._regions
            and self._regions[index].was_accessed
            and self._regions[index].records_reads
        )


def _mapped_bytes(allocation: Allocation) -> int:
    return shadow_bytes(allocation) + copy_bytes(allocation)
