"""The log through which `print` and `assert` reach the host, and the code that writes to it.

It is an array of 64-bit words in the GPU's memory. A record is a message's number, counted from 1, and then
the bits of each of its values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpusync.ir.attributes import AtomicOp, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Instruction, Value
from gpusync.ir.source import CompileError
from gpusync.ir.types import UNSIGNED, Pointer, Scope, Space, bool_, int64, uint64
from gpusync.targets.llvm_text import scalar

WORD = 8

ALARM = 0
"""This word holds the address of a flag in host memory. A failure sets the flag, which the host polls."""
USED = 1
"""How many words the prints have asked for, which may be more than there are."""
STOPPING = 2
"""Not zero once a thread has failed."""
FAILURE = 3
"""The record of the first failure."""
PRINTS = 128
WORDS = 1 << 20

ONE = Constant(uint64, 1)


class Writer(NamedTuple):
    builder: Builder
    log: Value

    def print(self, number: Value, values: Sequence[Value]) -> None:
        builder, size = self.builder, 1 + len(values)
        start = self._update(Op.ATOMIC_UPDATE, USED, Constant(uint64, size), update=AtomicOp.ADD)
        with builder.when(builder.compare(Comparison.LE, start, WORDS - PRINTS - size)):
            distance = builder.convert(builder.binary(Op.MUL, start, WORD), int64)
            record = builder.offset(self._word(PRINTS), distance)
            builder.store(record, number)
            self._store_values(record, values)

    def fail(self, number: Value, failure: Instruction) -> None:
        if len(failure.operands) >= PRINTS - FAILURE:
            raise CompileError(f"a message may show at most {PRINTS - FAILURE - 1} values", at=failure.span)
        builder = self.builder
        earlier = self._update(Op.ATOMIC_CAS, FAILURE, Constant(uint64, 0), number)
        with builder.when(builder.compare(Comparison.EQ, earlier, 0)):
            self._store_values(self._word(FAILURE), failure.operands)
            alarm = builder.convert(builder.load(uint64, self._word(ALARM)), Pointer(Space.GLOBAL))
            builder.emit(Op.ATOMIC_STORE, alarm, ONE, scope=Scope.SYSTEM)
        self.stop()

    def stop(self) -> None:
        self.builder.emit(Op.ATOMIC_STORE, self._word(STOPPING), ONE, scope=Scope.DEVICE)

    def is_stopping(self) -> Value:
        return self.builder.compare(Comparison.NE, self._update(Op.ATOMIC_LOAD, STOPPING), 0)

    def _word(self, index: int) -> Value:
        return self.builder.offset(self.log, WORD * index)

    def _update(self, op: Op, index: int, *operands: Value, update: AtomicOp | None = None) -> Value:
        return self.builder.value(
            op, uint64, self._word(index), *operands, attribute=update, scope=Scope.DEVICE
        )

    def _store_values(self, record: Value, values: Sequence[Value]) -> None:
        for index, value in enumerate(values, 1):
            type_ = scalar(value)
            bits = value if type_ is bool_ else self.builder.bitcast(value, UNSIGNED[type_.bits])
            self.builder.store(record, self.builder.convert(bits, uint64), WORD * index)
