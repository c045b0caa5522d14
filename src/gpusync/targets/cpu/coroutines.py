"""Turn functions that suspend into state machines.

Such a function gets two more parameters. FRAME holds the point to resume at and the registers that must
survive a pause; they are stored where they are assigned and loaded where they are used, so the code grows
linearly with the number of pauses. LOCALS holds its local variables. A callee's part of each follows its
caller's, and a call that may suspend is itself a pause, which is resumed by making the call again.

A function that may suspend or exit gets a new first result, which says whether it did.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from gpusync.ir.attributes import Invariance, Storage
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph, Liveness, assigned_once
from gpusync.ir.layout import RAW
from gpusync.ir.ops import Op
from gpusync.ir.program import (
    Block,
    Constant,
    Function,
    Instruction,
    Program,
    Register,
    Value,
    Variable,
    align,
)
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.types import Space, bool_, uint32
from gpusync.targets.cpu.abi import FRAME_ALIGNMENT
from gpusync.targets.cpu.records import CONTEXT

FRAME = Register(RAW)
LOCALS = Register(RAW)

# A value that is cheap to compute again is not saved across a pause. These are the operations' costs, and the
# limit stands for the cost of storing the value and loading it again.
REPEAT_COST = {
    **dict.fromkeys([Op.MOVE, Op.CONVERT, Op.BITCAST, Op.OFFSET, Op.ADDRESS_OF], 1),
    **dict.fromkeys([Op.LOAD, Op.ADD, Op.SUB, Op.AND, Op.SHL, Op.SHR, Op.COMPARE], 2),
}
REPEAT_LIMIT = 14


class Resumable(NamedTuple):
    program: Program
    """If it `suspends`, its kernel takes FRAME and LOCALS last."""
    suspends: bool
    frame_bytes: int
    local_bytes: int


def make_resumable(program: Program, max_depth: int, gather_locals: bool = False) -> Resumable:
    """`max_depth` bounds the calls of recursive functions that are under way at once.

    With `gather_locals`, a function with local variables gets a frame even if it never suspends.
    """
    calls = CallGraph(program)
    suspending = calls.reaching(lambda each: each.op is Op.SUSPEND or (gather_locals and _is_local(each)))
    stopping = calls.reaching(lambda each: each.op is Op.EXIT) | suspending | {program.kernel}
    alignment = max([1, *(variable.alignment for variable in program.variables(Space.LOCAL))])
    frames = {function: _Frame(function, suspending, alignment) for function in suspending}

    def rule_for(function: Function, builder: Builder) -> Rule:
        if function not in stopping:
            return Builder.append
        if function in suspending:
            return _StateMachine(function, builder, stopping, frames).lower
        return _Unwinder(function, builder, stopping).lower

    def deepest(sizes: dict[Function, int]) -> int:
        repeated = [sizes[function] for function in calls.recursive() & suspending]
        return sum(sizes.values()) + max_depth * max(repeated, default=0)

    return Resumable(
        rewrite(program, rule_for),
        program.kernel in suspending,
        deepest({function: frame.size for function, frame in frames.items()}),
        deepest({function: frame.local_size for function, frame in frames.items()}),
    )


def _is_local(instruction: Instruction) -> bool:
    return instruction.variable is not None and instruction.attribute is not Storage.STACK


class _Frame:
    """Where one function keeps what must survive its pauses."""

    def __init__(self, function: Function, suspending: set[Function], alignment: int) -> None:
        live = Liveness(function, lambda each: each.op is Op.SUSPEND or each.callee in suspending)
        self.at_entry = set(live.before(function.blocks[0]))
        self.definitions = _repeatable(function, assigned_once(function) - self.at_entry)
        needed = [register for register in live.across_pauses if register not in CONTEXT]
        self.repeated = {register for register in needed if register in self.definitions}
        self.offsets, end = _slots([r for r in needed if r not in self.repeated], live.lifetimes())
        self.size = align(end, FRAME_ALIGNMENT)

        self.local_offsets: dict[Variable, int] = {}
        end = 0
        for instruction in function.instructions():
            variable = instruction.variable
            if variable and _is_local(instruction) and variable not in self.local_offsets:
                self.local_offsets[variable] = align(end, variable.alignment)
                end = self.local_offsets[variable] + (variable.size or 0)
        self.local_size = align(end, alignment)


def _slots(
    saved: list[Register], lifetimes: dict[Register, tuple[int, int]]
) -> tuple[dict[Register, int], int]:
    """Give each register an offset after the resume point, and give their end.

    Registers whose lifetimes do not overlap share a slot, so that more threads' frames fit in the cache.
    """
    offsets, end = {}, uint32.size
    slots: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    """For each size, a heap of the last run in which each slot is taken, and its offset."""
    for register in sorted(saved, key=lambda register: (register.type.size, lifetimes[register])):
        size, (first, last) = register.type.size, lifetimes[register]
        if slots[size] and slots[size][0][0] < first:
            _, offsets[register] = heapq.heappop(slots[size])
        else:
            offsets[register] = align(end, size)
            end = offsets[register] + size
        heapq.heappush(slots[size], (last, offsets[register]))
    return offsets, end


def _repeatable(function: Function, fixed: set[Register]) -> dict[Register, Instruction]:
    """Those of the `fixed` registers that are cheap to compute again from CONTEXT, with their definitions."""
    costs: dict[Register, int] = dict.fromkeys(CONTEXT, 0)
    definitions = {}
    for instruction in function.instructions():
        cost = REPEAT_COST.get(instruction.op)
        if cost is None or (instruction.op is Op.LOAD and not isinstance(instruction.attribute, Invariance)):
            continue
        (result,) = instruction.results
        for operand in instruction.operands:
            if isinstance(operand, Register):
                cost += costs.get(operand, REPEAT_LIMIT)
        if cost <= REPEAT_LIMIT and result in fixed:
            costs[result], definitions[result] = cost, instruction
    return definitions


class _Unwinder:
    """Rewrites a function that may stop, so that it tells its caller."""

    def __init__(self, function: Function, builder: Builder, stopping: set[Function]) -> None:
        self.builder = builder
        self._stopping = stopping
        self._results = function.results
        builder.function.results = (bool_, *function.results)
        # `lower` sees calls of the callees' copies. The originals come from this iterator, in the same order.
        self._callees = (each.callee for each in function.instructions() if each.op is Op.CALL)

    def lower(self, builder: Builder, instruction: Instruction) -> None:
        if instruction.op is Op.RETURN:
            builder.emit(Op.RETURN, Constant(bool_, False), *instruction.operands)
        elif instruction.op is Op.EXIT:
            self.unwind()
        elif instruction.op is Op.CALL:
            callee = next(self._callees)
            assert callee
            self.call(instruction, callee)
        else:
            builder.append(instruction)

    def call(self, call: Instruction, callee: Function) -> None:
        if callee not in self._stopping:
            self.builder.append(call)
            return
        stopped = Register(bool_)
        self.builder.append(replace(call, results=(stopped, *call.results)))
        with self.builder.when(stopped):
            self.unwind()

    def unwind(self) -> None:
        self.builder.emit(Op.RETURN, Constant(bool_, True), *(Constant(type_, 0) for type_ in self._results))


class _StateMachine(_Unwinder):
    """Rewrites a function that may suspend."""

    def __init__(
        self, function: Function, builder: Builder, stopping: set[Function], frames: dict[Function, _Frame]
    ) -> None:
        super().__init__(function, builder, stopping)
        self._frames = frames
        self._frame = frame = frames[function]
        self._held: dict[Register, Register] = {}
        """For each saved or recomputed register, the temporary that holds its value in the current block."""
        self._held_in = builder.block
        builder.function.parameters += [FRAME, LOCALS]
        start = Block()
        builder.emit(Op.SWITCH, builder.load(uint32, FRAME), targets=(start,))
        self._dispatch = builder.block.instructions[-1]
        builder.start(start)
        for register, offset in frame.offsets.items():
            if register in frame.at_entry:
                builder.store(FRAME, register, offset)

    def lower(self, builder: Builder, instruction: Instruction) -> None:
        frame = self._frame
        if instruction.op is Op.SUSPEND:
            resume = self._resume_point()
            self.unwind()
            builder.start(resume)
            return
        if instruction.results and instruction.results[0] in frame.repeated:
            return
        operands = tuple(map(self._read, instruction.operands))
        results = tuple(Register(r.type) if r in frame.offsets else r for r in instruction.results)
        if operands == instruction.operands and results == instruction.results:
            self._emit(instruction)
            return
        self._emit(replace(instruction, operands=operands, results=results))
        for register, stand_in in zip(instruction.results, results, strict=True):
            if register is not stand_in:
                builder.store(FRAME, stand_in, frame.offsets[register])
                self._stand_ins()[register] = stand_in

    def _emit(self, instruction: Instruction) -> None:
        if instruction.variable in self._frame.local_offsets:
            offset = self._frame.local_offsets[instruction.variable]
            self.builder.emit(Op.CONVERT, self.builder.offset(LOCALS, offset), results=instruction.results)
        else:
            super().lower(self.builder, instruction)

    def _stand_ins(self) -> dict[Register, Register]:
        if self._held_in is not self.builder.block:
            self._held, self._held_in = {}, self.builder.block
        return self._held

    def _read(self, value: Value) -> Value:
        if not isinstance(value, Register):
            return value
        if value in self._frame.repeated:
            return self._repeat(value)
        if value not in self._frame.offsets:
            return value
        held = self._stand_ins()
        if value not in held:
            held[value] = self.builder.load(value.type, FRAME, self._frame.offsets[value])
        return held[value]

    def _repeat(self, value: Value) -> Value:
        if not isinstance(value, Register) or value in CONTEXT:
            return value
        held = self._stand_ins()
        if value not in held:
            definition = self._frame.definitions[value]
            operands = tuple(map(self._repeat, definition.operands))
            held[value] = Register(value.type)
            self._emit(replace(definition, operands=operands, results=(held[value],)))
        return held[value]

    def _resume_point(self) -> Block:
        """A new block, at which the next call of this function will start."""
        block, dispatch = Block(), self._dispatch
        state = Constant(uint32, len(dispatch.targets))
        dispatch.operands += (state,)
        dispatch.targets = (*dispatch.targets[:-1], block, dispatch.targets[-1])
        self.builder.store(FRAME, state)
        return block

    def call(self, call: Instruction, callee: Function) -> None:
        if callee not in self._frames:
            super().call(call, callee)
            return
        builder, frame = self.builder, self._frame
        # When the call is resumed, these registers hold zero, and the callee uses the values that it saved.
        arguments = [Register(operand.type) for operand in call.operands[len(CONTEXT) :]]
        for argument, operand in zip(arguments, call.operands[len(CONTEXT) :], strict=True):
            builder.move(argument, operand)
        builder.store(FRAME, Constant(uint32, 0), frame.size)
        resume = self._resume_point()
        builder.jump(resume)
        builder.start(resume)
        areas = builder.offset(FRAME, frame.size), builder.offset(LOCALS, frame.local_size)
        super().call(replace(call, operands=(*CONTEXT, *arguments, *areas)), callee)
