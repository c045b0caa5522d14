"""The messages and the shared memory through which the glue, in the program, talks to the server."""

from __future__ import annotations

import re
import struct
from enum import IntEnum
from typing import Annotated

from gpusync.ir.layout import I64, U32, U64, Inline, Ptr, Struct

VARIABLE = "GPUSYNC_GLUE"
"""Holds the path of the lobby, the socket that each thread connects to."""
ARGUMENTS = 24
"""The words taken from a call's registers and stack, whether or not it passed so many."""
FRAMES = 64
SCRATCH_BYTES = 4096
BORROWED = ("fflush", "fwrite", "malloc", "mmap", "mprotect", "munmap", "open", "sigaction")
"""The functions of the C library that the server calls in the program."""
SYMBOLS = (*BORROWED, "stdout", "on_fault", "start_call", "join_server", "scratch")
"""The symbols whose addresses the glue gives to the server."""
STUB_BYTES = 16
"""The size of the stub for each of NVIDIA's functions, which passes its number on.

Stubs are in that order.
"""
LOCATED = re.compile("Launch|Mem(cpy|set)|[Aa]lloc|gem[mv]|Matmul|gpusync(EndOperator|Refuse)")
"""The calls that a report may point at. Only they ask for their Python lines."""
SPARE_STUBS = 1024
"""The stubs kept for functions that the server learns of later."""

ORDER = struct.Struct("7Q")
"""An order from the server: a function to call and six arguments, or null and the answer to the request."""

LOG_RECORDS = 1 << 15
ADDRESS_BITS = 48
MOST_RANGES = 1 << 16
WAIT_SLOTS = 1 << 16

Word = Annotated[Ptr[U64], Inline(1)]
"""A number that is accessed atomically, as item 0."""
LoneWord = Annotated[Ptr[U64], Inline(8)]
"""A `Word` that is padded to the length of a cache line."""


class Special(IntEnum):
    """The requests that are no runtime calls. Runtime calls are numbered from 0."""

    FAULT = -1
    STRONG = -2
    LOG_FULL = -3
    CALL_RETURNED = -4
    LOADED = -5


class Access(IntEnum):
    """What an operator that the program computes does to one of its operands."""

    READ = 0
    WRITE = 1
    SCATTER = 2
    """It writes some of the elements."""


class StrongKind(IntEnum):
    LOAD = 0
    STORE = 1
    EXCHANGE = 2
    ADD = 3
    AND = 4
    OR = 5
    XOR = 6
    CAS = 7
    FENCE = 8
    VOLATILE_LOAD = 9
    VOLATILE_STORE = 10


class HostEventKind(IntEnum):
    READ = 0
    WRITE = 1
    ACQUIRE = 2
    RELEASE = 3
    RELAXED_READ = 4
    RELAXED_WRITE = 5
    ACQUIRE_FENCE = 6
    RELEASE_FENCE = 7
    THREAD_CREATED = 8
    THREAD_ENDED = 9
    THREAD_JOINED = 10


FRAME = len(HostEventKind)
"""A record that is no event.

`start` is frame number `end - start` in the stack of the instruction at `pc`.
"""
KERNEL = FRAME + 1
"""A record that registers a kernel: `pc` is its unit's handle, `start` its host stub and `end` its name."""
DEVICE_VARIABLE = KERNEL + 1
"""Like `KERNEL`, for a variable."""


class Message(Struct):
    """A request, as it is sent."""

    number: I64
    thread: I64
    task: U64
    """The system's id for the thread."""
    state: U64
    """A hash of all that the thread's future depends on, or 0 if that is not known."""
    depth: U64
    symbols: U64
    """The address of the table of `SYMBOLS`."""
    stubs: U64
    place: U64
    """What `Shared.locate` gave for this call, or 0."""
    words: Annotated[Ptr[U64], Inline(ARGUMENTS)]
    frames: Annotated[Ptr[U64], Inline(FRAMES)]


class Record(Struct):
    """An event in the log. It fills a cache line, since its thread may go on to extend it."""

    thread: U32
    kind: U32
    pc: U64
    start: Word
    """Above `ADDRESS_BITS`, this and `end` count the log's laps, so that extending a reused record fails."""
    end: Word
    padding: Annotated[Ptr[U64], Inline(4)]


class Range(Struct):
    start: Word
    end: Word


class Shared(Struct):
    """The memory that both processes map. Positions in the log count up for ever, and records wrap around."""

    records: Annotated[Record, Inline(LOG_RECORDS)]
    head: LoneWord
    """The records before this position are complete."""
    claimed: LoneWord
    """The server has begun to read the records before this position, so they can no longer be extended."""
    freed: LoneWord
    """The server has finished with the records before this position."""

    loads: Annotated[Range, Inline()]
    """Outside the arena and this range, a load's hook returns at once."""
    stores: Annotated[Range, Inline()]
    logs_accesses: U64
    is_threaded: U64
    """Whether the program has ever had a second thread, or has asked for a host function."""
    counts_stores: U64
    has_forked: U64
    dispatcher: U64
    """The task id of the glue's own thread, which starts host functions."""
    is_on_first_gpu: U64
    """Whether every thread has selected GPU 0, whose primary context is active and has no flags."""
    locate: U64
    """A function of the program's, or 0. It gives the address of a text with the caller's Python lines."""

    version: Word
    """Odd while the server changes the watched ranges."""
    range_count: Word
    ranges: Annotated[Range, Inline(MOST_RANGES)]
    """The watched memory outside the arena, in order."""

    waits: Annotated[Ptr[U64], Inline(WAIT_SLOTS)]
    """A thread in an untimed wait stores its id in its slot, with a count of its waits above bit 32."""
