"""Add an instruction to the IR where a new statement in the source would run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import cast

from gpusync.ir.attributes import Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.source import Span
from gpusync.ir.types import uint32

Origins = frozenset[Span | None]
"""The spans in the statement at which a thread may have run its last landmark, with None for outside it."""
_OUTSIDE: Origins = frozenset([None])
_ENDS = (Op.RETURN, Op.EXIT)
_ACTING = (Effect.MEMORY, Effect.CONVERGENT)


def is_landmark(instruction: Instruction) -> bool:
    """Whether the instruction shows which source line a thread has reached.

    Memory accesses, collectives and branches do. Arithmetic does not, since optimisers move it freely.
    """
    if instruction.op.effect not in _ACTING and len(instruction.targets) < 2:
        return False
    at = instruction.span.user
    inserted = at.end_line and not at.end_column
    return not inserted and not at.library and at.line > 0


def frame_within(instruction: Instruction, lines: Span) -> Span | None:
    """The innermost frame of the instruction's call stack that is on these lines, if any is."""
    return next(_frames_on(instruction.span, lines), None)


def _frames_on(span: Span, lines: Span) -> Iterator[Span]:
    return (at for at in span.stack() if at.file == lines.file and lines.line <= at.line <= lines.end_line)


def _is_at_start(instruction: Instruction, lines: Span) -> bool:
    """Whether the instruction is at the span's line and column, with no end, as only PTX positions are."""
    return bool(lines.column) and instruction.span[:4] == (*lines[:3], 0)


def starts_with_test(program: Program, lines: Span) -> bool:
    """Whether the statement has branches at its first column, and their conditions read no memory."""
    blocks = (block.instructions for function in program.functions for block in function.blocks)
    tests = [steps for steps in blocks if is_landmark(steps[-1]) and _is_at_start(steps[-1], lines)]
    return bool(tests) and not any(
        is_landmark(step) and frame_within(step, lines) for steps in tests for step in steps[:-1]
    )


def insert(
    program: Program, lines: Span, write: Callable[[Builder], None], entering: bool, is_barrier: bool
) -> Program:
    """Run a new statement each time that a thread enters these lines, or each time that one leaves them.

    In an unrolled loop, no landmark may separate one iteration's copy of the statement from the next. So if
    the span has a column, each branch at that column counts as leaving the statement and entering it again.
    So does going from one inlined call of the statement's function to the next.
    """
    barriers: dict[Span, Function] = {}

    def emit(builder: Builder) -> None:
        """A barrier goes in a helper, so that threads in different copies of the statement share it."""
        if not is_barrier:
            write(builder)
            return
        if builder.span not in barriers:
            name = f"barrier_{len(program.helpers) + len(barriers)}"
            body = Builder(barriers.setdefault(builder.span, Function(name, span=builder.span)))
            body.span = builder.span
            write(body)
            body.emit(Op.RETURN)
        builder.emit(Op.CALL, callee=barriers[builder.span])

    def rule_for(function: Function, entry: Builder) -> Rule:
        if _is_one_instruction(function):
            return Builder.append
        arrivals, last_call = iter(_arrivals(function, lines)), Register(uint32)
        numbers: dict[Span | None, int] = {}

        def call_of(frame: Span | None) -> Constant:
            """A number for the inlined call that holds a frame on the lines, and 0 for outside them."""
            if frame is None:
                return Constant(uint32, 0)
            *_, outermost = _frames_on(frame, lines)  # An inner one is in a lambda that the statement passes.
            return Constant(uint32, numbers.setdefault(outermost.caller, len(numbers) + 1))

        def rule(builder: Builder, instruction: Instruction) -> None:
            if arrival := next(arrivals):
                origins, frame = arrival
                restarts = bool(frame and instruction.targets) and _is_at_start(instruction, lines)
                staying = set() if entering else {call_of(None)}
                staying |= set() if restarts else {call_of(frame)}
                crossing = {origin for origin in origins if call_of(origin) not in staying}
                if crossing and (frame or not entering):
                    left = min(filter(None, crossing), key=repr, default=None)
                    builder.span = lines._replace(caller=cast(Span, frame if entering else left).caller)
                    with contextlib.ExitStack() as guard:
                        for call in sorted(staying & set(map(call_of, origins)), key=repr):
                            guard.enter_context(builder.when(builder.compare(Comparison.NE, last_call, call)))
                        emit(builder)
                if origins != {frame}:
                    builder.move(last_call, call_of(frame))
            builder.append(instruction)

        return rule

    edited = rewrite(program, rule_for)
    return Program(edited.kernel, [*edited.helpers, *barriers.values()])


def _is_one_instruction(function: Function) -> bool:
    """Whether the function is one of the PTX front end's routines, all at its caller's position."""
    return not function.span.end_line and all(step.span == function.span for step in function.instructions())


def _arrivals(function: Function, lines: Span) -> list[tuple[Origins, Span | None] | None]:
    """For each instruction in order, the origins of the threads that arrive, and its frame on the lines.

    Those at which no thread can enter or leave the lines have None.
    """
    frames = {each: frame_within(each, lines) for each in function.instructions() if is_landmark(each)}
    at_entry: dict[Block, Origins] = dict.fromkeys(function.blocks, frozenset())
    at_entry[function.blocks[0]] = _OUTSIDE
    pending = [function.blocks[0]]
    while pending:
        block = pending.pop()
        last = next((each for each in reversed(block.instructions) if each in frames), None)
        leaving = frozenset([frames[last]]) if last else at_entry[block]
        for successor in block.successors:
            if not leaving <= at_entry[successor]:
                at_entry[successor] |= leaving
                pending.append(successor)

    arrivals: list[tuple[Origins, Span | None] | None] = []
    for block in function.blocks:
        origins = at_entry[block]
        for each in block.instructions:
            if each in frames or each.op in _ENDS:
                frame = frames.get(each)
                arrivals.append((origins, frame) if frame or origins != _OUTSIDE else None)
                origins = frozenset([frame]) if frame else _OUTSIDE
            else:
                arrivals.append(None)
    return arrivals
