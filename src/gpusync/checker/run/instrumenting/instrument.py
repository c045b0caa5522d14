"""Rewrite a program so that the engine makes each of its accesses and hears of each of its events.

This happens before any optimisation, since a merged load or a dropped result would change the verdict. Orders
and scopes stay out of the code: the engine reads them from the table of sites.
"""

from __future__ import annotations

from typing import TypeVar

from gpusync.checker.engine.state import world
from gpusync.checker.engine.state.codes import LOCALS_AT, PARAMETERS_AT, SHARED_STRIDE, Stop
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.instrumenting.loop_tests import loop_tests, note_distance
from gpusync.checker.run.sites import accessed_values, is_mbarrier
from gpusync.ir.attributes import (
    AccessKind,
    Alignment,
    Attribute,
    Comparison,
    Invariance,
    Storage,
    SuspendKind,
)
from gpusync.ir.builder import Builder
from gpusync.ir.layout import RAW
from gpusync.ir.ops import Op
from gpusync.ir.origins import parameter_offsets
from gpusync.ir.program import (
    TENSOR_MEMORY,
    Constant,
    Function,
    Instruction,
    Program,
    Register,
    Value,
    Variable,
    align,
)
from gpusync.ir.rewrite import Rule
from gpusync.ir.types import UNSIGNED, Agent, Pointer, Space, Type, bool_, int32, uint32, uint64
from gpusync.targets.cpu.abi import SHARED_ALIGNMENT, Wait
from gpusync.targets.cpu.kernel import CpuTarget
from gpusync.targets.cpu.operations import Lowering
from gpusync.targets.cpu.records import PARAMETERS, THREAD, Record, stop
from gpusync.targets.cpu.variables import MODULE_MEMORY

DYNAMIC_SHARED_ROOM = 256 * 1024
DESCRIPTOR_REACH = 1 << 18
_STORES: dict[Attribute | None, str] = {
    AccessKind.MBARRIER: "set_mbarrier",
    AccessKind.PAIR_ALLOCATED: "store_pair_allocated",
    AccessKind.DISCARD: "discard",
}
"""The hooks for stores that do more than store."""
_DESCRIBED = (Agent.WGMMA, Agent.TENSOR_MMA, Agent.TENSOR_COPY)
RECURSION_ROOM = 32 * 1024
"""The extra stack for the local variables of recursive calls."""
MOST_VECTOR_BYTES = 256
"""A site holds the size of its vector in one byte."""
BRANCH_FACTOR = 0x9E37_79B1
V = TypeVar("V", bound=Value)


class Instrumentation(Lowering):
    """Instrument a program that `with_interruptions` has already rewritten."""

    follows_elements = False
    """Whether `after_load` and `after_store` must hear of each element of a vector."""

    def __init__(self, program: Program, lockstep: bool, parameter_bytes: int) -> None:
        super().__init__(program, MODULE_MEMORY.address_of)
        self.shared_offsets = _spread(program)
        self.gathers_locals = False
        self._lockstep = lockstep
        self._parameter_bytes = parameter_bytes
        self._loop_tests = loop_tests(program)
        self._tracks_branches = not lockstep and any(
            each.op is Op.LANE_MASK for each in program.instructions()
        )
        alignment = max([16, *(variable.alignment for variable in program.variables(Space.LOCAL))])
        self._locals = {function: _stack(function, alignment) for function in program.functions}
        recurses = any(self._locals[function][1] for function in self._recursive)
        self.stack_bytes = sum(size for _, size in self._locals.values()) + RECURSION_ROOM * recurses
        """What a thread's local variables may take."""

    def _enter(self, function: Function, builder: Builder) -> Rule:
        rule = super()._enter(function, builder)
        self._calls = (each for each in function.instructions() if each.op is Op.CALL)
        self._vector = Variable("vector", Space.LOCAL, MOST_VECTOR_BYTES, 8)
        self._in_parameters = parameter_offsets(function)
        if size := self._locals[function][1]:
            self._stack = self._thread.get("stack")
            self._thread.set("stack", builder.binary(Op.ADD, self._stack, size))
            if function is not self.program.kernel:
                self._hook(hooks().forget_locals, None, self._bits(self._stack), Constant(uint64, size))
        return rule

    @property
    def _thread(self) -> Record:
        return Record(self.builder, world.Thread, THREAD)

    def _hook(self, address: int, result: Type | None, *arguments: Value) -> Value:
        results = (Register(result),) if result else ()
        self.builder.emit(Op.CALL_ADDRESS, Constant(RAW, address), THREAD, *arguments, results=results)
        return results[0] if results else THREAD

    def _pause(self, site: Value, wait: int) -> None:
        self._thread.set("site", site)
        stop(self.builder, Constant(uint32, int(wait)))

    def _bits(self, value: Value) -> Value:
        if not isinstance(value.type, Pointer) and value.type is not bool_:
            value = self.builder.bitcast(value, UNSIGNED[value.type.bits])
        return self.builder.convert(value, uint64)

    def _assign(self, result: Register, bits: Value) -> None:
        builder, type_ = self.builder, result.type
        if not isinstance(type_, Pointer) and type_.is_float:
            bits = builder.bitcast(builder.convert(bits, UNSIGNED[type_.bits]), type_)
        builder.move(result, builder.convert(bits, type_))

    def lower_load(self, instruction: Instruction) -> None:
        start = self._in_parameters.get(instruction.operands[0], -1)
        size = sum(result.type.size for result in instruction.results)
        if 0 <= start <= self._parameter_bytes - size and start % size == 0:
            pointer = self.builder.offset(PARAMETERS, start)
            invariance = Invariance.BLOCK if len(instruction.results) == 1 else None
            self.builder.emit(Op.LOAD, pointer, results=instruction.results, attribute=invariance)
            return
        site, address = self.site(instruction), self._bits(instruction.operands[0])
        if self._is_whole_vector(instruction.results):
            buffer = self._buffer()
            self._hook(hooks().load_vector, None, site, address, self._bits(buffer))
            for index, result in enumerate(instruction.results):
                bits = self.builder.load(UNSIGNED[8 * result.type.size], buffer, index * result.type.size)
                self._assign(result, self._bits(bits))
            return
        for offset, result in _elements(instruction.results):
            self._assign(result, self._hook(hooks().load, uint64, site, address, offset))
            self.after_load(site, result)

    def lower_store(self, instruction: Instruction) -> None:
        site, address = self.site(instruction), self._bits(instruction.operands[0])
        if instruction.attribute not in _STORES and self._is_whole_vector(instruction.operands[1:]):
            buffer = self._buffer()
            for index, value in enumerate(instruction.operands[1:]):
                self.builder.store(buffer, value, index * value.type.size)
            self._hook(hooks().store_vector, None, site, address, self._bits(buffer))
            return
        store = getattr(hooks(), _STORES.get(instruction.attribute, "store"))
        for offset, value in _elements(instruction.operands[1:]):
            self._hook(store, None, site, address, offset, self._bits(value))
            self.after_store(site, value)

    def _is_whole_vector(self, values: tuple[Value, ...]) -> bool:
        """Whether the engine is given these elements of an access in one call."""
        return len(values) > 1 and values[0].type.size >= 4 and not self.follows_elements

    def _buffer(self) -> Value:
        """Give the address of the buffer in which a vector is passed to or from the engine."""
        return self.builder.value(
            Op.ADDRESS_OF, Pointer(Space.LOCAL), variable=self._vector, attribute=Storage.STACK
        )

    def after_load(self, site: Value, result: Register) -> None:
        """This and the next two methods let a subclass follow each element of an access."""

    def after_store(self, site: Value, value: Value) -> None:
        pass

    def after_access(self, site: Value, value: Value | None, result: Register | None, old: Value) -> None:
        pass

    def lower_atomic_load(self, instruction: Instruction) -> None:
        """Lower any strong access. The thread pauses once, before all the elements of a vector.

        An asynchronous reduction does not pause.
        """
        site, operands = self.site(instruction), instruction.operands[1:]
        access = hooks().use_mbarrier if is_mbarrier(instruction) else hooks().access
        self._thread.set("accessed", self._bits(instruction.operands[0]))
        if is_mbarrier(instruction) or not instruction.agent:
            self._pause(site, Stop.ACCESS)
        address = self._thread.get("accessed")
        if instruction.op is Op.ATOMIC_CAS and len(instruction.results) == 2:
            self._swap_pair(instruction, site, address)
            return
        expected = self._bits(operands[0]) if instruction.op is Op.ATOMIC_CAS else Constant(uint64, 0)
        values = operands[-1:] if instruction.op is Op.ATOMIC_CAS else operands
        for index, (offset, _) in enumerate(_elements(accessed_values(instruction))):
            operand = self._bits(values[index]) if values else Constant(uint64, 0)
            old = self._hook(access, uint64, site, address, offset, operand, expected)
            result = instruction.results[index] if instruction.results else None
            self.after_access(site, values[index] if values else None, result, old)
            if result:
                self._assign(result, old)

    lower_atomic_store = lower_atomic_update = lower_atomic_cas = lower_atomic_load

    def _swap_pair(self, instruction: Instruction, site: Value, address: Value) -> None:
        """Lower a 128-bit compare-and-swap as two of 64 bits.

        Unless both halves match, each is given an expected value that differs from its word, so both fail.
        """
        builder, expected, new = self.builder, instruction.operands[1:3], instruction.operands[3:]
        offsets = [offset for offset, _ in _elements(new)]
        held = [self._hook(hooks().preview, uint64, site, address, offset) for offset in offsets]
        low, high = (builder.compare(Comparison.EQ, *pair) for pair in zip(held, expected, strict=True))
        both_match = builder.binary(Op.AND, low, high)
        for offset, word, value, result in zip(offsets, held, new, instruction.results, strict=True):
            wanted = builder.select(both_match, word, builder.binary(Op.XOR, word, -1))
            old = self._hook(hooks().access, uint64, site, address, offset, value, wanted)
            self.after_access(site, None, result, old)
            self._assign(result, old)

    def lower_fence(self, instruction: Instruction) -> None:
        site = self.site(instruction)
        if instruction.attribute is Alignment.BY_WAVE:
            self._pause(site, Wait.LANE_MASK)
            self._hook(hooks().fence_wave, None)
        else:
            self._pause(site, Wait.YIELD)
            self._hook(hooks().fence, None, site)

    lower_memory_fence = lower_fence

    def lower_active_lanes(self, instruction: Instruction) -> Value | None:
        """Lanes in lockstep already meet at every event, so this pauses only if the mask is used."""
        return self.lower_lane_mask(instruction) if instruction.results else None

    def lower_sync_wave(self, instruction: Instruction) -> None:
        self._pause(self.site(instruction), Wait.LANE_MASK)
        self._hook(hooks().sync_wave, None)

    def lower_async_begin(self, instruction: Instruction) -> None:
        self._hook(hooks().begin, None, self.site(instruction), self._address_if_any(instruction))

    def lower_async_commit(self, instruction: Instruction) -> None:
        self._hook(hooks().commit, None, self.site(instruction))

    def lower_async_wait(self, instruction: Instruction) -> None:
        self._hook(hooks().wait, None, self.site(instruction), instruction.operands[0])

    def lower_proxy_fence(self, instruction: Instruction) -> None:
        self._hook(hooks().proxy_fence, None, self.site(instruction), self._address_if_any(instruction))

    def lower_register_mark(self, instruction: Instruction) -> Value:
        return self._hook(hooks().mark_register, uint64, self.site(instruction))

    def lower_register_test(self, instruction: Instruction) -> None:
        self._hook(hooks().test_register, None, self.site(instruction), instruction.operands[0])

    def _address_if_any(self, instruction: Instruction) -> Value:
        return self._bits(instruction.operands[0]) if instruction.operands else Constant(uint64, 0)

    def lower_grid_wait(self, instruction: Instruction) -> None:
        self._pause(self.site(instruction), Stop.GRID_WAIT)

    def lower_launch_dependents(self, instruction: Instruction) -> None:
        self._pause(self.site(instruction), Stop.LAUNCH_DEPENDENTS)

    def lower_relative_lanes(self, instruction: Instruction) -> Value:
        return self._hook(hooks().allows_relative_lanes, uint32, self.site(instruction))

    def lower_cancel_cluster(self, instruction: Instruction) -> Value:
        return self._hook(hooks().cancel_cluster, uint64)

    def lower_await(self, instruction: Instruction) -> None:
        self._pause(self.site(instruction), Stop.OUT_OF_FUEL)

    def lower_timer(self, instruction: Instruction) -> Value:
        return self._hook(hooks().read_timer, uint64)

    lower_clock = lower_timer

    def lower_compare(self, instruction: Instruction) -> None:
        if test := self._loop_tests.get(instruction):
            note_distance(self.builder, instruction, test)
        self.builder.append(instruction)

    def lower_suspend(self, instruction: Instruction) -> None:
        builder, site = self.builder, self.site(instruction)
        if instruction.attribute is not SuspendKind.OUT_OF_FUEL:
            self._pause(site, Wait.YIELD)
            return
        fuel = builder.binary(Op.SUB, self._thread.get("fuel"), 1)
        self._thread.set("fuel", fuel)
        with builder.when(builder.compare(Comparison.LT, fuel, 0)):
            self._pause(site, Stop.OUT_OF_FUEL)

    def lower_print(self, instruction: Instruction) -> None:
        """Python formats the text while the thread waits, since its values may point at local variables."""
        super().lower_print(instruction)
        stop(self.builder, Constant(uint32, Stop.PRINTED.value))

    lower_printf = lower_print

    def lower_parameters(self, instruction: Instruction) -> Value:
        return Constant(RAW, PARAMETERS_AT)

    def lower_address_of(self, instruction: Instruction) -> Value | None:
        offsets, _ = self._locals[self.function]
        if instruction.variable in offsets:
            return self.builder.binary(Op.ADD, self._stack, offsets[instruction.variable])
        return super().lower_address_of(instruction)

    def lower_is_local(self, instruction: Instruction) -> Value:
        offset = self.builder.binary(Op.SUB, self._bits(instruction.operands[0]), LOCALS_AT)
        return self.builder.compare(Comparison.LT, offset, self.stack_bytes)

    def lower_call(self, instruction: Instruction) -> None:
        original = next(self._calls)
        if not self._lockstep:
            super().lower_call(instruction)
            return
        site = self.site(original)
        self._hook(hooks().cross_call, None, site, Constant(int32, 1))
        super().lower_call(instruction)
        self._hook(hooks().cross_call, None, site, Constant(int32, -1))

    def lower_return(self, instruction: Instruction) -> None:
        if self._locals[self.function][1]:
            self._thread.set("stack", self._stack)
        super().lower_return(instruction)

    def lower_branch(self, instruction: Instruction) -> None:
        builder = self.builder
        if self._tracks_branches:
            digest = builder.binary(
                Op.ADD, self._thread.get("branches"), builder.convert(instruction.operands[0], uint32)
            )
            self._thread.set(
                "branches", builder.binary(Op.ADD, builder.binary(Op.MUL, digest, BRANCH_FACTOR), 1)
            )
        builder.append(instruction)

    lower_switch = lower_branch


def _elements(values: tuple[V, ...]) -> list[tuple[Value, V]]:
    return [(Constant(uint64, index * value.type.size), value) for index, value in enumerate(values)]


def _spread(program: Program) -> dict[Variable, int]:
    """Place the shared variables as far apart as possible, so that no overrun of one lands in another.

    If the kernel uses matrix descriptors, all the variables must stay within the range that those can
    address.
    """
    variables = program.variables(Space.SHARED)
    sized = [each for each in variables if each.size is not None and each.name != TENSOR_MEMORY]
    if any(instruction.agent in _DESCRIBED for instruction in program.instructions()):
        room = DESCRIPTOR_REACH - CpuTarget.limits.shared_bytes
    else:
        room = SHARED_STRIDE // 2 - DYNAMIC_SHARED_ROOM - sum(variable.size or 0 for variable in sized)
    gap = room // (len(sized) + 2)
    granule = min(SHARED_ALIGNMENT, 1 << max(gap // 2, 1).bit_length() - 1)
    offsets, end = {each: SHARED_STRIDE // 2 for each in variables if each.name == TENSOR_MEMORY}, 0
    for variable in sized:
        offsets[variable] = align(end + gap - granule, max(granule, variable.alignment))
        end = offsets[variable] + (variable.size or 0)
    dynamic = align(end + gap - granule, SHARED_ALIGNMENT)
    return {variable: offsets.get(variable, dynamic) for variable in variables}


def _stack(function: Function, alignment: int) -> tuple[dict[Variable, int], int]:
    """The offsets of a function's local variables, and the bytes that they take."""
    offsets, end = {}, 0
    for variable in Program(function).variables(Space.LOCAL):
        offsets[variable] = align(end, variable.alignment)
        end = offsets[variable] + max(1, variable.size or 0)
    return offsets, align(end, alignment)
