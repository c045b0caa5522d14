"""Describe a program's work and memory to the checker, as tasks and allocations.

The checker copies an allocation that a run writes. So a large one is cut into pieces, of which only those
that are written get copied.
"""

from __future__ import annotations

import functools
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpusync.checker.engine.state.codes import HOST, CommandKind
from gpusync.checker.run.results import Run
from gpusync.checker.run.world.memory import Allocation, Label
from gpusync.checker.run.world.tasks import KernelTask, ScriptStep, ScriptTask, Task, script_instruction
from gpusync.ir.attributes import Attribute
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction
from gpusync.ir.source import NOWHERE, Span
from gpusync.ir.types import Order
from gpusync.loading import names
from gpusync.programs.device.memory import Block, Kind, Memory
from gpusync.programs.device.work import (
    Allocate,
    Box,
    Computed,
    Copy,
    Fill,
    Free,
    HostSteps,
    Launch,
    Work,
    call_name,
)
from gpusync.programs.process.host_lines import HostLines, Stack
from gpusync.runtime import bulk
from gpusync.targets.cpu.variables import MODULE_MEMORY

PIECE = 32 << 20
THE_HOST = "the host"
_CUPY_ARRAY = re.compile(r"CArray<([^,]+),")


@dataclass(frozen=True)
class Call:
    """The `Origin` of a task: the call of the runtime that issued it."""

    function: str
    stack: Stack
    graph_launch: Stack | None
    lines: HostLines
    number: int = field(compare=False)
    """The number of its work. It is not compared, so that launches from one place share their code."""

    @property
    def span(self) -> Span | None:
        return self.lines.of(self.stack)


class Tasks:
    """Turns work into tasks. Accesses from one place in the program share an instruction, and so a site."""

    def __init__(self, memory: Memory, lines: HostLines) -> None:
        self._memory, self._lines = memory, lines
        self.instruction = functools.cache(self._instruction)

    def _instruction(
        self,
        stack: Stack,
        op: Op,
        size: int = 4,
        order: Order = Order.RELAXED,
        attribute: Attribute | None = None,
    ) -> Instruction:
        return script_instruction(op, self._lines.of(stack) or NOWHERE, size, order, attribute)

    def of(self, work: Work, indices: Mapping[Work, int]) -> Task:
        """The task for a piece of work.

        `indices` has the earlier tasks of the same world. All other work finished before that world began.
        """
        action, issued = work.action, work.issued
        after = tuple(indices[earlier] for earlier in work.after if earlier in indices)
        origin = Call(call_name(issued), issued.stack, work.graph_launch, self._lines, work.number)
        if isinstance(action, Launch):
            return KernelTask(
                action.program,
                action.geometry,
                action.parameters,
                primary=indices.get(work.primary) if work.primary else None,
                peers=work.peers,
                recompile=functools.partial(action.kernel.edited_program, action.geometry.cooperative),
                unfold=functools.partial(action.kernel.unfolded, action.geometry.cooperative),
                vary=action.kernel.vary(action.geometry.cooperative),
                name=action.kernel.name,
                device=work.gpu,
                after=after,
                stream=work.stream,
                origin=origin,
            )
        if isinstance(action, HostSteps):
            previous = indices.get(action.previous) if action.previous else None
            task = ScriptTask(action.steps, previous, name=THE_HOST, device=HOST, after=after)
            if work.stream == THE_HOST:
                return task
            return replace(task, name="a host function", stream=work.stream, origin=origin)
        name, steps = self._script(work)
        return ScriptTask(steps, name=name, device=work.gpu, after=after, stream=work.stream, origin=origin)

    def _script(self, work: Work) -> tuple[str, tuple[ScriptStep, ...]]:
        action, stack = work.action, work.issued.stack
        if isinstance(action, Copy):
            loads = self._slices(action.source, stack, Op.LOAD) if isinstance(action.source, Box) else []
            return "a copy", (*loads, *self._stores(action, stack))
        if isinstance(action, Computed):
            loads = [step for box in action.reads for step in self._slices(box, stack, Op.LOAD)]
            stores = (step for write in action.writes for step in self._stores(write, stack))
            return action.name or f"`{call_name(work.issued)}`", (*loads, *stores)
        if isinstance(action, Fill):
            word = int.from_bytes((action.pattern * 4)[:4], "little")
            return "a memset", tuple(
                step._replace(operand=word) for step in self._slices(action.target, stack, Op.STORE)
            )
        if isinstance(action, Allocate | Free):
            kind = CommandKind.FREE if isinstance(action, Free) else CommandKind.ALLOCATE
            step = ScriptStep(
                kind, self.instruction(stack, Op.STORE), action.block.address, action.block.size
            )
            return f"`{call_name(work.issued)}`", (step,)
        return "", ()

    def _stores(self, copy: Copy, stack: Stack) -> list[ScriptStep]:
        if not self._memory.near(copy.target.address):
            return []  # The checker does not track the host's pageable memory.
        stores = self._slices(copy.target, stack, Op.STORE)
        if isinstance(copy.source, Box):
            return stores
        slices = copy.source.reshape(len(stores), -1)
        return [step._replace(data=data) for step, data in zip(stores, slices, strict=True)]

    def _slices(self, box: Box, stack: Stack, op: Op) -> list[ScriptStep]:
        (width, height, depth), instruction = box.extent, self.instruction(stack, op)
        starts = (box.address + z * box.slice_pitch for z in range(depth))
        return [
            ScriptStep(CommandKind.RANGE, instruction, start, width, height, box.pitch) for start in starts
        ]


def named_blocks(launch: Launch, memory: Memory) -> list[Block]:
    """The blocks that a launch's parameters may point at, and its variables. Most kernels reach no others."""
    words = struct.unpack_from(f"{len(launch.parameters) // 8}Q", launch.parameters)
    variables = map(MODULE_MEMORY.address_of, launch.program.module_variables())
    blocks = dict.fromkeys(map(memory.near, (*words, *variables)))
    return [block for block in blocks if block and block.address in memory.live]


class Arguments(NamedTuple):
    """What a launch's pointer parameters say of the memory that they point into."""

    labels: dict[Block, list[Label]]
    writable: set[Block]


def read_arguments(launch: Launch, memory: Memory) -> Arguments:
    """Name memory after the launch's pointer parameters, and note each block's element size."""
    labels, writable = defaultdict(list), set()
    types = names.split_parameters(names.readable(launch.kernel.symbol))[1]
    for number, parameter in enumerate(launch.kernel.parameters):
        if array := _CUPY_ARRAY.match(parameter.type):  # CuPy's array struct starts with its pointer.
            parameter = parameter._replace(type=f"{array[1]}*")
        elif not parameter.is_pointer or parameter.slot.size < 8:
            continue
        (address,) = struct.unpack_from("Q", launch.parameters, parameter.slot.offset)
        if not (block := memory.near(address)) or not block.address <= address < block.end:
            continue
        if not "".join(types[number : number + 1]).endswith("const*"):
            writable.add(block)
        if label := _shaped_label(launch, parameter.name, address - block.address):
            block.element_size = label.element_size
            labels[block].append(label)
        elif parameter.dtype:
            size = block.element_size = parameter.dtype.size
            if parameter.name != f"arg{number}":
                shape = ((block.end - address) // size,)
                labels[block].append(Label(parameter.name, address - block.address, size, shape))
    nearest_first = {block: sorted(each, key=lambda label: -label.offset) for block, each in labels.items()}
    return Arguments(nearest_first, writable)


def _shaped_label(launch: Launch, name: str, offset: int) -> Label | None:
    """The label of an array whose `itemsize`, `shape` and `strides` are parameters too, as in Numba."""
    itemsize, shape, strides = (
        tuple(
            struct.unpack_from("q", launch.parameters, each.slot.offset)[0]
            for each in launch.kernel.parameters
            if each.name == f"{name}.{attribute}"
        )
        for attribute in ("itemsize", "shape", "strides")
    )
    return Label(name, offset, itemsize[0], shape, strides) if any(itemsize) else None


def pieces(block: Block, labels: Sequence[Label], is_written: bool = False) -> Iterator[Allocation]:
    # Without the hint, a run would start again for each piece that is read and then written.
    hint = True if block.size > PIECE and is_written else None
    for start in range(-(block.address % 16), block.size, PIECE):
        first = max(start, 0)
        yield Allocation(
            block.address + first,
            block.bytes[first : start + PIECE],
            tuple(label._replace(offset=label.offset - first) for label in labels),
            hint,
            block.gpu,
            granted_gpus(block),
            is_mapped=block.kind is not Kind.DEVICE,
            defined=None if block.defined is None else block.defined[first : start + PIECE],
        )


def granted_gpus(block: Block) -> frozenset[int] | None:
    return frozenset([block.pool.gpu, *block.pool.peers]) if block.pool else None


def write_back(given: Sequence[Allocation], run: Run) -> None:
    for allocation, output, defined in zip(given, run.outputs, run.defined, strict=True):
        if allocation.defined is not None and defined is not None and defined is not allocation.defined:
            bulk.update(allocation.defined, defined)
        if output is not allocation.contents and not allocation.is_mapped:
            bulk.update(allocation.contents, output)
        elif output is not allocation.contents:
            # Only what has changed is written, since the host may be writing other parts of mapped memory.
            changed = allocation.contents != output
            np.copyto(allocation.contents, output, where=changed)
