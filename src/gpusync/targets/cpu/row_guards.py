"""Test a whole row of threads' addresses at once, so that LLVM can vectorise a guarded kernel.

If an address grows by the same stride from each thread to the next, and one array holds the first thread's
access and the last's, it holds them all. As in `row_checks.py`, the kernel gets a second body that lacks
those guards, and a test that chooses it.
"""

from __future__ import annotations

from dataclasses import replace

from gpusync.ir.attributes import Axis, Invariance
from gpusync.ir.builder import Builder
from gpusync.ir.flow import back_edges, fixed_registers
from gpusync.ir.guards import Guards, size_of
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Effect, Op
from gpusync.ir.origins import pointer_origins
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Value
from gpusync.ir.types import SIGNED, Pointer, Space, bool_, int64, uint32, uint64
from gpusync.targets.cpu.row_checks import MOST_INSTRUCTIONS, VECTORISABLE

LONGEST_STRIDE = 1 << 16
_UNIFORM = (Op.PARAMETERS, Op.BLOCK_ID, Op.NUM_THREADS, Op.NUM_BLOCKS)
_COPIES = (Op.MOVE, Op.CONVERT, Op.BITCAST)
_ARITHMETIC = (*_COPIES, Op.OFFSET, Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX)
"""These are defined for any operands, so the test may compute them where the kernel would not."""


def with_row_guards(program: Program, guards: Guards) -> Program | None:
    """The guarded kernel with its second body, or None unless it is free of loops and has such accesses."""
    program = guards.with_invariant_parameters(program)
    kernel, ops = program.kernel, [each.op for each in program.instructions()]
    is_plain = all(
        op.effect in (Effect.PURE, Effect.TERMINATOR) or op in (*VECTORISABLE, Op.CALL) for op in ops
    )
    is_called = any(each.callee is kernel for each in program.instructions())
    if not is_plain or is_called or len(ops) > MOST_INSTRUCTIONS or back_edges(kernel):
        return None
    row = _Row(kernel)
    accesses = [each for each in kernel.instructions() if row.is_regular(each)]
    if not accesses:
        return None

    code = Code(Function(kernel.name, kernel.parameters, span=kernel.span), {})
    thread = code.compute(Op.THREAD_ID, uint32, attribute=Axis.X).to(int64)
    last = code.compute(Op.NUM_THREADS, uint32, attribute=Axis.X) - 1
    at_first, at_last = row.values_in(code, last.like(0)), row.values_in(code, last)
    is_safe, origins = code.constant(bool_, True), pointer_origins(program)
    for widened in row.widened:
        growth = _number(code, at_last[widened]) - _number(code, at_first[widened])
        is_safe &= growth.eq(last.to(int64) * row.strides[widened])
    pointers: dict[Instruction, Value] = {}
    for access in accesses:
        pointer, size = access.operands[0], size_of(access)
        stride, first = row.strides[pointer], code.address(at_first[pointer])
        lowest = first if stride >= 0 else code.address(at_last[pointer])
        extent, writes = last.to(uint64) * abs(stride) + size, access.op is Op.STORE
        is_held = guards.memory.holds(lowest, extent, writes, origins.get(pointer))
        is_safe &= is_held & (first & size - 1).eq(0)
        # LLVM sees that these are consecutive only if they are offsets from one pointer.
        pointers[access] = code.offset(at_first[pointer], (thread * stride).value)

    unguarded = {block: Block() for block in kernel.blocks}
    code.branch(is_safe.value, unguarded[kernel.blocks[0]], kernel.blocks[0])
    proved = {each for block in kernel.blocks for each in _copy(code, block, unguarded, pointers)}
    code.function.blocks += kernel.blocks
    return guards.applied_to(Program(code.function, program.helpers), proved)


def _copy(
    builder: Builder, block: Block, copies: dict[Block, Block], pointers: dict[Instruction, Value]
) -> list[Instruction]:
    """Write a block of the second body, and give the accesses that have got new pointers."""
    builder.start(copies[block])
    proved = []
    for each in block.instructions:
        copy = replace(each, targets=tuple(copies[target] for target in each.targets))
        if each in pointers:
            copy.operands = pointers[each], *each.operands[1:]
            proved.append(copy)
        builder.append(copy)
    return proved


def _number(code: Code, value: Value) -> Num:
    return Num(code, code.convert(value, int64))


class _Row:
    """The registers that grow evenly along a row of threads that differ only in x, if nothing wraps."""

    def __init__(self, kernel: Function) -> None:
        self.strides: dict[Value, int] = {}
        self.widened: list[Value] = []
        """The results of widening. Arithmetic that wraps keeps its stride, so only these can break one."""
        self._definitions: list[Instruction] = []
        fixed = fixed_registers(kernel)
        for each in kernel.instructions():
            if len(each.results) != 1 or (result := each.results[0]) not in fixed:
                continue
            stride = self._stride(each)
            if stride is not None and abs(stride) <= LONGEST_STRIDE:
                self.strides[result] = stride
                self._definitions.append(each)
                if stride and each.op is Op.CONVERT and result.type.size > each.operands[0].type.size:
                    self.widened.append(result)

    def _stride(self, instruction: Instruction) -> int | None:
        op, operands = instruction.op, instruction.operands
        if op is Op.THREAD_ID:
            return int(instruction.attribute is Axis.X)
        if op in _UNIFORM or (instruction.variable and instruction.variable.space is Space.GLOBAL):
            return 0
        if not all(map(_is_integral, (*instruction.results, *operands))):
            return None
        if not all(isinstance(each, Constant) or each in self.strides for each in operands):
            return None
        strides = [self.strides.get(each, 0) for each in operands]
        factor = _constant(operands[-1]) if operands else None
        if op in (Op.SHL, Op.SHR) and factor is not None and 0 <= factor < 8 * operands[0].type.size:
            return strides[0] << factor if op is Op.SHL or not strides[0] else None
        if not any(strides):
            return 0 if op in _ARITHMETIC or instruction.attribute is Invariance.BLOCK else None
        if op in (*_COPIES, Op.OFFSET, Op.ADD):
            return sum(strides)
        if op is Op.MUL and factor is not None:
            return strides[0] * factor
        return strides[0] - strides[1] if op is Op.SUB else None

    def is_regular(self, instruction: Instruction) -> bool:
        """Whether an access may be to global memory, and is aligned either in all threads or in none."""
        if instruction.op not in VECTORISABLE or instruction.attribute is Invariance.BLOCK:
            return False
        pointer = instruction.operands[0]
        is_global = pointer.type in (Pointer(Space.GLOBAL), Pointer(Space.GENERIC))
        return is_global and pointer in self.strides and self.strides[pointer] % size_of(instruction) == 0

    def values_in(self, code: Code, thread: Num) -> dict[Value, Value]:
        """Compute the registers as the thread with this x would."""
        values: dict[Value, Value] = {}
        for each in self._definitions:
            (result,), operands = each.results, (values.get(operand, operand) for operand in each.operands)
            if each.op is Op.THREAD_ID and each.attribute is Axis.X:
                values[result] = thread.value
            else:
                fields = {"attribute": each.attribute, "variable": each.variable}
                values[result] = code.value(each.op, result.type, *operands, **fields)
        return values


def _is_integral(value: Value) -> bool:
    return isinstance(value.type, Pointer) or value.type.is_integer


def _constant(value: Value) -> int | None:
    return SIGNED[8 * value.type.size].wrap(int(value.value)) if isinstance(value, Constant) else None
