"""Keep a series of relaxed additions to a word of shared memory in the word's own cell, as a *tally*.

A histogram or a radix sort adds to thousands of such words in each block. The additions are morally strong,
release nothing and always follow the newest write, so the last two hold nearly all that a `Location` would.
Any other access turns the tally into a location. If that access needs an older addition, the run starts again
with no tallies. So tallies never change a run's result.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import covers, distance
from gpusync.checker.engine.order.tries import child
from gpusync.checker.engine.order.views import GLOBAL, PAST, SHARED
from gpusync.checker.engine.regions import host_address, peek
from gpusync.checker.engine.shadow import conflicts, locations, modification_order, stale
from gpusync.checker.engine.shadow.overflows import KIND_BITS, TALLY, kind_of
from gpusync.checker.engine.shadow.records import what_of
from gpusync.checker.engine.shadow.updates import is_shared_addition
from gpusync.checker.engine.state.cells import ALL_BYTES, BYTE_BITS, Cell, Tally, Write
from gpusync.checker.engine.state.pools import prefetch
from gpusync.checker.engine.state.sizes import CACHE_LINE, WORD
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32
from gpusync.frontends.python.primitives import leading_zeros, static_range
from gpusync.ir.layout import U16, U32, U64, Bool
from gpusync.ir.types import Scope

_FLAG_BITS = KIND_BITS + Scope.BLOCK + 1
"""Above its kind, a tally's `more` has a flag for each distance between two additions in a row."""


@function
def try_add(thread: Thread, site: Site, cell: Cell, operand: U64) -> Bool:
    """Take a strong access into the word's tally if it fits there, and say whether it did."""
    world, tally, write = thread.world, Tally.at(cell.address), cell.write
    if not is_shared_addition(site, operand) or not world.keeps_tallies or not _only_adds(thread, site):
        return False
    # Prefetch the nearby cells: a warp adds to its bins in any order, and other blocks may have evicted them.
    for flipped in static_range(2 * CACHE_LINE, 8 * CACHE_LINE, 2 * CACHE_LINE):
        prefetch(cell.address ^ flipped)
    if write.what & ALL_BYTES and not covers(thread, site.space, write.thread, write.tick):
        return False
    if kind_of(cell) == TALLY and world.sites[tally.what >> BYTE_BITS].scope == site.scope:
        _follow(thread, site, tally)
    elif cell.more or cell.read.what & ALL_BYTES:
        return False
    else:
        tally.more = TALLY
    tally.thread, tally.tick, tally.what = thread.number, thread.block.tick, what_of(site.index, 0)
    if world.strategy.is_stale:
        stale.is_first(thread, site)
    return True


@function
def _only_adds(thread: Thread, site: Site) -> Bool:
    """Whether the addition is morally strong with all that can reach its word, and passes on no clock."""
    is_relaxed = not (site.releases | site.is_seq_cst) and not site.agent
    is_whole = site.size == WORD and site.scope >= Scope.BLOCK and thread.grid.cluster_blocks == 1
    fences = thread.fenced | thread.fenced_in[GLOBAL] | thread.fenced_in[SHARED]
    return is_relaxed and is_whole and not fences | child(thread.world, thread.clock, PAST)


@function
def _follow(thread: Thread, site: Site, tally: Tally) -> None:
    """Record that this addition reads the tally's last one."""
    last, last_site = _in_block(thread, tally.thread), tally.what >> BYTE_BITS
    modification_order.note_distance(thread, site, last, last_site)
    if not thread.world.strategy.is_stale:
        conflicts.note_signal(thread, site, last, _distances(tally) != 0, False)
    if last != thread.number:
        tally.other_thread, tally.other_tick = tally.thread, tally.tick
        tally.more = last_site << _FLAG_BITS | tally.more % (1 << _FLAG_BITS)
    tally.more |= u32(1) << KIND_BITS + distance(thread, last)


@function
def _distances(tally: Tally) -> U32:
    """The tally's flags, which are all clear if it has had only one addition."""
    return tally.more % (1 << _FLAG_BITS) >> KIND_BITS


@function
def _in_block(thread: Thread, low_bits: U16) -> U32:
    return thread.number >> 16 << 16 | u32(low_bits)


@function
def expand(thread: Thread, site: Site, cell: Cell, word: U64) -> None:
    """If the cell of the word that holds the address `word` has a tally, replace that with a location."""
    if kind_of(cell) == TALLY:
        _expand(thread, site, cell, word - word % WORD)


@function(inline=False)
def _expand(thread: Thread, site: Site, cell: Cell, start: U64) -> None:
    world, tally = thread.world, Tally.at(cell.address)
    value = peek(host_address(thread, site.region, start), WORD)
    location, older = locations.create(world, start, WORD, False, False), Write.at(0)
    if world.readable_writes > 1 and not world.is_live:
        location.is_cut_short, older = True, modification_order.insert(world, location, older, 0)
    write = modification_order.insert(world, location, older, value)
    write.thread, write.tick = _in_block(thread, tally.thread), tally.tick
    write.site = tally.what >> BYTE_BITS
    write.is_update, write.linked = True, _distances(tally) != 0
    location.first_user, location.narrowest = write.thread, world.sites[write.site].scope
    location.spread = 31 - leading_zeros(_distances(tally) | 1)
    if location.spread != Scope.THREAD:
        other = location.other_thread
        other.thread, other.tick = _in_block(thread, tally.other_thread), tally.other_tick
        other.what = what_of(tally.more >> _FLAG_BITS, ALL_BYTES)
    cell.more = 0
    locations.enlist(world, cell, start, location)
