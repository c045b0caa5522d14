"""The glue's variables, all of which start as zeros."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import call, u64
from gpusync.ir.layout import I32, U8, U32, U64, Bool, Inline, Ptr, Struct
from gpusync.programs.process.protocol import ARGUMENTS, LoneWord, Shared, Word
from gpusync.runtime.cpu.system import c_call

RECENT_SLOTS = 1 << 18
RELEASE_SLOTS = 1 << 12
SITE_SLOTS = 1 << 22
PATH_BYTES = 104
"""As much of a `sockaddr_un` as a path may take."""


class Thread(Struct):
    """The glue's thread-local variables."""

    is_known: Bool
    is_inside: Bool
    """Set while the glue works, so that the hooks ignore what it calls and any signal handler."""
    is_awaited: Bool
    """Whether the process lasts until this thread ends."""
    probes_for_write: Bool
    """Set while the glue reads a location to learn whether the program's write to it would fault."""
    number: U64
    task: U64
    channel: I32
    """A socket to the server that no request is using, or 0."""
    stack_top: U64
    """An address above all of the program's frames, or 0 if none is known."""
    advances: U64
    """Counts the thread's progress: stores outside its stack, and calls such as `time` whose results vary."""
    waits: U64
    open_from: U64
    """The log position of the thread's last request or synchronization. Earlier records must not grow."""
    repeated_address: U64
    """The object of the thread's latest events, if they all synchronized on one."""
    repeated_kinds: U64
    """A bit for each kind of event on that object that would say nothing new."""
    releases_seen: U64
    once_control: U64
    once_routine: U64
    place: U64
    """The `Message.place` of the thread's next request."""


class Private(Struct):
    """What the threads have in common and the server does not see."""

    log_lock: LoneWord
    has_started: Bool
    is_served: Bool
    """Whether the server has given this process its GPUs. Until then nothing is logged."""
    is_forked: Bool
    """Whether the process is a fork of one that is served."""
    dispatcher: I32
    """The dispatcher's channel, whose closing tells the server that the process has ended."""
    lobby: Annotated[Ptr[U8], Inline(PATH_BYTES)]
    """A copy of the lobby's path, since the program may clear its environment."""
    key: Annotated[Ptr[U32], Inline()]
    """The pthread key whose destructor ends a thread."""
    last_number: Word
    awaited: Word
    releases: Annotated[Ptr[U64], Inline(RELEASE_SLOTS)]
    """Counts the releases that have been logged, by a hash of their address."""
    recent: Annotated[Ptr[U64], Inline(RECENT_SLOTS)]
    """Log positions of recent accesses, by a hash of their thread and instruction or address.

    They are hints.
    """
    sites: Annotated[Ptr[U8], Inline(SITE_SLOTS)]
    """For each instruction, whether its callers have been logged."""


class Call(Struct):
    """A call that the glue has intercepted."""

    target: U64
    """The function that the program meant, or the number of a runtime call."""
    pc: U64
    """The return address."""
    words: Annotated[Ptr[U64], Inline(ARGUMENTS)]

    def forward(self) -> U64:
        words = self.words
        return u64(call(self.target, np.uint64, words[0], words[1], words[2], words[3], words[4], words[5]))


@function
def shared() -> Shared:
    return Shared.at(c_call("glue_shared", np.uint64))


@function
def private() -> Private:
    return Private.at(c_call("glue_private", np.uint64))


@function
def thread_local() -> Thread:
    """The calling thread's variables, which `this_thread` may not have initialised yet."""
    return Thread.at(c_call("glue_thread", np.uint64))


@function
def mixed(hashed: U64, word: U64) -> U64:
    product = (hashed ^ word) * 0x5851F42D4C957F2D
    return product ^ product >> 32
