"""Barriers and fences, which order the address spaces that their flags name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.table import each_choice, function
from gpusync.frontends.llvm.types import I32
from gpusync.frontends.llvm.values import Typed
from gpusync.ir.attributes import Alignment
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import VALID_ORDERS, Op
from gpusync.ir.types import Order, Scope, Space

LOCAL_FLAG, GLOBAL_FLAG = 1, 2
_SPACES = {0: None, LOCAL_FLAG: Space.SHARED, GLOBAL_FLAG: Space.GLOBAL, 3: Space.GENERIC}
_SCOPES = dict(enumerate([Scope.THREAD, Scope.BLOCK, Scope.DEVICE, Scope.SYSTEM, Scope.WARP]))
"""The scopes by clang's numbers for `memory_scope`. Its numbers for `memory_order` are the IR's own."""
_LEGACY_ORDERS = {"": Order.ACQ_REL, "read_": Order.ACQUIRE, "write_": Order.RELEASE}


def _spaces(flags: Num) -> Iterator[Space | None]:
    """The flag for images orders nothing that is modelled."""
    return each_choice(flags & (LOCAL_FLAG | GLOBAL_FLAG), _SPACES, "set of flags")


def orders(order: Num, op: Op) -> Iterator[Order]:
    what = {Op.ATOMIC_LOAD: " for a load", Op.ATOMIC_STORE: " for a store"}.get(op, "")
    return each_choice(order, {each.value: each for each in VALID_ORDERS[op]}, f"memory_order{what}")


def scopes(call: Call, given: tuple[Typed, ...], default: Scope) -> Iterator[Scope]:
    """`given` are the arguments from the optional scope on."""
    if [each.type for each in given] not in ([], [I32]):
        raise call.mismatch()
    return each_choice(given[0].one, _SCOPES, "memory_scope") if given else iter([default])


def _fence(code: Code, space: Space | None, order: Order, scope: Scope) -> None:
    """A fence with one flag synchronizes only through atomics in that same space."""
    if space and order is not Order.RELAXED:
        code.do(Op.FENCE, space=space, order=order, scope=scope, is_one_space=space is not Space.GENERIC)


@function("(|read_|write_)mem_fence", "i32")
def legacy_fence(call: Call, kind: str, flags: Num) -> None:
    for space in _spaces(flags):
        _fence(call.code, space, _LEGACY_ORDERS[kind], Scope.BLOCK)


@function("atomic_work_item_fence", "i32 i32 any")
def fence(call: Call, flags: Num, order: Num, scope: Typed) -> None:
    for space in _spaces(flags):
        for each_order in orders(order, Op.FENCE):
            for each_scope in scopes(call, (scope,), Scope.BLOCK):
                _fence(call.code, space, each_order, each_scope)


@contextmanager
def _fenced(code: Code, space: Space | None, scope: Scope, own_scope: Scope) -> Iterator[None]:
    """The entry and exit fences of a barrier whose scope is wider than its group.

    In the specification the first only releases, and the second only acquires. But every work-item makes
    both, so on any real device one work-item can signal or wait for the whole group. To model that, both are
    acq_rel.
    """
    is_wider = (min(scope, Scope.BLOCK) if space is Space.SHARED else scope) > own_scope
    _fence(code, space if is_wider else None, Order.ACQ_REL, scope)
    yield
    _fence(code, space if is_wider else None, Order.ACQ_REL, scope)


def meet(code: Code, space: Space | None) -> None:
    """Every work-item of the group must come here, and their accesses to the space, if any, are ordered."""
    if space:
        code.do(Op.BARRIER, space=space, attribute=Alignment.EVERY_THREAD)
    else:
        code.do(Op.BARE_BARRIER, attribute=Alignment.EVERY_THREAD)


@function("barrier|work_group_barrier", "i32 ...")
def work_group_barrier(call: Call, flags: Num, *scope: Typed) -> None:
    for space in _spaces(flags):
        for each in scopes(call, scope, Scope.BLOCK):
            # The scope counts only for global memory, and one below the group leaves that unordered.
            local = Space.SHARED if space in (Space.SHARED, Space.GENERIC) else None
            with _fenced(call.code, space, each, Scope.BLOCK):
                meet(call.code, space if each >= Scope.BLOCK else local)


def sub_group_barrier(call: Call, flags: Num, *scope: Typed) -> None:
    for space in _spaces(flags):
        for each in scopes(call, scope, Scope.WARP):
            with _fenced(call.code, space, each, Scope.WARP):
                order = Order.ACQ_REL if space else Order.RELAXED
                call.code.do(Op.SYNC_WAVE, space=space or Space.GENERIC, order=order)
