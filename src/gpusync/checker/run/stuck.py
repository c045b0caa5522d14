"""Say who waits where, in a launch that will never end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpusync.checker.engine import state
from gpusync.checker.engine.codes import Reason
from gpusync.checker.run.execution import Execution
from gpusync.checker.run.results import Hang, LaneFault, Step, Waiting
from gpusync.checker.run.sites import accessed_values
from gpusync.ir.types import Scalar, Scope


class _Lane(NamedTuple):
    thread: Any
    """Its `state.Thread`."""
    spins: bool
    """It ran in the rounds that repeat."""
    polls: bool
    is_meeting: bool
    is_held: bool

    @property
    def site(self) -> int:
        return int(self.thread.polled_site if self.polls else self.thread.site)


def why_stuck(execution: Execution) -> list[LaneFault] | list[Hang]:
    warps = sorted(_warps(execution.machine), key=lambda lanes: lanes[0].thread.number)
    return _lane_faults(execution, warps) or [_hang(execution, warps)]


def _warps(machine: Any) -> Iterator[list[_Lane]]:
    """The live lanes of each warp that has any."""
    address = machine.all_clusters
    while address:
        cluster = state.Cluster.ctype().from_address(address)
        first = state.Block.ctype().from_address(cluster.blocks).warps
        for warp in (state.Warp.ctype() * (machine.cluster_blocks * machine.block_warps)).from_address(first):
            if live := warp.live:
                threads = (state.Thread.ctype() * live.bit_length()).from_address(warp.threads)
                yield [_lane(machine, warp, thread) for thread in threads if live & thread.bit]
        address = cluster.next


def _lane(machine: Any, warp: Any, thread: Any) -> _Lane:
    spins = machine.proving and thread.moved_in >= machine.saved_in
    polls = spins and thread.polled_in >= machine.saved_in
    return _Lane(thread, spins, polls, bool(warp.meeting & thread.bit), bool(warp.held & thread.bit))


def _step(execution: Execution, lane: _Lane) -> Step:
    return Step(execution.subject.sites[lane.site], execution.subject.numbering.thread(lane.thread.number))


def _lane_faults(execution: Execution, warps: list[list[_Lane]]) -> list[LaneFault]:
    """Lane operations that wait for a lane that is itself blocked. One that spins might yet have come."""
    cases: dict[frozenset[int], list[tuple[_Lane, _Lane]]] = defaultdict(list)
    for lanes in warps:
        if any(lane.spins for lane in lanes) or not any(lane.is_meeting for lane in lanes):
            continue
        live = sum(lane.thread.bit for lane in lanes)
        requests = [(lane.thread.wait, lane.thread.mask & live) for lane in lanes]
        for (wait, mask), lane in dict(zip(reversed(requests), reversed(lanes), strict=True)).items():
            named = (
                o
                for o, asks in zip(lanes, requests, strict=True)
                if asks != (wait, mask) and o.thread.bit & mask
            )
            if lane.is_meeting and (other := next(named, None)):
                cases[frozenset([lane.site, other.site])].append((lane, other))

    faults = []
    for found in cases.values():
        lane, other = min(found, key=lambda pair: pair[0].thread.number)
        mask = lane.thread.mask % (1 << execution.subject.rules.lanes)
        at, elsewhere = _step(execution, lane), _step(execution, other)
        faults.append(
            LaneFault(at, Reason.LANE_ELSEWHERE, mask, elsewhere.thread.lane, elsewhere, len(found))
        )
    return faults


def _hang(execution: Execution, warps: list[list[_Lane]]) -> Hang:
    subject, machine = execution.subject, execution.machine
    groups: dict[tuple[bool, bool, int], list[_Lane]] = defaultdict(list)
    for lanes in warps:
        for lane in lanes:
            groups[not lane.polls, lane.is_held and not lane.spins, lane.site].append(lane)

    waiting = []
    for (_, behind_wave, _), lanes in sorted(
        groups.items(), key=lambda item: (item[0][0], not item[1][0].spins)
    ):
        first, at = lanes[0], _step(execution, lanes[0])
        blocks = {lane.thread.number >> machine.shifts[Scope.BLOCK] for lane in lanes}
        place = subject.addresses.place(first.thread.polled_address) if first.polls else None
        value = _as_read(at, first.thread.polled_value) if first.polls else 0
        waiting.append(Waiting(at, len(lanes), len(blocks), place, value, behind_wave))
    return Hang(
        tuple(waiting), (machine.clusters - machine.admitted) * machine.cluster_blocks, residency=False
    )


def _as_read(at: Step, bits: int) -> int:
    type_ = accessed_values(at.site.instruction)[0].type
    return type_.wrap(bits) if isinstance(type_, Scalar) and type_.is_integer else bits
