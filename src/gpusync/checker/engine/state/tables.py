"""The C structs in which Python describes memory, sites and scripts, and reads what a run found."""

from __future__ import annotations

from typing import Annotated

from gpusync.checker.engine.state.cells import Epoch
from gpusync.ir.layout import I32, U8, U32, U64, Bool, Inline, Struct


class Region(Struct):
    """A range of addresses that may be accessed. Shared memory has a region for each rank of a cluster."""

    start: U64
    size: U64
    data: U64
    """Added to an address, this gives where the byte is kept. See `regions.host_address`."""
    shadow: U64
    """Added to a word's number times the size of a `Cell`, this gives where the word's cell is."""
    copy: U64
    """Room for a copy of the data and its definedness, which is made before the first write, or else 0."""
    to_defined: U64
    """How far past each byte its definedness is kept (see shadow/definedness.py), or 0 if all are set."""
    taints: U64
    """Added to four times an address, this gives where a byte of shared or local memory has its taint."""
    lifetime: Annotated[Epoch, Inline()]
    """The region's stream-ordered allocation or freeing, which every access must be ordered after."""
    owners: U32
    """A bit for the GPU that holds this memory, or for every device if all of them can reach it."""
    area: U8
    rank: U8
    grain: U8
    records_reads: Bool
    was_read: Bool
    """Whether a plain load has read the region."""
    was_accessed: Bool
    is_mapped: Bool
    """Whether the host's threads can access the region."""
    is_freed: Bool
    is_trusted: Bool
    """Whether races in the region go unreported."""
    is_scratch: Bool
    """Whether a compiler owns the region, so that stores of one value do not race there."""
    is_tensor_memory: Bool


class Site(Struct):
    """An instruction that the engine hears of. Python fills in the fields down to `junk`."""

    index: U32
    """The site's place in the world's table."""
    position: U32
    """In lockstep, the lanes at the lowest position go first."""
    kind: U8
    scope: U8
    area: U8
    size: U8
    extent: U8
    """The bytes of the whole vector, to which its address must be aligned."""
    operands: U8
    acquires: Bool
    releases: Bool
    is_seq_cst: Bool
    remembers: Bool
    """Whether to remember what this read observed, since a later read of the address may acquire more of it.
    """
    leaves_release: Bool
    """Whether to remember what this write released, since a later write to the address may release less."""
    change: U8
    is_used: Bool
    """This and the next two are bits of the site's `Use`."""
    decides: Bool
    is_polled: Bool
    relies_on_value: Bool
    """Whether the outcome depends on the value that the access finds, and no compare-and-swap checks it."""
    is_aligned: Bool
    is_bare: Bool
    """Whether threads meet at this barrier, and only their fences order their accesses."""
    is_one_space: Bool
    role: U8
    is_broadcast: Bool
    is_replicated: Bool
    is_noncoherent: Bool
    """Whether this load goes through a cache that is for memory which the grid does not write."""
    is_scripted: Bool
    """Whether this is an access by a host thread or a copy. Those always read the newest value."""
    agent: U8
    queue: U8
    """The `Queue` of an asynchronous access, or the one that a commit or a wait is for."""
    is_async_proxy: Bool
    """Whether the access needs a fence of its own, as those to tensor maps and tensor memory do too."""
    reads_map: Bool
    is_mbarrier: Bool
    is_pair: Bool
    """Whether this is a 128-bit atomic, which the engine makes as two accesses of 64 bits in one step."""
    update: U8
    number: U8
    straying: U8
    is_counted: Bool
    """Whether the site's loads are numbered, so that one pass can tell the next which of them are used."""
    junk: U8

    read_unset: Bool
    """Whether the site has read bytes that nobody wrote."""
    staleness: U8
    yield_policy: U8
    reached: Bool
    widest: U8
    """The widest distance between two threads of which one read or overwrote the other's write here."""
    space: U8
    """Which part of a clock orders accesses to `region`. See order/views.py."""
    region: Region
    """The region that this site last accessed. It holds every address less than `room` past `start`."""
    start: U64
    room: U64
    visitors: U32
    """A mask of the ranks for which that region is another block's shared memory."""
    settled: U64
    """A bit for each site, modulo 64, whose conflicts with this one need no more recording."""
    faults: Fault


class Command(Struct):
    """One step in the script of a host thread, a copy or a memset."""

    kind: U32
    site: U32
    target: U64
    """The address that is accessed."""
    size: U64
    """The bytes in each of `rows` rows, which start `pitch` bytes apart."""
    rows: U64
    pitch: U64
    buffer: U64
    """Where loaded bytes go or stored bytes come from, with no gaps. If it is 0, a store repeats `operand`.
    """
    marks: U64
    """For a copy on the device, where a bit is kept for each unset bit of `buffer`, and otherwise 0."""
    operand: U64
    expected: U64
    """What a compare-and-swap compares with."""
    result: U64
    """The value that an atomic read."""
    awaits_result: Bool
    """Whether `result` is from an earlier run, so that the thread must wait until it can read that value."""
    is_done: Bool
    """Whether the host has already stored these bytes itself, so that the store only has to be checked."""
    learnt: Bool
    """Whether the atomic read a write that had released something new to this thread."""


class Fault(Struct):
    """All the cases of one `Reason` between two sites, with the details of one of them."""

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
    """An address, a mask of lanes, or where the values of a FAIL are kept."""
    writes: Bool
    other_writes: Bool
    differs: Bool
    """Whether in any case the access did more than store the value that was there already."""
    distance: U8
    cause: U8
    convention: U8


class LogEntry(Struct):
    """See `run.events.Event`."""

    kind: U32
    site: U32
    thread: U32
    accessed: U64
    value: U64
    source: I32
    newest: I32
    lanes: U64
    collective: U32
    size: U32


class Choice(Struct):
    """Of `count` alternatives for some `ChoiceKind`, the one that was taken."""

    kind: U32
    count: U32
    taken: U32
