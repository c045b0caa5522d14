"""Turn programs, or anything that holds them, into bytes and back.

Plain pickling would follow each jump into its block, and so run out of stack in a long function.
"""

from __future__ import annotations

import dataclasses
import io
import operator
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from gpusync.ir.program import Block, Constant, Instruction, Register


def _by_fields(kind: type) -> Callable[[Any], Any]:
    """Pickle a dataclass as a call of its constructor, which is several times as fast as setting slots."""
    fields = operator.attrgetter(*(field.name for field in dataclasses.fields(kind)))
    return lambda each: (kind, fields(each))


_REDUCERS = {
    Instruction: _by_fields(Instruction),
    Constant: _by_fields(Constant),
    Register: lambda register: (Register, (register.type,)),
}


def pickled(value: object, reducers: Mapping[type, Callable[[Any], Any]] | None = None) -> bytes:
    """The value is written with its blocks empty, and their instructions follow it in batches.

    `reducers` are as in pickle's dispatch table.
    """
    unfilled: list[Block] = []

    def empty(block: Block) -> Any:
        unfilled.append(block)
        return Block, ()

    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.dispatch_table = {**_REDUCERS, **(reducers or {}), Block: empty}
    pickler.dump(value)
    while batch := [(block, block.instructions) for block in unfilled]:
        unfilled.clear()
        pickler.dump(batch)
    pickler.dump([])
    return stream.getvalue()


def unpickled(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    while batch := unpickler.load():
        for block, instructions in batch:
            block.instructions = instructions
    return value
