"""Read and write the scheduler's records from IR."""

from __future__ import annotations

from gpusync.ir.attributes import Invariance, SuspendKind
from gpusync.ir.builder import Builder
from gpusync.ir.layout import RAW, Struct, register_type
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Register, Value
from gpusync.ir.types import Type
from gpusync.targets.cpu.abi import Block, Launch, Thread, Wait

THREAD = Register(RAW)
BLOCK = Register(RAW)
PARAMETERS = Register(RAW)
FUEL = Register(RAW)
"""Points to an int32: how many more back edges may be taken before the next check-in."""
CONTEXT = (THREAD, BLOCK, PARAMETERS, FUEL)
"""Any pass may read these in any function, since `Lowering` makes them its first parameters."""


class Record:
    """Emits the loads and stores of the fields of one struct, given a pointer to it."""

    def __init__(
        self, builder: Builder, struct: type[Struct], pointer: Value, invariance: Invariance | None = None
    ) -> None:
        self._builder = builder
        self._fields = struct.layout().fields
        self._pointer = pointer
        self._invariance = invariance

    def get(
        self, name: str, index: int = 0, *, type_: Type | None = None, invariance: Invariance | None = None
    ) -> Register:
        type_ = type_ or self._type(name)
        return self._builder.value(
            Op.LOAD, type_, self._address(name, index), attribute=invariance or self._invariance
        )

    def set(self, name: str, value: Value | int, index: int = 0) -> None:
        type_ = self._type(name)
        stored = (
            Constant(type_, int(value)) if isinstance(value, int) else self._builder.convert(value, type_)
        )
        self._builder.store(self._address(name, index), stored)

    def _type(self, name: str) -> Type:
        field = self._fields[name]
        return register_type(getattr(field.item, "item", field.item) if field.inline else field.item)

    def _address(self, name: str, index: int) -> Value:
        return self._builder.offset(self._pointer, self._fields[name].offset + index * self._type(name).size)


def this_thread(builder: Builder) -> Record:
    return Record(builder, Thread, THREAD)


def this_block(builder: Builder) -> Record:
    return Record(builder, Block, BLOCK, Invariance.BLOCK)


def this_launch(builder: Builder) -> Record:
    return Record(builder, Launch, this_block(builder).get("launch"), Invariance.BLOCK)


def stop(builder: Builder, wait: Wait | Value) -> None:
    """Return to the scheduler. A thread that is done or has failed is never resumed."""
    this_thread(builder).set("wait", wait)
    builder.emit(Op.EXIT if wait in (Wait.DONE, Wait.FAILED) else Op.SUSPEND, attribute=SuspendKind.LOWERED)
