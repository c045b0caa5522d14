"""Make the lanes of a wave exchange plain data as they do on the hardware.

The checker runs each lane alone from one synchronizing instruction to the next. A wave in lockstep instead
finishes each access in all its lanes before it starts another, and code that lacks `__syncwarp()` relies on
that. Such code is reported as a race, but a whole program should go on with the values that it expects.
"""

from __future__ import annotations

import functools
import itertools

from gpusync.ir.builder import Builder
from gpusync.ir.flow import Test, reachable
from gpusync.ir.ops import ATOMIC_READS, ATOMIC_WRITES, Op
from gpusync.ir.origins import LOADED, pointer_origins
from gpusync.ir.program import Function, Instruction, Program
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import Pointer, Space, uint64


@functools.lru_cache(maxsize=64)
def with_lockstep_exchanges(program: Program, only_shared: bool = False) -> Program:
    """A copy in which a wave reconverges before each access that may depend on another lane's last one.

    With `only_shared`, global memory is left out. A program that needs no change is returned as it is.
    """
    may_exchange = _may_be_shared(program) if only_shared else _is_not_local
    dependent = {each for function in program.functions for each in _dependent(function, may_exchange)}

    def rule(builder: Builder, instruction: Instruction) -> None:
        if instruction in dependent:
            builder.value(Op.ACTIVE_LANES, uint64)  # The checker reconverges lanes only to give a mask.
        builder.append(instruction)

    return rewrite(program, lambda function, builder: rule) if dependent else program


def _is_not_local(access: Instruction) -> bool:
    return access.operands[0].type != Pointer(Space.LOCAL)


def _may_be_shared(program: Program) -> Test:
    if not (variables := program.variables(Space.SHARED)):
        return lambda access: False
    origins, shared = pointer_origins(program, Space.SHARED), {LOADED, *variables}
    return lambda access: not shared.isdisjoint(origins[access.operands[0]])


def _dependent(function: Function, may_exchange: Test) -> set[Instruction]:
    """The plain accesses after a write, and the plain stores after a read, with no barrier between."""
    onward: dict[Instruction, list[Instruction]] = {}
    for block in function.blocks:
        onward |= {earlier: [later] for earlier, later in itertools.pairwise(block.instructions)}
        onward[block.instructions[-1]] = [successor.instructions[0] for successor in block.successors]

    def having(*ops: Op) -> set[Instruction]:
        return {each for each in onward if each.op in ops}

    def accesses(*ops: Op) -> set[Instruction]:
        return set(filter(may_exchange, having(*ops)))

    # A warp operation may be in a branch, and the lanes that skip it do not wait there.
    barriers = having(Op.BARRIER, Op.BARE_BARRIER)

    def following(starts: set[Instruction]) -> set[Instruction]:
        return reachable((later for each in starts for later in onward[each]), onward, barriers)

    # A callee may have written, and so may the caller of a function that has parameters.
    entry = {function.blocks[0].instructions[0]} if function.parameters else set()
    after_write = entry | following(accesses(Op.STORE, *ATOMIC_WRITES) | having(Op.CALL) | entry)
    after_read = following(accesses(Op.LOAD, *ATOMIC_READS))
    return accesses(Op.LOAD, Op.STORE) & after_write | accesses(Op.STORE) & after_read
