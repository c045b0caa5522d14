"""Find out from replays whether a store initialises the new nodes of a linked structure.

Also find out what threads do when they miss that store.
"""

from __future__ import annotations

from collections.abc import Collection

from gpusync.checker.engine.state.codes import Interleaving, SiteKind, Staleness
from gpusync.checker.run.events import Log
from gpusync.checker.run.instrumenting.site_table import only_stores
from gpusync.checker.run.runs import replay
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.world.threads import ThreadId

_STALE = (
    Schedule(13, staleness=Staleness.RANDOM),
    Schedule(14, interleaving=Interleaving.WALK, staleness=Staleness.RANDOM),
)
_MOST_EVENTS = 200_000


def are_first(subject: Subject, schedule: Schedule, stores: Collection[int]) -> bool:
    """Whether each of these stores precedes every access to its word, other than its own thread's stores."""
    owners: dict[tuple[int, int], ThreadId | None] = {}
    for event in _log(subject, schedule):
        if event.site.is_strong:
            word = event.thread.task, event.address
            is_own = owners.setdefault(word, event.thread) == event.thread
            if event.site.index in stores and not is_own:
                return False
            if not (is_own and only_stores(event.site)):
                owners[word] = None
    return True


def is_retried(subject: Subject, stores: Collection[int], loads: Collection[int]) -> bool:
    """Whether most loads that miss one of the stores are repeated before their threads write anything.

    Some algorithms leave a marker in a new node, and a thread that still finds the marker comes back later.
    That is a poll, even if its loop does too much else for value_flow.py to recognise one.
    """
    misses = retries = 0
    for schedule in _STALE:
        log = _log(subject, schedule)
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


def _log(subject: Subject, schedule: Schedule) -> Log:
    log = replay(subject, schedule, max_events=_MOST_EVENTS).log
    assert log is not None
    return log
