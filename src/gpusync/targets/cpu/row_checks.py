"""Check a whole row of threads' indices at once, so that LLVM can vectorise the loop over them.

A bounds check is an exit from that loop, and LLVM vectorises no loop that has one. But if an index is
`thread_id() + c` and is below its bound in the row's last thread, it is below it in all. The kernel gets a
second body without such comparisons, and a test that chooses it. The test is the same for the whole row, so
LLVM moves it out of the loop.
"""

from __future__ import annotations

from dataclasses import replace

from gpusync.ir.attributes import Axis, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.flow import back_edges, fixed_registers
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.types import bool_, int64, uint32, uint64

MOST_INSTRUCTIONS = 1000
VECTORISABLE = (Op.LOAD, Op.STORE)
UNSAFE_EARLY = (Op.DIV, Op.REM, Op.SHL, Op.SHR, Op.LANE_ID, Op.ADDRESS_OF)
"""Pure operations that the row's test leaves out: they vary along a row, or may be undefined there."""
TRUE_BELOW = {Comparison.LT: True, Comparison.LE: True, Comparison.GT: False, Comparison.GE: False}
"""What a comparison gives when its left side is the smaller."""


def with_row_checks(program: Program) -> Program | None:
    """The kernel with its second body, or None if it has a loop, a call, or no such comparison."""
    kernel = program.kernel
    ops = [instruction.op for instruction in kernel.instructions()]
    is_plain = all(op.effect in (Effect.PURE, Effect.TERMINATOR) or op in VECTORISABLE for op in ops)
    if not is_plain or len(ops) > MOST_INSTRUCTIONS or back_edges(kernel):
        return None
    row = _Row(kernel)
    if not row.checks:
        return None
    builder = Builder(Function(kernel.name, kernel.parameters, span=kernel.span))
    unchecked = {block: Block() for block in kernel.blocks}
    builder.branch(row.is_within_bounds(builder), unchecked[kernel.blocks[0]], kernel.blocks[0])
    for block, copy in unchecked.items():
        builder.start(copy)
        for each in block.instructions:
            if each in row.checks:
                builder.move(each.results[0], Constant(bool_, row.checks[each][2]))
            else:
                builder.append(replace(each, targets=tuple(unchecked[target] for target in each.targets)))
    builder.function.blocks += kernel.blocks
    return Program(builder.function, program.helpers)


class _Row:
    """What is known of a kernel's registers along a row of threads that differ only in x."""

    def __init__(self, kernel: Function) -> None:
        self.checks: dict[Instruction, tuple[Value, Value, bool]] = {}
        """For each comparison of an index with a bound: those two, and its result if the index is lower."""
        self._definitions: list[Instruction] = []
        assigned = {result for each in kernel.instructions() for result in each.results}
        fixed = fixed_registers(kernel)
        # How much each register grows from one thread to the next, where that is 0 or 1.
        self._slopes = {register: 0 for register in kernel.parameters if register not in assigned}
        for each in kernel.instructions():
            if each.op.effect is not Effect.PURE or each.op in UNSAFE_EARLY:
                continue
            (result,), slopes = each.results, [self._slope_of(operand) for operand in each.operands]
            slope = _slope(each, slopes)
            if slope is not None and result in fixed:
                self._slopes[result] = slope
                self._definitions.append(each)
            elif each.op is Op.COMPARE and each.attribute in TRUE_BELOW and slopes in ([1, 0], [0, 1]):
                self._note_check(each, index_first=slopes == [1, 0])

    def _slope_of(self, value: Value) -> int | None:
        return self._slopes.get(value) if isinstance(value, Register) else 0

    def _note_check(self, comparison: Instruction, index_first: bool) -> None:
        index, bound = comparison.operands if index_first else comparison.operands[::-1]
        if isinstance(bound, Register):  # A constant is more likely an edge, as in `i > 0`, than a bound.
            self.checks[comparison] = (
                index,
                bound,
                TRUE_BELOW[comparison.attribute_as(Comparison)] == index_first,
            )

    def is_within_bounds(self, builder: Builder) -> Value:
        """Whether every index is below its bound in the last thread, and has not wrapped on the way."""
        last = builder.binary(Op.SUB, builder.value(Op.NUM_THREADS, uint32, attribute=Axis.X), 1)
        at_last: dict[Value, Value] = {}
        for each in self._definitions:
            (result,) = each.results
            if each.op is Op.THREAD_ID and each.attribute is Axis.X:
                at_last[result] = last
            else:
                operands = (at_last.get(operand, operand) for operand in each.operands)
                at_last[result] = builder.value(each.op, result.type, *operands, attribute=each.attribute)
        holds: Value = Constant(bool_, True)
        for index, bound, _ in self.checks.values():
            highest = at_last[index]
            is_below = builder.compare(Comparison.LT, highest, at_last.get(bound, bound))
            is_unwrapped = builder.compare(Comparison.GE, highest, builder.convert(last, highest.type))
            holds = builder.select(holds, builder.binary(Op.AND, is_below, is_unwrapped), 0)
        return holds


def _slope(instruction: Instruction, slopes: list[int | None]) -> int | None:
    op, type_ = instruction.op, instruction.results[0].type
    if op is Op.THREAD_ID:
        return int(instruction.attribute is Axis.X)
    if all(slope == 0 for slope in slopes):
        return 0
    if op is Op.MOVE or (op in (Op.CONVERT, Op.BITCAST) and type_ in (int64, uint64)):
        return slopes[0]
    is_shifted = slopes == [1, 0] or (slopes == [0, 1] and op is Op.ADD)
    return 1 if op in (Op.ADD, Op.SUB) and type_ in (int64, uint64) and is_shifted else None
