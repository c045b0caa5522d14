"""Find the machine instructions for one instruction of the IR, by compiling it between two markers."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from gpusync.explain.glossary import UNMARKED, meaning
from gpusync.ir.attributes import Attribute, Axis, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Function, Instruction, Program, Register, Value, Variable
from gpusync.ir.types import Order, Pointer, Scope, Space, Type, bool_, int64, uint32
from gpusync.targets.target import Target

MARKER = 3552
"""The nanoseconds of the sleeps that serve as markers. Compilers move no access across a sleep."""
MARKER_LINE = re.compile(rf"nanosleep.u32 {MARKER};|s_sleep (?:111|0x6f)\b")
SLOT = 16
"""Bytes that a thread has for each of its accesses."""

AMD_MODIFIER = re.compile(r"\b(?:glc|dlc|sc[01]|scope:\w+|\w+cnt\(0\))")


class Shape(NamedTuple):
    """All of an instruction that decides how it is lowered."""

    op: Op
    operands: tuple[Constant | Type, ...] = ()
    results: tuple[Type, ...] = ()
    attribute: Attribute | None = None
    order: Order = Order.RELAXED
    scope: Scope = Scope.SYSTEM
    space: Space = Space.GENERIC

    @classmethod
    def of(cls, instruction: Instruction) -> Shape:
        return cls(
            instruction.op,
            tuple(value if isinstance(value, Constant) else value.type for value in instruction.operands),
            tuple(result.type for result in instruction.results),
            instruction.attribute,
            instruction.order,
            instruction.scope,
            instruction.space,
        )


@functools.cache
def lowering(shape: Shape, target: Target) -> tuple[str, ...]:
    """The instructions that matter, without their registers."""
    assembly = target.compile(_surrounded(shape)).assembly
    if shape.op not in UNMARKED:
        first, *_, last = MARKER_LINE.finditer(assembly)
        assembly = assembly[first.end() : last.start()]
    lines = (_without_operands(line) for line in assembly.splitlines() if line.strip())
    return tuple(line for line in lines if meaning(line, shape.op))


def _without_operands(line: str) -> str:
    return " ".join([line.split()[0].rstrip(";"), *AMD_MODIFIER.findall(line)])


def _surrounded(shape: Shape) -> Program:
    """A kernel with the instruction between two markers.

    AMD code waits only for accesses that may be pending, so one access of each kind is left pending.
    """
    memory = Register(Pointer(Space.GLOBAL))
    builder = Builder(Function("explained", [memory]))
    thread = builder.value(Op.THREAD_ID, uint32, attribute=Axis.X)
    shared = builder.address_of(Variable("shared", Space.SHARED, 1024 * SLOT, SLOT))
    distance = builder.convert(builder.binary(Op.MUL, thread, SLOT), int64)
    own = {Space.GLOBAL: builder.offset(memory, distance), Space.SHARED: builder.offset(shared, distance)}
    odd = builder.compare(Comparison.NE, builder.binary(Op.AND, thread, 1), 0)

    def operand(given: Constant | Type) -> Value:
        if isinstance(given, Constant):
            return given
        if given == Pointer(Space.GENERIC):
            return builder.select(odd, *(builder.convert(place, given) for place in own.values()))
        if isinstance(given, Pointer):
            return own[given.space]
        return odd if given is bool_ else builder.convert(thread, given)

    operands = [operand(given) for given in shape.operands]
    builder.emit(Op.BARRIER)
    loaded = [builder.load(uint32, place, 8) for place in own.values()]
    for place in own.values():
        builder.store(place, thread, 12)
    builder.emit(Op.SLEEP, Constant(uint32, MARKER))
    results = builder.values(
        shape.op,
        shape.results,
        *operands,
        attribute=shape.attribute,
        order=shape.order,
        scope=shape.scope,
        space=shape.space,
    )
    builder.emit(Op.SLEEP, Constant(uint32, MARKER))
    for number, value in enumerate([*loaded, *results], 1):
        builder.store(own[Space.GLOBAL], value, number * 1024 * SLOT)
    builder.emit(Op.RETURN)
    return Program(builder.function)
