"""Enumerate a test's executions.

The choices are made one at a time. A further choice only adds pairs to the model's relations, so an axiom
that a partial execution breaks stays broken, and its completions need not be tried.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpusync.litmus.barriers import barrier_orders
from gpusync.litmus.model import Execution, Program
from gpusync.litmus.paths import MAX_EVENTS, Arithmetic, Expression, MemoryEvent, calculate, thread_paths
from gpusync.litmus.relations import Relation
from gpusync.litmus.syntax import Litmus, LitmusError, Outcome, Register, Term

UNROLL = 2
LIMIT = 100_000
_STEPS_OF_SAMPLES = 1000
_HOPELESS = 10
"""A search is given up if its estimate is this many times its limit, unless the user has raised that."""


class Choice(NamedTuple):
    """An execution has exactly one of these pairs, in the relation of that name."""

    relation: str
    pairs: Sequence[tuple[int, int]]


class SearchLimit(Exception):
    """The search has tried as many partial executions as it may, or would have to. The message says which."""


@dataclass(frozen=True)
class Run:
    """An execution, and the value of each of its reads."""

    execution: Execution
    values: Mapping[MemoryEvent, int]

    def evaluate(self, expression: Expression) -> int:
        return _Evaluator(self.values).evaluate(expression)

    @property
    def finishes(self) -> bool:
        return not any(path.cut for path in self.execution.program.paths)

    @property
    def is_sought(self) -> bool:
        return self.finishes and any(map(self.execution.program.test.is_sought, self.outcomes()))

    def outcomes(self) -> Iterator[Outcome]:
        """Several, if writes race to be a location's last."""
        return itertools.product(*map(self._final_values, self.execution.program.test.terms))

    def _final_values(self, term: Term) -> list[int]:
        program = self.execution.program
        if isinstance(term, Register):
            return [self.evaluate(program.paths[term.thread].value(term.name))]
        storage = program.test.locations[term].storage
        overwritten = {earlier for earlier, _ in self.execution.coherence_order}
        last = (program.all[write] for write, _ in program.writes if write not in overwritten)
        return [self.evaluate(write.value) for write in last if program.storage(write) == storage]


class Search:
    def __init__(self, test: Litmus, unroll: int = UNROLL, limit: int = LIMIT) -> None:
        self.test = test
        self.paths = [thread_paths(test, thread, unroll) for thread in range(len(test.threads))]
        self.steps_left = limit
        events = len(test.memory) + sum(
            max((len(path.events) for path in own), default=0) for own in self.paths
        )
        if events > MAX_EVENTS:
            raise LitmusError(f"the test has {events} events; the model's limit is {MAX_EVENTS}")
        self._limit, self._may_give_up = limit, limit <= LIMIT

    def runs(self, tolerance: int = 0, total: bool = False) -> Iterator[Run]:
        """The allowed executions; or, with a `tolerance`, those that settle the test's question and break at
        most that many axioms. `total` orders even the writes that race."""
        for paths in itertools.product(*self.paths):
            program = Program(self.test, paths)
            self._spend(len(program.all))
            yield from self._runs_of(program, tolerance, total)

    def _runs_of(self, program: Program, tolerance: int, total: bool) -> Iterator[Run]:
        fences = _directions("fence_sc_order", program.sc_fences @ program.morally_strong @ program.sc_fences)
        # Where nothing can race, further Fence-SC orders would only repeat the first one's outcome.
        enough = None if tolerance or program.conflict - program.morally_strong else 1

        for execution in self._choose(_unchosen(program), _communication(program, total), tolerance):
            for partial in self._evaluated(execution):
                if tolerance and not partial.is_sought:
                    continue
                for barriers in barrier_orders(program, partial.evaluate):
                    met = replace(execution, barrier_order=barriers) if barriers else execution
                    for complete in itertools.islice(self._choose(met, fences, tolerance), enough):
                        yield Run(complete, partial.values)

    def _choose(self, execution: Execution, choices: Sequence[Choice], tolerance: int) -> Iterator[Execution]:
        """Each way to make all the choices."""
        if not _is_viable(execution, tolerance):
            return
        ways, later = _next_choice(execution, choices)
        for way in ways:
            self._spend(1)
            if not tolerance:
                self._give_up_if_hopeless()
            yield from self._choose(way, later, tolerance)
        if not ways:
            yield execution

    def estimated_steps(self) -> int:
        """About how many steps `runs` takes, from some random ways down the tree of choices.

        This is Knuth's estimate ("Estimating the efficiency of backtrack programs", 1975). Its mean is the
        true number, but for the choices of barriers and fences, which it leaves out.
        """
        generator, samples, total, spent = random.Random(0), 0, 0, 0
        while spent < _STEPS_OF_SAMPLES:
            program = Program(self.test, [*map(generator.choice, self.paths)])
            alike, viable = math.prod(map(len, self.paths)), [_unchosen(program)]
            choices: Sequence[Choice] = _communication(program, total=False)
            samples, total, spent = (
                samples + 1,
                total + alike * len(program.all),
                spent + len(program.all) + 1,
            )
            while viable:
                alike *= len(viable)
                ways, choices = _next_choice(generator.choice(viable), choices)
                total, spent = total + alike * len(ways), spent + len(ways)
                viable = [way for way in ways if _is_viable(way, 0)]
        return total // samples

    def _evaluated(self, execution: Execution) -> Iterator[Run]:
        """Work out the reads' values. For a value out of thin air, try each constant in the condition."""
        guesses = {0}
        if "No Thin Air" in execution.broken_axioms:
            guesses |= {leaf for leaf in self.test.condition.leaves() if isinstance(leaf, int)}
        sources = _sources(execution)
        for guess in sorted(guesses):
            evaluate = _Evaluator(sources, guess).evaluate
            values = {read: evaluate(read) for read in sources}
            justified = all(values[read] == evaluate(value) for read, value in sources.items())
            if justified and all(guard.holds(evaluate) for guard in execution.program.guards):
                yield Run(execution, values)

    def _spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise SearchLimit(f"the search stopped after {self._limit:,} steps")

    def _give_up_if_hopeless(self) -> None:
        """Once the search has taken many steps, estimate how many it needs, and give up if far too many."""
        if self._may_give_up and self._limit - self.steps_left > _STEPS_OF_SAMPLES:
            self._may_give_up = False
            if (steps := self.estimated_steps()) > _HOPELESS * self._limit:
                needed = f"some 10^{round(math.log10(steps))} steps, and the limit is {self._limit:,}"
                raise SearchLimit(f"the test is too large: it needs {needed}")


def _unchosen(program: Program) -> Execution:
    nothing = program.nothing
    initial = (program.initial_writes @ program.same_location @ program.writes).named("co")
    return Execution(program, nothing.named("rf"), initial, nothing.named("sc"), nothing)


def _is_viable(execution: Execution, tolerance: int) -> bool:
    return not _leaves_its_path(execution) and len(execution.broken_axioms) <= tolerance


def _next_choice(execution: Execution, choices: Sequence[Choice]) -> tuple[list[Execution], Sequence[Choice]]:
    """Each way to make the first choice that is still open, and the choices after that one."""
    for made, (name, pairs) in enumerate(choices, 1):
        so_far: Relation = getattr(execution, name)
        if not any(pair in so_far for pair in pairs):
            # The orders stay transitive, so no later choice can give them a cycle.
            changes: list[dict[str, Any]] = [
                {name: so_far.including(pair).plus.named(so_far.origin)} for pair in pairs
            ]
            return [replace(execution, **change) for change in changes], choices[made:]
    return [], ()


def _communication(program: Program, total: bool) -> list[Choice]:
    """A source for each read and a direction for each pair of writes, in an order that fails early.

    One location is settled before the next, the most contended first: flags decide what data can be seen.
    """
    visible = program.reads @ program.same_location @ program.writes
    updates = program.read_modify_write @ program.read_modify_write.inverse

    def sources(reads: Relation) -> list[Choice]:
        return [
            Choice("reads_from", [(write, read) for write in visible.successors(read)]) for read, _ in reads
        ]

    def location(choice: Choice) -> tuple[int, str | None]:
        event = choice.pairs[0][1]
        everyone = program.same_location.optional.successors(event)
        return -sum((each, each) in program.strong for each in everyone), program.storage(program.all[event])

    ordered = program.conflict if total else program.morally_strong
    writes = _directions("write_order", program.writes @ ordered @ program.writes)
    return sorted([*sources(updates), *writes, *sources(program.reads - updates)], key=location)


def _directions(relation: str, symmetric: Relation) -> list[Choice]:
    return [Choice(relation, [(a, b), (b, a)]) for a, b in symmetric if a < b]


def _sources(execution: Execution) -> dict[MemoryEvent, Expression]:
    events = execution.program.all
    return {events[read]: events[write].value for write, read in execution.reads_from}


def _leaves_its_path(execution: Execution) -> bool:
    """Whether the reads that have a source so far send a thread down another branch."""
    if not execution.program.guards:
        return False
    sources = _sources(execution)
    for guard in execution.program.guards:
        with contextlib.suppress(_Unknown):
            if not guard.holds(_Evaluator(sources).evaluate):
                return True
    return False


class _Unknown(Exception):
    """A read has no source yet, or its value depends on itself."""


class _Evaluator:
    def __init__(self, sources: Mapping[MemoryEvent, Expression], guess: int | None = None) -> None:
        """A read whose value depends on itself takes the `guess`."""
        self.sources = sources
        self.guess = guess
        self.known: dict[Expression, int | None] = {}

    def evaluate(self, expression: Expression) -> int:
        if isinstance(expression, int):
            return expression
        if expression not in self.known:
            if isinstance(expression, Arithmetic):
                left, right = self.evaluate(expression.left), self.evaluate(expression.right)
                self.known[expression] = calculate(expression.operation, left, right)
            elif expression in self.sources:
                self.known[expression] = self.guess
                self.known[expression] = self.evaluate(self.sources[expression])
        value = self.known.get(expression)
        if value is None:
            raise _Unknown
        return value
