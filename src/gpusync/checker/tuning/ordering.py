"""Tell whether weaker orders and scopes would leave two conflicting atomics of a logged run unordered.

Atomics never race, and stale runs miss some outcomes, so a kernel that still passes may yet have lost an
order that it relies on. Synchronization through a word is not counted for the accesses to that word itself,
since its own coherence orders those under any memory order.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from gpusync.checker.engine.state.codes import SiteKind
from gpusync.checker.reference import BaseCausalityOrder, Events, FenceOrder, is_write
from gpusync.checker.run.events import Event
from gpusync.checker.run.world.tasks import Task
from gpusync.ir.attributes import Attribute
from gpusync.ir.types import Order, Scope, Space

Overrides = Mapping[int, tuple[Order, Scope]]
"""An order and a scope for each of some sites, by the site's index."""
_PAIR_BYTES = 16


class Ordering:
    """The order among the atomic accesses of one run that has no stale loads."""

    def __init__(self, events: list[Event], tasks: Sequence[Task], commuting: Set[int]) -> None:
        """`commuting` are the sites of updates whose order among their own kind nobody can observe."""
        self.events, self._tasks = events, tasks
        self._sites = {event.site.index: event.site for event in events}
        at_word: dict[int, Events] = defaultdict(int)
        writes: dict[int, Events] = defaultdict(int)
        alike: dict[tuple[int, Attribute | None], Events] = defaultdict(int)
        self._conflicts = [0] * len(events)
        """For each access, the earlier accesses whose order with it matters."""
        words = _words(events)
        for index, event in enumerate(events):
            if event.site.is_strong:
                word = words[event.address]
                kind = word, event.site.instruction.attribute
                others = at_word[word] if is_write(event) else writes[word]
                self._conflicts[index] = others & ~alike[kind] if event.site.index in commuting else others
                at_word[word] |= 1 << index
                writes[word] |= is_write(event) << index
                alike[kind] |= (event.site.index in commuting) << index
        self._at_word = {address: at_word[word] for address, word in words.items()}
        self._needed = self._ordered({})

    def lost(self, overrides: Overrides) -> tuple[Event, Event] | None:
        """Two accesses that are ordered as the kernel is written, and that the overrides leave unordered.

        To be safe, a fence on one address space counts as a full fence before, and as no fence after.
        """
        if not any(self._needed):
            return None
        removed = {
            site.index: (Order.RELAXED, site.scope)
            for site in self._sites.values()
            if site.kind is SiteKind.FENCE and site.space is not Space.GENERIC
        }
        kept = self._ordered({**overrides, **removed})
        for access, needed, ordered in zip(self.events, self._needed, kept, strict=True):
            if missing := needed & ~ordered:
                return self.events[missing.bit_length() - 1], access
        return None

    def _ordered(self, overrides: Overrides) -> list[Events]:
        """For each access, the conflicting accesses that precede it, with the forced order of each scope."""
        if not any(self._conflicts):
            return self._conflicts
        changed = {
            index: replace(self._sites[index], order=order, scope=scope)
            for index, (order, scope) in overrides.items()
            if index in self._sites
        }
        events = [
            Event(event.kind, changed[event.site.index], *event[2:]) if event.site.index in changed else event
            for event in self.events
        ]
        sites = {**self._sites, **changed}.values()
        scopes = {min(site.scope, Scope.DEVICE) for site in sites if site.order is Order.SEQ_CST}
        fence_orders = [FenceOrder(forced=scope, has_accesses=True) for scope in scopes] or [FenceOrder()]
        orders = [
            BaseCausalityOrder(events, self._tasks, each, hidden=self._at_word) for each in fence_orders
        ]
        return [
            conflicts & functools.reduce(operator.or_, found)
            for conflicts, *found in zip(self._conflicts, *(order.follow() for order in orders), strict=True)
        ]


def _words(events: list[Event]) -> dict[int, int]:
    """The word at each atomic's address. A 128-bit pair is one word, unless a half is accessed by itself."""
    strong = [event for event in events if event.site.is_strong]
    split = {event.address & -_PAIR_BYTES for event in strong if not event.site.is_pair}
    starts = {event.address: event.address & -_PAIR_BYTES for event in strong}
    return {address: address if start in split else start for address, start in starts.items()}
