"""Recognise the shared memory that a compiler manages by itself, and the replicated stores to it."""

from __future__ import annotations

from collections import defaultdict

from gpusync.ir.flow import reachable
from gpusync.ir.ops import Op
from gpusync.ir.origins import parameter_offsets
from gpusync.ir.program import Instruction, Program, Value

SCRATCH = ("global_smem",)
"""Triton's name for that memory."""


def replicated_stores(program: Program) -> set[Instruction]:
    """Give the stores whose address comes from a tensor's layout, and not from loaded data as in a scatter.

    Threads that make such a store to one address hold copies of one element. Copies of a sum may differ in
    their last bits, since each lane fuses its own product into its first addition.
    """
    instructions = list(program.instructions())
    if not any(each.variable and each.variable.name in SCRATCH for each in instructions):
        return set()
    parameters = parameter_offsets(program.kernel)
    users: dict[Value, list[Value]] = defaultdict(list)
    loaded: list[Value] = []
    for each in instructions:
        for operand in each.operands:
            users[operand] += each.results
        if each.op is Op.LOAD and each.operands[0] not in parameters:
            loaded += each.results
    data = reachable(loaded, users)
    stores = (each for each in instructions if each.op is Op.STORE and not each.agent)
    return {each for each in stores if each.operands[0] not in data}
