"""The parts of a vector clock. Each is a child of its root, so every join and release carries them all."""

from __future__ import annotations

from enum import IntEnum

from gpusync.checker.engine.order.tries import child, with_child
from gpusync.checker.engine.state.world import World
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import I64, U32

GLOBAL, SHARED = 0, 1
"""What precedes an ordinary access to each space. Unless some fence names a space, GLOBAL serves for both."""
PAST, DUE = 2, 3
"""The parts that hold seq_cst fences. See fences.py."""
FENCED_GLOBAL, FENCED_SHARED = 4, 5
"""What has also passed a `fence.proxy.async`, and so precedes an access through the async proxy."""
VIEWS = 6
"""The children of this part are the `View`s."""
TENSOR, MAPS, COARSE = 8, 9, 10
"""These are not parts. They are a site's `space` for tensor memory, tensor maps and `Grain.COARSE`."""


class View(IntEnum):
    """Knowledge that orders only a few kinds of access."""

    PEERS = 0
    """A clock of the arrivals of other blocks whose scope, or whose wait's scope, was too narrow."""
    LANDED = 1
    """Likewise, a clock of the asynchronous operations that other blocks completed on an mbarrier."""
    LOADS = 2
    """What warpgroups did before the `wgmma.fence` of a group that has been waited for."""
    TENSOR = 3
    """What has passed a `tcgen05.fence::before_thread_sync` or a `tcgen05.commit`."""
    MAPS_RELEASED = 4
    """A release clock of what has passed a release fence to the tensor-map proxy."""
    MAPS_ACQUIRED = 5
    """For each tensor map and block, what had been released when that block acquired the map."""
    RELAXED = 6
    """A clock of the relaxed arrivals at the cluster's barriers."""
    INITIALISED = 7
    """What threads did before a `fence.mbarrier_init`, which orders only their `mbarrier.init`s."""


@function
def view(world: World, clock: U32, which: I64) -> U32:
    return child(world, child(world, clock, VIEWS), which)


@function
def view_of(world: World, which: I64, trie: U32) -> U32:
    """A clock that holds nothing but this view."""
    return with_child(world, 0, VIEWS, with_child(world, 0, which, trie))
