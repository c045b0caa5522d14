"""Infer the types of variables at the heads of loops.

Such a type must hold what the loop's body assigns, which is not known until the body has been compiled. So
the compiler guesses, and makes further passes over the function until every guess has proved right.
"""

from __future__ import annotations

from collections.abc import Hashable

from gpusync.frontends.python import storage
from gpusync.frontends.python.sources import Head, Source, Typing
from gpusync.frontends.python.storage import HeldNumber, StaticType
from gpusync.frontends.python.values import Weak
from gpusync.ir.source import CompileError

MOST_EXPANSIONS = 50_000


class Inference:
    """What one pass over a function has learnt, for the next pass to use."""

    def __init__(self) -> None:
        self._guesses: dict[Hashable, StaticType] = {}
        self._heads: list[Head] = []
        self._numbers: dict[Hashable, int] = {}
        self._expansions = 0
        self._dtypes_settled = False
        self._carried_more = False
        self._tried: list[object] = []
        self._only_widens = False
        """Set once the guesses cycle, as they can if a loop swaps its variables. Types then only widen."""
        self.carried: set[Hashable] = set()
        """The variables that one iteration of an unrolled loop may pass on to the next.
        """

    def expand(self) -> None:
        """Count one inlined call or unrolled iteration."""
        self._expansions += 1
        if self._expansions > MOST_EXPANSIONS:
            message = f"the kernel has more than {MOST_EXPANSIONS:,} unrolled iterations and inlined calls"
            self._heads, self._carried_more = [], False
            raise CompileError(message, fix="use range for static_range, or @gs.function(inline=False)")

    def number(self, call: Hashable) -> int:
        """A short name for a call, the same in every pass."""
        return self._numbers.setdefault(call, len(self._numbers))

    def carry(self, variable: Hashable) -> None:
        self._carried_more |= variable not in self.carried
        self.carried.add(variable)

    def head(self, key: Hashable, entry: Source | None) -> Head:
        self._heads.append(Head(key, entry, self._guesses.get(key), self._only_widens))
        return self._heads[-1]

    def _wrong(self) -> list[Head]:
        """The heads that were read with another type than they turned out to need."""
        typed = (head for head in self._heads if head.filled and not isinstance(head.found, CompileError))
        return [head for head in typed if head.found != head.type]

    def may_mend(self) -> bool:
        """Whether an error in this pass may have come from a wrong guess."""
        return self._carried_more or any(head.repeats for head in self._wrong())

    def settled(self) -> bool:
        """Whether the pass that has just ended had every type right. If so, raise its type errors."""
        if self._wrong():
            return False
        for head in self._heads:
            if head.filled and head.refusal:
                raise head.refusal
        return True

    def restart(self, *, finished: bool) -> None:
        # While `total = 0` is still taken for a Python number, so is everything computed from it. Those
        # numbers must not widen the types that they meet, so they count as 0 until the dtypes have settled.
        self._dtypes_settled |= all(_dtypes(head.found) == _dtypes(head.type) for head in self._wrong())
        if finished:
            self._guesses = {}
        for head in self._heads:
            if head.repeats and head.found and not isinstance(head.found, CompileError):
                guess = head.found if self._dtypes_settled else storage.map_numbers(_as_zero, head.found)
                self._guesses[head.key] = guess
        if finished:
            trial = dict(self._guesses), self._dtypes_settled, len(self.carried)
            if trial in self._tried:
                self._only_widens = self._dtypes_settled = True
            self._tried.append(trial)
        self._heads, self._expansions, self._carried_more = [], 0, False


def _dtypes(type_: Typing) -> Typing:
    return type_ if type_ is None or isinstance(type_, CompileError) else storage.bare(type_)


def _as_zero(number: HeldNumber) -> HeldNumber:
    if not number.weak:
        return number._replace(literals=number.literals and frozenset([0]))
    return HeldNumber(number.dtype, Weak.LITERAL, frozenset([0]))
