"""Check that a block's shared memory is accessed only while that block runs, as CUDA's guide requires.

A *visit* is an access to the shared memory of another block in the cluster. The visitor must know that the
block has started, and the block must know before it ends that the visit is over. Only the order of execution
matters here, so a relaxed barrier or a narrow scope is enough.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report, report_by_convention
from gpusync.checker.engine.order.clocks import clock_covers, shared_part
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.order.views import View, view
from gpusync.checker.engine.state.codes import NOBODY, Convention, Queue, Reason
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.pools import carve, fill
from gpusync.checker.engine.state.tables import Region, Site
from gpusync.checker.engine.state.world import Block, Mbarrier, Thread, Visit
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u32
from gpusync.ir.layout import I64, U32, U64


@function
def is_remote(thread: Thread, region: Region) -> bool:
    return not thread.rank_bit >> region.rank & 1


@function
def may_be_alone(thread: Thread) -> bool:
    """Whether nothing has shown the thread that the other blocks of its cluster have started."""
    # A signal may show it too. A run with stale loads notes no signals, so it gets the benefit of the doubt.
    block = thread.block
    return not (block.cluster_passes or block.has_heard_of_others or thread.world.strategy.is_stale)


@function(inline=False)
def note_visit(thread: Thread, site: Site, region: Region, address: U64) -> None:
    """The thread is about to access another block's shared memory. Its last visit stands for the rest."""
    world = thread.world
    if may_be_alone(thread):
        report(thread, site, Reason.BLOCK_NOT_STARTED, NOBODY, NOBODY, unique_address(thread, address))
    # An asynchronous operation's accesses are judged by the mbarrier that it signals.
    if site.agent and (not site.is_mbarrier or site.queue == Queue.TRACKED):
        return
    if not thread.has_visited:
        size = thread.grid.cluster_blocks * size_of(Visit)
        thread.visits = thread.visits or Visit.at(carve(world, world.heap, size))
        fill(thread.visits.address, 0, size)
        thread.has_visited = True
    visit = thread.visits[region.rank]
    visit.site, visit.accessed, visit.mbarrier = site, address, Mbarrier.at(0)
    visit.tick, visit.arrivals = thread.block.tick, thread.arrivals


@function
def note_signal(thread: Thread, site: Site, mbarrier: Mbarrier) -> None:
    """The thread is updating an mbarrier, so a wait for the present phase will show that it has done so."""
    if site.agent and site.queue == Queue.TRACKED:
        mbarrier.landing_site, mbarrier.lander, mbarrier.landed_in = site, thread.number, mbarrier.phases
        operations = thread.operations
        if operations.send_site and not operations.send_mbarrier:
            operations.send_mbarrier, operations.send_phase = mbarrier, mbarrier.phases
    elif is_remote(thread, site.region):
        visit = thread.visits[site.region.rank]
        visit.mbarrier, visit.phase = mbarrier, mbarrier.phases


@function(inline=False)
def check_thread_exit(thread: Thread) -> None:
    """Only a thread itself can wait for its bulk stores to have read their source."""
    operations = thread.operations
    if operations.store_group > operations.awaited[Queue.BULK_READS]:
        site, source = (
            thread.world.sites[operations.store_site],
            unique_address(thread, operations.store_source),
        )
        report_by_convention(thread, site, Reason.UNAWAITED, Convention.STORE_AT_EXIT, NOBODY, NOBODY, source)


@function(inline=False)
def check_block_exit(last: Thread) -> None:
    """`last` is the last of its block's threads to end."""
    block, cluster = last.block, last.block.cluster
    rank = (block.address - cluster.blocks.address) // size_of(Block)
    mbarrier = cluster.mbarriers
    while mbarrier:
        is_live = mbarrier.location.mbarrier is mbarrier
        if (
            is_live
            and mbarrier.rank == rank
            and mbarrier.landing_site
            and mbarrier.landed_in >= mbarrier.awaited
        ):
            _report(last, mbarrier.landing_site, Reason.UNAWAITED, mbarrier.lander, mbarrier.location.start)
        mbarrier = mbarrier.next
    if last.grid.cluster_blocks > 1:
        _check_visits(last, rank)
        _check_sends(last)


@function
def _check_sends(last: Thread) -> None:
    """A copy to another block reads its source until that block's wait, so the sender must outlast it."""
    for index in range(last.grid.block_threads):
        sender = last.block.threads[index]
        operations = sender.operations
        if sender.has_operations and operations.send_mbarrier:
            if operations.send_phase >= operations.send_mbarrier.awaited:
                _report(
                    last, operations.send_site, Reason.BLOCK_EXITED, sender.number, operations.send_source
                )


@function
def _check_visits(last: Thread, rank: I64) -> None:
    world, block, grid, known = last.world, last.block, last.grid, u32(0)
    for index in range(grid.cluster_blocks * grid.block_threads):
        visitor = block.cluster.blocks.threads[index]
        if not visitor.has_visited or not visitor.visits[rank].site:
            continue
        visit = visitor.visits[rank]
        if visit.mbarrier and visit.phase < visit.mbarrier.awaited:
            continue
        if visit.site.agent:
            _report(last, visit.site, Reason.UNAWAITED, visitor.number, visit.accessed)
        elif visit.arrivals >= block.cluster_passes:
            known = known or _all_known(last)
            if not clock_covers(last, known, shared_part(last), visitor.number, visit.tick):
                _report(last, visit.site, Reason.BLOCK_EXITED, visitor.number, visit.accessed)
    world.scheduler.steps += grid.cluster_blocks * grid.block_warps


@function
def _all_known(last: Thread) -> U32:
    world, known = last.world, u32(0)
    for index in range(last.grid.block_threads):
        known = join(world, known, last.block.threads[index].clock)
    return join(world, join(world, known, view(world, known, View.PEERS)), view(world, known, View.LANDED))


@function(inline=False)
def _report(last: Thread, site: Site, reason: U32, visitor: U32, address: U64) -> None:
    fault = report(last, site, reason, NOBODY, NOBODY, unique_address(last, address))
    if fault:
        fault.thread = visitor
