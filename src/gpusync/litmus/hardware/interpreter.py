"""Kernel code that performs a script's steps. The script is a constant, so only its instructions remain."""

from __future__ import annotations

from typing import Any

import gpusync as gs
from gpusync.frontends.python.intrinsics import i64
from gpusync.litmus.hardware.script import Action, Step, Stretch

TURNS = 4096
"""How many loop iterations a thread may make before it gives up on an instance."""


@gs.record
class Instance:
    """The memory of one instance of a test: a cell in each row of `cells`."""

    cells: Any
    strides: Any
    number: int
    mask: int
    zero: int
    """Unknown to the compiler.

    Each access adds its own multiple of this to its address, so that no two can be merged, and none lifted
    out of a loop.
    """

    def index(self, column: int) -> int:
        """Strides are odd and the instances a power of two, so no two instances share a cell."""
        stride: int = self.strides[column]
        return self.number * stride & self.mask


@gs.function
def run_phase(stretches: tuple[Stretch, ...], registers: Any, instance: Instance) -> bool:
    """False if a loop did not end."""
    if len(stretches) == 1 and stretches[0].if_equal == stretches[0].if_unequal == 1:
        _run_steps(stretches[0].steps, registers, instance, 0)
        return True
    position = 0
    for turn in range(TURNS):
        for number in gs.static_range(len(stretches)):
            if position == number:
                position = _run_stretch(stretches[number], registers, instance, turn)
        if position == len(stretches):
            return True
    return False


@gs.function
def _run_stretch(stretch: Stretch, registers: Any, instance: Instance, turn: int) -> int:
    _run_steps(stretch.steps, registers, instance, turn)
    equal = registers[stretch.compared[0]] == registers[stretch.compared[1]]
    return stretch.if_equal if equal else stretch.if_unequal


@gs.function
def _run_steps(steps: tuple[Step, ...], registers: Any, instance: Instance, turn: int) -> None:
    # The addresses come first, so that the accesses follow each other as closely as the hardware allows.
    indices = gs.local_array(len(steps) + 1, i64)
    for number in gs.static_range(len(steps)):
        indices[number] = instance.index(steps[number].column) + instance.zero * (turn + number + 1)
    for number in gs.static_range(len(steps)):
        _perform(steps[number], registers, instance.cells[steps[number].column], indices[number])


@gs.function
def _perform(step: Step, registers: Any, cells: Any, index: int) -> None:
    if step.pinned:
        gs.fence("seq_cst", "thread")
    values = _values(registers, step.operands)
    if step.action == Action.FENCE:
        step.function(*step.options)
    elif step.action == Action.COMPUTE:
        registers[step.result] = step.function(*values)
    elif step.action == Action.WEAK_LOAD:
        registers[step.result] = cells[index]
    elif step.action == Action.WEAK_STORE:
        cells[index] = values[0]
    elif step.result is None:
        step.function(cells, index, *values, *step.options)
    else:
        registers[step.result] = step.function(cells, index, *values, *step.options)


@gs.function
def _values(registers: Any, slots: tuple[int, ...]) -> tuple[int, ...]:
    if len(slots) == 2:
        return registers[slots[0]], registers[slots[1]]
    return (registers[slots[0]],) if len(slots) == 1 else ()
