"""Run every thread of a world on one CPU thread, a step at a time.

A step is one synchronization event and all the plain code after it, up to just before the next event.
"""

from __future__ import annotations

from gpusync.checker.engine import visits
from gpusync.checker.engine.order.collector import collect
from gpusync.checker.engine.schedule import grids, hangs, watchdogs
from gpusync.checker.engine.schedule.residency import retire
from gpusync.checker.engine.schedule.steps import run_lanes
from gpusync.checker.engine.state.codes import Area, Outcome, Stop
from gpusync.checker.engine.state.log import site_at
from gpusync.checker.engine.state.world import Thread, World
from gpusync.checker.engine.sync import barriers, clusters, lanes, leaving
from gpusync.checker.engine.threads.choices import choose_scatter
from gpusync.checker.engine.threads.parking import may_park, try_park
from gpusync.checker.engine.threads.queues import (
    QUANTUM,
    append,
    move_all,
    pop_front,
    push_front,
    take_first,
)
from gpusync.checker.engine.threads.warps import ready, settle, step_aside
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import I64, U32
from gpusync.targets.cpu.abi import Wait

STEPS_PER_PRINT = 1024


@function(inline=False)
def advance(world: World, grid_count: I64, steps: I64) -> U32:
    """Take about so many steps, in a world that now has so many grids, and give the `Outcome`."""
    scheduler = world.scheduler
    if not world.grid_count:
        world.node_credit, world.log.last_event = world.least_credit, -1
        choose_scatter(world)
    if world.outcome > Outcome.STUCK:
        return world.outcome
    if grid_count > world.grid_count or world.outcome > Outcome.PRINTED:
        hangs.note_progress(world)
        world.proof.patience = hangs.FIRST_PATIENCE
    world.outcome = Outcome.RUNNING
    grids.add_grids(world, grid_count)
    grids.fill_window(world)
    if not scheduler.unfinished_grids:
        world.outcome = Outcome.FINISHED

    until = scheduler.steps + steps
    while world.outcome == Outcome.RUNNING and scheduler.steps < until:
        if world.node_credit < 0:
            collect(world)
        if scheduler.head != scheduler.tail:
            _give_turn(world, pop_front(scheduler), until)
        elif scheduler.lingering.first:
            _recall(world)
        elif scheduler.woken.first:
            append(scheduler.lingering, take_first(scheduler.woken))
        else:
            hangs.stall(world)
    return world.outcome


@function(inline=False)
def _recall(world: World) -> None:
    """Make the thread that has lingered longest ready again."""
    hangs.watch(world, world.scheduler.lingering.first)
    thread = take_first(world.scheduler.lingering)
    thread.warp.running |= thread.bit
    push_front(world.scheduler, thread)


@function
def _give_turn(world: World, thread: Thread, until: I64) -> None:
    scheduler = world.scheduler
    if thread.turns >= scheduler.quantum:
        thread.turns = 0
        thread.slices += not world.proof.is_under_way
        move_all(scheduler.woken, scheduler.lingering)
        append(scheduler.lingering, thread)
        step_aside(world, thread)
    elif thread.has_woken and not world.proof.is_under_way:
        thread.has_woken = False
        append(scheduler.woken, thread)
    elif not may_park(thread) or not try_park(thread):
        _step(world, thread, until)


@function
def _step(world: World, thread: Thread, until: I64) -> None:
    warp = thread.warp
    if not thread.block.has_started:
        thread.block.has_started = True
        thread.grid.started_blocks += 1
    thread = run_lanes(world, thread, until)
    if warp.leaving:
        leaving.release(warp)
    if not thread.is_stopped:
        _serve(world, thread)
    if warp.held and not warp.running:
        if world.orders_waves:
            lanes.order_memory(world, warp, warp.present, Area.ANY)
        if warp.at_barrier | warp.at_collective:
            leaving.go_without(world, warp)
    if world.proof.is_under_way:
        hangs.note_move(world, thread)
    settle(world, warp)


@function
def _serve(world: World, thread: Thread) -> None:
    """Deal with the request that the thread stopped with."""
    wait = thread.wait
    if wait == Wait.DONE:
        _exit(world, thread)
        return
    site = site_at(thread)
    site.reached = True
    if thread.skipped_by and leaving.meets_again(thread, site):
        return
    if wait == Stop.ACCESS or wait == Wait.YIELD:
        ready(world, thread)
    elif Wait.BARRIER <= wait <= Wait.BARRIER_WAIT:
        barriers.arrive(world, thread)
    elif lanes.is_collective(wait):
        lanes.arrive(world, thread)
    elif wait == Wait.LANE_MASK and not thread.grid.lockstep:
        thread.warp.gathering |= thread.bit
    elif wait == Wait.CLUSTER_ARRIVE:
        clusters.arrive(world, thread)
    elif wait == Wait.CLUSTER_WAIT:
        clusters.wait(world, thread)
    elif wait == Wait.FAILED:
        watchdogs.serve_failure(world, thread, site)
    elif wait == Stop.GRID_WAIT:
        grids.wait_for_primary(thread)
    else:
        if wait == Stop.OUT_OF_FUEL:
            thread.turns = QUANTUM
        elif wait == Stop.LAUNCH_DEPENDENTS:
            grids.launch_dependents(thread)
        elif wait == Stop.PRINTED:
            world.scheduler.steps += STEPS_PER_PRINT
            if world.prints:
                world.outcome = max(world.outcome, Outcome.PRINTED)
        ready(world, thread)


@function
def _exit(world: World, thread: Thread) -> None:
    warp, block = thread.warp, thread.block
    hangs.note_progress(world)
    world.scheduler.live_threads -= 1
    if thread.has_operations:
        visits.check_thread_exit(thread)
    warp.live &= ~thread.bit
    if not warp.live:
        block.live_warps &= ~(u64(1) << warp.index)
    # The cluster comes first, since the thread must not release what it learns from the collectives that its
    # own exit completes.
    if thread.grid.has_cluster_barriers:
        clusters.after_exit(world, thread)
    if warp.at_collective:
        lanes.after_exit(world, warp)
    if warp.at_barrier or block.open_barriers:
        barriers.after_exit(world, block, warp)
    if not block.live_warps:
        _end_block(world, thread)


@function(inline=False)
def _end_block(world: World, last: Thread) -> None:
    block, grid = last.block, last.grid
    if block.cluster.mbarriers or grid.cluster_blocks > 1:
        visits.check_block_exit(last)
    grids.collect_clocks(world, block)
    last.site = grid.entry_site
    grids.launch_dependents(last)
    retire(world, block)
    if grid.finished == grid.clusters:
        world.proof.patience = hangs.FIRST_PATIENCE
        grids.end_grid(world, grid)
