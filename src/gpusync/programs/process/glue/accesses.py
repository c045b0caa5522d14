"""The hooks that instrumented code calls for its loads, stores, atomics and fences.

Watched memory is what a GPU may touch too: the arena, and the ranges that the server lists.
"""

from __future__ import annotations

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.frontends.python.primitives import atomic_load, fence
from gpusync.ir.layout import U32, U64, Bool, Ptr
from gpusync.ir.types import Order
from gpusync.programs.process.arena import BASE, SPAN
from gpusync.programs.process.glue.log import log_access, log_event, synchronize
from gpusync.programs.process.glue.requests import ask_with
from gpusync.programs.process.glue.stacks import count_store
from gpusync.programs.process.glue.state import Thread, shared, thread_local
from gpusync.programs.process.glue.threads import this_thread
from gpusync.programs.process.protocol import HostEventKind, Special, StrongKind
from gpusync.runtime.cpu.system import c_call

WIDEST_STRONG = 8
"""Wider atomic and volatile accesses count as plain."""
CONSUME = 1
ACQUIRING = sum(1 << order for order in Order if order.acquires) | 1 << CONSUME
RELEASING = sum(1 << order for order in Order if order.releases)
NO_RANGE = (1 << 63) - 1


@function
def _is_in_arena(address: U64) -> bool:
    return address // SPAN == BASE // SPAN


@function
def _needs_look(address: U64, size: U64, writes: Bool) -> bool:
    """The quick test that every access makes: whether it may need to be logged or counted."""
    bounds = shared().stores if writes else shared().loads
    return _is_in_arena(address) or (address < bounds.end[0] and address + size > bounds.start[0])


@function
def _is_logging(me: Thread) -> bool:
    return bool(shared().logs_accesses | shared().is_threaded) and not me.is_inside


@function
def _next_watched(address: U64) -> tuple[int, int]:
    """The first watched range that holds the address or follows it. The arena counts only if it holds it."""
    if _is_in_arena(address):
        return u64(BASE), u64(BASE + SPAN)
    table = shared()
    while True:
        version = atomic_load(table.version, 0)
        low, count = u64(0), atomic_load(table.range_count, 0)
        high = count
        while low < high:
            middle = (low + high) // 2
            if atomic_load(table.ranges[middle].end, 0) > address:
                high = middle
            else:
                low = middle + 1
        start, end = atomic_load(table.ranges[low].start, 0), atomic_load(table.ranges[low].end, 0)
        if version % 2 == 0 and version == atomic_load(table.version, 0):
            return (start, end) if low < count else (u64(NO_RANGE), u64(NO_RANGE))
        c_call("sched_yield", None)


@function
def _is_watched(address: U64) -> bool:
    return _needs_look(address, 1, False) and _next_watched(address)[0] <= address


@function
def plain(address: U64, size: U64, writes: Bool, pc: U64) -> None:
    if _needs_look(address, size, writes):
        if _needs_look(address, size, False):
            _log_plain(address, size, writes, pc)
        else:
            count_store(thread_local(), address)


@function(inline=False)
def _log_plain(address: U64, size: U64, writes: Bool, pc: U64) -> None:
    me, end = this_thread(), address + size
    if writes:
        count_store(me, address)
    kind = u64(HostEventKind.WRITE if writes else HostEventKind.READ)
    while address < end and _is_logging(me):
        low, high = _next_watched(address)
        if low < end:
            log_access(me, kind, pc, max(address, low), min(end, high))
        address = high


@function
def volatile(address: U64, size: U64, writes: Bool, pc: U64) -> None:
    if _needs_look(address, size, writes):
        _report_volatile(address, size, writes, pc)


@function(inline=False)
def _report_volatile(address: U64, size: U64, writes: Bool, pc: U64) -> None:
    me = this_thread()
    if size > WIDEST_STRONG or address % size or not _is_logging(me) or not _is_watched(address):
        _log_plain(address, size, writes, pc)
        return
    me.advances += u64(writes)
    kind = StrongKind.VOLATILE_STORE if writes else StrongKind.VOLATILE_LOAD
    _probe(me, address, writes)
    ask_with(me, Special.STRONG, pc, kind, address, size, Order.RELAXED)


@function
def _probe(me: Thread, address: U64, writes: Bool) -> None:
    """Fault here if the program has no memory at this address, so that the server is not asked to use it."""
    me.probes_for_write = writes
    fence("seq_cst", "thread")
    c_call("glue_touch", None, address)
    fence("seq_cst", "thread")
    me.probes_for_write = False


@function
def _has(orders: U64, order: U32) -> bool:
    """Whether an order is in a bit set of orders. The upper bits of a C order are only hints."""
    return bool(orders >> order % 8 & 1)


@function
def joined(first: U32, second: U32) -> U32:
    """The weakest `Order` that is as strong as both of these C orders."""
    if first % 8 == Order.SEQ_CST or second % 8 == Order.SEQ_CST:
        return Order.SEQ_CST
    acquires = _has(ACQUIRING, first) or _has(ACQUIRING, second)
    if _has(RELEASING, first) or _has(RELEASING, second):
        return Order.ACQ_REL if acquires else Order.RELEASE
    return Order.ACQUIRE if acquires else Order.RELAXED


@function
def begin_atomic(kind: U64, address: U64, size: U64, order: U32, pc: U64) -> bool:
    """Whether the server is to perform the atomic. If not, the hook does, and then calls `end_atomic`."""
    me, writes = this_thread(), kind != StrongKind.LOAD
    if not _is_logging(me):
        return False
    if _is_watched(address):
        if size <= WIDEST_STRONG:
            return True
        _log_plain(address, size, writes, pc)
    if writes:
        synchronize(
            me, HostEventKind.RELEASE if _has(RELEASING, order) else HostEventKind.RELAXED_WRITE, address
        )
    return False


@function
def serve_atomic(kind: U64, address: U64, size: U64, order: U32, operand: U64, expected: U64, pc: U64) -> U64:
    me = thread_local()
    _probe(me, address, kind != StrongKind.LOAD)
    return ask_with(me, Special.STRONG, pc, kind, address, size, order, operand, expected)


@function
def end_atomic(kind: U64, address: U64, order: U32) -> None:
    if kind != StrongKind.STORE and shared().is_threaded:
        read = HostEventKind.ACQUIRE if _has(ACQUIRING, order) else HostEventKind.RELAXED_READ
        synchronize(thread_local(), read, address)


@function
def note_change(address: U64, has_changed: Bool) -> None:
    """Count an atomic as progress only if it changed its location, which a spin on a lock does not."""
    if has_changed:
        count_store(thread_local(), address)


@function
def thread_fence(given: U32, pc: U64) -> None:
    me, order = this_thread(), joined(given, given)
    if order == Order.SEQ_CST:
        fence()
    if order == Order.RELAXED or not _is_logging(me):
        return
    # The fence passes on to the GPUs what it acquires from other threads, and the other way round.
    if shared().is_threaded and _has(ACQUIRING, order):
        log_event(me, HostEventKind.ACQUIRE_FENCE, 0)
    ask_with(me, Special.STRONG, pc, StrongKind.FENCE, 0, 0, order)
    if shared().is_threaded and _has(RELEASING, order):
        log_event(me, HostEventKind.RELEASE_FENCE, 0)


FAULT_ADDRESS, FAULT_PC, FAULT_CAUSE, CAUSED_BY_WRITE = 2, 21, 24, 2
"""The words of `si_addr` in `siginfo_t` and of `REG_RIP` and `REG_ERR` in `ucontext_t`; a write's bit."""


@function
def on_fault(signal: U32, details: Ptr[U64], context: Ptr[U64]) -> None:
    """Handle SIGSEGV. The access is retried on return, and crashes unless the server has unprotected it."""
    me = this_thread()
    writes = me.probes_for_write or bool(context[FAULT_CAUSE] & CAUSED_BY_WRITE)
    if me.is_inside or not ask_with(me, Special.FAULT, context[FAULT_PC], details[FAULT_ADDRESS], writes):
        c_call("signal", np.uint64, signal, u64(0))
