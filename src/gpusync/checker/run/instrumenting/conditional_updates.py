"""Recognise the conditional updates from which a compiler has removed the branch.

nvcc turns `if (c) v += k` into `v += c ? k : 0`, and `if (n < 0) v++` into `v += unsigned(n) >> 31`. When the
condition is false, such an update only copies `v`, and so does not use an unset `v`. Adding a zero that was
loaded from memory must not count as a copy, or an input of zeros would hide a real use. So each register that
may hold a constant chosen by a condition gets a flag, which says whether it holds one now.
"""

from __future__ import annotations

from collections.abc import Iterator

from gpusync.ir.attributes import Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Instruction, Program, Register, Value
from gpusync.ir.types import Scalar, bool_

_IDENTITIES = {Op.ADD: 0, Op.SUB: 0, Op.XOR: 0, Op.MUL: 1}
_ARITHMETIC = (*_IDENTITIES, Op.MOVE, Op.BITCAST, Op.CONVERT, Op.NEG, Op.SHL, Op.SHR, Op.AND, Op.OR)
"""Applied to chosen constants, these give a chosen constant. Compilers merge several updates in this way."""
_DATA, _CHOSEN = Constant(bool_, False), Constant(bool_, True)


class ConditionalUpdates:
    def __init__(self, program: Program) -> None:
        self._flags: dict[Value, Register] = {}
        parameters = {parameter for helper in program.helpers for parameter in helper.parameters}
        for each in program.instructions():
            if self._may_choose(each) and each.results[0] not in parameters:
                self._flags.setdefault(each.results[0], Register(bool_))

    def _may_choose(self, instruction: Instruction) -> bool:
        op, operands = instruction.op, instruction.operands
        if op is not Op.SELECT and op not in _ARITHMETIC:
            return False
        type_ = instruction.results[0].type
        if not isinstance(type_, Scalar) or not type_.is_integer:
            return False
        are_chosen = [self._flag(operand) is not _DATA for operand in operands]
        if op is Op.SELECT:
            return any(are_chosen[1:])
        return _tests_one_bit(instruction) or (all(are_chosen) and any(map(self._flags.get, operands)))

    def _flag(self, value: Value) -> Value:
        return _CHOSEN if isinstance(value, Constant) else self._flags.get(value, _DATA)

    def assign(self, builder: Builder, instruction: Instruction) -> None:
        """Set the flags of an instruction's results. This goes before the instruction."""
        for result in filter(self._flags.__contains__, instruction.results):
            flags = [self._flag(operand) for operand in instruction.operands]
            if instruction.op is Op.SELECT:
                flag = builder.select(instruction.operands[0], flags[1], flags[2])
            elif instruction.op not in _ARITHMETIC:
                flag = _DATA
            else:
                flag = _CHOSEN if _tests_one_bit(instruction) else builder.binary(Op.AND, flags[0], flags[-1])
            builder.move(self._flags[result], flag)

    def copies(self, builder: Builder, instruction: Instruction) -> Iterator[tuple[Value, Value, Value]]:
        """Each operand that the update may only copy, the other operand, and whether it is copied now."""
        if instruction.op in _IDENTITIES:
            orders = [instruction.operands] + [instruction.operands[::-1]] * (instruction.op is not Op.SUB)
            for kept, other in orders:
                if other in self._flags:
                    is_identity = builder.compare(Comparison.EQ, other, _IDENTITIES[instruction.op])
                    yield kept, other, builder.binary(Op.AND, self._flags[other], is_identity)


def _tests_one_bit(instruction: Instruction) -> bool:
    op, operands = instruction.op, instruction.operands
    if op is Op.CONVERT:
        return operands[0].type is bool_
    if op not in (Op.AND, Op.SHR) or not isinstance(operands[1], Constant):
        return False
    number = int(operands[1].value)
    return number.bit_count() == 1 if op is Op.AND else number == 8 * operands[0].type.size - 1
