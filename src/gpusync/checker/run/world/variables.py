"""Give each device its own instance of a module's variables, as loading the module there would."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpusync.checker.engine.state.codes import HOST
from gpusync.ir.builder import Builder
from gpusync.ir.program import Instruction, Program, Variable
from gpusync.ir.rewrite import rewrite
from gpusync.targets.cpu.variables import MODULE_MEMORY

_POINTER_BYTES = 8


def with_own_variables(programs: Sequence[Program], devices: Sequence[int]) -> list[Program]:
    """Give the program that each launch runs on its device.

    The original variables belong to the host if it runs a launch, and otherwise to the first launch's GPU.
    Every other device gets instances that start with the same values.
    """
    home = HOST if HOST in devices else devices[0]

    @functools.cache
    def instance(variable: Variable, device: int) -> Variable:
        return replace(variable)

    @functools.cache
    def loaded(program: Program, device: int) -> Program:
        if device == home or not (variables := program.module_variables()):
            return program
        instances = {variable: instance(variable, device) for variable in variables}
        for variable, own in instances.items():
            own.addresses = tuple(
                (offset, instances[target] if isinstance(target, Variable) else target)
                for offset, target in variable.addresses
            )
        _copy_values(instances)

        def redirect(builder: Builder, instruction: Instruction) -> None:
            if instruction.variable and instruction.variable in instances:
                instruction = replace(instruction, variable=instances[instruction.variable])
            builder.append(instruction)

        return rewrite(program, lambda _function, _builder: redirect)

    return list(map(loaded, programs, devices))


def _copy_values(instances: dict[Variable, Variable]) -> None:
    """Copy each variable to its instance, and redirect the pointers that still have their initial values."""
    for variable, own in instances.items():
        contents = MODULE_MEMORY.bytes_of(own)
        contents[:] = MODULE_MEMORY.bytes_of(variable)
        for offset, target in variable.addresses:
            if isinstance(target, Variable):
                pointer = contents[offset : offset + _POINTER_BYTES].view(np.int64)
                inside = int(pointer[0]) - MODULE_MEMORY.address_of(target)
                if 0 <= inside <= (target.size or 0):
                    pointer[0] = MODULE_MEMORY.address_of(instances[target]) + inside
