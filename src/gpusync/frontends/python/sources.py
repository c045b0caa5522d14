"""The assignments that may have given a variable its value, and the type that holds any of them.

An assignment emits nothing by itself. When a variable is read after paths have met, each assignment that
reaches the read gets a move into registers of the type that the read needs. So an assignment never changes
the type of a read that it cannot reach.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from gpusync.frontends.python import literals, storage
from gpusync.frontends.python.choice import Offer
from gpusync.frontends.python.storage import HeldNumber, StaticType
from gpusync.frontends.python.values import Weak, is_static
from gpusync.ir.builder import Builder
from gpusync.ir.program import Register
from gpusync.ir.source import CompileError, Span

Typing = StaticType | CompileError | None
"""A type, or the error to raise if the variable is read, or None if the variable has no value."""


class Source:
    """One assignment, or a place where paths meet, whose `parents` are the sources on those paths."""

    def __init__(self, type_: Typing, parents: Sequence[Source] = (), offer: Offer | None = None) -> None:
        self.type = type_
        self.parents = list(parents)
        self.offer = offer
        self.is_computed: bool = any(parent.is_computed for parent in parents)
        """Whether the value may be a Python number that is neither a literal nor a plain copy of one."""
        self.filled: dict[StaticType, list[Register]] = {}
        """The registers in which reads expect the value, by their `storage.bare` type."""

    def either(self, other: Source) -> Source:
        return self if self is other else Source(_joined(self.type, other.type), (self, other))

    def fill(self, builder: Builder, type_: StaticType, registers: list[Register]) -> None:
        """Have every assignment that reaches here leave its value in `registers`."""
        pending = [self]
        while pending:
            source = pending.pop()
            if type_ not in source.filled:
                source.filled[type_] = registers
                pending += source.parents
                if source.offer:
                    source.offer.deliver(builder, type_, registers)


class Head(Source):
    """A variable at the head of a loop. Until the body has been compiled, its type is a guess."""

    def __init__(
        self, key: Hashable, entry: Source | None, guess: StaticType | None, only_widens: bool
    ) -> None:
        self.key = key
        """Identifies this loop and variable in every pass over the function."""
        self.found: Typing = entry.type if entry else None
        """The type that holds the value on entry, and at each jump back so far."""
        self.refusal: CompileError | None = None
        """The error to raise for a read of the variable, if this pass has every type right."""
        self.repeats = False
        type_ = _joined(self.found, guess)
        # The two can conflict, where the guess came from a pass that had other types wrong.
        super().__init__(self.found if isinstance(type_, CompileError) else type_, [entry] if entry else [])
        if only_widens:
            self.found = self.type

    def repeat(self, builder: Builder, name: str, source: Source) -> None:
        """Note a jump back to the head, at which the variable's value comes from `source`."""
        self.repeats = True
        self.parents.append(source)
        offers = list(self._offers_since(source))
        for offer, is_computed in sorted(offers, key=lambda each: not is_static(each[0].value)):
            type_ = storage.type_of(offer.value)
            if is_computed and not isinstance(self.found, CompileError):
                type_ = storage.map_numbers(_repeated, type_, self.found or type_)
            self.found = _joined(self.found, type_)
            if isinstance(self.found, CompileError):
                self.refusal = given_both(name, self.found, offer.span)
            elif self.found:
                self._refuse_small_counter(name, offer, type_, self.found)
        for type_, registers in self.filled.items():
            # A guess that is too narrow may not take the value. It is put right in the next pass.
            with suppress(*[CompileError] * (self.found != self.type)):
                source.fill(builder, type_, registers)

    def abandon(self, source: Source) -> None:
        """Note the types assigned before an error in the body, since a wider guess may remove the error."""
        self.repeats = True
        self.found = _joined(self.type, source.type)

    def _offers_since(self, source: Source) -> Iterator[tuple[Offer, bool]]:
        """The assignments between this head and `source`. Unlike `source.type`, they include no guess."""
        pending, seen = [source], set[Source]([self])
        while pending:
            if (source := pending.pop()) not in seen:
                seen.add(source)
                pending += source.parents
                if source.offer:
                    yield source.offer, source.is_computed

    def _refuse_small_counter(self, name: str, offer: Offer, given: StaticType, held: StaticType) -> None:
        """Refuse a counter that is a Python number on one path and has a small dtype on another.

        No type suits both: the Python number would overflow the dtype, and a wider type would not wrap.
        """
        for new, old in zip(storage.leaves(given), storage.leaves(held), strict=True):
            is_counter = isinstance(new, HeldNumber) and not new.weak and new.literals == literals.ANY
            if is_counter and isinstance(old, HeldNumber) and literals.is_small(old.dtype):
                message = f"{name} changes in this loop as a Python number, but may also be {old.dtype}"
                fix = f"use two names, or give it one type, as in `{name}: gs.{_wider(old)} = 0`"
                self.refusal = CompileError(message, at=offer.span, fix=fix)


def given_both(name: str, error: CompileError, at: Span | None = None) -> CompileError:
    return CompileError(f"{error.message}, and {name} is given both", at=at, fix=error.fix)


def _wider(number: HeldNumber) -> str:
    return "float32" if number.dtype.is_float else "int64"


def _repeated(new: HeldNumber, old: HeldNumber) -> HeldNumber:
    """A Python number that a loop changes may become as large as any count."""
    if (
        new.weak
        and (new.literals == literals.ANY or not new.literals <= old.literals)
        and new.dtype.bits == 64
    ):
        return HeldNumber(new.dtype, max(new.weak, Weak.COUNT), literals.ANY)
    return new


def _joined(left: Typing, right: Typing) -> Typing:
    if left is None or isinstance(right, CompileError):
        return right
    if right is None or isinstance(left, CompileError) or left == right:
        return left
    try:
        return storage.join(left, right)
    except CompileError as error:
        return error
