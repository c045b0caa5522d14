"""Judge two conflicting accesses that happens-before leaves unordered, and report them if they race."""

from __future__ import annotations

from gpusync.checker.engine.faults import report_by_convention, report_race
from gpusync.checker.engine.order.agents import epoch_of, in_queue
from gpusync.checker.engine.order.clocks import (
    covers,
    first_uncovered_of,
    generic_part,
    in_wave_order,
    trie_covers,
)
from gpusync.checker.engine.order.conventions import convention_for, follows_init_fence, frees_tensor_memory
from gpusync.checker.engine.order.views import MAPS, TENSOR, View, view
from gpusync.checker.engine.regions import cell_at
from gpusync.checker.engine.state.cells import ALL_BYTES, BYTE_BITS, Epochs
from gpusync.checker.engine.state.codes import (
    ASYNCHRONOUS,
    NOBODY,
    Cause,
    Convention,
    Queue,
    Reason,
    Role,
    SiteKind,
)
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32
from gpusync.ir.layout import U8, U32, U64, Bool
from gpusync.ir.types import Agent


@function(inline=False)
def judge_lanes(
    thread: Thread, site: Site, writes: Bool, past: Epochs, lanes: U32, past_writes: Bool, address: U64
) -> Bool:
    """Report a race with the first of these lanes that has one, and say whether any did."""
    while (other := first_uncovered_of(thread, site.space, past, lanes)) != NOBODY:
        if judge(thread, site, writes, past.what >> BYTE_BITS, other, past.tick, past_writes, address):
            return True
        lanes &= ~u32(1) << other - past.thread
    return False


@function(inline=False)
def judge(
    thread: Thread,
    site: Site,
    writes: Bool,
    other_site: U32,
    other: U32,
    tick: U32,
    other_writes: Bool,
    address: U64,
) -> Bool:
    """Say whether the access races with what the thread `other` did at `tick`, which it does not cover."""
    world, earlier = thread.world, thread.world.sites[other_site]
    if earlier.role == Role.VOLATILE and in_wave_order(thread, site, other):
        return False
    if earlier.role == Role.INITIALISATION and not site.is_async_proxy:
        if trie_covers(world, view(world, thread.clock, View.INITIALISED), other, tick):
            return False
    is_plain = tick < ASYNCHRONOUS and earlier.role != Role.ALLOCATED and not earlier.is_mbarrier
    if is_plain and not site.agent and not follows_init_fence(thread, site, earlier, other, tick):
        report_race(thread, site, writes, other_site, other, other_writes, address)
        return True
    # Freeing follows what ordinary synchronization orders, and also what the fences of `tcgen05` do.
    if frees_tensor_memory(site) and covers(thread, TENSOR, other, tick):
        return False
    if site.space == TENSOR and _is_pipelined(thread, site, earlier, other, tick):
        return False
    convention = convention_for(thread, site, writes, earlier, other, tick)
    if not convention and writes and covers(thread, generic_part(thread, site.space), other, tick):
        convention = _reuse_of(thread, site, address)
    unique = unique_address(thread, address)
    fault = report_by_convention(thread, site, Reason.RACE, convention, other_site, other, unique)
    if fault:
        fault.writes, fault.other_writes = writes, other_writes
        fault.cause = _cause(thread, site, other, tick)
    return not convention or world.is_strict


@function
def _is_pipelined(thread: Thread, site: Site, earlier: Site, other: U32, tick: U32) -> Bool:
    """Whether two `tcgen05` accesses are made in the order of their issue (PTX ISA 9.7.16.6.2)."""
    if min(site.agent, earlier.agent) < Agent.TENSOR_MMA:
        return False
    if other != thread.number:
        if not trie_covers(thread.world, thread.tensor_known, other, in_queue(tick, Queue.TENSOR_ISSUES) - 1):
            return False
    elif tick == epoch_of(thread, site)[1]:
        return True
    if site.agent == Agent.TENSOR_MMA:
        # An `mma` overwrites its accumulator, which clears its reads of that. So a remaining read was of an
        # operand.
        return earlier.agent != Agent.TENSOR_MMA or earlier.kind == SiteKind.STORE
    return earlier.agent == (Agent.TENSOR_SHIFT if site.agent == Agent.TENSOR_COPY else Agent.TENSOR_MMA)


@function
def _reuse_of(thread: Thread, site: Site, address: U64) -> U8:
    """The convention by which the word's last use lets it be overwritten with no proxy fence, or NONE."""
    cell, sites = cell_at(thread, site.region, address), thread.world.sites
    if not cell.write.what & ALL_BYTES:
        return Convention.NONE
    writer = sites[cell.write.what >> BYTE_BITS]
    if writer.role == Role.ALLOCATED:
        return Convention.ALLOCATED_WORD
    # An mbarrier that is still valid is reported as overwritten.
    is_copied_map = (
        cell.read.what & ALL_BYTES != 0 and sites[cell.read.what >> BYTE_BITS].role == Role.MAP_SOURCE
    )
    is_load = site.agent == Agent.BULK_TRACKED and site.kind == SiteKind.STORE
    return Convention.SPENT_OBJECT if is_load and (writer.is_mbarrier or is_copied_map) else Convention.NONE


@function
def _cause(thread: Thread, site: Site, other: U32, tick: U32) -> U8:
    if not covers(thread, generic_part(thread, site.space), other, tick):
        return Cause.IN_FLIGHT if tick >= ASYNCHRONOUS else Cause.UNORDERED
    return (
        Cause.TENSOR_FENCE if site.space == TENSOR else Cause.MAP_PROXY if site.space == MAPS else Cause.PROXY
    )
