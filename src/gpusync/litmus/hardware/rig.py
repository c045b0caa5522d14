"""Give a test its devices and its memory, and launch it."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gpusync as gs
from gpusync.litmus.hardware.kernels import MAX_WIDTH, Arena, Lineup, run_instances
from gpusync.litmus.hardware.script import Script, Side, make_script
from gpusync.litmus.hardware.stress import CPU_STRESSES, GPU_STRESSES, SCRATCH_WORDS, Stress
from gpusync.litmus.hardware.tally import MAX_SLOTS, Tally
from gpusync.litmus.syntax import Access, Litmus, LitmusError, Outcome, Register, Update
from gpusync.litmus.verdict import Verdict
from gpusync.runtime import discovery

MAX_SHARED_LOCATIONS = 15
_LINE_WORDS = 32
_GPU_PATIENCE = 20_000
_CPU_PATIENCE = 2_000_000


class Memory(StrEnum):
    """Where a test's locations are."""

    GLOBAL = "global"
    SHARED = "shared"
    MAPPED = "mapped"


def place(values: NDArray[Any], device: gs.Device, mapped: bool) -> gs.Array:
    if not mapped:
        return gs.to_device(values, device)
    array = gs.mapped_array(values.shape, values.dtype)
    array[...] = values
    return array


class _Sizes(NamedTuple):
    groups: int
    rounds: int
    """The rounds in one launch."""
    launches: int
    """The launches in one batch."""


class Rig:
    """A test that is compiled and has its memory, ready to run under any of its `stresses`."""

    def __init__(self, verdict: Verdict, device: gs.Device, memory: Memory = Memory.GLOBAL) -> None:
        test = verdict.test
        self._script = script = make_script(test, shared=memory is Memory.SHARED)
        devices = _devices(script, device)
        _check_memory(test, script, memory, devices)
        self._sides = [
            (side, on, gs.zeros(SCRATCH_WORDS, np.int32, on))
            for side, on in zip(script.sides.values(), devices, strict=True)
        ]
        mapped = memory is Memory.MAPPED or len(devices) > 1
        self._place = functools.partial(place, device=device, mapped=mapped)
        self._sizes = sizes = _sizes(devices, script.parts, mapped)
        widest = _power_of_two(MAX_WIDTH // max(side.seats for side in script.sides.values()))
        stresses = GPU_STRESSES if any(on.is_gpu for on in devices) else CPU_STRESSES
        self.stresses = list(dict.fromkeys(replace(each, width=min(each.width, widest)) for each in stresses))

        instances = max(_LINE_WORDS, sizes.groups * max(each.width for each in self.stresses))
        cells = np.zeros((sizes.rounds, len(script.columns), instances), np.int32)
        for column in np.flatnonzero(script.initial):
            cells[:, column] = script.initial[column]
        self._cells = self._place(cells)
        self._turns = self._place(np.zeros((sizes.groups, max(_LINE_WORDS, script.parts)), np.int64))
        self._rounds_run = 0
        self._arenas: dict[Stress, Arena] = {}
        names = [term if isinstance(term, Register) else test.locations[term].storage for term in test.terms]
        expected = MAX_SLOTS if verdict.incomplete else len(verdict.allowed)
        self._tally = Tally(device, [*map(script.columns.index, names)], script.initial, expected)

        # A launch of no rounds compiles the kernels, so that no batch is timed with that.
        self._launch(replace(self._arena(self.stresses[0]), cells=self._cells[:0]), self.stresses[0])
        gs.synchronize()

    def batch(self, stress: Stress) -> tuple[Counter[Outcome], int]:
        """Run for some milliseconds. Returns the totals so far, of outcomes and of unfinished instances."""
        for _ in range(self._sizes.launches):
            self._launch(self._arena(stress), stress)
        return self._tally.totals()

    def _arena(self, stress: Stress) -> Arena:
        if stress not in self._arenas:
            instances = self._sizes.groups * stress.width
            strides = np.ones(len(self._script.columns), np.int32)
            for column in range(1, len(self._script.initial)):
                strides[column] = pow(stress.scatter, column, 2 * instances)
            self._arenas[stress] = Arena(self._cells, self._place(strides), instances)
        return self._arenas[stress]

    def _launch(self, arena: Arena, stress: Stress) -> None:
        def start(side: Side, device: gs.Device, scratch: gs.Array) -> None:
            patience = _GPU_PATIENCE if device.is_gpu else _CPU_PATIENCE
            lineup = Lineup(self._turns, self._script.parts, self._rounds_run, patience)
            grid, block = self._sizes.groups * len(side.parts), stress.width * side.seats
            cluster = len(side.parts) if self._script.clustered else None
            launch = run_instances.configure(grid, block, device=device, cluster=cluster)
            launch(side, arena, lineup, stress, scratch, 0)

        if len(self._sides) == 1:
            start(*self._sides[0])
        else:
            gs.synchronize()
            with ThreadPoolExecutor(len(self._sides)) as threads:
                list(threads.map(lambda side: start(*side), self._sides))
            gs.synchronize()
        self._rounds_run += arena.cells.shape[0]
        self._tally.add(arena)


def _devices(script: Script, first: gs.Device) -> list[gs.Device]:
    """A device for each side of the test. The CPU can take the place of any number of GPUs."""
    needed = len(script.sides.keys() - {None})
    gpus = (
        [first, *(gpu for gpu in discovery.gpus() if gpu is not first)] if first.is_gpu else [first] * needed
    )
    if len(gpus) < needed:
        raise LitmusError(f"cannot run: the test needs {needed} GPUs, and this machine has {len(gpus)}")
    if script.clustered and first.limits.cluster < max(len(side.parts) for side in script.sides.values()):
        raise LitmusError(f"cannot run: {first} has no clusters of that size")
    return [discovery.cpu() if number is None else gpus.pop(0) for number in script.sides]


def _check_memory(test: Litmus, script: Script, memory: Memory, devices: Sequence[gs.Device]) -> None:
    if memory is Memory.SHARED:
        if script.parts > 1:
            raise LitmusError("cannot run in shared memory: the threads are not all in one block")
        if len(test.memory) > MAX_SHARED_LOCATIONS:
            raise LitmusError(f"cannot run in shared memory: more than {MAX_SHARED_LOCATIONS} locations")
    if any(device.is_gpu for device in devices):
        _refuse_updates_across_devices(test)


def _refuse_updates_across_devices(test: Litmus) -> None:
    writes = [
        (thread.place.gpu, test.locations[each.location], each)
        for thread in test.threads
        for each in thread.code
        if isinstance(each, Access) and each.operands
    ]
    for (gpu, location, write), (other_gpu, other_location, _) in itertools.permutations(writes, 2):
        if isinstance(write, Update) and gpu != other_gpu and location == other_location:
            reason = "an update of host memory need not be atomic against another device's writes"
            raise LitmusError(f"cannot run '{write.text}': {reason}", write.line)


def _sizes(devices: Sequence[gs.Device], parts: int, mapped: bool) -> _Sizes:
    """The blocks of a group must run at once, and host memory is slow for a GPU."""
    if not all(device.is_gpu for device in devices):
        groups = _power_of_two(min(discovery.cpu().multiprocessors, 8) // parts)
        return _Sizes(groups, rounds=64 if any(device.is_gpu for device in devices) else 1024, launches=1)
    groups = _power_of_two(2 * min(device.multiprocessors for device in devices) // parts)
    return (
        _Sizes(max(1, groups // 8), rounds=8, launches=1) if mapped else _Sizes(groups, rounds=32, launches=8)
    )


def _power_of_two(at_most: int) -> int:
    return 1 << max(at_most, 1).bit_length() - 1
