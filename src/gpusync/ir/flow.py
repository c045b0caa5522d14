"""Questions about control flow that the passes ask: loops, calls and liveness."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple, TypeVar

from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Function, Instruction, Program, Register

Node = TypeVar("Node")
Edge = tuple[Block, Block]
"""A block, and one of its successors."""
Test = Callable[[Instruction], bool]


def reachable(
    starts: Iterable[Node], edges: Mapping[Node, Iterable[Node]], stops: Container[Node] = ()
) -> set[Node]:
    """`starts` and the nodes that `edges` lead to from them. The search goes no further than `stops`."""
    found = set(starts)
    pending = list(found)
    while pending:
        node = pending.pop()
        if node not in stops:
            new = set(edges.get(node, ())) - found
            found |= new
            pending += new
    return found


def back_edges(function: Function) -> set[Edge]:
    """The edges that close a loop in a depth-first search from the entry. Every cycle has at least one."""
    entry = function.blocks[0]
    edges, seen = set(), {entry}
    path = {entry: iter(entry.successors)}
    while path:
        block = next(reversed(path))
        successor = next(path[block], None)
        if successor is None:
            del path[block]
        elif successor in path:
            edges.add((block, successor))
        elif successor not in seen:
            seen.add(successor)
            path[successor] = iter(successor.successors)
    return edges


def predecessors(function: Function) -> dict[Block, list[Block]]:
    found = defaultdict(list)
    for block in function.blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def loops(function: Function) -> dict[Block, set[Block]]:
    """For the header block of each loop, all the blocks of that loop."""
    before, edges = predecessors(function), back_edges(function)
    bodies: dict[Block, set[Block]] = {}
    for tail in function.blocks:
        for head in tail.successors:
            if (tail, head) in edges:
                bodies.setdefault(head, {head}).update(reachable([tail], before, stops=[head]))
    return bodies


def post_dominators(onward: dict[Block, set[Block]]) -> dict[Block, frozenset[Block]]:
    """For each block, the blocks that lie on every path from it to an exit.

    `onward` gives each block's successors. An exit is a block that has none there.
    """
    found: dict[Block, frozenset[Block]] = {}
    changed = True
    while changed:
        changed = False
        for block, successors in reversed(onward.items()):
            known = [found[successor] for successor in successors if successor in found]
            if known or not successors:
                blocks = (frozenset.intersection(*known) if known else frozenset()) | {block}
                changed |= blocks != found.get(block)
                found[block] = blocks
    return found


def assigned_once(function: Function) -> set[Register]:
    counts = Counter(result for each in function.instructions() for result in each.results)
    return {register for register, count in counts.items() if count == 1}


def fixed_registers(function: Function) -> set[Register]:
    """The registers that one instruction assigns, and that no path reads before that instruction."""
    return assigned_once(function).difference(Liveness(function).before(function.blocks[0]))


class Arms(NamedTuple):
    starts: set[Block]
    inside: set[Block]
    """The blocks that run or not as the branch decides."""
    after: frozenset[Block]
    """The blocks that are on every path from the branch."""


def branch_arms(function: Function) -> dict[Block, Arms]:
    """The arms of each block that ends in a branch or a switch. A path that fails does not count."""
    onward = {
        block: {each for each in block.successors if each.instructions[-1].op is not Op.FAIL}
        for block in function.blocks
    }
    later, arms = post_dominators(onward), {}
    for block, starts in onward.items():
        if block.instructions[-1].op in (Op.BRANCH, Op.SWITCH):
            after = later.get(block, frozenset()) - {block}
            arms[block] = Arms(starts, reachable(starts, onward, stops=after) - after, after)
    return arms


def callees(program: Program) -> dict[Function, list[Function]]:
    """For each function, those that it calls or takes the address of."""
    return {
        function: [each.callee for each in function.instructions() if each.callee]
        for function in program.functions
    }


def with_callees(
    instructions: Iterable[Instruction], graph: Mapping[Function, list[Function]]
) -> list[Instruction]:
    """The instructions, and those of every function that they may lead to. `graph` is from `callees`."""
    found = list(instructions)
    called = reachable((each.callee for each in found if each.callee), graph)
    return found + [each for function in called for each in function.instructions()]


class CallGraph:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._callers: dict[Function, set[Function]] = defaultdict(set)
        for function in program.functions:
            for instruction in function.instructions():
                if instruction.op is Op.CALL and instruction.callee:
                    self._callers[instruction.callee].add(function)

    def reaching(self, test: Test) -> set[Function]:
        """The functions with an instruction that passes `test`, and their direct and indirect callers."""
        holders = (
            function for function in self._program.functions if any(map(test, function.instructions()))
        )
        return reachable(holders, self._callers)

    def recursive(self) -> set[Function]:
        callers = self._callers
        return {function for function in callers if function in reachable(callers[function], callers)}


class Liveness:
    """Which registers hold values that are still needed.

    A pause is an instruction at which a thread may be suspended, and `across_pauses` lists the registers that
    are live at one. A run is a stretch of one block between pauses. Sets of registers are kept as bit masks,
    in which only the registers that are read outside the run that wrote them have a bit.
    """

    def __init__(self, function: Function, is_pause: Test = lambda _: False) -> None:
        self._bits = bits = dict[Register, int]()
        runs = {block: _runs(block, is_pause, bits) for block in reversed(function.blocks)}
        self._masks = masks = {
            block: [(_mask(read, bits), ~_mask(written, bits)) for read, written in reversed(block_runs)]
            for block, block_runs in runs.items()
        }
        self._before = before = dict.fromkeys(function.blocks, 0)
        across, changed = 0, True
        while changed:
            changed = False
            for block, block_masks in masks.items():
                live = 0
                for successor in block.successors:
                    live |= before[successor]
                for index, (read, kept) in enumerate(block_masks):
                    if index:
                        across |= live
                    live = live & kept | read
                if live != before[block]:
                    before[block], changed = live, True
        self.across_pauses = self._registers(across)

    def before(self, block: Block) -> list[Register]:
        return self._registers(self._before[block])

    def lifetimes(self) -> dict[Register, tuple[int, int]]:
        """For each register, the numbers of the first and the last run in which it is live or is written."""
        in_use = []
        for block, block_masks in self._masks.items():
            live = functools.reduce(operator.or_, map(self._before.__getitem__, block.successors), 0)
            for read, kept in block_masks:
                in_use.append(live | read | ~kept)
                live = live & kept | read
        firsts, lasts = _first_places(in_use), _first_places(in_use[::-1])
        return {register: (firsts[bit], len(in_use) - 1 - lasts[bit]) for register, bit in self._bits.items()}

    def _registers(self, mask: int) -> list[Register]:
        return [register for register, bit in self._bits.items() if mask >> bit & 1]


def _runs(
    block: Block, is_pause: Test, bits: dict[Register, int]
) -> list[tuple[set[Register], set[Register]]]:
    """For each run of the block, the registers that it reads before writing them, and those that it writes.

    A pause's operands belong to the run before it, and its results to the run after it.
    """
    read: set[Register] = set()
    written: set[Register] = set()
    runs = [(read, written)]
    for instruction in block.instructions:
        for operand in instruction.operands:
            if isinstance(operand, Register) and operand not in written:
                read.add(operand)
                bits.setdefault(operand, len(bits))
        if is_pause(instruction):
            read, written = set(), set()
            runs.append((read, written))
        written.update(instruction.results)
    return runs


def _first_places(masks: list[int]) -> dict[int, int]:
    """For each bit, the index of the first mask that has it."""
    places, seen = {}, 0
    for index, mask in enumerate(masks):
        new, seen = mask & ~seen, seen | mask
        while new:
            bit = new.bit_length() - 1
            places[bit], new = index, new ^ 1 << bit
    return places


def _mask(registers: set[Register], bits: dict[Register, int]) -> int:
    return sum(1 << bits[register] for register in registers if register in bits)
