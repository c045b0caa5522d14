"""A value that each of several paths gives: a helper's result, or that of `a if c else b`."""

from __future__ import annotations

import functools
from typing import NamedTuple

from gpusync.frontends.python import storage
from gpusync.frontends.python.signature import identity
from gpusync.frontends.python.values import Value, describe
from gpusync.frontends.python.variables import unlike
from gpusync.ir.builder import Builder
from gpusync.ir.program import Block, Register
from gpusync.ir.source import Span


class Offer(NamedTuple):
    value: Value
    block: Block
    place: int
    span: Span


class Choice:
    def __init__(self, builder: Builder, name: str) -> None:
        self._builder = builder
        self._name = name
        self._offers: list[Offer] = []

    def offer(self, value: Value) -> None:
        """The path that is being compiled gives `value`."""
        builder = self._builder
        self._offers.append(Offer(value, builder.block, len(builder.block.instructions), builder.span))

    def value(self) -> Value:
        """Where the paths have met. Only now is the type known, so each is revisited to convert to it."""
        first, *others = (offer.value for offer in self._offers)
        if all(identity(other) == identity(first) for other in others):
            return first
        types = [storage.type_of(offer.value) for offer in self._offers]
        for other, type_ in zip(others, types[1:], strict=True):
            if storage.family(type_) != storage.family(types[0]):
                raise unlike(self._name, f"{describe(first)} on one path and {describe(other)} on another")
        joined = functools.reduce(storage.join, types)
        registers = list(map(Register, storage.register_types(joined)))
        builder = self._builder
        here = builder.block, builder.span
        for offer in reversed(self._offers):
            builder.block, builder.span = Block(), offer.span
            for register, operand in zip(
                registers, storage.flatten(builder, offer.value, joined), strict=True
            ):
                builder.move(register, operand)
            offer.block.instructions[offer.place : offer.place] = builder.block.instructions
        builder.block, builder.span = here
        return storage.assemble(joined, iter(registers))
