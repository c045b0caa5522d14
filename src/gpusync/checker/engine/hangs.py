"""Decide what to do when threads make no progress, and prove a hang.

When none can run, those that are parked get some more polls. Then blocks are let in, while there is room.
Then comes a proof: all threads take turns in rounds, on the newest values and with no parking. If a digest of
all their frames and of memory comes round again (Brent's cycle search), those rounds can repeat for ever. A
proof is also tried, briefly, when threads have run for long and none has ended.
"""

from __future__ import annotations

from gpusync.checker.engine.chance import draw, mix_in
from gpusync.checker.engine.codes import Outcome
from gpusync.checker.engine.pools import halt
from gpusync.checker.engine.queues import QUANTUM
from gpusync.checker.engine.residency import can_widen, widen
from gpusync.checker.engine.spins import unpark_all
from gpusync.checker.engine.state import Machine, Thread, Warp
from gpusync.checker.engine.timer import LONGEST_LEAP, leap
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.frontends.python.primitives import leading_zeros
from gpusync.ir.layout import U64, Bool, Ptr
from gpusync.runtime.cpu.lanes import lowest

FIRST_PATIENCE = 4
"""The quanta that one thread may use up before a proof is tried. It doubles each time."""
STEPS_PER_PATIENCE = 1 << 19
"""Likewise for all threads together, since a thread that is woken again and again uses up none."""
MOST_DOUBTS = 200
FAULTY_RUN_SHIFT = 5
"""A run that has a fault to show is given up on that much sooner."""


@function(inline=False)
def stall(machine: Machine) -> None:
    """No thread can run."""
    if not machine.graced and unpark_all(machine):
        machine.graced = True
    elif can_widen(machine):
        machine.graced = False
        widen(machine, 2)
    elif unpark_all(machine):
        _begin_proof(machine, True)
    else:
        halt(machine, Outcome.STUCK)


@function(inline=False)
def watch(machine: Machine, thread: Thread) -> None:
    """Called before each thread that has lingered gets its turn, when no other is ready."""
    idle = machine.steps - machine.ended_at
    has_fault = machine.has_fault or machine.stopped_threads != 0
    if idle > machine.step_limit >> (FAULTY_RUN_SHIFT if has_fault else 0):
        halt(machine, Outcome.OUT_OF_STEPS)
    elif machine.proving:
        if not machine.round_ends:
            _end_round(machine)
    elif thread.slices > machine.patience or idle > machine.patience * STEPS_PER_PATIENCE:
        machine.patience *= 2
        unpark_all(machine)
        # Only a race lets a thread wait for a later block without atomics, so that is tried last.
        if can_widen(machine) and (machine.has_strong_reads or machine.patience > 16 * FIRST_PATIENCE):
            widen(machine, 8)
        else:
            _begin_proof(machine, False)
    if machine.round_ends is thread:
        machine.round_ends = Thread.at(0)


@function
def _begin_proof(machine: Machine, all_parked: Bool) -> None:
    machine.proving, machine.all_parked, machine.doubts = True, all_parked, 0
    machine.proof_ends = (
        machine.steps + (machine.steps - machine.ended_at) // 4 + 16 * machine.live_threads + 4096
    )
    machine.quantum = 1
    machine.memory_was_changed = False
    _start_search(machine)
    machine.round_ends = machine.lingering.last


@function
def end_proof(machine: Machine) -> None:
    machine.proving, machine.quantum, machine.round_ends = False, QUANTUM, Thread.at(0)


@function
def _start_search(machine: Machine) -> None:
    machine.first_round = machine.saved_in = machine.round
    machine.saved_digest = 0


@function
def _end_round(machine: Machine) -> None:
    machine.round += 1
    machine.round_ends = machine.lingering.last
    rounds = machine.round - machine.first_round
    digest = _state_digest(machine)
    if digest == machine.saved_digest:
        _conclude(machine)
    elif machine.steps > machine.proof_ends:
        end_proof(machine)
    elif rounds & rounds - 1 == 0:
        # A thread that counts its polls never repeats, but may yet time out. Time must not pass, though,
        # while what it waits for is being done.
        if machine.all_parked and not machine.memory_was_changed and not machine.doubts:
            leap(machine, 4 * (32 - leading_zeros(rounds)))
        machine.all_parked &= not machine.memory_was_changed
        machine.saved_digest, machine.saved_in = digest, machine.round
        machine.timer_was_read = machine.memory_was_changed = False


@function
def _conclude(machine: Machine) -> None:
    """The state has come round. That is a hang, unless a new block, time or a different pace would end it."""
    if can_widen(machine):
        end_proof(machine)
        widen(machine, 2)
    elif (machine.timer_was_read or machine.memory_was_changed) and machine.doubts < MOST_DOUBTS:
        machine.doubts += 1
        leap(machine, min(8 + 2 * machine.doubts, LONGEST_LEAP))
        if machine.memory_was_changed:
            machine.quantum = 1 + draw(machine, 8)
        _start_search(machine)
    else:
        halt(machine, Outcome.STUCK)


@function(inline=False)
def note_move(machine: Machine, thread: Thread) -> None:
    """In a proof, a thread has taken a step."""
    digest = mix_in(u64(thread.number), u64(thread.site) << 32 | thread.wait)
    frame = Ptr[U64].at(thread.frame)
    for word in range(machine.frame_bytes // 8):
        digest = mix_in(digest, frame[word])
    thread.digest, thread.moved_in = mix_in(mix_in(digest, thread.value), thread.accessed), machine.round
    machine.steps += machine.frame_bytes >> 7


@function
def _state_digest(machine: Machine) -> U64:
    digest = machine.memory_digest
    cluster = machine.all_clusters
    while cluster:
        for index in range(machine.cluster_blocks * machine.block_warps):
            digest = mix_in(digest, _warp_digest(cluster.blocks.warps[index]))
        cluster = cluster.next
    machine.steps += machine.live_threads >> 3
    return digest | 1


@function
def _warp_digest(warp: Warp) -> U64:
    digest = mix_in(
        warp.held, warp.meeting | warp.gathering | warp.at_barrier | warp.asleep | warp.at_cluster
    )
    lanes = warp.live
    while lanes:
        thread = warp.threads[lowest(lanes)]
        digest += mix_in(thread.digest, thread.result)
        lanes &= lanes - 1
    return digest
