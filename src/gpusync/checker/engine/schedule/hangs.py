"""Decide what to do when threads make no progress, and prove a hang.

When no thread can run, the parked threads first get some more polls. Then more blocks and grids are started,
while there is room. Then, unless the host may yet act, a proof begins: all threads take turns in rounds,
reading the newest values and never parking. If a digest of all their registers and of memory repeats (Brent's
cycle search), those rounds can go on for ever. A proof is also tried, briefly, when threads have run for a
long time and none has ended.
"""

from __future__ import annotations

from gpusync.checker.engine.schedule.grids import abandon_faulty_grid, can_widen, widen
from gpusync.checker.engine.state.codes import ChoiceKind, Outcome
from gpusync.checker.engine.state.pools import halt
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.checker.engine.threads.choices import GOLDEN, choose, mix_in
from gpusync.checker.engine.threads.parking import has_parked, unpark_all
from gpusync.checker.engine.threads.queues import QUANTUM
from gpusync.checker.engine.threads.timer import LONGEST_LEAP, leap
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.frontends.python.primitives import leading_zeros
from gpusync.ir.layout import U64, Bool, Ptr
from gpusync.runtime.cpu.lanes import lowest

FIRST_PATIENCE = 4
"""How many quanta one thread may use up before a proof is tried. The patience doubles with each try."""
STEPS_PER_PATIENCE = 1 << 19
"""A proof is also tried after so many steps for each unit of patience, since woken threads use up no quantum.
"""
CROWD, STEPS_IN_A_CROWD = 4096, 512
"""When more than CROWD threads take turns, each may take so many steps before a hang is suspected.

That holds only while most of the run's limit is left for the proof of a hang.
"""
MOST_DOUBTS = 200


@function
def note_progress(world: World) -> None:
    """Note that a thread has ended, or that the host has acted."""
    world.scheduler.ended_at, world.proof.graced = world.scheduler.steps, False
    _end_proof(world)


@function(inline=False)
def stall(world: World) -> None:
    """Find something to do when no thread can run, or else end the run."""
    proof = world.proof
    if proof.has_refusal:
        _wind_down(world)
    elif not proof.graced and unpark_all(world):
        proof.graced = True
    elif can_widen(world):
        proof.graced = False
        widen(world, 2)
    elif world.host_may_act and has_parked(world):
        world.outcome = Outcome.WAITING
    elif unpark_all(world):
        _begin_proof(world, True)
    else:
        _give_up(world)


@function
def _wind_down(world: World) -> None:
    """After a thread has met something that is not modelled, run only work that does not depend on it.

    A wait that timed out, or a later grid, would show faults that the real kernel does not have.
    """
    if can_widen(world):
        widen(world, 2)
    else:
        world.outcome = max(world.outcome, Outcome.STUCK)


@function
def _give_up(world: World) -> None:
    if abandon_faulty_grid(world):
        note_progress(world)
    else:
        world.outcome = max(world.outcome, Outcome.STUCK)


@function(inline=False)
def watch(world: World, thread: Thread) -> None:
    """Look for a hang before a lingering thread gets its turn, when no other thread is ready."""
    scheduler, proof = world.scheduler, world.proof
    idle = scheduler.steps - scheduler.ended_at
    is_doomed = scheduler.stopped_threads != 0 or (world.has_fault and thread.waits_in_vain)
    limit = scheduler.doomed_step_limit if is_doomed else scheduler.step_limit
    if min(idle, scheduler.steps - scheduler.excused_until) > limit:
        halt(world, Outcome.OUT_OF_STEPS)
    elif proof.has_refusal:
        _end_proof(world)
    elif proof.is_under_way:
        if not proof.round_ends:
            _end_round(world)
    elif scheduler.live_threads > CROWD and idle < min(STEPS_IN_A_CROWD * scheduler.live_threads, limit // 8):
        pass
    elif thread.slices > proof.patience or idle > proof.patience * STEPS_PER_PATIENCE:
        proof.patience *= 2
        unpark_all(world)
        # Only a race lets a thread wait for a later block without atomics, so that case is tried last.
        if can_widen(world) and (world.has_strong_reads or proof.patience > 16 * FIRST_PATIENCE):
            widen(world, 8)
        else:
            _begin_proof(world, False)
    if proof.round_ends is thread:
        proof.round_ends = Thread.at(0)


@function
def _begin_proof(world: World, all_parked: Bool) -> None:
    scheduler, proof = world.scheduler, world.proof
    proof.is_under_way, proof.all_parked, proof.doubts = True, all_parked, 0
    idle = min(scheduler.steps - scheduler.ended_at, scheduler.step_limit)
    proof.last_step = scheduler.steps + idle // 4 + 16 * scheduler.live_threads + 4096
    scheduler.quantum = 1
    proof.memory_was_changed = False
    _start_search(world)
    proof.round_ends = scheduler.lingering.last


@function
def _end_proof(world: World) -> None:
    world.proof.is_under_way, world.proof.round_ends = False, Thread.at(0)
    world.scheduler.quantum = QUANTUM


@function
def _start_search(world: World) -> None:
    proof = world.proof
    proof.first_round = proof.saved_in = proof.round
    proof.saved_digest = 0


@function
def _end_round(world: World) -> None:
    proof = world.proof
    proof.round += 1
    proof.round_ends = world.scheduler.lingering.last
    rounds = proof.round - proof.first_round
    digest = _state_digest(world)
    if digest == proof.saved_digest:
        _conclude(world)
    elif world.scheduler.steps > proof.last_step:
        _end_proof(world)
    elif rounds & rounds - 1 == 0:
        # A thread that counts its polls never repeats a state, but may yet time out, so time leaps ahead. It
        # must not while other threads are still doing the work that the thread waits for.
        if proof.all_parked and not proof.memory_was_changed and not proof.doubts:
            leap(world, 4 * (32 - leading_zeros(rounds)))
        proof.all_parked &= not proof.memory_was_changed
        proof.saved_digest, proof.saved_in = digest, proof.round
        proof.timer_was_read = proof.memory_was_changed = False


@function
def _conclude(world: World) -> None:
    """The state has repeated.

    That is a hang, unless new threads, time or another interleaving would end it.
    """
    proof = world.proof
    if can_widen(world):
        _end_proof(world)
        widen(world, 2)
    elif world.host_may_act:
        world.outcome = Outcome.WAITING
    elif (proof.timer_was_read or proof.memory_was_changed) and proof.doubts < MOST_DOUBTS:
        proof.doubts += 1
        leap(world, min(8 + 2 * proof.doubts, LONGEST_LEAP))
        if proof.memory_was_changed:
            world.scheduler.quantum = 1 + choose(world, ChoiceKind.QUANTUM, 8)
        _start_search(world)
    else:
        _give_up(world)


@function(inline=False)
def note_move(world: World, thread: Thread) -> None:
    """Bring the digest of a thread up to date, after it has taken a step in a proof."""
    digest = mix_in(u64(thread.number), u64(thread.site) << 32 | thread.wait)
    frame = Ptr[U64].at(thread.frame)
    for word in range(thread.grid.frame_bytes // 8):
        # The words are summed rather than chained, so that the CPU can mix them in parallel.
        digest += mix_in(u64(word) * GOLDEN, frame[word])
    thread.digest, thread.moved_in = mix_in(mix_in(digest, thread.value), thread.accessed), world.proof.round
    world.scheduler.steps += thread.grid.frame_bytes >> 7


@function
def _state_digest(world: World) -> U64:
    digest = world.proof.memory_digest
    cluster = world.scheduler.all_clusters
    while cluster:
        for index in range(cluster.grid.cluster_blocks * cluster.grid.block_warps):
            digest = mix_in(digest, _warp_digest(cluster.blocks.warps[index]))
        cluster = cluster.next
    world.scheduler.steps += world.scheduler.live_threads >> 3
    return digest | 1


@function
def _warp_digest(warp: Warp) -> U64:
    waiting = warp.at_collective | warp.gathering | warp.at_barrier | warp.asleep | warp.at_cluster
    digest = mix_in(warp.held, waiting)
    lanes = warp.live
    while lanes:
        thread = warp.threads[lowest(lanes)]
        digest += mix_in(thread.digest, thread.result)
        lanes &= lanes - 1
    return digest
