"""Make a warp's lanes take turns in a grid-stride loop, so that they walk through memory in order.

A lane that ran such a loop to its end would touch a new cache line in every iteration. So after each
iteration it waits at the next collective, or at the kernel's end. The warp then goes round again if any lane
has more to do.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from gpusync.ir.attributes import Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.flow import Edge, back_edges, predecessors, reachable
from gpusync.ir.ops import ALL_LANES, Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import uint32, uint64


def interleave_strides(program: Program) -> Program | None:
    """The program with its lanes taking turns in each grid-stride loop, or None if it has no such loop."""
    strides = _derived(program.kernel, Op.NUM_THREADS) - _derived(program.kernel, Op.THREAD_ID, Op.BLOCK_ID)
    if not _stride_loops(program.kernel, strides):
        return None
    copy = rewrite(program, lambda *_: _isolate_collective)
    kernel = copy.kernel
    end = _merge_ends(kernel)
    onward = {block: () if _is_collective(block) else block.successors for block in kernel.blocks}
    loops_before: dict[Block, list[Edge]] = defaultdict(list)
    for tail, head in _stride_loops(kernel, strides):
        reached = reachable([head], onward)
        stops = [block for block in reached if _is_collective(block)] or reached & {end}
        if len(stops) == 1:
            loops_before[next(iter(stops))].append((tail, head))
    for stop, loops in loops_before.items():
        _take_turns(kernel, stop, loops)
    return copy if loops_before else None


def _derived(function: Function, *sources: Op) -> set[Value]:
    """The registers that arithmetic makes from the results of those operations."""
    uses: dict[Value, list[Value]] = defaultdict(list)
    for each in function.instructions():
        for operand in each.operands if each.op.effect is Effect.PURE else ():
            uses[operand] += each.results
    return reachable((each.results[0] for each in function.instructions() if each.op in sources), uses)


def _stride_loops(function: Function, strides: set[Value]) -> list[Edge]:
    """The back edges of loops that step by a multiple of the block's size, and hold no collective."""
    before, order = predecessors(function), {block: place for place, block in enumerate(function.blocks)}
    found = []
    for tail, head in sorted(back_edges(function), key=lambda edge: (order[edge[0]], order[edge[1]])):
        body = [each for block in reachable([tail], before, stops=[head]) for each in block.instructions]
        steps = any(each.op in (Op.ADD, Op.OFFSET) and not strides.isdisjoint(each.operands) for each in body)
        if steps and not any(each.op.effect is Effect.CONVERGENT for each in body):
            found.append((tail, head))
    return found


def _isolate_collective(builder: Builder, instruction: Instruction) -> None:
    """Start a block at each collective."""
    if instruction.op.effect is Effect.CONVERGENT:
        block = Block()
        builder.jump(block)
        builder.start(block)
    builder.append(instruction)


def _is_collective(block: Block) -> bool:
    return block.instructions[0].op.effect is Effect.CONVERGENT


def _merge_ends(kernel: Function) -> Block:
    """Make every exit of the kernel jump to one RETURN, and give that block."""
    end = Block([Instruction(Op.RETURN)])
    for block in kernel.blocks:
        if block.instructions[-1].op in (Op.RETURN, Op.EXIT):
            block.instructions[-1] = Instruction(Op.JUMP, targets=(end,))
    kernel.blocks.append(end)
    return end


def _take_turns(kernel: Function, stop: Block, loops: list[Edge]) -> None:
    """Make the lanes wait at `stop` after each iteration, and go round while any has more to do."""
    rest, choice = Block(stop.instructions), Block()
    pending = Register(uint32)  # The number, from 1, of the loop in which this lane has more to do.
    builder = Builder(kernel, choice)
    resumes = [Block() for _ in loops]
    numbers = [Constant(uint32, number) for number in range(1, len(loops) + 1)]
    builder.emit(Op.SWITCH, pending, *numbers, targets=(*resumes, stop))
    for (tail, head), resume, number in zip(loops, resumes, numbers, strict=True):
        builder.start(resume)
        builder.move(pending, Constant(uint32, 0))
        builder.jump(head)
        pause, branch = builder.start(Block()), tail.instructions[-1]
        builder.move(pending, number)
        builder.jump(stop)
        targets = tuple(pause if target is head else target for target in branch.targets)
        tail.instructions[-1] = replace(branch, targets=targets)
    builder.start(rest)
    builder.block, stop.instructions = stop, []
    unfinished = builder.value(
        Op.BALLOT, uint64, Constant(uint64, ALL_LANES), builder.compare(Comparison.NE, pending, 0)
    )
    builder.branch(builder.compare(Comparison.NE, unfinished, 0), choice, rest)
