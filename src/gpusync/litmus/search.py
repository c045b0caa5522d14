"""Enumerate a test's executions.

The choices are made one at a time. A further choice only adds pairs to the model's relations, so an axiom
that a partial execution breaks stays broken, and its completions need not be tried.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpusync.litmus.barriers import barrier_orders
from gpusync.litmus.model import Execution, Program
from gpusync.litmus.paths import Event, Expression, calculate, thread_paths
from gpusync.litmus.relations import Relation
from gpusync.litmus.syntax import Litmus, Outcome, Register, Term

UNROLL = 2
LIMIT = 100_000

Choice = Sequence[tuple[int, int]]
"""Pairs of events, of which an execution has exactly one."""


class SearchLimit(Exception):
    """The search has tried as many partial executions as it may."""


@dataclass(frozen=True)
class Run:
    """An execution with all of its choices made, and the value of each read."""

    execution: Execution
    values: Mapping[Event, int]

    def evaluate(self, expression: Expression) -> int:
        return _Evaluator({}, self.values).evaluate(expression)

    @property
    def finishes(self) -> bool:
        return not any(path.cut for path in self.execution.program.paths)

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

    def runs(self, tolerance: int = 0, total: bool = False) -> Iterator[Run]:
        """The executions that break at most `tolerance` axioms. `total` orders even the writes that race."""
        for paths in itertools.product(*self.paths):
            self._spend()
            yield from self._runs_of(Program(self.test, paths), tolerance, total)

    def _runs_of(self, program: Program, tolerance: int, total: bool) -> Iterator[Run]:
        strong, nothing = program.morally_strong, program.nothing
        ordered_writes = program.conflict if total else strong
        write_pairs = _directions(program.writes @ ordered_writes @ program.writes)
        fence_pairs = _directions(program.sc_fences @ strong @ program.sc_fences)
        visible = program.reads @ program.same_location @ program.writes
        sources = [[(write, read) for write in visible.successors(read)] for read, _ in program.reads]
        initial = (program.initial_writes @ program.same_location @ program.writes).named("co")
        start = Execution(program, nothing.named("rf"), initial, nothing.named("sc"), nothing)

        for ordered in self._choose(start, "write_order", write_pairs, tolerance):
            for sourced in self._choose(ordered, "reads_from", sources, tolerance):
                for values in self._values(sourced):
                    for barriers in barrier_orders(program, Run(sourced, values).evaluate):
                        met = replace(sourced, barrier_order=barriers) if barriers else sourced
                        for execution in self._choose(met, "fence_sc_order", fence_pairs, tolerance):
                            yield Run(execution, values)

    def _choose(
        self, execution: Execution, field: str, choices: Sequence[Choice], tolerance: int
    ) -> Iterator[Execution]:
        """Each way to add one pair from every choice to the relation called `field`."""
        if len(execution.broken_axioms) > tolerance:
            return
        so_far: Relation = getattr(execution, field)
        undecided = [choice for choice in choices if not any(pair in so_far for pair in choice)]
        if not undecided:
            yield execution
            return
        for pair in undecided[0]:
            self._spend()
            extended = so_far.including([pair])
            if field == "write_order":
                # Kept transitive, so that it stays an order and settles the pairs that follow from it.
                extended = extended.plus.named(so_far.origin)
            elif not extended.plus.is_irreflexive:
                continue
            change: dict[str, Any] = {field: extended}
            yield from self._choose(replace(execution, **change), field, undecided[1:], tolerance)

    def _values(self, execution: Execution) -> Iterator[Mapping[Event, int]]:
        """What the reads return, if that takes each thread along its path."""
        program = execution.program
        sources = {program.all[read]: program.all[write] for write, read in execution.reads_from}
        guards = [guard for path in program.paths for guard in path.guards]
        guesses = {0}
        if "No Thin Air" in execution.broken_axioms:
            guesses |= {leaf for leaf in self.test.condition.leaves() if isinstance(leaf, int)}
        for guess in sorted(guesses):
            evaluator = _Evaluator(sources, {}, guess)
            evaluate = evaluator.evaluate
            values = {read: evaluate(read) for read in sources}
            justified = all(values[read] == evaluate(write.value) for read, write in sources.items())
            if justified and all((evaluate(a) == evaluate(b)) == equal for a, b, equal in guards):
                yield values

    def _spend(self) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise SearchLimit


def _directions(symmetric: Relation) -> list[Choice]:
    return [[(a, b), (b, a)] for a, b in symmetric if a < b]


class _Evaluator:
    """A read whose value depends on itself takes the `guess`."""

    def __init__(self, sources: Mapping[Event, Event], known: Mapping[Event, int], guess: int = 0) -> None:
        self.sources = sources
        self.known: dict[Expression, int] = {read: value for read, value in known.items()}
        self.guess = guess

    def evaluate(self, expression: Expression) -> int:
        if isinstance(expression, int):
            return expression
        if expression not in self.known:
            if isinstance(expression, Event):
                self.known[expression] = self.guess
                value = self.evaluate(self.sources[expression].value)
            else:
                left, right = self.evaluate(expression.left), self.evaluate(expression.right)
                value = calculate(expression.operation, left, right)
            self.known[expression] = value
        return self.known[expression]
