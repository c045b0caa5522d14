"""Deal with what a running kernel tells Python: print its text, and raise its errors."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from gpusync.ir.attributes import FailureKind
from gpusync.ir.ops import WARPGROUP_BARRIERS, Op
from gpusync.ir.program import Instruction
from gpusync.ir.source import Span
from gpusync.runtime.cpu.state import Cluster, Job, Notice, Warp, Worker
from gpusync.runtime.device import DeviceError
from gpusync.targets.cpu.abi import Block, Launch, Thread, Wait
from gpusync.targets.cpu.messages import OUTSIDE_MASK, message

FAILURES: dict[FailureKind, type[Exception]] = {
    FailureKind.ASSERT: AssertionError,
    FailureKind.TRAP: AssertionError,
    FailureKind.BOUNDS: IndexError,
    FailureKind.UNBOUND: UnboundLocalError,
    FailureKind.VALUE: ValueError,
    FailureKind.MASK: ValueError,
    FailureKind.RECURSION: RecursionError,
    FailureKind.UNSUPPORTED: NotImplementedError,
}
WAITING_AT = {
    **dict.fromkeys([Wait.BARRIER, Wait.NAMED_SYNC, Wait.NAMED_ARRIVE, Wait.BARRIER_WAIT], "at a barrier"),
    Wait.CLUSTER_WAIT: "at the cluster's barrier",
}


def handle(sites: Sequence[Instruction], address: int) -> None:
    """Print or raise what a notice says. `address` is that of the `Worker` that holds the notice."""
    worker = Worker.ctype().from_address(address)
    job = Job.ctype().from_address(worker.job)
    if worker.notice == Notice.NO_MEMORY:
        raise MemoryError(f"no room for another {job.cluster_bytes:,} bytes of resident threads")
    if worker.notice == Notice.DEADLOCK:
        raise DeviceError(_deadlock(sites, job, Cluster.ctype().from_address(worker.subject)))
    thread = Thread.ctype().from_address(worker.subject)
    site = sites[thread.site]
    if worker.notice == Notice.OUTSIDE_MASK:
        problem = OUTSIDE_MASK.format(thread.lane, hex(thread.mask))
        raise ValueError(_located(problem, site.span, thread))
    if worker.notice == Notice.BAD_BARRIER:
        problem = f"there is no barrier {thread.operand}: a block has 0 to {WARPGROUP_BARRIERS - 1}"
        raise ValueError(_located(problem, site.span, thread))
    try:
        text = message(site, worker.values, _read)
    except OSError:
        raise IndexError(_located("printf is given a bad pointer for a string", site.span, thread)) from None
    if site.op is Op.FAIL:
        raise FAILURES[site.attribute_as(FailureKind)](
            _located(text or "assertion failed", site.span, thread)
        )
    sys.stdout.write(text)


def _read(address: int, size: int) -> bytes:
    """Read a kernel's memory, or with a negative `size` a C string.

    A string is copied through a pipe, so that a wild pointer raises OSError and does not crash Python.
    """
    if size >= 0:
        return ctypes.string_at(address, size)
    text, (reader, writer) = b"", os.pipe()
    with open(reader, "rb", 0) as source, open(writer, "wb", 0) as sink:
        while b"\0" not in text:
            start = address + len(text)
            length = min(256, mmap.PAGESIZE - start % mmap.PAGESIZE)
            sink.write((ctypes.c_char * length).from_address(start))
            text += source.read(length)
    return text.partition(b"\0")[0]


def _located(problem: str, span: Span, thread: Any) -> str:
    at = span.user
    callers = [f"called from {call}" for call in list(at.stack())[1:] if not call.library]
    return "\n".join(filter(None, [f"{at}: {problem}", at.excerpt(), *callers, f"in {_name(thread)}"]))


def _name(thread: Any) -> str:
    block = Block.ctype().from_address(thread.block)
    launch = Launch.ctype().from_address(block.launch)
    return (
        f"thread {_position(thread.id, launch.num_threads)} of block {_position(block.id, launch.num_blocks)}"
    )


def _position(ids: Sequence[int], sizes: Sequence[int]) -> str:
    """Spell a thread's or block's position. A kernel with fused lanes reports a thread's flat index as x."""
    row, x = divmod(ids[0], sizes[0])
    y, z = ids[1] + row % sizes[1], ids[2] + row // sizes[1]
    return str((x, y, z) if sizes[2] > 1 else (x, y) if sizes[1] > 1 else x)


def _deadlock(sites: Sequence[Instruction], job: Any, cluster: Any) -> str:
    groups = defaultdict(list)
    for thread in _live_threads(job, cluster):
        groups[thread.site].append(thread)
    lines = ["deadlock: each live thread of a block waits for another"]
    for site, (first, *others) in groups.items():
        at = sites[site].span.user
        who = f"{_name(first)} and {len(others)} more wait" if others else f"{_name(first)} waits"
        lanes = first.mask & ((1 << job.lanes) - 1)
        lines += [f"{at}: {who} {WAITING_AT.get(first.wait, f'for the lanes {lanes:#x}')}", at.excerpt()]
    return "\n".join(filter(None, lines))


def _live_threads(job: Any, cluster: Any) -> Iterator[Any]:
    for warp in (Warp.ctype() * (job.cluster_blocks * job.block_warps)).from_address(cluster.warps):
        threads = (Thread.ctype() * warp.live.bit_length()).from_address(warp.threads)
        yield from (thread for lane, thread in enumerate(threads) if warp.live >> lane & 1)
