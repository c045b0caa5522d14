"""The scheduler's records, for one launch."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from gpusync.ir.layout import I32, I64, U32, U64, Bool, Inline, Ptr, Struct
from gpusync.runtime.cpu.barriers import BARRIERS, Barrier
from gpusync.targets.cpu.abi import Block, Launch, Thread

VOTERS = 32
"""The number of bits with which workers vote that a launch is stalled."""
Counter = Annotated[Ptr[I64], Inline(8)]
"""A counter that workers share, in its first word. The other words keep other fields off its cache line."""


class Notice(IntEnum):
    """What a worker asks Python to deal with."""

    REPORT = 0
    """The `subject` is a thread at a PRINT, PRINTF or FAIL."""
    OUTSIDE_MASK = 1
    """The `subject` is a thread at a lane operation whose mask leaves it out."""
    BAD_BARRIER = 2
    """The `subject` is a thread that names a barrier that does not exist."""
    DEADLOCK = 3
    """The `subject` is a cluster in which no thread can run."""
    NO_MEMORY = 4
    OUT_OF_TIME = 5


class Job(Launch):
    """A launch. Python fills in the fields down to `handler`, once for each geometry."""

    run: U64
    """The address of the kernel's warp entry if it `suspends`, else of its block entry."""
    suspends: Bool
    lanes: I64
    block_threads: I64
    """The threads that the scheduler runs for one block. With fused lanes, each stands for a warp."""
    block_warps: I64
    cluster_blocks: I64
    clusters: I64
    largest_claim: I64
    """The most clusters that a worker takes at a time."""
    most_resident: I64
    """The most clusters that may be resident on one worker."""
    workers: I64
    frame_bytes: I64
    blocks_at: I64
    """This and the next five are offsets from the start of a `Cluster`, within its allocation."""
    warps_at: I64
    threads_at: I64
    frames_at: I64
    locals_at: I64
    shared_at: I64
    cluster_bytes: I64
    most_time: I64
    """The time limit in nanoseconds, or 0 for none."""
    handler: U64
    """A Python callable that takes the address of a `Worker` with a `notice`."""

    error: Annotated[Ptr[U64], Inline(3)]
    """The first exception raised, as `PyErr_Fetch` gives it."""
    cancelled: Counter
    claimed: Counter
    """The number of clusters that workers have taken from the grid."""
    joined: Counter
    """The number of workers that have started, from which each gets its `bit`."""
    present: Counter
    """A mask with the `bit` of each worker that is running clusters."""
    stalled: Counter
    """Two masks.

    The low one has the `bit` of each worker that has stalled since a cluster last ended. The high one,
    shifted by VOTERS, has those that were still stalled a round later.
    """
    working: Counter
    """The number of helper threads that may be running the kernel."""
    owners: Counter
    """The number of host threads that may still read this record. The last of them frees it."""


class Warp(Struct):
    """Masks of a warp's lanes. Each live lane is in exactly one of the masks from `ready` to `at_cluster`."""

    threads: Thread
    live: U64
    ready: U64
    yielded: U64
    at_collective: U64
    """The lanes that wait at a lane operation that has a mask."""
    at_lane_mask: U64
    """The lanes that wait at a LANE_MASK."""
    in_step: U64
    """The lanes that wait at an ACTIVE_LANES."""
    at_barrier: U64
    at_cluster: U64
    named: U64
    """The lanes of `at_barrier` that stopped at a NAMED_BARRIER."""
    cluster_arrived: U64
    """The lanes that have arrived at the cluster's barrier, whether or not they wait there yet."""
    barrier: I64
    """The number of the barrier at which the whole warp has arrived and now waits, or -1."""


class ResidentBlock(Block):
    cluster: Cluster
    warps: Warp
    live_warps: U64
    open_barriers: U32
    """A bit for each barrier at which some warp has arrived."""
    barriers: Annotated[Barrier, Inline(BARRIERS)]


class Cluster(Struct):
    worker: Worker
    next: Cluster
    blocks: ResidentBlock
    warps: Warp
    """The warps of all the cluster's blocks, as one array."""
    arriving: Bool
    """Whether a thread has arrived at the cluster's barrier since it was last passed."""


class Worker(Struct):
    """One host thread's part in a launch: the caller's, or a helper's."""

    job: Job
    fuel: Annotated[Ptr[I32], Inline(1)]
    """How many more loop back edges may be taken before the worker next checks in."""
    first: Cluster
    """The oldest resident cluster, which heads a list of `resident` clusters that ends at `last`."""
    last: Cluster
    spare: Cluster
    """The head of a list of clusters that have ended, whose memory is reused."""
    resident: I64
    next_index: I64
    end_index: I64
    """The clusters from `next_index` up to this index are claimed by the worker, and not yet started."""
    busy: Bool
    """Whether any thread has done more than spin in this round."""
    idle_since: I64
    """The time of the first round since which no cluster has ended, or 0."""
    yield_at: I64
    """The earliest time at which a worker that only spins yields its core again."""
    crowding: I64
    """A score of how often the worker has lost its core lately. See `stalls.CROWDING_STEP`."""
    leaving: Bool
    """Whether the worker has stopped claiming clusters, because it keeps losing its core."""
    bit: I64
    """The worker's bit in the job's masks.

    Past VOTERS workers the bits repeat, which only makes them agree sooner that all are stalled.
    """
    is_caller: Bool
    helpers: I64
    """The number of helper threads that the caller has started."""
    started_at: I64
    signals_at: I64
    """The time at which Python's signal handlers last ran."""
    notice: U32
    subject: U64
    """The address of the thread or cluster that `notice` is about."""
    values: U64
    """For a REPORT, the address of the values to show."""
