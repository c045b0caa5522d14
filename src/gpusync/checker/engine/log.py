"""Write down events, for a replay."""

from __future__ import annotations

from gpusync.checker.engine.codes import CLUSTER_SHIFT, SHARED_AT, SHARED_TAG, EventKind
from gpusync.checker.engine.state import Thread, Warp
from gpusync.checker.engine.tables import Event, Site
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest


@function
def unique_address(thread: Thread, address: U64) -> U64:
    """One that tells the shared memory of one cluster from another's."""
    if (address - SHARED_AT) >> CLUSTER_SHIFT:
        return address
    cluster = u64(thread.number >> thread.machine.shifts[Scope.CLUSTER])
    return SHARED_TAG | cluster << CLUSTER_SHIFT | address - SHARED_AT


@function(inline=False)
def log_event(thread: Thread, site: Site, kind: U32) -> Event:
    """The caller fills in the rest. Once the log is full, that goes to a spare event after its end."""
    machine = thread.machine
    event = machine.log[machine.logged]
    event.kind, event.site, event.thread = kind, site.index, thread.number
    event.source = event.newest = -1
    if machine.logged < machine.log_room:
        machine.last_event = machine.logged
        machine.logged += 1
    else:
        machine.last_event = -1
        machine.truncated = True
    return event


@function
def log_access(thread: Thread, site: Site, kind: U32, value: U64) -> Event:
    event = log_event(thread, site, kind)
    event.accessed = unique_address(thread, thread.accessed)
    event.value = value
    return event


@function(inline=False)
def log_if_watched(thread: Thread, site: Site, kind: U32, value: U64) -> None:
    machine = thread.machine
    address = unique_address(thread, thread.accessed)
    is_watched = machine.watches_all
    for index in range(machine.watched_count):
        is_watched |= machine.watched[index] - address < site.size
    if is_watched:
        log_access(thread, site, kind, value)
    else:
        machine.last_event = -1


@function
def log_meeting(thread: Thread, lanes: U64) -> None:
    if thread.machine.log:
        log_event(thread, thread.machine.sites[thread.site], EventKind.MEET).lanes = lanes


@function(inline=False)
def log_lanes(warp: Warp, lanes: U64, site: Site, kind: U32, meeting: U32) -> None:
    """An ARRIVE or a PASS for each of the lanes."""
    while lanes and warp.threads.machine.log:
        log_event(warp.threads[lowest(lanes)], site, kind).meeting = meeting
        lanes &= lanes - 1
