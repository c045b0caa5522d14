"""Translate a lowered kernel to the steps that the sweep interprets.

Copies and casts that change no bits cost nothing, an instruction that repeats another in its basic block is
left out, and all that is uniform is computed once, when a block starts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpusync.checker.sweep.interpreter.state import EXIT, GLOBAL, LOCAL, RETURN, SHARED, Kind
from gpusync.checker.sweep.lowering import Lowered, Unsupported, spaces_of
from gpusync.checker.sweep.operations import Operation
from gpusync.checker.sweep.quiet import quiet_loads
from gpusync.checker.sweep.rows import Memory, Registers, Slot
from gpusync.ir.attributes import AccessKind, Alignment, Attribute, Comparison
from gpusync.ir.ops import ALL_LANES, Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Register, Value
from gpusync.ir.source import Span
from gpusync.ir.types import UNSIGNED, Order, Pointer, Scalar, Space, Type, bool_, uint64
from gpusync.targets.cpu.abi import Wait

SPACE_NUMBERS = {Space.GLOBAL: GLOBAL, Space.SHARED: SHARED, Space.LOCAL: LOCAL}
MOST_VARIANTS = 64
_ACCESSES = {
    **dict.fromkeys([Op.LOAD, Op.ATOMIC_LOAD], Kind.LOAD),
    **dict.fromkeys([Op.STORE, Op.ATOMIC_STORE], Kind.STORE),
    Op.ATOMIC_UPDATE: Kind.UPDATE,
}
_COLLECTIVES = (Op.SYNC_LANE, Op.BALLOT, Op.SHUFFLE, Op.MATCH_ANY, Op.MATCH_ALL, Op.READ_FIRST_LANE)
_SIGNLESS = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.OFFSET)


class Step(NamedTuple):
    kind: Kind
    slots: Sequence[Slot]
    """The operands, and then the results."""
    fields: dict[str, Any]
    """Values for the fields of the interpreter's `Step`."""
    operation: Operation | None = None
    update: Instruction | None = None
    target: Block | Function | None = None


@dataclass(eq=False)
class BasicBlock:
    steps: list[Step] = field(default_factory=list)
    is_latch: bool = False
    spans: set[Span] = field(default_factory=set)
    """Where the source has the block's accesses and synchronization."""


class Translation:
    def __init__(
        self, lowered: Lowered, memory: Memory, given: dict[Register, Slot], parameters: int
    ) -> None:
        """`given` has the slots of `lowering.GIVEN`, and `parameters` is the offset of the launch's."""
        self._lowered, self._memory, self._given, self._parameters = lowered, memory, given, parameters
        self._quiet = quiet_loads(lowered.program)
        self.constants: dict[bytes, Slot] = {}
        self._uniform_results: dict[object, list[Slot]] = {}
        self._variants: dict[object, int] = {}
        functions = [each for each in lowered.program.functions if each not in lowered.operations]
        self._signatures = {
            each: [
                memory.lasting(type_.size) for type_ in (*(p.type for p in each.parameters), *each.results)
            ]
            for each in functions
        }
        """The rows of each function's parameters, and then those of its results."""
        self._prologue = BasicBlock()
        self.basic_blocks = [self._prologue]
        self.places: dict[Block | Function, int] = {}
        """The index of each basic block, and that of each function's first."""
        for function in functions:
            self._translate(function)
        self._prologue.steps.append(Step(Kind.JUMP, (), {}, target=lowered.program.kernel))

    def _translate(self, function: Function) -> None:
        self._function, self._registers = function, Registers(function)
        self._slots = self._given | dict(zip(function.parameters, self._signatures[function], strict=False))
        self._owners = {self._slots[parameter]: parameter for parameter in function.parameters}
        first, self._number = len(self.basic_blocks), 0
        self.places[function] = first
        for block in self._registers.blocks:
            self._block = BasicBlock(is_latch=block.instructions[0].op is Op.SUSPEND)
            self._results: dict[object, list[Slot]] = {}
            self.places[block] = len(self.basic_blocks)
            self.basic_blocks.append(self._block)
            if block is function.blocks[0]:
                for register in self._registers.unassigned:
                    if register not in self._given:
                        self._assign(register, self._slot(Constant(register.type, 0)))
            for instruction in block.instructions:
                self._add(instruction)
                self._number += 1

        own = self.basic_blocks[first:]
        starts = np.cumsum([0, *(len(block.steps) for block in own)]).tolist()
        loops = [
            (starts[self.places[head] - first], starts[place + 1] - 1)
            for place, block in enumerate(self._registers.blocks)
            for head in block.successors
            if self.places[head] - first <= place
        ]
        self._memory.share([step.slots for block in own for step in block.steps], loops)

    def _emit(self, kind: Kind, *slots: Slot, **fields: Any) -> None:
        self._block.steps.append(Step(kind, slots, fields))

    def _slot(self, value: Value) -> Slot:
        if isinstance(value, Register):
            return self._slots.get(value) or self._lasting(value)
        type_ = value.type
        if isinstance(type_, Scalar) and type_.is_float and type_.bits > 16:
            bits = np.array(value.value, type_.name).tobytes()
        else:
            bits = (int(value.value) % (1 << 8 * type_.size)).to_bytes(type_.size, "little")
        if bits not in self.constants:
            self.constants[bits] = self._memory.uniform(len(bits))
        return self.constants[bits]

    def _lasting(self, register: Register) -> Slot:
        if register not in self._slots:
            slot = self._slots[register] = self._memory.lasting(register.type.size)
            self._owners[slot] = register
        return self._slots[register]

    def _row(self, slot: Slot) -> Slot:
        return self._copy(slot) if slot.is_uniform else slot

    def _copy(self, slot: Slot) -> Slot:
        """A passing row with the slot's present values."""
        bits = (UNSIGNED[8 * slot.size],)
        return self._compute(Operation(Op.MOVE, None, None, bits, (slot.is_uniform,), bits, False), [slot])[0]

    def _overwrite(self, lasting: Slot, slot: Slot) -> None:
        if slot is not lasting:
            self._emit(Kind.ASSIGN, self._row(slot), lasting, size=slot.size)
            lasting.version += 1

    def _assign(self, register: Register, slot: Slot) -> None:
        registers = self._registers
        if register in registers.reassigned or (register in registers.outliving and not slot.is_uniform):
            self._overwrite(self._lasting(register), slot)
        elif slot in self._owners and not registers.can_stand_for(self._owners[slot], register, self._number):
            self._slots[register] = self._copy(slot)
        else:
            self._slots[register] = slot

    def _compute(self, operation: Operation, operands: Sequence[Slot]) -> list[Slot]:
        known = self._uniform_results if operation.is_uniform else self._results
        key = operation, *operands, *[each.version for each in operands]
        if key not in known:
            new = self._memory.uniform if operation.is_uniform else Slot
            known[key] = [new(type_.size) for type_ in operation.results]
            block = self._prologue if operation.is_uniform else self._block
            block.steps.append(Step(Kind.COMPUTE, (*operands, *known[key]), {}, operation))
        return known[key]

    def _add(self, instruction: Instruction) -> None:
        op, operands = instruction.op, list(map(self._slot, instruction.operands))
        if op is Op.PARAMETERS:
            (offset,), (result,) = instruction.operands, instruction.results
            assert isinstance(offset, Constant)
            results = [Slot(result.type.size, self._parameters + int(offset.value), is_uniform=True)]
        elif op.effect is Effect.PURE or instruction.callee in self._lowered.operations:
            results = self._add_pure(instruction, operands)
        elif op.effect is Effect.TERMINATOR:
            self._add_terminator(instruction, operands)
            return
        elif op is Op.CALL:
            results = self._add_call(instruction, operands)
        else:
            results = [Slot(result.type.size) for result in instruction.results]
            self._add_event(instruction, operands, results)
        for register, slot in zip(instruction.results, results, strict=False):
            self._assign(register, slot)

    def _add_pure(self, instruction: Instruction, operands: list[Slot]) -> list[Slot]:
        op, types = instruction.op, [each.type for each in (*instruction.operands, *instruction.results)]
        if op in (Op.MOVE, Op.BITCAST) or (op is Op.CONVERT and _as_bits(types[0]) is _as_bits(types[1])):
            return operands
        if op is Op.CALL and not instruction.results:
            return []
        if op in _SIGNLESS or op is Op.SELECT:
            op, types = Op.ADD if op is Op.OFFSET else op, list(map(_as_bits, types))
        elif op is not Op.CALL:
            types = [uint64 if isinstance(each, Pointer) else each for each in types]
        return self._apply(op, instruction.attribute, operands, types, instruction.callee)

    def _apply(
        self,
        op: Op,
        attribute: Attribute | None,
        operands: list[Slot],
        types: list[Type],
        callee: Function | None = None,
    ) -> list[Slot]:
        """`types` are those of the operands, and then of the results."""
        count, are_uniform = len(operands), tuple(each.is_uniform for each in operands)
        results = callee.results if callee else tuple(types[count:])
        operation = Operation(
            op, attribute, callee, tuple(types[:count]), are_uniform, results, all(are_uniform)
        )
        return self._compute(operation, operands)

    def _add_call(self, instruction: Instruction, arguments: list[Slot]) -> list[Slot]:
        assert instruction.callee
        signature = self._signatures[instruction.callee]
        for parameter, argument in zip(signature, arguments, strict=False):
            self._overwrite(parameter, argument)
        self._block.steps.append(Step(Kind.CALL, (), {}, target=instruction.callee))
        self._results = {}
        return list(map(self._copy, signature[len(arguments) :]))

    def _add_event(self, instruction: Instruction, operands: list[Slot], results: list[Slot]) -> None:
        op = instruction.op
        if op is not Op.SUSPEND:
            self._block.spans.add(instruction.span)
        ordered = _bits(SPACE_NUMBERS if instruction.space is Space.GENERIC else [instruction.space])
        if op in (Op.PRINT, Op.PRINTF) or instruction.symbol:
            self._emit(Kind.GIVE_UP, *results)
        elif op in _ACCESSES:
            self._add_access(instruction, [*map(self._row, operands)], results)
        elif op in (Op.BARRIER, Op.NAMED_BARRIER, Op.BARE_BARRIER):
            self._emit(
                Kind.BARRIER,
                *([self._row(operands[2]), *results] if results else ()),
                spaces=0 if op is Op.BARE_BARRIER else ordered,
                needs_everyone=instruction.attribute is Alignment.EVERY_THREAD,
                has_result=bool(results),
            )
        elif op is Op.SYNC_WAVE and instruction.order is not Order.RELAXED:
            self._emit(Kind.SYNC_WAVE, spaces=ordered)
        elif op is Op.ACTIVE_LANES and results:
            everyone = self._slot(Constant(uint64, ALL_LANES))
            self._add_collective(Wait.ACTIVE_LANES, [everyone, everyone], results, ordered)
        elif op in _COLLECTIVES or op is Op.LANE_REDUCE:
            name = f"REDUCE_{str(instruction.attribute).upper()}" if op is Op.LANE_REDUCE else op.name
            self._add_collective(Wait[name], operands, results, ordered)

    def _add_collective(self, wait: Wait, operands: list[Slot], results: list[Slot], spaces: int) -> None:
        mask, *values = operands
        size = values[0].size if values else 0
        rows = mask, *map(self._row, values), *results
        self._emit(Kind.COLLECTIVE, *rows, wait=wait, size=size, is_uniform=mask.is_uniform, spaces=spaces)

    def _add_access(self, instruction: Instruction, operands: list[Slot], results: list[Slot]) -> None:
        kind = _ACCESSES[instruction.op]
        values = results if kind is Kind.LOAD else operands[1:]
        fields = {
            "size": values[0].size,
            "elements": len(values),
            "spaces": _bits(spaces_of(instruction)),
            "is_quiet": instruction in self._quiet,
            "is_noncoherent": instruction.attribute is AccessKind.NONCOHERENT,
            "last_place": self._memory.reserve(8, 8),
            "is_strong": instruction.op is Op.ATOMIC_LOAD,
        }
        if kind is Kind.UPDATE:
            type_ = instruction.operands[1].type
            is_signless = Op[str(instruction.attribute).upper()] in _SIGNLESS
            variant = instruction.attribute, _as_bits(type_) if is_signless else type_
            fields["variant"] = self._variants.setdefault(variant, len(self._variants))
            if len(self._variants) > MOST_VARIANTS:
                raise Unsupported
        update = instruction if kind is Kind.UPDATE else None
        self._block.steps.append(Step(kind, (operands[0], *values), fields, update=update))

    def _add_terminator(self, instruction: Instruction, operands: list[Slot]) -> None:
        op, targets = instruction.op, instruction.targets
        if op is Op.FAIL:
            self._emit(Kind.GIVE_UP)
        elif self._ends_thread(instruction):
            self._emit(Kind.JUMP, target=EXIT)
        elif op is Op.RETURN:
            returned = self._signatures[self._function][len(self._function.parameters) :]
            for result, operand in zip(returned, operands, strict=True):
                self._overwrite(result, operand)
            for variable in self._lowered.locals[self._function]:
                self._emit(Kind.FORGET, self._slot(Constant(uint64, self._lowered.local_addresses[variable])))
            self._emit(Kind.JUMP, target=RETURN)
        else:
            conditions = operands
            if op is Op.SWITCH:
                types = [*[instruction.operands[0].type] * 2, bool_]
                tests = ([operands[0], case] for case in operands[1:])
                conditions = [self._apply(Op.COMPARE, Comparison.EQ, each, types)[0] for each in tests]
            for condition, target in zip(conditions, targets, strict=False):
                self._go(Kind.DIVERT, target, condition, is_branch=True, is_uniform=condition.is_uniform)
            self._go(Kind.JUMP, targets[-1], is_branch=op is not Op.JUMP)

    def _go(self, kind: Kind, target: Block, *slots: Slot, **fields: Any) -> None:
        """Threads with nothing left to do end at once, so that no barrier or collective waits for them."""
        last = target
        while last.instructions[0].op is Op.JUMP:
            (last,) = last.successors
        if self._ends_thread(last.instructions[0]):
            self._emit(kind, *slots, **fields, target=EXIT)
        else:
            self._block.steps.append(Step(kind, slots, fields, target=target))

    def _ends_thread(self, instruction: Instruction) -> bool:
        is_kernel = self._function is self._lowered.program.kernel
        return instruction.op is Op.EXIT or (instruction.op is Op.RETURN and is_kernel)


def _as_bits(type_: Type) -> Type:
    """The unsigned type of an integer's or a pointer's size."""
    return UNSIGNED[8 * type_.size] if isinstance(type_, Pointer) or type_.is_integer else type_


def _bits(spaces: Any) -> int:
    return sum(1 << SPACE_NUMBERS[space] for space in spaces)
