"""Tell a kernel's own watchdog from its other failures.

A thread that fails because it has waited too long shows only that the wait would not have ended. So it is
left where it is, as a waiter, and the hang is reported once the rest of the world is stuck too.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import fail, stop
from gpusync.checker.engine.state.codes import Role
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U32


@function(inline=False)
def waits_in_vain(thread: Thread) -> U32:
    """A kernel asks this before it counts a try. See run/instrumenting/try_counters.py."""
    return 1 if thread.waits_in_vain else 0


@function(inline=False)
def serve_failure(world: World, thread: Thread, site: Site) -> None:
    world.proof.has_refusal |= site.role == Role.REFUSAL
    # A watchdog may store an error code before it traps. An assertion after a store is taken to be no
    # watchdog.
    may_be_watchdog = site.role == Role.TRAP or (site.role == Role.ASSERTION and thread.has_polled)
    if may_be_watchdog and thread.waits_in_vain:
        thread.has_given_up = True
    elif world.proof.has_refusal and may_be_watchdog and world.has_strong_reads:
        # It may have been waiting for the thread that was refused.
        stop(thread)
    else:
        fail(thread, site)
