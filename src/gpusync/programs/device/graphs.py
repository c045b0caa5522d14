"""Graphs: descriptions of work, of which each launch makes a fresh copy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gpusync.programs.device.streams import Event
from gpusync.programs.device.work import Action, Work
from gpusync.programs.process.child import Request


class RecordEvent(NamedTuple):
    """A node that records an event for streams outside the graph."""

    event: Event


class WaitEvent(NamedTuple):
    """A node that follows the record that an event has when the graph is launched."""

    event: Event


Step = Action | RecordEvent | WaitEvent


@dataclass(eq=False)
class Node:
    step: Step | None
    """None for an empty node. A copy names its pageable source, which each launch reads anew."""
    issued: Request
    gpu: int
    after: list[Node] = field(repr=False)
    primary: Node | None = field(default=None, repr=False)
    """The kernel that a programmatic dependent launch may overlap. That one is not in `after`."""
    name: str = "a graph"
    """What reports call it."""

    @property
    def predecessors(self) -> list[Node]:
        return [*self.after, self.primary] if self.primary else self.after


@dataclass(eq=False)
class Graph:
    nodes: dict[Node, None] = field(default_factory=dict)
    """In topological order."""
    steps: int = 0
    """How many of the nodes are not empty."""

    def add(self, node: Node) -> Node:
        if node.step:
            self.steps += 1
            node.name = f"node {self.steps} of a graph"
        self.nodes[node] = None
        return node

    def clone(self) -> Graph:
        return Graph(dict(self.nodes), self.steps)

    def is_joined_by(self, last: list[Node]) -> bool:
        """Whether the nodes in `last` follow all the other nodes that are not empty."""
        followed = set(last)
        for node in reversed(self.nodes):
            if node in followed:
                followed.update(node.predecessors)
            elif node.step:
                return False
        return True


class Executable:
    """A graph as it stood when it was instantiated."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = list(graph.nodes)
        inner = {earlier for node in self.nodes for earlier in node.predecessors}
        self.leaves = [node for node in self.nodes if node not in inner]
        self.end: Work | None = None
        """The marker that follows its latest launch."""
