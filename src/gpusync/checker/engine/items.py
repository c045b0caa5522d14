"""The C structs of which the engine's record of the past is made."""

from __future__ import annotations

from typing import Annotated

from gpusync.ir.layout import I32, U32, U64, Bool, Inline, Ptr, Struct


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
