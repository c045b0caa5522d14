"""Let a plain store follow its wave's volatile accesses, where its value comes from one of them.

A compiler may move a plain access past a volatile one, but not a store before the load of what it stores. So
a wave may scan shared memory through a volatile pointer, and then put the results there through a plain one.
"""

from __future__ import annotations

from gpusync.ir.attributes import AccessKind
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Function, Instruction, Value
from gpusync.ir.types import Order, Pointer, Space

_SHARED = Pointer(Space.SHARED)


def order_dependent_stores(function: Function) -> None:
    """Sync the wave after each volatile load of shared memory whose value a later plain store there needs."""
    for block in function.blocks:
        instructions = block.instructions
        for position in sorted(_needed_loads(instructions), reverse=True):
            sync = Instruction(Op.SYNC_WAVE, span=instructions[position].span, order=Order.ACQ_REL)
            instructions.insert(position + 1, sync)


def _needed_loads(instructions: list[Instruction]) -> set[int]:
    latest: dict[Value, int] = {}
    """For each register, the position of the last volatile load that its value comes from."""
    needed = set()
    for position, each in enumerate(instructions):
        source = max((latest.get(operand, -1) for operand in each.operands), default=-1) if latest else -1
        if each.op is Op.STORE and each.operands[0].type == _SHARED:
            needed.add(source)
        elif (
            each.attribute is AccessKind.VOLATILE
            and each.operands[0].type == _SHARED
            and not each.is_one_space
        ):
            latest.update(dict.fromkeys(each.results, position))
        elif latest:
            latest.update(dict.fromkeys(each.results, source if each.op.effect is Effect.PURE else -1))
    return needed - {-1}
