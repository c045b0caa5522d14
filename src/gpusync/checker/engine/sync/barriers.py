"""Run a block's barriers. A warp's lanes gather first, and then the whole warp arrives.

An exit counts as an arrival, unless the barrier has a count. The threads that pass a barrier join their
vector clocks, but each keeps its own `fenced` and `pending` release clocks. At a bare barrier, bare.py passes
those on instead.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import refuse, report, report_by_convention, stop
from gpusync.checker.engine.order.clocks import limited_to, set_floors, warp_snapshot
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.state.codes import NOBODY, Area, Convention, EventKind, Reason, Role
from gpusync.checker.engine.state.log import log_collective, log_event, log_lanes, site_at
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Barrier, Block, Grid, Thread, Warp, World
from gpusync.checker.engine.sync import bare
from gpusync.checker.engine.sync.lanes import forget_paths, teach
from gpusync.checker.engine.threads.warps import wake
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.frontends.python.primitives import leading_zeros, popcount
from gpusync.ir.layout import I64, U8, U32, U64, Bool
from gpusync.ir.ops import WARPGROUP_BARRIERS
from gpusync.runtime.cpu.barriers import BARRIERS
from gpusync.runtime.cpu.lanes import answer, lowest, select
from gpusync.targets.cpu.abi import Wait


@function
def arrive(world: World, thread: Thread) -> None:
    warp = thread.warp
    if warp.overtaken & warp.at_barrier:
        # A wave executes a barrier once, with the lanes that are there. This lane has come a round too late.
        other = warp.threads[lowest(warp.overtaken & warp.at_barrier)]
        _disagree(thread, Reason.DIFFERENT_BARRIERS, other, other.site)
        return
    join_lanes(thread)
    if warp.at_barrier == warp.live:
        _arrive_warp(world, thread.block, warp)


@function
def join_lanes(thread: Thread) -> None:
    if thread.wait == Wait.BARRIER:
        thread.operand, thread.mask, thread.value = 0, 0, 0
    thread.warp.at_barrier |= thread.bit


@function(inline=False)
def count_rounds(thread: Thread, step: U64, kept: U64) -> U64:
    """Add to the thread's counts of rounds, clear those that are not `kept`, and give the counts before."""
    before = thread.rounds
    thread.rounds = before + step & kept
    return before


@function(inline=False)
def after_exit(world: World, block: Block, warp: Warp) -> None:
    if warp.at_barrier and warp.at_barrier == warp.live:
        _arrive_warp(world, block, warp)
    names = u64(0 if warp.live else block.open_barriers)
    while names:
        _try_to_open(world, block, lowest(names))
        names &= names - 1


@function(inline=False)
def _arrive_warp(world: World, block: Block, warp: Warp) -> None:
    first = warp.threads[lowest(warp.live)]
    name = i64(first.operand)
    if name >= BARRIERS or first.mask % u64(first.grid.lanes):
        refuse(first, site_at(first), Reason.BAD_BARRIER, 0)
        return
    barrier = block.barriers[name]
    if warp.has_arrived != (first.wait == Wait.BARRIER_WAIT):
        refuse(first, site_at(first), Reason.BAD_BARRIER, 0)
        return
    if warp.has_arrived:
        _await_others(world, block, warp, first)
        return
    if barrier.arrived >> warp.index & 1 and not _may_arrive_again(first, barrier):
        return
    if not _lanes_agree(warp, first) or (barrier.arrived and not _agrees(first, barrier)):
        return
    if not barrier.arrived:
        world.log.collectives += 1
        barrier.first, barrier.first_site, barrier.collective = first, first.site, world.log.collectives
        barrier.is_uncounted, barrier.first_rounds = not first.mask, first.rounds
        block.open_barriers |= 1 << name
    site = site_at(first)
    barrier.needs_fences |= site.is_bare or site.area != first.grid.sites[barrier.first_site].area

    votes, leaving = 0, u64(0)
    if first.wait != Wait.BARRIER:
        votes = i64(popcount(select(warp.threads, warp.live, lambda thread: thread.value != 0)))
        leaving = select(warp.threads, warp.live, lambda thread: thread.wait == Wait.NAMED_ARRIVE)
    barrier.arrive(warp.index, i64(first.mask), votes)
    forget_paths(world, warp)
    warp.at_barrier, warp.overtaken, warp.asleep = 0, 0, warp.live & ~leaving
    if warp.asleep:
        barrier.sleepers |= u64(1) << warp.index
    if leaving:
        if site.is_bare:
            warp.has_arrived = True
            _release(world, barrier, warp, leaving)
        else:
            _give(world, barrier, warp)
        wake(world, warp, leaving)
    _try_to_open(world, block, name)


@function(inline=False)
def _may_arrive_again(thread: Thread, barrier: Barrier) -> Bool:
    """Judge a warp's second arrival in one phase. By convention it counts, if it waits and has a count."""
    if thread.wait == Wait.NAMED_SYNC and thread.mask:
        return _disagree_by_convention(thread, barrier, Reason.BAD_BARRIER, Convention.DOUBLE_ARRIVAL)
    return _disagree(thread, Reason.BAD_BARRIER, barrier.first, barrier.first_site)


@function(inline=False)
def _await_others(world: World, block: Block, warp: Warp, first: Thread) -> None:
    """Wait at the second half of a split barrier. The barrier cannot complete again without this wave."""
    if not _lanes_agree(warp, first):
        return
    warp.at_barrier, warp.overtaken, warp.has_arrived = 0, 0, False
    if block.barriers[0].arrived >> warp.index & 1:
        warp.asleep = warp.live
        block.barriers[0].sleepers |= u64(1) << warp.index
    else:
        bare.pass_barrier(world, warp, warp.live, block.passed, block.passed_collective)
        wake(world, warp, warp.live)


@function
def _count(grid: Grid, threads: I64) -> I64:
    """Give a barrier's count of threads, or 0 if it is the whole block's."""
    return 0 if threads == grid.block_warps * grid.lanes else threads


@function
def _lanes_agree(warp: Warp, first: Thread) -> Bool:
    sites = first.grid.sites
    others = select(
        warp.threads,
        warp.live,
        lambda t: (
            (t.site != first.site)
            | (t.operand != first.operand)
            | (t.mask != first.mask)
            | (t.rounds != first.rounds)
        ),
    )
    while others:
        thread = warp.threads[lowest(others)]
        is_aligned = sites[thread.site].is_aligned or sites[first.site].is_aligned
        if thread.operand != first.operand or (is_aligned and thread.site != first.site):
            return _disagree(thread, Reason.DIFFERENT_BARRIERS, first, first.site)
        if _mixes_reduction(sites[thread.site], sites[first.site]):
            return _disagree(thread, Reason.DIFFERENT_BARRIERS, first, first.site)
        if _count(first.grid, i64(thread.mask)) != _count(first.grid, i64(first.mask)):
            return _disagree(thread, Reason.DIFFERENT_COUNTS, first, first.site)
        if is_aligned and thread.rounds != first.rounds:
            return _disagree(thread, Reason.DIFFERENT_ROUNDS, first, first.site)
        others &= others - 1
    return True


@function
def _agrees(thread: Thread, barrier: Barrier) -> Bool:
    """Warps may arrive from different sites or rounds, unless both sites are aligned and for the block.

    The warps of a warpgroup must also meet at one instruction.
    """
    if _count(thread.grid, i64(thread.mask)) != _count(thread.grid, barrier.threads):
        return _disagree(thread, Reason.DIFFERENT_COUNTS, barrier.first, barrier.first_site)
    site, other = site_at(thread), thread.grid.sites[barrier.first_site]
    if (thread.operand >= WARPGROUP_BARRIERS and site is not other) or _mixes_reduction(site, other):
        return _disagree(thread, Reason.DIFFERENT_BARRIERS, barrier.first, barrier.first_site)
    if _holds_block(site) and _holds_block(other) and not thread.mask and barrier.is_uncounted:
        if site is not other and site.role == Role.BEFORE_FREEING and other.role == Role.BEFORE_FREEING:
            return _disagree_by_convention(
                thread, barrier, Reason.DIFFERENT_BARRIERS, Convention.LAST_BARRIER
            )
        if site is not other:
            return _disagree(thread, Reason.DIFFERENT_BARRIERS, barrier.first, barrier.first_site)
        if thread.rounds != barrier.first_rounds:
            return _disagree(thread, Reason.DIFFERENT_ROUNDS, barrier.first, barrier.first_site)
    return True


@function
def _holds_block(site: Site) -> Bool:
    """Whether all the block's warps must be at this same site. AMD's `s_barrier` only counts waves."""
    return site.role == Role.EVERY_THREAD or (
        site.is_aligned and not site.is_bare and site.role != Role.BY_WAVE
    )


@function(inline=False)
def _disagree_by_convention(thread: Thread, barrier: Barrier, reason: U32, convention: U8) -> Bool:
    is_strict = thread.world.is_strict
    other_site = thread.grid.sites[barrier.first_site].index if is_strict else NOBODY
    report_by_convention(thread, site_at(thread), reason, convention, other_site, barrier.first.number, 0)
    if is_strict:
        stop(thread)
    return not is_strict


@function
def _mixes_reduction(site: Site, other: Site) -> Bool:
    """A `barrier.red` may not meet a `barrier.sync` or a `barrier.arrive` (PTX ISA 9.7.13.1)."""
    return (site.role == Role.REDUCTION) != (other.role == Role.REDUCTION)


@function(inline=False)
def _disagree(thread: Thread, reason: U32, other: Thread, other_site: U32) -> Bool:
    report(thread, site_at(thread), reason, thread.grid.sites[other_site].index, other.number, NOBODY)
    stop(thread)
    return False


@function
def _give(world: World, barrier: Barrier, warp: Warp) -> None:
    site = warp.threads.grid.sites[warp.threads[lowest(warp.live)].site if warp.live else barrier.first_site]
    log_lanes(warp, warp.present, site, EventKind.ARRIVE, barrier.collective)
    barrier.clock = join(world, barrier.clock, warp_snapshot(warp))


@function(inline=False)
def _try_to_open(world: World, block: Block, name: I64) -> None:
    barrier, grid = block.barriers[name], block.launch
    if not barrier.is_complete(block.live_warps, grid.lanes):
        return
    each_came_once = barrier.arrivals == i64(popcount(barrier.arrived))
    is_for_all = (each_came_once and not _count(grid, barrier.threads)) or not block.live_warps
    site = grid.sites[barrier.first_site]
    if site.role == Role.EVERY_THREAD:
        _require_everyone(block, barrier, site)
    if name >= WARPGROUP_BARRIERS:
        _meet(block, barrier)
    elif barrier.needs_fences or (site.area != Area.ANY and (barrier.clock or _has_fences(block))):
        _order_by_fences(world, block, barrier)
    elif is_for_all and not barrier.clock:
        _order_block(world, block, barrier, site.area)
    else:
        _order_warps(world, block, barrier, is_for_all)

    warps, votes = barrier.sleepers, u64(barrier.votes)
    barrier.reset()
    barrier.sleepers, barrier.clock, barrier.released, barrier.needs_fences = 0, 0, 0, False
    block.open_barriers &= ~(1 << name)
    while warps:
        index = 63 - i64(leading_zeros(warps)) if world.strategy.wakes_last_first else lowest(warps)
        warp = block.warps[index]
        lanes, warp.asleep = warp.asleep, 0
        if warp.threads[lowest(lanes)].wait != Wait.BARRIER:
            answer(warp.threads, lanes, votes)
        wake(world, warp, lanes)
        warps ^= u64(1) << index


@function
def _meet(block: Block, barrier: Barrier) -> None:
    """Complete a warpgroup's barrier, which orders no memory.

    A convention needs the tick of a `wgmma.fence`.
    """
    site, warps = block.launch.sites[barrier.first_site], barrier.sleepers
    log_event(barrier.first, site, EventKind.MEET)
    if site.role == Role.WGMMA_FENCE:
        while warps:
            block.warps[lowest(warps)].fenced_at = block.tick
            warps &= warps - 1
        block.tick += 1


@function(inline=False)
def _require_everyone(block: Block, barrier: Barrier, site: Site) -> None:
    for index in range(block.launch.block_warps):
        warp = block.warps[index]
        if absent := warp.present & ~warp.asleep:
            fault = report(barrier.first, site, Reason.SKIPPED_BARRIER, NOBODY, NOBODY, 0)
            if fault:
                fault.other_thread = warp.threads[lowest(absent)].number
            return


@function
def _order_block(world: World, block: Block, barrier: Barrier, area: U8) -> None:
    log_collective(barrier.first, 0)
    set_floors(block.floors, area, block.tick)
    block.tick += 1
    if block.has_learnt:
        clock: U32 = 0
        for index in range(block.launch.block_threads):
            clock = join(world, clock, block.threads[index].clock)
        if area == Area.ANY:
            for index in range(block.launch.block_threads):
                block.threads[index].clock = clock
            block.clock, block.has_learnt = clock, False
        else:
            _teach_block(world, block, limited_to(world, clock, area))


@function(inline=False)
def _teach_block(world: World, block: Block, clock: U32) -> None:
    """After a barrier on one space, the threads' clocks may still differ in the other."""
    block.clock, block.has_learnt = join(world, block.clock, clock), False
    for index in range(block.launch.block_threads):
        thread = block.threads[index]
        thread.clock = join(world, thread.clock, clock)
        block.has_learnt |= thread.clock != block.clock


@function(inline=False)
def _has_fences(block: Block) -> Bool:
    """Whether a barrier on one space has fences to carry for the other, as a bare barrier would."""
    for index in range(block.launch.block_threads if block.launch.has_acquire_fences else 0):
        if block.threads[index].fenced:
            return True
    return False


@function
def _release(world: World, barrier: Barrier, warp: Warp, lanes: U64) -> None:
    """Add the arrival of a wave, of which only these lanes have come."""
    site = warp.threads.grid.sites[barrier.first_site]
    released = bare.released_by_absent(warp, warp.present & ~lanes, site, barrier.collective)
    if lanes:
        released = join(world, released, bare.released_by(world, warp, lanes, barrier.collective))
    barrier.released = join(world, barrier.released, released)


@function(inline=False)
def _order_by_fences(world: World, block: Block, barrier: Barrier) -> None:
    for index in range(block.launch.block_warps):
        warp = block.warps[index]
        is_here = warp.asleep != 0 and warp.threads[lowest(warp.asleep)].wait != Wait.BARRIER_WAIT
        if is_here or not barrier.arrived >> index & 1:
            _release(world, barrier, warp, warp.asleep)
    block.passed, block.passed_collective = barrier.released, barrier.collective
    warps = barrier.sleepers
    while warps:
        warp = block.warps[lowest(warps)]
        bare.pass_barrier(world, warp, warp.asleep, barrier.released, barrier.collective)
        warps &= warps - 1


@function
def _order_warps(world: World, block: Block, barrier: Barrier, is_for_all: Bool) -> None:
    for index in range(block.launch.block_warps):
        has_exited = not (block.live_warps | barrier.arrived) >> index & 1
        if barrier.sleepers >> index & 1 or (is_for_all and has_exited):
            _give(world, barrier, block.warps[index])
    warps: U64 = barrier.sleepers
    while warps:
        warp = block.warps[lowest(warps)]
        site = site_at(warp.threads[lowest(warp.asleep)])
        log_lanes(warp, warp.asleep, site, EventKind.PASS, barrier.collective)
        teach(warp, warp.asleep, barrier.clock)
        warps &= warps - 1
