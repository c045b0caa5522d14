"""The log of a replay: what happened, in the order in which it did."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpusync.checker.engine.state.codes import EventKind
from gpusync.checker.run.sites import Site
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.threads import ThreadId


class Event(NamedTuple):
    kind: EventKind
    site: Site
    thread: ThreadId
    """For a COLLECTIVE, this is the first of its threads, and `site` is where that one was."""
    address: int
    """The address of an access, as `Place.address` gives it. Each element of a vector is its own event."""
    value: int
    """The bits that an access wrote or, if it wrote none, the bits that it read."""
    source: int
    """The index of the strong write that a strong access read or, for a WRITE, follows in modification order.

    It is -1 if the value is the initial one, or comes from a plain store or from a write of another size.
    """
    newest: int
    """The index of the newest write.

    It is not `source` for a stale load, or a store that is overwritten at once.
    """
    lanes: int
    """For a COLLECTIVE, a mask of the lanes of `thread`'s warp that took part, or 0 for its whole block.

    Either way, threads that had already exited count.
    """
    collective: int
    """For ARRIVE and PASS, a number that is common to one use of one barrier."""
    size: int
    """The bytes of an access. A script goes through a range in words and single bytes, all at one site."""

    @property
    def is_stale(self) -> bool:
        return self.source != self.newest


@dataclass(frozen=True)
class Log:
    """Every strong access, fence, barrier and warp sync, and the plain accesses that were watched."""

    records: NDArray[Any]
    """The fields of each `Event` as numbers, for work in bulk. `layout.thread` decodes a thread's number."""
    truncated: bool
    layout: Layout

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Event:
        return self._event(self.layout.thread, *self.records[index].item())

    def __iter__(self) -> Iterator[Event]:
        name = functools.cache(self.layout.thread)
        return (self._event(name, *fields) for fields in self.records.tolist())

    def _event(self, name: Callable[[int], ThreadId], kind: int, site: int, thread: int, *rest: int) -> Event:
        return Event(EventKind(kind), self.layout.sites[site], name(thread), *rest)
