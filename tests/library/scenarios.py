"""Contended uses of each synchronization object, which the tests both run and check.

A scenario takes a `Size` and gives a `Trial`. Guarded data is plain memory, so that the checker reports a
race if an object fails to order it.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import gpusync as gs
from tests.support import IS_SLOW

SCENARIOS = {}


class Size(NamedTuple):
    device: object
    blocks: int
    threads: int
    rounds: int

    def zeros(self, shape, dtype=np.int32):
        return gs.zeros(shape, dtype, self.device)

    def groups(self, scope):
        """How many separate objects one object of this scope stands for: one for each block, or just one."""
        return self.blocks if scope == "block" else 1


class Trial(NamedTuple):
    kernel: gs.Kernel
    arguments: tuple
    """The kernel's arguments, of which the last holds the result."""
    wanted: Callable
    """Gives the result to expect after a number of launches."""


def scenario(*variants):
    def register(make):
        for variant in variants or [()]:
            name = "-".join([make.__name__, *map(str, variant)])
            SCENARIOS[name] = lambda size, variant=variant: make(size, *variant)
        return make

    return register


SCOPES = ("block",), ("device",), ("system",)


@gs.function
def group(thing):
    return gs.block_id() if thing.scope == gs.Scope.BLOCK else 0


@gs.kernel
def count_under(lock, rounds, counts):
    for _ in range(rounds):
        with lock:
            counts[group(lock)] += 1


def counting(kernel, lock, size, scope, each):
    groups = size.groups(scope)
    turns = size.blocks // groups * each * size.rounds
    return Trial(kernel, (lock, size.rounds, size.zeros(groups)), lambda launches: launches * turns)


@scenario(*SCOPES)
def mutex(size, scope):
    return counting(count_under, gs.Mutex(scope, device=size.device), size, scope, size.threads)


@scenario(*SCOPES)
def binary_semaphore(size, scope):
    return counting(count_under, gs.Semaphore(1, scope, device=size.device), size, scope, size.threads)


@gs.kernel
def count_by_calls(lock, rounds, counts):
    """The first lane of the first two warps contends. One waits, and the other only ever tries."""
    if gs.lane_id() == 0 and gs.warp_id() < 2:
        for turn in range(rounds):
            if (gs.warp_id() + gs.block_id() + turn) % 2:
                lock.acquire()
            else:
                while not lock.try_acquire():
                    pass
            counts[group(lock)] += 1
            lock.release()


@scenario(*SCOPES[:2])
def mutex_calls(size, scope):
    return counting(count_by_calls, gs.Mutex(scope, device=size.device), size, scope, 2)


@scenario(*SCOPES[:2])
def semaphore_calls(size, scope):
    return counting(count_by_calls, gs.Semaphore(1, scope, device=size.device), size, scope, 2)


@gs.kernel
def count_under_either(even, odd, rounds, counts):
    for turn in range(rounds):
        which = (gs.thread_id() + turn) % 2
        with odd if which else even:
            counts[which] += 1


@scenario()
def lanes_want_different_mutexes(size):
    locks = gs.Mutex(device=size.device), gs.Mutex(device=size.device)
    each = size.blocks * size.threads * size.rounds // 2
    return Trial(count_under_either, (*locks, size.rounds, size.zeros(2)), lambda launches: launches * each)


@gs.kernel
def count_under_both(outer, inner, counts):
    with outer:
        if gs.thread_id() % 2:
            return
        with inner:
            counts[0] += 1


@scenario()
def nested_mutexes_left_by_return(size):
    locks = gs.Mutex("block"), gs.Mutex(device=size.device)
    each = size.blocks * size.threads // 2
    return Trial(count_under_both, (*locks, size.zeros(1)), lambda launches: launches * each)


BUCKETS = 5


@gs.kernel
def count_in_buckets(locks, manner: gs.Const[str], rounds, counts):
    """Some lanes of a warp want the same lock, and others a different one. Two warps may use the calls."""
    for turn in range(rounds):
        bucket = (gs.thread_id() + turn) % len(locks)
        if manner == "with":
            with locks[bucket]:
                counts[group(locks), bucket] += 1
        elif manner == "all_of":
            # The two come in either order, and are sometimes one.
            other = (gs.thread_id() // 3 + gs.block_id()) % len(locks)
            with locks.all_of(bucket, other):
                counts[group(locks), other] += 1
                counts[group(locks), bucket] += 1
                counts[group(locks), other] -= 1
        elif gs.lane_id() == 0 and gs.warp_id() < 2:
            lock = locks[turn % 2]
            if (gs.warp_id() + gs.block_id() + turn) % 2:
                lock.acquire()
            else:
                while not lock.try_acquire():
                    pass
            counts[group(locks), turn % 2] += 1
            lock.release()


@scenario(*[("device", manner) for manner in ("with", "all_of", "calls")])
@scenario(*[("block", "all_of"), ("block", "with"), ("block", "calls")][: 3 if IS_SLOW else 1])
def mutex_array(size, scope, manner):
    groups, turns = size.groups(scope), np.arange(size.rounds)
    buckets = (
        np.tile(turns % 2, 2) if manner == "calls" else np.add.outer(range(size.threads), turns) % BUCKETS
    )
    each = size.blocks // groups * np.bincount(buckets.ravel(), minlength=BUCKETS)
    arguments = (
        gs.MutexArray(BUCKETS, scope, device=size.device),
        manner,
        size.rounds,
        size.zeros((groups, BUCKETS)),
    )
    return Trial(count_in_buckets, arguments, lambda launches: np.tile(launches * each, (groups, 1)))


@gs.kernel
def pass_between_warps(meet: gs.Const, rounds, totals):
    """The first warp fills a tile for the few lanes of the second. Any other warps take no part."""
    tile, both = gs.shared_array(8, gs.int32), 2 * gs.num_lanes()
    for turn in range(rounds):
        if gs.warp_id() == 0:
            meet(1, both, True)
            if gs.lane_id() < 8:
                tile[7 - gs.lane_id()] = turn + 1
            meet(15, both, False)
        elif gs.warp_id() == 1:
            meet(1, both, False)
            meet(15, both, True)
            if gs.lane_id() < 8:
                totals[gs.block_id(), gs.lane_id()] += tile[gs.lane_id()]


@gs.function
def meet_by_name(barrier, threads, waits):
    (gs.sync_threads if waits else gs.arrive_threads)(barrier, threads)


@scenario(("native",), ("in_shared_memory",))
def named_barriers(size, manner):
    meet = meet_by_name if manner == "native" else inspect.getmodule(gs.arrive_threads).meet_in_shared_memory
    arguments = meet, size.rounds, size.zeros((size.blocks, 8))
    return Trial(pass_between_warps, arguments, lambda launches: launches * sum(range(size.rounds + 1)))


@gs.kernel
def crowd(semaphore, inside, rounds, visits):
    for _ in range(rounds):
        with semaphore:
            within_limit = gs.atomic_add(inside, 0, 1, "relaxed", "device") < semaphore.value
            gs.atomic_add(visits, 0, gs.int32(within_limit), "relaxed", "device")
            gs.atomic_sub(inside, 0, 1, "relaxed", "device")


@scenario()
def semaphore_of_three(size):
    arguments = gs.Semaphore(3, device=size.device), size.zeros(1), size.rounds, size.zeros(1)
    return Trial(crowd, arguments, lambda launches: launches * size.blocks * size.threads * size.rounds)


@gs.kernel
def read_after_latch(latch, notes, seen):
    notes[gs.global_id()] = 1
    latch.arrive_and_wait()
    first = group(latch) * latch.count
    seen[gs.global_id()] = notes[first + (gs.global_id() + latch.count // 2) % latch.count]


@scenario(*SCOPES)
def latch(size, scope):
    threads = size.blocks * size.threads
    opening = gs.Latch(threads // size.groups(scope), scope, device=size.device)
    return Trial(read_after_latch, (opening, size.zeros(threads), size.zeros(threads)), lambda launches: 1)


@gs.kernel
def pass_round(barrier, notes, rounds, totals):
    me, threads = gs.global_id(), len(totals)
    for turn in range(rounds):
        notes[me] = turn + 1
        barrier.sync()
        totals[me] += notes[(me + (turn + 1) * (gs.num_threads() + 1)) % threads]
        barrier.sync()


@scenario(*SCOPES[1:])
def grid_barrier(size, scope):
    threads = size.blocks * size.threads
    arguments = (
        gs.GridBarrier(scope, device=size.device),
        size.zeros(threads),
        size.rounds,
        size.zeros(threads),
    )
    return Trial(pass_round, arguments, lambda launches: launches * sum(range(size.rounds + 1)))


@gs.kernel
def gather_in_last_block(ticket, notes, total):
    if gs.thread_id() == 0:
        return
    notes[gs.global_id()] += 1
    if gs.last_block(ticket):
        for block in range(gs.num_blocks()):
            note = notes[block * gs.num_threads() + gs.thread_id()]
            gs.atomic_add(total, 0, note, "relaxed", "block")


@scenario()
def last_block_without_thread_0(size):
    arguments = size.zeros(1), size.zeros(size.blocks * size.threads), size.zeros(1)
    writers = size.blocks * (size.threads - 1)
    return Trial(gather_in_last_block, arguments, lambda launches: writers * sum(range(launches + 1)))


@gs.function
def is_sender(channel):
    """Even blocks send to odd ones; at block scope, the first warp sends to the second."""
    return (gs.warp_id() if channel.scope == gs.Scope.BLOCK else gs.block_id()) % 2 == 0


@gs.kernel
def mail(channel, letters, trying: gs.Const[bool], received):
    """A message says which letter to read. Each letter is written just before, and must arrive once."""
    if gs.warp_id() >= 2 or gs.lane_id() >= (1 if trying else 8):
        return
    for turn in range(letters.shape[1]):
        if is_sender(channel):
            letters[gs.global_id(), turn] = 1
            message = gs.global_id() * letters.shape[1] + turn
            if not trying:
                channel.send(message)
            while trying and not channel.try_send(message):
                pass
        else:
            arrived, message = False, 0
            if not trying:
                message = channel.receive()
            while trying and not arrived:
                arrived, message = channel.try_receive()
            sender, number = message // letters.shape[1], message % letters.shape[1]
            gs.atomic_add(received, 0, letters[sender, number], "relaxed", "device")
            letters[sender, number] = 0


@scenario(*[(*scope, "int32", "waiting") for scope in SCOPES], ("device", "int64", "waiting"))
@scenario(("device", "int32", "trying"), ("block", "int64", "trying"))
def channel(size, scope, dtype, manner):
    trying = manner == "trying"
    letters = size.zeros((size.blocks * size.threads, size.rounds))
    arguments = gs.Channel(dtype, 3, scope, device=size.device), letters, trying, size.zeros(1)
    each = size.blocks * (1 if trying else 8) * size.rounds
    return Trial(mail, arguments, lambda launches: launches * each)


@gs.kernel
def stream(channel, letters, in_order):
    if gs.global_id() == 0:
        with channel.sender() as end:
            for number in range(len(letters)):
                if channel.ordered:
                    letters[number] += 1
                end.send(number)
    elif gs.global_id() == gs.num_threads():
        with channel.receiver() as end:
            for number in range(len(letters)):
                in_order[number] += end.receive() == number and (not channel.ordered or letters[number] > 0)


@scenario(("acq_rel",), ("relaxed",))
def channel_with_own_ends(size, order):
    queue = gs.Channel(np.int32, 2, order=order, device=size.device)
    arguments = queue, size.zeros(5 * size.rounds), size.zeros(5 * size.rounds)
    return Trial(stream, arguments, lambda launches: launches)


@gs.function
def serve(requests, replies, mailbox, rounds):
    for _ in range(rounds):
        slot = requests.receive()
        mailbox[slot] *= 2
        replies.send(slot)


@gs.function
def ask(requests, replies, mailbox, answers):
    for turn in range(len(answers)):
        mailbox[turn % len(mailbox)] = turn
        requests.send(turn % len(mailbox))
        answers[turn] = mailbox[replies.receive()]


def mapped_channels():
    return gs.Channel(np.int32, 2, "system"), gs.Channel(np.int32, 2, "system"), gs.mapped_array(3, np.int64)
