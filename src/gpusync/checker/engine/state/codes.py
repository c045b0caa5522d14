"""The enumerations and constants that the engine shares with the Python code that drives it."""

from __future__ import annotations

from enum import IntEnum, IntFlag

from gpusync.ir.ops import RANK_SHIFT


class SiteKind(IntEnum):
    """What an instruction is to the checker. Code compares ranges of these, so their order matters."""

    LOAD = 0
    STORE = 1
    ATOMIC_LOAD = 2
    ATOMIC_STORE = 3
    UPDATE = 4
    REDUCTION = 5
    """An update whose result is not asked for: PTX's `red`. Its read never acquires."""
    CAS = 6
    FENCE = 7
    BARRIER = 8
    """A barrier for a whole block or, in PTX, for some of its warps."""
    BARRIER_ARRIVE = 9
    CLUSTER_ARRIVE = 10
    CLUSTER_WAIT = 11
    SYNC_LANE = 12
    LANE_OPERATION = 13
    """A vote, shuffle, match or reduction: the lanes wait for each other, but order no memory."""
    LANE_MASK = 14
    LOOP = 15
    """The end of a loop's body, or a recursive call: where a thread that runs for long is interrupted."""
    FAIL = 16
    PRINT = 17
    GRID_WAIT = 18
    """A programmatic dependent launch waits here until its primary grid has finished."""
    LAUNCH_DEPENDENTS = 19
    ASYNC_BEGIN = 20
    ASYNC_COMMIT = 21
    ASYNC_WAIT = 22
    PROXY_FENCE = 23
    REGISTER = 24
    """A mark on a register of a `wgmma`, or its test."""


class EventKind(IntEnum):
    READ = 0
    """A load, or a CAS that failed."""
    WRITE = 1
    UPDATE = 2
    """A read and a write in one."""
    FENCE = 3
    COLLECTIVE = 4
    """Threads order their memory with each other, all at once: a whole-block barrier or a warp sync."""
    ARRIVE = 5
    """A thread arrives at a counted, cluster or bare barrier, before each PASS of the same `collective`.

    At a bare one, the event's value is ABSENT if the thread has exited or skipped the barrier.
    """
    PASS = 6
    START = 7
    """One of several tasks starts, after all that it depends on. The event's thread is the task's first."""
    GRID_WAIT = 8
    """The thread goes on after the end of its grid's primary."""
    LAUNCH_DEPENDENTS = 9
    """The first thread of its block to do so lets a dependent grid start."""
    ASYNC_BEGIN = 10
    """An asynchronous operation starts. The event's value is the address of its mbarrier, if it has one."""
    ASYNC_COMMIT = 11
    ASYNC_WAIT = 12
    """The event's value is how many of the newest groups the thread does not wait for."""
    PROXY_FENCE = 13
    """The event's value is the address of the tensor map that it acquires, if it does."""
    MEET = 14
    """The threads of a warpgroup wait for each other, and order no memory. The event's thread is one."""


class Reason(IntEnum):
    """What exactly went wrong."""

    RACE = 1
    SAME_VALUE = 2
    """Only a note: lanes of one warp stored one value at one site."""

    NOT_IN_MASK = 3
    LANE_ELSEWHERE = 4
    """A lane that the mask names waits at another instruction, and will never come."""
    ABSENT_SOURCE = 5
    """A shuffle read a lane that took no part. A note if the value made no difference."""

    DIFFERENT_BARRIERS = 6
    DIFFERENT_COUNTS = 7
    BAD_BARRIER = 8
    """A name or a count that no barrier has, or a cluster's barrier not used as arrive, wait, arrive, ..."""
    DIFFERENT_ROUNDS = 16
    """Threads reach one barrier in different rounds of a loop."""
    SKIPPED_BARRIER = 26
    """A thread has exited or gone past a barrier that is for every thread, as OpenCL's are."""

    OUT_OF_RANGE = 9
    MISALIGNED = 10
    WRONG_SPACE = 11
    READ_ONLY = 12
    BLOCK_EXITED = 13
    """An access to the shared memory of another block of the cluster, whose threads may all have ended."""
    BLOCK_NOT_STARTED = 17
    """Likewise, but the other block may not have started."""
    UNAWAITED = 18
    """A block ends while an asynchronous operation on its shared memory is in flight."""

    NO_MBARRIER = 19
    """An mbarrier's operation on a word that has not been initialised as one, or has been invalidated."""
    MBARRIER_OVERWRITTEN = 20
    """A write, or another initialisation, to an mbarrier that has not been invalidated."""
    PHASE_NOT_AWAITED = 21
    """An arrival in a phase, although no wait for the phase before has passed (PTX ISA 9.7.13.15.4)."""
    TOO_MANY_ARRIVALS = 22
    REMOTE_WAIT = 23
    """A wait on the mbarrier of another block."""
    EXPECTED_LATE = 30
    """Bytes are expected only after a phase's last arrival, so the phase may complete without them."""
    BYTES_TOO_EARLY = 31
    """Bytes for a phase are sent before any wait for the previous phase, whose bytes they may overtake."""

    REGISTER = 25
    """An access to a register of a `wgmma` lacks its wait or its fence. See registers.py."""

    FAILED = 14
    """The thread reached a FAIL instruction."""

    NO_PEER_ACCESS = 15
    """An access to the memory of another GPU, which the thread's GPU has not been given access to."""

    UNSET = 24
    """A value is used that was read from bytes which nobody wrote."""

    # From here on, the engine counts no reason as a fault. See run/signals/judging.py.
    CONCURRENT = 32
    """No fault yet: two strong accesses conflict, and no signal can have been meant to order them."""
    AFTER_SIGNAL = 33
    """No fault yet: two strong accesses conflict unordered, but the later may have followed a signal."""
    UNFENCED = 34
    """Only signals that lack a release or an acquire order two strong accesses. PTX calls this no race."""
    VOLATILE = 35
    """Volatile accesses are used as plain ones, and would race if they were. PTX calls this no race."""
    DEPENDENT = 36
    """Only a note: volatile data is released, and its reader depends on the signal but does not acquire."""
    HALF_WAVE = 37
    """No fault yet: shuffles on 64 lanes span only 32. See run/suspects/junk.py."""
    CONVENTION = 48
    """Only a note: a `Convention` allows what would be a fault. The engine adds the convention to this."""


class Cause(IntEnum):
    """What a race lacks."""

    UNORDERED = 0
    IN_FLIGHT = 1
    """The earlier access is asynchronous, and the later thread does not know that it has completed."""
    PROXY = 2
    """The accesses are ordered, but the later is in the async proxy, and no proxy fence is on the way."""
    MAP_PROXY = 3
    """Likewise for a tensor map, and its pair of fences."""
    TENSOR_FENCE = 4
    """Likewise for tensor memory, and the two `tcgen05.fence`s."""


class Convention(IntEnum):
    """Something that the ISA does not promise, but that NVIDIA's own code, or code like it, relies on."""

    NONE = 0
    DEPENDENT_READ = 1
    """A read of released volatile data that depends on the signal needs no acquire."""
    PEER_FREES = 2
    """A block-scope arrival at a peer's mbarrier frees shared or tensor memory for asynchronous writes."""
    PAIR_FILLS = 3
    """Such an arrival, after a proxy fence, also hands shared memory to `tcgen05.mma` and `tcgen05.cp`."""
    DEFAULT_WAIT = 4
    """A block-scope wait sees the asynchronous operations that other blocks complete on its mbarrier."""
    WGMMA_WAIT = 5
    """A warpgroup's shared loads before a `wgmma.fence` precede asynchronous writes that follow its wait."""
    COPY_OPERANDS = 6
    """`wgmma` and `tcgen05` read what a completed `cp.async` wrote, with no proxy fence."""
    TENSOR_FENCES = 7
    """Completed `tcgen05` operations are ordered by ordinary synchronization, with no `tcgen05.fence`."""
    TENSOR_ORDER = 8
    """All of one thread's `tcgen05.mma`, `cp` and `shift` run in the order of their issue."""
    STORE_AT_EXIT = 9
    """A block's shared memory lasts until its bulk stores have read it."""
    TWIN_STORES = 15
    """The lanes of a warp may all issue one bulk store, if they store the same values."""
    MAP_WAIT = 10
    """A wait for all bulk groups also covers the reads of tensor maps by earlier loads."""
    RELAXED_CLUSTER = 11
    """A relaxed cluster barrier orders the use of tensor memory after its allocation, and before its end."""
    INIT_FENCE = 21
    """`fence.mbarrier_init` and the cluster's barrier also give a thread's shared stores to its own block."""
    RELATIVE_LANES = 12
    """`tcgen05.ld` and `st` take lanes 0 to 31 of tensor memory for the warp's own."""
    PAIR_ALLOCATION = 13
    """Once two warps have allocated for their CTA pair, each may use the mbarriers that the other made."""
    PAIR_START = 19
    """A warp may allocate for its CTA pair before it knows that the other block has started."""
    ALLOCATED_WORD = 14
    """The word in which `tcgen05.alloc` gave its address is reused by a copy, with no proxy fence."""
    SPENT_OBJECT = 23
    """A copy reuses an invalidated mbarrier, or a tensor map that was copied out, with no proxy fence."""
    LAST_BARRIER = 24
    """A block's warps may meet at different `bar.sync`s, if each is just before a `tcgen05.dealloc`."""
    MATCHED_LANES = 18
    """A `match.any` lets one lane speak for its warp's use of an mbarrier, so that it can be invalidated."""
    LATE_COMMIT = 22
    """An mbarrier may be invalidated while a `tcgen05.commit` is in flight, but not reused."""
    SKIPPED_PHASE = 16
    """Nobody need wait for an mbarrier's first phase, if other synchronization puts it before the second."""
    PEERS_AHEAD = 20
    """Where a peer's threads arrive, only a phase's last arrival must follow the wait for the one before."""
    UNUSED_MBARRIER = 17
    """If nobody has used an mbarrier, the thread that made it may initialise it again or copy over it."""
    DOUBLE_ARRIVAL = 25
    """A warp may arrive at a named barrier and then wait at it in the same phase, and it counts twice."""


class Queue(IntEnum):
    """A series of asynchronous accesses that complete in order. See order/agents.py."""

    COPIES = 0
    BULK_READS = 1
    BULK_WRITES = 2
    WGMMA = 3
    TENSOR_LOADS = 4
    TENSOR_STORES = 5
    TENSOR_CORE = 6
    TENSOR_ISSUES = 7
    """The places of TENSOR_CORE, for the operations that are known only to have been issued."""
    MAP_READS = 8
    """The places of TRACKED, for the operations that are known only to have read their tensor maps."""
    TRACKED = 9
    """From here on there is a queue for each mbarrier of a cluster, and one series of places for them all."""


class Limit(IntEnum):
    """Why a run gave no verdict."""

    STEPS = 1
    MEMORY = 2
    UNSUPPORTED = 3


class Interleaving(IntEnum):
    """How a schedule decides when a thread that could go on yields to another."""

    UNTIL_WAIT = 0
    ROUND_ROBIN = 1
    WALK = 2
    """At each event, any thread that is ready may go next."""
    SHUFFLE = 3
    """Each thread runs until it waits, and they start in any order."""
    BURSTS = 4
    """At each event, the thread may go on, give way, or wait until no other is ready."""
    DELAYS = 5
    """Some sites hold up every thread that gets there, so an order is as likely in a launch of any size."""


class Staleness(IntEnum):
    """Which of the values that the model allows a strong load returns."""

    NEWEST = 0
    OLDEST = 1
    FIRST_NEWEST = 2
    """The newest from the first location that the thread reads, and the oldest from all others."""
    FIRST_OLDEST = 3
    """The oldest from the first location that the thread reads, and the newest from all others."""
    RANDOM = 4
    BY_SITE = 5
    """NEWEST, OLDEST or RANDOM, chosen for each site."""


class Stop(IntEnum):
    """Why a thread stopped, besides the CPU's `Wait`s."""

    STARTING = 32
    ACCESS = 33
    """The thread is about to make a strong access to the address in `accessed`."""
    OUT_OF_FUEL = 34
    PRINTED = 35
    GRID_WAIT = 36
    LAUNCH_DEPENDENTS = 37


class Outcome(IntEnum):
    """Why the engine returned to Python. Up to STUCK it can go on, if Python has given it more to do."""

    RUNNING = 0
    PRINTED = 1
    FINISHED = 2
    WAITING = 3
    """Every thread that is left waits for memory to change, and the host may yet change it."""
    STUCK = 4
    """No thread that is left will ever end."""
    RESTART = 5
    """The run needs reads or additions that it has not recorded, so it must start again."""
    OUT_OF_STEPS = 6
    OUT_OF_MEMORY = 7


class Grain(IntEnum):
    """How much of a region's memory two devices can share while a kernel runs. Only AMD's has limits."""

    FINE = 0
    FENCED = 1
    """Coarse-grained, on a GPU whose system fences write its cache back. Updates have only device scope."""
    COARSE = 2
    """Another device sees a kernel's accesses only once it has ended, and a kernel sees them as it starts."""


class Area(IntEnum):
    """The address space of a region. An access through a generic pointer may be to ANY."""

    ANY = 0
    GLOBAL = 1
    SHARED = 2
    LOCAL = 3
    PARAMETERS = 4
    TENSOR = 5
    """Only what a `tcgen05.fence` orders. The region of tensor memory is a SHARED one."""


class Role(IntEnum):
    """What a FAIL, an access, a barrier or a proxy fence stands for, where that matters to the engine."""

    OTHER = 0
    ASSERTION = 1
    TRAP = 2
    REFUSAL = 3
    """The thread has reached something that is not modelled."""
    ALLOCATED = 4
    """The store gives the address of an allocation of tensor memory."""
    REDUCTION = 5
    """A `barrier.red`."""
    WGMMA_FENCE = 6
    MAP_SOURCE = 12
    """The load copies a tensor map out of shared memory."""
    BEFORE_FREEING = 13
    """The block's barrier comes just before a `tcgen05.dealloc`."""
    EVERY_THREAD = 14
    """This and the next role are named after an `Alignment`."""
    BY_WAVE = 15
    VOLATILE = 16
    SUMMED = 17
    """What the shuffle gives is only added up."""
    INITIALISATION = 18
    """The store is an `mbarrier.init`, and no `mbarrier.inval`."""
    MAP_RELEASE = 7
    """This and the roles after it are named after a `ProxyFence`."""
    MAP_ACQUIRE = 8
    TENSOR_BEFORE = 9
    TENSOR_AFTER = 10
    MBARRIER_INIT = 11


class Update(IntEnum):
    ADD = 0
    MIN = 1
    MAX = 2
    AND = 3
    OR = 4
    XOR = 5
    EXCHANGE = 6
    INC = 7
    DEC = 8
    MBARRIER = 9


class Change(IntEnum):
    """What a strong access does to its location. Each kind of update is UPDATE plus its `Update`."""

    NONE = 0
    STORE = 1
    CAS = 2
    UPDATE = 3


class Use(IntFlag):
    """What becomes of the value that a strong access reads."""

    USED = 1
    DECIDES = 2
    """It decides a branch or a selection."""
    ADDRESSES = 4
    POLLED = 8
    """A loop reads it again until it will do."""
    VALIDATED = 16
    """A compare-and-swap expects it."""
    ONLY_READS = 32
    """The access leaves its location as it was, whatever the inputs."""


class Number(IntEnum):
    """How an update reads its bits. FLOAT is IEEE's, of any size."""

    UNSIGNED = 0
    SIGNED = 1
    FLOAT = 2
    BFLOAT = 3


class YieldPolicy(IntEnum):
    """Whether a thread that could go on from a site lets others run first."""

    STAY = 0
    QUEUE = 1
    """The thread lets the others that are ready go first."""
    LINGER = 2
    """The thread waits until no other is ready."""
    ANY = 3
    """One of the three policies above is chosen each time."""


class ChoiceKind(IntEnum):
    """What a recorded choice decides."""

    SCATTER = 0
    """Whether this run puts a yielding thread anywhere in the ready queue, rather than last."""
    SITE_STALENESS = 1
    SITE_YIELD = 2
    YIELD = 3
    QUEUE_POSITION = 4
    BLOCK_START = 5
    """Where a new block's threads enter the ready queue, and in what order."""
    WRITE_READ = 6
    """How far back in a location's modification order a strong access goes."""
    FAIRNESS = 7
    """Whether a thread that has polled for long gets the newest value this time."""
    QUANTUM = 8
    CANCEL = 9
    """Whether a request to cancel a cluster is granted."""


class CommandKind(IntEnum):
    """What a step of a script does, for a host thread, a copy or a memset."""

    RANGE = 0
    """Plain loads or stores, as the site says, of a range of bytes."""
    ATOMIC = 1
    FENCE = 2
    ALLOCATE = 3
    """Stream-ordered allocation, which counts as a write of the whole range, as FREE does."""
    FREE = 4


class Junk(IntEnum):
    """The value that a shuffle from an absent lane gives."""

    ZEROS = 0
    HIGH = 1
    """Large and positive, as an integer or a float of any size; LOW is large and negative."""
    LOW = 2
    RANDOM = 3


DIGIT_BITS = 3
"""A trie's node has a child for each value of a digit."""
LANE_BITS = 6
"""The low bits of a thread's number that hold its lane, whatever the warp's size."""
ASYNCHRONOUS, IN_ASYNC_PROXY = 1 << 31, 3 << 30
"""The tick of an asynchronous access is one of these, above its `Queue` and then its place in that queue."""
QUEUE_BITS, PLACE_BITS = 9, 21
NOBODY = 0xFFFF_FFFF
"""Stands for a thread's or a site's number where there is none."""
ABSENT = 1
"""See `EventKind.ARRIVE`."""
MOST_GPUS = 8
HOST = MOST_GPUS
"""The host's number among the devices. To the memory model it is one more device in the system."""
DEVICE_BITS = 6
"""The bits of a device's number, in whole digits of a trie."""
GRANTED = 16
"""In a mask of devices, bit `GRANTED + n` stands for the memory that GPU n has been granted from a pool."""
EVERY_DEVICE = (1 << 32) - 1

# The addresses at which a kernel sees its parameters, local memory and shared memory. They are virtual: the
# engine translates them, and never dereferences them.
PARAMETERS_AT = 1 << 37
LOCALS_AT = 1 << 38
SHARED_AT = 1 << 39
SHARED_STRIDE = 1 << RANK_SHIFT
"""The distance from one block's shared memory to that of the next block in its cluster."""
CLUSTER_SHIFT = 28
SHARED_TAG = 1 << 63
"""Logs and faults name shared memory as `SHARED_TAG | cluster << CLUSTER_SHIFT | address - SHARED_AT`.

Here `cluster` is the number of the cluster's first thread, without its LANE_BITS.
"""
