"""Queue the threads that can run. Ready threads go first, then lingering ones, and then woken ones.

A *lingering* thread waits until no other is ready. A thread lingers once it has had a whole quantum of turns,
so every schedule is fair.
"""

from __future__ import annotations

from gpusync.checker.engine.state.codes import ChoiceKind, YieldPolicy
from gpusync.checker.engine.state.pools import carve
from gpusync.checker.engine.state.sizes import SLACK
from gpusync.checker.engine.state.world import Grid, Queue, Scheduler, Thread, Warp, World
from gpusync.checker.engine.threads.choices import choose
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.frontends.python.primitives import popcount
from gpusync.ir.layout import U32, U64, Bool, Ptr
from gpusync.runtime.cpu.lanes import lowest

QUANTUM = 64


@function
def make_room(world: World) -> None:
    """Enlarge the ring, if need be, so that every live thread fits in it."""
    scheduler = world.scheduler
    size = scheduler.ring_mask + 1
    if i64(size) > scheduler.live_threads:
        return
    while i64(size) <= scheduler.live_threads:
        size *= 2
    ring, count = Ptr[U64].at(carve(world, world.heap, 8 * size)), i64(scheduler.tail - scheduler.head)
    if world.heap.next > world.heap.end + SLACK:
        return
    for index in range(count):
        ring[index] = pop_front(scheduler).address
    scheduler.ring, scheduler.ring_mask, scheduler.head, scheduler.tail = ring, size - 1, 0, count


@function
def push_front(scheduler: Scheduler, thread: Thread) -> None:
    scheduler.head -= 1
    scheduler.ring[scheduler.head & scheduler.ring_mask] = thread.address


@function
def push_lanes_front(scheduler: Scheduler, warp: Warp, lanes: U64, last_first: Bool) -> None:
    """Do what `push_front` would do for each of the lanes in turn."""
    ring, mask, threads, end = scheduler.ring, scheduler.ring_mask, warp.threads, scheduler.head
    scheduler.head -= u64(popcount(lanes))
    place, step = (scheduler.head, 1) if last_first else (end - 1, -1)
    while lanes:
        ring[place & mask] = threads[lowest(lanes)].address
        place, lanes = place + u64(step), lanes & lanes - 1


@function
def push_back(world: World, thread: Thread) -> None:
    scheduler = world.scheduler
    ring, last = scheduler.ring, scheduler.tail & scheduler.ring_mask
    scheduler.tail += 1
    place = last
    if world.strategy.scatter and not scheduler.yields_are_off:
        position = choose(world, ChoiceKind.QUEUE_POSITION, scheduler.tail - scheduler.head)
        place = scheduler.head + u64(position) & scheduler.ring_mask
        ring[last] = ring[place]
    ring[place] = thread.address


@function
def front(scheduler: Scheduler) -> Thread:
    return Thread.at(scheduler.ring[scheduler.head & scheduler.ring_mask])


@function
def pop_front(scheduler: Scheduler) -> Thread:
    thread = front(scheduler)
    scheduler.head += 1
    return thread


@function
def enqueue(world: World, grid: Grid, thread: Thread) -> None:
    """Queue a thread of the grid that can go on, where the yield policy of its site says."""
    policy: U32 = grid.sites[thread.site].yield_policy
    if policy == YieldPolicy.STAY:
        push_front(world.scheduler, thread)
    else:
        _yield(world, thread, policy)


@function(inline=False)
def _yield(world: World, thread: Thread, policy: U32) -> None:
    if policy == YieldPolicy.ANY:
        policy = max(choose(world, ChoiceKind.YIELD, 5), 2) - 2
    # In the proof of a hang, a thread's turn must not end early.
    if policy == YieldPolicy.STAY or world.proof.is_under_way or world.scheduler.yields_are_off:
        push_front(world.scheduler, thread)
    elif policy == YieldPolicy.QUEUE:
        push_back(world, thread)
    else:
        append(world.scheduler.lingering, thread)


@function
def append(queue: Queue, thread: Thread) -> None:
    thread.next = Thread.at(0)
    _link(queue, thread, thread)


@function
def move_all(source: Queue, target: Queue) -> None:
    """This takes constant time, however many threads there are."""
    if source.first:
        _link(target, source.first, source.last)
        source.first = Thread.at(0)


@function
def _link(queue: Queue, first: Thread, last: Thread) -> None:
    if queue.first:
        queue.last.next = first
    else:
        queue.first = first
    queue.last = last


@function
def take_first(queue: Queue) -> Thread:
    thread = queue.first
    queue.first = thread.next
    return thread
