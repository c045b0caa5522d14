"""Freeze a watchdog's count of tries while its thread polls in vain, so that the hang can be proved.

The count keeps the thread's state from repeating, and its limit may be billions of polls away. It decides
only when the thread fails, so freezing it hides no way out of the wait.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from gpusync.checker.run.hooks import hooks
from gpusync.ir.attributes import FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import loops, reachable
from gpusync.ir.layout import RAW
from gpusync.ir.ops import ATOMIC_READS, Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Value
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import bool_, uint32
from gpusync.targets.cpu.records import THREAD


def with_stoppable_counts(program: Program) -> Program:
    increments = {each for function in program.functions for each in _increments(function)}
    if not increments:
        return program

    def rule(builder: Builder, instruction: Instruction) -> None:
        if instruction in increments:
            in_vain = builder.value(Op.CALL_ADDRESS, uint32, Constant(RAW, hooks().waits_in_vain), THREAD)
            count, step = instruction.operands
            step = builder.select(builder.convert(in_vain, bool_), Constant(step.type, 0), step)
            instruction = replace(instruction, operands=(count, step))
        builder.append(instruction)

    return rewrite(program, lambda _function, _builder: rule)


def _is_watchdog(instruction: Instruction) -> bool:
    return instruction.attribute in (FailureKind.ASSERT, FailureKind.TRAP)


def _increments(function: Function) -> list[Instruction]:
    ends = {block: block.instructions[-1] for block in function.blocks}
    if not any(map(_is_watchdog, ends.values())):
        return []
    after = {block: block.successors for block in function.blocks}

    def must_fail(start: Block) -> bool:
        last = [ends[block] for block in reachable([start], after) if not after[block]]
        return bool(last) and all(map(_is_watchdog, last))

    found = []
    for body in loops(function).values():
        code = [instruction for block in body for instruction in block.instructions]
        if any(each.op in (*ATOMIC_READS, Op.CALL) for each in code):
            branches = (block for block in body if ends[block].op is Op.BRANCH)
            tests = {ends[block] for block in branches if any(map(must_fail, set(after[block]) - body))}
            found += _counts_for(tests, code) if tests else []
    return found


def _counts_for(tests: set[Instruction], code: list[Instruction]) -> list[Instruction]:
    """The loop's counters: the additions that feed themselves, and decide only these tests and sleeps."""
    readers: defaultdict[Value, list[Instruction]] = defaultdict(list)
    for instruction in code:
        for operand in instruction.operands:
            readers[operand].append(instruction)
    feeds = {each: [reader for result in each.results for reader in readers[result]] for each in code}
    found = []
    for each in code:
        if each.op in (Op.ADD, Op.SUB) and isinstance(each.operands[1], Constant):
            fed = reachable(feeds[each], feeds)
            effects = {user for user in fed if user.op.effect is not Effect.PURE and user.op is not Op.SLEEP}
            if each in fed and effects and effects <= tests:
                found.append(each)
    return found
