"""Refuse calls that put the mask first, as CUDA does. They would compile, and take the mask for the value."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from gpusync.frontends.python.definitions import Helper
from gpusync.frontends.python.promotion import number_type
from gpusync.frontends.python.values import Number, Value, is_number, known_integer
from gpusync.ir.ops import ALL_LANES
from gpusync.ir.source import CompileError
from gpusync.ir.types import uint64

F = TypeVar("F", bound=Callable[..., Any])
FULL_MASKS = 0xFFFFFFFF, ALL_LANES


def mask_last_in_shuffle(shuffle: F) -> F:
    cast(Helper, shuffle).check_positions = _check_shuffle
    return shuffle


def mask_last_in_match(match: F) -> F:
    cast(Helper, match).check_positions = _check_match
    return match


def _check_shuffle(arguments: tuple[Value, ...], keywords: Collection[str]) -> None:
    """CUDA's `(mask, value, lane)` would compile as `(value, lane, width)`, and shuffle the mask."""
    if len(arguments) < 3 or "mask" in keywords or not is_number(arguments[0]):
        return
    first, second, *rest = arguments
    # CUDA's lane and width are never None, and its width is no uint64, as a mask is.
    has_own_mask = len(rest) > 1 and isinstance(rest[1], Number) and rest[1].dtype is uint64
    if has_own_mask or any(argument is None for argument in rest):
        return
    dtype, weak = number_type(first)
    if not dtype.is_integer or dtype.bits < 32:
        return
    is_full_mask = known_integer(first) in FULL_MASKS
    # A signed value and a loop's variable are the usual reduction, as in `shuffle_down(total, offset, 16)`.
    is_reduction = dtype.is_signed and not weak and isinstance(second, Number) and second.weak
    if is_full_mask or (known_integer(second) is None and not is_reduction):
        fix = "unlike in CUDA, the mask comes last; if the third argument is a width, write `width=`"
        raise CompileError("this may shuffle a mask", fix=fix)


def _check_match(arguments: tuple[Value, ...], keywords: Collection[str]) -> None:
    """CUDA's `(mask, value)` would compile as `(value, mask)`. Masks are uint64, and rarely signed."""
    if len(arguments) < 2 or not isinstance(second := arguments[1], Number):
        return
    first = arguments[0]
    is_uint64 = isinstance(first, Number) and first.dtype is uint64
    is_signed = second.dtype.is_signed and not second.weak and known_integer(second) is None
    if known_integer(first) in FULL_MASKS or (is_uint64 and is_signed):
        fix = "unlike in CUDA, the mask comes last; if the second argument is the mask, write `mask=`"
        raise CompileError("this may match on a mask", fix=fix)
