"""Binary relations over the events of one execution, with the operators that memory models are written in.

A relation remembers how it was made, so it can say why it holds of a pair. That is how a forbidden outcome
gets its cycle from the same lines that forbid it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Edge(NamedTuple):
    source: int
    name: str
    target: int


@functools.cache
def _masks(size: int) -> tuple[int, int, int]:
    """The first row, the first column and the diagonal of a square matrix of bits."""
    column = sum(1 << row * size for row in range(size))
    diagonal = sum(1 << row * (size + 1) for row in range(size))
    return (1 << size) - 1, column, diagonal


class Relation:
    """A set of pairs of numbers below `size`. The pair (a, b) is bit `a * size + b` of one integer."""

    __slots__ = ("bits", "origin", "parts", "size")

    def __init__(self, size: int, bits: int = 0, origin: str = "", *parts: Relation) -> None:
        self.size = size
        self.bits = bits
        self.origin = origin
        """The operator that made it from its `parts`; with no parts, its name."""
        self.parts = parts

    @classmethod
    def of(cls, size: int, pairs: Iterable[tuple[int, int]], name: str = "") -> Relation:
        return cls(size, sum(1 << a * size + b for a, b in set(pairs)), name)

    def named(self, name: str) -> Relation:
        """The same pairs, each explained as one edge of this name."""
        return Relation(self.size, self.bits, name)

    def including(self, pair: tuple[int, int]) -> Relation:
        return Relation(self.size, self.bits | 1 << pair[0] * self.size + pair[1], self.origin)

    def __or__(self, other: Relation) -> Relation:
        return Relation(self.size, self.bits | other.bits, "|", self, other)

    def __and__(self, other: Relation) -> Relation:
        return Relation(self.size, self.bits & other.bits, "filter", self)

    def __sub__(self, other: Relation) -> Relation:
        return Relation(self.size, self.bits & ~other.bits, "filter", self)

    def __matmul__(self, other: Relation) -> Relation:
        """Composition: a step of this relation, then a step of the other."""
        size, left, right, bits = self.size, self.bits, other.bits, 0
        row, column, _ = _masks(size)
        while left and right:
            # Multiplying a column by a row puts a copy of the row wherever the column has a bit.
            bits |= (left & column) * (right & row)
            left >>= 1
            right >>= size
        return Relation(size, bits, "@", self, other)

    @property
    def plus(self) -> Relation:
        """One or more steps."""
        size, bits = self.size, self.bits
        row, column, _ = _masks(size)
        for middle in range(size if bits else 0):
            bits |= (bits >> middle & column) * (bits >> middle * size & row)
        return Relation(size, bits, "+", self)

    @property
    def optional(self) -> Relation:
        """No step, or one."""
        return self | Relation(self.size, _masks(self.size)[2])

    @property
    def star(self) -> Relation:
        """Any number of steps."""
        return self.plus.optional

    @property
    def inverse(self) -> Relation:
        return Relation.of(self.size, ((b, a) for a, b in self))

    @property
    def is_irreflexive(self) -> bool:
        return not self.bits & _masks(self.size)[2]

    def __contains__(self, pair: tuple[int, int]) -> bool:
        return bool(self.bits >> pair[0] * self.size + pair[1] & 1)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        bits = self.bits
        while bits:
            yield divmod((bits & -bits).bit_length() - 1, self.size)
            bits &= bits - 1

    def __bool__(self) -> bool:
        return bool(self.bits)

    def successors(self, event: int) -> list[int]:
        return [other for other in range(self.size) if (event, other) in self]

    def cycle(self) -> list[Edge]:
        """A short way from some event back to itself. The relation must not be irreflexive."""
        return min((self.why(a, b) for a, b in self if a == b), key=len)

    def why(self, a: int, b: int) -> list[Edge]:
        """Edges of named relations that lead from `a` to `b`, which must be related."""
        match self.origin, self.parts:
            case "filter", (whole,):
                return whole.why(a, b)
            case "|", parts:
                return min((part.why(a, b) for part in parts if (a, b) in part), key=len)
            case "@", (first, second):
                middles = (middle for middle in first.successors(a) if (middle, b) in second)
                return min((first.why(a, middle) + second.why(middle, b) for middle in middles), key=len)
            case "+", (step,):
                return step._shortest_walk(a, b)
        return [Edge(a, self.origin, b)] if self.origin else []

    def _shortest_walk(self, start: int, end: int) -> list[Edge]:
        walks: dict[int, list[Edge]] = {}
        frontier: list[tuple[int, list[Edge]]] = [(start, [])]
        for event, walk in frontier:
            for successor in self.successors(event):
                if successor not in walks:
                    walks[successor] = walk + self.why(event, successor)
                    frontier.append((successor, walks[successor]))
        return walks[end]
