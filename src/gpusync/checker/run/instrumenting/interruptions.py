"""Give every loop and recursion a point at which the engine can take over, so that none runs for ever."""

from __future__ import annotations

from gpusync.checker.run.instrumenting.divergence import with_rounds, with_ways_out
from gpusync.checker.run.instrumenting.try_counters import with_stoppable_counts
from gpusync.ir.attributes import SuspendKind
from gpusync.ir.fuel import unbounded_edges, with_pauses
from gpusync.ir.lockstep import rounds_with
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Instruction, Program

STRONG = (Op.ATOMIC_LOAD, Op.ATOMIC_STORE, Op.ATOMIC_UPDATE, Op.ATOMIC_CAS, Op.FENCE, Op.MEMORY_FENCE)


def is_event(instruction: Instruction) -> bool:
    """Whether a thread returns to the engine before this instruction, so that another may go first."""
    return instruction.op in STRONG or instruction.op.effect is Effect.CONVERGENT


def with_interruptions(program: Program, lockstep: bool) -> Program:
    """A copy in which each loop has one back edge, from a block that holds a SUSPEND.

    In lockstep, the lanes of a wave wait for each other in every round of a loop that holds an event.
    """
    program = with_stoppable_counts(program)
    program = with_rounds(with_ways_out(program) if lockstep else program)
    edges = (edge for function in program.functions for edge in unbounded_edges(function))
    kinds = dict.fromkeys(edges, SuspendKind.OUT_OF_FUEL)
    if lockstep:
        kinds |= dict.fromkeys(rounds_with(program, is_event), SuspendKind.EVERY_ROUND)
    return with_pauses(program, kinds)
