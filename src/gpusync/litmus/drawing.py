"""Draw an execution: a row for each event, and a column for each arrow between two of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gpusync.litmus.model import AXIOMS, Execution
from gpusync.litmus.paths import Kind, MemoryEvent
from gpusync.litmus.relations import Edge, Relation
from gpusync.litmus.search import Run

ARROWS = {
    "po": "program order",
    "dep": "depends on the value read",
    "rf": "is read by",
    "co": "is overwritten by",
    "fr": "reads too early to see",
    "rmw": "the same atomic operation",
    "sw": "synchronizes with",
    "sc": "Fence-SC order",
    "bar": "meets at a barrier",
}


class Row(NamedTuple):
    thread: int
    line: int
    instruction: str
    effect: str


@dataclass(frozen=True)
class Drawing:
    rows: list[Row]
    edges: list[Edge]
    """Between positions in `rows`."""

    def __str__(self) -> str:
        labels = []
        for at, row in enumerate(self.rows):
            starts_thread = at == 0 or self.rows[at - 1].thread != row.thread
            labels.append([f"P{row.thread}" if starts_thread else "", row.instruction, row.effect])
        widths = [max(map(len, column)) + 2 for column in zip(*labels, strict=True)]
        lines = [" " * sum(widths) + "".join(f" {edge.name:<3}" for edge in self.edges)]
        for at, label in enumerate(labels):
            lines.append("".join(map(str.ljust, label, widths)) + self._arrows(at))
        lines.append(
            ", ".join(f"{name}: {ARROWS[name]}" for name in dict.fromkeys(e.name for e in self.edges))
        )
        return "\n".join(line.rstrip() for line in lines).strip("\n")

    def _arrows(self, row: int) -> str:
        marks = [_mark(edge, row) for edge in self.edges]
        last_end = max((column for column, mark in enumerate(marks) if mark in ("o", "v", "^")), default=-1)
        cells = []
        for column, mark in enumerate(marks):
            before, after = ("." if column <= last_end else " "), ("." if column < last_end else " ")
            cells.append(before + (mark or after) + after * 2)
        return "".join(cells)


def _mark(edge: Edge, row: int) -> str:
    if row == edge.target:
        return "v" if edge.source < edge.target else "^"
    if row == edge.source:
        return "o"
    return "|" if min(edge.source, edge.target) < row < max(edge.source, edge.target) else ""


def draw(run: Run) -> Drawing:
    """Draw an allowed execution with all its communication, or a forbidden one with its cycle."""
    execution = run.execution
    events = execution.program.all
    broken = execution.broken_axioms
    edges = AXIOMS[broken[0]](execution).cycle() if broken else _communication(execution)
    hidden = sum(event.thread is None for event in events)
    return Drawing(
        [_row(run, event) for event in events[hidden:]],
        [Edge(source - hidden, name, target - hidden) for source, name, target in edges if source >= hidden],
    )


def _communication(execution: Execution) -> list[Edge]:
    """Every arrow that does not follow from the others."""
    program, co, sc = execution.program, execution.coherence_order, execution.fence_sc_order
    from_reads = execution.from_reads - execution.from_reads @ co - program.read_modify_write
    meetings = execution.barrier_order
    relations: dict[str, Relation] = {
        "rf": execution.reads_from,
        "co": co - co @ co,
        "fr": from_reads,
        "sw": execution.synchronizes_with - sc - meetings,
        "sc": sc - sc @ sc - program.same_thread,
        "bar": Relation.of(meetings.size, ((a, b) for a, b in meetings if a < b or (b, a) not in meetings)),
    }
    return [Edge(a, name, b) for name, relation in relations.items() for a, b in relation]


def _row(run: Run, event: MemoryEvent) -> Row:
    storage = run.execution.program.storage(event)
    effect = ""
    if event.kind is Kind.READ:
        effect = f"reads {storage}={run.evaluate(event)}"
    elif event.kind is Kind.WRITE:
        effect = f"writes {storage}={run.evaluate(event.value)}"
    return Row(event.thread or 0, event.instruction.line, event.instruction.text, effect)
