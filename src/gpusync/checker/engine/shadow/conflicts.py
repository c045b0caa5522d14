"""Record the pairs of sites whose strong accesses conflict with nothing to order them.

Such a pair is no race in PTX's sense; run/signals/ decides whether the kernel relies on its order. One
example for each pair of sites is enough, so an access is compared with only the latest few to its location.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report
from gpusync.checker.engine.order.clocks import (
    covers,
    distance,
    first_uncovered,
    generic_part,
    has_block_signal,
    in_wave_order,
    is_in_grid,
)
from gpusync.checker.engine.shadow.modification_order import MOST_READERS_ASKED, is_ordered
from gpusync.checker.engine.shadow.records import site_of, what_of
from gpusync.checker.engine.state.cells import ALL_BYTES, Epoch, Write
from gpusync.checker.engine.state.codes import NOBODY, Area, Change, Reason, Role, SiteKind
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64, Bool
from gpusync.ir.types import Scope


@function
def check(thread: Thread, site: Site, writes: Bool, location: Location) -> None:
    """Compare an access with the earlier ones. It must not have acquired yet."""
    sites, newest = thread.world.sites, location.newest
    if newest and _is_sought(site, sites[newest.site]):
        _check_writes(thread, site, writes, location)
    read = location.loads.first
    if writes and read and _is_sought(site, sites[site_of(read)]):
        reader = first_uncovered(thread, site.space, read)
        if reader != NOBODY:
            _record(thread, site, True, sites[site_of(read)], reader, False)
    if newest and not location.links_blocks and distance(thread, newest.thread) > Scope.BLOCK:
        location.links_blocks = True
    if newest:
        note_signal(thread, site, newest.thread, newest.linked, location.links_blocks)


@function
def note_signal(thread: Thread, site: Site, writer: U32, is_linked: Bool, links_blocks: Bool) -> None:
    """Note that the thread has used another thread's write, which may be a signal for what it does next."""
    if site.is_used and (writer != thread.number or is_linked):
        thread.warp.informed |= thread.bit
        thread.warp.has_signal |= site.decides
        thread.block.has_heard_of_others |= links_blocks
        if not has_block_signal(thread):
            thread.block.signalled, thread.block.signalled_at = thread.number + 1, thread.block.tick


@function
def _is_sought(site: Site, other: Site) -> Bool:
    """Whether to look for conflicts between two sites. Updates of one kind commute, but two stores do not."""
    matters = site.change == Change.STORE
    if site.change != other.change:
        matters = _minds(site, other) or _minds(other, site)
    return matters and not site.settled & _bit(other)


@function
def _minds(site: Site, other: Site) -> Bool:
    """Whether `site` depends on its order with `other`.

    Even a validated value can be overwritten by a store.
    """
    return site.relies_on_value or (site.is_used and other.change == Change.STORE)


@function
def _bit(site: Site) -> U64:
    return u64(1) << site.index % 64


@function(inline=False)
def _check_writes(thread: Thread, site: Site, writes: Bool, location: Location) -> None:
    newest = location.newest
    other = thread.world.sites[newest.site]
    # Only the first few readers of a write are checked, so that a word which all threads read stays cheap.
    if (other.change == Change.NONE or newest.readers.count > MOST_READERS_ASKED) and not writes:
        return
    if not is_ordered(thread, site.space, newest):
        _record(thread, site, writes, other, newest.thread, other.change != Change.NONE)
    elif newest.linked and not other.decides and covers(thread, site.space, newest.thread, newest.tick):
        # No thread tested the newest update's result, so it followed the earlier updates only by chance.
        _check_update(thread, site, writes, location.other_thread)
        _check_update(thread, site, writes, location.other_block)


@function
def _check_update(thread: Thread, site: Site, writes: Bool, update: Epoch) -> None:
    if update.what and not covers(thread, site.space, update.thread, update.tick):
        _record(thread, site, writes, thread.world.sites[site_of(update)], update.thread, True)


@function(inline=False)
def _record(thread: Thread, site: Site, writes: Bool, other: Site, number: U32, other_writes: Bool) -> None:
    if site.region.is_trusted or (other.role == Role.VOLATILE and in_wave_order(thread, site, number)):
        return
    reason: U32 = Reason.AFTER_SIGNAL
    if site.is_polled or other.is_polled or not _may_follow_signal(thread, site, number):
        reason = Reason.CONCURRENT
        if _says_all(thread, site, other, number):
            site.settled |= _bit(other)
    fault = report(thread, site, reason, other.index, number, unique_address(thread, thread.accessed))
    if fault:
        fault.writes, fault.other_writes = writes and site.change != Change.NONE, other_writes


@function
def _says_all(thread: Thread, site: Site, other: Site, number: U32) -> Bool:
    """Whether this example of a concurrent pair is enough, so that no more need be recorded.

    Only a load and a store can be a fault when concurrent, and their fix depends on the widest distance.
    """
    if site.is_polled or other.is_polled or site.kind == other.kind:
        return True
    if max(site.kind, other.kind) > SiteKind.ATOMIC_STORE:
        return True
    return distance(thread, number) >= (Scope.BLOCK if site.region.area == Area.SHARED else Scope.DEVICE)


@function
def _may_follow_signal(thread: Thread, site: Site, other: U32) -> Bool:
    """Whether stronger orders on the atomics could possibly put the other thread's access before this one."""
    block, grid = thread.block, thread.grid
    if thread.warp.informed & thread.bit or thread.clock != grid.start_clock or not is_in_grid(grid, other):
        return True
    if not has_block_signal(thread):
        return False
    if thread.warp.has_signal and in_wave_order(thread, site, thread.number):
        return True  # Another lane may have seen the signal for the whole wave.
    space = generic_part(thread, site.space)
    return block.signalled_at <= max(block.floors[space], thread.warp.floors[space])


@function
def pass_on_signal(thread: Thread, group: U64) -> None:
    """A shuffle or a vote orders nothing, but it may tell all its lanes of a signal that one has seen."""
    if thread.warp.informed & group and has_block_signal(thread):
        thread.warp.informed |= group


@function
def note_write(thread: Thread, site: Site, location: Location, write: Write) -> None:
    """In a series of updates of one kind, keep the last by another thread and the last by another block."""
    before = write.older
    if before and before.site == site.index and in_wave_order(thread, site, before.thread):
        _check_collision(thread, site, location, write)
    if not write.linked or site.kind == SiteKind.CAS or thread.world.sites[before.site].change != site.change:
        location.other_thread.what = location.other_block.what = 0
    elif before.thread != thread.number:
        _keep(location.other_thread, before)
        if (before.thread ^ thread.number) >> thread.grid.shifts[Scope.BLOCK]:
            _keep(location.other_block, before)


@function(inline=False)
def _check_collision(thread: Thread, site: Site, location: Location, write: Write) -> None:
    """Record a possible lost update, when lanes of one volatile store give a word different values.

    Lockstep does not order those lanes. The conflict is with the wave's last load of the word. Equal values
    are left alone, since uniform code stores them.
    """
    before, read = write.older, location.loads.first
    is_unseen = not before.readers.first and not covers(thread, site.space, before.thread, before.tick)
    if is_unseen and write.value != before.value and read and in_wave_order(thread, site, read.thread):
        address = unique_address(thread, thread.accessed)
        if fault := report(thread, site, Reason.CONCURRENT, site_of(read), before.thread, address):
            fault.writes, fault.other_writes = True, False


@function
def _keep(epoch: Epoch, write: Write) -> None:
    epoch.thread, epoch.tick, epoch.what = write.thread, write.tick, what_of(write.site, ALL_BYTES)
