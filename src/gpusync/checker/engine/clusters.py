"""A cluster's barrier: an arrival is a release, or passes on what the thread has fenced; a wait acquires."""

from __future__ import annotations

from gpusync.checker.engine.bags import acquire, give, release
from gpusync.checker.engine.clocks import snapshot
from gpusync.checker.engine.codes import EventKind, Reason
from gpusync.checker.engine.faults import refuse
from gpusync.checker.engine.log import log_lanes
from gpusync.checker.engine.state import Cluster, Machine, Thread
from gpusync.checker.engine.tries import join
from gpusync.checker.engine.warps import ready, wake
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64
from gpusync.frontends.python.primitives import popcount
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest


@function(inline=False)
def arrive(machine: Machine, thread: Thread) -> None:
    cluster, site = thread.block.cluster, machine.sites[thread.site]
    if thread.must_wait:
        refuse(thread, site, Reason.BAD_BARRIER, 0)
        return
    log_lanes(thread.warp, thread.bit, site, EventKind.ARRIVE, _meeting(machine, cluster))
    cluster.arriving = join(machine, cluster.arriving, thread.fenced)
    if site.releases:
        cluster.arriving = release(thread, site, cluster.arriving)
    thread.arrivals += 1
    thread.must_wait = True
    ready(machine, thread)
    _count_in(machine, cluster)


@function(inline=False)
def wait(machine: Machine, thread: Thread) -> None:
    if not thread.must_wait:
        refuse(thread, machine.sites[thread.site], Reason.BAD_BARRIER, 0)
    elif thread.arrivals == thread.block.cluster.phase:
        _pass(machine, thread)
        ready(machine, thread)
    else:
        thread.warp.at_cluster |= thread.bit


@function(inline=False)
def after_exit(machine: Machine, thread: Thread) -> None:
    """An exit is a releasing arrival at every phase to come."""
    cluster = thread.block.cluster
    cluster.departed = give(thread, cluster.departed, snapshot(thread), 1 << Scope.CLUSTER)
    if thread.arrivals == cluster.phase:
        _count_in(machine, cluster)


@function
def _meeting(machine: Machine, cluster: Cluster) -> int:
    if not cluster.meeting:
        machine.meetings += 1
        cluster.meeting = machine.meetings
    return cluster.meeting


@function(inline=False)
def _count_in(machine: Machine, cluster: Cluster) -> None:
    cluster.absent -= 1
    if cluster.absent or not cluster.meeting:
        return
    cluster.phase += 1
    cluster.arrived, cluster.arriving = join(machine, cluster.arriving, cluster.departed), 0
    cluster.last_meeting, cluster.meeting = cluster.meeting, 0
    warps = machine.cluster_blocks * machine.block_warps
    for index in range(warps):
        warp = cluster.blocks.warps[index]
        cluster.absent += i64(popcount(warp.live))
        exit_site = machine.sites[machine.entry_site]
        log_lanes(warp, warp.present & ~warp.live, exit_site, EventKind.ARRIVE, cluster.last_meeting)
    for index in range(warps):
        warp = cluster.blocks.warps[index]
        lanes = left = warp.at_cluster
        warp.at_cluster = 0
        while left:
            _pass(machine, warp.threads[lowest(left)])
            left &= left - 1
        wake(machine, warp, lanes)


@function
def _pass(machine: Machine, thread: Thread) -> None:
    cluster, site = thread.block.cluster, machine.sites[thread.site]
    log_lanes(thread.warp, thread.bit, site, EventKind.PASS, cluster.last_meeting)
    acquire(thread, site, cluster.arrived)
    thread.must_wait = False
