"""The C structs of which clocks and shadow memory are made."""

from __future__ import annotations

from typing import Annotated

from gpusync.ir.layout import I32, U16, U32, U64, Bool, Inline, Ptr, Struct

BYTE_BITS = 4
ALL_BYTES = (1 << BYTE_BITS) - 1
"""The low bits of `Epoch.what`."""


class Pool(Struct):
    """Zeroed memory for items of one size. Some slack follows `end`."""

    start: U64
    next: U64
    end: U64
    last_end: U64
    """How far `end` may move by mapping more memory. The two are equal unless `ulimit -v` is set."""
    free: U64
    """The last item that was given back. Its first word is the address of the one given back before it."""


class Node(Struct):
    """A node of a trie. See order/tries.py."""

    children: Annotated[Ptr[U32], Inline(8)]
    floor: U32
    has_heir: Bool
    stamp: U64
    """The number of the node's line in the high bits, and its place in that line in the low bits."""


class Joined(Struct):
    """An entry in the cache of joins."""

    left: U32
    right: U32
    result: U32


class Epoch(Struct):
    """A past access, named as in FastTrack: by its thread and that thread's logical time."""

    thread: U32
    tick: U32
    what: U32
    """The index of the site, above a four-bit mask of the word's bytes. An epoch with no bytes is empty."""


class Epochs(Epoch):
    """Accesses at one site and tick by the threads `thread + lane`, for each lane in the mask `lanes`."""

    lanes: U32


class Record(Epochs):
    next: Record


class Records(Struct):
    """A list of past accesses, newest first."""

    first: Record
    count: U32
    pruned: U32
    """How many records were left when the list was last pruned."""
    edition: U32
    """A number that identifies this list until it next grows, or 0 if it has not been given one."""


class Seen(Struct):
    """While a list is pruned, the lanes of one warp that already have a record at one site."""

    pruning: U64
    thread: U32
    what: U32
    queue: U32
    lanes: U32


class Cell(Struct):
    """The shadow of one 4-byte word: the plain accesses to it that a later access might race with."""

    write: Annotated[Epoch, Inline()]
    read: Annotated[Epochs, Inline()]
    more: U32
    """The word's `Overflow`, its first `Location`, the mark of a `Tally`, or 0. See shadow/overflows.py."""


class Tally(Struct):
    """A `Cell` whose `read` is reused for the last addition to its word, and the last by another thread."""

    write: Annotated[Epoch, Inline()]
    thread: U16
    """The low bits of the thread's number, which tell apart the threads of a block."""
    other_thread: U16
    tick: U32
    what: U32
    """The site, with no bytes, so that the cell's `read` counts as empty."""
    other_tick: U32
    more: U32
    """The other addition's site, above some flags."""


class Write(Struct):
    """A strong write in a location's modification order. One whose site is NOBODY is the initial value."""

    older: Write
    newer: Write
    value: U64
    thread: U32
    tick: U32
    site: U32
    release_clock: U32
    """What a morally strong read of this write may acquire."""
    event: I32
    is_update: Bool
    linked: Bool
    """Whether this is an update that is morally strong with the write that it read."""
    supersedes: Bool
    """Whether the write before this one in modification order also happened before it."""
    is_seq_cst: Bool
    readers: Annotated[Records, Inline()]
