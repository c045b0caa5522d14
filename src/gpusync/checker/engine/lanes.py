"""Lane operations. Each waits until every live lane of its mask is at the same operation with the same mask.

Only a warp sync orders memory.
"""

from __future__ import annotations

from gpusync.checker.engine.chance import mix
from gpusync.checker.engine.clocks import lanes_clock, snapshot
from gpusync.checker.engine.codes import NOBODY, Junk, Reason
from gpusync.checker.engine.faults import refuse, report, stop
from gpusync.checker.engine.log import log_meeting
from gpusync.checker.engine.state import Machine, Thread, Warp
from gpusync.checker.engine.tables import Site
from gpusync.checker.engine.tries import join
from gpusync.checker.engine.warps import position, wake
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64, Bool
from gpusync.runtime.cpu.lanes import exchange, lowest, partners, select
from gpusync.targets.cpu.abi import Wait

HIGH, LOW = 0x7B7B_7B7B_7B7B_7B7B, 0xFBFB_FBFB_FBFB_FBFB


@function
def arrive(machine: Machine, thread: Thread) -> None:
    warp = thread.warp
    if not thread.mask & thread.bit:
        refuse(thread, machine.sites[thread.site], Reason.NOT_IN_MASK, thread.mask)
        return
    warp.meeting |= thread.bit
    if not thread.mask & warp.live & ~warp.meeting:
        _try_to_meet(machine, thread, True)


@function(inline=False)
def after_exit(machine: Machine, warp: Warp) -> None:
    """A lane that has exited is no longer waited for."""
    lanes = warp.meeting
    while lanes:
        thread = warp.threads[lowest(lanes)]
        if not thread.mask & warp.live & ~warp.meeting:
            _try_to_meet(machine, thread, False)
        lanes &= lanes - 1 & warp.meeting


@function(inline=False)
def _try_to_meet(machine: Machine, thread: Thread, has_just_come: Bool) -> None:
    warp = thread.warp
    group = thread.mask & warp.live
    if partners(warp.threads, group, thread.lane, warp.live) != group:
        return
    if machine.lockstep and not _is_in_step(thread, group, has_just_come):
        return
    warp.meeting &= ~group
    warp.overtaken &= ~group
    exchange(warp.threads, group, 0)
    if thread.wait == Wait.SYNC_LANE:
        _order_memory(machine, warp, thread.mask & warp.present)
    elif thread.wait == Wait.SHUFFLE:
        _give_junk(machine, warp, group)
    if group == warp.live:
        forget_paths(machine, warp)
    wake(machine, warp, group)


@function
def _is_in_step(thread: Thread, group: U64, has_just_come: Bool) -> Bool:
    """A wave makes an operation once, with the lanes that are there. Those that it skips can only exit."""
    warp = thread.warp
    here = position(thread)
    apart = select(warp.threads, group, lambda other: position(other) != here)
    if has_just_come:
        apart |= warp.overtaken & group
    if apart:
        other = warp.threads[lowest(apart)]
        site = thread.machine.sites[other.site]
        report(other, site, Reason.LANE_ELSEWHERE, thread.site, thread.number, other.mask)
        stop(thread)
    return not apart


@function
def _order_memory(machine: Machine, warp: Warp, members: U64) -> None:
    """Members that have exited give what they did, as at a barrier, but learn nothing."""
    first = warp.threads[lowest(members & warp.live)]
    log_meeting(first, members)
    clock: U32 = 0
    lanes = members
    if members == warp.present:
        clock = lanes_clock(warp, members)
        warp.floor = first.block.tick
        first.block.tick += 1
    else:
        while lanes:
            clock = join(machine, clock, snapshot(warp.threads[lowest(lanes)]))
            lanes &= lanes - 1
    teach(warp, members & warp.live, clock)


@function(inline=False)
def teach(warp: Warp, lanes: U64, clock: U32) -> None:
    """Give the lanes a clock that holds each one's own."""
    while lanes and clock:
        thread = warp.threads[lowest(lanes)]
        thread.clock, thread.block.has_learnt = clock, True
        lanes &= lanes - 1


@function
def _give_junk(machine: Machine, warp: Warp, group: U64) -> None:
    """Python finds out whether it matters, by running again with other junk."""
    lanes = select(warp.threads, group, lambda thread: group >> (thread.operand & 63) & 1 == 0)
    while lanes:
        thread = warp.threads[lowest(lanes)]
        site = machine.sites[thread.site]
        fault = report(thread, site, Reason.ABSENT_SOURCE, NOBODY, NOBODY, thread.mask)
        if fault:
            fault.other_thread = thread.number - thread.lane + (thread.operand & 63)
        thread.result = _junk(machine, site)
        lanes &= lanes - 1


@function
def _junk(machine: Machine, site: Site) -> U64:
    machine.junk_drawn += 1
    if site.junk == Junk.RANDOM:
        return mix(machine.junk_drawn)
    return u64(HIGH) if site.junk == Junk.HIGH else u64(LOW) if site.junk == Junk.LOW else u64(0)


@function
def forget_paths(machine: Machine, warp: Warp) -> None:
    """The whole warp has met, so its lanes are together again whichever branches they took."""
    lanes = warp.live if machine.split else u64(0)
    while lanes:
        warp.threads[lowest(lanes)].path = 0
        lanes &= lanes - 1
