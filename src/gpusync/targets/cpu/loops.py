"""Keep loops from holding a core for ever.

Every back edge and recursive call burns fuel, and checks in with the scheduler when there is none left. A
polling loop, which may be waiting for another thread, also yields: after a few rounds if its atomics keep
reading the same values, and after many rounds otherwise.
"""

from __future__ import annotations

from gpusync.ir.attributes import Comparison, SuspendKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph, Edge, predecessors, reachable
from gpusync.ir.fuel import unbounded_edges, with_pauses
from gpusync.ir.layout import RAW
from gpusync.ir.ops import ATOMIC_READS, Op
from gpusync.ir.program import Constant, Instruction, Program, Register
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import UNSIGNED, Scalar, int32, uint32, uint64
from gpusync.targets.cpu.abi import FULL_TANK, Wait
from gpusync.targets.cpu.records import BLOCK, FUEL, stop, this_launch, this_thread

SIGNS_OF_WAITING = (Op.SLEEP, Op.AWAIT, Op.CLOCK, Op.TIMER, Op.FENCE, Op.MEMORY_FENCE)
BUSY_ROUNDS = 64
SPIN_ROUNDS = 4


class Loops:
    """The loops of one program. `polls` says whether any of them may wait for another thread."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._edges = {function: unbounded_edges(function) for function in program.functions}
        self.polling: set[Edge] = set()
        """The back edges of the loops that may wait for another thread."""
        self._reads: set[Register] = set()
        """The results of atomics that the program uses, if it has a polling loop."""
        if any(self._edges.values()):
            self._find_polling()
        self.polls = bool(self.polling)

    def _find_polling(self) -> None:
        program = self._program
        results = {r for each in program.instructions() if each.op in ATOMIC_READS for r in each.results}
        reads = {
            r for each in program.instructions() for r in each.operands if isinstance(r, Register)
        } & results

        def polls(instruction: Instruction) -> bool:
            if instruction.op in ATOMIC_READS:
                return not reads.isdisjoint(instruction.results)
            return instruction.op in SIGNS_OF_WAITING

        pollers = CallGraph(program).reaching(polls)
        for function in pollers:
            before = predecessors(function)
            polling = {
                block
                for block in function.blocks
                if any(polls(each) or each.callee in pollers for each in block.instructions)
            }
            for tail, head in self._edges[function]:
                if not polling.isdisjoint(reachable([tail], before, stops=[head])):
                    self.polling.add((tail, head))
        if self.polling:
            self._reads = reads

    def with_pauses(self) -> Program:
        """The program with a SUSPEND in each loop and recursion, for `lower_pause`."""
        kinds = {
            edge: SuspendKind.POLLING if edge in self.polling else SuspendKind.OUT_OF_FUEL
            for edges in self._edges.values()
            for edge in edges
        }
        if not kinds and not CallGraph(self._program).recursive():
            return self._program
        program = with_pauses(self._program, kinds)
        return rewrite(program, lambda _function, _builder: self._note_reads) if self._reads else program

    def _note_reads(self, builder: Builder, instruction: Instruction) -> None:
        builder.append(instruction)
        if instruction.op in ATOMIC_READS and not self._reads.isdisjoint(instruction.results):
            for result in instruction.results:
                _remember(builder, result)


def lower_pause(builder: Builder, pause: Instruction) -> None:
    _burn_fuel(builder)
    if pause.attribute is SuspendKind.POLLING:
        _yield_at_times(builder)


def _burn_fuel(builder: Builder) -> None:
    fuel = builder.binary(Op.SUB, builder.load(int32, FUEL), 1)
    builder.store(FUEL, fuel)
    with builder.when(builder.compare(Comparison.LT, fuel, 0)):
        check_in = this_launch(builder).get("check_in", type_=RAW)
        with builder.when(
            builder.compare(Comparison.NE, builder.value(Op.CALL_ADDRESS, uint32, check_in, BLOCK), 0)
        ):
            stop(builder, Wait.FAILED)
        builder.store(FUEL, Constant(int32, FULL_TANK))


def _remember(builder: Builder, value: Register) -> None:
    """Add a value to the hash of what the thread has read in this round."""
    assert isinstance(value.type, Scalar)
    thread = this_thread(builder)
    bits = builder.convert(builder.bitcast(value, UNSIGNED[value.type.bits]), uint64)
    thread.set("seen", builder.binary(Op.ADD, builder.binary(Op.MUL, thread.get("seen"), 33), bits))


def _yield_at_times(builder: Builder) -> None:
    thread = this_thread(builder)
    seen = thread.get("seen")
    same = builder.compare(Comparison.EQ, seen, thread.get("seen_before"))
    thread.set("seen_before", seen)
    thread.set("seen", 0)
    step = builder.select(same, Constant(uint32, BUSY_ROUNDS // SPIN_ROUNDS), 1)
    polls = builder.binary(Op.ADD, thread.get("polls"), step)
    thread.set("polls", polls)
    with builder.when(builder.compare(Comparison.GE, polls, BUSY_ROUNDS)):
        thread.set("polls", 0)
        stop(builder, builder.select(same, Constant(uint32, Wait.SPIN.value), Wait.YIELD.value))
