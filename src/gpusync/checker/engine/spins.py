"""Park a thread that keeps reading one value, until that value changes.

This is only a guess that it is waiting. Whether it will ever go on is for hangs.py to find out.
"""

from __future__ import annotations

from gpusync.checker.engine.chance import mix_in
from gpusync.checker.engine.codes import Area, SiteKind
from gpusync.checker.engine.log import unique_address
from gpusync.checker.engine.pools import carve, fill, free, new
from gpusync.checker.engine.queues import append, enqueue, move_all, take_first
from gpusync.checker.engine.regions import host_address, peek
from gpusync.checker.engine.state import POLLS, Location, Machine, Poll, Polls, Thread, Waiters
from gpusync.checker.engine.tables import Region, Site
from gpusync.checker.engine.warps import step_aside
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u64
from gpusync.ir.layout import U32, U64, Bool
from gpusync.ir.types import Scope

REPEATS = 2
"""A thread parks in place of the next read after so many of the same value."""
GRACE = 64
"""The polls that a thread gets when it is let go although nothing has changed."""
MOST_PARKINGS = 1 << 14
"""Beyond one for each thread. In disorder, a lock's waiters can cost a poll each for every turn."""


@function
def _poll_of(thread: Thread) -> Poll:
    """The record of the address being accessed, or null."""
    if thread.has_polled:
        for slot in range(POLLS):
            if thread.polls_made.slots[slot].accessed == thread.accessed:
                return thread.polls_made.slots[slot]
    return Poll.at(0)


@function
def stale_in_a_row(thread: Thread) -> U32:
    poll = _poll_of(thread)
    return poll.stale if poll else 0


@function
def note_poll(thread: Thread, site: Site, location: Location, value: U64, changed: Bool, stale: Bool) -> None:
    machine = thread.machine
    if machine.proving:
        thread.polled_in, thread.polled_site, thread.polled_value = machine.round, site.index, value
        thread.polled_address = unique_address(thread, thread.accessed)
    if changed:
        return
    poll = _poll_of(thread)
    if not poll:
        poll = _new_poll(thread)
    poll.repeats = 0 if stale else poll.repeats + 1 if poll.value == value else 1
    poll.stale = poll.stale + 1 if stale else 0
    poll.region, poll.location, poll.site, poll.value = site.region, location, site.index, value


@function(inline=False)
def _new_poll(thread: Thread) -> Poll:
    if not thread.polls_made:
        thread.polls_made = Polls.at(carve(thread.machine, thread.machine.heap, size_of(Polls)))
    polls = thread.polls_made
    if not thread.has_polled:
        fill(polls.address, 0, size_of(Polls))
        thread.has_polled = True
    polls.oldest = (polls.oldest + 1) % POLLS
    poll = polls.slots[polls.oldest]
    poll.accessed, poll.repeats, poll.stale = thread.accessed, 0, 0
    return poll


@function
def note_change(thread: Thread, region: Region, old: U64, value: U64) -> None:
    """The thread has changed the memory that it is accessing."""
    thread.has_polled &= region.area == Area.LOCAL
    if thread.machine.proving:
        _digest_change(thread, region.area == Area.LOCAL, old, value)


@function(inline=False)
def _digest_change(thread: Thread, is_local: Bool, old: U64, value: U64) -> None:
    machine = thread.machine
    place = mix_in(unique_address(thread, thread.accessed), u64(thread.number) if is_local else u64(0))
    machine.memory_digest += mix_in(place, value) - mix_in(place, old)
    machine.memory_was_changed |= not is_local


@function(inline=False)
def try_park(thread: Thread) -> Bool:
    """Park a thread that is about to make a strong access, if that would only repeat its last."""
    machine = thread.machine
    poll = _poll_of(thread)
    if not poll or poll.repeats < REPEATS or machine.proving:
        return False
    location = poll.location
    is_poll = thread.site == poll.site or machine.sites[thread.site].kind == SiteKind.ATOMIC_LOAD
    if not is_poll or peek(host_address(thread, poll.region, poll.accessed), location.size) != poll.value:
        return False
    if thread.grace:
        thread.grace -= 1
        return False

    if not location.waiters:
        waiters = location.waiters = Waiters.at(new(machine, machine.waiters, Waiters))
        waiters.location, waiters.next, machine.parked = location, machine.parked, waiters
    append(location.waiters, thread)
    thread.turns = 0
    machine.parkings += 1
    machine.is_calm |= machine.parkings > MOST_PARKINGS + machine.admitted * machine.block_threads
    step_aside(machine, thread)
    return True


@function
def wake_waiters(thread: Thread, location: Location) -> None:
    """Most go on only when no other can, so that a lock's holder is not slowed by all who want it."""
    if location.waiters and location.waiters.first:
        machine = thread.machine
        shift = machine.shifts[Scope.BLOCK]
        if location.waiters.first.number >> shift < thread.number >> shift:
            machine.blocks_at_once = max(machine.blocks_at_once, machine.started_blocks)
        if machine.wakes_first_soon and not machine.is_calm:
            first = take_first(location.waiters)
            first.warp.running |= first.bit
            enqueue(machine, first)
        move_all(location.waiters, machine.woken)
        machine.graced, thread.has_woken = False, machine.hands_over and not machine.is_calm


@function(inline=False)
def unpark_all(machine: Machine) -> Bool:
    """Whether there were any."""
    found = False
    move_all(machine.woken, machine.lingering)
    while machine.parked:
        waiters, machine.parked = machine.parked, machine.parked.next
        thread = waiters.first
        while thread:
            thread.grace, found = GRACE, True
            thread = thread.next
        move_all(waiters, machine.lingering)
        if waiters.location:
            waiters.location.waiters = Waiters.at(0)
        free(machine.waiters, waiters.address)
    return found
