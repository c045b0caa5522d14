"""What the program's threads do to watched memory and to each other, as the server reads it."""

from __future__ import annotations

import operator
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gpusync.ir.types import Order
from gpusync.programs.process.host_lines import Stack
from gpusync.programs.process.protocol import (
    ADDRESS_BITS,
    DEVICE_VARIABLE,
    FRAME,
    KERNEL,
    LOG_RECORDS,
    HostEventKind,
    StrongKind,
)

__all__ = ["EventLog", "HostEvent", "HostEventKind", "StrongAccess", "StrongKind", "strong_access"]

_RECORD = struct.Struct("2I3Q32x")
_ADDRESS = (1 << ADDRESS_BITS) - 1
_KINDS = tuple(HostEventKind)
_UPDATES = {
    StrongKind.ADD: operator.add,
    StrongKind.AND: operator.and_,
    StrongKind.OR: operator.or_,
    StrongKind.XOR: operator.xor,
}


class HostEvent(NamedTuple):
    """A plain access to watched memory, or a step of the synchronization among the host's threads.

    One access event may stand for many accesses by one instruction, if the thread did not synchronize between
    them. An access is logged before it is made. So a write's bytes are sure to be in memory only at the
    thread's next synchronization event, or at its next request other than `LOG_FULL`.

    A release adds to what its object has released before, and never replaces that. So a repeated release that
    adds nothing is not logged.
    """

    thread: int
    kind: HostEventKind
    address: int
    """For synchronization, the object or the other thread's number."""
    size: int
    stack: Stack
    """For an access, its instruction and the callers that led there the first time. Otherwise empty."""


class StrongAccess(NamedTuple):
    """An atomic or volatile access to watched memory, or a fence. Values are unsigned."""

    kind: StrongKind
    address: int
    size: int
    order: Order
    operand: int
    expected: int

    def written(self, old: int) -> int | None:
        """The value that the server must store, if any, where the location holds `old`."""
        if self.kind in _UPDATES:
            return int(_UPDATES[self.kind](old, self.operand) % (1 << 8 * self.size))
        is_swapped = self.kind is StrongKind.CAS and old == self.expected
        return self.operand if is_swapped or self.kind in (StrongKind.STORE, StrongKind.EXCHANGE) else None


class _HasWords(Protocol):
    @property
    def words(self) -> Sequence[int]: ...


def strong_access(request: _HasWords) -> StrongAccess:
    """What a `STRONG` request asks for."""
    kind, address, size, order, operand, expected = request.words[:6]
    return StrongAccess(StrongKind(kind), address, size, Order(order), operand, expected)


class EventLog:
    """The reading end of the log that `glue/log.py` writes."""

    def __init__(self, shared: Any) -> None:
        self._head, self._claimed, self._freed = shared.head, shared.claimed, shared.freed
        self._records = memoryview(shared.records).cast("B")
        self._position = 0
        self._stacks: dict[int, Stack] = {}
        self._first_threads: dict[int, int] = {}
        self._fence = threading.Lock()
        self.variables: dict[int, tuple[int, int]] = {}
        self.kernels: dict[int, tuple[int, int]] = {}
        """For each kernel's host stub, the handle of its unit and the address of its name."""

    def drain(self) -> list[HostEvent]:
        head = self._head[0]
        if head == self._position:
            return []
        self._claimed[0] = head
        with self._fence:  # Taking a lock makes the claim visible before the records are read.
            start = self._position % LOG_RECORDS * _RECORD.size
            end = start + (head - self._position) * _RECORD.size
            data = b"".join([self._records[start:end], self._records[: max(end - len(self._records), 0)]])
        self._position = self._freed[0] = head

        events, stacks, new = [], self._stacks, tuple.__new__
        for thread, kind, pc, low, high in _RECORD.iter_unpack(data):
            if kind == FRAME:
                self._add_frame(thread, pc, low & _ADDRESS, high - low)
            elif kind >= KERNEL:
                registered = self.variables if kind == DEVICE_VARIABLE else self.kernels
                registered[low & _ADDRESS] = pc, high & _ADDRESS
            else:
                stack = (stacks.get(pc) or (pc - 1,)) if pc else ()
                events.append(new(HostEvent, (thread, _KINDS[kind], low & _ADDRESS, high - low, stack)))
        return events

    def _add_frame(self, thread: int, pc: int, address: int, depth: int) -> None:
        """Record a frame of an instruction's stack.

        If two threads log one at once, the first thread's is kept.
        """
        known = self._stacks.get(pc, ())
        if self._first_threads.setdefault(pc, thread) == thread and depth == len(known):
            self._stacks[pc] = (*known, address)
