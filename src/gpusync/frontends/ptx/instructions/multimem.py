"""`multimem` (PTX ISA 9.7.9.14): one access of the same order and scope to each GPU's copy, in turn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.atomics import update
from gpusync.frontends.ptx.instructions.memory import SCOPE, load_elements, store_elements
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.variables import VECTORS
from gpusync.frontends.rounding import narrow, widen
from gpusync.ir.multicast import COUNT_BITS, LAYOUTS, TAG_SHIFT
from gpusync.ir.numbers import Num, join_each
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Space, int64, uint64

_COMBINATIONS = {name: Op[name.upper()] for name in ("add", "min", "max", "and", "or", "xor")}
_ON_INTEGERS = ("add u32|s32|u64", "min|max u32|s32|u64|s64", "and|or|xor b32|b64")
_FLOATS = ("{v2|v4} f32", "f64")
_HALVES = ("v2|v4|v8 f16|bf16", "{v2|v4} f16x2|bf16x2")
_SUMS = tuple(f"add {type_}" for type_ in (*_FLOATS, *_HALVES))
_LOADED = (
    *_ON_INTEGERS,
    *_SUMS,
    *(f"{how} {type_}" for how in ("min|max", "add acc::f32") for type_ in _HALVES),
)


def _patterns(name: str, strong: str, types: tuple[str, ...]) -> list[str]:
    strengths = ("{weak}", f"relaxed|{strong} {SCOPE}")
    return [f"multimem {name} {strength} {{global}} {type_}" for strength in strengths for type_ in types]


@contextmanager
def _each_copy(op: Operation, operand: Operand) -> Iterator[tuple[Num, Value]]:
    """A loop over the copies that a multimem address stands for, with the number and the pointer of each."""
    code = op.code
    address = code.address(op.pointer(operand, 0, "global"))
    entry = code.offset(code.address_of(LAYOUTS), ((address >> TAG_SHIFT) * 8).to(int64).value)
    layout = code.compute(Op.LOAD, uint64, entry)
    code.require(layout.ne(0), "multimem is given an ordinary address; gs.multicast makes a multimem address")
    with code.count(layout.like(0), layout & (1 << COUNT_BITS) - 1) as number:
        own = (address & (1 << TAG_SHIFT) - 1) + number * (layout >> COUNT_BITS)
        yield number, code.pointer(own, Space.GLOBAL)


@means(*_patterns("ld_reduce", "acquire", _LOADED))
def load_and_reduce(op: Operation, d: Operand, a: Operand) -> None:
    """The ISA gives no order for a sum of floats. Here it goes from the first GPU to the last."""
    type_, format_, destinations = op.form.type, op.form.type.format, op.vector(d, op.form.choose(VECTORS, 1))
    zero = op.code.constant(type_.scalar, 0)
    totals = [
        op.code.variable(widen(zero, format_) if format_ else zero) for _ in destinations * type_.elements
    ]
    with _each_copy(op, a) as (number, pointer):
        for total, bits in zip(
            totals, load_elements(op, pointer, type_.size * len(destinations)), strict=True
        ):
            value = widen(bits.view(type_.scalar), format_) if format_ else bits.view(type_.scalar)
            combined = total.binary(op.form.choose(_COMBINATIONS, Op.ADD), value)
            if type_.scalar.bits == 16 and format_ and "acc::f32" not in op.form:
                combined = widen(narrow(combined, format_), format_)
            total.assign(number.eq(0).pick(value, combined))
    if type_.scalar.bits == 16 and format_:
        totals = join_each([narrow(total, format_) for total in totals], type_.elements)
    op.write_all(destinations, totals, type_)


@means(*_patterns("st", "release", ("b32|b64|u32|u64|s32|s64", *_FLOATS, *_HALVES)))
def store(op: Operation, a: Operand, b: Operand) -> None:
    values = [op.read(source) for source in op.vector(b, op.form.choose(VECTORS, 1))]
    with _each_copy(op, a) as (_, pointer):
        store_elements(op, pointer, values)


@means(*(f"multimem red {{relaxed|release}} {{{SCOPE}}} {{global}} {x}" for x in (*_ON_INTEGERS, *_SUMS)))
def reduce(op: Operation, a: Operand, b: Operand) -> None:
    with _each_copy(op, a) as (_, pointer):
        update(op, pointer, b, returns=False)
