"""Cut a kernel at each collective, and write each lane operation as plain code around its cut.

A collective is a barrier or a lane operation. The lanes will run one after another from each cut to the next.
So before a cut each lane folds its value into TOTAL or writes it to its slot of POSTING, and after the cut it
reads the outcome.
"""

from __future__ import annotations

from typing import NamedTuple

from gpusync.ir.attributes import Axis, Comparison, CutKind, FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import Liveness
from gpusync.ir.layout import RAW
from gpusync.ir.ops import ALL_LANES, Op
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
from gpusync.ir.types import Space, int64, uint32, uint64
from gpusync.targets.cpu.abi import JUNK
from gpusync.targets.cpu.lane_values import reduced, relative_lane
from gpusync.targets.cpu.messages import OUTSIDE_MASK
from gpusync.targets.cpu.operations import vector_bytes
from gpusync.targets.cpu.records import this_thread

LANE = Register(int64)
FIRST_THREAD = Register(int64)
"""The index in its block of the warp's lane 0."""
LIVE = Register(uint64)
TOTAL = Register(uint64)
"""The fold of the values of the lanes that have run so far. It starts at zero after each cut."""
POSTING = Register(RAW)
"""A pointer to eight bytes for each lane, where the lanes leave the values of a shuffle."""
LAST_LIVE, LAST_TOTAL, LAST_POSTED = Register(uint64), Register(uint64), Register(RAW)
"""LIVE, TOTAL and POSTING as they were at the last cut."""
WARP_STATE = frozenset([LANE, FIRST_THREAD, LIVE, TOTAL, POSTING, LAST_LIVE, LAST_TOTAL, LAST_POSTED])

COLLECTIVES = frozenset(
    {Op.BARRIER, Op.SYNC_LANE, Op.LANE_MASK, Op.ACTIVE_LANES, Op.BALLOT, Op.LANE_REDUCE}
    | {Op.SHUFFLE, Op.SHUFFLE_RELATIVE, Op.READ_FIRST_LANE}
)


class Cut(NamedTuple):
    program: Program
    masks: list[Value]
    """The masks of the kernel's lane operations. Fusing is right only if each is the same in all lanes."""


def is_cut(block: Block) -> bool:
    last = block.instructions[-1]
    return last.op is Op.JUMP and last.attribute is not None


def cut_at_collectives(program: Program, lanes: int) -> Cut:
    cutter = _Cutter(lanes)

    def rule_for(function: Function, builder: Builder) -> Rule:
        return cutter.enter(function, builder) if function is program.kernel else Builder.append

    return Cut(rewrite(program, rule_for), cutter.masks)


class _Cutter:
    def __init__(self, lanes: int) -> None:
        self.masks: list[Value] = []
        self._lanes = lanes
        self._ids = [Register(uint32) for _ in Axis]
        self._widened: dict[Variable, Variable] = {}

    def enter(self, function: Function, builder: Builder) -> Rule:
        """Assign each register that may be read before it is set, so that no lane sees another's value."""
        self.builder = builder
        assigned = {result for instruction in function.instructions() for result in instruction.results}
        parameters = builder.function.parameters
        for register in Liveness(function).before(function.blocks[0]):
            if register not in function.parameters:
                builder.move(register, Constant(register.type, 0))
            elif register in assigned:
                parameters[parameters.index(register)] = given = Register(register.type)
                builder.move(register, given)
        self._find_ids()
        return self._lower

    def _index(self) -> Value:
        return self.builder.convert(self.builder.binary(Op.ADD, FIRST_THREAD, LANE), uint32)

    def _find_ids(self) -> None:
        builder, (x, y, z) = self.builder, self._ids
        width, height = (builder.value(Op.NUM_THREADS, uint32, attribute=axis) for axis in (Axis.X, Axis.Y))
        for register, value in zip(self._ids, (self._index(), *[Constant(uint32, 0)] * 2), strict=True):
            builder.move(register, value)
        with builder.when(builder.compare(Comparison.GE, x, width)):
            row = builder.binary(Op.DIV, x, width)
            builder.move(x, builder.binary(Op.REM, x, width))
            builder.move(y, builder.binary(Op.REM, row, height))
            builder.move(z, builder.binary(Op.DIV, row, height))

    def _lower(self, builder: Builder, instruction: Instruction) -> None:
        op, variable = instruction.op, instruction.variable
        value: Value | None
        if op in COLLECTIVES:
            value = self._collective(instruction)
        elif op is Op.THREAD_ID:
            value = self._ids[instruction.attribute_as(Axis).value]
        elif op is Op.LANE_ID:
            value = LANE
        elif variable and variable.space is Space.LOCAL:
            value = self._own_part(variable)
        else:
            self._keep(instruction)
            return
        if value and instruction.results:
            builder.move(instruction.results[0], builder.convert(value, instruction.results[0].type))

    def _keep(self, instruction: Instruction) -> None:
        if instruction.op in (Op.FAIL, Op.PRINT, Op.PRINTF, Op.CALL) or vector_bytes(instruction):
            this_thread(self.builder).set("id", self._index())  # So that a report names the lane.
        self.builder.append(instruction)

    def _own_part(self, variable: Variable) -> Value:
        size = align(variable.size or 0, variable.alignment)
        whole = Variable(variable.name, Space.LOCAL, size * self._lanes, variable.alignment)
        start = self.builder.address_of(self._widened.setdefault(variable, whole))
        return self.builder.offset(start, self.builder.binary(Op.MUL, LANE, size))

    def _cut(self, kind: CutKind = CutKind.WARP) -> None:
        after = Block()
        self.builder.emit(Op.JUMP, targets=(after,), attribute=kind)
        self.builder.start(after)

    def _collective(self, instruction: Instruction) -> Value | None:
        builder, op, operands = self.builder, instruction.op, instruction.operands
        lane = builder.convert(LANE, uint64)
        if op is Op.BARRIER:
            self._cut(CutKind.BLOCK)
            return None
        if op is Op.READ_FIRST_LANE:
            is_first = builder.compare(Comparison.EQ, lane, builder.value(Op.TRAILING_ZEROS, uint64, LIVE))
            return self._fold(Op.OR, builder.select(is_first, builder.convert(operands[0], uint64), 0))
        if op not in (Op.LANE_MASK, Op.ACTIVE_LANES):
            self._check_mask(operands[0], lane)
        if op is Op.BALLOT:
            return self._fold(Op.OR, builder.binary(Op.SHL, builder.convert(operands[1], uint64), lane))
        if op is Op.LANE_REDUCE:
            return reduced(builder, instruction, self._fold)
        if op is Op.SHUFFLE:
            return self._shuffle(*operands[1:])
        if op is Op.SHUFFLE_RELATIVE:
            return self._shuffle(
                operands[1], relative_lane(builder, instruction, builder.convert(LANE, uint32))
            )
        self._cut()
        return LAST_LIVE

    def _check_mask(self, mask: Value, lane: Value) -> None:
        """Fail if a lane is outside its own mask.

        The mask is later proved to be the same in all lanes. If it holds each of them, it names the whole
        warp.
        """
        if mask == Constant(uint64, ALL_LANES):
            return
        builder = self.builder
        self.masks.append(mask)
        with builder.when(builder.compare(Comparison.EQ, _bit(builder, mask, lane), 0)):
            text = tuple(OUTSIDE_MASK.split("{}"))
            shown = builder.convert(mask, RAW)
            self._keep(
                Instruction(Op.FAIL, (), (lane, shown), builder.span, attribute=FailureKind.VALUE, text=text)
            )

    def _fold(self, op: Op, part: Value) -> Value:
        self.builder.move(TOTAL, self.builder.binary(op, TOTAL, part))
        self._cut()
        return LAST_TOTAL

    def _shuffle(self, value: Value, source: Value) -> Value:
        builder = self.builder
        builder.store(builder.offset(POSTING, builder.binary(Op.MUL, LANE, 8)), value)
        self._cut(CutKind.SHUFFLE)
        lane = builder.binary(Op.AND, builder.convert(source, int64), self._lanes - 1)
        posted = builder.load(value.type, builder.offset(LAST_POSTED, builder.binary(Op.MUL, lane, 8)))
        took_part = builder.compare(Comparison.NE, _bit(builder, LAST_LIVE, builder.convert(lane, uint64)), 0)
        return builder.select(took_part, posted, JUNK)


def _bit(builder: Builder, mask: Value, lane: Value) -> Value:
    return builder.binary(Op.AND, builder.binary(Op.SHR, mask, lane), 1)
