"""What the glue does around the calls that a program makes to the CUDA, C and C++ runtimes.

Where a call's effect is in doubt, these err towards more ordering, so that no false race is reported.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, call, i32, i64, u64
from gpusync.frontends.python.primitives import atomic_store
from gpusync.ir.layout import I32, U64, Bool, Ptr
from gpusync.programs.process.glue.accesses import plain
from gpusync.programs.process.glue.log import append, log_event, synchronize
from gpusync.programs.process.glue.requests import announce_load, ask
from gpusync.programs.process.glue.state import Call, private, shared, thread_local
from gpusync.programs.process.glue.threads import create, this_thread, thread_of
from gpusync.programs.process.protocol import ARGUMENTS, DEVICE_VARIABLE, KERNEL, WAIT_SLOTS, HostEventKind
from gpusync.runtime.cpu.system import c_call

Interceptor = Callable[[Call], int]

INTERPOSED: dict[str, Interceptor] = {}
"""The functions that the preloaded library defines, so that the calls of every loaded file come here."""
WRAPPED: dict[str, Interceptor] = {}
"""The functions that the linker wraps, which redirects only the calls in the program's own objects."""
UNASKED: dict[str, Interceptor] = {}
"""NVIDIA's functions that the glue can mostly answer without a request to the server."""

OWNER_DIED = 130
"""EOWNERDEAD, with which a robust mutex is still taken."""


def _intercepts(table: dict[str, Interceptor], names: str) -> Callable[[Interceptor], Interceptor]:
    def register(body: Interceptor) -> Interceptor:
        helper = function(body)
        table.update(dict.fromkeys(names.split(), helper))
        return helper

    return register


@function
def runtime_call(made: Call) -> U64:
    return ask(this_thread(), i64(made.target), made.pc, made.words, ARGUMENTS)


@function
def located_call(made: Call) -> U64:
    """Get the Python lines before the request, since the GIL's holder may be waiting for the server."""
    if shared().locate:
        this_thread().place = call(shared().locate, np.uint64)
    return runtime_call(made)


@function
def register_linked_binary(made: Call) -> U64:
    call(made.words[0], None, runtime_call(made))
    return u64(0)


@_intercepts(UNASKED, "__cudaRegisterFunction")
def register_function(made: Call) -> U64:
    """A library may register tens of thousands of kernels, so they are logged and not sent as requests."""
    append(this_thread(), 0, KERNEL, made.words[0], made.words[1], made.words[3])
    return u64(0)


@_intercepts(UNASKED, "__cudaRegisterVar")
def register_variable(made: Call) -> U64:
    append(this_thread(), 0, DEVICE_VARIABLE, made.words[0], made.words[1], made.words[3])
    return u64(0)


@_intercepts(UNASKED, "cudaGetDevice")
def get_device(made: Call) -> U64:
    """torch makes this call and the next several times for each operator."""
    if not shared().is_on_first_gpu or private().is_forked or not made.words[0]:
        return runtime_call(made)
    Ptr[I32].at(made.words[0])[0] = 0
    return u64(0)


@_intercepts(UNASKED, "cuDevicePrimaryCtxGetState")
def get_primary_state(made: Call) -> U64:
    if not shared().is_on_first_gpu or i32(made.words[0]) or not (made.words[1] and made.words[2]):
        return runtime_call(made)
    Ptr[I32].at(made.words[1])[0], Ptr[I32].at(made.words[2])[0] = 0, 1
    return u64(0)


@function
def loaded() -> None:
    announce_load(this_thread())


@function
def _acquire(address: U64) -> None:
    synchronize(this_thread(), HostEventKind.ACQUIRE, address)


@function
def _release(address: U64) -> None:
    synchronize(this_thread(), HostEventKind.RELEASE, address)


@function
def _forward(made: Call, is_untimed: Bool) -> U64:
    """Make the real call.

    During an untimed wait, `Shared.waits` shows the server that the thread is blocked.
    """
    if not is_untimed:
        return made.forward()
    me = this_thread()
    me.waits += 1
    atomic_store(shared().waits, me.task % WAIT_SLOTS, me.waits << 32 | me.task, "release")
    result = made.forward()
    atomic_store(shared().waits, me.task % WAIT_SLOTS, 0, "release")
    return result


@function
def _take(made: Call, is_untimed: Bool) -> U64:
    result = _forward(made, is_untimed)
    if i32(result) == 0 or i32(result) == OWNER_DIED:
        _acquire(made.words[0])
    return result


@_intercepts(INTERPOSED, "pthread_mutex_lock pthread_rwlock_rdlock pthread_rwlock_wrlock sem_wait")
def lock(made: Call) -> U64:
    return _take(made, True)


@_intercepts(
    INTERPOSED,
    """pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock
    pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock
    pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock
    pthread_spin_lock pthread_spin_trylock sem_trywait sem_timedwait sem_clockwait sem_getvalue""",
)
def try_lock(made: Call) -> U64:
    return _take(made, False)


@_intercepts(
    INTERPOSED,
    """pthread_mutex_unlock pthread_rwlock_unlock pthread_spin_unlock sem_post
    pthread_cond_signal pthread_cond_broadcast""",
)
def unlock(made: Call) -> U64:
    _release(made.words[0])
    return made.forward()


@function
def _await_condition(made: Call, is_untimed: Bool) -> U64:
    _release(made.words[1])
    result = _take(made, is_untimed)
    _acquire(made.words[1])
    return result


@_intercepts(INTERPOSED, "pthread_cond_wait")
def condition_wait(made: Call) -> U64:
    return _await_condition(made, True)


@_intercepts(INTERPOSED, "pthread_cond_timedwait pthread_cond_clockwait")
def timed_condition_wait(made: Call) -> U64:
    return _await_condition(made, False)


@_intercepts(INTERPOSED, "pthread_barrier_wait")
def barrier(made: Call) -> U64:
    _release(made.words[0])
    result = _forward(made, True)
    _acquire(made.words[0])
    return result


@_intercepts(INTERPOSED, "pthread_once")
def once(made: Call) -> U64:
    me = this_thread()
    me.once_control, me.once_routine = made.words[0], made.words[1]
    made.words[1] = address_of(_run_once)
    return _take(made, False)


@function(inline=False)
def _run_once() -> None:
    control, routine = thread_local().once_control, thread_local().once_routine
    _acquire(control)
    c_call("glue_finally", None, routine, address_of(_finish_once), control)


@function(inline=False)
def _finish_once(control: U64) -> None:
    """Release the control word, even if the routine threw, since another thread will then run it."""
    _release(control)


@_intercepts(WRAPPED, "__cxa_guard_acquire")
def enter_guard(made: Call) -> U64:
    result = made.forward()
    _acquire(made.words[0])
    return result


WRAPPED.update(__cxa_guard_release=unlock, __cxa_guard_abort=unlock)


@_intercepts(
    WRAPPED,
    "_ZNSt28__atomic_futex_unsigned_base19_M_futex_wait_untilEPjjbNSt6chrono8durationIlSt5ratioILl1ELl1EEEE"
    "NS2_IlS3_ILl1ELl1000000000EEEE",
)
def await_future(made: Call) -> U64:
    """The atomics around this call do the ordering. The fourth argument says whether it has a time limit."""
    return _forward(made, not made.words[3] & 1)


@_intercepts(INTERPOSED, "pthread_create")
def create_thread(made: Call) -> U64:
    return u64(create(made.words[0], made.words[1], made.words[2], made.words[3]))


@function
def _join(made: Call, is_untimed: Bool) -> U64:
    other = thread_of(made.words[0])
    is_known = made.words[0] != 0 and other.is_known
    number = other.number if is_known else u64(0)
    result = _forward(made, is_untimed)
    if is_known and i32(result) == 0:
        log_event(this_thread(), HostEventKind.THREAD_JOINED, number)
    return result


@_intercepts(INTERPOSED, "pthread_join")
def join(made: Call) -> U64:
    return _join(made, True)


@_intercepts(INTERPOSED, "pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np")
def try_join(made: Call) -> U64:
    return _join(made, False)


@_intercepts(INTERPOSED, "clock_gettime gettimeofday time clock times getrusage timespec_get")
def observe(made: Call) -> U64:
    """Count the call as progress, since a loop that reads a clock, a random number or a file may end."""
    thread_local().advances += 1
    return made.forward()


WRAPPED.update(
    dict.fromkeys("rand random drand48 lrand48 getchar getc fgetc fgets fopen access".split(), observe)
)


@_intercepts(WRAPPED, "memcpy memmove __memcpy_chk __memmove_chk")
def copy(made: Call) -> U64:
    result = made.forward()
    plain(made.words[1], made.words[2], False, made.pc)
    plain(made.words[0], made.words[2], True, made.pc)
    return result


@_intercepts(WRAPPED, "memset __memset_chk")
def fill(made: Call) -> U64:
    result = made.forward()
    plain(made.words[0], made.words[2], True, made.pc)
    return result


@_intercepts(WRAPPED, "memcmp bcmp")
def compare(made: Call) -> U64:
    result = made.forward()
    plain(made.words[0], made.words[2], False, made.pc)
    plain(made.words[1], made.words[2], False, made.pc)
    return result


@function
def _transfer(made: Call, buffer: U64, item_size: U64, is_input: Bool) -> U64:
    """The call returns how many items it has moved."""
    thread_local().advances += u64(is_input)
    count = made.forward()
    if i64(count) > 0:
        plain(buffer, count * item_size, is_input, made.pc)
    return count


@_intercepts(WRAPPED, "read pread pread64 __read_chk __pread_chk __pread64_chk")
def read_bytes(made: Call) -> U64:
    return _transfer(made, made.words[1], 1, True)


@_intercepts(WRAPPED, "write pwrite pwrite64")
def write_bytes(made: Call) -> U64:
    return _transfer(made, made.words[1], 1, False)


@_intercepts(WRAPPED, "fread")
def read_items(made: Call) -> U64:
    return _transfer(made, made.words[0], made.words[1], True)


@_intercepts(WRAPPED, "__fread_chk")
def read_items_checked(made: Call) -> U64:
    return _transfer(made, made.words[0], made.words[2], True)


@_intercepts(WRAPPED, "fwrite")
def write_items(made: Call) -> U64:
    return _transfer(made, made.words[0], made.words[1], False)
