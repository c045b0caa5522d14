"""Build an atomic update that the IR lacks as a compare-and-swap loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import UNSIGNED, Scalar


def update_by_swapping(
    code: Code, pointer: Value, type_: Scalar, update: Callable[[Num], Num], **ordering: Any
) -> Num:
    """Replace the number at `pointer` with `update` of it, and give the old one. The first guess is zero."""
    bits = UNSIGNED[type_.bits]
    guess, old = code.variable(code.constant(bits, 1)), code.variable(code.constant(bits, 0))
    with code.loop(lambda: old.ne(guess)):
        guess.assign(old)
        new = update(guess.view(type_)).unsigned
        old.assign(code.compute(Op.ATOMIC_CAS, bits, pointer, guess, new, **ordering))
    return old.view(type_)
