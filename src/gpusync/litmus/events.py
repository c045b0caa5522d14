"""The events of one path through each thread, with the sets and relations that the code alone decides."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from gpusync.ir.types import Order, Scope
from gpusync.litmus.paths import Kind, MemoryEvent, Path
from gpusync.litmus.relations import Relation
from gpusync.litmus.syntax import Access, Fence, Litmus, Proxy, ProxyFence, Store, Update


class Events:
    """Events are numbered by their place in `all`. A set of them is the relation of each member to itself."""

    def __init__(self, test: Litmus, paths: Sequence[Path]) -> None:
        self.test = test
        self.paths = paths
        self.guards = [guard for path in paths for guard in path.guards]
        initial = [
            MemoryEvent(Kind.WRITE, None, Store(location=name), value) for name, value in test.memory.items()
        ]
        self.all = [*initial, *(event for path in paths for event in path.events)]
        self.number = {event: number for number, event in enumerate(self.all)}
        self.nothing = Relation(len(self.all))

        self.reads = self._set(lambda event: event.kind is Kind.READ)
        self.writes = self._set(lambda event: event.kind is Kind.WRITE)
        self.accesses = self.reads | self.writes
        self.initial_writes = self._set(lambda event: event.thread is None)
        self.fences = self._set(lambda event: isinstance(event.instruction, Fence))
        self.strong = self._set(lambda event: _order(event) is not None)
        self.releasing = self._set(lambda event: (_order(event) or Order.RELAXED).releases)
        self.acquiring = self._set(lambda event: (_order(event) or Order.RELAXED).acquires)
        self.sc_fences = self._set(lambda event: _order(event) is Order.SEQ_CST)
        self.reductions = self._set(lambda event: _is_update(event) and event.instruction.result is None)
        self.proxy_fences = self._set(lambda event: isinstance(event.instruction, ProxyFence))
        self.generic = self._set(lambda event: _proxy(event) is Proxy.GENERIC)

        self.same_thread = self._pairs(lambda a, b: self._distance(a, b) is Scope.THREAD)
        self.same_block = self._pairs(lambda a, b: self._distance(a, b) <= Scope.BLOCK)
        self.in_each_others_scope = self._pairs(
            lambda a, b: self._distance(a, b) <= min(_scope(a), _scope(b))
        )
        self.same_proxy = self._same(_proxy)
        self.same_location = self._same(self.storage)
        self.same_address = self._same(self._address)
        self.both_accesses = self._same(lambda event: event.kind is not Kind.OTHER or None)

        size = len(self.all)
        self.program_order = Relation.of(size, ((a, b) for a, b in self.same_thread if a < b), "po")
        updates = [b for b, event in enumerate(self.all) if event.kind is Kind.WRITE and _is_update(event)]
        self.read_modify_write = Relation.of(size, ((b - 1, b) for b in updates), "rmw")
        uses = ((self.number[read], b) for b, event in enumerate(self.all) for read in event.depends_on)
        self.dependency = Relation.of(size, uses, "dep")

    def storage(self, event: MemoryEvent) -> str | None:
        access = event.instruction
        return self.test.locations[access.location].storage if isinstance(access, Access) else None

    def _address(self, event: MemoryEvent) -> str | None:
        access = event.instruction
        return self.test.locations[access.location].address if isinstance(access, Access) else None

    def _distance(self, a: MemoryEvent, b: MemoryEvent) -> Scope:
        if a.thread is None or b.thread is None:
            return Scope.SYSTEM
        return self.test.distance(a.thread, b.thread)

    def _set(self, member: Callable[[MemoryEvent], bool]) -> Relation:
        return Relation.of(len(self.all), ((a, a) for a, event in enumerate(self.all) if member(event)))

    def _pairs(self, related: Callable[[MemoryEvent, MemoryEvent], bool]) -> Relation:
        """A symmetric relation between distinct events."""
        pairs = itertools.combinations(enumerate(self.all), 2)
        forwards = Relation.of(len(self.all), ((a, b) for (a, x), (b, y) in pairs if related(x, y)))
        return (forwards | forwards.inverse).named("")

    def _same(self, key: Callable[[MemoryEvent], object]) -> Relation:
        keys = {event: key(event) for event in self.all}
        return self._pairs(lambda a, b: keys[a] is not None and keys[a] == keys[b])


def _order(event: MemoryEvent) -> Order | None:
    return event.instruction.order if isinstance(event.instruction, Access | Fence) else None


def _scope(event: MemoryEvent) -> Scope:
    return event.instruction.scope if isinstance(event.instruction, Access | Fence) else Scope.THREAD


def _proxy(event: MemoryEvent) -> Proxy:
    return event.instruction.proxy if isinstance(event.instruction, Access | ProxyFence) else Proxy.GENERIC


def _is_update(event: MemoryEvent) -> bool:
    return isinstance(event.instruction, Update)
