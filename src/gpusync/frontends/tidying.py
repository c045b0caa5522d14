"""Drop what a translated function does not need, which for code compiled with -G speeds every later pass.

Nothing that touches memory or meets another thread is moved or removed.
"""

from __future__ import annotations

from collections import Counter

from gpusync.ir.dead_code import remove_dead_code
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Function


def tidy(function: Function) -> None:
    _merge_blocks(function, _count_entries(function))
    remove_dead_code(function)


def _count_entries(function: Function) -> Counter[Block]:
    """How many edges lead to each block that can be reached."""
    entries, waiting = Counter([function.blocks[0]]), [function.blocks[0]]
    while waiting:
        for successor in waiting.pop().successors:
            entries[successor] += 1
            if entries[successor] == 1:
                waiting.append(successor)
    return entries


def _merge_blocks(function: Function, entries: Counter[Block]) -> None:
    """Only neighbours are merged, so the order of the code stays the source's."""
    kept = function.blocks[:1]
    for block in filter(entries.__contains__, function.blocks[1:]):
        last = kept[-1].instructions[-1]
        if last.op is Op.JUMP and last.targets[0] is block and entries[block] == 1:
            kept[-1].instructions[-1:] = block.instructions
        else:
            kept.append(block)
    function.blocks = kept
