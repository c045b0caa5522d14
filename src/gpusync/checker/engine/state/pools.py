"""Hand out memory from the pools that Python has mapped."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpusync.checker.engine.state.cells import Pool
from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.engine.state.sizes import SLACK
from gpusync.checker.engine.state.world import World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i32, size_of, u64
from gpusync.ir.layout import U32, U64, Ptr
from gpusync.runtime.cpu.system import c_call
from gpusync.runtime.pages import FAILED, PRIVATE, READ_WRITE

GROWTH_UNIT = 1 << 20


@function
def halt(world: World, outcome: U32) -> None:
    """End the run. The running thread makes no more accesses, and stops as soon as it can."""
    if world.outcome <= Outcome.PRINTED:
        world.outcome = outcome
    if world.scheduler.current:
        world.scheduler.current.is_stopped = True
        world.scheduler.current.fuel = 0


@function
def fill(address: U64, byte: int, size: U64) -> None:
    c_call("memset", None, address, i32(byte), size)


@function
def copy_bytes(target: U64, source: U64, size: U64) -> None:
    c_call("memcpy", None, target, source, size)


@function
def prefetch(address: U64) -> None:
    """Start to bring a line into the cache, for a write. The address need not be valid."""
    c_call("llvm.prefetch.p0", None, Ptr[U64].at(address), i32(1), i32(3), i32(1))


@function
def carve(world: World, pool: Pool, size: U64) -> U64:
    """Allocate zeroed bytes. If the pool runs out, the run ends, and its slack lets this step finish."""
    address = pool.next
    pool.next += size
    if pool.next > pool.end:
        _grow(world, pool)
    return address


@function(inline=False)
def _grow(world: World, pool: Pool) -> None:
    """Grow the pool by half, by mapping more memory after its slack. If that fails, end the run."""
    end = min(pool.next + (pool.next - pool.start) // 2 + GROWTH_UNIT - 1 & -GROWTH_UNIT, pool.last_end)
    if end >= pool.next and world.outcome != Outcome.OUT_OF_MEMORY:
        at, size = pool.end + SLACK, end - pool.end
        mapped = c_call("mmap", np.uint64, at, size, i32(READ_WRITE), i32(PRIVATE), i32(-1), u64(0))
        if mapped == at:
            pool.end = end
            return
        if mapped != u64(FAILED):
            c_call("munmap", None, mapped, size)
    halt(world, Outcome.OUT_OF_MEMORY)


@function
def reuse(world: World, pool: Pool, size: U64) -> U64:
    """Allocate an item, which is not zeroed if it has been used before."""
    address = pool.free
    if not address:
        return carve(world, pool, size)
    pool.free = Ptr[U64].at(address)[0]
    return address


@function
def new(world: World, pool: Pool, struct: Any) -> U64:
    """Allocate a zeroed struct, and give its address."""
    address = reuse(world, pool, size_of(struct))
    for word in range(size_of(struct) // 8):
        Ptr[U64].at(address)[word] = 0
    return address


@function
def free(pool: Pool, address: U64) -> None:
    Ptr[U64].at(address)[0] = pool.free
    pool.free = address


@function
def index_in(pool: Pool, address: U64, struct: Any) -> U32:
    return (address - pool.start) // u64(size_of(struct))
