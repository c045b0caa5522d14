"""Take clusters from the grid, in order, and make them resident on a worker. In the kernel language."""

from __future__ import annotations

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i32, i64, size_of, u64
from gpusync.frontends.python.primitives import atomic_add, atomic_load
from gpusync.ir.layout import U32, Bool, Ptr
from gpusync.ir.ops import ALL_LANES, RANK_SHIFT
from gpusync.runtime.cpu.state import Cluster, Job, Notice, ResidentBlock, Warp, Worker
from gpusync.runtime.cpu.system import c_call, notify
from gpusync.targets.cpu.abi import SHARED_ALIGNMENT, Thread


@function
def unclaimed(job: Job) -> int:
    return int(job.clusters - atomic_load(job.claimed, 0, "relaxed"))


@function(inline=False)
def admit(worker: Worker) -> Bool:
    """Add the next cluster to the end of the worker's list. False if there is none."""
    job = worker.job
    if worker.next_index >= worker.end_index:
        if worker.leaving:
            return False
        # Claims shrink towards the end of the grid, so that the workers finish together.
        count = max(1, min(job.largest_claim, unclaimed(job) // (4 * job.workers)))
        worker.next_index = atomic_add(job.claimed, 0, count)
        worker.end_index = min(worker.next_index + count, job.clusters)
        if worker.next_index >= job.clusters:
            return False
    cluster = worker.spare
    if cluster:
        worker.spare = cluster.next
    else:
        cluster = _create(worker)
        if not cluster:
            notify(worker, Notice.NO_MEMORY, 0)
            return False
    _place(job, cluster, worker.next_index)
    if job.suspends:
        _restart(job, cluster)
    worker.next_index += 1
    worker.resident += 1
    cluster.next = Cluster.at(0)
    if worker.last:
        worker.last.next = cluster
    else:
        worker.first = cluster
    worker.last = cluster
    return True


@function
def retire(worker: Worker, cluster: Cluster, previous: Cluster) -> None:
    """Move a cluster from the worker's list, in which it follows `previous`, to its spares."""
    if previous:
        previous.next = cluster.next
    else:
        worker.first = cluster.next
    if cluster is worker.last:
        worker.last = previous
    cluster.next = worker.spare
    worker.spare = cluster
    worker.resident -= 1


@function
def free_all(cluster: Cluster) -> None:
    while cluster:
        following = cluster.next
        c_call("free", None, cluster.address)
        cluster = following


@function(inline=False)
def _create(worker: Worker) -> Cluster:
    """Allocate a cluster, and set the fields that stay the same each time that it is reused."""
    job = worker.job
    base = c_call("aligned_alloc", np.uint64, u64(SHARED_ALIGNMENT), job.cluster_bytes)
    cluster = Cluster.at(base)
    if not cluster:
        return cluster
    cluster.worker = worker
    cluster.blocks = ResidentBlock.at(base + u64(job.blocks_at))
    cluster.warps = Warp.at(base + u64(job.warps_at))
    for rank in range(job.cluster_blocks):
        block = cluster.blocks[rank]
        block.launch = job
        block.cluster = cluster
        block.cluster_shared = base + u64(job.shared_at)
        block.shared = block.cluster_shared + (u64(rank) << RANK_SHIFT)
        block.peer = cluster.blocks[min(rank ^ 1, job.cluster_blocks - 1)]
        block.warps = cluster.warps[rank * job.block_warps]
        if job.suspends:
            _create_threads(job, block, base, rank * job.block_threads)
    return cluster


@function
def _create_threads(job: Job, block: ResidentBlock, base: int, first: int) -> None:
    threads = Thread.at(base + u64(job.threads_at))[first]
    c_call("memset", None, threads.address, i32(0), job.block_threads * size_of(Thread))
    for index in range(job.block_warps):
        block.warps[index].threads = threads[index * job.lanes]
    x = y = z = 0
    for index in range(job.block_threads):
        thread = threads[index]
        thread.id[0], thread.id[1], thread.id[2] = x, y, z
        thread.lane = index & (job.lanes - 1)
        thread.block = block
        thread.frame = base + u64(job.frames_at + (first + index) * job.frame_bytes)
        thread.locals = base + u64(job.locals_at + (first + index) * job.local_bytes)
        x += 1
        if x == job.num_threads[0]:
            x, y = 0, y + 1
            if y == job.num_threads[1]:
                y, z = 0, z + 1


@function
def _place(job: Job, cluster: Cluster, index: int) -> None:
    """Give the blocks their ids. Clusters in the grid, and blocks in a cluster, count along x first."""
    if job.clusters == job.num_blocks[0] and job.cluster_blocks == 1:
        ids = cluster.blocks.id
        ids[0], ids[1], ids[2] = index, 0, 0
        return
    for rank in range(job.cluster_blocks):
        outer, inner = index, rank
        for axis in range(3):
            size = i64(job.cluster_size[axis])
            across = job.num_blocks[axis] // size
            cluster.blocks[rank].id[axis] = outer % across * size + inner % size
            outer //= across
            inner //= size


@function
def _restart(job: Job, cluster: Cluster) -> None:
    """Reset a cluster's warps and threads to their start. A new cluster's memory may hold anything."""
    cluster.arriving = False
    for rank in range(job.cluster_blocks):
        block = cluster.blocks[rank]
        block.live_warps = u64(ALL_LANES) >> (64 - job.block_warps)
        block.open_barriers = block.state = 0
        for index in range(job.block_warps):
            warp = block.warps[index]
            warp.live = warp.ready = u64(ALL_LANES) >> (
                64 - min(job.lanes, job.block_threads - index * job.lanes)
            )
            warp.yielded = warp.at_collective = warp.at_lane_mask = warp.in_step = warp.at_barrier = 0
            warp.at_cluster = warp.named = warp.cluster_arrived = 0
            warp.barrier = -1
    states, stride = Ptr[U32].at(cluster.address + u64(job.frames_at)), job.frame_bytes >> 2
    for index in range(job.cluster_blocks * job.block_threads):
        states[index * stride] = 0
