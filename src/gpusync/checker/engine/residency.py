"""Let blocks in and out. They start in index order, as on a GPU, and only so many are resident at once."""

from __future__ import annotations

from gpusync.checker.engine.chance import draw
from gpusync.checker.engine.codes import LANE_BITS, LOCALS_AT, SHARED_AT, SHARED_STRIDE, Outcome, Stop
from gpusync.checker.engine.items import Cell
from gpusync.checker.engine.pools import carve, fill
from gpusync.checker.engine.queues import push_back, push_front
from gpusync.checker.engine.regions import WORD
from gpusync.checker.engine.shadow import wipe
from gpusync.checker.engine.state import EDITIONS, Block, Cluster, Machine, Thread, Warp
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, size_of, u64
from gpusync.frontends.python.primitives import static_range
from gpusync.ir.layout import I64, U32, U64, Bool, Ptr
from gpusync.ir.ops import ALL_LANES
from gpusync.ir.types import Scope

JUNK_BYTE = 0xCD
"""What shared memory holds at first: a large negative integer or float of any size."""
RENEWED_FROM = Thread.layout().fields["clock"].offset


@function(inline=False)
def admit(machine: Machine) -> None:
    """Fill the window."""
    while machine.admitted < min(machine.clusters, machine.finished + machine.window):
        cluster = machine.free_clusters
        if cluster:
            machine.free_clusters = cluster.next_free
        else:
            cluster = _build_cluster(machine)
        if machine.outcome > Outcome.PRINTED:
            return
        _start_cluster(machine, cluster, machine.admitted)
        machine.admitted += 1


@function
def can_widen(machine: Machine) -> Bool:
    return machine.admitted < machine.clusters and machine.window < machine.resident


@function
def widen(machine: Machine, factor: I64) -> None:
    machine.window = min(machine.window * factor, machine.resident)
    admit(machine)


@function(inline=False)
def retire(machine: Machine, block: Block) -> None:
    """The block's last thread has ended."""
    cluster = block.cluster
    machine.started_blocks -= 1
    cluster.live_blocks -= 1
    if cluster.live_blocks:
        return
    wipe(machine, Cell.at(block.storage + u64(machine.shared_bytes)), machine.shared_bytes // WORD)
    cluster.next_free, machine.free_clusters = machine.free_clusters, cluster
    machine.finished += 1
    if machine.finished == machine.clusters:
        machine.outcome = max(machine.outcome, Outcome.FINISHED)
    admit(machine)


@function(inline=False)
def _build_cluster(machine: Machine) -> Cluster:
    """Room for a cluster, with all filled in that is the same for each that will use it."""
    blocks, heap = machine.cluster_blocks, machine.heap
    warps, threads = blocks * machine.block_warps, blocks * machine.block_threads
    cluster = Cluster.at(carve(machine, heap, size_of(Cluster)))
    cluster.blocks = Block.at(carve(machine, heap, blocks * size_of(Block)))
    first_warp = Warp.at(carve(machine, heap, warps * size_of(Warp)))
    first_thread = Thread.at(carve(machine, heap, threads * size_of(Thread)))
    frames = carve(machine, heap, threads * machine.frame_bytes)
    stacks = carve(machine, heap, threads * machine.stack_bytes)
    storage = carve(machine, heap, machine.shared_bytes + machine.shared_bytes // WORD * size_of(Cell))
    if machine.outcome > Outcome.PRINTED:
        return cluster
    cluster.next, machine.all_clusters = machine.all_clusters, cluster

    for rank in range(blocks):
        block = cluster.blocks[rank]
        block.launch, block.cluster, block.storage = machine, cluster, storage
        block.cluster_shared, block.shared = SHARED_AT, SHARED_AT + rank * SHARED_STRIDE
        block.warps = first_warp[rank * machine.block_warps]
        block.threads = first_thread[rank * machine.block_threads]
        _build_block(machine, block)
    for index in range(threads):
        first_thread[index].frame = frames + u64(index * machine.frame_bytes)
        first_thread[index].locals = stacks + u64(index * machine.stack_bytes)
    return cluster


@function
def _build_block(machine: Machine, block: Block) -> None:
    for index in range(machine.block_warps):
        warp = block.warps[index]
        warp.threads, warp.index = block.threads[index * machine.lanes], index
        warp.present = u64(ALL_LANES) >> 64 - min(
            machine.lanes, machine.block_threads - index * machine.lanes
        )
    width, height = machine.num_threads[0], machine.num_threads[1]
    for index in range(machine.block_threads):
        thread = block.threads[index]
        thread.machine, thread.block, thread.warp = machine, block, block.warps[index // machine.lanes]
        thread.lane = index % machine.lanes
        thread.bit = u64(1) << thread.lane
        thread.id[0], thread.id[1], thread.id[2] = (
            index % width,
            index // width % height,
            index // width // height,
        )


@function
def _start_cluster(machine: Machine, cluster: Cluster, index: I64) -> None:
    cluster.live_blocks = machine.cluster_blocks
    cluster.absent = machine.cluster_blocks * machine.block_threads
    cluster.phase = cluster.arriving = cluster.arrived = cluster.departed = cluster.meeting = 0
    machine.live_threads += cluster.absent
    fill(cluster.blocks.storage, JUNK_BYTE, machine.shared_bytes)
    for rank in range(machine.cluster_blocks):
        block = cluster.blocks[rank]
        _place(machine, block, index, rank)
        _start_block(
            machine, block, index << machine.shifts[Scope.CLUSTER] | rank << machine.shifts[Scope.BLOCK]
        )
        _enqueue_block(machine, block)


@function
def _place(machine: Machine, block: Block, cluster: I64, rank: I64) -> None:
    for axis in static_range(3):
        size = i64(machine.cluster_size[axis])
        clusters = machine.num_blocks[axis] // size
        block.id[axis] = cluster % clusters * size + rank % size
        cluster, rank = cluster // clusters, rank // size


@function
def _start_block(machine: Machine, block: Block, number: U32) -> None:
    block.tick, block.floor, block.clock, block.has_learnt, block.has_started = 1, 0, 0, False, False
    for slot in static_range(EDITIONS):
        block.cleared[slot] = 0
    block.live_warps = u64(ALL_LANES) >> 64 - machine.block_warps
    for index in range(machine.block_warps):
        warp = block.warps[index]
        warp.live = warp.running = warp.present
        warp.floor = 0
    for index in range(machine.block_threads):
        thread = block.threads[index]
        thread.number = number | thread.warp.index << LANE_BITS | thread.lane
        thread.wait, thread.site, thread.stack = Stop.STARTING, machine.entry_site, LOCALS_AT
        Ptr[U32].at(thread.frame)[0] = 0
        for word in static_range(RENEWED_FROM // 8, size_of(Thread) // 8):
            Ptr[U64].at(thread.address)[word] = 0


@function
def _enqueue_block(machine: Machine, block: Block) -> None:
    """In a random schedule the block goes first or last, and starts from any of its threads."""
    count, first = machine.block_threads, 0
    in_front, backwards = machine.reverse, False
    if machine.is_random and not machine.is_calm:
        first = i64(draw(machine, machine.block_warps)) * machine.lanes
        in_front, backwards = not machine.scatter and draw(machine, 2) == 0, draw(machine, 2) == 0
    for step in range(count):
        index = first + (count - 1 - step if backwards else step)
        thread = block.threads[index - count if index >= count else index]
        if in_front:
            push_front(machine, thread)
        else:
            push_back(machine, thread)
