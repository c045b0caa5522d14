"""What happened before what.

Each block counts ticks, and an access is stamped with its thread and its block's tick. A clock says which
stamps are known: it is a trie over the digits of threads' numbers, in which a floor on the node of a block, a
warp or a lane covers all that the group did up to that tick. A block that has passed a barrier is thus one
entry. What a thread knows through barriers and whole-warp syncs is in the floors of its own `Block` and
`Warp`, so a kernel that has nothing else never builds a trie.
"""

from __future__ import annotations

from gpusync.checker.engine.codes import DIGIT_BITS, LANE_BITS, NOBODY, Area
from gpusync.checker.engine.items import Stamps
from gpusync.checker.engine.state import Machine, Thread, Warp
from gpusync.checker.engine.tries import FANOUT, child, draft, join, node, with_child
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32
from gpusync.frontends.python.primitives import trailing_zeros
from gpusync.ir.layout import I64, U8, U32, U64, Bool
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest

# The children of a clock's root, which every join carries along. The first two are the facets that order
# accesses; unless a fence names a space, GLOBAL serves for both. For the last two, see fences.py.
GLOBAL, SHARED, PAST, DUE = range(4)
NEVER = 0xFFFF_FFFF
"""A tick that nothing covers."""


@function
def distance(machine: Machine, one: U32, other: U32) -> U8:
    """The narrowest scope that holds both threads."""
    differing = one ^ other
    scope = 0
    for narrower in range(Scope.DEVICE):
        scope += differing >> machine.shifts[narrower] != 0
    return scope


@function
def covers(thread: Thread, facet: U8, other: U32, tick: U32) -> Bool:
    """Whether what `other` did at `tick` happened before the present of `thread`."""
    differing = thread.number ^ other
    if differing >> thread.machine.shifts[Scope.BLOCK] == 0:
        if tick <= thread.block.floor or (differing == 0 and tick != NEVER):
            return True
        if differing >> LANE_BITS == 0 and tick <= thread.warp.floor:
            return True
    return thread.clock != 0 and _has_floor(thread.machine, thread.clock, facet, other, tick, 0)


@function(inline=False)
def _has_floor(machine: Machine, clock: U32, facet: U8, other: U32, tick: U32, last_shift: I64) -> Bool:
    trie = child(machine, clock, facet)
    shift = i64(machine.shifts[Scope.DEVICE])
    while trie:
        if node(machine, trie).floor >= tick:
            return True
        shift -= DIGIT_BITS
        if shift < last_shift:
            break
        trie = child(machine, trie, other >> shift & FANOUT - 1)
    return False


@function
def block_covers(thread: Thread, facet: U8, stamps: Stamps) -> Bool:
    """Whether the thread's whole block knew of the stamps' whole warp, at its last barrier."""
    machine, block = thread.machine, thread.block
    if (thread.number ^ stamps.thread) >> machine.shifts[Scope.BLOCK] == 0:
        return stamps.tick <= block.floor
    return _has_floor(machine, block.clock, facet, stamps.thread, stamps.tick, LANE_BITS)


@function
def first_uncovered(thread: Thread, facet: U8, stamps: Stamps) -> U32:
    """One of the threads whose stamp is not covered, or NOBODY."""
    in_block = (thread.number ^ stamps.thread) >> thread.machine.shifts[Scope.BLOCK] == 0
    if in_block and stamps.tick <= thread.block.floor:
        return NOBODY
    return first_uncovered_of(thread, facet, stamps, stamps.lanes)


@function(inline=False)
def first_uncovered_of(thread: Thread, facet: U8, stamps: Stamps, lanes: U32) -> U32:
    are_several = lanes & lanes - 1 != 0
    if are_several and _has_floor(thread.machine, thread.clock, facet, stamps.thread, stamps.tick, LANE_BITS):
        return NOBODY
    while lanes:
        other = stamps.thread + u32(trailing_zeros(lanes))
        if not covers(thread, facet, other, stamps.tick):
            return other
        lanes &= lanes - 1
    return NOBODY


@function(inline=False)
def covers_any(thread: Thread, facet: U8, stamps: Stamps) -> Bool:
    lanes = stamps.lanes
    while lanes:
        if covers(thread, facet, stamps.thread + u32(trailing_zeros(lanes)), stamps.tick):
            return True
        lanes &= lanes - 1
    return False


@function
def learn(thread: Thread, clock: U32) -> None:
    if clock:
        thread.clock = join(thread.machine, thread.clock, clock)
        thread.block.has_learnt = True


@function(inline=False)
def snapshot(thread: Thread) -> U32:
    """A clock of all that the thread knows and has done, and of nothing that it does from now on."""
    return _stamped(thread, thread.clock, 0)


@function(inline=False)
def warp_snapshot(warp: Warp) -> U32:
    """The join of the snapshots of all its lanes, those that have exited too."""
    return _stamped(warp.threads, lanes_clock(warp, warp.present), LANE_BITS)


@function
def lanes_clock(warp: Warp, lanes: U64) -> U32:
    machine = warp.threads.machine
    clock: U32 = 0
    while lanes:
        clock = join(machine, clock, warp.threads[lowest(lanes)].clock)
        lanes &= lanes - 1
    return clock


@function
def _stamped(thread: Thread, clock: U32, last_shift: I64) -> U32:
    machine = thread.machine
    clock = draft(machine, clock)
    facets = node(machine, clock).children
    for facet in range(SHARED + 1 if machine.splits_spaces else GLOBAL + 1):
        facets[facet] = _raise_floors(thread, facets[facet], last_shift)
    thread.block.tick += 1
    return clock


@function(inline=False)
def _raise_floors(thread: Thread, trie: U32, last_shift: I64) -> U32:
    """Copy the path to the thread's lane or warp, with the floors on it brought up to date."""
    machine, block = thread.machine, thread.block
    trie = draft(machine, trie)
    here = node(machine, trie)
    shift = i64(machine.shifts[Scope.DEVICE])
    while True:
        if shift == machine.shifts[Scope.BLOCK]:
            here.floor = max(here.floor, block.floor)
        if shift == LANE_BITS:
            here.floor = max(here.floor, thread.warp.floor)
        if shift == last_shift:
            here.floor = block.tick
            return trie
        shift -= DIGIT_BITS
        digit = thread.number >> shift & FANOUT - 1
        here.children[digit] = draft(machine, here.children[digit])
        here = node(machine, here.children[digit])


@function
def limited_to(machine: Machine, clock: U32, area: U8) -> U32:
    """What is left of a clock when it goes through a fence on one address space."""
    if area == Area.ANY:
        return clock
    return with_child(machine, clock, GLOBAL if area == Area.SHARED else SHARED, 0)
