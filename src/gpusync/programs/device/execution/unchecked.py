"""Carry out work that nothing can race with and that needs no check, directly on the device's memory."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpusync.checker.run.world.memory import Bytes
from gpusync.ir.guards import Guards
from gpusync.ir.numbers import Code, Num
from gpusync.ir.program import Program
from gpusync.ir.types import uint64
from gpusync.programs.device.memory import SLOT_BITS, Block, Memory
from gpusync.programs.device.work import Box, Copy, Fill
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.arena import BASE, SPAN
from gpusync.programs.process.child import Process
from gpusync.runtime import bulk, discovery
from gpusync.runtime.cpu.notices import FAILURES
from gpusync.runtime.device import DeviceError, Geometry
from gpusync.runtime.pages import require_room_to_fill
from gpusync.runtime.room import LITTLE

_FAILURES: tuple[type[Exception], ...] = (*FAILURES.values(), DeviceError)


class KernelFailed(NotModelled):
    """A fault in a run that the checker did not make."""


class _Allocations(NamedTuple):
    """The device's live allocations, which a kernel's bounds checks look up in `Memory.ends`."""

    memory: Memory

    def holds(self, address: Num, size: Num | int, writes: bool, origins: object = None) -> Num:
        code: Code = address.code
        slot = (address - BASE >> SLOT_BITS).min((SPAN >> SLOT_BITS) - 1)  # The last slot is never used.
        end = Num(code, code.load(uint64, code.pointer(slot * 8 + self.memory.ends.ctypes.data)))
        return (address < end) & (address + size <= end)

    def describe(self, writes: bool) -> str:
        return "every allocation"


class FastKernel:
    """Each access is tested against the allocations, so that a wild pointer cannot harm this process."""

    def __init__(self, program: Program, parameter_bytes: int, memory: Memory) -> None:
        executable = discovery.cpu().load_guarded(program, Guards(parameter_bytes, _Allocations(memory)))
        self._start = functools.lru_cache(64)(executable.prepare)

    def run(self, geometry: Geometry, parameters: bytes) -> str:
        """What the kernel printed."""
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                self._start(geometry, 0)(parameters)
        except _FAILURES as error:
            raise KernelFailed(f"a kernel failed in a run that was not checked: {error}") from None
        return printed.getvalue()


def transfer(action: Copy | Fill, memory: Memory, process: Process | None) -> None:
    """Carry out a copy or a memset. `process` is needed only for a copy to pageable memory."""
    box = action.target
    if isinstance(action, Fill):
        pattern = np.frombuffer(action.pattern, np.uint8)
        data = np.tile(pattern, box.extent[0] // len(pattern)) if len(pattern) > 1 else pattern
    elif isinstance(action.source, Box):
        data = rows_of(action.source, memory)
    else:
        data = action.source.reshape(box.extent[::-1])
    if block := memory.near(box.address):
        if math.prod(box.extent) == box.span > LITTLE:
            require_room_to_fill(block.bytes[box.address - block.address :][: box.span])
        _set(rows_of(box, memory), data)
        _define(action, memory)
    else:
        assert process
        deliver(box, data, process)


def _set(rows: Bytes, data: Bytes) -> None:
    if rows.flags.c_contiguous and data.flags.c_contiguous and data.size in (1, rows.size):
        bulk.fill(rows.reshape(-1), data.reshape(-1))
    else:
        rows[...] = data


def _source_marks(action: Copy | Fill, memory: Memory) -> Bytes | None:
    """The definedness of what a copy reads, if any is kept."""
    if isinstance(action, Copy) and isinstance(action.source, Box):
        origin = memory.near(action.source.address)
        if origin and origin.defined is not None:
            return _strided(action.source, origin, origin.defined)
    return None


def has_unset_source(action: Copy | Fill, memory: Memory) -> bool:
    marks = _source_marks(action, memory)
    return marks is not None and bool(marks.min(initial=0xFF) != 0xFF)


def _define(action: Copy | Fill, memory: Memory) -> None:
    """Mark the target as set, except for the bytes that were unset in a copy's source."""
    box, block = action.target, memory.near(action.target.address)
    assert block
    if block.defined is None and has_unset_source(action, memory):
        block.keep_definedness()
    if block.defined is None:
        return
    if (marks := _source_marks(action, memory)) is not None:
        _set(_strided(box, block, block.defined), marks)
        return
    if math.prod(box.extent) == block.size:
        block.defined = None
    else:
        define(box, block)


def define(box: Box, block: Block) -> None:
    assert block.defined is not None
    _strided(box, block, block.defined)[...] = 0xFF


def deliver(box: Box, rows: Bytes, process: Process) -> None:
    """Write the result of a copy to the host's pageable memory."""
    _, height, depth = box.extent
    rows = rows.reshape(box.extent[::-1])
    for z, y in itertools.product(range(depth), range(height)):
        process.write(box.address + z * box.slice_pitch + y * box.pitch, np.ascontiguousarray(rows[z, y]))


def rows_of(box: Box, memory: Memory) -> Bytes:
    block = memory.near(box.address)
    assert block
    return _strided(box, block, block.bytes)


def _strided(box: Box, block: Block, contents: Bytes) -> Bytes:
    return as_strided(
        contents[box.address - block.address :], box.extent[::-1], (box.slice_pitch, box.pitch, 1)
    )
