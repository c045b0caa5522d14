"""Work out from a program's text whether a test of two flags acts on a state that never was.

A thread may raise one flag and only then lower another, so that one of them is always up. A reader that finds
the second lowered, and the first not yet raised, then does what it would do neither before, between nor after
the two stores. Such a test relies on their order, even if each flag is otherwise read at any time.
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
"""A load of a flag, and whether the flag's new value is up."""

_MOST_BLOCKS = 16


@functools.lru_cache(maxsize=4096)
def acts_only_if_torn(program: Program, first: Reading, second: Reading) -> bool:
    """Whether a new value at the first load and an old one at the second lead where no other values do."""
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
    # An update that follows may be there to check what the loads found.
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
