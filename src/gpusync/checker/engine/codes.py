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
    RANDOM = 2


class Staleness(IntEnum):
    """Which of the values that the model allows a strong load returns."""

    NEWEST = 0
    OLDEST = 1
    FIRST_NEWEST = 2
    """The newest from the first location that the thread reads, and the oldest from all others."""
    RANDOM = 3
    BY_SITE = 4
    """NEWEST, OLDEST or RANDOM, drawn for each site."""
