"""Asynchronous copies from global to shared memory, and the marks by which a thread waits for them.

A mark makes a group of the copies before it, as `cp.async.commit_group` does. The whole wave gives one shared
address, and each lane's bytes go to its own slot after that address.
"""

from __future__ import annotations

from gpusync.frontends.llvm import accesses, types
from gpusync.frontends.llvm.calls import buffers
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.refusals import Unsupported
from gpusync.frontends.threads import lane
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import Agent, int32, uint32, uint64

_COPIED = {1: types.I8, 2: types.I16, 4: types.I32, 16: types.vector(4, types.I32)}


def _copied(size: int) -> types.Type:
    if size not in _COPIED:
        raise Unsupported(f"an asynchronous copy of {size} bytes")
    return _COPIED[size]


def _fill_slot(call: Call, start: Typed, offset: int, value: Typed) -> None:
    """Store a lane's value in its slot, which is at least a word wide."""
    stored = value if value.type.size >= 4 else Typed(types.I32, [value.one.to(uint32)])
    slot = lane(call.code).to(uint64) * stored.type.size + int32.wrap(offset)
    accesses.store(accesses.moved(start, slot), stored, 4)


@builtin("llvm.amdgcn.(?:global.load.async.lds|load.async.to.lds)", "ptr ptr constant constant constant")
def copy(call: Call, source: Typed, to: Typed, size: int, offset: int, policy: int) -> None:
    with call.code.acting_for(Agent.COPY):
        loaded = accesses.load(accesses.moved(source, int32.wrap(offset)), _copied(size), min(size, 4))
        _fill_slot(call, to, offset, loaded)


@builtin("llvm.amdgcn.raw(?:.ptr)?.buffer.load.async.lds", "any ptr constant i32 i32 constant constant")
def copy_from_buffer(
    call: Call, buffer: Typed, to: Typed, size: int, index: Num, shift: Num, offset: int, policy: int
) -> None:
    with call.code.acting_for(Agent.COPY):
        loaded = buffers.load(call._replace(result=_copied(size)), buffer, index + offset, shift, 0)
        _fill_slot(call, to, offset, loaded)


@builtin("llvm.amdgcn.asyncmark")
def mark(call: Call) -> None:
    call.code.do(Op.ASYNC_COMMIT, agent=Agent.COPY)


@builtin("llvm.amdgcn.wait.asyncmark", "i16")
def wait(call: Call, newest: Num) -> None:
    call.code.do(Op.ASYNC_WAIT, newest.to(uint32), agent=Agent.COPY)
