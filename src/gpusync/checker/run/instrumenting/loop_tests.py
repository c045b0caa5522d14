"""Have each thread record how far each loop is from its end, for run/passes/long_loops.py to read.

The record is the difference between the two sides of the loop's exit test, above a byte that names the loop.
It is kept out of the thread's registers, so that the state of an endless loop still repeats.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpusync.checker.engine.state.world import LOOP_DEPTHS, Thread
from gpusync.ir.attributes import Comparison, LoopKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import loops, reachable
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Function, Instruction, Program, Value
from gpusync.ir.types import Scalar, bool_, int64
from gpusync.targets.cpu.records import THREAD, Record

NAME_BITS = 8
MAY_WAIT = 1
"""The bit of a loop's name that says that it has other exits, as a wait that counts its tries has."""
_Sources = defaultdict[Instruction, list[Instruction]]
"""For each pure instruction of a loop, those of the loop that may have made its operands."""


class LoopTest(NamedTuple):
    depth: int
    name: int


def loop_tests(program: Program) -> dict[Instruction, LoopTest]:
    """For each of the outer loops, the comparison that is most likely to count its rounds."""
    found: dict[Instruction, LoopTest] = {}
    bodies = {function: list(loops(function).values()) for function in program.functions}
    for function, outside in _depths_of_calls(program, bodies).items():
        for body in bodies[function]:
            depth = outside + sum(body < other for other in bodies[function])
            if depth < LOOP_DEPTHS and (test := _test_of(function, body)):
                number = 1 + len(found) % ((1 << NAME_BITS - 1) - 1)
                found[test[0]] = LoopTest(depth, number << 1 | MAY_WAIT * test[1])
    return found


def note_distance(builder: Builder, comparison: Instruction, test: LoopTest) -> None:
    left, right = (builder.convert(side, int64) for side in comparison.operands)
    distance = builder.binary(Op.SHL, builder.binary(Op.SUB, left, right), NAME_BITS)
    Record(builder, Thread, THREAD).set("distances", builder.binary(Op.OR, distance, test.name), test.depth)


def _depths_of_calls(program: Program, bodies: dict[Function, list[set[Block]]]) -> dict[Function, int]:
    """For each function, give the most loops that its callers may be in, up to LOOP_DEPTHS."""
    depths, pending = dict.fromkeys(program.functions, 0), list(program.functions)
    while pending and len(depths) > 1:
        caller = pending.pop()
        for block in caller.blocks:
            for callee in (each.callee for each in block.instructions if each.callee):
                depth = min(depths[caller] + sum(block in body for body in bodies[caller]), LOOP_DEPTHS)
                if depth > depths[callee]:
                    depths[callee] = depth
                    pending.append(callee)
    return depths


def _test_of(function: Function, body: set[Block]) -> tuple[Instruction, bool] | None:
    """Give the comparison that most likely counts the loop's rounds, and whether the loop has other exits."""
    blocks = [block for block in function.blocks if block in body]
    exits = [
        block.instructions[-1]
        for block in blocks
        if any(each not in body and each.instructions[-1].op is not Op.FAIL for each in block.successors)
    ]
    if any(each.attribute is LoopKind.BOUNDED for each in exits):
        return None
    writers: defaultdict[Value, list[Instruction]] = defaultdict(list)
    for block in blocks:
        for instruction in block.instructions:
            for result in instruction.results:
                writers[result].append(instruction)
    sources: _Sources = defaultdict(list)
    for each in (each for block in blocks for each in block.instructions):
        if each.op.effect in (Effect.PURE, Effect.TERMINATOR):
            sources[each] = [writer for operand in each.operands for writer in writers.get(operand, ())]
    deciders = list(dict.fromkeys(each for branch in exits for each in _deciders(branch, sources)))

    def promise(comparison: Instruction) -> tuple[bool, bool]:
        steps = (each for each in reachable([comparison], sources) if each.op in (Op.ADD, Op.SUB, Op.OFFSET))
        has_counter = any(step in reachable(sources[step], sources) for step in steps)
        return has_counter, comparison.attribute not in (Comparison.EQ, Comparison.NE)

    comparisons = list(filter(_compares_integers, deciders))
    if len(deciders) == 1:
        return (comparisons[0], False) if comparisons else None
    return (max(comparisons, key=promise), True) if comparisons else None


def _deciders(branch: Instruction, sources: _Sources) -> Iterator[Instruction]:
    """Give the comparisons and other values that logical operations combine into a branch's condition."""
    seen, pending = {branch}, [branch]
    while pending:
        for each in sources[pending.pop()]:
            if each not in seen:
                seen.add(each)
                if sources[each] and all(operand.type is bool_ for operand in each.operands):
                    pending.append(each)
                else:
                    yield each


def _compares_integers(instruction: Instruction) -> bool:
    type_ = instruction.operands[0].type if instruction.op is Op.COMPARE else None
    return isinstance(type_, Scalar) and type_.is_integer
