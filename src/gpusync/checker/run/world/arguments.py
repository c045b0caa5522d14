"""Copy the arrays of some launches and their modules' variables into allocations, and the results back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.run.world.memory import CELL, Allocation, Bytes, Label, label_of
from gpusync.frontends.python.signature import ArrayUse
from gpusync.ir.program import Program, Variable
from gpusync.runtime.arrays.transfers import elements, read_bytes, write_bytes
from gpusync.runtime.arrays.views import View, numpy_dtype
from gpusync.runtime.launch.call import BoundArray, Call
from gpusync.runtime.room import LITTLE, address_budget, memory_budget
from gpusync.targets.cpu.variables import MODULE_MEMORY

FIRST_ADDRESS = 1 << 40
SPACING = 1 << 36
"""More than a 32-bit index can reach, so that no overrun of one array lands in another."""
HOST_ALIGNMENT = 16
"""The alignment that every allocator gives. A copy keeps only this much of its array's alignment."""


class _Part(NamedTuple):
    """Where an argument's extent is among the allocations."""

    name: str
    view: View
    allocation: int
    offset: int

    def of(self, contents: Sequence[Bytes]) -> Bytes:
        low, high = self.view.extent
        return contents[self.allocation][self.offset : self.offset + high - low]


@dataclass(frozen=True)
class Copies:
    """The checker's copies of the memory that some launches use.

    Arguments that overlap share an allocation, even across launches. The modules' variables come last.
    """

    allocations: tuple[Allocation, ...]
    parameters: tuple[bytes, ...]
    """The parameter bytes of each launch, with pointers to the copies."""
    _parts: tuple[_Part, ...]
    _variables: dict[Variable, int]
    """The index of each variable's allocation."""

    def arrays(self, outputs: Sequence[Bytes]) -> list[NDArray[Any]]:
        return [
            elements(part.view, part.of(outputs)).view(numpy_dtype(part.view.dtype)) for part in self._parts
        ]

    @property
    def inputs(self) -> list[Bytes]:
        return [allocation.contents for allocation in self.allocations]

    def write_back(self, outputs: Sequence[Bytes]) -> None:
        changed = [output is not old for output, old in zip(outputs, self.inputs, strict=True)]
        for part in self._parts:
            if changed[part.allocation] and not part.view.readonly:
                write_bytes(part.view, part.of(outputs))
        for variable, index in self._variables.items():
            if changed[index]:
                MODULE_MEMORY.bytes_of(variable)[:] = outputs[index]

    def first_difference(self, contents: Sequence[Bytes]) -> str:
        """The name of an argument or a variable that no longer holds these contents, if there is one."""
        arrays = ((part.name, read_bytes(part.view), part.of(contents)) for part in self._parts)
        variables = (
            (variable.name, MODULE_MEMORY.bytes_of(variable), contents[index])
            for variable, index in self._variables.items()
        )
        both = itertools.chain(arrays, variables)
        return next((name for name, now, then in both if not np.array_equal(now, then)), "")

    def rewind(self, earlier: Copies) -> None:
        """Start from the inputs of earlier copies, which were made for some of the same launches."""
        parts, inputs, old_inputs = {part.view: part for part in self._parts}, self.inputs, earlier.inputs
        for part in earlier._parts:
            parts[part.view].of(inputs)[:] = part.of(old_inputs)
        for variable in earlier._variables.keys() & self._variables.keys():
            inputs[self._variables[variable]][:] = old_inputs[earlier._variables[variable]]


def copy_memory(
    calls: Sequence[Call], array_uses: Sequence[Sequence[ArrayUse]], programs: Sequence[Program]
) -> Copies:
    """Each of the three sequences has an item for each launch."""
    arrays = [array for call in calls for array in call.arrays]
    tasks = [task for task, call in enumerate(calls) for _ in call.arrays]
    uses = [use for each in array_uses for use in each]
    allocations: list[Allocation] = []
    parts: dict[int, _Part] = {}
    addresses = [0] * len(arrays)
    start = FIRST_ADDRESS
    groups = _overlapping(arrays)
    _require_room_for(groups, arrays, uses)
    for group in groups:
        extents = [arrays[index].view.extent for index in group]
        low, high = _whole_extent(group, arrays)
        address, labels = start + low % HOST_ALIGNMENT, []
        views = dict(zip(extents, (arrays[index].view for index in group), strict=True))
        if len(views) == 1:
            contents = read_bytes(views[low, high])
        else:
            contents = np.empty(high - low, np.uint8)
            for (first, last), view in views.items():
                contents[first - low : last - low] = read_bytes(view)
        for index, (first, _) in zip(group, extents, strict=True):
            name, _, view = arrays[index]
            offset = view.address - low
            parts[index] = _Part(name, view, len(allocations), first - low)
            addresses[index] = address + offset
            labels.append(Label(name, offset, view.dtype.size, view.shape, view.strides, tasks[index]))
        is_written = any(uses[index].written for index in group)
        allocations.append(Allocation(address, contents, tuple(labels), is_written or None))
        start += SPACING * (1 + (high - low) // (SPACING // 2))

    used = dict.fromkeys(variable for each in dict.fromkeys(programs) for variable in each.module_variables())
    variables = {variable: index for index, variable in enumerate(used, len(allocations))}
    allocations += map(allocation_of, variables)
    in_order = iter(addresses)
    parameters = tuple(call.relocated(list(itertools.islice(in_order, len(call.arrays)))) for call in calls)
    return Copies(tuple(allocations), parameters, tuple(parts[i] for i in sorted(parts)), variables)


def _whole_extent(group: Sequence[int], arrays: Sequence[BoundArray]) -> tuple[int, int]:
    lows, highs = zip(*(arrays[index].view.extent for index in group), strict=True)
    return min(lows), max(highs)


def _require_room_for(
    groups: list[list[int]], arrays: Sequence[BoundArray], uses: Sequence[ArrayUse]
) -> None:
    """Refuse arrays whose copies do not fit. The error gives the memory that the whole check would need."""
    sizes = [high - low for low, high in (_whole_extent(group, arrays) for group in groups)]
    if (total := sum(sizes)) > LITTLE:
        run = 1 + CELL // WORD
        if total > (budget := address_budget()).left:
            raise budget.refusal(total + run * total)
        if total > (budget := memory_budget()).left:
            written = (
                size for size, group in zip(sizes, groups, strict=True) if any(uses[i].written for i in group)
            )
            raise budget.refusal(total + run * sum(written))


def _overlapping(arrays: Sequence[BoundArray]) -> list[list[int]]:
    """Group the indices of the arrays that overlap. The groups are in the order of the arguments."""
    groups: list[list[int]] = []
    end = 0
    for index in sorted(range(len(arrays)), key=lambda index: arrays[index].view.extent):
        low, high = arrays[index].view.extent
        if low < end:
            groups[-1].append(index)
        else:
            groups.append([index])
        end = max(end, high)
    return sorted(map(sorted, groups))


def allocation_of(variable: Variable) -> Allocation:
    """A module's variable keeps its real address, since other variables may point at it."""
    contents = MODULE_MEMORY.bytes_of(variable)
    return Allocation(
        MODULE_MEMORY.address_of(variable), contents.copy(), (label_of(variable, len(contents)),)
    )
