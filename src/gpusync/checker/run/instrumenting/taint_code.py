"""Instrument a program so that each register that may hold a loaded value has a taint beside it.

The code has the same sites as the plain instrumentation and stops at the same points, so that a schedule
gives the same run. engine/tracking.py has the rules.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

from gpusync.checker.engine.shadow.definedness import EVERY_BIT
from gpusync.checker.engine.state.taints import Rule
from gpusync.checker.run.hooks import hooks
from gpusync.checker.run.instrumenting.conditional_updates import ConditionalUpdates
from gpusync.checker.run.instrumenting.instrument import Instrumentation
from gpusync.checker.run.instrumenting.selections import Selection, selections
from gpusync.checker.run.sites import may_discard
from gpusync.ir import rewrite
from gpusync.ir.attributes import CallKind, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.flow import reachable
from gpusync.ir.ops import ATOMIC_READS, Effect, Op
from gpusync.ir.origins import parameter_offsets
from gpusync.ir.program import Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.types import Pointer, Type, bool_, uint32, uint64
from gpusync.targets.cpu.abi import Wait

CLEAN = Constant(uint32, 0)
_READS = (Op.LOAD, *ATOMIC_READS)
_ACCESSES = (*_READS, Op.STORE, Op.ATOMIC_STORE)
_SHUFFLES = {Op.SHUFFLE: 1, Op.SHUFFLE_RELATIVE: 1, Op.READ_FIRST_LANE: 0}
"""The position of the operand that each passes to other lanes."""
_BITWISE = {Op.AND: Rule.AND, Op.OR: Rule.OR, Op.XOR: Rule.XOR}
_DATA_MASKS = {Op.AND: Rule.AND_DATA, Op.OR: Rule.OR_DATA}
_CARRYING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG)
_HARMLESS = (Op.SLEEP, Op.FAIL, Op.REGISTER_TEST)


class TaintInstrumentation(Instrumentation):
    follows_elements = True

    def __init__(self, program: Program, lockstep: bool, parameter_bytes: int) -> None:
        super().__init__(program, lockstep, parameter_bytes)
        self.uses: list[Instruction] = []
        """The instructions that may use a value, by the number that a fault gives."""
        choices = selections(program)
        self._taints = {register: Register(uint32) for register in _may_be_tainted(program, choices)}
        self._conditions: dict[Instruction, Register] = {}
        """For the branch of each selection, the taint that its condition had there."""
        self._ending: defaultdict[Instruction, list[Selection]] = defaultdict(list)
        for choice in (each for each in choices if each.branch.operands[0] in self._taints):
            self._conditions[choice.branch] = Register(uint32)
            for exit in choice.exits:
                self._ending[exit].append(choice)
        self._updates = ConditionalUpdates(program)

    def _enter(self, function: Function, builder: Builder) -> rewrite.Rule:
        rule = super()._enter(function, builder)
        if function is not self.program.kernel:
            builder.function.parameters += [self._taints[each] for each in function.parameters]
            builder.function.results += (uint32,) * len(function.results)
        # The rule gets the instructions in this order, but with copies of their targets and callees.
        originals = iter(function.instructions())

        def with_selections(builder: Builder, instruction: Instruction) -> None:
            self._original = next(originals)
            self._follow_selections(builder, self._original)
            rule(builder, instruction)

        return with_selections

    def _follow_selections(self, builder: Builder, instruction: Instruction) -> None:
        if instruction in self._conditions:
            builder.move(self._conditions[instruction], self._taints[instruction.operands[0]])
        for choice in self._ending.get(instruction, ()):
            control = self._conditions[choice.branch]
            for taint in map(self._taints.__getitem__, choice.results):
                mixed = self._mixed([control, taint])
                builder.move(taint, builder.select(builder.convert(control, bool_), mixed, taint))

    def _taint(self, value: Value) -> Value:
        return self._taints.get(value, CLEAN)

    def _lower(self, builder: Builder, instruction: Instruction) -> None:
        op, operands, results = instruction.op, instruction.operands, instruction.results
        self._instruction, self._derived = instruction, {}
        if instruction.attribute is CallKind.MIXING and (mixer := self._original.callee):
            self._derived = dict(zip(results, self._mixed_results(mixer, operands), strict=True))
            unused = (Register(uint32) for _ in results)
            instruction = replace(
                instruction, operands=(*operands, *[CLEAN] * len(operands)), results=(*results, *unused)
            )
        elif op is Op.CALL or (op is Op.RETURN and self.function is not self.program.kernel):
            instruction = replace(
                instruction,
                operands=(*operands, *map(self._taint, operands)),
                results=(*results, *(self._taints[result] for result in results)),
            )
            results = ()
        elif op.effect is Effect.PURE:
            if any(operand in self._taints for operand in operands):
                self._derived[results[0]] = self._unless_copied(instruction, self._derive(instruction))
        elif op not in _HARMLESS and self._original not in self._conditions:
            for operand in _deciding(instruction):
                if operand in self._taints:
                    self._hook(hooks().use, None, self._taints[operand], self._place())
        self._updates.assign(builder, self._instruction)
        super()._lower(builder, instruction)
        # A result may be one of the operands, so its taint changes last.
        for result in filter(self._taints.__contains__, results):
            builder.move(self._taints[result], self._derived.get(result, CLEAN))

    def _place(self) -> Value:
        self.uses.append(self._instruction)
        return Constant(uint32, len(self.uses) - 1)

    def _mixed_results(self, callee: Function, operands: tuple[Value, ...]) -> list[Value]:
        """The taint of each result of a pure call. Operands that reach the same results are mixed once."""
        alike: defaultdict[tuple[bool, ...], list[Value]] = defaultdict(list)
        for operand, reached in zip(operands, _results_reached(callee), strict=True):
            alike[reached].append(self._taint(operand))
        mixed = {reached: self._mixed(taints) for reached, taints in alike.items()}
        return [
            self._mixed([taint for reached, taint in mixed.items() if reached[index]])
            for index in range(len(callee.results))
        ]

    def _mixed(self, taints: list[Value]) -> Value:
        """The taint of a value whose every bit may depend on values with these taints."""
        rule, every_bit = Constant(uint32, Rule.ANY_BIT.value), Constant(uint64, EVERY_BIT)
        mixed: Value = CLEAN
        for taint in (each for each in taints if each != CLEAN):
            mixed = self._hook(hooks().derive, uint32, rule, mixed, taint, *[every_bit] * 3)
        return mixed

    def _apply(self, rule: Rule, left: Value, right: Value, *values: Value | int) -> Value:
        numbers = [Constant(uint64, each) if isinstance(each, int) else self._bits(each) for each in values]
        numbers += [Constant(uint64, 0)] * (2 - len(numbers))
        width = Constant(uint64, (1 << _width(self._instruction.results[0].type)) - 1)
        return self._hook(hooks().derive, uint32, Constant(uint32, rule.value), left, right, *numbers, width)

    def _derive(self, instruction: Instruction) -> Value:
        builder, op, operands = self.builder, instruction.op, instruction.operands
        taints = [self._taint(operand) for operand in operands]
        type_, source = instruction.results[0].type, operands[0].type
        spare = 64 - _width(source)
        shift = Rule.SIGNED_SHIFT if not isinstance(source, Pointer) and source.is_signed else Rule.SHIFT
        if op in (Op.MOVE, Op.BITCAST):
            return builder.value(Op.MOVE, uint32, taints[0])
        if op is Op.CONVERT and not _is_float(source) and not _is_float(type_):
            return self._apply(shift, taints[0], CLEAN, spare, spare)
        if op in _DATA_MASKS and type_ is not bool_ and CLEAN not in taints:
            return self._apply(_DATA_MASKS[op], taints[0], taints[1], *operands)
        if op in _BITWISE:
            return self._apply(_BITWISE[op], taints[0], taints[1], *operands)
        if op in _CARRYING and not _is_float(type_):
            rule = Rule.EXCLUDE if _makes_sum_exclusive(instruction) else Rule.CARRY
            return self._apply(rule, taints[0], taints[-1])
        if op is Op.SELECT:
            return self._decided_by(taints[0], builder.select(operands[0], taints[1], taints[2]))
        if op is Op.SHL:
            return self._decided_by(taints[1], self._apply(Rule.SHIFT, taints[0], CLEAN, operands[1], 0))
        if op is Op.SHR:
            down = builder.binary(Op.ADD, self._bits(operands[1]), spare)
            return self._decided_by(taints[1], self._apply(shift, taints[0], CLEAN, spare, down))
        taint, *others = [each for each in taints if each != CLEAN]
        for other in others or [CLEAN]:
            taint = self._apply(Rule.ANY_BIT, taint, other)
        return taint

    def _unless_copied(self, instruction: Instruction, taint: Value) -> Value:
        """An update whose condition is false passes its operand's taint on as it is."""
        for kept, other, is_copy in self._updates.copies(self.builder, instruction):
            is_plain = self.builder.compare(Comparison.EQ, self._taint(other), CLEAN)
            taint = self.builder.select(
                self.builder.binary(Op.AND, is_copy, is_plain), self._taint(kept), taint
            )
        return taint

    def _decided_by(self, control: Value, taint: Value) -> Value:
        """A suspect condition or shift count makes the whole result suspect."""
        if control == CLEAN:
            return taint
        mixed = self._apply(Rule.ANY_BIT, control, taint)
        return self.builder.select(self.builder.convert(control, bool_), mixed, taint)

    def after_load(self, site: Value, result: Register) -> None:
        self._derived[result] = self._hook(hooks().loaded, uint32, site)

    def after_store(self, site: Value, value: Value) -> None:
        if value in self._taints or may_discard(self._instruction):
            self._hook(hooks().stored, None, site, self._taint(value), self._place())

    def after_access(self, site: Value, value: Value | None, result: Register | None, old: Value) -> None:
        taint = self._taint(value) if value else CLEAN
        if self._instruction.op is Op.ATOMIC_CAS and taint != CLEAN:
            # A compare-and-swap that fails drops its new value, as a select would.
            swaps = self.builder.compare(Comparison.EQ, old, self._bits(self._instruction.operands[1]))
            taint = self.builder.select(swaps, taint, CLEAN)
        found = self._hook(hooks().accessed, uint32, site, taint, self._place())
        if result:
            self._derived[result] = found

    def lower_printf(self, instruction: Instruction) -> None:
        """The arguments are in memory, so the engine is told here which instruction uses them."""
        self._thread.set("value", self._bits(self._place()))
        super().lower_printf(instruction)

    def request(self, instruction: Instruction, wait: Wait, **fields: Value | int) -> Value:
        """A shuffle carries the taint of a 32-bit value in the upper half of its word."""
        if instruction.op is Op.LANE_REDUCE:
            total = super().request(instruction, wait, operand=self._taint(instruction.operands[1]), **fields)
            self._derived[instruction.results[0]] = self._thread.get("operand")
            return total
        if not _carries_taint(instruction):
            return super().request(instruction, wait, **fields)
        builder, value = self.builder, instruction.operands[_SHUFFLES[instruction.op]]
        upper = builder.binary(Op.SHL, self._bits(self._taint(value)), 32)
        fields["value"] = builder.binary(Op.OR, upper, self._bits(value))
        word = super().request(instruction, wait, **fields)
        self._derived[instruction.results[0]] = builder.convert(builder.binary(Op.SHR, word, 32), uint32)
        return word


@functools.lru_cache(maxsize=64)
def _results_reached(function: Function) -> list[tuple[bool, ...]]:
    """For each parameter of a routine without accesses, whether each of its results may depend on it."""
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    for each in function.instructions():
        for result in each.results:
            sources[result] += each.operands
    ends = [block.instructions[-1] for block in function.blocks]
    deciding = [operand for end in ends if end.op is not Op.RETURN for operand in end.operands]
    returned = zip(*(end.operands for end in ends if end.op is Op.RETURN), strict=True)
    behind = [reachable([*values, *deciding], sources) for values in returned]
    return [tuple(parameter in each for each in behind) for parameter in function.parameters]


def _width(type_: Type) -> int:
    return 64 if isinstance(type_, Pointer) else 1 if type_ is bool_ else type_.bits


def _is_float(type_: Type) -> bool:
    return not isinstance(type_, Pointer) and type_.is_float


def _makes_sum_exclusive(instruction: Instruction) -> bool:
    """Whether this is the subtraction by which CUB's warp scan makes an inclusive sum exclusive.

    It takes off the lane's own term, so an unset term cancels out.
    """
    span = instruction.span
    return instruction.op is Op.SUB and span.library and PurePath(span.file).name.startswith("warp_scan")


def _carries_taint(instruction: Instruction) -> bool:
    return instruction.op in _SHUFFLES and instruction.results[0].type.size == 4


def _deciding(instruction: Instruction) -> tuple[Value, ...]:
    """The operands that an instruction with an effect uses, as opposed to passing them on."""
    operands = instruction.operands
    if instruction.op is Op.ATOMIC_CAS:
        return operands if len(instruction.results) == 2 else operands[:2]
    if instruction.op in (*_ACCESSES, Op.LANE_REDUCE):
        return operands[:1]
    if _carries_taint(instruction):
        position = _SHUFFLES[instruction.op]
        return operands[:position] + operands[position + 1 :]
    return operands


def _may_be_tainted(program: Program, choices: list[Selection]) -> set[Value]:
    """The registers that a loaded value may reach, and all those through which functions exchange values."""
    flows: defaultdict[Value, list[Register]] = defaultdict(list)
    for choice in choices:
        flows[choice.branch.operands[0]] += choice.results
    starts: list[Value] = [parameter for helper in program.helpers for parameter in helper.parameters]
    for function in program.functions:
        in_parameters = parameter_offsets(function)
        for each in function.instructions():
            if each.op is Op.CALL or (each.op in _READS and each.operands[0] not in in_parameters):
                starts += each.results
            elif _carries_taint(each) or each.op is Op.LANE_REDUCE:
                starts += each.results  # Another lane may be at another shuffle.
            elif each.op.effect is Effect.PURE:
                for operand in each.operands:
                    flows[operand] += each.results
    return reachable(starts, flows)
