"""Work out from a program's text which arrays each pointer may point into."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from gpusync.ir.flow import assigned_once, reachable
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Function, Program, Value
from gpusync.ir.types import Pointer, Space, uint64

LOADED = "loaded"
"""The origin of all the pointers that were themselves read from memory."""
_INHERITED = {
    **dict.fromkeys([Op.MOVE, Op.CONVERT, Op.BITCAST, Op.OFFSET, Op.SUB], slice(1)),
    **dict.fromkeys([Op.ADD, Op.AND], slice(2)),
    Op.SELECT: slice(1, 3),
}
"""For each operation, the operands whose origins its result inherits."""


def pointer_origins(program: Program, space: Space = Space.GLOBAL) -> dict[Value, list[Hashable]]:
    """The origins of each pointer: a variable in `space`, the offset of a kernel's parameter, or LOADED."""
    starts: dict[Hashable, list[Value]] = defaultdict(list)
    onward: dict[Value, list[Value]] = defaultdict(list)
    for function in program.functions:
        in_parameters = parameter_offsets(function)
        for each in function.instructions():
            if each.variable and each.variable.space is space:
                starts[each.variable] += each.results
            elif each.op is Op.LOAD and each.results[0].type.size == 8:
                starts[in_parameters.get(each.operands[0], LOADED)] += each.results
            elif each.op in _INHERITED:
                for operand in each.operands[_INHERITED[each.op]]:
                    onward[operand] += each.results
            elif each.callee:
                passed = [(each.operands, each.callee.parameters)]
                ends = (end for end in each.callee.instructions() if end.op is Op.RETURN)
                for values, targets in (*passed, *((end.operands, each.results) for end in ends)):
                    for value, target in zip(values, targets, strict=False):
                        onward[value].append(target)
    origins: dict[Value, list[Hashable]] = defaultdict(list)
    for origin, registers in starts.items():
        for pointer in reachable(registers, onward):
            origins[pointer].append(origin)
    return origins


def parameter_offsets(function: Function) -> dict[Value, int]:
    """The registers that only ever point at one offset in the launch's parameters."""
    once = assigned_once(function)
    offsets: dict[Value, int] = {}
    for each in function.instructions():
        if not each.results or each.results[0] not in once or not isinstance(each.results[0].type, Pointer):
            continue
        if each.op is Op.PARAMETERS:
            offsets[each.results[0]] = 0
        elif each.op in (Op.MOVE, Op.CONVERT, Op.OFFSET) and each.operands[0] in offsets:
            distance = each.operands[1] if each.op is Op.OFFSET else Constant(uint64, 0)
            if isinstance(distance, Constant):
                offsets[each.results[0]] = offsets[each.operands[0]] + int(distance.value)
    return offsets
