"""Work out which barrier arrivals meet, with the meaning that public litmus tests give `bar.cta`.

The ISA's barriers count warps. These count the threads of a block whose code has a matching arrival, so a
lone arrival passes. With a quorum of n, any n arrivals release all the waiting threads.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpusync.ir.types import Scope
from gpusync.litmus.events import Events
from gpusync.litmus.paths import Expression
from gpusync.litmus.relations import Relation
from gpusync.litmus.syntax import Barrier


class _Meeting(NamedTuple):
    block: frozenset[int]
    """The threads that could take part."""
    instance: int
    operands: tuple[int, ...]
    quorum: int | None


def barrier_orders(events: Events, evaluate: Callable[[Expression], int]) -> Iterator[Relation]:
    """Each way for the barriers to order their arrivals. There is none if a thread would wait for ever."""
    ways = [list(_ways(events, meeting, members)) for (meeting, _), members in _meetings(events, evaluate)]
    for chosen in itertools.product(*ways):
        order = Relation.of(len(events.all), itertools.chain(*chosen), "bar")
        # To leave a barrier, a thread needs the others to arrive, and so to have left their earlier ones.
        if (events.program_order @ order).plus.is_irreflexive:
            yield order


def _meetings(
    events: Events, evaluate: Callable[[Expression], int]
) -> list[tuple[tuple[_Meeting, int], list[int]]]:
    """The arrivals at each barrier, for the first time that the threads come to it, the second, and so on."""
    test = events.test
    arrivals = defaultdict(list)
    turns: Counter[tuple[int, _Meeting]] = Counter()
    for number, event in enumerate(events.all):
        barrier, thread = event.instruction, event.thread
        if isinstance(barrier, Barrier) and thread is not None:
            block = (
                other for other in range(len(test.threads)) if test.distance(thread, other) <= Scope.BLOCK
            )
            operands = (evaluate(event.value),) if barrier.operands else ()
            meeting = _Meeting(frozenset(block), barrier.instance, operands, barrier.quorum)
            turns[thread, meeting] += 1
            arrivals[meeting, turns[thread, meeting]].append(number)
    return list(arrivals.items())


def _ways(events: Events, meeting: _Meeting, members: list[int]) -> Iterator[list[tuple[int, int]]]:
    barriers = {member: events.all[member].instruction for member in members}
    waiting = [
        member for member, barrier in barriers.items() if isinstance(barrier, Barrier) and barrier.waits
    ]
    if not waiting:
        yield []
    elif meeting.quorum or _awaited(events, meeting) <= {events.all[member].thread for member in members}:
        for first in itertools.combinations(members, meeting.quorum or len(members)):
            yield [(arrival, waiter) for arrival in first for waiter in waiting if arrival != waiter]


def _awaited(events: Events, meeting: _Meeting) -> set[int]:
    """The threads whose code holds a matching arrival. One that is cut short in a loop might yet come."""
    return {
        thread
        for thread in meeting.block
        for barrier in events.test.threads[thread].code
        if isinstance(barrier, Barrier) and not events.paths[thread].cut
        if (barrier.instance, barrier.operands) == (meeting.instance, meeting.operands)
    }
