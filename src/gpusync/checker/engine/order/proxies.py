"""Proxy fences, and those of `tcgen05` (PTX ISA 9.7.13.4 and 9.7.16.6).

A fence may stand anywhere on the path from one access to the other (ISA 8.9.5). So it copies what its thread
knows into another part of the clock, which later synchronization carries on.
"""

from __future__ import annotations

from gpusync.checker.engine.order.agents import operations_of, progress
from gpusync.checker.engine.order.clocks import MAP_KEY_BITS, learn, map_key, shared_part, snapshot
from gpusync.checker.engine.order.releases import give, group_of, levels_within, take
from gpusync.checker.engine.order.tries import child, join, join_at, lookup, with_child, with_floor
from gpusync.checker.engine.order.views import FENCED_GLOBAL, FENCED_SHARED, GLOBAL, View, view, view_of
from gpusync.checker.engine.state.codes import Area, EventKind, Queue, Role
from gpusync.checker.engine.state.log import log_step
from gpusync.checker.engine.state.world import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32
from gpusync.ir.layout import U8, U32, U64
from gpusync.ir.types import Scope

MAP_HALF = 64
"""Half the bytes of a tensor map, which is also its alignment."""
_ANY_LEVEL = (2 << Scope.SYSTEM) - (1 << Scope.BLOCK)


@function(inline=False)
def proxy_fence(thread: Thread, index: U32, address: U64) -> None:
    world, site = thread.world, thread.grid.sites[index]
    if not log_step(thread, site, EventKind.PROXY_FENCE, address):
        return
    if site.role == Role.TENSOR_BEFORE:
        issued = operations_of(thread).closed[Queue.TENSOR_CORE]
        published = publish(thread, progress(world, thread.number, Queue.TENSOR_ISSUES, issued))
        learn(thread, published)
        thread.fenced = give(thread, thread.fenced, published, thread.grid.levels)
    elif site.role == Role.TENSOR_AFTER:
        take(thread, thread.pending, Area.TENSOR, thread.grid.levels)
        thread.tensor_known = join(world, thread.tensor_known, view(world, thread.clock, View.TENSOR))
    elif site.role == Role.MBARRIER_INIT:
        own = join_at(world, 0, thread.number, world.number_bits, with_floor(world, thread.block.tick))
        thread.block.tick += 1
        levels = levels_within(thread.grid.levels, Scope.CLUSTER)
        thread.fenced = give(thread, thread.fenced, view_of(world, View.INITIALISED, own), levels)
    elif site.role == Role.MAP_RELEASE:
        known, levels = child(world, snapshot(thread), GLOBAL), levels_within(_ANY_LEVEL, site.scope)
        learn(thread, view_of(world, View.MAPS_RELEASED, give(thread, 0, known, levels)))
    elif site.role == Role.MAP_ACQUIRE:
        released = _released_within(thread, site.scope)
        maps = join_at(world, 0, map_key(thread, address), MAP_KEY_BITS, released)
        maps = join_at(world, maps, map_key(thread, address + MAP_HALF), MAP_KEY_BITS, released)
        learn(thread, view_of(world, View.MAPS_ACQUIRED, maps))
    else:
        learn(thread, _fenced(thread, snapshot(thread), site.area))
        landed = _fenced(thread, view(world, thread.clock, View.LANDED), site.area)
        learn(thread, view_of(world, View.LANDED, landed))


@function
def _released_within(thread: Thread, scope: U8) -> U32:
    """Give what the tensor-map release fences have released, if they pair with an acquire of this scope."""
    world, released = thread.world, u32(0)
    levels = view(world, thread.clock, View.MAPS_RELEASED)
    for level in range(Scope.BLOCK, i64(scope) + 1):
        group, bits = group_of(thread, level)
        released = join(world, released, lookup(world, child(world, levels, level), group, bits))
    return released


@function
def publish(thread: Thread, operations: U32) -> U32:
    """A clock that puts these `tcgen05` operations, and all that the thread knows of, before later ones."""
    world = thread.world
    known = join(world, child(world, thread.clock, shared_part(thread)), thread.tensor_known)
    known = join(world, known, view(world, thread.clock, View.TENSOR))
    return view_of(world, View.TENSOR, join(world, known, operations))


@function(inline=False)
def _fenced(thread: Thread, clock: U32, area: U8) -> U32:
    """What a `fence.proxy.async` on this area adds to the clock."""
    world, fenced = thread.world, u32(0)
    if area != Area.SHARED:
        fenced = with_child(world, fenced, FENCED_GLOBAL, child(world, clock, GLOBAL))
    if area != Area.GLOBAL:
        fenced = with_child(world, fenced, FENCED_SHARED, child(world, clock, shared_part(thread)))
    return fenced
