"""The counter of a `for` loop, which never overflows however near the ends of int64 its range lies."""

from __future__ import annotations

from gpusync.frontends.python.context import Context, fail_if
from gpusync.frontends.python.values import Range, known_integer
from gpusync.ir.ops import Op
from gpusync.ir.program import Register
from gpusync.ir.program import Value as Operand
from gpusync.ir.types import int64


class Counter:
    def __init__(self, context: Context, items: Range) -> None:
        self._context = context
        self._builder = builder = context.builder
        self._items = items
        self._register = Register(int64)
        self._rising = builder.compare("ge", items.step, 0)
        stop = items.stop
        if known_integer(items.step) not in (1, -1):
            floor = builder.binary(Op.MAX, stop, builder.binary(Op.ADD, items.step, int64.min))
            ceiling = builder.binary(Op.MIN, stop, builder.binary(Op.ADD, items.step, int64.max))
            stop = builder.select(self._rising, floor, ceiling)
        self._last = builder.binary(Op.SUB, stop, items.step)

    def _before(self, value: Operand, limit: Operand) -> Operand:
        builder = self._builder
        return builder.select(
            self._rising, builder.compare("lt", value, limit), builder.compare("gt", value, limit)
        )

    def start(self) -> Operand:
        """Set the counter, and say whether there is a first pass."""
        builder, items = self._builder, self._items
        if self._context.traits.checks:
            fail_if(
                builder, builder.compare("eq", items.step, 0), "value", ("a range's step cannot be zero",)
            )
        builder.move(self._register, items.start)
        any_pass = self._before(items.start, items.stop)
        return builder.select(builder.compare("ne", items.step, 0), any_pass, 0)

    def current(self) -> Operand:
        return self._builder.value(Op.MOVE, int64, self._register)

    def advance(self) -> Operand:
        """Step the counter, and say whether there is another pass."""
        another = self._before(self._register, self._last)
        self._builder.move(self._register, self._builder.binary(Op.ADD, self._register, self._items.step))
        return another
