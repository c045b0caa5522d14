"""Guess what a launch's first run will leave in memory, by running it unchecked on scratch copies.

That takes a small part of the run's time, and most kernels give the same results in any order. A guess only
chooses which runs are begun early, so a wrong one costs nothing but time on idle cores.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpusync.checker.run import Subject
from gpusync.checker.run.instrumenting.kernels import CheckedKernel
from gpusync.checker.run.results import Outputs
from gpusync.checker.run.world.memory import Allocation, Bytes
from gpusync.ir.guards import Guards, lies_within
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Program, align
from gpusync.ir.types import uint64
from gpusync.runtime.cpu.device import CpuExecutable
from gpusync.runtime.errands import idle_cores
from gpusync.runtime.room import require_room
from gpusync.targets.cpu.kernel import CPU_TARGETS

COPIES = 8
"""How many times a launch's memory a guess may take, with its temporary arrays."""
ALIGNMENT = 1024
"""A copy has the same address as its original, modulo this."""
FEWEST_CORES = 4
"""Several runs wait for a guess, so it takes at least so many cores, even if they are busy."""
FILLERS = (0x00, 0xFF)
"""Unset bytes are filled with one of these in each of two runs. Bytes that end up equal have been written."""


class _Scratch(NamedTuple):
    """The only global memory that the kernel may touch. Its start and size follow the parameters."""

    at: int

    def holds(self, address: Num, size: Num | int, writes: bool, origins: object = None) -> Num:
        code = address.code
        bounds = code.address(code.value(Op.PARAMETERS, RAW)) + self.at
        start, length = (Num(code, code.load(uint64, code.pointer(bounds + offset))) for offset in (0, 8))
        return lies_within(address, size, start, length)

    def describe(self, writes: bool) -> str:
        return "the scratch memory"


def guess(subject: Subject, seconds: float) -> Outputs | None:
    """None if the launch fails, prints, follows stored pointers, has varying results or takes too long."""
    (task,), checked = subject.kernels, subject.layout.placed[0].code.kernel
    assert checked
    executable = _executable(task.program, checked, len(task.parameters), subject.rules.lanes)
    offsets, size = _placed(subject.allocations)
    require_room(COPIES * size, COPIES * size)
    results = []
    for filler in FILLERS:
        scratch = np.zeros(size + ALIGNMENT, np.uint8)
        scratch = scratch[-scratch.ctypes.data % ALIGNMENT :][:size]
        copies = [scratch[offsets[each] :][: len(each.contents)] for each in subject.allocations]
        for allocation, copy in zip(subject.allocations, copies, strict=True):
            copy[:] = _blended(allocation.defined, allocation.contents, filler)
        parameters = _moved(task.parameters, subject.allocations, copies)
        parameters += struct.pack("QQ", scratch.ctypes.data, size)
        if not executable.attempt(task.geometry, parameters, seconds, max(FEWEST_CORES, 1 + idle_cores())):
            return None
        results.append(copies)
    found = list(map(_agreed, subject.allocations, *results))
    agreed = [each for each in found if each]
    return Outputs(*zip(*agreed, strict=True)) if found and len(agreed) == len(found) else None


@functools.lru_cache(maxsize=16)
def _executable(program: Program, checked: CheckedKernel, parameter_bytes: int, lanes: int) -> CpuExecutable:
    target, guards = CPU_TARGETS[lanes], Guards(parameter_bytes, _Scratch(align(parameter_bytes, 8)))
    code = checked.other_code(f"guess for {lanes} lanes", lambda: target.compile(guards.applied_to(program)))
    return CpuExecutable(code, lanes, lambda: None)


def _placed(allocations: Sequence[Allocation]) -> tuple[dict[Allocation, int], int]:
    """Each allocation's offset in the scratch memory, and the total size. Adjacent ones stay adjacent."""
    offsets, size, end = {}, 0, 0
    for each in sorted(allocations, key=lambda each: each.address):
        if each.address != end:
            size = align(size, ALIGNMENT) + each.address % ALIGNMENT
        offsets[each], size, end = size, size + len(each.contents), each.address + len(each.contents)
    return offsets, size


def _moved(parameters: bytes, allocations: Sequence[Allocation], copies: Sequence[Bytes]) -> bytes:
    """The parameters, with each pointer into an allocation redirected to that allocation's copy."""
    old = np.frombuffer(parameters.ljust(align(len(parameters), 8), b"\0"), np.uint64)
    new = old.copy()
    for allocation, copy in zip(allocations, copies, strict=True):
        offsets = old - np.uint64(allocation.address)
        np.copyto(new, offsets + np.uint64(copy.ctypes.data), where=offsets <= len(copy))
    return new.tobytes()


def _blended(defined: Bytes | None, contents: Bytes, others: Bytes | int) -> Bytes:
    """The bits of `contents` that are defined, and the rest from `others`."""
    return contents if defined is None else np.asarray(contents & defined | others & ~defined, np.uint8)


def _agreed(allocation: Allocation, one: Bytes, other: Bytes) -> tuple[Bytes, Bytes | None] | None:
    """An allocation's contents and definedness, unless the two runs differ in what was set."""
    before, differing = allocation.defined, one ^ other
    if (differing if before is None else differing & before).any():
        return None
    defined = None if before is None else ~differing
    contents = _blended(defined, one, allocation.contents)
    is_same = np.array_equal(contents, allocation.contents) and (
        before is None or np.array_equal(~differing, before)
    )
    return (allocation.contents, before) if is_same else (contents, defined)
