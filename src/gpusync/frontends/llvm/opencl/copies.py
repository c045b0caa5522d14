"""A work-group's asynchronous copies. Each work-item copies a share, as a group of its own `Agent.COPY`.

An event is the number of such a group. Groups complete in order, so a wait covers earlier events too.
"""

from __future__ import annotations

from typing import NamedTuple

from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.calls import positions
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.synchronization import meet
from gpusync.frontends.llvm.opencl.table import demangled, function
from gpusync.frontends.llvm.opencl.work_items import work_group_size
from gpusync.frontends.llvm.types import AddressSpace, integer, vector
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Register
from gpusync.ir.types import Agent, Space, uint32, uint64


class _Groups(NamedTuple):
    """The state of a work-item's copies, in registers that start as 0."""

    committed: Num
    """How many groups are closed. Copies join the next."""
    chained: Num
    """The last group with a copy that was attached to an older event. Every wait must cover this group."""

    @classmethod
    def of(cls, call: Call) -> _Groups:
        if call.frame.instance is not call.frame.linker.kernel:
            raise Unsupported(f"{demangled(call.name).name} in a function that is not inlined")
        new = cls(Num(call.code, Register(uint32)), Num(call.code, Register(uint32)))
        groups: _Groups = call.frame.notes.setdefault("async copies", new)
        return groups

    def commit(self) -> None:
        self.committed.code.do(Op.ASYNC_COMMIT, agent=Agent.COPY)
        self.committed.assign(self.committed + 1)


@function("async_work_group_copy", "ptr ptr i64 ptr")
def copy(call: Call, to: Typed, source: Typed, count: Num, event: Typed) -> Num:
    return strided_copy(call, to, source, count, count.like(1), event)


@function("async_work_group_strided_copy", "ptr ptr i64 i64 ptr")
def strided_copy(call: Call, to: Typed, source: Typed, count: Num, stride: Num, event: Typed) -> Num:
    code, groups, (_, element, length) = call.code, _Groups.of(call), demangled(call.name)
    if element is None or not length:
        raise call.mismatch()
    type_ = vector(4 if length == 3 else length, integer(element.bits))
    given = event.one.to(uint32)
    is_new = given.eq(0)
    with code.when(is_new.value):
        groups.commit()
    group = groups.committed + 1
    groups.chained.assign((is_new | given.eq(group)).pick(groups.chained, group))

    def at(address: Typed, index: Num) -> Typed:
        step = index if address.type.space is AddressSpace.SHARED else index * stride
        return accesses.moved(address, step * type_.size)

    # Any work-item may copy any element. We go in reverse, so that a work-item seldom copies an element that
    # it wrote itself, which would hide a missing barrier.
    size = work_group_size(call)
    index = code.variable(size - 1 - positions.thread_rank(code))
    with code.loop(lambda: index < count):
        with code.acting_for(Agent.COPY):
            accesses.store(at(to, index), accesses.load(at(source, index), type_, type_.size), type_.size)
        index.assign(index + size)
    return is_new.pick(group, given)


@function("wait_group_events", "i32 ptr")
def wait(call: Call, count: Num, events: Typed) -> None:
    """Every implementation has a barrier here, and programs count on it for their other accesses."""
    code, groups = call.code, _Groups.of(call)
    last = code.variable(groups.chained)
    type_ = events.type  # An event is a pointer too, which has 32 bits where there is no generic space.
    with code.count(code.constant(uint64, 0), count.to(uint64)) as index:
        event = accesses.load(accesses.moved(events, index * type_.size), type_, type_.size)
        last.assign(last.max(event.one.to(uint32)))
    with code.when((last > groups.committed).value):
        groups.commit()
    code.do(Op.ASYNC_WAIT, groups.committed - last.min(groups.committed), agent=Agent.COPY)
    meet(code, Space.GENERIC)


@function("prefetch", "ptr i64")
def prefetch(call: Call, address: Typed, count: Num) -> None:
    """This only informs a cache."""
