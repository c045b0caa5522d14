"""Run barriers and warp collectives. Every thread that takes part in one must be active here."""

from __future__ import annotations

from typing import Any

from gpusync.checker.engine.regions import peek, poke
from gpusync.checker.engine.sync.lanes import HALF
from gpusync.checker.sweep.interpreter import cells, threads
from gpusync.checker.sweep.interpreter.state import MOST_WARPS, SPACES, Outcome, Step, Worker
from gpusync.checker.sweep.interpreter.threads import Row32, Row64, each, lanes_of, row, warps_of
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.ir.layout import I64, U32, U64, Bool
from gpusync.runtime.cpu.lanes import exchange, lowest
from gpusync.targets.cpu.abi import Wait


@function(inline=False)
def barrier(worker: Worker, step: Step) -> U32:
    """As in the engine, an exit counts as an arrival."""
    active = worker.active
    if active.count != (worker.present if step.needs_everyone else worker.live).count:
        return Outcome.DIVERGED
    if step.has_result:
        threads.choose(worker.part, active, row(worker, step, 0))
        each(active, _set, Row32.at(row(worker, step, 1)), worker.part.count)
    worker.events += active.count
    if outcome := _tick(worker):
        return outcome
    for space in range(SPACES):
        if step.spaces >> space & 1:
            worker.floors[space] = worker.tick
    return Outcome.RUNNING


@function
def _set(thread: I64, results: Any, value: Any) -> int:
    results[thread] = value
    return 0


@function
def _tick(worker: Worker) -> U32:
    """Start a new tick, which a barrier or a sync may then order after all that threads have done so far."""
    if worker.may_exit_late:
        return Outcome.DIVERGED
    worker.tick += cells.TICK
    return Outcome.RUNNING if cells.has_ticks_left(worker.tick) else Outcome.TOO_LONG


@function
def _order_warp(worker: Worker, step: Step, warp: I64, members: U64) -> None:
    """A sync of only some lanes is taken to order nothing, so whatever relies on it is a conflict."""
    if not lanes_of(worker, worker.present, warp) & ~members:
        for space in range(SPACES):
            if step.spaces >> space & 1:
                worker.warp_floors[space * MOST_WARPS + warp] = worker.tick


@function(inline=False)
def sync_wave(worker: Worker, step: Step) -> U32:
    if outcome := _tick(worker):
        return outcome
    first, end = warps_of(worker, worker.active)
    for warp in range(first, end):
        _order_warp(worker, step, warp, lanes_of(worker, worker.active, warp))
    return Outcome.RUNNING


@function(inline=False)
def collective(worker: Worker, step: Step) -> U32:
    """The operands are the mask, a value and a shuffle's source lane, as far as the operation has them."""
    if outcome := _tick(worker) if step.wait == Wait.SYNC_LANE else 0:
        return outcome
    worker.events += worker.active.count
    masks, first_warp, end = Row64.at(row(worker, step, 0)), *warps_of(worker, worker.active)
    for warp in range(first_warp, end):
        here, live = lanes_of(worker, worker.active, warp), lanes_of(worker, worker.live, warp)
        first = warp << worker.grid.lane_bits
        while here:
            mask = masks[0 if step.is_uniform else first + lowest(here)]
            if step.wait == Wait.ACTIVE_LANES:
                mask = here
            group = mask & live
            if not group >> lowest(here) & 1 or group & ~here:
                return Outcome.DIVERGED
            if not step.is_uniform and _differ(Row64.at(masks.address + u64(8 * first)), group, mask):
                return Outcome.DIVERGED
            if step.wait == Wait.SYNC_LANE:
                _order_warp(worker, step, warp, mask)
            elif not _exchange(worker, step, first, group):
                return Outcome.DIVERGED
            here &= ~group
    return Outcome.RUNNING


@function
def _differ(masks: Row64, lanes: U64, mask: U64) -> Bool:
    while lanes and masks[lowest(lanes)] == mask:
        lanes &= lanes - 1
    return lanes != 0


@function
def _exchange(worker: Worker, step: Step, first: I64, group: U64) -> Bool:
    """Give each lane of the group its result. False if a shuffle reads a lane outside the group."""
    values, size = row(worker, step, 1) + u64(first) * u64(step.size), step.size
    if step.wait == Wait.SHUFFLE:
        sources = Row32.at(row(worker, step, 2) + u64(4 * first))
        results = row(worker, step, 3) + u64(first) * u64(size)
        if group & 1 and group >> HALF:
            _watch_halves(worker, sources[0])
        if size == 4:
            return _shuffle(Row32.at(results), Row32.at(values), sources, group)
        return _shuffle(Row64.at(results), Row64.at(values), sources, group)

    results, lanes = row(worker, step, 2) + u64(8 * first), group
    while lanes:
        lane = worker.lanes[lowest(lanes)]
        lane.wait, lane.value = step.wait, peek(values + u64(lowest(lanes)) * u64(size), size)
        lane.result = group
        lanes &= lanes - 1
    if step.wait != Wait.ACTIVE_LANES:
        exchange(worker.lanes, group, 0)
    while group:
        poke(results + u64(8 * lowest(group)), 8, worker.lanes[lowest(group)].result)
        group &= group - 1
    return True


@function
def _shuffle(results: Any, values: Any, sources: Row32, group: U64) -> Bool:
    lanes = group
    while lanes:
        source = i64(sources[lowest(lanes)] & 63)
        if not group >> source & 1:
            return False
        results[lowest(lanes)] = values[source]
        lanes &= lanes - 1
    return True


@function
def _watch_halves(worker: Worker, source: U32) -> None:
    """Note the shuffles that may belong to a reduction for 32 lanes, which only the engine can judge."""
    grid = worker.grid
    if source >= HALF and not grid.joins_halves:
        grid.joins_halves = True
    elif source == HALF // 2 and not grid.has_half_shuffle:
        grid.has_half_shuffle = True
