"""Start each grid once those before it have finished. Stream order, events and waits are all such edges.

A grid starts with the join of its predecessors' end clocks, and its own end clock adds all that its threads
did and acquired. A programmatic dependent launch starts once each block of its primary has signalled or
ended. It then knows only what the primary started with, and learns the rest at a GRID_WAIT (PTX ISA,
`griddepcontrol`).
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import learn, with_whole_grid
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.regions import forget_regions
from gpusync.checker.engine.schedule.residency import admit
from gpusync.checker.engine.state.codes import EventKind, Outcome
from gpusync.checker.engine.state.log import log_entry, log_event, site_at
from gpusync.checker.engine.state.pools import carve
from gpusync.checker.engine.state.world import Block, Edge, Grid, Thread, World
from gpusync.checker.engine.threads.choices import choose_site_policies
from gpusync.checker.engine.threads.queues import append, take_first
from gpusync.checker.engine.threads.warps import wake
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of
from gpusync.ir.layout import I64, Bool


@function(inline=False)
def add_grids(world: World, count: I64) -> None:
    """Take on the grids that Python has described, until the world has `count` of them."""
    choose_site_policies(world)
    while world.grid_count < count:
        grid = world.grids[world.grid_count]
        world.grid_count += 1
        world.scheduler.unfinished_grids += 1
        grid.unsignalled_blocks, grid.blockers = grid.clusters * grid.cluster_blocks, 1
        for index in range(grid.after_count):
            earlier = Grid.at(grid.after[index])
            if not earlier.has_finished:
                earlier.successors = _edge(world, grid, earlier.successors)
                grid.blockers += 1
        if grid.primary and not grid.primary.has_finished:
            grid.primary.dependents = _edge(world, grid, grid.primary.dependents)
            grid.blockers += grid.primary.unsignalled_blocks != 0
        _unblock(world, grid)


@function
def _edge(world: World, grid: Grid, others: Edge) -> Edge:
    edge = Edge.at(carve(world, world.heap, size_of(Edge)))
    edge.grid, edge.next = grid, others
    return edge


@function(inline=False)
def _unblock(world: World, grid: Grid) -> None:
    """Count off one of the grid's blockers. After the last, it takes its place among the startable grids."""
    grid.blockers -= 1
    if grid.blockers:
        return
    scheduler = world.scheduler
    if not scheduler.startable or grid.address < scheduler.startable.address:
        grid.next, scheduler.startable = scheduler.startable, grid
    else:
        before = scheduler.last_startable
        if grid.address < before.address:
            before = scheduler.startable
            while before.next.address < grid.address:
                before = before.next
        grid.next, before.next = before.next, grid
    if not grid.next:
        scheduler.last_startable = grid


@function
def _unblock_all(world: World, edge: Edge) -> None:
    while edge:
        _unblock(world, edge.grid)
        edge = edge.next


@function(inline=False)
def fill_window(world: World) -> None:
    while world.scheduler.startable and world.scheduler.running_count < world.strategy.grid_window:
        _start_next(world)


@function(inline=False)
def _start_next(world: World) -> None:
    scheduler = world.scheduler
    grid, scheduler.startable = scheduler.startable, scheduler.startable.next
    grid.next, scheduler.running = scheduler.running, grid
    scheduler.running_count += 1
    grid.start_clock = grid.primary.early_clock if grid.primary else 0
    for index in range(grid.after_count):
        grid.start_clock = join(world, grid.start_clock, Grid.at(grid.after[index]).end_clock)
    grid.early_clock = grid.end_clock = grid.start_clock
    # What an earlier launch of this kernel found out about a region need not hold for this one.
    forget_regions(grid)
    if world.log.entries and world.grid_count > 1:
        log_entry(world, grid.first_thread, grid.sites[grid.entry_site].index, EventKind.START)
    admit(world, grid)


@function
def can_widen(world: World) -> Bool:
    """Whether any thread has yet to start that could start now."""
    grid = world.scheduler.running
    while grid and not _has_room(grid):
        grid = grid.next
    return grid.address != 0 or world.scheduler.startable.address != 0


@function
def _has_room(grid: Grid) -> Bool:
    return grid.admitted < grid.clusters and grid.window < grid.resident


@function(inline=False)
def widen(world: World, factor: I64) -> None:
    """Let in more blocks of each running grid, and start one more grid."""
    grid = world.scheduler.running
    while grid:
        if _has_room(grid):
            grid.window = min(grid.window * factor, grid.resident)
            admit(world, grid)
        grid = grid.next
    if world.scheduler.startable:
        _start_next(world)


@function(inline=False)
def launch_dependents(thread: Thread) -> None:
    """The thread signals for its block, or is the last of its block to end."""
    world, grid, block = thread.world, thread.grid, thread.block
    if block.has_launched_dependents:
        return
    block.has_launched_dependents = True
    if block.has_waited:
        # A dependent starts after this signal, which itself comes after the end of this grid's primary.
        log_event(thread, site_at(thread), EventKind.LAUNCH_DEPENDENTS)
        grid.early_clock = join(world, grid.early_clock, grid.primary.end_clock)
    count_signals(world, grid, 1)


@function
def count_signals(world: World, grid: Grid, blocks: I64) -> None:
    """So many more blocks have let the grid's dependents start, or will never run."""
    grid.unsignalled_blocks -= blocks
    if not grid.unsignalled_blocks:
        _unblock_all(world, grid.dependents)
        fill_window(world)


@function(inline=False)
def wait_for_primary(thread: Thread) -> None:
    primary = thread.grid.primary
    if primary and not primary.has_finished:
        append(primary.grid_waiters, thread)
        return
    if primary:
        log_event(thread, site_at(thread), EventKind.GRID_WAIT)
        learn(thread, primary.end_clock)
        thread.block.has_waited = True
    wake(thread.world, thread.warp, thread.bit)


@function
def collect_clocks(world: World, block: Block) -> None:
    """Keep what the threads of a block that has ended had acquired, for whatever follows their grid."""
    grid = block.launch
    if world.grid_count > 1 or world.is_live:
        grid.end_clock = join(world, grid.end_clock, block.clock)
        for index in range(grid.block_threads if block.has_learnt else 0):
            grid.end_clock = join(world, grid.end_clock, block.threads[index].clock)


@function(inline=False)
def end_grid(world: World, grid: Grid) -> None:
    scheduler = world.scheduler
    if scheduler.running is grid:
        scheduler.running = grid.next
    else:
        before = scheduler.running
        while before.next is not grid:
            before = before.next
        before.next = grid.next
    scheduler.running_count -= 1
    grid.has_ended = True
    if not grid.primary or grid.primary.has_finished:
        _finish(world, grid)
    fill_window(world)


@function(inline=False)
def _finish(world: World, grid: Grid) -> None:
    """Mark a grid as finished. A dependent finishes after its primary, even if it never waits for it."""
    grid.has_finished = True
    if grid.primary:
        grid.end_clock = join(world, grid.end_clock, grid.primary.end_clock)
    grid.end_clock = with_whole_grid(world, grid.end_clock, grid)
    while grid.grid_waiters.first:
        wait_for_primary(take_first(grid.grid_waiters))
    _unblock_all(world, grid.successors)
    world.scheduler.unfinished_grids -= 1
    edge = grid.dependents
    while edge:
        if edge.grid.has_ended:
            _finish(world, edge.grid)
        edge = edge.next
    if not world.scheduler.unfinished_grids:
        world.outcome = max(world.outcome, Outcome.FINISHED)


@function(inline=False)
def abandon_faulty_grid(world: World) -> Bool:
    """End a grid in which a fault has stopped some thread, so that the work after it can still be checked."""
    grid = world.scheduler.running
    while grid and not grid.stopped_threads:
        grid = grid.next
    if not grid or (world.grid_count == 1 and not world.is_live):
        return False
    cluster = world.scheduler.all_clusters
    while cluster:
        if cluster.grid is grid and cluster.live_blocks:
            for rank in range(grid.cluster_blocks):
                collect_clocks(world, cluster.blocks[rank])
            for index in range(grid.cluster_blocks * grid.block_threads):
                cluster.blocks.threads[index].is_stopped = True
        cluster = cluster.next
    if grid.unsignalled_blocks:
        grid.unsignalled_blocks = 0
        grid.early_clock = with_whole_grid(world, grid.end_clock, grid)
        _unblock_all(world, grid.dependents)
    end_grid(world, grid)
    return True
