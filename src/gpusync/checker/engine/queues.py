"""The threads that can run: first a ring of those that are ready, then those that linger, then the woken.

A thread that has had a whole quantum of turns lingers behind all others, so every schedule is fair.
"""

from __future__ import annotations

from gpusync.checker.engine.chance import draw
from gpusync.checker.engine.codes import Courtesy
from gpusync.checker.engine.state import Machine, Queue, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32

QUANTUM = 64


@function
def push_front(machine: Machine, thread: Thread) -> None:
    machine.head -= 1
    machine.ring[machine.head & machine.ring_mask] = thread.address


@function
def push_back(machine: Machine, thread: Thread) -> None:
    ring, last = machine.ring, machine.tail & machine.ring_mask
    machine.tail += 1
    place = last
    if machine.scatter and not machine.is_calm:
        place = machine.head + u64(draw(machine, machine.tail - machine.head)) & machine.ring_mask
        ring[last] = ring[place]
    ring[place] = thread.address


@function
def pop_front(machine: Machine) -> Thread:
    machine.head += 1
    return Thread.at(machine.ring[machine.head - 1 & machine.ring_mask])


@function
def enqueue(machine: Machine, thread: Thread) -> None:
    """Put a thread that can go on where its site's courtesy says."""
    courtesy: U32 = machine.sites[thread.site].courtesy
    if courtesy == Courtesy.STAY:
        push_front(machine, thread)
    else:
        _give_way(machine, thread, courtesy)


@function(inline=False)
def _give_way(machine: Machine, thread: Thread, courtesy: U32) -> None:
    if courtesy == Courtesy.DRAW:
        courtesy = max(draw(machine, 5), 2) - 2
    # In a proof, a turn must not end early: see hangs.py.
    if courtesy == Courtesy.STAY or machine.proving or machine.is_calm:
        push_front(machine, thread)
    elif courtesy == Courtesy.QUEUE:
        push_back(machine, thread)
    else:
        append(machine.lingering, thread)


@function
def append(queue: Queue, thread: Thread) -> None:
    thread.next = Thread.at(0)
    _link(queue, thread, thread)


@function
def move_all(source: Queue, target: Queue) -> None:
    """In one step, however many there are."""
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
