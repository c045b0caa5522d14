"""Run every thread of a launch on one host thread, a step at a time.

A step is one synchronization event and all the plain code after it, up to just before the next.
"""

from __future__ import annotations

from gpusync.checker.engine import barriers, clusters, hangs, lanes
from gpusync.checker.engine.codes import Outcome, Stop
from gpusync.checker.engine.collector import collect
from gpusync.checker.engine.faults import fail
from gpusync.checker.engine.queues import QUANTUM, append, move_all, pop_front, push_front, take_first
from gpusync.checker.engine.residency import admit, retire
from gpusync.checker.engine.spins import try_park
from gpusync.checker.engine.state import Machine, Thread
from gpusync.checker.engine.warps import ready, settle, step_aside
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import call, u64
from gpusync.ir.layout import I64, U32
from gpusync.targets.cpu.abi import Wait

FUEL = 1024
"""The times that a thread may go round its loops in one step."""
FUEL_PER_STEP = 8
STEPS_PER_PRINT = 1024


@function(inline=False)
def advance(machine: Machine, steps: I64) -> U32:
    """Take about so many steps, and give the `Outcome`."""
    if not machine.admitted:
        machine.quantum, machine.patience = QUANTUM, hangs.FIRST_PATIENCE
        machine.node_credit, machine.last_event = machine.least_credit, -1
        admit(machine)
    elif machine.outcome == Outcome.PRINTED:
        machine.outcome = Outcome.RUNNING

    until = machine.steps + steps
    while machine.outcome == Outcome.RUNNING and machine.steps < until:
        if machine.node_credit < 0:
            collect(machine)
        if machine.head != machine.tail:
            _give_turn(machine, pop_front(machine))
        elif machine.lingering.first:
            _recall(machine)
        elif machine.woken.first:
            append(machine.lingering, take_first(machine.woken))
        else:
            hangs.stall(machine)
    return machine.outcome


@function(inline=False)
def _recall(machine: Machine) -> None:
    hangs.watch(machine, machine.lingering.first)
    thread = take_first(machine.lingering)
    thread.warp.running |= thread.bit
    push_front(machine, thread)


@function
def _give_turn(machine: Machine, thread: Thread) -> None:
    if thread.turns >= machine.quantum:
        thread.turns = 0
        thread.slices += not machine.proving
        move_all(machine.woken, machine.lingering)
        append(machine.lingering, thread)
        step_aside(machine, thread)
    elif thread.has_woken and not machine.proving:
        thread.has_woken = False
        append(machine.woken, thread)
    elif thread.wait != Stop.ACCESS or not thread.has_polled or not try_park(thread):
        _step(machine, thread)


@function
def _step(machine: Machine, thread: Thread) -> None:
    warp = thread.warp
    if not thread.block.has_started:
        thread.block.has_started = True
        machine.started_blocks += 1
    machine.current = thread
    thread.turns += 1
    thread.fuel, thread.timer_reads = FUEL, 0
    call(machine.resume, None, thread)
    machine.steps += 1 + (FUEL - thread.fuel) // FUEL_PER_STEP

    warp.running &= ~thread.bit
    if not thread.is_stopped:
        _serve(machine, thread)
    if machine.proving:
        hangs.note_move(machine, thread)
    settle(machine, warp)


@function
def _serve(machine: Machine, thread: Thread) -> None:
    """Deal with the request that the thread stopped with."""
    wait = thread.wait
    if wait == Wait.DONE:
        _exit(machine, thread)
        return
    site = machine.sites[thread.site]
    site.reached = True
    if wait == Stop.ACCESS or wait == Wait.YIELD:
        ready(machine, thread)
    elif wait == Wait.BARRIER or wait == Wait.NAMED_SYNC or wait == Wait.NAMED_ARRIVE:
        barriers.arrive(machine, thread)
    elif wait >= Wait.SYNC_LANE and wait < Stop.STARTING:
        lanes.arrive(machine, thread)
    elif wait == Wait.LANE_MASK and not machine.lockstep:
        thread.warp.gathering |= thread.bit
    elif wait == Wait.CLUSTER_ARRIVE:
        clusters.arrive(machine, thread)
    elif wait == Wait.CLUSTER_WAIT:
        clusters.wait(machine, thread)
    elif wait == Wait.FAILED:
        fail(thread, site)
    else:
        if wait == Stop.OUT_OF_FUEL:
            thread.turns = QUANTUM
        elif wait == Stop.PRINTED and machine.prints:
            machine.steps += STEPS_PER_PRINT
            machine.outcome = max(machine.outcome, Outcome.PRINTED)
        ready(machine, thread)


@function
def _exit(machine: Machine, thread: Thread) -> None:
    warp, block = thread.warp, thread.block
    machine.ended_at, machine.graced = machine.steps, False
    machine.live_threads -= 1
    if machine.proving:
        hangs.end_proof(machine)
    warp.live &= ~thread.bit
    if not warp.live:
        block.live_warps &= ~(u64(1) << warp.index)
    # The cluster first, since the thread knows nothing of the meetings that its exit completes.
    if machine.has_cluster_barriers:
        clusters.after_exit(machine, thread)
    if warp.meeting:
        lanes.after_exit(machine, warp)
    if warp.at_barrier or block.open_barriers:
        barriers.after_exit(machine, block, warp)
    if not block.live_warps:
        retire(machine, block)
