"""Place a kernel's values in a worker's memory. A row holds one value for each of the block's threads.

A step computes for a whole range of threads, inactive ones too. That does no harm to a *passing* row, which
is a temporary: it is written once, and read only later in the same round of the same loop. Passing rows share
their memory. Any other register has a *lasting* row, which only the active threads' values are copied into.
"""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpusync.checker.engine.state.sizes import CACHE_LINE
from gpusync.checker.sweep.lowering import Unsupported
from gpusync.ir.flow import Liveness
from gpusync.ir.lockstep import block_order
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Function, Register, align


@dataclass(eq=False, slots=True)
class Slot:
    """A row, or else one value that is *uniform*: the same for all the block's threads, at all times."""

    size: int
    offset: int = -1
    """The offset from the start of the worker. A passing row gets it last, from `Memory.share`."""
    is_uniform: bool = False
    version: int = 0
    """How many steps so far overwrite a lasting row."""


class Memory:
    """Hands out offsets in a worker's memory."""

    def __init__(self, start: int, threads: int) -> None:
        self.end, self.threads = start, threads

    def reserve(self, size: int, alignment: int = CACHE_LINE) -> int:
        offset = align(self.end, alignment)
        self.end = offset + size
        return offset

    def row(self, size: int) -> int:
        """Reserve a row. An extra cache line keeps the rows from all falling in a few of the cache's sets."""
        return self.reserve(size * self.threads + CACHE_LINE)

    def uniform(self, size: int) -> Slot:
        return Slot(size, self.reserve(size, size), is_uniform=True)

    def lasting(self, size: int) -> Slot:
        return Slot(size, self.row(size))

    def share(self, steps: Sequence[Iterable[Slot]], loops: Sequence[tuple[int, int]]) -> None:
        """Place the passing rows that a function's steps name. Each loop has its first and last step."""
        opening = defaultdict(list)
        for loop in sorted(loops, key=lambda loop: -loop[1]):
            opening[loop[0]].append(loop)
        around: list[tuple[int, int]] = []
        lives: dict[Slot, list[int]] = {}
        for index, slots in enumerate(steps):
            while around and around[-1][1] < index:
                around.pop()
            around += opening.get(index, ())
            for slot in slots:
                if slot.offset < 0:
                    life = lives.setdefault(slot, [index, index])
                    # A row that was written before a loop is needed in all its rounds.
                    life[1] = next((last for first, last in around if first > life[0]), index)
        free: defaultdict[int, list[int]] = defaultdict(list)
        ending = sorted(lives, key=lambda slot: -lives[slot][1])
        for slot, (first, _) in lives.items():
            while lives[ending[-1]][1] < first:
                ended = ending.pop()
                free[ended.size].append(ended.offset)
            slot.offset = free[slot.size].pop() if free[slot.size] else self.row(slot.size)


class Registers:
    """What is known of a function's registers, with its instructions numbered in the order of `blocks`."""

    def __init__(self, function: Function) -> None:
        self.blocks = block_order(function)
        loop_ends = _loop_ends(self.blocks)
        self.unassigned = [
            each for each in Liveness(function).before(function.blocks[0]) if each not in function.parameters
        ]
        """These may be read before they are assigned, and then hold zero."""
        self._writes: defaultdict[Register, list[int]] = defaultdict(list)
        self._last_reads: dict[object, int] = {}
        self._block_ends: list[int] = []
        rounds: dict[Register, int] = {}
        number = 0
        for block, loop_end in zip(self.blocks, loop_ends, strict=True):
            for instruction in block.instructions:
                for operand in instruction.operands:
                    if type(operand) is Register:
                        self._last_reads[operand] = number
                for result in instruction.results:
                    self._writes[result].append(number)
                    rounds[result] = loop_end
                number += 1
            self._block_ends.append(number)
        self.reassigned = {register for register, writes in self._writes.items() if len(writes) > 1}
        self.reassigned.update(self.unassigned, function.parameters)
        self.outliving = {
            register
            for register, end in rounds.items()
            if self._last_reads.get(register, 0) >= self._block_ends[end]
        }
        """These are read after the loop that assigns them, which threads may leave in different rounds."""

    def can_stand_for(self, lasting: Register | None, copy: Register, number: int) -> bool:
        """Whether a copy may share its original's row: it dies in its block, before that changes."""
        last_read = self._last_reads.get(copy, number)
        writes = self._writes.get(lasting, []) if lasting else []
        changes = writes[bisect.bisect(writes, number) :][:1]
        block_end = self._block_ends[bisect.bisect(self._block_ends, number)]
        return last_read < block_end and all(last_read <= change for change in changes)


def _loop_ends(blocks: list[Block]) -> list[int]:
    """For each block, the place of the last block of its innermost loop, or else of the function."""
    places = {block: place for place, block in enumerate(blocks)}
    edges = [(places[block], places[target]) for block in blocks for target in block.successors]
    backward = [(tail, head) for tail, head in edges if head <= tail]
    heads = Counter(head for _, head in backward)
    if any(blocks[tail].instructions[0].op is not Op.SUSPEND or heads[head] > 1 for tail, head in backward):
        raise Unsupported
    loops = [(0, len(blocks) - 1)] * len(blocks)
    for tail, head in sorted(backward, key=lambda edge: edge[1]):
        loops[head : tail + 1] = [(head, tail)] * (tail + 1 - head)
    outer = {head: max(((h, t) for t, h in backward if h < head <= t), default=loops[0]) for head in heads}
    for source, target in edges:
        # A loop that has several ways in has no rounds that threads could keep in step.
        first, last = outer[target] if target in heads and source < target else loops[target]
        if not first <= source <= last:
            raise Unsupported
    return [last for _, last in loops]
