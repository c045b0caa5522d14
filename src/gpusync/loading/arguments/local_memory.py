"""Give the `__local` parameters of an OpenCL kernel their sizes. Each then has bounds of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusync.ir.builder import Builder
from gpusync.ir.program import Instruction, Program
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import Space
from gpusync.loading.arguments.declarations import Declaration
from gpusync.runtime.launch.refusals import whole_number


@dataclass(frozen=True)
class LocalMemory:
    """The size of a `__local` argument, as `local_memory` returns it."""

    shape: tuple[int, ...]
    element_size: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.element_size


def local_memory(shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> LocalMemory:
    """The argument for a `__local` pointer: so many bytes in each work-group, or an array of this type."""
    sizes = shape if isinstance(shape, tuple | list) else [shape]
    lengths = tuple(whole_number(size, "a size of local memory", 1) for size in sizes)
    return LocalMemory(lengths, np.dtype(dtype).itemsize)


def local_argument(parameter: Declaration, value: Any) -> LocalMemory:
    """The value may also be PyOpenCL's `LocalMemory`. A size in bytes is converted to elements."""
    if type(value).__name__ != "LocalMemory":
        raise TypeError(
            f"`{parameter}` takes only a size, as in gs.local_memory(256, np.float32), "
            "or --arg 'local(float32[256])'"
        )
    memory = value if isinstance(value, LocalMemory) else local_memory(value.size)
    element = parameter.dtype.size if parameter.dtype else 1
    if memory.element_size == 1 and len(memory.shape) == 1 and not memory.size % element:
        return LocalMemory((memory.size // element,), element)
    return memory


def with_local_memory(program: Program, arguments: Mapping[str, LocalMemory]) -> Program:
    """Give sizes to the shared variables that the front end has made of the `__local` parameters."""
    if not arguments:
        return program
    sized = {
        each: replace(each, size=given.size, element_size=given.element_size, shape=given.shape)
        for each in program.variables(Space.SHARED)
        if each.size is None and (given := arguments.get(each.name))
    }

    def rule(builder: Builder, instruction: Instruction) -> None:
        variable = instruction.variable and sized.get(instruction.variable)
        builder.append(replace(instruction, variable=variable) if variable else instruction)

    return rewrite(program, lambda function, builder: rule)
