"""All that the engine knows during one run, as C structs that Python can also read.

A clock, a bag or a map is the index of a trie's root (see tries.py), and 0 when it is empty. A scope is never
SYSTEM here, since that holds no more threads than DEVICE. Sets of lanes and of warps are bit masks.
"""

from __future__ import annotations

from typing import Annotated

from gpusync.ir.layout import I32, I64, U8, U32, U64, Bool, Inline, Ptr, Struct
from gpusync.runtime.cpu import barriers
from gpusync.targets.cpu import abi

POLLS = 4
EDITIONS = 4
MOST_VALUES = 64
"""That one PRINT or FAIL can show."""


class Pool(Struct):
    """Items of one size, in zeroed memory of their own. There is some slack after `end`."""

    start: U64
    next: U64
    end: U64
    free: U64
    """The last item given back, whose first word is the address of the one before."""


class Node(Struct):
    children: Annotated[Ptr[U32], Inline(8)]
    floor: U32
    marked: U32


class Joined(Struct):
    left: U32
    right: U32
    result: U32


class Region(Struct):
    """Addresses that may be accessed. Those of shared memory are repeated for each rank of a cluster."""

    start: U64
    size: U64
    data: U64
    """Add an address to get the host's. For shared and local memory, also add the owner's storage."""
    shadow: U64
    """Likewise: add the address of a word, times the size of a `Cell` over that of a word."""
    copy: U64
    """Where to move the data before it is first written, or 0."""
    area: U8
    rank: U8
    records_reads: Bool
    was_read: Bool
    is_trusted: Bool
    """Whether races in it go unreported."""


class Site(Struct):
    """An instruction: what Python says of it, then what the run learns."""

    index: U32
    position: U32
    """In lockstep, lanes at the lowest go first."""
    kind: U8
    scope: U8
    area: U8
    size: U8
    extent: U8
    """The bytes of the whole vector, to which it is aligned."""
    operands: U8
    acquires: Bool
    releases: Bool
    is_seq_cst: Bool
    remembers: Bool
    """Whether a later access to the same address may acquire more of what this one read."""
    leaves_release: Bool
    """Whether a later write to the same address may release less than this one."""
    is_aligned: Bool
    is_noncoherent: Bool
    """A load through a cache that is for memory which the launch does not write."""
    copy: U8
    update: U8
    number: U8
    staleness: U8
    courtesy: U8
    junk: U8

    reached: Bool
    widest: U8
    facet: U8
    """Which of a clock's parts orders accesses to `region`."""
    region: Region
    """The last that it accessed. That holds any address less than `room` past `start`."""
    start: U64
    room: U64
    faults: Fault


class Stamp(Struct):
    """A past access."""

    thread: U32
    tick: U32
    what: U32
    """The site's index, and below it four bits for the bytes of the word. With no bytes it is void."""


class Stamps(Stamp):
    """Alike accesses by the threads `thread + lane`."""

    lanes: U32


class Record(Stamps):
    next: Record


class Records(Struct):
    """A list, newest first."""

    first: Record
    count: U32
    pruned: U32
    """How many were left when it was last pruned."""
    edition: U32
    """A number that is this list's alone until it next grows, or 0."""


class Seen(Struct):
    """While a list is pruned: the lanes of which it has a record so far."""

    pruning: U64
    thread: U32
    what: U32
    lanes: U32


class Cell(Struct):
    """The plain accesses to one 4-byte word that a later access might race with."""

    write: Annotated[Stamp, Inline()]
    read: Annotated[Stamps, Inline()]
    more: U32
    """One past the index of its `Overflow`, or 0."""


class Overflow(Struct):
    writes: Annotated[Records, Inline()]
    reads: Annotated[Records, Inline()]
    locations: Location


class Entry(Struct):
    """One strong write. A history may begin with an entry by NOBODY, for the value that it started from."""

    older: Entry
    newer: Entry
    value: U64
    thread: U32
    tick: U32
    site: U32
    message: U32
    """The bag that a mutual read of it receives."""
    event: I32
    is_update: Bool
    linked: Bool
    """An update, mutual with the write that it read."""
    supersedes: Bool
    """The write before it happened before it."""
    is_seq_cst: Bool
    readers: Annotated[Records, Inline()]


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
    """Of `meeting`: in lockstep, the rest of the wave has gone past."""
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


class Fault(Struct):
    next_here: Fault
    next: Fault
    reason: U32
    site: U32
    thread: U32
    other_site: U32
    other_thread: U32
    event: I32
    count: U64
    detail: U64
    """An address, a mask, or where a FAIL's values are."""
    writes: Bool
    other_writes: Bool
    distance: U8


class Event(Struct):
    """See `run.events.Event`."""

    kind: U32
    site: U32
    thread: U32
    accessed: U64
    value: U64
    source: I32
    newest: I32
    lanes: U64
    meeting: U32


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
