"""The numbers by which the engine and the Python that drives it name things."""

from __future__ import annotations

from enum import IntEnum


class SiteKind(IntEnum):
    """What an instruction is to the checker. Accesses come first, and the plain ones first of those."""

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
    """Of a block or, in PTX, of some of its warps."""
    BARRIER_ARRIVE = 9
    CLUSTER_ARRIVE = 10
    CLUSTER_WAIT = 11
    SYNC_LANE = 12
    LANE_OPERATION = 13
    """A vote, shuffle, match or reduction: the lanes meet, but order no memory."""
    LANE_MASK = 14
    LOOP = 15
    """The end of a loop's body, or a recursive call: where a thread that runs for long is interrupted."""
    FAIL = 16
    PRINT = 17


class EventKind(IntEnum):
    READ = 0
    """A load, or a CAS that failed."""
    WRITE = 1
    UPDATE = 2
    """A read and a write in one."""
    FENCE = 3
    MEET = 4
    """Threads order their memory with each other, all at once: a whole-block barrier or a warp sync."""
    ARRIVE = 5
    """One thread's part in a counted or cluster barrier. It is before each PASS of the same `meeting`."""
    PASS = 6


class Reason(IntEnum):
    """What exactly went wrong."""

    RACE = 1
    SAME_VALUE = 2
    """Only a note: lanes of one warp stored one value at one site."""

    NOT_IN_MASK = 3
    LANE_ELSEWHERE = 4
    """A lane that the mask names waits at something else, for good."""
    ABSENT_SOURCE = 5
    """A shuffle read a lane that took no part. A note if the value made no difference."""

    DIFFERENT_BARRIERS = 6
    DIFFERENT_COUNTS = 7
    BAD_BARRIER = 8
    """A name or a count that no barrier has, or a cluster's barrier not used as arrive, wait, arrive, ..."""

    OUT_OF_RANGE = 9
    MISALIGNED = 10
    WRONG_SPACE = 11
    READ_ONLY = 12
    BLOCK_EXITED = 13
    """An access to the shared memory of another block of the cluster, whose threads have all ended."""

    FAILED = 14
    """The thread reached a FAIL."""


class Limit(IntEnum):
    """Why a run gave no verdict."""

    STEPS = 1
    MEMORY = 2
    UNSUPPORTED = 3


class Interleaving(IntEnum):
    """When a thread that could go on gives way to another."""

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
    """The other way round."""
    RANDOM = 4
    BY_SITE = 5
    """NEWEST, OLDEST or RANDOM, drawn for each site."""


class Stop(IntEnum):
    """Why a thread stopped, besides the CPU's `Wait`s."""

    STARTING = 32
    ACCESS = 33
    """Before a strong access to the address in `accessed`."""
    OUT_OF_FUEL = 34
    PRINTED = 35


class Outcome(IntEnum):
    """Why the engine came back to Python. It can go on after the first two."""

    RUNNING = 0
    PRINTED = 1
    FINISHED = 2
    STUCK = 3
    """No thread will ever end."""
    RESTART = 4
    """A region whose reads were not recorded has now been written."""
    OUT_OF_STEPS = 5
    OUT_OF_MEMORY = 6


class Area(IntEnum):
    """Where a region is. An access may be to ANY."""

    ANY = 0
    GLOBAL = 1
    SHARED = 2
    LOCAL = 3
    PARAMETERS = 4


class Copy(IntEnum):
    """A store's part in an asynchronous copy, which nothing is ordered after until it is complete."""

    NONE = 0
    ISSUE = 1
    COMPLETE = 2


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


class Number(IntEnum):
    """How an update reads its bits. FLOAT is IEEE's, of any size."""

    UNSIGNED = 0
    SIGNED = 1
    FLOAT = 2
    BFLOAT = 3


class Courtesy(IntEnum):
    """What a thread that could go on does at a site."""

    STAY = 0
    QUEUE = 1
    """Lets the others that are ready go first."""
    LINGER = 2
    """Waits until no other is ready."""
    DRAW = 3
    """Any of those three."""


class Junk(IntEnum):
    """What a shuffle from an absent lane gives."""

    ZEROS = 0
    HIGH = 1
    """Large and positive, as an integer or a float of any size; LOW is large and negative."""
    LOW = 2
    RANDOM = 3


DIGIT_BITS = 3
"""A trie's node has a child for each value of a digit."""
LANE_BITS = 6
"""Of a thread's number, whatever the warp's size."""
NOBODY = 0xFFFF_FFFF
"""In place of a thread's or a site's number."""

# The addresses that a kernel sees for all but global memory. Nothing of the host's is here.
PARAMETERS_AT = 1 << 37
LOCALS_AT = 1 << 38
SHARED_AT = 1 << 39
SHARED_STRIDE = 1 << 24
"""From one block of a cluster to the next."""
CLUSTER_SHIFT = 28
SHARED_TAG = 1 << 63
"""Logs and faults name shared memory as `SHARED_TAG | cluster << CLUSTER_SHIFT | address - SHARED_AT`."""
