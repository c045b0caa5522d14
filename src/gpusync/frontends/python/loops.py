"""The counter of a `for` loop, which never overflows however near the ends of int64 its range lies."""

from __future__ import annotations

from gpusync.frontends.python.context import Context, fail_if
from gpusync.frontends.python.values import Range, known_integer
from gpusync.ir.attributes import Comparison, FailureKind
from gpusync.ir.ops import Op
from gpusync.ir.program import Register
from gpusync.ir.program import Value as Operand
from gpusync.ir.types import int64, uint64


class Counter:
    """If the step is not 1 or -1, the loop counts its iterations beforehand.

    That is also what lets a GPU's compiler unroll a grid-stride loop, and keep several loads in flight.
    """

    def __init__(self, context: Context, items: Range) -> None:
        self._context = context
        self._builder = context.builder
        self._items = items
        self._register = Register(int64)
        self._iterations_left = None if known_integer(items.step) in (1, -1) else Register(uint64)

    def start(self) -> Operand:
        """Set the counter, and say whether there is a first iteration."""
        builder, items = self._builder, self._items
        if self._context.traits.checks:
            fail_if(
                builder,
                builder.compare(Comparison.EQ, items.step, 0),
                FailureKind.VALUE,
                ("a range's step cannot be zero",),
            )
        builder.move(self._register, items.start)
        rising = builder.compare(Comparison.GE, items.step, 0)
        low, high = (
            builder.select(rising, items.start, items.stop),
            builder.select(rising, items.stop, items.start),
        )
        if self._iterations_left:
            backwards = builder.binary(Op.MUL, items.step, -1)
            stride = builder.convert(builder.select(rising, items.step, backwards), uint64)
            distance = builder.convert(builder.binary(Op.SUB, builder.binary(Op.SUB, high, low), 1), uint64)
            builder.move(
                self._iterations_left, builder.binary(Op.DIV, distance, builder.binary(Op.MAX, stride, 1))
            )
        return builder.select(
            builder.compare(Comparison.NE, items.step, 0), builder.compare(Comparison.LT, low, high), 0
        )

    def current(self) -> Operand:
        return self._builder.value(Op.MOVE, int64, self._register)

    def advance(self) -> Operand:
        """Step the counter, and say whether there is another iteration."""
        builder = self._builder
        builder.move(self._register, builder.binary(Op.ADD, self._register, self._items.step))
        if not self._iterations_left:
            return builder.compare(Comparison.NE, self._register, self._items.stop)
        another = builder.compare(Comparison.NE, self._iterations_left, 0)
        builder.move(self._iterations_left, builder.binary(Op.SUB, self._iterations_left, 1))
        return another
