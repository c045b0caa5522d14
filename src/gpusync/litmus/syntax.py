"""A litmus test as data: a few threads of instructions, and a question about their final state."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from gpusync.ir.types import Order, Scope


class LitmusError(Exception):
    """A test that cannot be read, decided or run."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message if line is None else f"line {line}: {message}")
        self.message = message
        self.line = line


class Proxy(Enum):
    """The path that an access takes to memory."""

    GENERIC = "generic"
    SURFACE = "surface"
    TEXTURE = "texture"
    CONSTANT = "constant"


Operand = str | int
"""A register's name, or a constant. Values are 32-bit signed integers, and wrap."""

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
}


@dataclass(frozen=True, kw_only=True)
class Instruction:
    line: int = field(default=0, compare=False)
    text: str = field(default="", compare=False)

    result: str | None = None
    """The register that it sets."""
    operands: tuple[Operand, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Access(Instruction):
    location: str
    order: Order | None = None
    """None for a weak access."""
    scope: Scope = Scope.THREAD
    proxy: Proxy = Proxy.GENERIC


class Load(Access):
    pass


class Store(Access):
    pass


@dataclass(frozen=True, kw_only=True)
class Update(Access):
    """An `atom`; with no result, a `red`."""

    operation: str
    """One of OPERATIONS, `exch`, or `cas`, whose operands are the expected value and the new one."""


@dataclass(frozen=True, kw_only=True)
class Fence(Instruction):
    order: Order
    scope: Scope
    function: str = "fence"
    """The public function of gpusync that a device runs for it."""


@dataclass(frozen=True, kw_only=True)
class ProxyFence(Instruction):
    proxy: Proxy
    """GENERIC for `fence.proxy.alias`."""


@dataclass(frozen=True, kw_only=True)
class Barrier(Instruction):
    """An arrival. It meets those of its block with the same instance and the same operand, if it has one."""

    instance: int
    waits: bool
    quorum: int | None = None


@dataclass(frozen=True, kw_only=True)
class Compute(Instruction):
    """Arithmetic on two operands. A move adds 0."""

    operation: str


@dataclass(frozen=True, kw_only=True)
class Jump(Instruction):
    """Goes to instruction `target` if its operands are `equal`, or are not. `goto` compares 0 with 0."""

    target: int
    equal: bool


class ThreadPosition(NamedTuple):
    """Where a thread runs. Each number counts within the level before. None is shared with no thread."""

    gpu: int | None
    """None for a thread of the host."""
    cluster: int | None = None
    block: int = 0
    warp: int | None = None

    def distance(self, other: ThreadPosition) -> Scope:
        """The narrowest scope that holds two different threads."""
        if self.gpu is None or self.gpu != other.gpu:
            return Scope.SYSTEM
        if self.block == other.block:
            return Scope.WARP if self.warp is not None and self.warp == other.warp else Scope.BLOCK
        return Scope.CLUSTER if self.cluster is not None and self.cluster == other.cluster else Scope.DEVICE


@dataclass(frozen=True)
class Thread:
    place: ThreadPosition
    code: tuple[Instruction, ...]
    registers: Mapping[str, int]
    """Initial values. Other registers start at 0."""


class Location(NamedTuple):
    """What a name stands for. Two names may share their storage, and their virtual address as well."""

    storage: str
    address: str


class Register(NamedTuple):
    thread: int
    name: str

    def __str__(self) -> str:
        return f"P{self.thread}:{self.name}"


Term = Register | str
"""Something with a final value: a register, or a location's name."""


@dataclass(frozen=True)
class Comparison:
    left: Term | int
    right: Term | int
    equal: bool

    def holds(self, state: Mapping[Term, int]) -> bool:
        left, right = (side if isinstance(side, int) else state[side] for side in self.leaves())
        return (left == right) == self.equal

    def leaves(self) -> Iterator[Term | int]:
        yield from (self.left, self.right)


@dataclass(frozen=True)
class Junction:
    combine: Callable[[Iterator[bool]], bool]
    """`all` or `any`."""
    parts: tuple[Condition, ...]

    def holds(self, state: Mapping[Term, int]) -> bool:
        return self.combine(part.holds(state) for part in self.parts)

    def leaves(self) -> Iterator[Term | int]:
        for part in self.parts:
            yield from part.leaves()


Condition = Comparison | Junction

Outcome = tuple[int, ...]
"""The final value of each of a test's `terms`."""


@dataclass(frozen=True)
class Litmus:
    name: str
    threads: tuple[Thread, ...]
    locations: Mapping[str, Location]
    memory: Mapping[str, int]
    """The initial value of each storage."""
    quantifier: str
    """`exists`, `~exists` or `forall`."""
    condition: Condition
    question: str
    """The quantifier and the condition, as written."""

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        """What the condition looks at."""
        return tuple(dict.fromkeys(leaf for leaf in self.condition.leaves() if not isinstance(leaf, int)))

    def is_sought(self, outcome: Outcome) -> bool:
        """Whether this outcome settles the question: an example for `exists`, else a counterexample."""
        met = self.condition.holds(dict(zip(self.terms, outcome, strict=True)))
        return met != (self.quantifier == "forall")

    def describe(self, outcome: Outcome) -> str:
        return " ".join(f"{term}={value}" for term, value in zip(self.terms, outcome, strict=True))

    def distance(self, first: int, second: int) -> Scope:
        """The narrowest scope that holds both threads."""
        if first == second:
            return Scope.THREAD
        return self.threads[first].place.distance(self.threads[second].place)
