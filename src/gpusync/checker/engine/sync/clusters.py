"""Run a cluster's barrier.

An arrival is a release or, if it is relaxed, passes on what the thread's fences have released. A wait is an
acquire.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import refuse, report
from gpusync.checker.engine.order.clocks import snapshot
from gpusync.checker.engine.order.conventions import as_view
from gpusync.checker.engine.order.releases import acquire, give, release
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.order.views import View
from gpusync.checker.engine.state.codes import NOBODY, EventKind, Reason
from gpusync.checker.engine.state.log import log_lanes, site_at
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Cluster, Thread, World
from gpusync.checker.engine.threads.warps import ready, wake
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32
from gpusync.frontends.python.primitives import popcount
from gpusync.ir.layout import U32
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest


@function(inline=False)
def arrive(world: World, thread: Thread) -> None:
    cluster, site = thread.block.cluster, site_at(thread)
    if thread.must_wait:
        refuse(thread, site, Reason.BAD_BARRIER, 0)
        return
    _check_alignment(thread, site, 2 * thread.arrivals + 1)
    log_lanes(thread.warp, thread.bit, site, EventKind.ARRIVE, _phase_number(world, cluster))
    cluster.arriving = join(world, cluster.arriving, thread.fenced)
    if site.releases:
        cluster.arriving = release(thread, site, cluster.arriving)
    else:
        unreleased = as_view(world, View.RELAXED, snapshot(thread))
        cluster.arriving = give(thread, cluster.arriving, unreleased, 1 << Scope.CLUSTER)
    thread.arrivals += 1
    thread.must_wait = True
    ready(world, thread)
    _count_in(world, cluster)


@function(inline=False)
def wait(world: World, thread: Thread) -> None:
    if not thread.must_wait:
        refuse(thread, site_at(thread), Reason.BAD_BARRIER, 0)
        return
    _check_alignment(thread, site_at(thread), 2 * thread.arrivals)
    if thread.arrivals == thread.block.cluster.phase:
        _pass(world, thread)
        ready(world, thread)
    else:
        thread.warp.at_cluster |= thread.bit


@function
def _check_alignment(thread: Thread, site: Site, step: U32) -> None:
    """If one lane's arrival or wait is `.aligned`, all must execute that instruction (PTX ISA 9.7.13.3).

    `step` counts the thread's arrivals and waits, with this one.
    """
    warp = thread.warp
    thread.cluster_sites[step & 1], lanes = site.index, warp.present & ~thread.bit
    while lanes:
        other = warp.threads[lowest(lanes)]
        steps = 2 * other.arrivals - u32(other.must_wait and not warp.at_cluster & other.bit)
        if step <= steps <= step + 1:
            there = thread.world.sites[other.cluster_sites[step & 1]]
            if there.index != site.index and (site.is_aligned or there.is_aligned):
                report(thread, site, Reason.DIFFERENT_BARRIERS, there.index, other.number, NOBODY)
        lanes &= lanes - 1


@function(inline=False)
def after_exit(world: World, thread: Thread) -> None:
    """Count a thread's exit as a releasing arrival at every phase to come."""
    cluster = thread.block.cluster
    cluster.departed = give(thread, cluster.departed, snapshot(thread), 1 << Scope.CLUSTER)
    if thread.arrivals == cluster.phase:
        _count_in(world, cluster)


@function
def _phase_number(world: World, cluster: Cluster) -> int:
    if not cluster.collective:
        world.log.collectives += 1
        cluster.collective = world.log.collectives
    return cluster.collective


@function(inline=False)
def _count_in(world: World, cluster: Cluster) -> None:
    cluster.absent -= 1
    if cluster.absent or not cluster.collective:
        return
    cluster.phase += 1
    cluster.arrived, cluster.arriving = join(world, cluster.arriving, cluster.departed), 0
    cluster.last_collective, cluster.collective = cluster.collective, 0
    warps = cluster.grid.cluster_blocks * cluster.grid.block_warps
    for index in range(warps):
        warp = cluster.blocks.warps[index]
        cluster.absent += i64(popcount(warp.live))
        exit_site = cluster.grid.sites[cluster.grid.entry_site]
        log_lanes(warp, warp.present & ~warp.live, exit_site, EventKind.ARRIVE, cluster.last_collective)
    for index in range(warps):
        warp = cluster.blocks.warps[index]
        lanes = left = warp.at_cluster
        warp.at_cluster = 0
        while left:
            _pass(world, warp.threads[lowest(left)])
            left &= left - 1
        wake(world, warp, lanes)


@function
def _pass(world: World, thread: Thread) -> None:
    cluster, site = thread.block.cluster, site_at(thread)
    log_lanes(thread.warp, thread.bit, site, EventKind.PASS, cluster.last_collective)
    acquire(thread, site, cluster.arrived)
    thread.must_wait = False
    thread.block.cluster_passes = max(thread.block.cluster_passes, thread.arrivals)
