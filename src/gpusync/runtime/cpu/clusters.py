"""Run the threads of one cluster until they end or yield, in the kernel language.

A cluster is usually one block. It stays on one worker, so nothing here is atomic.
"""

from __future__ import annotations

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import call, i64, u64
from gpusync.frontends.python.primitives import popcount
from gpusync.ir.layout import I64, U64, Bool
from gpusync.runtime.cpu.barriers import BARRIERS
from gpusync.runtime.cpu.lanes import answer, exchange, lowest, partners, select
from gpusync.runtime.cpu.state import Cluster, Notice, ResidentBlock, Warp, Worker
from gpusync.runtime.cpu.system import is_cancelled, notify
from gpusync.targets.cpu.abi import JUNK, Wait


@function
def advance(cluster: Cluster) -> bool:
    """Run each of the cluster's threads until it ends or yields. Returns whether all have ended."""
    worker = cluster.worker
    job = worker.job
    warps = job.cluster_blocks * job.block_warps
    for index in range(warps):
        warp = cluster.warps[index]
        warp.ready |= warp.yielded
        warp.yielded = 0
    while True:
        live: U64 = 0
        for rank in range(job.cluster_blocks):
            _run_block(worker, cluster.blocks[rank])
            live |= cluster.blocks[rank].live_warps
        if not live:
            return True
        if is_cancelled(job):
            return False
        if not (cluster.arriving and _pass_cluster_barrier(cluster, warps)):
            break
    for index in range(warps):
        if cluster.warps[index].yielded:
            return False
    notify(worker, Notice.DEADLOCK, cluster.address)
    return False


@function
def _run_block(worker: Worker, block: ResidentBlock) -> None:
    job = worker.job
    ran = True
    while ran and block.live_warps and not is_cancelled(job):
        ran = False
        for index in range(job.block_warps):
            if block.warps[index].ready:
                ran = True
                _run_warp(worker, block, index)


@function
def _run_warp(worker: Worker, block: ResidentBlock, index: int) -> None:
    warp = block.warps[index]
    while warp.ready:
        lanes = warp.ready
        warp.ready = 0
        waits = u64(call(worker.job.run, np.uint32, warp.threads, lanes, worker.fuel))
        while waits:
            wait = lowest(waits)
            waits &= waits - 1
            stopped = select(warp.threads, lanes, lambda thread: thread.wait == wait) if waits else lanes  # noqa: B023
            lanes &= ~stopped
            _note_wait(worker, block, warp, stopped, wait)
        if warp.at_collective:
            _complete_collectives(worker, warp)
        if warp.at_lane_mask and not warp.ready:
            _complete_lane_masks(warp)
        if warp.in_step and not warp.ready | warp.yielded:
            _step_wave(warp)
    if not warp.live:
        block.live_warps &= ~(1 << index)
        for name in range(BARRIERS if block.open_barriers else 0):
            if block.open_barriers >> name & 1:
                _pass_barrier(worker, block, name)
    elif warp.at_barrier == warp.live:
        _arrive(worker, block, index)


@function
def _note_wait(worker: Worker, block: ResidentBlock, warp: Warp, lanes: U64, wait: int) -> None:
    """Put lanes that have stopped into the warp's mask for what they wait for."""
    if wait == Wait.BARRIER:
        warp.at_barrier |= lanes
    elif wait >= Wait.SYNC_LANE:
        warp.at_collective |= lanes
    elif wait <= Wait.FAILED:
        warp.live &= ~lanes
        worker.busy = True
    elif wait <= Wait.SPIN:
        warp.yielded |= lanes
        worker.busy |= wait == Wait.YIELD
    elif wait <= Wait.BARRIER_WAIT:
        warp.at_barrier |= lanes
        warp.named |= lanes
    elif wait == Wait.LANE_MASK:
        warp.at_lane_mask |= lanes
    elif wait == Wait.ACTIVE_LANES:
        warp.in_step |= lanes
    elif wait == Wait.CLUSTER_ARRIVE:
        warp.cluster_arrived |= lanes
        warp.ready |= lanes
        block.cluster.arriving = True
    else:
        warp.at_cluster |= lanes & warp.cluster_arrived
        warp.ready |= lanes & ~warp.cluster_arrived


@function(inline=False)
def _complete_collectives(worker: Worker, warp: Warp) -> None:
    """Complete each lane operation at which all the live lanes of its mask are waiting."""
    threads, waiting = warp.threads, warp.at_collective
    while waiting:
        lane = lowest(waiting)
        group = partners(threads, waiting, lane, warp.live)
        named = threads[lane].mask & warp.live
        waiting &= ~group
        if group == named:
            exchange(threads, group, JUNK)
            warp.at_collective &= ~group
            warp.ready |= group
        elif group & ~named:
            notify(worker, Notice.OUTSIDE_MASK, threads[lowest(group & ~named)].address)


@function(inline=False)
def _complete_lane_masks(warp: Warp) -> None:
    """Answer each LANE_MASK with the lanes that wait at it. No other lane can run, so no more will come."""
    while warp.at_lane_mask:
        site = warp.threads[lowest(warp.at_lane_mask)].site
        group = select(warp.threads, warp.at_lane_mask, lambda thread: thread.site == site)  # noqa: B023
        answer(warp.threads, group, group)
        warp.at_lane_mask &= ~group
        warp.ready |= group


@function(inline=False)
def _step_wave(warp: Warp) -> None:
    """Resume the lanes that are earliest in the code, since they may yet reach the other lanes."""
    earliest, lanes = warp.threads[lowest(warp.in_step)].operand, warp.in_step
    while lanes:
        earliest = min(earliest, warp.threads[lowest(lanes)].operand)
        lanes &= lanes - 1
    group = select(warp.threads, warp.in_step, lambda thread: thread.operand == earliest)
    answer(warp.threads, group, group)
    warp.in_step &= ~group
    warp.ready = group


@function
def _arrive(worker: Worker, block: ResidentBlock, index: int) -> None:
    """Count a warp's arrival at a barrier, once all its live lanes have stopped at the same one."""
    warp = block.warps[index]
    name: I64 = 0
    threads: I64 = 0
    votes: I64 = 0
    waits = True
    if warp.named:
        first = warp.threads[lowest(warp.named)]
        if first.wait == Wait.BARRIER_WAIT:
            _await_others(block, index)
            return
        name, threads, waits = i64(first.operand), i64(first.mask), first.wait == Wait.NAMED_SYNC
        if name >= BARRIERS:
            notify(worker, Notice.BAD_BARRIER, first.address)
            return
        agreeing = select(warp.threads, warp.named, lambda thread: thread.operand == name)
        if agreeing != (warp.live if name else warp.named):
            return
        votes = i64(popcount(select(warp.threads, warp.named, lambda thread: thread.value != 0)))
    barrier = block.barriers[name]
    if not block.open_barriers >> name & 1:
        block.open_barriers |= 1 << name
        barrier.reset()
    barrier.arrive(index, threads, votes)
    if waits:
        warp.barrier = name
    else:
        _leave_barrier(warp)
    _pass_barrier(worker, block, name)


@function
def _await_others(block: ResidentBlock, index: int) -> None:
    if block.open_barriers & 1 and block.barriers[0].arrived >> index & 1:
        block.warps[index].barrier = 0
    else:
        _leave_barrier(block.warps[index])


@function
def _pass_barrier(worker: Worker, block: ResidentBlock, name: int) -> None:
    barrier = block.barriers[name]
    if barrier.is_complete(block.live_warps, worker.job.lanes):
        block.open_barriers &= ~(1 << name)
        for index in range(worker.job.block_warps):
            warp = block.warps[index]
            if warp.barrier == name:
                answer(warp.threads, warp.named, u64(barrier.votes))
                _leave_barrier(warp)


@function
def _leave_barrier(warp: Warp) -> None:
    warp.ready = warp.at_barrier
    warp.at_barrier = 0
    warp.named = 0
    warp.barrier = -1


@function(inline=False)
def _pass_cluster_barrier(cluster: Cluster, warps: I64) -> Bool:
    for index in range(warps):
        if cluster.warps[index].live & ~cluster.warps[index].cluster_arrived:
            return False
    for index in range(warps):
        warp = cluster.warps[index]
        warp.ready |= warp.at_cluster
        warp.at_cluster = 0
        warp.cluster_arrived = 0
    cluster.arriving = False
    return True
