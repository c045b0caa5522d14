"""Work out from a program's text whether a test of two flags acts on a state that never existed.

A writer may set one flag and only then clear another, so that at least one is always set. A reader without a
fence can find the second cleared and the first not yet set. If it then does something that it does in none of
the three real states, it relies on the order of the two stores.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Mapping

from gpusync.ir.attributes import Comparison
from gpusync.ir.folding import FOLDS
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Instruction, Program, Value
from gpusync.ir.types import Scalar

Reading = tuple[Instruction, bool]
"""A load of a flag, and whether the value that the writer stores there is non-zero."""

_MOST_BLOCKS = 16


@functools.lru_cache(maxsize=4096)
def acts_only_if_torn(program: Program, first: Reading, second: Reading) -> bool:
    """Whether the thread acts differently only if the first load is new and the second is old."""
    blocks = (block for function in program.functions for block in function.blocks)
    block = next((block for block in blocks if first[0] in block.instructions), None)
    if block is None:
        return False
    actions = {}
    for are_new in itertools.product((True, False), repeat=2):
        flags = {
            load: is_up == is_new for (load, is_up), is_new in zip((first, second), are_new, strict=True)
        }
        actions[are_new] = _next_action(block, first[0], flags)
    torn = actions.pop((True, False))
    # An atomic update whose result is used may be there to validate what the loads found.
    is_checked = torn is None or (torn.op in (Op.ATOMIC_CAS, Op.ATOMIC_UPDATE) and bool(torn.results))
    return not is_checked and len(set(actions.values())) == 1 and torn not in actions.values()


def _next_action(block: Block, start: Instruction, flags: Mapping[Instruction, bool]) -> Instruction | None:
    """The first instruction with an effect that a thread comes to, other than the loads of these flags."""
    known: dict[Value, int | None] = {}
    unread = dict(flags)
    instructions = block.instructions[block.instructions.index(start) :]
    for _ in range(_MOST_BLOCKS):
        for each in instructions:
            if each in unread:
                known[each.results[0]] = int(unread.pop(each))
            elif each.op.effect is Effect.PURE:
                known[each.results[0]] = _evaluate(each, known)
            elif each.op not in (Op.JUMP, Op.BRANCH):
                return each
        onward = [target for target in each.targets if target.instructions[-1].op is not Op.FAIL]
        if each.op is Op.BRANCH and (condition := known.get(each.operands[0])) is not None:
            onward = [each.targets[0 if condition else 1]]
        if len(onward) != 1:
            return each
        instructions = onward[0].instructions
    return None


def _evaluate(instruction: Instruction, known: Mapping[Value, int | None]) -> int | None:
    """The result of an operation on integers and bools, if all its operands are known."""
    op, type_ = instruction.op, instruction.results[0].type
    found = [each.value if isinstance(each, Constant) else known.get(each) for each in instruction.operands]
    values = [value for value in found if isinstance(value, int)]
    if len(values) < len(found) or not isinstance(type_, Scalar) or type_.is_float:
        return None
    if op is Op.COMPARE:
        return int(getattr(operator, instruction.attribute_as(Comparison).value)(*values))
    if op is Op.SELECT:
        return values[1 if values[0] else 2]
    if op in FOLDS:
        return type_.wrap(FOLDS[op](*values))
    return type_.wrap(values[0]) if op in (Op.MOVE, Op.CONVERT, Op.BITCAST) else None
