"""Find a function's loops."""

from __future__ import annotations

from collections.abc import Iterator

from gpusync.ir.program import Block, Function


def loops(function: Function) -> dict[Block, set[Block]]:
    """The first block of each loop, with all of the loop's blocks."""
    predecessors: dict[Block, set[Block]] = {block: set() for block in function.blocks}
    for block in function.blocks:
        for successor in block.successors:
            predecessors[successor].add(block)
    bodies: dict[Block, set[Block]] = {}
    for latch, header in _back_edges(function):
        body, pending = bodies.setdefault(header, {header}), [latch]
        while pending:
            if (block := pending.pop()) not in body:
                body.add(block)
                pending += predecessors[block]
    return bodies


def _back_edges(function: Function) -> Iterator[tuple[Block, Block]]:
    entry = function.blocks[0]
    seen, path = {entry}, {entry: iter(entry.successors)}
    while path:
        block = next(reversed(path))
        successor = next(path[block], None)
        if successor is None:
            del path[block]
        elif successor in path:
            yield block, successor
        elif successor not in seen:
            seen.add(successor)
            path[successor] = iter(successor.successors)
