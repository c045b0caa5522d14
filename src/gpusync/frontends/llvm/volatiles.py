"""Order a plain store after its wave's volatile accesses, if the stored value comes from one of them.

A compiler may move a plain access past a volatile one, but not a store before the load of what it stores. So
a wave may scan shared memory through a volatile pointer, and then put the results there through a plain one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gpusync.ir.attributes import AccessKind
from gpusync.ir.flow import reachable
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Function, Instruction, Value, Variable
from gpusync.ir.types import Order, Pointer, Space

_SHARED = Pointer(Space.SHARED)


def order_dependent_stores(function: Function) -> None:
    """Sync the wave after each volatile load whose value a later plain store to the same array needs."""
    if not any(map(_is_volatile, function.instructions())):
        return
    arrays = _arrays(function)
    for block in function.blocks:
        instructions, needed = block.instructions, set()
        for position, store in _dependent_stores(instructions):
            loaded, stored = (arrays.get(each.operands[0]) for each in (instructions[position], store))
            if not (loaded and stored) or loaded & stored:
                needed.add(position)
        for position in sorted(needed, reverse=True):
            sync = Instruction(Op.SYNC_WAVE, span=instructions[position].span, order=Order.ACQ_REL)
            instructions.insert(position + 1, sync)


def _is_volatile(access: Instruction) -> bool:
    return (
        access.attribute is AccessKind.VOLATILE
        and access.operands[0].type == _SHARED
        and not access.is_one_space
    )


def _arrays(function: Function) -> dict[Value, set[Variable | None]]:
    """The shared variables that each register's value may come from. None stands for the dynamic ones."""
    users: dict[Value, list[Value]] = defaultdict(list)
    addresses: dict[Variable | None, list[Value]] = defaultdict(list)
    for each in function.instructions():
        if each.variable and each.variable.space is Space.SHARED:
            addresses[None if each.variable.size is None else each.variable] += each.results
        for operand in each.operands if each.op.effect is Effect.PURE else ():
            users[operand] += each.results
    arrays: dict[Value, set[Variable | None]] = defaultdict(set)
    for variable, starts in addresses.items():
        for register in reachable(starts, users):
            arrays[register].add(variable)
    return arrays


def _dependent_stores(instructions: list[Instruction]) -> Iterator[tuple[int, Instruction]]:
    """Each plain store to shared memory that depends on volatile loads, with the position of the last."""
    latest: dict[Value, int] = {}
    """For each register, the position of the last volatile load that its value comes from."""
    for position, each in enumerate(instructions):
        source = max((latest.get(operand, -1) for operand in each.operands), default=-1) if latest else -1
        if each.op is Op.STORE and each.operands[0].type == _SHARED and source >= 0:
            yield source, each
        elif _is_volatile(each):
            latest.update(dict.fromkeys(each.results, position))
        elif latest:
            latest.update(dict.fromkeys(each.results, source if each.op.effect is Effect.PURE else -1))
