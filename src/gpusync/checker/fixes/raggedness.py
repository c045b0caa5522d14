"""Find the *ragged* branches: those at which a block's threads may diverge on other inputs, as at `i < n`.

A run shows only how threads diverge on its own inputs, which often fill every block. A branch that depends on
nothing but the thread's index in its block is not ragged, since every run of that block size shows it.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from enum import Flag, auto
from typing import NamedTuple

from gpusync.checker.fixes.insertion import is_landmark
from gpusync.ir.attributes import Axis
from gpusync.ir.flow import branch_arms, callees, with_callees
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Value
from gpusync.ir.source import NOWHERE
from gpusync.ir.types import Scope, Space


class _Source(Flag):
    """What a value may depend on."""

    NOTHING = 0
    LANE = auto()
    WARP = auto()
    INPUT = auto()
    """The arguments, memory, or the block's place in the grid."""
    STORAGE = auto()
    """The value points into the thread's local memory, whose contents are not followed."""


_THREAD = _Source.LANE | _Source.WARP
_SOURCES = {
    Op.LANE_ID: _Source.LANE,
    **dict.fromkeys([Op.BLOCK_ID, Op.NUM_BLOCKS, Op.PARAMETERS, Op.LOAD, Op.ATOMIC_LOAD], _Source.INPUT),
    **dict.fromkeys([Op.ATOMIC_UPDATE, Op.ATOMIC_CAS, Op.CLOCK, Op.TIMER], _Source.INPUT | _THREAD),
}
_SAME_IN_WARP = (Op.BALLOT, Op.LANE_REDUCE, Op.READ_FIRST_LANE, Op.MATCH_ALL)


class Region(NamedTuple):
    """The code whose execution a branch decides."""

    steps: set[Instruction]
    """The instructions that may run before its paths meet again, with those of callees."""
    is_last: bool
    """Whether its paths meet only to end the kernel."""


Branches = dict[Instruction, Region]


@functools.lru_cache(maxsize=8)
def ragged_branches(program: Program, level: Scope, lanes: int, row: int) -> Branches:
    """The ragged branches that may split a block or a warp, as `level` says. `row` is the block's x size."""
    regions = {
        block.instructions[-1]: region
        for function in program.functions
        for block, region in _regions(function, function is program.kernel).items()
    }
    sources = _Dependences(program, regions, lanes, row).sources
    parting = _Source.LANE if level is Scope.WARP else _THREAD
    graph = callees(program)
    found = {}
    for branch, region in regions.items():
        source = sources[branch.operands[0]]
        if source & parting and source & _Source.INPUT:
            region.steps.update(with_callees(region.steps, graph))
            found[branch] = region
    return found


def _regions(function: Function, is_kernel: bool) -> dict[Block, Region]:
    """What runs between each branch and the meeting of its paths. A path that fails does not count."""
    regions = {}
    for block, (starts, inside, after) in branch_arms(function).items():
        if len(starts) > 1:
            is_last = is_kernel and not any(is_landmark(step) for each in after for step in each.instructions)
            regions[block] = Region({step for each in inside for step in each.instructions}, is_last)
    return regions


class _Dependences:
    """Follows data flow to a fixed point. All the assignments to a register count, in any order."""

    def __init__(self, program: Program, regions: Branches, lanes: int, row: int) -> None:
        self._lanes, self._row = lanes, row
        self.sources: defaultdict[Value, _Source] = defaultdict(lambda: _Source.NOTHING)
        self.sources.update(dict.fromkeys(program.kernel.parameters, _Source.INPUT))
        steps = list(program.instructions())
        self._constants: dict[Value, Value] = {
            step.results[0]: step.operands[0]
            for step in steps
            if step.op in (Op.MOVE, Op.CONVERT) and isinstance(step.operands[0], Constant)
        }
        users: defaultdict[Value, set[Instruction]] = defaultdict(set)
        for step in steps:
            for operand in step.operands:
                users[operand].add(step)
        # A value that is assigned under a branch, and used after it, tells which way the thread went.
        escaping = {
            branch: [each for step in inside for each in step.results if not users[each] <= inside]
            for branch, (inside, _) in regions.items()
        }
        self._returned = {
            function: [
                each for step in function.instructions() if step.op is Op.RETURN for each in step.operands
            ]
            for function in program.functions
        }
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            for step in steps:
                source = self._of(step)
                for result in escaping.get(step, step.results):
                    self._add(result, source)

    def _add(self, value: Value, source: _Source) -> None:
        if source not in self.sources[value]:
            self.sources[value] |= source
            self._has_grown = True

    def _of(self, step: Instruction) -> _Source:
        source = _SOURCES.get(step.op, _Source.NOTHING)
        for operand in step.operands:
            source |= self.sources[operand]
        if step.op is Op.THREAD_ID:
            return _THREAD if step.attribute is Axis.X or self._row % self._lanes else _Source.WARP
        if step.op is Op.NAMED_BARRIER:
            return source & ~_THREAD
        if step.op in _SAME_IN_WARP or self._gives_warp_index(step):
            return source & ~_Source.LANE
        if step.variable and step.variable.space is Space.LOCAL:
            return _Source.STORAGE
        if step.op.effect is Effect.MEMORY and source & _Source.STORAGE:
            return _Source.INPUT | _THREAD
        # The PTX front end does float arithmetic in shared routines. Following those would mix all their
        # callers' values.
        if step.op is Op.CALL and step.callee and step.callee.span != NOWHERE:
            for parameter, operand in zip(step.callee.parameters, step.operands, strict=False):
                self._add(parameter, self.sources[operand])
            for value in self._returned[step.callee]:
                source |= self.sources[value]
        return source

    def _gives_warp_index(self, step: Instruction) -> bool:
        """Whether this is like `thread / 32`. The dividend is assumed to be aligned to warps."""
        if step.op not in (Op.SHR, Op.DIV):
            return False
        by = self._constants.get(step.operands[1], step.operands[1])
        if not isinstance(by, Constant) or not isinstance(by.value, int):
            return False
        return (1 << by.value % 64 if step.op is Op.SHR else by.value) % self._lanes == 0
