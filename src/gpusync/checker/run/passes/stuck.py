"""Say who waits where, in a world that will never end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpusync.checker.engine.state import world
from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run.passes.driver import Execution
from gpusync.checker.run.results import Hang, LaneFault, Step, Waiting
from gpusync.checker.run.sites import accessed_values
from gpusync.ir.types import Scalar, Scope


class _Lane(NamedTuple):
    thread: Any
    """The engine's `Thread`."""
    site: int
    """Where the thread polls, or else where it has stopped."""
    block: int
    """A number that is common to the threads of one block."""
    spins: bool
    """Whether the thread ran in the rounds that repeat."""
    polls: bool
    at_collective: bool
    is_held: bool


def why_stuck(execution: Execution) -> list[LaneFault] | list[Hang]:
    warps = sorted(_warps(execution), key=lambda lanes: lanes[0].thread.number)
    return _lane_faults(execution, warps) or [_hang(execution, warps)]


def _warps(execution: Execution) -> Iterator[list[_Lane]]:
    """The live lanes of each warp that has any."""
    address = execution.scheduler.all_clusters
    while address:
        cluster = world.Cluster.ctype().from_address(address)
        grid = world.Grid.ctype().from_address(cluster.grid)
        first = world.Block.ctype().from_address(cluster.blocks).warps
        for warp in (world.Warp.ctype() * (grid.cluster_blocks * grid.block_warps)).from_address(first):
            if live := warp.live:
                threads = (world.Thread.ctype() * live.bit_length()).from_address(warp.threads)
                yield [_lane(execution, grid, warp, thread) for thread in threads if live & thread.bit]
        address = cluster.next


def _lane(execution: Execution, grid: Any, warp: Any, thread: Any) -> _Lane:
    proof = execution.world.proof[0]
    spins = proof.is_under_way and thread.moved_in >= proof.saved_in
    polls = thread.has_given_up or (spins and thread.polled_in >= proof.saved_in)
    site = thread.polled_site if polls else execution.site_of(thread)
    block = thread.number & -1 << grid.shifts[Scope.BLOCK]
    return _Lane(
        thread, site, block, spins, polls, bool(warp.at_collective & thread.bit), bool(warp.held & thread.bit)
    )


def _step(execution: Execution, lane: _Lane) -> Step:
    return Step(execution.layout.sites[lane.site], execution.layout.thread(lane.thread.number))


def _lane_faults(execution: Execution, warps: list[list[_Lane]]) -> list[LaneFault]:
    """The collectives that wait for a lane which is itself blocked. A lane that spins might yet have come."""
    cases: dict[frozenset[int], list[tuple[_Lane, _Lane]]] = defaultdict(list)
    for lanes in warps:
        if any(lane.spins or lane.polls for lane in lanes) or not any(lane.at_collective for lane in lanes):
            continue
        live = sum(lane.thread.bit for lane in lanes)
        requests = [(lane.thread.wait, lane.thread.mask & live) for lane in lanes]
        for (wait, mask), lane in dict(zip(reversed(requests), reversed(lanes), strict=True)).items():
            named = (
                o
                for o, asks in zip(lanes, requests, strict=True)
                if asks != (wait, mask) and o.thread.bit & mask
            )
            if lane.at_collective and (other := next(named, None)):
                cases[frozenset([lane.site, other.site])].append((lane, other))

    faults = []
    for found in cases.values():
        lane, other = min(found, key=lambda pair: pair[0].thread.number)
        mask = lane.thread.mask % (1 << execution.layout.rules.lanes)
        at, elsewhere = _step(execution, lane), _step(execution, other)
        faults.append(
            LaneFault(at, Reason.LANE_ELSEWHERE, mask, elsewhere.thread.lane, elsewhere, len(found))
        )
    return faults


def _hang(execution: Execution, warps: list[list[_Lane]]) -> Hang:
    groups: dict[tuple[bool, bool, int], list[_Lane]] = defaultdict(list)
    for lanes in warps:
        for lane in lanes:
            groups[not lane.polls, lane.is_held and not lane.spins, lane.site].append(lane)

    waiting = []
    for (_, behind_wave, _), lanes in sorted(
        groups.items(), key=lambda item: (item[0][0], not item[1][0].spins)
    ):
        first, at = lanes[0], _step(execution, lanes[0])
        place = execution.layout.place(first.thread.polled_address, at.thread) if first.polls else None
        value = _as_read(at, first.thread.polled_value) if first.polls else 0
        given_up = (execution.site_of(lane.thread) for lane in lanes if lane.thread.has_given_up)
        watchdog = next((execution.layout.sites[site] for site in given_up), None)
        blocks = len({lane.block for lane in lanes})
        waiting.append(Waiting(at, len(lanes), blocks, place, value, behind_wave, watchdog))
    grids = [execution.grid(task) for task in sorted({each.at.thread.task for each in waiting})]
    fullest = max(grids, key=lambda grid: grid.clusters - grid.admitted)
    unstarted = (fullest.clusters - fullest.admitted) * fullest.cluster_blocks
    tasks = frozenset(execution.layout.task_of(lanes[0].thread.number) for lanes in warps)
    return Hang(tuple(waiting), unstarted, fullest.resident * fullest.cluster_blocks, False, tasks)


def _as_read(at: Step, bits: int) -> int:
    type_ = accessed_values(at.site.instruction)[0].type
    return type_.wrap(bits) if isinstance(type_, Scalar) and type_.is_integer else bits
