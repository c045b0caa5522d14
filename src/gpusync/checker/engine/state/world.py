"""All that the engine knows during one run, as C structs that Python can also read.

A `World` holds the memory, its shadow and the clocks. Each `Thread` belongs to a `Grid`, which is either a
kernel's launch or a single thread that follows a script, as a copy or a host thread does.

A clock, a release clock or a map is the index of a trie's root (see order/tries.py), and is 0 when it is
empty. Sets of lanes, warps, scopes and devices are bit masks. These structs point at each other, so they
share a file.
"""

from __future__ import annotations

from typing import Annotated

from gpusync.checker.engine.state import codes
from gpusync.checker.engine.state.cells import Epoch, Joined, Pool, Records, Seen, Write
from gpusync.checker.engine.state.tables import Choice, Command, Fault, LogEntry, Region, Site
from gpusync.checker.engine.state.taints import Tracking
from gpusync.ir.layout import I32, I64, U8, U32, U64, Bool, Inline, Ptr, Struct
from gpusync.runtime.cpu import barriers
from gpusync.targets.cpu import abi

SPACES = 2
"""Global and shared memory, as order/views.py numbers them."""
POLLS = 4
LOOP_DEPTHS = 3
EDITIONS = 4
START_CLOCKS = 64
MARKS = 64
"""How many groups of asynchronous operations are remembered. As on a GPU, a wait covers any older ones."""
MOST_VALUES = 64
"""The most values that one PRINT or FAIL can show."""


class Overflow(Struct):
    """The plain accesses to a word that do not fit in its `Cell`, and the word's locations."""

    writes: Annotated[Records, Inline()]
    reads: Annotated[Records, Inline()]
    locations: Location


class Location(Struct):
    """The strong accesses of one size to one address, through one proxy."""

    start: U64
    beside: Annotated[Ptr[U64], Inline(2)]
    """The next location in the list of each word that this one covers: the even word, then the odd one."""
    newest: Write
    """With `oldest`, the ends of the part of the modification order that loads can still read."""
    oldest: Write
    kept: Write
    """Older writes that had readers. `stores` has the older writes that had none."""
    narrow: Write
    """An older write that the updates since have all observed, but whose scope is narrower than theirs."""
    other_thread: Annotated[Epoch, Inline()]
    """In a series of like updates, the last by another thread. `other_block` is the last by another block.
    """
    other_block: Annotated[Epoch, Inline()]
    stores: Annotated[Records, Inline()]
    loads: Annotated[Records, Inline()]
    waiters: Waiters
    mbarrier: Mbarrier
    depth: U32
    """How many writes there are from `oldest` to `newest`."""
    retired: U32
    narrow_race: U32
    """The site and the distance of the last access that raced with `narrow`, or 0."""
    after_writes: U32
    """The seq_cst fences that happened before its writes. `after_reads` has those before its reads."""
    after_reads: U32
    first_user: U32
    size: U8
    is_async_proxy: Bool
    is_pair: Bool
    """Whether this is half of a 128-bit atomic. The 64-bit atomics on the same bytes are another location."""
    links_blocks: Bool
    """Whether threads of different blocks have communicated through this location."""
    has_store: Bool
    """Whether any of its writes was a store, as opposed to an update."""
    is_cut_short: Bool
    """Whether `oldest` is a placeholder for the earlier additions of a `Tally`, which were not kept."""
    is_named: Bool
    """Whether a thread still refers to this location, by key or by address, so that it must not be freed."""
    widest: U8
    """The widest scope that an access here can have. See `Grain`."""
    spread: U8
    """The narrowest scope that holds all the threads that have used this location."""
    narrowest: U8
    """The narrowest scope that any of their accesses had."""


class Arrivals(Struct):
    """What an mbarrier's updates have released, in all its phases so far."""

    released: U32
    by_peers: U32
    """This and `landed` are the clocks for the `View`s of those names."""
    landed: U32


class Mbarrier(Struct):
    """What the engine knows of an mbarrier, beside the counts in its word."""

    next: Mbarrier
    location: Location
    landing_site: Site
    """The last operation whose bytes were counted here. The thread `lander` issued it in phase `landed_in`.
    """
    lander: U32
    landed_in: U32
    early_site: Site
    """An operation by `early_lander` whose bytes arrived while the previous phase might still expect bytes.
    """
    early_lander: U32
    skipping_site: Site
    """An arrival by `skipper` in the second phase, made although no thread had waited for the first."""
    skipper: U32
    second_from: U32
    """The block's first tick in the second phase."""
    landed_bytes: U32
    """The bytes that operations have completed in the present phase."""
    committer: U32
    """The last thread to send it a `tcgen05.commit`, which it issued at the tick `committed_at`."""
    committed_at: U32
    piece_bytes: U32
    """The greatest common divisor of the sizes of the operations in `landed_bytes`."""
    site: U32
    """With `thread`, where and by whom the mbarrier was initialised."""
    thread: U32
    rank: U32
    queue: U32
    phases: U32
    """How many phases have completed. `awaited` is how many had when a wait last passed."""
    awaited: U32
    arriving: Annotated[Arrivals, Inline()]
    arrived: Annotated[Arrivals, Inline()]
    """What `arriving` was when the last phase completed."""
    completing_site: U32
    """With `completer` and `completing_event`, the update that completed the last phase."""
    completer: U32
    completing_event: I32
    last_event: I32
    had_bytes: Bool
    """Whether the last phase counted any bytes."""
    is_under_way: Bool
    """Whether it has been updated in its present phase."""


class Operations(Struct):
    """A thread's asynchronous operations. See order/agents.py."""

    closed: Annotated[Ptr[U32], Inline(len(codes.Queue))]
    """For each queue, the last place that takes no more accesses. `awaited` has the last place waited for."""
    awaited: Annotated[Ptr[U32], Inline(len(codes.Queue))]
    tracking_queue: U32
    """The queue of the mbarrier that tracks the present operation."""
    copy_groups: U32
    reported_group: U32
    """The last group of `wgmma` whose registers the thread was found to use too soon."""
    store_group: U32
    """With `store_site` and `store_source`, the last read of shared memory by a bulk store."""
    store_site: U32
    store_source: U64
    send_site: Site
    """With `send_source`, the last read of shared memory by a bulk copy to another block."""
    send_source: U64
    send_mbarrier: Mbarrier
    """The mbarrier that counts that copy's bytes, in its phase `send_phase`."""
    send_phase: U32
    copy_marks: Annotated[Ptr[U32], Inline(MARKS)]
    """The last place in each recent group of `cp.async`. An arrival on an mbarrier ends a place but no group.
    """
    wgmma_marks: Annotated[Ptr[U32], Inline(MARKS)]
    """The warp's `fenced_at` when each recent group was committed."""


class Visit(Struct):
    """A thread's last access to the shared memory of another block."""

    site: Site
    accessed: U64
    mbarrier: Mbarrier
    """The mbarrier that the access updated in its phase `phase`, if it did."""
    phase: U32
    tick: U32
    arrivals: U32
    """How often the thread had arrived at its cluster's barrier."""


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
    """How many reads in a row gave `value` as the newest. `stale` counts stale reads in a row."""
    stale: U32


class Polls(Struct):
    slots: Annotated[Poll, Inline(POLLS)]
    oldest: U32


class Thread(abi.Thread):
    """One thread. Its `site` is an index into its grid's `sites`; every other site number is the world's.

    It fills six cache lines. A step and a plain access need only the first three, which end at `fenced`.
    """

    block: Block
    world: World
    grid: Grid
    warp: Warp
    bit: U64
    """The thread's lane, as a mask."""
    number: U32
    """Unique in the world. See `Grid.shifts`."""
    rank_bit: U32
    """The rank of the thread's block in its cluster, as a mask."""
    accessed: U64
    """The address of the access that is under way."""
    next: Thread
    """The thread after this one in a `Queue`."""

    # The fields from here up to `stack` are zeroed for each new thread.
    clock: U32
    turns: U32
    """The steps that the thread has taken in its present quantum."""
    fuel: I32
    """How many more times the thread may go round its loops in this step."""
    timer_reads: U32
    skipped_by: U64
    """In lockstep, the lanes that have executed the site `skipped` without this one. See sync/leaving.py."""
    is_stopped: Bool
    has_woken: Bool
    """Whether the thread has woken others, and must now let them go first."""
    has_polled: Bool
    """Whether the thread has polled since it last changed memory. If it has not, `polls_made` is not valid.
    """
    waits_in_vain: Bool
    """Whether the thread has polled while no other thread could go on, and has read nothing new since."""
    has_operations: Bool
    has_visited: Bool
    has_given_up: Bool
    """Whether it has waited in vain until its watchdog fired. The thread stays at that FAIL."""
    must_wait: Bool
    """Whether the thread has arrived at its cluster's barrier and has not yet waited there."""
    position: U32
    """What the calls that the thread is in add to a site's position."""
    branches: U32
    """A hash of the branches that the thread has taken since its whole warp last converged."""
    fenced: U32
    """The release clock of the thread's fences so far, which each of its later strong writes carries."""
    pending: U32
    """The release clocks of all the writes that the thread has read, for a later fence to acquire."""
    fenced_in: Annotated[Ptr[U32], Inline(SPACES)]
    """With `pending_in`, the same for the fences that go through only one space, by that space."""
    pending_in: Annotated[Ptr[U32], Inline(SPACES)]
    released: U32
    """A map from a location to the release clock of the thread's own writes there."""
    observed: U32
    """A map from a location to the release clocks of the writes that the thread has read there."""
    tensor_known: U32
    """A trie of the `tcgen05` operations that precede the thread's next one."""
    slices: U32
    """How many whole quanta the thread has had."""
    grace: U32
    """How many more polls the thread may make without being parked."""
    arrivals: U32
    """How often the thread has arrived at its cluster's barrier."""
    first_accessed: U64
    """The address of the thread's first strong access, and `first_read` is that of its first strong read."""
    first_read: U64
    rounds: U64
    """At a barrier, the thread's round in each enclosing loop. See run/instrumenting/divergence.py."""
    cluster_sites: Annotated[Ptr[U32], Inline(2)]
    """The sites of the thread's last wait at its cluster's barrier, and of its last arrival."""
    last_covered: Annotated[Epoch, Inline()]
    """The last epoch found to precede the thread's accesses through the async proxy.

    `what` holds their space.
    """
    skipped: U32
    asked_for_mask: Bool
    """Whether the thread has asked for the active lanes since it skipped, and so may name any of them."""
    moved_in: U32
    """This and the fields below describe the thread's part in the proof of a hang.

    This is the last round in which the thread ran, and `polled_in` is the last in which it read an atomic.
    """
    polled_in: U32
    polled_site: U32
    digest: U64
    polled_address: U64
    polled_value: U64
    distances: Annotated[Ptr[I64], Inline(LOOP_DEPTHS)]
    """How far the thread is from the end of each enclosing loop. See run/instrumenting/loop_tests.py."""

    stack: U64
    """The address for the local variables of the next function that the thread calls."""
    polls_made: Polls
    operations: Operations
    """This is valid only if `has_operations` is set. `visits` has one for each rank, if `has_visited`."""
    visits: Visit


class Warp(Struct):
    """The masks say which of the lanes are in each state."""

    threads: Thread
    index: U32
    floors: Annotated[Ptr[U32], Inline(SPACES)]
    """For each space, the tick up to which the warp's accesses happen before all its threads' next ones."""
    has_arrived: Bool
    """Whether the wave has arrived at a split barrier, and has yet to wait there."""
    has_signal: Bool
    """Whether a value that another thread left has decided a branch of one of the lanes."""
    has_met: Bool
    """In lockstep, whether lanes have just been given their mask, and none has yet acted for them all."""
    has_allocated: Bool
    """Whether the warp has allocated tensor memory for its CTA pair."""
    fenced_at: U32
    """The tick of the warp's last `wgmma.fence`, and `matched_at` that of its last `match.any`."""
    matched_at: U32
    present: U64
    """The lanes that exist. `live` has those that have not exited."""
    live: U64
    running: U64
    held: U64
    """The lanes that are ready, but wait for their turn in lockstep."""
    at_collective: U64
    """The lanes that wait at a vote, shuffle or other warp collective with a mask."""
    overtaken: U64
    """In lockstep, the lanes at a collective or a barrier that the rest of the wave has gone past."""
    gathering: U64
    """The lanes that wait for the answer to a LANE_MASK."""
    at_barrier: U64
    """The lanes that wait at a barrier for the rest of this warp."""
    asleep: U64
    """The lanes that wait at a barrier for other warps."""
    at_cluster: U64
    informed: U64
    """The lanes that have seen a signal, which is a value left by another thread's strong write.

    They have either used it themselves, or may have been given it in a shuffle or a vote.
    """
    has_released: U64
    """In lockstep, the lanes for which the first lane at their fence has already made the release."""
    leaving: U64
    """In lockstep, the lanes that have skipped the barrier at which the rest wait. They are not in `live`."""


class Barrier(barriers.Barrier):
    sleepers: U64
    """The warps that wait here."""
    first: Thread
    """The first thread to arrive, and `first_site` is where it was."""
    first_site: U32
    first_rounds: U64
    is_uncounted: Bool
    clock: U32
    """What the warps that arrived without waiting knew."""
    needs_fences: Bool
    """Whether only fences order memory here: a wave's barrier is bare, or the waves' differ in their spaces.
    """
    released: U32
    """The release clock of the waves that have signalled."""
    collective: U32
    """The number that the log gives to this use of the barrier."""


class Block(abi.Block):
    launch: Grid
    cluster: Cluster
    warps: Warp
    threads: Thread
    storage: U64
    """The address of the cluster's shared memory, which its cells, definedness and taints follow."""
    live_warps: U64
    open_barriers: U32
    """The names of the barriers at which some warp has arrived."""
    tick: U32
    """The logical time of all the block's threads."""
    floors: Annotated[Ptr[U32], Inline(SPACES)]
    """For each space, the tick up to which the block's accesses happen before all its threads' next ones."""
    passed: U32
    """What the last bare barrier released, and `passed_collective` is its number in the log."""
    passed_collective: U32
    clock: U32
    """What all the block's threads knew after its last barrier."""
    cluster_passes: U32
    """How many phases of the cluster's barrier some thread of the block has waited for."""
    signalled: U32
    """One more than the number of the block's first thread to see a signal, at the tick `signalled_at`."""
    signalled_at: U32
    has_learnt: Bool
    """Whether any thread's clock has grown since the block's last barrier."""
    cleared: Annotated[Ptr[U32], Inline(EDITIONS)]
    """The `Records.edition` of some long lists whose accesses all happened before a barrier of this block."""
    has_started: Bool
    has_heard_of_others: Bool
    """Whether a thread of the block has had a signal that may come from another block."""
    has_waited: Bool
    """Whether a thread of the block has passed a GRID_WAIT."""
    has_launched_dependents: Bool
    barriers: Annotated[Barrier, Inline(barriers.BARRIERS)]


class Cluster(Struct):
    """Blocks that start and leave together. In a launch without clusters, it is one block."""

    grid: Grid
    blocks: Block
    """The blocks follow each other in memory, and so do their warps and their threads."""
    next: Cluster
    next_free: Cluster
    mbarriers: Mbarrier
    spare_mbarriers: Mbarrier
    live_blocks: I64
    absent: I64
    """How many live threads have yet to arrive at the cluster's barrier."""
    phase: U32
    arriving: U32
    """The release clock of this phase's arrivals. `arrived` is that of the last phase."""
    arrived: U32
    departed: U32
    """The release clock of the threads that have exited."""
    collective: U32
    """The number that the log gives to this phase, and `last_collective` to the last."""
    last_collective: U32


class FreeClusters(Struct):
    """Clusters that have left, whose memory can serve any grid of the same code and shape."""

    first: Cluster


class Edge(Struct):
    grid: Grid
    next: Edge


class Grid(abi.Launch):
    """One task in the world. Python fills in the fields down to `previous`."""

    resume: U64
    """The address of `void resume(Thread *)`, which runs a thread up to its next event. 0 for a script."""
    sites: Site
    """This grid's part of the world's table, which other launches of its kernel share."""
    site_count: I64
    entry_site: U32
    """The site at which a thread is before it starts and after it ends."""
    regions: Region
    """The grid's parameters, local memory and shared memory, in order of address."""
    region_count: I64
    free_clusters: FreeClusters
    shifts: Annotated[Ptr[U32], Inline(4)]
    """For each scope up to the cluster, threads whose numbers agree above this bit are in one group."""
    scopes: Annotated[Ptr[U8], Inline(33)]
    """The narrowest scope that holds two of the grid's threads, by how many top bits their numbers share."""
    lanes: I64
    block_threads: I64
    block_warps: I64
    cluster_blocks: I64
    frame_bytes: I64
    stack_bytes: I64
    shared_bytes: I64
    """The shared memory of a whole cluster."""
    lockstep: Bool
    has_acquire_fences: Bool
    has_cluster_barriers: Bool
    splits_spaces: Bool
    """Whether the grid's accesses to shared memory consult the part of a clock that is kept for them."""
    levels: U32
    """The scopes at which a release by this grid can synchronize with an acquire."""
    device: U32
    reaches: U32
    """The devices whose memory the grid may access."""

    first_thread: U32
    """The grid's threads are numbered from here, over `ranges` ranges of `2**range_shift` numbers."""
    ranges: U32
    range_shift: U32
    numbers: U32
    clusters: I64
    window: I64
    """How many clusters run at once. It grows up to `resident` when threads wait."""
    resident: I64
    after: Ptr[U64]
    """The addresses of the grids that must finish before this one starts."""
    after_count: I64
    primary: Grid
    """For a programmatic dependent launch, the grid that it may overlap."""
    commands: Command
    command_count: I64
    previous: Grid
    """For a host thread's script, the part of that thread's script before this one."""

    blockers: I64
    """How many grids have yet to finish, or to launch their dependents, before this one can start."""
    successors: Edge
    dependents: Edge
    next: Grid
    """The next grid in the scheduler's list of those that can start, or of those that are running."""
    start_clock: U32
    """What every thread knows when it starts."""
    end_clock: U32
    """What the threads knew when they exited.

    Once the grid has finished, it also covers all that they did.
    """
    early_clock: U32
    """What a dependent grid knows when it starts."""
    fenced: U32
    """With `pending`, what a host thread's next script takes over from this one."""
    pending: U32
    unsignalled_blocks: I64
    """How many blocks have neither executed LAUNCH_DEPENDENTS nor ended."""
    grid_waiters: Annotated[Queue, Inline()]
    """The threads of dependent grids that wait for this grid to finish."""
    admitted: I64
    finished: I64
    """How many clusters have left."""
    started_blocks: I64
    stopped_threads: I64
    next_command: I64
    bytes_done: U64
    """How far the script has got within its next command."""
    has_ended: Bool
    """Whether all the grid's own threads have ended. A dependent grid finishes only after its primary."""
    has_finished: Bool


class Strategy(Struct):
    """How this run makes its choices. See `run.schedules.Schedule`."""

    interleaving: U32
    staleness: U32
    is_stale: Bool
    reverse: Bool
    split: Bool
    hands_over: Bool
    """Whether a thread that wakes others goes on only after them."""
    wakes_last_first: Bool
    """Whether threads that are woken together enter the ready queue from the last to the first."""
    wakes_first_soon: Bool
    """Whether the first thread that was parked on a changed location is ready at once."""
    cancels: Bool
    """Whether every request to cancel a cluster is granted, while any has yet to start."""
    is_random: Bool
    scatter: Bool
    """Whether a thread that yields goes anywhere in the ready queue, rather than last."""
    grid_window: I64
    """How many grids run at once, until they all wait."""


class Path(Struct):
    """The choices of a run. See threads/choices.py."""

    random: U64
    followed: Choice
    followed_count: I64
    recorded: Choice
    room: I64
    length: I64


class Scheduler(Struct):
    step_limit: I64
    """The most steps from one thread's end to the next."""
    doomed_step_limit: I64
    """The limit once a fault has stopped a thread, or may be the reason that threads only poll."""
    excused_until: I64
    """The steps up to this one do not count against those limits. See run/passes/long_loops.py."""
    polled_in_vain_at: I64
    steps: I64
    ended_at: I64
    """The step at which a thread last ended."""
    current: Thread
    ring: Ptr[U64]
    """The threads that are ready are those from `head` to `tail` in this ring buffer."""
    ring_mask: U64
    head: U64
    tail: U64
    lingering: Annotated[Queue, Inline()]
    woken: Annotated[Queue, Inline()]
    quantum: U32
    parked: Waiters
    parkings: I64
    yields_are_off: Bool
    """Whether threads have stopped yielding, because it only made them pile up behind a lock."""
    startable: Grid
    """The grids that could start, in the order in which they were added, up to `last_startable`."""
    last_startable: Grid
    running: Grid
    running_count: I64
    unfinished_grids: I64
    all_clusters: Cluster
    admitted_threads: I64
    live_threads: I64
    stopped_threads: I64
    finished_blocks: I64
    blocks_at_once: I64
    sites_with_policies: I64
    now: U64
    """The virtual timer, in nanoseconds."""


class Proof(Struct):
    """The search for a cycle of states, which proves a hang. See schedule/hangs.py."""

    graced: Bool
    """Whether the parked threads have had their extra polls since anything last happened."""
    patience: I64
    is_under_way: Bool
    has_refusal: Bool
    """Whether a thread has been stopped at something that is not modelled. No wait may then time out."""
    all_parked: Bool
    timer_was_read: Bool
    memory_was_changed: Bool
    last_step: I64
    round_ends: Thread
    """The thread whose turn is the last of this round."""
    round: U32
    saved_in: U32
    first_round: U32
    doubts: U32
    """How often the state has repeated while time, or another interleaving, might still end the wait."""
    saved_digest: U64
    memory_digest: U64


class Log(Struct):
    """The events of a replay. `entries` is null in a run that keeps no log."""

    entries: LogEntry
    room: I64
    watches_all: Bool
    watched: Ptr[U64]
    """The addresses whose plain accesses are logged too."""
    watched_count: I64
    length: I64
    last_event: I32
    truncated: Bool
    collectives: U32


class Marks(Struct):
    """The nodes that the collector has found. See order/collector.py."""

    room: I64
    bits: Ptr[U64]
    """A bit for each node. These fit in the cache, as marks within the nodes would not."""
    found: Ptr[U32]
    count: I64


class World(Struct):
    """One run. Python fills in the fields down to the pools."""

    scheduler: Annotated[Scheduler, Inline()]
    strategy: Annotated[Strategy, Inline()]
    path: Annotated[Path, Inline()]
    proof: Annotated[Proof, Inline()]
    log: Annotated[Log, Inline()]
    tracking: Annotated[Tracking, Inline()]

    sites: Site
    site_count: I64
    regions: Region
    """Global memory, in order of address."""
    region_count: I64
    grids: Grid
    """In order of their threads' numbers."""
    grid_count: I64
    number_bits: I64
    """The bits of a thread's number that clocks tell apart, in whole digits."""
    device_bits: I64
    """The bits of a device's number that release clocks tell apart: none if only one device synchronizes."""

    is_live: Bool
    """Whether the run works on a program's own memory, and grids are added while it goes on."""
    host_may_act: Bool
    """Whether the host may yet change what threads wait for, so that their waiting is no hang."""
    prints: Bool
    is_strict: Bool
    """Whether no `Convention` holds."""
    orders_waves: Bool
    """Whether each step of a wave in lockstep orders all its lanes' accesses. Only probes ask for this."""
    splits_spaces: Bool
    """Whether a fence names an address space, so that shared memory needs a clock of its own."""
    has_seq_cst_fences: Bool
    has_strong_reads: Bool
    forced_level: U32
    """The scope at which seq_cst fences are ordered only where the run forces it, or 0."""
    ordered_levels: U32
    """The scopes at which seq_cst fences are ordered as they run."""
    readable_writes: U32
    """How many of the newest writes in each modification order are kept in full."""
    keeps_tallies: Bool
    """Whether a word may keep a `Tally` in place of a location. See shadow/tallies.py."""
    least_credit: I64
    """The fewest nodes that are made between two garbage collections."""

    joined: Joined
    seen: Seen
    heap: Annotated[Pool, Inline()]
    """run/passes/workspace.py fills this and the pools that follow it as one row."""
    nodes: Annotated[Pool, Inline()]
    records: Annotated[Pool, Inline()]
    overflows: Annotated[Pool, Inline()]
    writes: Annotated[Pool, Inline()]
    locations: Annotated[Pool, Inline()]
    waiters: Annotated[Pool, Inline()]

    outcome: U32
    restart_for: Region
    """After a RESTART, the region whose reads must be recorded next time. If null, tallies must be off."""
    fence_order: U32
    """The release clock through which seq_cst fences are ordered as they run."""
    node_credit: I64
    """How many more nodes may be made before the next garbage collection."""
    marks: Annotated[Marks, Inline()]
    last_line: U64
    """The stamp of the last node to start a line. See order/tries.py."""
    joins: U32
    """How many joins of nodes have been worked out, as opposed to found in the cache."""
    prunings: U64
    editions: U32
    stale_accesses: I64
    junk_drawn: U64
    junked_lanes: U64
    """The lanes that get junk from any lane, at the shuffles that have a kind of `junk`."""
    joins_halves: Bool
    """Whether a shuffle has given lane 0 a value from the upper half of 64 lanes."""
    has_mapped_atomics: Bool
    """Whether a kernel that can release or acquire has made a strong access to the host's memory."""
    is_rewriting: Bool
    """Whether the store that is being checked leaves its bytes as they were."""
    has_fault: Bool
    first_fault: Fault
    last_fault: Fault
    start_clocks: Annotated[Ptr[U32], Inline(START_CLOCKS)]
    """While a list of records is pruned, the start clocks of the grids of its newer records."""
    values: Annotated[Ptr[U64], Inline(MOST_VALUES)]
    """The values of the last PRINT or FAIL."""
