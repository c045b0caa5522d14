"""The lives of the program's threads: how the glue starts, and how each thread is numbered and ended."""

from __future__ import annotations

import mmap
import signal
from typing import Annotated

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, call, i32, size_of, u64
from gpusync.frontends.python.primitives import atomic_add, atomic_load, atomic_store, local_array
from gpusync.ir.layout import I32, U32, U64, Inline, Ptr, Struct
from gpusync.programs.process.glue.log import append, log_event
from gpusync.programs.process.glue.requests import ask_with, close_channel, obey, open_channel
from gpusync.programs.process.glue.state import Thread, private, shared, thread_local
from gpusync.programs.process.protocol import HostEventKind, Shared, Special
from gpusync.runtime.cpu.system import c_call

DESTRUCTOR_ROUNDS = 4
"""PTHREAD_DESTRUCTOR_ITERATIONS."""
MAP_FIXED = 0x10
SYS_GETTID, SYS_FUTEX, FUTEX_WAIT, FUTEX_WAKE = 186, 202, 128, 129


class Birth(Struct):
    """What a new thread needs from its parent, on whose stack it lies."""

    is_taken: Annotated[Ptr[U32], Inline()]
    number: U64
    routine: U64
    words: Annotated[Ptr[U64], Inline(5)]


BIRTH_WORDS = Birth.layout().size // 8


@function
def this_thread() -> Thread:
    me = thread_local()
    if not me.is_known:
        _meet(me)
    return me


@function(inline=False)
def _meet(me: Thread) -> None:
    """Initialise the main thread, or a thread that the glue did not see being created."""
    if private().has_started:
        _begin(me, new_number(), 0)
        append(me, 0, HostEventKind.THREAD_CREATED, 0, me.number, me.number)
    else:
        _start_glue(me)
        me.is_awaited, private().awaited[0] = True, 1
    _arrange_end(1)


@function
def _start_glue(me: Thread) -> None:
    private().has_started = me.is_known = me.is_inside = True
    c_call("pthread_key_create", None, private().key, address_of(_end))
    _begin(me, 0, c_call("glue_stack_end", np.uint64))
    c_call("pthread_atfork", None, address_of(_note_fork), u64(0), address_of(_leave_server))
    me.is_inside = False


@function
def join_server(file: I32, path: U64) -> bool:
    """On the server's order, map the shared memory in `file`, and connect a dispatcher thread to `path`."""
    state, handle = private(), local_array(1, np.uint64)
    is_mapped = _map_shared(mmap.MAP_SHARED, file)
    c_call("close", None, file)
    state.dispatcher = open_channel(path)
    if not is_mapped or not state.dispatcher:
        return False
    state.is_served, shared().is_threaded = True, state.last_number[0] != 0
    return not _spawn(address_of(handle), 0, address_of(_dispatch), 0, 0, state.dispatcher)


@function
def _map_shared(flags: I32, descriptor: I32) -> bool:
    """Map the memory over the `shared` variable, so that the hooks need no pointer to find it."""
    address, access = shared().address, i32(mmap.PROT_READ | mmap.PROT_WRITE)
    size = u64(size_of(Shared))
    return bool(
        c_call("mmap", np.uint64, address, size, access, flags | MAP_FIXED, descriptor, u64(0)) == address
    )


@function(inline=False)
def _note_fork() -> None:
    shared().has_forked = True


@function(inline=False)
def _leave_server() -> None:
    """In a fork of the served process, stop logging, and mark all requests as a fork's."""
    me, state = thread_local(), private()
    me.task, me.is_awaited, state.awaited[0] = _task(), True, 1
    close_channel(me)
    if state.is_served:
        state.is_served, state.is_forked = False, True
        _map_shared(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        c_call("close", None, state.dispatcher)


@function
def _task() -> U64:
    return u64(c_call("syscall", np.uint64, u64(SYS_GETTID)))


@function
def new_number() -> U64:
    shared().is_threaded = private().is_served
    return u64(atomic_add(private().last_number, 0, 1) + 1)


@function
def _begin(me: Thread, number: U64, stack_top: U64) -> None:
    me.is_known, me.number, me.task, me.stack_top = True, number, _task(), stack_top


@function
def _arrange_end(round_: U64) -> None:
    c_call("pthread_setspecific", None, private().key[0], round_)


@function(inline=False)
def _end(round_: U64) -> None:
    """End the thread, in the last round of destructors, since the program's own may still do something."""
    me = thread_local()
    if round_ < DESTRUCTOR_ROUNDS:
        _arrange_end(round_ + 1)
        return
    if me.is_awaited and atomic_add(private().awaited, 0, -1) == 1 and private().is_served:
        c_call("exit", None, i32(0))  # The C library would wait for the dispatcher.
    log_event(me, HostEventKind.THREAD_ENDED, 0)
    close_channel(me)


@function
def _spawn(handle: U64, attributes: U64, entry: U64, number: U64, routine: U64, *words: int) -> I32:
    """Create a thread, and wait until it knows its number. Returns an error number, or 0."""
    birth = Birth.at(address_of(local_array(BIRTH_WORDS, np.uint64)))
    birth.is_taken[0], birth.number, birth.routine = 0, number, routine
    for index, word in enumerate(words):
        birth.words[index] = word
    error = call(c_call("glue_pthread_create", np.uint64), np.int32, handle, attributes, entry, birth)
    while not error and not atomic_load(birth.is_taken, 0):
        c_call("syscall", None, u64(SYS_FUTEX), birth.is_taken, u64(FUTEX_WAIT), u64(0), u64(0))
    return i32(error)


@function
def _take(birth: Birth) -> Thread:
    """The new thread's first step, after which `birth` is gone."""
    me = thread_local()
    _begin(me, birth.number, address_of(local_array(1, np.uint64)))
    atomic_store(birth.is_taken, 0, 1)
    c_call("syscall", None, u64(SYS_FUTEX), birth.is_taken, u64(FUTEX_WAKE), u64(1))
    return me


@function
def create(handle: U64, attributes: U64, routine: U64, argument: U64) -> I32:
    me = this_thread()
    number = new_number()
    log_event(me, HostEventKind.THREAD_CREATED, number)
    atomic_add(private().awaited, 0, 1)
    error = _spawn(handle, attributes, address_of(_run_thread), number, routine, argument)
    if error:
        atomic_add(private().awaited, 0, -1)
        append(me, number, HostEventKind.THREAD_ENDED, 0, 0, 0)
    return error


@function(inline=False)
def _run_thread(birth: Birth) -> U64:
    routine, argument = birth.routine, birth.words[0]
    _take(birth).is_awaited = True
    _arrange_end(1)
    return u64(call(routine, np.uint64, argument))


@function
def thread_of(handle: U64) -> Thread:
    """Every thread's variables lie at the same distance from its `pthread_t`."""
    return Thread.at(handle + thread_local().address - c_call("pthread_self", np.uint64))


@function(inline=False)
def _dispatch(birth: Birth) -> U64:
    """The dispatcher thread only takes orders, so that the server can start a host function at any time."""
    channel, signals = i32(birth.words[0]), local_array(16, np.uint64)
    c_call("sigfillset", None, signals)
    c_call("sigdelset", None, signals, i32(signal.SIGSEGV))
    c_call("pthread_sigmask", None, i32(signal.SIG_SETMASK), signals, u64(0))
    shared().dispatcher = _task()
    _take(birth).is_inside = True
    return obey(channel)


@function
def start_call(routine: U64, first: U64, second: U64, third: U64, fourth: U64, fifth: U64) -> U64:
    """Run a host function on a new thread. Returns the thread's number, or 0 if there is none to be had."""
    handle, number = local_array(1, np.uint64), new_number()
    entry = address_of(_run_call)
    if _spawn(address_of(handle), 0, entry, number, routine, first, second, third, fourth, fifth):
        return u64(0)
    c_call("pthread_detach", None, handle[0])
    return number


@function(inline=False)
def _run_call(birth: Birth) -> U64:
    routine, words = birth.routine, birth.words
    arguments = words[0], words[1], words[2], words[3], words[4]
    me = _take(birth)
    call(routine, None, *arguments)
    ask_with(me, Special.CALL_RETURNED, 0, me.number)
    close_channel(me)
    return u64(0)
