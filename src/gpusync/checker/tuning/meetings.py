"""Record which threads met through each atomic. Where none did, a run says nothing of orders or scopes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum

from gpusync.checker.reference import Group, is_read, is_write
from gpusync.checker.run import Subject
from gpusync.checker.run.events import Event
from gpusync.checker.run.sites import Site
from gpusync.checker.run.world.threads import ThreadId
from gpusync.checker.tuning.addresses import following_block
from gpusync.ir.source import Span
from gpusync.ir.types import Scope, Space

_LEVELS = Scope.THREAD, Scope.BLOCK, Scope.CLUSTER


class Way(Enum):
    """How an access meets that of another thread. Each value is the wording for when it did not."""

    CONFLICT = "no two {}s met through it"
    MESSAGE = "no value passed through it from one {} to another"


class Meetings:
    """The meetings of one launch. An atomic is named by its span, which differs for each call of a helper."""

    def __init__(self, subject: Subject, logs: Iterable[Sequence[Event]]) -> None:
        self._subject, self._following_block = subject, following_block(subject.program.kernel)
        self._met: set[tuple[Span, Way, Scope]] = set()
        self._threads: dict[Span, set[ThreadId]] = defaultdict(set)
        self._atomics: dict[Span, set[Site]] = defaultdict(set)
        self._neighbours: dict[Span, set[Span]] = defaultdict(set)
        """The atomics that touched any of the same words, the atomic itself among them."""
        for events in logs:
            self._take_in(events)

    def _take_in(self, events: Sequence[Event]) -> None:
        at_word: dict[int, list[Event]] = defaultdict(list)
        for event in events:
            self._threads[event.site.span].add(event.thread)
            if not event.site.is_strong:
                continue
            self._atomics[event.site.span].add(event.site)
            at_word[event.address].append(event)
            if is_read(event) and event.source >= 0:
                write = events[event.source]
                for level in (level for level in _LEVELS if write.thread.distance(event.thread) > level):
                    self._met.update((each.site.span, Way.MESSAGE, level) for each in (write, event))
        for accesses in at_word.values():
            for span in (spans := {access.site.span for access in accesses}):
                self._neighbours[span] |= spans
            for level in _LEVELS:
                if not (conflicting := _conflicting(accesses, level)):
                    break  # Accesses that are in one group are in one wider group too.
                self._met.update((span, Way.CONFLICT, level) for span in conflicting)

    def met(self, atomic: Span, way: Way, level: Scope) -> bool:
        """Whether threads met through it that are in different groups of this scope."""
        return (atomic, way, level) in self._met

    def groups(self, span: Span, scope: Scope) -> set[Group]:
        """The groups of this scope in which an atomic or a fence ran."""
        return {thread.group(scope) for thread in self._threads.get(span, ())}

    def atomics_beside(self, fence: Span) -> list[Site]:
        """The atomics of the blocks that ran a fence, through any of which it may synchronize."""
        blocks = self.groups(fence, Scope.BLOCK)
        near = (span for span in self._atomics if not blocks.isdisjoint(self.groups(span, Scope.BLOCK)))
        return [max(self._atomics[span], key=lambda site: site.scope) for span in near]

    def reach(self, atomic: Site) -> Scope:
        """The narrowest scope that holds all threads that can meet through an atomic, on any data."""
        if atomic.space is Space.SHARED:
            return Scope.CLUSTER if self._subject.is_clustered else Scope.BLOCK
        neighbours = self._neighbours.get(atomic.span)
        return Scope.BLOCK if neighbours and all(map(self._is_per_block, neighbours)) else Scope.DEVICE

    def _is_per_block(self, span: Span) -> bool:
        (kernel,) = self._subject.kernels
        return (
            1 < len(self.groups(span, Scope.BLOCK)) == kernel.geometry.blocks
            and not self.met(span, Way.CONFLICT, Scope.BLOCK)
            and all(site.instruction.operands[0] in self._following_block for site in self._atomics[span])
        )


def _conflicting(accesses: list[Event], level: Scope) -> set[Span]:
    """Of the accesses to one word, those that conflict with one from another group of this scope."""
    everyone = {access.thread.group(level) for access in accesses}
    writers = {access.thread.group(level) for access in accesses if is_write(access)}
    found = set()
    for access in accesses:
        others = everyone if is_write(access) else writers
        if len(others) > (access.thread.group(level) in others):
            found.add(access.site.span)
    return found
