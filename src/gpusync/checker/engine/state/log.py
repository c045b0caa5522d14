"""Write down the events of a replay."""

from __future__ import annotations

from gpusync.checker.engine.state.codes import CLUSTER_SHIFT, LANE_BITS, SHARED_AT, SHARED_TAG, EventKind
from gpusync.checker.engine.state.tables import LogEntry, Site
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64, Bool
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest


@function
def site_at(thread: Thread) -> Site:
    """The site at which the thread has stopped."""
    return thread.grid.sites[thread.site]


@function
def unique_address(thread: Thread, address: U64) -> U64:
    """Give an address that tells one cluster's shared memory from another's.

    Other addresses stay the same.
    """
    if (address - SHARED_AT) >> CLUSTER_SHIFT:
        return address
    shift = thread.grid.shifts[Scope.CLUSTER]
    cluster = u64(thread.number >> shift << shift - LANE_BITS)
    return SHARED_TAG | cluster << CLUSTER_SHIFT | address - SHARED_AT


@function(inline=False)
def log_entry(world: World, thread: U32, site: U32, kind: U32) -> LogEntry:
    """Add an entry to the log, for the caller to complete. A full log gives a spare entry after its end."""
    log = world.log
    entry = log.entries[log.length]
    entry.kind, entry.site, entry.thread = kind, site, thread
    entry.source = entry.newest = -1
    if log.length < log.room:
        log.last_event = log.length
        log.length += 1
    else:
        log.last_event = -1
        log.truncated = True
    return entry


@function
def log_event(thread: Thread, site: Site, kind: U32) -> None:
    if thread.world.log.entries:
        log_entry(thread.world, thread.number, site.index, kind)


@function
def log_step(thread: Thread, site: Site, kind: U32, value: U64) -> Bool:
    """Note an instruction at which the thread does not pause. Give False if the thread has stopped."""
    if thread.is_stopped:
        return False
    site.reached = True
    if thread.world.log.entries:
        log_entry(thread.world, thread.number, site.index, kind).value = value
    return True


@function
def log_access(thread: Thread, site: Site, kind: U32, value: U64) -> LogEntry:
    entry = log_entry(thread.world, thread.number, site.index, kind)
    entry.accessed = unique_address(thread, thread.accessed)
    entry.value, entry.size = value, site.size
    return entry


@function(inline=False)
def log_if_watched(thread: Thread, site: Site, kind: U32, value: U64) -> None:
    log = thread.world.log
    address = unique_address(thread, thread.accessed)
    is_watched = log.watches_all or site.is_mbarrier
    for index in range(log.watched_count):
        is_watched |= log.watched[index] - address < site.size
    if is_watched:
        log_access(thread, site, kind, value)
    else:
        log.last_event = -1


@function
def log_collective(thread: Thread, lanes: U64) -> None:
    if thread.world.log.entries:
        log_entry(thread.world, thread.number, site_at(thread).index, EventKind.COLLECTIVE).lanes = lanes


@function(inline=False)
def log_lanes(warp: Warp, lanes: U64, site: Site, kind: U32, collective: U32, value: U64 = 0) -> None:
    """Log an ARRIVE or a PASS for each of the lanes."""
    world = warp.threads.world
    while lanes and world.log.entries:
        entry = log_entry(world, warp.threads[lowest(lanes)].number, site.index, kind)
        entry.collective, entry.value = collective, value
        lanes &= lanes - 1
