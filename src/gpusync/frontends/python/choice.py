"""A value that depends on the path taken: a helper's result, or that of `a if c else b`."""

from __future__ import annotations

import functools
from typing import NamedTuple

from gpusync.frontends.python import storage
from gpusync.frontends.python.signature import identity
from gpusync.frontends.python.storage import StaticType
from gpusync.frontends.python.values import Value, describe
from gpusync.ir.builder import Builder
from gpusync.ir.program import Block, Instruction, Register
from gpusync.ir.source import CompileError, Span


class Offer(NamedTuple):
    """A value on one path. Which registers it goes to, and in what type, is known only once paths meet."""

    value: Value
    block: Block
    after: Instruction | None
    span: Span

    @classmethod
    def here(cls, builder: Builder, value: Value) -> Offer:
        instructions = builder.block.instructions
        return cls(value, builder.block, instructions[-1] if instructions else None, builder.span)

    def deliver(self, builder: Builder, type_: StaticType, registers: list[Register]) -> None:
        """Go back to where the value was offered, and convert it there into `registers`."""
        here = builder.block, builder.span
        builder.block, builder.span = Block(), self.span
        try:
            for register, operand in zip(registers, storage.flatten(builder, self.value, type_), strict=True):
                builder.move(register, operand)
            place = self.block.instructions.index(self.after) + 1 if self.after else 0
            self.block.instructions[place:place] = builder.block.instructions
        except CompileError as error:
            error.at = error.at or self.span
            raise
        finally:
            builder.block, builder.span = here


class Choice:
    def __init__(self, builder: Builder, name: str) -> None:
        self._builder = builder
        self._name = name
        self._offers: list[Offer] = []

    def offer(self, value: Value) -> None:
        """The path that is being compiled gives `value`."""
        self._offers.append(Offer.here(self._builder, value))

    def value(self) -> Value:
        """The value where the paths have met. Its type is now known, so each path gets its conversion."""
        first, *others = (offer.value for offer in self._offers)
        if all(identity(other) == identity(first) for other in others):
            return first
        types = [storage.type_of(offer.value) for offer in self._offers]
        for other, type_ in zip(others, types[1:], strict=True):
            if storage.family(type_) != storage.family(types[0]):
                raise unlike(self._name, f"{describe(first)} on one path and {describe(other)} on another")
        joined = functools.reduce(storage.join, types)
        registers = list(map(Register, storage.register_types(joined)))
        for offer in self._offers:
            offer.deliver(self._builder, joined, registers)
        return storage.assemble(joined, iter(registers))


def unlike(name: str, description: str) -> CompileError:
    fix = "give it one kind of value on every path; to choose an order or scope, use gs.Order or gs.Scope"
    return CompileError(f"{name} is {description}", fix=fix)
