"""Run mbarriers as objects, each with a lifetime and a series of phases (PTX ISA 9.7.13.15).

The counts are in the mbarrier's word. Its operations never race with each other, whatever their scopes, and a
test that passes acquires only what arrived before the phase completed.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report, report_by_convention, stop
from gpusync.checker.engine.order import agents
from gpusync.checker.engine.order.clocks import covers, distance, snapshot, with_generic_parts
from gpusync.checker.engine.order.conventions import learn_by_convention
from gpusync.checker.engine.order.proxies import publish
from gpusync.checker.engine.order.releases import acquire, give, levels_within
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.order.views import View
from gpusync.checker.engine.regions import cell_at, host_address, locate, peek, poke, private_region
from gpusync.checker.engine.shadow import locations, plain, records
from gpusync.checker.engine.shadow.atomics import location_of
from gpusync.checker.engine.shadow.overflows import overflow_of
from gpusync.checker.engine.shadow.records import RECORD_LANES, site_of, what_of
from gpusync.checker.engine.shadow.words import check_word
from gpusync.checker.engine.state.cells import ALL_BYTES, BYTE_BITS
from gpusync.checker.engine.state.codes import (
    NOBODY,
    QUEUE_BITS,
    Area,
    Cause,
    Convention,
    EventKind,
    Queue,
    Reason,
    SiteKind,
)
from gpusync.checker.engine.state.log import log_access, log_step, unique_address
from gpusync.checker.engine.state.pools import carve, fill
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Mbarrier, Thread
from gpusync.checker.engine.sync.phases import check_phase, check_test, end_phase
from gpusync.checker.engine.threads.parking import note_change, note_poll, wake_waiters
from gpusync.checker.engine.visits import is_remote, note_signal
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u32, u64
from gpusync.ir import mbarriers
from gpusync.ir.layout import U32, U64, Bool
from gpusync.ir.mbarriers import BALANCED, COUNTS, PHASE
from gpusync.ir.types import Agent, Scope

SIZE = 8
LAST_QUEUE = (1 << QUEUE_BITS) - 1
_settled = function(mbarriers.settled)


@function
def _find(thread: Thread, address: U64) -> Mbarrier:
    """The mbarrier at this address, or null."""
    region = private_region(thread.grid, address)
    if region.area != Area.SHARED or address - region.start >= region.size or address % SIZE:
        return Mbarrier.at(0)
    location = locations.find(thread.world, cell_at(thread, region, address), address, SIZE, False, False)
    return location.mbarrier if location else Mbarrier.at(0)


@function(inline=False)
def begin(thread: Thread, index: U32, address: U64) -> None:
    """Start an asynchronous operation. `address` is that of the mbarrier that tracks it, if one does."""
    site = thread.grid.sites[index]
    if log_step(thread, site, EventKind.ASYNC_BEGIN, unique_address(thread, address)):
        mbarrier = _find(thread, address)
        agents.begin(thread, site, mbarrier.queue if mbarrier else u32(Queue.TRACKED))


@function(inline=False)
def set_mbarrier(thread: Thread, index: U32, address: U64, offset: U64, word: U64) -> None:
    """Initialise an mbarrier or, if its word is zero, invalidate it. Either is a plain store."""
    site = thread.grid.sites[index]
    if not locate(thread, site, address):
        return
    thread.accessed, old = address, _find(thread, address)
    if site.region.area != Area.SHARED or not (word or old):
        _refuse(thread, site, Reason.NO_MBARRIER)
        return
    cells = cell_at(thread, site.region, address)
    if word:
        plain.store(thread, index, address, offset, word)
        _create(thread, site, location_of(thread, site, cells))
        return
    old.location.mbarrier = Mbarrier.at(0)
    tick, what = _take_late_commit(thread, site, old)
    plain.store(thread, index, address, offset, word)
    if what:
        _report_late_commit(thread, site, old.committer, what)
    # The commit has yet to write the memory, so whatever uses that next must follow it.
    for each in range(SIZE // WORD if what else 0):
        records.add(thread, overflow_of(thread.world, cells[each]).writes, old.committer, tick, what, False)


@function
def _take_late_commit(thread: Thread, site: Site, mbarrier: Mbarrier) -> tuple[int, int]:
    """Keep an `mbarrier.inval` from racing with this block's `tcgen05.commit`s that were issued before it.

    Give the `tick` and `what` of the last such commit, or zeros if none is in flight.
    """
    committer, tick, what = mbarrier.committer, u32(0), u32(0)
    if not mbarrier.committed_at or distance(thread, committer) > Scope.BLOCK:
        return tick, what
    lane = u32(1) << committer % RECORD_LANES
    is_issued = covers(thread, site.space, committer, mbarrier.committed_at)
    record = mbarrier.location.stores.first
    while record and is_issued:
        is_own = record.thread == committer - committer % RECORD_LANES and record.lanes & lane != 0
        is_commit = thread.world.sites[site_of(record)].agent >= Agent.TENSOR_MMA
        if is_own and is_commit and not covers(thread, site.space, committer, record.tick):
            record.lanes &= ~lane
            if record.tick > tick:
                tick, what = record.tick, record.what
        record = record.next
    return tick, what


@function
def _report_late_commit(thread: Thread, site: Site, committer: U32, what: U32) -> None:
    """The invalidation must be in the log already, since the race names its event."""
    at, late = unique_address(thread, thread.accessed), Convention.LATE_COMMIT
    if fault := report_by_convention(thread, site, Reason.RACE, late, what >> BYTE_BITS, committer, at):
        fault.writes, fault.other_writes, fault.cause = True, True, Cause.IN_FLIGHT


@function
def _create(thread: Thread, site: Site, location: Location) -> None:
    world, cluster = thread.world, thread.block.cluster
    mbarrier = cluster.spare_mbarriers
    if mbarrier:
        cluster.spare_mbarriers = mbarrier.next
        fill(mbarrier.address, 0, size_of(Mbarrier))
    else:
        mbarrier = Mbarrier.at(carve(world, world.heap, size_of(Mbarrier)))
    location.mbarrier, mbarrier.location, mbarrier.rank = mbarrier, location, site.region.rank
    mbarrier.next, cluster.mbarriers = cluster.mbarriers, mbarrier
    is_first = not mbarrier.next or mbarrier.next.queue == LAST_QUEUE
    mbarrier.queue = u32(Queue.TRACKED) if is_first else mbarrier.next.queue + 1
    mbarrier.site, mbarrier.thread = site.index, thread.number
    mbarrier.last_event = mbarrier.completing_event = -1


@function(inline=False)
def _refuse(thread: Thread, site: Site, reason: U32) -> None:
    report(thread, site, reason, NOBODY, NOBODY, unique_address(thread, thread.accessed))
    stop(thread)


@function(inline=False)
def use_mbarrier(thread: Thread, index: U32, address: U64, offset: U64, operand: U64, unused: U64) -> U64:
    """Test the parity `operand`, or add `operand` to the counts. Give the word that was there."""
    site = thread.grid.sites[index]
    if not locate(thread, site, address):
        return 0
    thread.accessed, mbarrier = address, _find(thread, address)
    if not mbarrier:
        _refuse(thread, site, Reason.NO_MBARRIER)
        return 0
    target = host_address(thread, site.region, address)
    word, tests = peek(target, SIZE), site.kind == SiteKind.ATOMIC_LOAD
    if tests and is_remote(thread, site.region):
        _refuse(thread, site, Reason.REMOTE_WAIT)
    elif tests:
        check_test(thread, mbarrier, operand)
        _test(thread, site, mbarrier, word, word >> PHASE != operand)
    elif (word + operand ^ word) >> PHASE:
        _refuse(thread, site, Reason.TOO_MANY_ARRIVALS)
    else:
        _update(thread, site, mbarrier, word, word + operand)
        poke(target, SIZE, _settled(word + operand))
    return word


@function
def _check_and_record(thread: Thread, site: Site, mbarrier: Mbarrier, writes: Bool) -> None:
    """Check an operation against the initialisation and other uses of the word, and record it."""
    location, cells = mbarrier.location, cell_at(thread, site.region, thread.accessed)
    for word in range(SIZE // WORD):
        check_word(thread, site, writes, cells[word], thread.accessed + u64(word * WORD), ALL_BYTES, location)
    number, tick = agents.epoch_of(thread, site)
    past = location.stores if writes else location.loads
    records.add(thread, past, number, tick, what_of(site.index, ALL_BYTES), False)


@function
def _test(thread: Thread, site: Site, mbarrier: Mbarrier, word: U64, passes: Bool) -> None:
    world = thread.world
    if world.log.entries:
        event = log_access(thread, site, EventKind.READ, word)
        event.source = event.newest = mbarrier.completing_event if passes else -1
    if passes:
        thread.has_polled = thread.waits_in_vain = False
        _pass(thread, site, mbarrier)
    else:
        note_poll(thread, site, mbarrier.location, word, False, False)
    _check_and_record(thread, site, mbarrier, False)


@function
def _pass(thread: Thread, site: Site, mbarrier: Mbarrier) -> None:
    world, arrived = thread.world, mbarrier.arrived
    thread.warp.informed |= thread.bit if mbarrier.phases else 0
    thread.block.has_heard_of_others |= mbarrier.phases != 0 and mbarrier.location.links_blocks
    mbarrier.awaited = mbarrier.phases
    if not mbarrier.is_under_way:
        # This test has observed every update, so its own record can replace theirs.
        records.clear(world, mbarrier.location.stores)
    if thread.grid.has_acquire_fences:
        thread.pending = join(world, thread.pending, arrived.released)
    if site.acquires:
        acquire(thread, site, arrived.released)
        learn_by_convention(thread, View.PEERS, arrived.by_peers)
        learn_by_convention(thread, View.LANDED, arrived.landed)


@function
def _update(thread: Thread, site: Site, mbarrier: Mbarrier, before: U64, after: U64) -> None:
    world = thread.world
    check_phase(thread, site, mbarrier, before, after)
    if world.log.entries:
        event = log_access(thread, site, EventKind.UPDATE, _settled(after))
        event.source = event.newest = mbarrier.last_event
        mbarrier.last_event = world.log.last_event
    _check_and_record(thread, site, mbarrier, True)
    note_signal(thread, site, mbarrier)
    mbarrier.location.links_blocks |= is_remote(thread, site.region)
    if site.agent >= Agent.TENSOR_MMA:
        mbarrier.committer, mbarrier.committed_at = thread.number, thread.block.tick
    _release(thread, site, mbarrier)
    note_change(thread, site.region, before, _settled(after))
    mbarrier.is_under_way = after & COUNTS != BALANCED
    if not mbarrier.is_under_way:
        arriving, arrived = mbarrier.arriving, mbarrier.arrived
        arrived.released, arrived.by_peers, arrived.landed = (
            arriving.released,
            arriving.by_peers,
            arriving.landed,
        )
        end_phase(thread, mbarrier)
        mbarrier.completing_event = mbarrier.last_event
        mbarrier.completing_site, mbarrier.completer = site.index, thread.number
        wake_waiters(thread, mbarrier.location)


@function
def _release(thread: Thread, site: Site, mbarrier: Mbarrier) -> None:
    """A copy's completion releases the copy alone, and nothing that its thread did (PTX ISA 8.9.1.1)."""
    world, arriving, clock = thread.world, mbarrier.arriving, u32(0)
    if site.agent != Agent.COPY and site.agent != Agent.BULK_TRACKED:
        arriving.released = join(world, arriving.released, thread.fenced)
        clock = snapshot(thread) if site.releases else clock
    if site.agent:
        completed = agents.completed_by_signal(thread, site)
        clock = join(world, clock, with_generic_parts(world, 0, completed))
        if site.agent >= Agent.TENSOR_MMA:
            clock = join(world, clock, publish(thread, completed))
    if not clock:
        return
    arriving.released = give(thread, arriving.released, clock, levels_within(thread.grid.levels, site.scope))
    if is_remote(thread, site.region) and site.agent:
        arriving.landed = join(world, arriving.landed, clock)
    elif is_remote(thread, site.region):
        arriving.by_peers = join(world, arriving.by_peers, clock)
