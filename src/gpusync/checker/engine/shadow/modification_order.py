"""Keep the recent strong writes to a location, and say which a load may return and which are ordered."""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import covers, covers_any, distance, in_wave_order
from gpusync.checker.engine.shadow import records
from gpusync.checker.engine.shadow.records import what_of
from gpusync.checker.engine.state.cells import ALL_BYTES, Write
from gpusync.checker.engine.state.codes import NOBODY, Role
from gpusync.checker.engine.state.pools import free, new
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import I64, U8, U32, U64, Bool

# In place of bytes, a reader's record says whether the read was morally strong with the write.
MORALLY_STRONG, DISTANT = 1, 2
BY_WAVE = 4
"""The read was volatile and in lockstep, so the later volatile accesses of its wave know of the write."""
MOST_READERS_ASKED = 8
KEPT_IN_FULL = 16


@function
def is_morally_strong(thread: Thread, reach: U8, write: Write) -> Bool:
    """Whether an access of the same size, with the scope `reach`, is morally strong with this write."""
    world = thread.world
    if write.site == NOBODY:
        return False
    return distance(thread, write.thread) <= min(reach, world.sites[write.site].scope)


@function
def note_distance(thread: Thread, site: Site, writer: U32, writer_site: U32) -> None:
    """Note that the access reads or follows a write of this thread's."""
    apart, other = distance(thread, writer), thread.world.sites[writer_site]
    site.widest, other.widest = max(site.widest, apart), max(other.widest, apart)


@function(inline=False)
def has_covered_reader(thread: Thread, space: U8, write: Write, kinds: U32) -> Bool:
    reader = write.readers.first
    while reader:
        if reader.what & kinds and covers_any(thread, space, reader):
            return True
        reader = reader.next
    thread.world.scheduler.steps += write.readers.count >> 2
    return False


@function
def is_ordered(thread: Thread, space: U8, write: Write) -> Bool:
    """Whether the write, or a morally strong read of it, happened before (PTX ISA 8.9.5, causality order)."""
    return covers(thread, space, write.thread, write.tick) or has_covered_reader(
        thread, space, write, MORALLY_STRONG
    )


@function(inline=False)
def count_allowed(thread: Thread, site: Site, location: Location) -> I64:
    """Count the newest writes that an access may read or follow.

    Coherence forbids any before a known write.
    """
    count = 1
    write = location.newest
    while write.older and not _is_known(thread, site, write):
        write = write.older
        count += 1
    return count


@function
def _is_known(thread: Thread, site: Site, write: Write) -> Bool:
    # Seq_cst accesses and fences are totally ordered as they ran. So a seq_cst load cannot go back past a
    # seq_cst write. Where there are seq_cst fences, one of the two being seq_cst is taken to be enough.
    has_fences = thread.world.has_seq_cst_fences
    if (site.is_seq_cst and (write.is_seq_cst or has_fences)) or (write.is_seq_cst and has_fences):
        return True
    if write.readers.count > MOST_READERS_ASKED or covers(thread, site.space, write.thread, write.tick):
        return True
    if in_wave_order(thread, site, thread.number) and _is_known_to_wave(thread, site, write):
        return True
    return has_covered_reader(thread, site.space, write, MORALLY_STRONG | DISTANT)


@function(inline=False)
def _is_known_to_wave(thread: Thread, site: Site, write: Write) -> Bool:
    if thread.world.sites[write.site].role == Role.VOLATILE and in_wave_order(thread, site, write.thread):
        return True
    reader = write.readers.first
    while reader and not (reader.what & BY_WAVE and in_wave_order(thread, site, reader.thread)):
        reader = reader.next
    return reader.address != 0


@function
def add_reader(thread: Thread, site: Site, write: Write, morally_strong: Bool) -> None:
    """Record a read of the write, since a thread that is ordered after the read knows of the write too.

    The record is not needed if the write already happened before the read.
    """
    by_wave = thread.world.strategy.is_stale and in_wave_order(thread, site, thread.number)
    if write.site == NOBODY or (not by_wave and covers(thread, site.space, write.thread, write.tick)):
        return
    what = what_of(0, (MORALLY_STRONG if morally_strong else DISTANT) | (BY_WAVE if by_wave else 0))
    records.add(thread, write.readers, thread.number, thread.block.tick, what, True)


@function(inline=False)
def insert(world: World, location: Location, older: Write, value: U64) -> Write:
    """Insert a write after `older`, which is null for the first. The caller must set its site."""
    write = Write.at(new(world, world.writes, Write))
    write.value, write.site, write.event, write.older = value, NOBODY, -1, older
    if older:
        write.newer, older.newer = older.newer, write
    else:
        location.oldest = write
    if write.newer:
        # An update that follows now reads the new write. stale.py has checked that they are morally strong.
        write.newer.older, write.newer.linked, write.newer.supersedes = write, write.newer.is_update, False
    else:
        location.newest = write
    location.depth += 1
    return write


@function
def shorten(thread: Thread, location: Location, depth: U32) -> None:
    while location.depth > depth:
        _retire_oldest(thread, location)


@function(inline=False)
def _retire_oldest(thread: Thread, location: Location) -> None:
    """Take the oldest write out of reach of loads, but keep enough to find a later race with it."""
    world, write = thread.world, location.oldest
    newer = location.oldest = write.newer
    if newer:
        newer.older = Write.at(0)
    else:
        location.newest = Write.at(0)
    location.depth -= 1
    location.is_cut_short, write.release_clock = False, 0
    if write.site == NOBODY:
        discard(world, write)
        return
    is_linked = newer.address != 0 and newer.linked
    is_narrower = newer.address != 0 and world.sites[write.site].scope < world.sites[newer.site].scope
    if location.narrow:
        _pass_narrow(thread, location, write, is_linked)
    if is_linked and is_narrower and not location.narrow:
        location.narrow, location.narrow_race = write, 0
        return

    # A write needs no record if a morally strong update has read it, so a million adds to a counter leave
    # one. On a busy location, it is also dropped if it happened before the next write and its scope is no
    # narrower.
    is_busy = location.retired >= KEPT_IN_FULL
    if is_linked or (newer and newer.supersedes and is_busy and not is_narrower):
        discard(world, write)
        return
    location.retired += not is_busy
    if write.readers.first:
        write.older, location.kept = location.kept, write
    else:
        records.add(thread, location.stores, write.thread, write.tick, what_of(write.site, ALL_BYTES), False)
        discard(world, write)


@function(inline=False)
def _pass_narrow(thread: Thread, location: Location, update: Write, is_linked: Bool) -> None:
    """An update that observed the location's narrow write is retired, so count it among that write's readers.

    `is_linked` says whether a newer update observes both.
    """
    world, narrow = thread.world, location.narrow
    if world.sites[update.site].scope <= world.sites[narrow.site].scope:
        discard(world, narrow)
        location.narrow = Write.at(0)
        return
    records.add(thread, narrow.readers, update.thread, update.tick, what_of(0, MORALLY_STRONG), True)
    reader = update.readers.first
    while reader:
        copy = records.push(thread, narrow.readers, reader.what, True)
        copy.thread, copy.lanes, copy.tick, copy.what = reader.thread, reader.lanes, reader.tick, reader.what
        reader = reader.next
    if not is_linked:
        narrow.older, location.kept, location.narrow = location.kept, narrow, Write.at(0)


@function
def discard(world: World, write: Write) -> None:
    records.clear(world, write.readers)
    write.release_clock = 0
    free(world.writes, write.address)
