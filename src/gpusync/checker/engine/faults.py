"""Record faults. There is one record for each reason and pair of sites, however many threads hit it."""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import distance
from gpusync.checker.engine.state.codes import NOBODY, Convention, Outcome, Reason
from gpusync.checker.engine.state.log import site_at, unique_address
from gpusync.checker.engine.state.pools import carve, copy_bytes
from gpusync.checker.engine.state.tables import Fault, Site
from gpusync.checker.engine.state.world import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u64
from gpusync.ir.layout import U8, U32, U64, Bool


@function(inline=False)
def report(thread: Thread, site: Site, reason: U32, other_site: U32, other: U32, detail: U64) -> Fault:
    """Count a case of a fault. Give its record if this case is now the example, and null otherwise.

    The example is the first case among those whose two threads are furthest apart.
    """
    world = thread.world
    if world.outcome > Outcome.PRINTED:
        return Fault.at(0)
    fault = site.faults
    while fault and (fault.reason != reason or fault.other_site != other_site):
        fault = fault.next_here
    if not fault:
        fault = Fault.at(carve(world, world.heap, size_of(Fault)))
        fault.reason, fault.site, fault.other_site = reason, site.index, other_site
        fault.next_here, site.faults = site.faults, fault
        if world.last_fault:
            world.last_fault.next = fault
        else:
            world.first_fault = fault
        world.last_fault = fault

    is_note = reason == Reason.SAME_VALUE or reason == Reason.ABSENT_SOURCE or reason >= Reason.CONCURRENT
    world.has_fault |= not is_note
    fault.count += 1
    fault.differs |= not world.is_rewriting
    apart = distance(thread, thread.number if other_site == NOBODY else other)
    if fault.count > 1 and apart <= fault.distance:
        return Fault.at(0)
    fault.thread, fault.other_thread, fault.distance = thread.number, other, apart
    fault.detail, fault.event = detail, world.log.last_event
    return fault


@function(inline=False)
def report_race(
    thread: Thread, site: Site, writes: Bool, other_site: U32, other: U32, other_writes: Bool, address: U64
) -> None:
    world = thread.world
    are_counted_stores = writes and other_writes and site.is_counted and world.sites[other_site].is_counted
    if site.region.is_trusted or (are_counted_stores and world.tracking.is_discarded):
        return
    fault = report(thread, site, Reason.RACE, other_site, other, unique_address(thread, address))
    if fault:
        fault.writes, fault.other_writes = writes, other_writes


@function
def report_by_convention(
    thread: Thread, site: Site, reason: U32, convention: U8, other_site: U32, other: U32, detail: U64
) -> Fault:
    """As `report`. If a convention allows the case and the rules are not strict, it is only a note."""
    is_allowed = convention != Convention.NONE and not thread.world.is_strict
    fault = report(
        thread, site, Reason.CONVENTION + convention if is_allowed else reason, other_site, other, detail
    )
    if fault:
        fault.convention = convention
    return fault


@function(inline=False)
def refuse(thread: Thread, site: Site, reason: U32, detail: U64) -> None:
    """Report a fault of one thread, and stop that thread."""
    report(thread, site, reason, NOBODY, NOBODY, detail)
    stop(thread)


@function
def stop(thread: Thread) -> None:
    """Stop a thread for good. It does not exit, so that what it leaves undone causes no further faults."""
    thread.world.scheduler.stopped_threads += not thread.is_stopped
    thread.grid.stopped_threads += not thread.is_stopped
    thread.is_stopped = True
    thread.fuel = 0


@function(inline=False)
def keep_values(thread: Thread, values: U64) -> None:
    """Keep the values of a PRINT or a FAIL. The kernel calls this through its launch's `report`."""
    world = thread.world
    copy_bytes(world.values.address, values, 8 * u64(site_at(thread).operands))


@function(inline=False)
def report_stray_print(thread: Thread, address: U64) -> None:
    """Python calls this if the thread's `printf` was given a pointer to no memory."""
    report(thread, site_at(thread), Reason.OUT_OF_RANGE, NOBODY, NOBODY, address)


@function(inline=False)
def fail(thread: Thread, site: Site) -> None:
    world = thread.world
    fault = report(thread, site, Reason.FAILED, NOBODY, NOBODY, 0)
    if fault:
        size = 8 * u64(site.operands)
        fault.detail = carve(world, world.heap, size)
        copy_bytes(fault.detail, world.values.address, size)
    stop(thread)
