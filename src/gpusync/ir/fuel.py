"""Put a pause in every loop and recursion, so that each thread returns to its scheduler at times.

A pause is a SUSPEND. The CPU target and the checker choose its kind for each back edge, and each lowers it
in its own way. Most kinds count down the thread's fuel, and stop the thread only when the fuel runs out.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from gpusync.ir.attributes import LoopKind, SuspendKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph, Edge, back_edges
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Function, Instruction, Program
from gpusync.ir.rewrite import rewrite


def unbounded_edges(function: Function) -> set[Edge]:
    """The back edges that need a pause: all but those of loops that are known to end."""
    edges = back_edges(function)
    return {(tail, head) for tail, head in edges if tail.instructions[-1].attribute is not LoopKind.BOUNDED}


def with_pauses(program: Program, kinds: Mapping[Edge, SuspendKind]) -> Program:
    """A copy of `program` with a pause on each edge of `kinds`, and at the start of each recursive function.

    The edges that go to one block with one kind of pause share a latch: a new block at the function's end.
    """
    copy = rewrite(program, lambda _function, _builder: Builder.append)
    recursive = CallGraph(program).recursive()
    for original, function in zip(program.functions, copy.functions, strict=True):
        _add_latches(original, function, kinds)
        if original in recursive:
            pause = Instruction(Op.SUSPEND, span=function.span, attribute=SuspendKind.OUT_OF_FUEL)
            function.blocks[0].instructions.insert(0, pause)
    return copy


def _add_latches(original: Function, copy: Function, kinds: Mapping[Edge, SuspendKind]) -> None:
    latches: dict[tuple[Block, SuspendKind], Block] = {}
    # `rewrite` has put a new entry block before the copies of the original's blocks.
    for tail, block in zip(original.blocks, copy.blocks[1:], strict=True):
        branch = block.instructions[-1]
        targets = list(branch.targets)
        for position, head in enumerate(tail.successors):
            if kind := kinds.get((tail, head)):
                if (head, kind) not in latches:
                    pause = Instruction(Op.SUSPEND, span=branch.span, attribute=kind)
                    jump = Instruction(Op.JUMP, span=branch.span, targets=(targets[position],))
                    latches[head, kind] = Block([pause, jump])
                targets[position] = latches[head, kind]
        if tuple(targets) != branch.targets:
            block.instructions[-1] = replace(branch, targets=tuple(targets))
    copy.blocks += latches.values()
