"""What the engine does for tensor memory, beyond treating it as a shared variable."""

from __future__ import annotations

from gpusync.checker.engine.faults import report_by_convention
from gpusync.checker.engine.regions import cell_at, host_address, poke
from gpusync.checker.engine.shadow.plain import store
from gpusync.checker.engine.shadow.words import wipe
from gpusync.checker.engine.state.codes import NOBODY, Convention, Reason
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.world import Thread
from gpusync.checker.engine.visits import may_be_alone
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U32, U64


@function(inline=False)
def store_pair_allocated(thread: Thread, index: U32, vector: U64, offset: U64, value: U64) -> None:
    """The warp must know that the other block of its pair has started (PTX ISA 9.7.16.7.1)."""
    store(thread, index, vector, offset, value)
    thread.warp.has_allocated = True
    if may_be_alone(thread):
        site, address = thread.grid.sites[index], unique_address(thread, vector)
        report_by_convention(
            thread, site, Reason.BLOCK_NOT_STARTED, Convention.PAIR_START, NOBODY, NOBODY, address
        )


@function(inline=False)
def discard(thread: Thread, index: U32, vector: U64, offset: U64, value: U64) -> None:
    """Make a store of two words of shared memory, and then forget that they were ever accessed."""
    store(thread, index, vector, offset, value)
    site = thread.grid.sites[index]
    if not thread.is_stopped:
        wipe(thread.world, cell_at(thread, site.region, vector), 2)
        poke(host_address(thread, site.region, vector) + site.region.to_defined, site.size, 0)


@function(inline=False)
def allows_relative_lanes(thread: Thread, index: U32) -> U32:
    if not (thread.world.is_strict or thread.is_stopped):
        site = thread.grid.sites[index]
        report_by_convention(thread, site, Reason.CONVENTION, Convention.RELATIVE_LANES, NOBODY, NOBODY, 0)
    return 0 if thread.world.is_strict else 1
