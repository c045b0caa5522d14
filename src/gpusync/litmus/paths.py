"""The paths through one thread's code, as events whose values are still expressions over its reads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from gpusync.ir.types import int32
from gpusync.litmus.syntax import (
    OPERATIONS,
    Barrier,
    Compute,
    Instruction,
    Jump,
    Litmus,
    LitmusError,
    Load,
    Operand,
    Register,
    Store,
    Update,
)

MAX_EVENTS = 64
MAX_STEPS = 200
MAX_PATHS = 1000


class Kind(Enum):
    READ = auto()
    WRITE = auto()
    OTHER = auto()
    """A fence, or an arrival at a barrier."""


@dataclass(frozen=True, eq=False)
class MemoryEvent:
    """An instruction's effect. An update has two, a read and a write."""

    kind: Kind
    thread: int | None
    """None for the initial write of a location."""
    instruction: Instruction
    value: Expression = 0
    """What a write stores, or a barrier's operand."""
    depends_on: frozenset[MemoryEvent] = frozenset()
    """The reads that decide its value, or that it happens at all."""


@dataclass(frozen=True, eq=False)
class Arithmetic:
    operation: str
    left: Expression
    right: Expression
    reads: frozenset[MemoryEvent]


Expression = int | MemoryEvent | Arithmetic
"""A read stands for the value that it returns."""


def calculate(operation: str, left: int, right: int) -> int:
    return int32.wrap(OPERATIONS[operation](left, right))


def _apply(operation: str, left: Expression, right: Expression) -> Expression:
    if isinstance(left, int) and isinstance(right, int):
        return calculate(operation, left, right)
    return Arithmetic(operation, left, right, _reads(left, right))


def _reads(*expressions: Expression) -> frozenset[MemoryEvent]:
    direct = frozenset(each for each in expressions if isinstance(each, MemoryEvent))
    return direct.union(*(each.reads for each in expressions if isinstance(each, Arithmetic)))


class Guard(NamedTuple):
    """What must be true of the values for a path to be the one taken."""

    left: Expression
    right: Expression
    equal: bool

    def holds(self, evaluate: Callable[[Expression], int]) -> bool:
        return (evaluate(self.left) == evaluate(self.right)) == self.equal


@dataclass(frozen=True)
class Path:
    registers: Mapping[str, Expression]
    position: int = 0
    events: tuple[MemoryEvent, ...] = ()
    guards: tuple[Guard, ...] = ()
    control: frozenset[MemoryEvent] = frozenset()
    """The reads that the branches so far have tested."""
    cut: bool = False
    """Whether it stops short, in a loop that has repeated as often as was asked."""
    visits: Mapping[int, Path] = field(default_factory=dict, repr=False)
    """The path as it was when it last came to each loop's start."""
    repeats: int = 0
    steps: int = 0

    def value(self, operand: Operand) -> Expression:
        return operand if isinstance(operand, int) else self.registers.get(operand, 0)


def thread_paths(test: Litmus, thread: int, unroll: int) -> list[Path]:
    """Every path on which loops with an effect repeat at most `unroll` times, and those cut off there."""
    walker = _Walker(test, thread, unroll)
    code = test.threads[thread].code
    finished, pending = [], [Path(test.threads[thread].registers)]
    while pending:
        path = pending.pop()
        if path.cut or path.position == len(code):
            finished.append(path)
        elif path.steps > MAX_STEPS or len(path.events) > MAX_EVENTS or len(finished) > MAX_PATHS:
            limits = f"{MAX_EVENTS} events, {MAX_STEPS} steps and {MAX_PATHS} paths"
            raise LitmusError(f"P{thread} is past the model's limits of {limits}", code[path.position].line)
        else:
            pending.extend(walker.step(path))
    return finished


class _Walker:
    def __init__(self, test: Litmus, thread: int, unroll: int) -> None:
        self.thread = thread
        self.unroll = unroll
        self.code = test.threads[thread].code
        observed = {term.name for term in test.terms if isinstance(term, Register) and term.thread == thread}
        self.live = _live_registers(self.code, observed)
        jumps = [(at, jump) for at, jump in enumerate(self.code) if isinstance(jump, Jump)]
        self.loop_starts = {jump.target for at, jump in jumps if jump.target <= at}

    def step(self, path: Path) -> Iterator[Path]:
        if path.position in self.loop_starts:
            if earlier := path.visits.get(path.position):
                if self._was_idle(earlier, path):
                    return
                # A loop that counts to a constant has no guards, and runs to its end.
                path = replace(path, repeats=path.repeats + (path.guards != earlier.guards))
                if path.repeats > self.unroll:
                    yield replace(path, cut=True)
                    return
            path = replace(path, visits={**path.visits, path.position: path})
        instruction = self.code[path.position]
        values = [path.value(operand) for operand in instruction.operands]
        path = replace(path, position=path.position + 1, steps=path.steps + 1)
        match instruction:
            case Compute():
                yield _assign(path, instruction, _apply(instruction.operation, *values))
            case Load():
                yield self._read(path, instruction)
            case Store():
                yield self._emit(path, Kind.WRITE, instruction, *values)
            case Update():
                yield from self._update(self._read(path, instruction), instruction, values)
            case Jump():
                for branch, equal in _compare(path, *values):
                    branch = replace(branch, control=branch.control | _reads(*values))
                    yield (
                        replace(branch, position=instruction.target) if equal == instruction.equal else branch
                    )
            case _:
                yield self._emit(path, Kind.OTHER, instruction, *values)

    def _was_idle(self, before: Path, after: Path) -> bool:
        """Whether a loop's iteration had no effect. Leaving it out of an execution forbids nothing."""
        turn = after.events[len(before.events) :]
        if any(event.kind is Kind.WRITE or isinstance(event.instruction, Barrier) for event in turn):
            return False
        return all(before.value(name) == after.value(name) for name in self.live[after.position])

    def _update(self, path: Path, update: Update, values: Sequence[Expression]) -> Iterator[Path]:
        old = path.events[-1]
        if update.operation == "cas":
            expected, new = values
            for branch, swaps in _compare(path, old, expected):
                # ISA 8.4: an atomic operation is a write only if it results in one.
                yield self._emit(branch, Kind.WRITE, update, new, old, expected) if swaps else branch
        else:
            new = values[0] if update.operation == "exch" else _apply(update.operation, old, values[0])
            yield self._emit(path, Kind.WRITE, update, new)

    def _read(self, path: Path, instruction: Instruction) -> Path:
        path = self._emit(path, Kind.READ, instruction)
        return _assign(path, instruction, path.events[-1])

    def _emit(
        self, path: Path, kind: Kind, instruction: Instruction, value: Expression = 0, *tested: Expression
    ) -> Path:
        event = MemoryEvent(kind, self.thread, instruction, value, path.control | _reads(value, *tested))
        return replace(path, events=(*path.events, event))


def _assign(path: Path, instruction: Instruction, value: Expression) -> Path:
    if instruction.result is None:
        return path
    return replace(path, registers={**path.registers, instruction.result: value})


def _compare(path: Path, left: Expression, right: Expression) -> Iterator[tuple[Path, bool]]:
    """The path for each answer that `left == right` may have."""
    if isinstance(left, int) and isinstance(right, int):
        yield path, left == right
    else:
        for equal in (False, True):
            yield replace(path, guards=(*path.guards, Guard(left, right, equal))), equal


def _live_registers(code: Sequence[Instruction], observed: Collection[str]) -> list[set[str]]:
    """For each position, the registers whose value there may still matter."""
    live: list[set[str]] = [*(set() for _ in code), set(observed)]
    changed = True
    while changed:
        changed = False
        for at, instruction in reversed(list(enumerate(code))):
            after = live[at + 1]
            if isinstance(instruction, Jump):
                always = instruction.equal and instruction.operands == (0, 0)
                after = live[instruction.target] | (set() if always else after)
            used = {operand for operand in instruction.operands if isinstance(operand, str)}
            before = used | (after - {instruction.result})
            changed |= before != live[at]
            live[at] = before
    return live
