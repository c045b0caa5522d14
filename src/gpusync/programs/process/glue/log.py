"""Append to the log of events, and leave out what would tell the server nothing new.

Threads append under one lock, so the log is in the order of their appends. The server takes no lock.
"""

from __future__ import annotations

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, u64
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_cas,
    atomic_exchange,
    atomic_load,
    atomic_store,
    local_array,
)
from gpusync.ir.layout import U64, Ptr
from gpusync.programs.process.glue.requests import ask_with
from gpusync.programs.process.glue.stacks import walked
from gpusync.programs.process.glue.state import (
    RECENT_SLOTS,
    RELEASE_SLOTS,
    SITE_SLOTS,
    Thread,
    mixed,
    private,
    shared,
)
from gpusync.programs.process.protocol import ADDRESS_BITS, FRAME, FRAMES, LOG_RECORDS, HostEventKind, Special
from gpusync.runtime.cpu.system import c_call

GRANULE_BITS = 8
"""Accesses are also remembered by where they fall, in granules of so many address bits."""
READING_KINDS = 1 << HostEventKind.ACQUIRE | 1 << HostEventKind.RELAXED_READ


@function
def _lap(position: U64) -> U64:
    return position // LOG_RECORDS << ADDRESS_BITS


@function(inline=False)
def append(me: Thread, thread: U64, kind: U64, pc: U64, start: U64, end: U64) -> U64:
    """Log an event of the thread with that number, and return its position."""
    log, lock, was_inside = shared(), private().log_lock, me.is_inside
    if not private().is_served:
        return u64(0)
    me.is_inside = True
    while True:
        while atomic_exchange(lock, 0, 1):
            c_call("sched_yield", None)
        position = log.head[0]
        if position - atomic_load(log.freed, 0) < LOG_RECORDS:
            break
        atomic_store(lock, 0, 0, "release")
        ask_with(me, Special.LOG_FULL, 0)
    record = log.records[position % LOG_RECORDS]
    record.thread, record.kind, record.pc = thread, kind, pc
    record.start[0], record.end[0] = _lap(position) + start, _lap(position) + end
    atomic_store(log.head, 0, position + 1, "release")
    atomic_store(lock, 0, 0, "release")
    me.is_inside = was_inside
    return position


@function
def log_event(me: Thread, kind: U64, address: U64) -> None:
    """Log an event that the thread's accesses must not be merged across."""
    me.open_from, me.repeated_kinds = append(me, me.number, kind, 0, address, address), 0


@function(inline=False)
def synchronize(me: Thread, kind: U64, address: U64) -> None:
    """Log a release or a relaxed write before it takes effect, or an acquire or a relaxed read after.

    An event is skipped if the thread has only synchronized on this one object since it last logged this kind
    of event. A repeated write then adds nothing to the object, and a repeated read learns nothing unless some
    write has been logged since.
    """
    if not shared().is_threaded or me.is_inside:
        return
    releases, slot, bit = private().releases, mixed(0, address) % RELEASE_SLOTS, u64(1) << kind
    repeated = me.repeated_kinds if address == me.repeated_address else u64(0)
    if bit & READING_KINDS:
        seen, me.releases_seen = me.releases_seen, atomic_load(releases, slot)
        if seen != me.releases_seen:
            repeated &= ~u64(READING_KINDS)
    if not repeated & bit:
        log_event(me, kind, address)
        if not bit & READING_KINDS:
            # The count follows the record, so a reader that has seen the count logs after the record.
            atomic_add(releases, slot, 1)
    me.repeated_address, me.repeated_kinds = address, repeated | bit


@function
def log_access(me: Thread, kind: U64, pc: U64, start: U64, end: U64) -> None:
    """Merge the access into the instruction's last record, or into one that it made nearby, or append it.

    The nearby records serve a loop that walks down the columns of a matrix.
    """
    recent, site = private().recent, mixed(me.number << 32 | kind << 31, pc)
    here = (site + 1 + (start >> GRANULE_BITS)) % RECENT_SLOTS
    position = recent[site % RECENT_SLOTS]
    if not _merged(me, position, kind, pc, start, end):
        position = recent[here]
        if not _merged(me, position, kind, pc, start, end):
            position = recent[(here - 1) % RECENT_SLOTS]
            if not _merged(me, position, kind, pc, start, end):
                if not private().sites[pc // 4 % SITE_SLOTS]:  # A call takes more than four bytes.
                    _log_callers(me, pc)
                position, me.repeated_kinds = append(me, me.number, kind, pc, start, end), 0
        recent[site % RECENT_SLOTS] = position
    recent[here] = position


@function
def _merged(me: Thread, position: U64, kind: U64, pc: U64, start: U64, end: U64) -> bool:
    """Whether the server is sure to find the access in the record at `position`, which may grow for it."""
    log, lap = shared(), _lap(position)
    record = log.records[position % LOG_RECORDS]
    if position < me.open_from or record.pc != pc or record.thread != me.number or record.kind != kind:
        return False
    low, high = atomic_load(record.start, 0), atomic_load(record.end, 0)
    if lap + start > high or lap + end < low or position < atomic_load(log.claimed, 0):
        return False
    if lap + start < low:
        atomic_cas(record.start, 0, low, lap + start)
    if lap + end > high:
        atomic_cas(record.end, 0, high, lap + end)
    # The server claims and then reads, while this thread extends and then checks. So one sees the other.
    return bool(position >= atomic_load(log.claimed, 0))


@function(inline=False)
def _log_callers(me: Thread, pc: U64) -> None:
    me.is_inside = True
    walk = walked(pc, Ptr[U64].at(address_of(local_array(FRAMES, np.uint64))))
    for depth in range(walk.depth):
        append(me, me.number, FRAME, pc, walk.frames[depth], walk.frames[depth] + depth)
    private().sites[pc // 4 % SITE_SLOTS] = 1
    me.is_inside = False
