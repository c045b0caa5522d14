"""Lower what AMD has no instruction for: print, fail, exit from a helper, the size of shared memory.

A wave can only end as a whole, so a thread's exit is returned through the helpers as one more result. A trap
would stop the launch, but HIP may then end the process. So a thread that fails logs why and exits, and any
thread that could be waiting for it checks the log each time that it polls.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpusync.ir.attributes import Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.flow import loops
from gpusync.ir.ops import ALL_LANES, ATOMIC_READS, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.types import Pointer, Space, Type, bool_, uint32, uint64
from gpusync.targets.amdgpu.log import Writer

LAUNCH_PARAMETERS: tuple[Type, ...] = (Pointer(Space.GLOBAL), uint32, uint32)
"""The log, the number of this kernel's first message, and the bytes of dynamic shared memory."""

NEED_LAUNCH_PARAMETERS = (Op.PRINT, Op.FAIL, Op.DYNAMIC_SHARED_BYTES)


def rewrite_threads(program: Program) -> tuple[Program, list[Instruction]]:
    """The new program, and each PRINT and FAIL in the order of their numbers."""
    ops = {instruction.op for instruction in program.instructions()}
    added = () if ops.isdisjoint(NEED_LAUNCH_PARAMETERS) else LAUNCH_PARAMETERS
    if not added and not program.helpers:
        return program, []
    messages: list[Instruction] = []
    waits = set(_waits(program)) if Op.FAIL in ops else set()

    def rule_for(function: Function, builder: Builder) -> Rule:
        thread = _Thread(builder, function is not program.kernel, [Register(type_) for type_ in added])
        # The rule is given copies of the branches, so it matches them to the originals by their order.
        failing = iter(
            [_failing_arm(block) for block in function.blocks if block.instructions[-1].op is Op.BRANCH]
        )

        def rule(builder: Builder, instruction: Instruction) -> None:
            if instruction in waits:
                thread.exit_if(thread.log.is_stopping())
            elif instruction.op is Op.BRANCH and (arm := next(failing)) is not None and waits:
                thread.stop_before_branching(instruction.operands[0], arm)
            thread.emit(instruction, messages)

        return rule

    return rewrite(program, rule_for), messages


def _waits(program: Program) -> Iterator[Instruction]:
    """The atomic reads that may be repeated until another thread writes."""
    used = {operand for instruction in program.instructions() for operand in instruction.operands}
    repeated: list[Block] = [block for body in loops(program.kernel).values() for block in body]
    repeated += [block for helper in program.helpers for block in helper.blocks]
    for block in repeated:
        for instruction in block.instructions:
            if instruction.op in ATOMIC_READS and not used.isdisjoint(instruction.results):
                yield instruction


def _failing_arm(block: Block) -> bool | None:
    """The condition on which the branch that ends a block goes straight to a FAIL."""
    for condition, target in zip((True, False), block.successors, strict=True):
        if target.instructions[-1].op is Op.FAIL:
            return condition
    return None


class _Thread:
    """Writes the copy of one function."""

    def __init__(self, builder: Builder, is_helper: bool, launch: list[Register]) -> None:
        self._builder = builder
        self._is_helper = is_helper
        self._launch = launch
        self._results = builder.function.results
        builder.function.parameters += launch
        if is_helper:
            builder.function.results += (bool_,)

    @property
    def log(self) -> Writer:
        return Writer(self._builder, self._launch[0])

    def emit(self, instruction: Instruction, messages: list[Instruction]) -> None:
        builder = self._builder
        match instruction.op:
            case Op.PRINT:
                self.log.print(self._number(instruction, messages), instruction.operands)
            case Op.FAIL:
                self.log.fail(self._number(instruction, messages), instruction)
                self._exit()
            case Op.EXIT:
                self._exit()
            case Op.DYNAMIC_SHARED_BYTES:
                builder.move(instruction.results[0], self._launch[2])
            case Op.RETURN if self._is_helper:
                builder.emit(Op.RETURN, *instruction.operands, Constant(bool_, False))
            case Op.CALL:
                exited = Register(bool_)
                results, operands = (*instruction.results, exited), (*instruction.operands, *self._launch)
                builder.append(replace(instruction, results=results, operands=operands))
                self.exit_if(exited)
            case _:
                builder.append(instruction)

    def exit_if(self, condition: Value) -> None:
        with self._builder.when(condition):
            self._exit()

    def stop_before_branching(self, condition: Value, failing: bool) -> None:
        """Tell the other lanes to stop, just before a branch to a FAIL.

        A lane that leaves a loop runs no further until the others have left it, and they may be waiting for
        it.
        """
        builder = self._builder
        with builder.when(builder.compare(Comparison.EQ, condition, Constant(bool_, failing))):
            self.log.stop()
        # This emits no instruction, but keeps LLVM from merging the two branches.
        builder.emit(Op.SYNC_LANE, Constant(uint64, ALL_LANES))

    def _exit(self) -> None:
        unused = [Constant(type_, 0) for type_ in self._results]
        self._builder.emit(Op.RETURN, *([*unused, Constant(bool_, True)] if self._is_helper else []))

    def _number(self, message: Instruction, messages: list[Instruction]) -> Value:
        messages.append(message)
        return self._builder.convert(self._builder.binary(Op.ADD, self._launch[1], len(messages) - 1), uint64)
