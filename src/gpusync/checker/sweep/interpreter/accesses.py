"""Make one load, store or update for all the active threads. A kernel's pointer is never dereferenced."""

from __future__ import annotations

from typing import Any

from gpusync.checker.engine.regions import region_at
from gpusync.checker.engine.shadow.definedness import EVERY_BIT
from gpusync.checker.engine.state.pools import fill
from gpusync.checker.engine.threads.choices import mix
from gpusync.checker.sweep.interpreter import cells, threads, updates
from gpusync.checker.sweep.interpreter.state import (
    GLOBAL,
    MOST_WARPS,
    SHARED,
    WORD_THREADS,
    Kind,
    Outcome,
    Region,
    Step,
    Threads,
    Worker,
)
from gpusync.checker.sweep.interpreter.threads import Row8, Row64, each, row, with_row_type
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.frontends.python.primitives import atomic_cas, atomic_load
from gpusync.ir.layout import I64, U32, U64, Bool

MOST_STRONG_LOADS = 1 << 12
"""A block that makes more steps of volatile loads than this is likely to be waiting in a loop."""
_SCANNED_BYTES = 32
"""It is faster to test so many bytes of definedness in a row than to look one thread's bytes up."""
_CLEARED_BYTES = 8
"""Clearing so many bytes takes about as long as computing one value."""


@function(inline=False)
def access(worker: Worker, step: Step) -> U32:
    """Make a step's access. After a PAUSED or an UNOPENED, call this again.

    Most often all the addresses lie in one array. Otherwise the threads go in parts, an array at a time.
    """
    addresses, rest, part = Row64.at(row(worker, step, 0)), worker.rest, worker.part
    if not rest.end:
        worker.strong_loads += step.is_strong and step.kind == Kind.LOAD
        if worker.strong_loads > MOST_STRONG_LOADS:
            return Outcome.TOO_LONG
        low, high, bits = _span(worker.active, addresses)
        if bits & u64(step.size * step.elements - 1):
            return Outcome.BAD_ADDRESS
        region = region_at(worker.grid.regions, worker.grid.region_count, low)
        if _holds(region, step, low) and _holds(region, step, high):
            return _access_region(worker, step, region, worker.active, low, high)
        threads.copy(rest, worker.active)
    while rest.end:
        address = addresses[threads.first_of(rest)]
        region = region_at(worker.grid.regions, worker.grid.region_count, address)
        if not _holds(region, step, address):
            return Outcome.BAD_ADDRESS
        threads.copy(part, rest)
        each(rest, _drop_if_outside, part, region, step, addresses)
        threads.recount(part)
        low, high, _ = _span(part, addresses)
        if outcome := _access_region(worker, step, region, part, low, high):
            return outcome
        threads.remove(rest, part)
    return Outcome.RUNNING


@function
def _span(members: Threads, addresses: Row64) -> tuple[U64, U64, U64]:
    """The lowest and the highest of the threads' addresses, and the union of their bits."""
    first = addresses[threads.first_of(members)]
    low, high, bits = first, first, first
    if threads.is_dense(members):
        for thread in range(members.begin * WORD_THREADS, members.end * WORD_THREADS):
            address = addresses[thread]
            low, high, bits = min(low, address), max(high, address), bits | address
        return low, high, bits
    for word in range(members.begin, members.end):
        mask, own = u64(members.words[word]), Row64.at(addresses.address + u64(8 * WORD_THREADS * word))
        for lane in range(WORD_THREADS if mask else 0):
            address = own[lane] if mask >> u64(lane) & 1 else first
            low, high, bits = min(low, address), max(high, address), bits | address
    return low, high, bits


@function
def _holds(region: Region, step: Step, address: U64) -> Bool:
    offset = address - region.start
    return offset < region.size and region.size - offset >= u64(step.size * step.elements)


@function
def _drop_if_outside(thread: I64, part: Threads, region: Region, step: Step, addresses: Row64) -> int:
    if not _holds(region, step, addresses[thread]):
        part.words[thread >> 5] &= ~(1 << (thread & 31))
    return 0


@function(inline=False)
def _access_region(worker: Worker, step: Step, region: Region, members: Threads, low: U64, high: U64) -> U32:
    is_load, space = step.kind == Kind.LOAD, region.space
    if not step.spaces >> space & 1 or (region.is_read_only and not is_load):
        return Outcome.BAD_ADDRESS
    if space == GLOBAL:
        _note_place(worker, step, low)
        if copy := atomic_load(region.copy, 0, "acquire"):
            region = Region.at(copy)
        elif not is_load or region.records_reads:
            worker.unopened = region
            return Outcome.UNOPENED
        elif not region.was_read_unrecorded:
            region.was_read_unrecorded = True
    if not is_load and not region.was_written:
        region.was_written = True
    if step.kind == Kind.UPDATE:
        if outcome := updates.admit(worker, step, region, members):
            return outcome
    if region.cells and not (space == SHARED and step.is_quiet) and _record(worker, step, region, members):
        return Outcome.CONFLICT

    data = region.data + (0 if space == GLOBAL else worker.address)
    if (
        step.kind != Kind.STORE
        and region.to_defined
        and _reads_unset(worker, step, region, members, low, high)
    ):
        return Outcome.UNSET
    if step.kind == Kind.UPDATE:
        each(members, updates.make, worker, step, region, data)
    else:
        with_row_type(step.size, _move, worker, step, region, members, data)
    return Outcome.RUNNING


@function
def _note_place(worker: Worker, step: Step, address: U64) -> None:
    """Note whether the step has moved to a new global address, which shows that the block makes progress.

    The block is hashed in too, since which block a worker ran before depends on the cores.
    """
    last, place = Row64.at(worker.address + u64(step.last_place)), address + mix(u64(worker.block))
    if last[0] != place:
        last[0], worker.moved_at = place, worker.work


@function
def _move(
    values: Any, size: int, worker: Worker, step: Step, region: Region, members: Threads, data: U64
) -> int:
    addresses, stride = Row64.at(row(worker, step, 0)), region.stride
    for element in range(i64(step.elements)):
        own, kept_at = values.at(row(worker, step, 1 + element)), data + u64(element * size)
        if step.kind == Kind.LOAD:
            each(members, _gather, values, own, addresses, kept_at, stride)
        else:
            each(members, _scatter, values, own, addresses, kept_at, stride, region.to_defined)
    return 0


@function
def _gather(thread: I64, values: Any, own: Any, addresses: Row64, data: U64, stride: U64) -> int:
    own[thread] = values.at(data + addresses[thread] + u64(thread) * stride)[0]
    return 0


@function
def _scatter(
    thread: I64, values: Any, own: Any, addresses: Row64, data: U64, stride: U64, to_defined: U64
) -> int:
    target = data + addresses[thread] + u64(thread) * stride
    # Mark the bytes as set. If the region keeps no marks, `to_defined` is 0 and the value overwrites this.
    values.at(target + to_defined)[0] = u64(EVERY_BIT)
    values.at(target)[0] = own[thread]
    return 0


@function
def _reads_unset(worker: Worker, step: Step, region: Region, members: Threads, low: U64, high: U64) -> Bool:
    defined = region.data + region.to_defined + (0 if region.space == GLOBAL else worker.address)
    length = i64(high - low) + i64(step.size * step.elements)
    if not region.stride and length <= _SCANNED_BYTES * members.count:
        scanned, common = Row8.at(defined + low), Row8.at(defined + low)[0]
        for index in range(length):
            common &= scanned[index]
        if common == 255:
            return False
    return with_row_type(step.size, _any_unset, worker, step, region, members, defined) != 0


@function
def _any_unset(
    values: Any, size: int, worker: Worker, step: Step, region: Region, members: Threads, defined: U64
) -> U64:
    addresses, unset = Row64.at(row(worker, step, 0)), u64(0)
    for element in range(i64(step.elements)):
        unset |= each(members, _unset_bits, values, addresses, defined + u64(element * size), region.stride)
    return unset


@function
def _unset_bits(thread: I64, values: Any, addresses: Row64, defined: U64, stride: U64) -> U64:
    return u64(~values.at(defined + addresses[thread] + u64(thread) * stride)[0])


@function
def _record(worker: Worker, step: Step, region: Region, members: Threads) -> Bool:
    """Note the accesses in their cells, and say whether any conflicts with an earlier one."""
    kind = u64(cells.READ if step.kind == Kind.LOAD else cells.WRITE)
    if step.kind == Kind.UPDATE:
        kind = u64(cells.DEFERRED_UPDATE if region.space == GLOBAL else cells.UPDATE)
    addresses, bits, space = Row64.at(row(worker, step, 0)), u64(region.granule_bits), i64(region.space)
    warp_floors = Row64.at(worker.warp_floors.address + u64(8 * MOST_WARPS * space))
    order = worker.floors[space], warp_floors, worker.grid.lane_bits
    # A noncoherent load need not see even its own thread's write.
    forbidden, found = u64(cells.CHANGED if step.is_noncoherent else 0), u64(0)
    for granule in range(max(1, i64(step.size * step.elements) >> bits)):
        first, made = region.cells + u64(8 * granule), worker.tick | kind
        if space == GLOBAL:
            found |= each(members, _record_global, Row64.at(first), addresses, bits, made, order, forbidden)
        else:
            shadow = Row64.at(worker.address + first)
            found |= each(members, _record_shared, shadow, addresses, bits, made, order)
    return found != 0


@function
def _record_shared(thread: I64, shadow: Row64, addresses: Row64, bits: U64, made: U64, order: Any) -> U64:
    floor, warp_floors, lane_bits = order
    index, own = i64(addresses[thread] >> bits), made | u64(thread) << cells.THREAD_AT
    cell = cells.after(shadow[index], own, floor, warp_floors[thread >> lane_bits], lane_bits, False)
    shadow[index] = cell
    return cells.conflicts(cell)


@function
def _record_global(
    thread: I64, shadow: Row64, addresses: Row64, bits: U64, made: U64, order: Any, forbidden: U64
) -> U64:
    floor, warp_floors, lane_bits = order
    index, own = i64(addresses[thread] >> bits), made | u64(thread) << cells.THREAD_AT
    # Reading a fresh page before writing it would cost a second page fault.
    old = u64(0) if made & cells.WRITE == cells.WRITE else u64(atomic_load(shadow, index, "relaxed"))
    while not cells.is_common(old, own):
        cell = cells.after(old, own, floor, warp_floors[thread >> lane_bits], lane_bits, True)
        found = u64(atomic_cas(shadow, index, old, cell, "relaxed"))
        if found == old:
            return cells.conflicts(cell) | old & forbidden
        old = found
    return cells.conflicts(old)


@function(inline=False)
def forget(worker: Worker, step: Step) -> None:
    """A function's local variable is unset again when the function returns."""
    region = region_at(worker.grid.regions, worker.grid.region_count, Row64.at(row(worker, step, 0))[0])
    each(worker.active, _forget, worker, region)


@function
def _forget(thread: I64, worker: Worker, region: Region) -> int:
    first = worker.address + region.data + region.start + region.to_defined
    unset(worker, first + u64(thread) * region.stride, region.size)
    return 0


@function
def unset(worker: Worker, defined: U64, size: U64) -> None:
    """Clear some bytes of definedness. That counts as work, since local arrays may take many megabytes."""
    fill(defined, 0, size)
    worker.work += i64(size // _CLEARED_BYTES)
