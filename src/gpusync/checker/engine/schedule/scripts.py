"""Run a thread that follows a script in place of a kernel's code: a host thread, a copy or a memset.

Its accesses go through the same functions as a kernel's do, so one detector judges them all.
"""

from __future__ import annotations

from gpusync.checker.engine.order.fences import fence
from gpusync.checker.engine.regions import (
    cell_at,
    check_lifetime,
    forget_regions,
    global_region,
    host_address,
    locate,
    peek,
    poke,
    require_reads,
)
from gpusync.checker.engine.shadow import atomics, plain
from gpusync.checker.engine.shadow.records import what_of
from gpusync.checker.engine.shadow.words import check_word
from gpusync.checker.engine.state.cells import ALL_BYTES
from gpusync.checker.engine.state.codes import CommandKind, SiteKind, Stop
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Command, Site
from gpusync.checker.engine.state.world import Location, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32, u64
from gpusync.ir.layout import U8, U64, Bool
from gpusync.targets.cpu.abi import Wait

BYTES_PER_STEP = 4096


@function(inline=False)
def resume_script(thread: Thread) -> None:
    """Carry out the command at which the thread stopped, or a part of it, and stop before the next."""
    grid = thread.grid
    if thread.wait == Stop.STARTING:
        if grid.previous:
            thread.fenced, thread.pending = grid.previous.fenced, grid.previous.pending
    elif _carry_out(thread, grid.commands[grid.next_command]):
        grid.next_command, grid.bytes_done = grid.next_command + 1, 0

    if grid.next_command == grid.command_count:
        grid.fenced, grid.pending = thread.fenced, thread.pending
        thread.wait = Wait.DONE
        return
    command = grid.commands[grid.next_command]
    thread.wait = Stop.ACCESS if command.kind == CommandKind.ATOMIC else Wait.YIELD
    thread.site, thread.accessed = command.site, command.target
    # The proof of a hang takes `value` as part of the thread's state.
    thread.value = u64(grid.next_command) << 44 | grid.bytes_done


@function
def _carry_out(thread: Thread, command: Command) -> Bool:
    """Carry out some or all of a command, and say whether it is now complete."""
    site = thread.grid.sites[command.site]
    site.room = 0
    if command.kind == CommandKind.RANGE:
        return _access_range(thread, site, command)
    if command.kind == CommandKind.ATOMIC:
        return _access_atomically(thread, site, command)
    if command.kind == CommandKind.FENCE:
        fence(thread, command.site)
    else:
        _change_lifetime(thread, site, command)
    return True


@function
def _access_range(thread: Thread, site: Site, command: Command) -> Bool:
    """Whole words are accessed as words, and the bytes at the ends of a row one by one."""
    done, total = thread.grid.bytes_done, command.size * command.rows
    until = min(total, done + BYTES_PER_STEP)
    row, column = done // max(command.size, 1), done % max(command.size, 1)
    repeated = u64(u32(command.operand)) * 0x1_0000_0001
    while done < until and not thread.is_stopped:
        address = command.target + row * command.pitch + column
        size: U8 = WORD if address % WORD == 0 and command.size - column >= WORD else 1
        if site.size != size:
            site.size, site.extent, site.room = size, size, 0
        if site.kind == SiteKind.LOAD:
            value = plain.load(thread, command.site, address, 0)
            if command.buffer:
                poke(command.buffer + done, size, value)
        elif command.is_done:
            plain.check_store(thread, site, address)
        elif command.buffer:
            plain.store(thread, command.site, address, 0, peek(command.buffer + done, size))
        else:
            pattern = repeated >> 8 * (column % WORD) & (u64(1) << 8 * size) - 1
            plain.store(thread, command.site, address, 0, pattern)
        if command.marks and not thread.is_stopped:
            _carry_definedness(thread, site, address, command.marks + done)
        done, column = done + size, column + size
        if column == command.size:
            row, column = row + 1, 0
    thread.fuel -= i64(done - thread.grid.bytes_done) // WORD
    thread.grid.bytes_done = done
    return done == total


@function
def _carry_definedness(thread: Thread, site: Site, address: U64, marks: U64) -> None:
    """What was unset in a copy's source stays so in its target."""
    if site.region.to_defined:
        kept = host_address(thread, site.region, address) + site.region.to_defined
        if site.kind == SiteKind.LOAD:
            poke(marks, site.size, ~peek(kept, site.size))
        else:
            poke(kept, site.size, ~peek(marks, site.size))


@function
def _access_atomically(thread: Thread, site: Site, command: Command) -> Bool:
    """Make a host's atomic. In a replay its later steps assume the recorded result, so it waits for that."""
    if command.awaits_result and site.kind != SiteKind.ATOMIC_LOAD:
        if not locate(thread, site, command.target):
            return False
        if peek(host_address(thread, site.region, command.target), site.size) != command.result:
            return False
    clock, pending = thread.clock, thread.pending
    value = atomics.access(thread, command.site, command.target, 0, command.operand, command.expected)
    if command.awaits_result:
        return value == command.result
    command.result, command.learnt = value, thread.clock != clock or thread.pending != pending
    return True


@function(inline=False)
def _change_lifetime(thread: Thread, site: Site, command: Command) -> None:
    """Allocate or free memory, which conflicts with earlier accesses as a write would.

    Later accesses find this event in their region, and not in a cell.
    """
    grid = thread.world.scheduler.running
    while grid:
        forget_regions(grid)
        grid = grid.next
    address = command.target
    site.size, site.extent = WORD, WORD
    while address < command.target + command.size:
        region = site.region = global_region(thread.world, address)
        if address - region.start >= region.size or not require_reads(thread.world, region):
            return
        check_lifetime(thread, site, True, address)
        end = region.start + region.size
        while address < end and region.was_accessed:
            thread.accessed = address
            check_word(
                thread, site, True, cell_at(thread, region, address), address, ALL_BYTES, Location.at(0)
            )
            address += WORD
        lifetime = region.lifetime
        lifetime.thread, lifetime.tick = thread.number, thread.block.tick
        lifetime.what, region.is_freed = what_of(site.index, ALL_BYTES), command.kind == CommandKind.FREE
        address = end
