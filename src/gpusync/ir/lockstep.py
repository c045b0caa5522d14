"""Number a program's instructions in an order in which a wave that moves in lockstep could reach them.

A block is numbered after all the blocks that can lead to it, and a loop's blocks are consecutive, with its
latch last. A scheduler that always runs the lanes at the lowest number therefore reconverges a wave where its
branches join, and after each round of a loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from gpusync.ir.attributes import SuspendKind
from gpusync.ir.flow import CallGraph, Edge, Test, loops
from gpusync.ir.fuel import unbounded_edges
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Function, Instruction, Program


def positions(program: Program, reverse: bool) -> dict[Instruction, int]:
    """Give each instruction's position from the start of its function. A call leaves room for its callee.

    With `reverse`, the other arm of each branch comes first.
    """
    found: dict[Instruction, int] = {}
    lengths: dict[Function, int] = {}

    def length(function: Function) -> int:
        if function not in lengths:
            lengths[function] = position = 1
            for block in block_order(function, reverse):
                for instruction in block.instructions:
                    found[instruction] = position
                    callee = instruction.callee if instruction.op is Op.CALL else None
                    position += length(callee) if callee else 1
            lengths[function] = position
        return lengths[function]

    length(program.kernel)
    return found


def block_order(function: Function, reverse: bool = False) -> list[Block]:
    """The blocks that can be reached, in the order of their positions."""
    return _ordered(function.blocks[0], set(function.blocks), loops(function), reverse)


def rounds_with(program: Program, test: Test) -> set[Edge]:
    """The back edges of the loops in which an instruction passes `test`, or calls one that does."""
    callees, edges = CallGraph(program).reaching(test), set[Edge]()
    for function in callees:
        holders = {
            block
            for block in function.blocks
            if any(test(each) or each.callee in callees for each in block.instructions)
        }
        heads = {head for head, body in loops(function).items() if not holders.isdisjoint(body)}
        edges.update(edge for edge in unbounded_edges(function) if edge[1] in heads)
    return edges


def _is_way_out(block: Block) -> bool:
    return any(each.attribute is SuspendKind.WAY_OUT for each in block.instructions)


def _leads_out(block: Block, arms: list[Block]) -> bool:
    """Whether this arm of a branch bypasses a barrier, either at once or after more tests of an `&&`."""
    seen = set(arms)
    while not _is_way_out(block):
        onward = set(block.successors) - seen
        if len(block.successors) != 2 or len(onward) != 1:
            return False
        seen.add(block := onward.pop())
    return True


def _ordered(entry: Block, region: set[Block], bodies: dict[Block, set[Block]], reverse: bool) -> list[Block]:
    """The region's blocks in reverse postorder. Each inner loop counts as one node, and is then expanded."""

    def is_inner(block: Block) -> bool:
        return block is not entry and block in bodies and bodies[block] < region

    def successors(block: Block) -> Iterator[Block]:
        members = inner[block] if block in inner else [block]
        targets = [target for member in members for target in member.successors if target in region]
        # A compiler may put either arm first. An arm that bypasses a barrier goes last, since only then can
        # it race with the code after the barrier.
        targets = sorted(targets, key=lambda target: _leads_out(target, targets))
        return iter(targets if reverse else reversed(targets))

    inner: dict[Block, list[Block]] = {}
    order: list[list[Block]] = []
    seen, path = {entry}, [(entry, successors(entry))]
    while path:
        block = next((target for target in path[-1][1] if target not in seen), None)
        if block is None:
            done, _ = path.pop()
            order.append(inner.get(done, [done]))
            continue
        if is_inner(block):
            inner[block] = _ordered(block, bodies[block], bodies, reverse)
        seen.update(inner.get(block, [block]))
        path.append((block, successors(block)))
    return [block for stretch in reversed(order) for block in stretch]
