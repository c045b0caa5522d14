"""Write a kernel's steps as the interpreter reads them, once for each size of block."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from gpusync.checker.run.instrumenting.kernels import CheckedKernel
from gpusync.checker.run.instrumenting.site_table import SiteTable
from gpusync.checker.run.sites import site_of
from gpusync.checker.sweep import translation
from gpusync.checker.sweep.interpreter import state
from gpusync.checker.sweep.interpreter.state import GLOBAL, SHARED, Kind, Worker
from gpusync.checker.sweep.lowering import GIVEN, Unsupported, lower
from gpusync.checker.sweep.operations import compiled
from gpusync.checker.sweep.rows import Memory, Slot
from gpusync.ir.ops import Op
from gpusync.ir.program import Program
from gpusync.ir.types import Scope

LARGEST_GRANULE = 16


class SweptKernel:
    def __init__(self, program: Program, checked: CheckedKernel, parameter_bytes: int, threads: int) -> None:
        """`threads` is a whole number of warps."""
        lowered = lower(program, checked.shared_offsets, parameter_bytes)
        memory = Memory(Worker.layout().size, threads)
        self.parameters = memory.reserve(parameter_bytes)
        self.given = {register: _given_slot(memory, *key) for key, register in GIVEN.items()}
        translated = translation.Translation(lowered, memory, self.given, self.parameters)
        self.constants, self.local_addresses = translated.constants, lowered.local_addresses
        self.size, self.functions = memory.end, len(lowered.program.functions)
        """`size` is the bytes of a worker, up to the end of its rows."""
        self.spans = [block.spans for block in translated.basic_blocks]

        steps = [step for block in translated.basic_blocks for step in block.steps]
        writes = [step.fields for step in steps if step.kind in (Kind.STORE, Kind.UPDATE)]
        self.granule_bits = {space: _granule_bits(writes, space) for space in (GLOBAL, SHARED)}
        accesses = [step.fields for step in steps if step.kind in (Kind.LOAD, Kind.STORE, Kind.UPDATE)]
        self.exact_granule_bits = _granule_bits(accesses, GLOBAL)
        """The granule for footprints, with which the cells show exactly which bytes were read.
        """
        self.has_global_updates = any(step.update and step.fields["spaces"] >> GLOBAL & 1 for step in steps)
        self._offsets = np.array([slot.offset for step in steps for slot in step.slots] or [0], np.uint32)
        self._sites: list[Any] = []
        self._steps = (state.Step.ctype() * len(steps))()
        offsets = self._offsets.ctypes.data
        for step, record in zip(steps, self._steps, strict=True):
            self._describe(step, record, translated)
            record.offsets = offsets
            offsets += self._offsets.itemsize * len(step.slots)
        self.basic_blocks = (state.BasicBlock.ctype() * len(translated.basic_blocks))()
        first = ctypes.addressof(self._steps)
        for block, record in zip(translated.basic_blocks, self.basic_blocks, strict=True):
            record.first, record.length, record.is_latch = first, len(block.steps), block.is_latch
            first += state.Step.layout().size * len(block.steps)

    def _describe(self, step: translation.Step, record: Any, translated: translation.Translation) -> None:
        record.kind = step.kind
        for name, value in step.fields.items():
            setattr(record, name, value)
        if step.operation:
            record.operation = compiled(step.operation)
        if step.target:
            record.target = translated.places[step.target]
        if step.update:
            self._sites.append(
                ctypes.create_string_buffer(SiteTable([site_of(step.update, 0)], Scope.DEVICE).records)
            )
            record.site = ctypes.addressof(self._sites[-1])


def _given_slot(memory: Memory, op: Op, axis: Any) -> Slot:
    if op in (Op.THREAD_ID, Op.LANE_ID):
        return Slot(4, memory.row(4))
    offset = Worker.layout().fields[op.name.lower()].offset
    return Slot(4, offset + 4 * (axis.value if axis else 0), is_uniform=True)


def _granule_bits(accesses: list[dict[str, Any]], space: int) -> int:
    """The log of the largest granule that these accesses cover whole, so that sharing one is overlapping."""
    extents = (each["size"] * each["elements"] for each in accesses if each["spaces"] >> space & 1)
    return int(min([LARGEST_GRANULE, *extents])).bit_length() - 1


@functools.lru_cache(maxsize=64)
def swept_kernel(
    program: Program, checked: CheckedKernel, parameter_bytes: int, threads: int
) -> SweptKernel | None:
    try:
        return SweptKernel(program, checked, parameter_bytes, threads)
    except Unsupported:
        return None
