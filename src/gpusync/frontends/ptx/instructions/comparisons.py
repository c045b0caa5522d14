"""Comparison and selection (PTX ISA 9.7.6 and 9.7.7)."""

from __future__ import annotations

from collections.abc import Callable

from gpusync.frontends.ptx.forms import Form, computes, means
from gpusync.frontends.ptx.instructions.bits import LOGIC
from gpusync.frontends.ptx.instructions.floats import BFLOATS, HALVES, source
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES
from gpusync.frontends.refusals import Malformed
from gpusync.ir.numbers import Num, join
from gpusync.ir.types import UNSIGNED

RELATIONS: dict[str, Callable[[Num, Num], Num]] = {
    "eq": Num.eq,
    "ne": lambda a, b: (a < b) | (a > b) if a.type.is_float else a.ne(b),
    **dict.fromkeys(["lt", "lo"], Num.__lt__),
    **dict.fromkeys(["le", "ls"], Num.__le__),
    **dict.fromkeys(["gt", "hi"], Num.__gt__),
    **dict.fromkeys(["ge", "hs"], Num.__ge__),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": Num.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(a.is_nan | b.is_nan),
    "nan": lambda a, b: a.is_nan | b.is_nan,
}
OF_FLOATS = "eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan {and|or|xor}"
COMPARABLE = {
    "b16|b32|b64": "eq|ne {and|or|xor}",
    "s16|s32|s64": "eq|ne|lt|le|gt|ge {and|or|xor}",
    "u16|u32|u64": "eq|ne|lt|le|gt|ge|lo|ls|hi|hs {and|or|xor}",
    "f32": f"{OF_FLOATS} {{ftz}}",
    "f64": OF_FLOATS,
}
SELECTABLE = "b16|b32|b64|u16|u32|u64|s16|s32|s64|f32|f64"


def _compare(op: Operation, a: Operand, b: Operand) -> list[Num]:
    """The relation's truth for each element."""
    form, type_ = op.form, op.form.types[-1]
    pairs = zip(op.elements(a, type_), op.elements(b, type_), strict=True)
    relation = RELATIONS[form.which(RELATIONS)]
    return [relation(source(form, x), source(form, y)) if type_.format else relation(x, y) for x, y in pairs]


def _combined(op: Operation, truths: list[Num], c: Operand | None) -> list[Num]:
    logic = op.form.which(LOGIC)
    if bool(logic) != (c is not None):
        raise Malformed("a last predicate goes with .and, .or or .xor")
    return truths if c is None else [truth.binary(LOGIC[logic], op.predicate(c)) for truth in truths]


@means(
    *(f"setp {modifiers} {types}" for types, modifiers in COMPARABLE.items()),
    f"setp {OF_FLOATS} {{ftz}} {HALVES}",
    f"setp {OF_FLOATS} {BFLOATS}",
)
def set_predicate(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand | None = None) -> None:
    truths, (p, q) = _compare(op, a, b), op.pair(d)
    if q and len(truths) == 1:
        truths.append(~truths[0])
    for destination, truth in zip((p, q), _combined(op, truths, c), strict=False):
        if destination:
            op.write(destination, truth, TYPES["pred"])


@means(
    *(f"set {modifiers} u32|s32|f32|f16 {types}" for types, modifiers in COMPARABLE.items()),
    *(f"set {modifiers.removesuffix('{ftz}')} bf16 {types}" for types, modifiers in COMPARABLE.items()),
    f"set {OF_FLOATS} {{ftz}} u16|s16|u32|s32|f16 f16",
    f"set {OF_FLOATS} {{ftz}} u32|s32|f16x2 f16x2",
    f"set {OF_FLOATS} u16|s16|u32|s32|bf16 bf16",
    f"set {OF_FLOATS} u32|s32|bf16x2 bf16x2",
)
def set_number(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand | None = None) -> None:
    truths, type_ = _combined(op, _compare(op, a, b), c), op.form.type
    one = type_.format.bias << type_.format.fraction_bits if type_.format else -1
    true = op.code.constant(UNSIGNED[type_.bits // len(truths)], one)
    op.write(d, join([truth.pick(true, 0) for truth in truths]))


@computes(f"selp {SELECTABLE}", operands="d d d pred")
def select(form: Form, a: Num, b: Num, condition: Num) -> Num:
    return condition.pick(a, b)


@computes(f"slct {SELECTABLE} s32", f"slct {{ftz}} {SELECTABLE} f32", operands="d d d a")
def select_by_sign(form: Form, a: Num, b: Num, c: Num) -> Num:
    return ((source(form, c) if c.type.is_float else c) >= 0).pick(a, b)
