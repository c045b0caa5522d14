"""Find out from replays with stale loads what threads do about a store that they have missed.

Some algorithms leave a mark in a new node, and a thread that still finds the mark comes back later. That is a
poll, even in a loop that does too much else to look like one.
"""

from __future__ import annotations

from collections.abc import Collection

from gpusync.checker.engine.state.codes import Interleaving, SiteKind, Staleness
from gpusync.checker.run.runs import replay
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.threads import ThreadId

_STALE = (
    Schedule(13, staleness=Staleness.RANDOM),
    Schedule(14, interleaving=Interleaving.WALK, staleness=Staleness.RANDOM),
)
_MOST_EVENTS = 200_000


def is_retried(subject: Subject, stores: Collection[int], loads: Collection[int]) -> bool:
    """Whether most of the loads that miss one of the stores are made again before their threads write."""
    misses = retries = 0
    for schedule in _STALE:
        log = replay(subject, schedule, max_events=_MOST_EVENTS).log
        assert log is not None
        missed: dict[ThreadId, set[int]] = {}
        """The addresses at which each thread has missed a store since it last tried to write."""
        for event in log:
            addresses = missed.setdefault(event.thread, set())
            if event.site.kind is not SiteKind.ATOMIC_LOAD:
                if event.site.may_write:
                    addresses.clear()
                continue
            retries += event.address in addresses
            addresses.discard(event.address)
            if event.is_stale and event.site.index in loads and log[event.newest].site.index in stores:
                misses += 1
                addresses.add(event.address)
    return 2 * retries > misses
