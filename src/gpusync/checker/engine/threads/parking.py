"""Park a thread that keeps reading one value, until that value changes.

Parking is only a guess that the thread is waiting. schedule/hangs.py decides whether it can ever go on.
"""

from __future__ import annotations

from gpusync.checker.engine.regions import host_address, peek
from gpusync.checker.engine.state.codes import Area, SiteKind, Stop
from gpusync.checker.engine.state.log import site_at, unique_address
from gpusync.checker.engine.state.pools import carve, fill, free, new
from gpusync.checker.engine.state.tables import Region, Site
from gpusync.checker.engine.state.world import POLLS, Location, Poll, Polls, Thread, Waiters, World
from gpusync.checker.engine.threads.choices import mix_in
from gpusync.checker.engine.threads.queues import append, enqueue, move_all, take_first
from gpusync.checker.engine.threads.warps import step_aside
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u64
from gpusync.ir.layout import U32, U64, Bool
from gpusync.ir.types import Scope

REPEATS = 2
"""After so many reads of the same value, a thread parks instead of reading again."""
GRACE = 64
"""How many polls a thread gets when it is unparked although nothing has changed."""
MOST_PARKINGS = 1 << 14
"""After so many parkings, beyond one for each thread, threads stop yielding.

Otherwise, under a random schedule, every waiter of a lock may poll it each time that it changes hands.
"""


@function
def _poll_of(thread: Thread) -> Poll:
    """Give the thread's record of polling the address that it is accessing, or null."""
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
    world = thread.world
    if world.proof.is_under_way:
        thread.polled_in, thread.polled_site, thread.polled_value = world.proof.round, site.index, value
        thread.polled_address = unique_address(thread, thread.accessed)
    if changed:
        if thread.waits_in_vain:
            thread.waits_in_vain = unique_address(thread, thread.accessed) != thread.polled_address
        return
    poll = _poll_of(thread)
    if not poll:
        poll = _new_poll(thread)
    poll.repeats = 0 if stale else poll.repeats + 1 if poll.value == value else 1
    poll.stale = poll.stale + 1 if stale else 0
    poll.region, poll.location, poll.site, poll.value = site.region, location, site.index, value
    location.is_named = True
    all_wait = world.proof.is_under_way and (world.proof.all_parked or world.proof.doubts != 0)
    thread.waits_in_vain = poll.repeats > 1 and (thread.waits_in_vain or all_wait)
    if thread.waits_in_vain:
        world.scheduler.polled_in_vain_at = world.scheduler.steps


@function(inline=False)
def _new_poll(thread: Thread) -> Poll:
    if not thread.polls_made:
        thread.polls_made = Polls.at(carve(thread.world, thread.world.heap, size_of(Polls)))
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
    """Note that the thread has changed the memory that it is accessing."""
    thread.has_polled &= region.area == Area.LOCAL
    if thread.world.proof.is_under_way:
        _digest_change(thread, region.area == Area.LOCAL, old, value)


@function(inline=False)
def _digest_change(thread: Thread, is_local: Bool, old: U64, value: U64) -> None:
    world = thread.world
    place = mix_in(unique_address(thread, thread.accessed), u64(thread.number) if is_local else u64(0))
    world.proof.memory_digest += mix_in(place, value) - mix_in(place, old)
    world.proof.memory_was_changed |= not is_local


@function
def may_park(thread: Thread) -> Bool:
    return thread.has_polled and thread.wait == Stop.ACCESS


@function(inline=False)
def try_park(thread: Thread) -> Bool:
    """Park a thread whose next strong access would only repeat its last one. Say whether it was parked."""
    world = thread.world
    poll = _poll_of(thread)
    if not poll or poll.repeats < REPEATS or world.proof.is_under_way:
        return False
    location = poll.location
    is_poll = site_at(thread).index == poll.site or site_at(thread).kind == SiteKind.ATOMIC_LOAD
    if not is_poll or peek(host_address(thread, poll.region, poll.accessed), location.size) != poll.value:
        return False
    if thread.grace:
        thread.grace -= 1
        return False

    if not location.waiters:
        waiters = location.waiters = Waiters.at(new(world, world.waiters, Waiters))
        waiters.location, waiters.next, world.scheduler.parked = location, world.scheduler.parked, waiters
    append(location.waiters, thread)
    thread.turns = 0
    world.scheduler.parkings += 1
    world.scheduler.yields_are_off |= (
        world.scheduler.parkings > MOST_PARKINGS + world.scheduler.admitted_threads
    )
    step_aside(world, thread)
    return True


@function
def wake_waiters(thread: Thread, location: Location) -> None:
    """Wake the threads that are parked on a location that has changed.

    Most of them run only when no other thread can, so that a lock's waiters do not slow its holder.
    """
    if location.waiters and location.waiters.first:
        world = thread.world
        grid, waiter = thread.grid, location.waiters.first
        shift = grid.shifts[Scope.BLOCK]
        if waiter.grid is grid and waiter.number >> shift < thread.number >> shift:
            world.scheduler.blocks_at_once = max(world.scheduler.blocks_at_once, grid.started_blocks)
        if world.strategy.wakes_first_soon and not world.scheduler.yields_are_off:
            first = take_first(location.waiters)
            first.warp.running |= first.bit
            enqueue(world, first.grid, first)
        move_all(location.waiters, world.scheduler.woken)
        world.proof.graced, thread.has_woken = (
            False,
            world.strategy.hands_over and not world.scheduler.yields_are_off,
        )


@function
def has_parked(world: World) -> Bool:
    waiters = world.scheduler.parked
    while waiters and not waiters.first:
        waiters = waiters.next
    return waiters.address != 0


@function(inline=False)
def unpark_all(world: World) -> Bool:
    """Let every parked thread poll again, and say whether there were any."""
    found = False
    move_all(world.scheduler.woken, world.scheduler.lingering)
    while world.scheduler.parked:
        waiters, world.scheduler.parked = world.scheduler.parked, world.scheduler.parked.next
        thread = waiters.first
        while thread:
            thread.grace, found = GRACE, True
            thread = thread.next
        move_all(waiters, world.scheduler.lingering)
        if waiters.location:
            waiters.location.waiters = Waiters.at(0)
        free(world.waiters, waiters.address)
    return found
