"""The kernel that runs instances of a test.

The grid is made of *groups*, with a block for each part of the script. A group runs `width` instances at
once, round after round, each on fresh cells. Its blocks wait for each other before each round, since threads
that do not overlap in time show nothing. Different groups drift apart, and so stress each other's memory.
"""

from __future__ import annotations

from typing import Any

import gpusync as gs
from gpusync.frontends.python.intrinsics import i32
from gpusync.litmus.hardware.interpreter import Instance, run_phase
from gpusync.litmus.hardware.script import GAVE_UP, Part, Side
from gpusync.litmus.hardware.stress import Stress

MAX_WIDTH = 512


@gs.record
class Arena:
    """The memory of all instances of one launch."""

    cells: Any
    """Indexed by round, column and instance."""
    strides: Any
    """One for each column."""
    instances: int
    """The number of instances in one round."""

    def instance(self, turn: int, number: int, zero: int) -> Instance:
        return Instance(self.cells[turn], self.strides, number, self.instances - 1, zero)


@gs.record
class Lineup:
    """Lets the blocks of a group start together. It uses no update, so that the host can take part."""

    turns: Any
    """By group and part: the last round at which the block has arrived, counted over all launches."""
    parts: int
    earlier: int
    """The rounds of earlier launches."""
    patience: int
    """How many times to poll for a block, which may not even have started."""

    def wait(self, group: int, part: int, turn: int, patience: int) -> int:
        """Returns the patience that is left for later rounds."""
        gs.sync_threads()
        if gs.thread_id() == 0:
            now = self.earlier + turn + 1
            gs.atomic_store(self.turns, (group, part), now, "relaxed")
            for other in range(self.parts):
                while (
                    other != part
                    and patience > 0
                    and gs.atomic_load(self.turns, (group, other), "relaxed") < now
                ):
                    patience -= 1
        gs.sync_threads()
        return patience


@gs.kernel
def run_instances(
    side: gs.Const[Side], arena: Arena, lineup: Lineup, stress: Stress, scratch: Any, zero: int
) -> None:
    """A block has `side.seats` threads for each instance."""
    group, part = gs.block_id() // len(side.parts), gs.block_id() % len(side.parts)
    thread, width = i32(gs.thread_id()), i32(stress.width)
    seat = thread % side.seats if side.in_one_warp else thread // width
    number = thread // side.seats if side.in_one_warp else thread % width
    patience = lineup.patience
    for turn in range(len(arena.cells)):
        patience = lineup.wait(group, side.first + part, turn, patience)
        kept = arena.instance(turn, group * width + number, zero)
        seed = (lineup.earlier + turn) * 0x10001 + gs.block_id() * 0x3779B1
        if side.shared_columns:
            cells = gs.shared_array((side.shared_columns, MAX_WIDTH), i32)
            local = Instance(cells, arena.strides, number, width - 1, zero)
            if seat == 0:
                _copy_locations(kept, local, side.shared_columns)
            gs.sync_threads()
            stress.apply(scratch, seed)
            _play(side.parts[0], seat, local, kept)
            gs.sync_threads()
            if seat == 0:
                _copy_locations(local, kept, side.shared_columns)
        else:
            stress.apply(scratch, seed)
            for each in gs.static_range(len(side.parts)):
                if part == each:
                    _play(side.parts[each], seat, kept, kept)


@gs.function
def _copy_locations(source: Instance, target: Instance, columns: int) -> None:
    for column in range(GAVE_UP + 1, columns):
        target.cells[column, target.index(column)] = source.cells[column, source.index(column)]


@gs.function
def _play(part: Part, seat: int, instance: Instance, kept: Instance) -> None:
    registers = gs.local_array((len(part.roles), part.registers), i32)
    finished = True
    for number in gs.static_range(len(part.roles)):
        for slot in gs.static_range(len(part.roles[number].registers)):
            registers[number, slot] = part.roles[number].registers[slot]
    for phase in gs.static_range(len(part.roles[0].phases)):
        if phase > 0:
            gs.sync_threads()
        for number in gs.static_range(len(part.roles)):
            if seat == number:
                finished &= run_phase(part.roles[number].phases[phase], registers[number], instance)
    for number in gs.static_range(len(part.roles)):
        if seat == number:
            for report in gs.static_range(len(part.roles[number].reports)):
                slot, column = part.roles[number].reports[report]
                kept.cells[column, kept.index(column)] = registers[number, slot]
    if not finished:
        gs.atomic_store(kept.cells[GAVE_UP], kept.index(GAVE_UP), 1, "relaxed")
