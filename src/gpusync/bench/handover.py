"""Time handing a word, or a lock, from one thread to another."""

import statistics
from typing import Any

import numpy as np

import gpusync as gs
from gpusync.bench.suite import Case, Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run
from gpusync.runtime.device import Device

PLACES = 8
"""A hop's time depends on where in the L2 cache its word falls, so each figure is a mean over several."""
ROUND_TRIPS = 1000
TURNS = 8192


@gs.function
def rally(outbox: Any, inbox: Any, out: gs.Array, rounds: int, serves: bool) -> None:
    count = gs.int32(0)
    for _ in range(gs.int32(rounds)):
        if serves:
            outbox.send(count + 1)
            count = inbox.receive()
        else:
            outbox.send(inbox.receive() + 1)
    if serves:
        out[0] = count


@gs.kernel
def ping_pong(there: gs.Channel, back: gs.Channel, out: gs.Array, rounds: int, alone: gs.Const[int]) -> None:
    """Two blocks pass a count to and fro, each adding one."""
    for block, outbox, inbox in (0, there, back), (1, back, there):
        if gs.block_id() == block and alone:
            with outbox.sender() as sender, inbox.receiver() as receiver:
                rally(sender, receiver, out, rounds, serves=block == 0)
        elif gs.block_id() == block:
            rally(outbox, inbox, out, rounds, serves=block == 0)


def measure_channel(setting: Setting, ordered: int, alone: int, rounds: int, places: int) -> float:
    order, launch = "acq_rel" if ordered else "relaxed", ping_pong.configure(2, 1, cooperative=True)

    def hop(there: gs.Channel, back: gs.Channel) -> float:
        out = gs.zeros(1, gs.int32, setting.device)
        seconds = seconds_per_run(lambda: launch(there, back, out, rounds, alone), gs.synchronize)
        expect(out.numpy(), 2 * rounds)
        return seconds / (2 * rounds)

    channels = [gs.Channel(gs.int32, order=order, device=setting.device) for _ in range(2 * places)]
    return statistics.mean(map(hop, channels[::2], channels[1::2]))


CHANNEL = Suite(
    "channel",
    "One word from block to block",
    lambda device: {
        f"{promise}, {ends}": (ordered, alone, ROUND_TRIPS, PLACES)
        for promise, ordered in (("release and acquire", 1), ("payload only", 0))
        for ends, alone in (("any threads", 0), ("own ends", 1))
    },
    (Ours(measure_channel),),
)


@gs.kernel
def count(mutex: gs.Mutex, counter: gs.Array, every: int, rounds: int) -> None:
    if gs.thread_id() % every == 0:
        for _ in range(rounds):
            with mutex:
                counter[0] += 1


def measure_mutex(setting: Setting, blocks: int, threads: int, every: int, rounds: int) -> float:
    mutex, counter = gs.Mutex(device=setting.device), gs.zeros(1, gs.int64, setting.device)
    turns, launches = blocks * threads // every * rounds, 0

    def run() -> None:
        nonlocal launches
        count[blocks, threads](mutex, counter, every, rounds)
        launches += 1

    seconds = seconds_per_run(run, gs.synchronize)
    expect(counter.numpy(), launches * turns)
    return seconds / turns


def mutex_cases(device: Device) -> dict[str, Case]:
    blocks, lanes = device.multiprocessors, device.lanes
    shapes = {
        f"one lane of {warps} warp{'s' * (warps > 1)} a block": (warps * lanes, lanes)
        for warps in (1, 8, 1024 // lanes)
    }
    shapes["every lane of 1 warp a block"] = lanes, 1
    return {
        label: (blocks, threads, every, max(2, TURNS * every // (blocks * threads)))
        for label, (threads, every) in shapes.items()
    }


MUTEX = Suite(
    "mutex",
    "One turn with a lock, with a block on each multiprocessor",
    mutex_cases,
    (Ours(measure_mutex),),
)


@gs.kernel
def count_by_key(locks: gs.MutexArray, keys: gs.Array, counts: gs.Array) -> None:
    key = keys[gs.global_id()]
    with locks[key]:
        counts[key] += 1


def measure_buckets(setting: Setting, updates: int, buckets: int, run_length: int) -> float:
    keys = np.random.default_rng(0).integers(0, buckets, updates // run_length, np.int32).repeat(run_length)
    locks, counts = gs.MutexArray(buckets, device=setting.device), gs.zeros(buckets, gs.int32, setting.device)
    on_device, launches = gs.to_device(keys, setting.device), 0

    def run() -> None:
        nonlocal launches
        count_by_key[updates // 256, 256](locks, on_device, counts)
        launches += 1

    seconds = seconds_per_run(run, gs.synchronize)
    expect(counts.numpy(), launches * np.bincount(keys, minlength=buckets))
    return seconds


BUCKETS = Suite(
    "buckets",
    "A launch in which each thread updates a random bucket under that bucket's lock",
    lambda device: {
        "2^20 threads, 2^24 buckets": (1 << 20, 1 << 24, 1),
        "2^20 threads, 2^20 buckets": (1 << 20, 1 << 20, 1),
        "2^20 threads, 2^16 buckets": (1 << 20, 1 << 16, 1),
        "2^18 threads, 4,096 buckets": (1 << 18, 1 << 12, 1),
        "2^14 threads, 64 buckets": (1 << 14, 64, 1),
        "2^12 threads, 4 buckets": (1 << 12, 4, 1),
        "2^20 threads, 2^20 buckets, runs of 8": (1 << 20, 1 << 20, 8),
    },
    (Ours(measure_buckets),),
)
