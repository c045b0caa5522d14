"""Lower a kernel to the operations that the sweep has, or say that it needs one that the sweep lacks."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from gpusync.checker.engine.state.codes import LOCALS_AT, PARAMETERS_AT, SHARED_AT, SHARED_STRIDE
from gpusync.checker.run.instrumenting.value_flow import is_correction
from gpusync.checker.sweep.operations import is_operation
from gpusync.ir.attributes import (
    COMMUTATIVE,
    AccessKind,
    Axis,
    BarrierHalf,
    BarrierKind,
    Comparison,
    Invariance,
    Reduction,
    SuspendKind,
)
from gpusync.ir.builder import Builder
from gpusync.ir.dead_code import remove_dead_code
from gpusync.ir.flow import CallGraph, back_edges
from gpusync.ir.fuel import with_pauses
from gpusync.ir.ops import ALL_LANES, RANK_SHIFT, WARPGROUP_BARRIERS, Effect, Op
from gpusync.ir.origins import parameter_offsets
from gpusync.ir.program import (
    Constant,
    Function,
    Instruction,
    Program,
    Register,
    Value,
    Variable,
    align,
    pack,
)
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.types import Pointer, Scalar, Scope, Space, Type, bool_, uint8, uint32, uint64
from gpusync.targets.cpu.lane_values import reduced, relative_lane
from gpusync.targets.cpu.variables import MODULE_MEMORY, function_address

GIVEN = {
    (op, axis): Register(uint32)
    for op in (Op.THREAD_ID, Op.BLOCK_ID, Op.NUM_THREADS, Op.NUM_BLOCKS)
    for axis in Axis
} | {(op, None): Register(uint32) for op in (Op.LANE_ID, Op.DYNAMIC_SHARED_BYTES)}
"""Registers that every function may read, which hold what each of these operations would give."""
LOCAL_STRIDE = 1 << 24
"""Each local variable lies this far from the last, so that no overrun of one lands in another.

It has no more alignment than it asks for.
"""

_IGNORED = (Op.FENCE, Op.MEMORY_FENCE, Op.SLEEP, Op.GRID_WAIT, Op.LAUNCH_DEPENDENTS)
"""These can only add order, which a launch without conflicts does not need."""
_LEFT_TO_ENGINE = (Op.FAIL, Op.PRINT, Op.PRINTF)
"""The sweep gives up at these if a thread reaches one, which is seldom."""
_WARP_OPERATIONS = (Op.SYNC_LANE, Op.BALLOT, Op.SHUFFLE, Op.SHUFFLE_RELATIVE, Op.MATCH_ANY, Op.MATCH_ALL)
_ALWAYS = {*_IGNORED, *_LEFT_TO_ENGINE, *_WARP_OPERATIONS, Op.CALL, Op.BARRIER, Op.SYNC_WAVE}
_ALWAYS |= {Op.LANE_REDUCE, Op.READ_FIRST_LANE, Op.ACTIVE_LANES}
_ORDINARY = (
    None,
    AccessKind.NONCOHERENT,
    AccessKind.BROADCAST,
    AccessKind.VOLATILE,
    AccessKind.ELEMENTWISE,
    *Invariance,
)
_WAITING = (BarrierKind.SYNC, BarrierKind.REDUCE)


class Unsupported(Exception):
    """Only the engine can check this kernel."""


class Lowered(NamedTuple):
    program: Program
    """Each loop ends in one latch. PARAMETERS gives the value at the offset that is its operand."""
    operations: set[Function]
    """The routines whose calls count as pure instructions."""
    locals: dict[Function, list[Variable]]
    local_addresses: dict[Variable, int]


def lower(program: Program, shared_offsets: dict[Variable, int], parameter_bytes: int) -> Lowered:
    if not all(map(_is_supported, program.instructions())) or CallGraph(program).recursive():
        raise Unsupported
    lowering = _Lowering(program, shared_offsets, parameter_bytes)
    lowered = rewrite(program, lowering.rule_for)
    for function in lowered.functions:
        remove_dead_code(function)
        _require_unread_updates(function)
    latches = (edge for function in lowered.functions for edge in back_edges(function))
    lowered = with_pauses(lowered, dict.fromkeys(latches, SuspendKind.EVERY_ROUND))
    copies = dict(zip(program.functions, lowered.functions, strict=True))
    locals_ = {copy: Program(function).variables(Space.LOCAL) for function, copy in copies.items()}
    return Lowered(lowered, {copies[each] for each in lowering.operations}, locals_, lowering.local_addresses)


def _is_supported(instruction: Instruction) -> bool:
    op, attribute = instruction.op, instruction.attribute
    if op in _ALWAYS or attribute is AccessKind.CORRECTION or op.effect in (Effect.PURE, Effect.TERMINATOR):
        return True
    if instruction.agent:
        return False
    if op in (Op.LOAD, Op.STORE):
        return attribute in _ORDINARY
    if op in (Op.ATOMIC_LOAD, Op.ATOMIC_STORE):
        return attribute in _ORDINARY and instruction.operands[0].type != Pointer(Space.GLOBAL)
    if op is Op.ATOMIC_UPDATE:
        return attribute in COMMUTATIVE and len(instruction.operands) == 2
    if op is Op.NAMED_BARRIER:
        name, count = instruction.operands[:2]
        is_for_block = isinstance(name, Constant) and name.value < WARPGROUP_BARRIERS
        return is_for_block and count == Constant(uint32, 0) and attribute in _WAITING
    return op is Op.BARE_BARRIER and not isinstance(attribute, BarrierHalf)


def _require_unread_updates(function: Function) -> None:
    """The old value that an update gives depends on the schedule."""
    read = {
        operand for each in function.instructions() for operand in each.operands if type(operand) is Register
    }
    if any(
        each.op is Op.ATOMIC_UPDATE and not read.isdisjoint(each.results) for each in function.instructions()
    ):
        raise Unsupported


def spaces_of(access: Instruction) -> set[Space]:
    """Where the sweep lets an access go. Elsewhere it is a fault, or its effect depends on the schedule."""
    pointer = access.operands[0].type
    assert isinstance(pointer, Pointer)
    spaces: set[Space] = set(Space) - {Space.GENERIC} if pointer.space is Space.GENERIC else {pointer.space}
    if access.op in (Op.ATOMIC_LOAD, Op.ATOMIC_STORE):
        return spaces - {Space.GLOBAL}
    if access.op is not Op.ATOMIC_UPDATE:
        return spaces
    # The block goes on to read its shared memory, and a sum of floats there depends on their order.
    is_exact = isinstance(value := access.operands[1].type, Scalar) and value.is_integer
    allowed = {
        Space.GLOBAL: access.scope >= Scope.DEVICE,
        Space.SHARED: access.scope >= Scope.BLOCK and is_exact,
    }
    return {space for space in spaces if allowed.get(space)}


class _Lowering:
    def __init__(self, program: Program, shared_offsets: dict[Variable, int], parameter_bytes: int) -> None:
        self._program, self._shared_offsets, self._parameter_bytes = program, shared_offsets, parameter_bytes
        self._corrections = {
            each.operands[0] for each in program.instructions() if each.targets and is_correction(each)
        }
        """The conditions of the branches that flush a float sum.

        The interpreter gives up if one would be taken.
        """
        self.operations = set(filter(is_operation, program.helpers))
        variables = program.variables(Space.LOCAL)
        if len(variables) * LOCAL_STRIDE >= SHARED_AT - LOCALS_AT:
            raise Unsupported
        self.local_addresses = {
            each: LOCALS_AT + index * LOCAL_STRIDE + each.alignment for index, each in enumerate(variables)
        }

    def rule_for(self, function: Function, entry: Builder) -> Rule:
        if function in self.operations:
            return Builder.append
        if function is self._program.kernel:
            offsets, _ = pack([parameter.type for parameter in function.parameters])
            for parameter, offset in zip(function.parameters, offsets, strict=True):
                _load_parameter(entry, parameter, offset)
            entry.function.parameters = []
        return functools.partial(self._lower, parameter_offsets(function))

    def _lower(self, in_parameters: dict[Value, int], builder: Builder, instruction: Instruction) -> None:
        op, results, operands = instruction.op, instruction.results, instruction.operands
        if op is Op.LOAD and self._load_parameters(builder, results, in_parameters.get(operands[0], -1)):
            return
        if instruction.attribute is AccessKind.CORRECTION:
            return
        if op is Op.BRANCH and operands[0] in self._corrections:
            builder.jump(instruction.targets[1])
        elif op in _LEFT_TO_ENGINE:
            builder.append(replace(instruction, operands=()))
        elif op is Op.LOAD and results[0].type is bool_:
            loaded = builder.values(op, [uint8] * len(results), *operands, attribute=instruction.attribute)
            for result, byte in zip(results, loaded, strict=True):
                builder.move(result, builder.convert(byte, bool_))
        elif (value := self._value(builder, instruction)) is not None:
            builder.move(results[0], builder.convert(value, results[0].type))
        else:
            builder.append(instruction)

    def _load_parameters(self, builder: Builder, results: tuple[Register, ...], start: int) -> bool:
        size = sum(result.type.size for result in results)
        if not 0 <= start <= self._parameter_bytes - size or start != align(start, size):
            return False
        for index, result in enumerate(results):
            _load_parameter(builder, result, start + index * result.type.size)
        return True

    def _value(self, builder: Builder, instruction: Instruction) -> Value | None:
        """The result of an instruction that becomes other ones."""
        op, operands = instruction.op, instruction.operands
        type_ = instruction.results[0].type if instruction.results else uint64
        if (op, instruction.attribute) in GIVEN:
            return GIVEN[op, instruction.attribute]  # type: ignore[index]
        match op:
            case Op.CLUSTER_SIZE:
                return Constant(type_, 1)
            case Op.PARAMETERS:
                return Constant(type_, PARAMETERS_AT)
            case Op.ADDRESS_OF:
                return Constant(type_, self._address(instruction))
            case Op.SHARED_WINDOW if isinstance(operands[0], Constant):
                return Constant(type_, SHARED_AT + (int(operands[0].value) << RANK_SHIFT))
            case Op.SHARED_WINDOW:
                distance = builder.binary(Op.SHL, builder.convert(operands[0], uint64), RANK_SHIFT)
                return builder.binary(Op.ADD, distance, SHARED_AT)
            case Op.IS_SHARED:
                return _is_within(builder, operands[0], SHARED_AT, SHARED_STRIDE)
            case Op.IS_LOCAL:
                return _is_within(builder, operands[0], LOCALS_AT, SHARED_AT - LOCALS_AT)
            case Op.SHUFFLE_RELATIVE:
                source = relative_lane(builder, instruction, GIVEN[Op.LANE_ID, None])
                return builder.value(Op.SHUFFLE, type_, *operands[:2], source)
            case Op.LANE_REDUCE:
                return reduced(builder, instruction, functools.partial(_fold, builder, operands[0]))
            case Op.READ_FIRST_LANE:
                return builder.value(op, uint64, Constant(uint64, ALL_LANES), operands[0])
        return None

    def _address(self, instruction: Instruction) -> int:
        variable = instruction.variable
        if variable is None:
            assert instruction.callee
            return function_address(instruction.callee)
        if variable.space is Space.SHARED:
            return SHARED_AT + self._shared_offsets[variable]
        is_local = variable.space is Space.LOCAL
        return self.local_addresses[variable] if is_local else int(MODULE_MEMORY.address_of(variable))


def _load_parameter(builder: Builder, result: Register, offset: int) -> None:
    type_: Type = uint8 if result.type is bool_ else result.type
    value = builder.value(Op.PARAMETERS, type_, Constant(uint32, offset))
    builder.move(result, builder.convert(value, result.type))


def _is_within(builder: Builder, pointer: Value, start: int, size: int) -> Value:
    offset = builder.binary(Op.SUB, builder.convert(pointer, uint64), start)
    return builder.compare(Comparison.LT, offset, size)


def _fold(builder: Builder, mask: Value, op: Op, part: Value) -> Value:
    return builder.value(Op.LANE_REDUCE, uint64, mask, part, attribute=Reduction[op.name])
