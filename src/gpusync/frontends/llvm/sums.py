"""Mark the shuffles whose results are only summed, so that the zero from a missing lane changes nothing.

A sum over a whole wave is then right in a block that is smaller than its wave. A maximum need not be.
"""

from __future__ import annotations

from collections import defaultdict

from gpusync.ir.attributes import ShuffleUse
from gpusync.ir.ops import Op
from gpusync.ir.program import Function, Instruction, Value

_COPIES = (Op.MOVE, Op.BITCAST, Op.CONVERT)
_JOINS = (Op.SHL, Op.SHR, Op.AND, Op.OR)
"""With these operations, HIP's headers rebuild a wide value from the words that they have shuffled."""
_SUMS = (Op.ADD, Op.OR, Op.XOR)


def mark_sums(function: Function) -> None:
    shuffles = [each for each in function.instructions() if each.op is Op.SHUFFLE]
    users: dict[Value, list[Instruction]] = defaultdict(list)
    for each in function.instructions() if shuffles else ():
        for operand in each.operands:
            users[operand].append(each)

    def is_summed(shuffle: Instruction) -> bool:
        pending, seen = list(users[shuffle.results[0]]), set()
        while pending:
            user = pending.pop()
            if user.op in _COPIES or (user.op in _JOINS and (user.span.library or user.span == shuffle.span)):
                pending += () if user in seen else users[user.results[0]]
                seen.add(user)
            elif user.op not in _SUMS:
                return False
        return True

    for shuffle in filter(is_summed, shuffles):
        shuffle.attribute = ShuffleUse.SUMMED
