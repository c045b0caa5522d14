"""Mark the places where a thread can go past a barrier without waiting at it, so that the engine can tell.

A barrier for a whole block may be in conditional code only if all the threads take the same branch (PTX ISA
9.1, section 9.7.13.1). They must reach the same instruction, and also reach it in the same round of each
enclosing loop. Every target allows a thread to skip a barrier and exit. But in lockstep, that thread's code
after the branch may run only once the rest of its wave has passed the barrier.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Iterable
from typing import NamedTuple

from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.sites import is_counted_barrier
from gpusync.ir.attributes import SuspendKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph, Edge, Test, back_edges, loops, predecessors, reachable
from gpusync.ir.layout import RAW
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.types import bool_, uint64
from gpusync.targets.cpu.records import THREAD

_ROUND_BITS = 64
_NOTHING = Constant(uint64, 0)


def _is_aligned(instruction: Instruction) -> bool:
    """Whether this is a barrier that all the lanes of a warp must reach together."""
    if instruction.op is not Op.NAMED_BARRIER:
        return instruction.op in (Op.BARRIER, Op.BARE_BARRIER)
    return instruction.operands[3] != Constant(bool_, False)


def _is_block_barrier(instruction: Instruction) -> bool:
    """Whether all the block's warps must reach it together too. If it has a count, they need not."""
    return _is_aligned(instruction) and not is_counted_barrier(instruction)


def _or_call(program: Program, test: Test) -> Test:
    """Extend `test` to the calls that may lead to an instruction which passes it."""
    callees = CallGraph(program).reaching(test)
    return lambda instruction: test(instruction) or instruction.callee in callees


def _blocks_with(function: Function, test: Test) -> set[Block]:
    return {block for block in function.blocks if any(map(test, block.instructions))}


class _Loop(NamedTuple):
    """A loop that holds a barrier, and that a thread can go round without waiting at any."""

    head: Block
    body: set[Block]
    latches: set[Block]
    """The blocks from which a jump to the head begins a new round."""


def _skipping_loops(function: Function, kinds: Iterable[tuple[Test, Test]]) -> list[_Loop]:
    """Find the function's `_Loop`s.

    `kinds` has two tests for each kind of barrier: whether an instruction is such a barrier, and whether it
    is or may call one.
    """
    found: dict[Block, _Loop] = {}
    for is_barrier, may_wait in kinds:
        holders, waits = _blocks_with(function, may_wait), _blocks_with(function, is_barrier)
        for head, body in loops(function).items() if holders else ():
            # The body of a loop that has several ways in reaches back to the function's start.
            if head in found or holders.isdisjoint(body) or function.blocks[0] in body - {head}:
                continue
            in_round = {block: body.intersection(block.successors) - {head} for block in body}
            # An inner loop may share this head. Its back edges are left out, since no barrier leads to them.
            latches = {block for block in reachable(holders & body, in_round) if head in block.successors}
            if latches & (reachable([head], in_round, stops=waits) - waits):
                found[head] = _Loop(head, body, latches)
    return list(found.values())


def with_rounds(program: Program) -> Program:
    """Count the rounds of the loops around each barrier, in the thread's `rounds`."""
    kinds = [(test, _or_call(program, test)) for test in (_is_block_barrier, _is_aligned)]
    counted = {function: _skipping_loops(function, kinds) for function in program.functions}
    return rewrite(program, _Rounds(program, counted).rule_for) if any(counted.values()) else program


class _Rounds:
    """Adds the counts of rounds to a program.

    The counts are bit fields, one for each depth of nesting, with the outermost loop's lowest. They are kept
    out of the thread's registers, so that the state of an endless loop still repeats and its hang can be
    proved.
    """

    def __init__(self, program: Program, counted: dict[Function, list[_Loop]]) -> None:
        self._counted, self._may_wait = counted, _or_call(program, _is_aligned)
        self._calls = {
            function: [
                (block, each.callee)
                for block in function.blocks
                for each in block.instructions
                if each.callee
            ]
            for function in program.functions
        }
        self._callees = {function: [callee for _, callee in calls] for function, calls in self._calls.items()}
        self._outside = dict.fromkeys(program.functions, 0)
        """For each function, the most loops that its callers may be in."""
        pending = list(program.functions)
        while pending:
            caller = pending.pop()
            for block, callee in self._calls[caller]:
                depth = (
                    self._outside[caller] if self._recurses(caller, callee) else self._depth(caller, block)
                )
                if depth > self._outside[callee]:
                    self._outside[callee] = depth
                    pending.append(callee)
        deepest = max(self._depth(function, loop.head) for function in counted for loop in counted[function])
        self._width = _ROUND_BITS // deepest

    def _recurses(self, caller: Function, callee: Function) -> bool:
        return caller in reachable([callee], self._callees)

    def _depth(self, function: Function, block: Block) -> int:
        return self._outside[function] + sum(block in loop.body for loop in self._counted[function])

    def _fields(self, depth: int) -> Constant:
        """The mask of the outermost counts."""
        return Constant(uint64, (1 << depth * self._width) - 1)

    def rule_for(self, function: Function, entry: Builder) -> Rule:
        places = ((block, index) for block in function.blocks for index in range(len(block.instructions)))
        # A jump to a loop's head says what to add there, and which counts to keep.
        changes = [(loop, Register(uint64), Register(uint64)) for loop in self._counted[function]]

        def prepare(builder: Builder, source: Block | None, targets: Container[Block]) -> None:
            for loop, step, kept in changes:
                if loop.head in targets:
                    outer = self._depth(function, loop.head) - 1
                    builder.move(step, Constant(uint64, (source in loop.latches) << outer * self._width))
                    builder.move(kept, self._fields(outer + (source in loop.body)))

        def rule(builder: Builder, instruction: Instruction) -> None:
            block, index = next(places)
            original = block.instructions[index]
            for loop, step, kept in changes:
                if block is loop.head and index == 0:
                    _count(builder, step, kept)
            prepare(builder, block, original.targets)
            if not self._may_wait(original):
                builder.append(instruction)
                return
            fields = self._fields(self._depth(function, block))
            before = _count(builder, _NOTHING, fields)
            builder.append(instruction)
            if original.callee and self._recurses(function, original.callee):
                _count(builder, _NOTHING, _NOTHING)
                _count(builder, before, fields)

        prepare(entry, None, function.blocks[:1])
        return rule


def _count(builder: Builder, step: Value, kept: Value) -> Value:
    before = Register(uint64)
    builder.emit(Op.CALL_ADDRESS, Constant(RAW, hooks().count_rounds), THREAD, step, kept, results=(before,))
    return before


def _ways_out(function: Function, may_sync: Test, may_access: Test) -> set[Block]:
    """The blocks from which a lane may go on to access memory while others go to a barrier or a warp sync."""
    syncs = _blocks_with(function, may_sync)
    if not syncs:
        return set()
    # Three kinds of region are tried: the blocks that lead to one barrier in this round, those that lead to
    # it in any round, and a loop that holds a barrier. A lane skips if it leaves a region that another
    # successor stays in.
    in_loops = dict.fromkeys(function.blocks, 0)
    for number, body in enumerate(body for body in loops(function).values() if not syncs.isdisjoint(body)):
        for block in body:
            in_loops[block] |= 1 << number
    skipping: set[Block] = set()
    for regions in (
        _leading_to(function, syncs, back_edges(function)),
        _leading_to(function, syncs, ()),
        in_loops,
    ):
        for block in function.blocks:
            onward = functools.reduce(operator.or_, map(regions.__getitem__, block.successors), 0)
            skipping.update(each for each in block.successors if regions[block] & onward & ~regions[each])
    return skipping & reachable(_blocks_with(function, may_access), predecessors(function))


def _leading_to(function: Function, goals: set[Block], unused: Container[Edge]) -> dict[Block, int]:
    """For each block, a bit for each goal that it can reach without the `unused` edges."""
    found = dict.fromkeys(function.blocks, 0) | {goal: 1 << number for number, goal in enumerate(goals)}
    is_changed = True
    while is_changed:
        is_changed = False
        for block in reversed(function.blocks):
            for each in block.successors:
                if found[each] & ~found[block] and (block, each) not in unused:
                    found[block], is_changed = found[block] | found[each], True
    return found


def with_ways_out(program: Program) -> Program:
    """Have the lanes of a wave in lockstep pause where they skip a barrier or a warp sync."""
    may_sync = _or_call(program, lambda each: _is_aligned(each) or each.op is Op.SYNC_LANE)
    may_access = _or_call(program, lambda each: each.op.effect is Effect.MEMORY)

    def rule_for(function: Function, _entry: Builder) -> Rule:
        starts = (
            block in ways[function] and not index
            for block in function.blocks
            for index in range(len(block.instructions))
        )

        def rule(builder: Builder, instruction: Instruction) -> None:
            if next(starts):
                builder.emit(Op.SUSPEND, attribute=SuspendKind.WAY_OUT)
            builder.append(instruction)

        return rule

    def may_lead_to_access(each: Instruction) -> bool:
        return may_access(each) or each.op is Op.RETURN

    ways = {
        function: _ways_out(
            function, may_sync, may_access if function is program.kernel else may_lead_to_access
        )
        for function in program.functions
    }
    return rewrite(program, rule_for) if any(ways.values()) else program
