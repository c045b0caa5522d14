"""Keep the lanes of a wave in step on the CPU, wherever a kernel for AMD could tell if they were not.

Each ACTIVE_LANES gets its position in `ir/lockstep.py`'s order. The scheduler answers only the lanes at the
lowest position, once no lane of the wave can run.
"""

from __future__ import annotations

from dataclasses import replace

from gpusync.ir.attributes import Alignment, Comparison, SuspendKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph
from gpusync.ir.fuel import with_pauses
from gpusync.ir.lockstep import positions, rounds_with
from gpusync.ir.ops import Op
from gpusync.ir.program import Function, Instruction, Program, Register
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.types import uint32, uint64
from gpusync.targets.cpu.loops import Loops

_CALLED_AT = Register(uint32)
"""A helper's parameter: the position of its call, which is added to its own positions. 0 in the kernel."""


def _meets(instruction: Instruction) -> bool:
    op, attribute = instruction.op, instruction.attribute
    is_waves_fence = op is Op.FENCE and attribute is Alignment.BY_WAVE
    return op in (Op.ACTIVE_LANES, Op.SYNC_WAVE) or is_waves_fence or attribute is SuspendKind.EVERY_ROUND


def _shuffle_or_zero(builder: Builder, shuffle: Instruction) -> None:
    """As on the hardware, a lane that takes no part gives zero."""
    (result,), (mask, _, lane) = shuffle.results, shuffle.operands
    bit = builder.binary(Op.AND, builder.binary(Op.SHR, mask, builder.convert(lane, uint64)), 1)
    read = builder.value(Op.SHUFFLE, result.type, *shuffle.operands)
    builder.move(result, builder.select(builder.compare(Comparison.NE, bit, 0), read, 0))


def in_lockstep(program: Program) -> Program:
    """A copy whose waves stay in step, or the program itself if its lanes never meet as a wave."""
    if not any(map(_meets, program.instructions())):
        return program
    # A lane that polls must wait in each round too, or it would hold up the earlier lane that it waits for.
    edges = rounds_with(program, _meets) | Loops(program).polling
    program = with_pauses(program, dict.fromkeys(edges, SuspendKind.EVERY_ROUND))
    places, meeting = positions(program, reverse=False), CallGraph(program).reaching(_meets)

    def rule_for(function: Function, entry: Builder) -> Rule:
        if function in meeting and function is not program.kernel:
            entry.function.parameters.append(_CALLED_AT)
        originals = function.instructions()

        def rule(builder: Builder, instruction: Instruction) -> None:
            original = next(originals)
            is_call = original.op is Op.CALL and original.callee in meeting
            if original.op is Op.SHUFFLE:
                _shuffle_or_zero(builder, instruction)
                return
            if not is_call and not _meets(original):
                builder.append(instruction)
                return
            position = builder.binary(Op.ADD, _CALLED_AT, places.get(original, 0))
            if is_call:
                builder.append(replace(instruction, operands=(*instruction.operands, position)))
                return
            builder.emit(Op.ACTIVE_LANES, position, results=instruction.results or (Register(uint64),))
            if instruction.op is Op.FENCE:
                builder.append(replace(instruction, attribute=None))

        return rule

    return rewrite(program, rule_for)
