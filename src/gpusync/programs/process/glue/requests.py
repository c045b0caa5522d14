"""Send a request to the server, and obey its orders until it answers.

Each thread has a socket of its own, its channel, so that the server can leave it waiting and serve others.
"""

from __future__ import annotations

import errno
import socket

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, call, i32, i64, size_of, u64
from gpusync.frontends.python.primitives import atomic_load, local_array
from gpusync.ir.layout import I32, I64, U8, U64, Ptr
from gpusync.programs.process.glue.stacks import fingerprint, walked
from gpusync.programs.process.glue.state import PATH_BYTES, Thread, private, shared
from gpusync.programs.process.protocol import ARGUMENTS, ORDER, Message, Special
from gpusync.runtime.cpu.system import c_call

ABANDONED = 125
"""The exit status of a program that has lost its server."""
ORDER_BYTES = ORDER.size
MESSAGE_WORDS = Message.layout().size // 8
SOCK_CLOEXEC, MSG_NOSIGNAL = 0x80000, 0x4000
ADDRESS_BYTES = 110
"""The size of a `sockaddr_un`."""


@function
def error_number() -> Ptr[I32]:
    return Ptr[I32].at(c_call("__errno_location", np.uint64))


@function(inline=False)
def ask(me: Thread, number: I64, pc: U64, words: Ptr[U64], count: I64) -> U64:
    """The server's answer. `pc` is where the program will resume, or 0 for a request with no stack."""
    was_inside, saved_error = me.is_inside, error_number()[0]
    me.is_inside = True
    message = Message.at(address_of(local_array(MESSAGE_WORDS, np.uint64)))
    for index in range(ARGUMENTS):
        message.words[index] = words[index] if index < count else u64(0)
    walk = walked(pc, message.frames)
    message.number, message.depth, message.state = number, walk.depth, fingerprint(me, walk)
    message.symbols, message.stubs = c_call("glue_symbols", np.uint64), c_call("glue_stubs", np.uint64)
    message.place, me.place = me.place, 0
    message.thread, message.task = -i64(me.task) if private().is_forked else i64(me.number), me.task

    # The request takes the channel for itself, so that a signal handler that makes a request opens another.
    channel, me.channel = me.channel, 0
    channel = channel or open_channel(_lobby())
    if not channel:
        c_call("_exit", None, i32(ABANDONED))
    _send(channel, message.address, size_of(Message))
    answer = obey(channel)
    close_channel(me)
    me.channel = channel

    me.open_from, me.repeated_kinds = atomic_load(shared().head, 0), 0
    me.is_inside, error_number()[0] = was_inside, saved_error
    return answer


@function
def ask_with(me: Thread, number: I64, pc: U64, *given: int) -> U64:
    words = Ptr[U64].at(address_of(local_array(ARGUMENTS, np.uint64)))
    for index, word in enumerate(given):
        words[index] = u64(word)
    return ask(me, number, pc, words, len(given))


@function(inline=False)
def obey(channel: I32) -> U64:
    """Call the functions that the server names, until it gives an answer."""
    order = local_array(ORDER_BYTES // 8, np.uint64)
    while True:
        error_number()[0] = 0  # A closed socket does not set errno.
        if c_call("recv", np.int64, channel, order, u64(ORDER_BYTES), i32(0)) != ORDER_BYTES:
            _exit_unless_interrupted()
        elif not order[0]:
            return u64(order[1])
        else:
            order[0] = call(order[0], np.uint64, order[1], order[2], order[3], order[4], order[5], order[6])
            _send(channel, address_of(order), 8)


@function
def _send(channel: I32, address: U64, size: U64) -> None:
    while c_call("send", np.int64, channel, address, size, i32(MSG_NOSIGNAL)) < 0:
        _exit_unless_interrupted()


@function
def _exit_unless_interrupted() -> None:
    if error_number()[0] != errno.EINTR:
        c_call("_exit", None, i32(ABANDONED))


@function
def _lobby() -> U64:
    """The lobby's path. It is empty until the C library has started, or if the variable has been removed."""
    path = private().lobby
    if not path[0]:
        text = c_call("getenv", np.uint64, c_call("glue_variable", np.uint64))
        if text:
            c_call("strncpy", None, path, text, u64(PATH_BYTES - 1))
    return path.address


@function(inline=False)
def open_channel(path: U64) -> I32:
    """0 if no server listens there."""
    address = local_array(ADDRESS_BYTES // 2, np.uint16)
    address[0] = socket.AF_UNIX
    c_call("strncpy", None, address_of(address) + 2, path, u64(ADDRESS_BYTES - 2))
    channel, kind = i32(0), i32(socket.SOCK_SEQPACKET | SOCK_CLOEXEC)
    while not channel:  # If stdin is closed, the first socket stays in its place.
        channel = c_call("socket", np.int32, i32(socket.AF_UNIX), kind, i32(0))
    while c_call("connect", np.int32, channel, address, i32(ADDRESS_BYTES)):
        if error_number()[0] != errno.EINTR:
            c_call("close", None, channel)
            return i32(0)
    return i32(channel)


@function
def announce_load(me: Thread) -> None:
    """Tell the server of newly loaded files.

    An unserved process keeps no socket, and may outlive the server.
    """
    saved_error = error_number()[0]
    if Ptr[U8].at(_lobby())[0]:
        me.channel = me.channel or open_channel(_lobby())
    if me.channel:
        ask_with(me, Special.LOADED, 0)
    if not private().is_served:
        close_channel(me)
    error_number()[0] = saved_error


@function
def close_channel(me: Thread) -> None:
    if me.channel:
        c_call("close", None, me.channel)
        me.channel = 0
