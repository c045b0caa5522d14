"""The C structs through which Python tells the engine of sites and memory, and hears of faults and events."""

from __future__ import annotations

from gpusync.ir.layout import I32, U8, U32, U64, Bool, Struct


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
