"""All that the engine knows during one run, as C structs that Python can also read.

A clock, a bag or a map is the index of a trie's root (see tries.py), and 0 when it is empty. A scope is never
SYSTEM here, since that holds no more threads than DEVICE. Sets of lanes and of warps are bit masks.
"""

from __future__ import annotations

from typing import Annotated

from gpusync.checker.engine.items import Entry, Joined, Pool, Records, Seen
from gpusync.checker.engine.tables import Event, Fault, Region, Site
from gpusync.ir.layout import I32, I64, U8, U32, U64, Bool, Inline, Ptr, Struct
from gpusync.runtime.cpu import barriers
from gpusync.targets.cpu import abi

POLLS = 4
EDITIONS = 4
MOST_VALUES = 64
"""That one PRINT or FAIL can show."""


class Overflow(Struct):
    writes: Annotated[Records, Inline()]
    reads: Annotated[Records, Inline()]
    locations: Location


class Location(Struct):
    """The strong accesses of one size to one address."""

    start: U64
    beside: Annotated[Ptr[U64], Inline(2)]
    """The next location in the list of an even word, and in that of an odd one."""
    newest: Entry
    oldest: Entry
    kept: Entry
    """Writes that have left the history and had readers; `stores` has those that had none."""
    stores: Annotated[Records, Inline()]
    loads: Annotated[Records, Inline()]
    waiters: Waiters
    depth: U32
    retired: U32
    after_writes: U32
    """The seq_cst fences that happened before its writes, and `after_reads` those before its reads."""
    after_reads: U32
    first_user: U32
    size: U8
    spread: U8
    """The narrowest scope that holds all its users."""
    narrowest: U8
    """Of the scopes that they used."""


class Queue(Struct):
    first: Thread
    last: Thread


class Waiters(Queue):
    """The threads that are parked on one location."""

    location: Location
    next: Waiters


class Poll(Struct):
    """A thread's recent reads of one address."""

    accessed: U64
    region: Region
    location: Location
    value: U64
    site: U32
    repeats: U32
    stale: U32


class Polls(Struct):
    slots: Annotated[Poll, Inline(POLLS)]
    oldest: U32


class Thread(abi.Thread):
    block: Block
    machine: Machine
    warp: Warp
    bit: U64
    """Its lane, as a mask."""
    number: U32
    fuel: I32
    accessed: U64
    """The address of the access under way."""
    next: Thread
    polls_made: Polls
    stack: U64
    """The address of its next function's local variables."""

    # A new thread has zeros from here on.
    clock: U32
    fenced: U32
    """The bag of what its fences have released."""
    pending: U32
    """The bag of what it has read, for a later fence to acquire."""
    released: U32
    """By location, the bag of what its writes there have released."""
    observed: U32
    """By location, the bag of what it has read there."""
    first_accessed: U32
    """One past the key of a location, as is `first_read`."""
    first_read: U32
    turns: U32
    slices: U32
    grace: U32
    """How many more polls it may make without parking."""
    path: U32
    """A hash of its branches since its whole warp last met."""
    position: U32
    """What its calls add to a site's position."""
    arrivals: U32
    """At its cluster's barrier."""
    timer_reads: U32
    is_stopped: Bool
    has_polled: Bool
    """Since it last changed memory. If not, `polls_made` is void."""
    has_woken: Bool
    must_wait: Bool
    """It has arrived at its cluster's barrier and not yet waited there."""
    digest: U64
    moved_in: U32
    """The last round of a proof in which it ran, and `polled_in` the last in which it read an atomic."""
    polled_in: U32
    polled_site: U32
    polled_address: U64
    polled_value: U64


class Warp(Struct):
    threads: Thread
    index: U32
    floor: U32
    """Each of its threads knows all that the others did up to this tick."""
    present: U64
    live: U64
    running: U64
    held: U64
    """Ready, but waiting for their turn in lockstep."""
    meeting: U64
    """At a lane operation with a mask."""
    overtaken: U64
    """Of `meeting` and `at_barrier`: in lockstep, the rest of the wave has gone past."""
    gathering: U64
    """At a LANE_MASK."""
    at_barrier: U64
    """Waiting for the rest of the warp."""
    asleep: U64
    """Waiting at a barrier for other warps."""
    at_cluster: U64


class Barrier(barriers.Barrier):
    sleepers: U64
    first: Thread
    first_site: U32
    is_uncounted: Bool
    clock: U32
    """What the warps that did not wait knew."""
    meeting: U32


class Block(abi.Block):
    cluster: Cluster
    warps: Warp
    threads: Thread
    storage: U64
    """That of its cluster's shared memory and shadow."""
    live_warps: U64
    open_barriers: U32
    tick: U32
    floor: U32
    clock: U32
    """What all its threads knew after its last barrier."""
    has_learnt: Bool
    """Whether any knows more now."""
    cleared: Annotated[Ptr[U32], Inline(EDITIONS)]
    """Editions of long lists whose accesses all happened before a barrier of this block."""
    has_started: Bool
    barriers: Annotated[Barrier, Inline(barriers.BARRIERS)]


class Cluster(Struct):
    """Blocks that start and leave together; without clusters, one block."""

    blocks: Block
    """Their warps, and their threads, also follow each other in memory."""
    next: Cluster
    next_free: Cluster
    live_blocks: I64
    absent: I64
    """Live threads yet to arrive at its barrier."""
    phase: U32
    arriving: U32
    """The bag of those who have arrived in this phase, and `arrived` that of the last."""
    arrived: U32
    departed: U32
    """The bag of those who have exited."""
    meeting: U32
    last_meeting: U32


class Machine(abi.Launch):
    """One run. Python fills in the fields down to the pools."""

    resume: U64
    sites: Site
    entry_site: U32
    """One after the program's own, at which a thread is before it starts and after it ends."""
    regions: Region
    """In order of address."""
    region_count: I64
    shifts: Annotated[Ptr[U32], Inline(6)]
    """By scope: threads whose numbers agree above this bit are in one group."""
    lanes: I64
    block_threads: I64
    block_warps: I64
    cluster_blocks: I64
    clusters: I64
    frame_bytes: I64
    stack_bytes: I64
    shared_bytes: I64
    """For a cluster. Its shadow follows."""

    lockstep: Bool
    splits_spaces: Bool
    """Whether a fence names an address space, so that shared memory needs a clock of its own."""
    has_acquire_fences: Bool
    has_seq_cst_fences: Bool
    has_cluster_barriers: Bool
    has_strong_reads: Bool
    forces_order: Bool
    """Whether device-wide seq_cst fences are ordered only where the run forces it."""
    levels: U32
    """A bit for each scope at which something releases or acquires."""
    ordered_levels: U32
    """A bit for each scope at which seq_cst fences are ordered as they run."""
    history: U32
    least_credit: I64
    """The fewest nodes that are made between two collections."""

    wakes_last_first: Bool
    """The order in which a group goes into the ring."""
    wakes_first_soon: Bool
    """Whether the first thread that was parked on a changed location is at once ready."""
    hands_over: Bool
    """Whether a thread that wakes others goes on only after them."""
    is_stale: Bool
    reverse: Bool
    split: Bool
    scatter: Bool
    """Whether the back of the ring is anywhere in it."""
    is_random: Bool
    random: U64
    window: I64
    """How many clusters run at once. It grows up to `resident`."""
    resident: I64
    step_limit: I64
    """From one thread's end to the next."""
    prints: Bool

    log: Event
    log_room: I64
    watches_all: Bool
    watched: Ptr[U64]
    watched_count: I64
    made_fresh: Ptr[U64]
    """Each is a site's index above a thread's number, or above NOBODY for all threads."""
    made_fresh_count: I64

    ring: Ptr[U64]
    ring_mask: U64
    joined: Joined
    seen: Seen
    heap: Annotated[Pool, Inline()]
    nodes: Annotated[Pool, Inline()]
    records: Annotated[Pool, Inline()]
    overflows: Annotated[Pool, Inline()]
    entries: Annotated[Pool, Inline()]
    locations: Annotated[Pool, Inline()]
    waiters: Annotated[Pool, Inline()]

    outcome: U32
    current: Thread
    restart_for: Region
    steps: I64
    ended_at: I64
    """The step at which a thread last ended."""
    head: U64
    tail: U64
    lingering: Annotated[Queue, Inline()]
    woken: Annotated[Queue, Inline()]
    quantum: U32
    parkings: I64
    is_calm: Bool
    """Whether threads have stopped giving way, since that only made them queue for something."""
    parked: Waiters
    all_clusters: Cluster
    free_clusters: Cluster
    admitted: I64
    finished: I64
    started_blocks: I64
    blocks_at_once: I64
    live_threads: I64
    stopped_threads: I64

    fence_order: U32
    """The bag through which seq_cst fences meet."""
    node_credit: I64
    """How many more may be made before the next collection."""
    prunings: U64
    editions: U32
    meetings: U32
    stale_accesses: I64
    junk_drawn: U64
    now: U64

    has_fault: Bool
    first_fault: Fault
    last_fault: Fault
    logged: I64
    last_event: I32
    truncated: Bool
    values: Annotated[Ptr[U64], Inline(MOST_VALUES)]
    """Of the last PRINT or FAIL."""

    graced: Bool
    patience: I64
    proving: Bool
    all_parked: Bool
    timer_was_read: Bool
    memory_was_changed: Bool
    proof_ends: I64
    round_ends: Thread
    round: U32
    saved_in: U32
    first_round: U32
    doubts: U32
    saved_digest: U64
    memory_digest: U64
