"""Release and acquire patterns (PTX ISA 8.8): what a strong write sends, and what a read of it receives."""

from __future__ import annotations

from gpusync.checker.engine.bags import acquire, release
from gpusync.checker.engine.locations import LOCATION_BITS, key_of
from gpusync.checker.engine.state import Location, Thread
from gpusync.checker.engine.tables import Site
from gpusync.checker.engine.tries import join, join_at, lookup
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U32


@function
def compose(thread: Thread, site: Site, location: Location) -> U32:
    """A release is this write, an earlier one of the thread's to this location, or a fence before it."""
    machine, key = thread.machine, key_of(thread.machine, location)
    released = lookup(machine, thread.released, key, LOCATION_BITS)
    if site.releases:
        released = release(thread, site, released)
        if site.leaves_release:
            thread.released = join_at(machine, thread.released, key, LOCATION_BITS, released)
    return join(machine, thread.fenced, released)


@function
def receive(thread: Thread, site: Site, location: Location, message: U32) -> None:
    """An acquire is this read, a later one of the thread's from this location, or a fence after it."""
    machine, key = thread.machine, key_of(thread.machine, location)
    if machine.has_acquire_fences:
        thread.pending = join(machine, thread.pending, message)
    if site.acquires:
        acquire(thread, site, message)
        acquire(thread, site, lookup(machine, thread.observed, key, LOCATION_BITS))
    if site.remembers and message:
        thread.observed = join_at(machine, thread.observed, key, LOCATION_BITS, message)
