"""The atomics of OpenCL C 1.x and its `atom_` extensions, and those of 2.0."""

from __future__ import annotations

from collections.abc import Callable

from gpusync.frontends.llvm import accesses, atomics
from gpusync.frontends.llvm.arithmetic import compare_integers
from gpusync.frontends.llvm.atomics import Ordering
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.casts import cast
from gpusync.frontends.llvm.opencl.synchronization import orders, scopes
from gpusync.frontends.llvm.opencl.table import function, is_signed
from gpusync.frontends.llvm.types import I1, I32, VOID, Kind, Type, integer
from gpusync.frontends.llvm.values import Typed, fresh
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope, uint32

_UPDATES = "add|sub|and|or|xor|min|max"
_LEGACY: Ordering = {"order": Order.RELAXED, "scope": Scope.DEVICE, "is_one_space": True}
"""OpenCL 3.0 promises only work-group scope, but programs count on the device's, and all devices give it."""
_NOTHING = Typed(VOID, [])


def _number(call: Call, type_: Type) -> Type:
    if type_.kind not in (Kind.INTEGER, Kind.FLOAT) or type_.bits not in (16, 32, 64):
        raise call.mismatch()
    return type_


def _update(call: Call, name: str, address: Typed, value: Typed, fields: Ordering) -> Typed:
    if _number(call, value.type).kind is Kind.FLOAT and name != "xchg":
        name = f"f{name}"
    elif name in ("min", "max") and not is_signed(call):
        name = f"u{name}"
    return atomics.update(name, address, value, fields)


@function(f"atom(?:ic)?_({_UPDATES}|xchg)", "ptr any")
def legacy_update(call: Call, name: str, address: Typed, value: Typed) -> Typed:
    return _update(call, name, address, value, _LEGACY)


@function("atom(?:ic)?_(inc|dec)", "ptr")
def legacy_step(call: Call, name: str, address: Typed) -> Typed:
    one = Typed(call.result, [call.code.constant(_number(call, call.result).held, 1)])
    return _update(call, "add" if name == "inc" else "sub", address, one, _LEGACY)


@function("atom(?:ic)?_cmpxchg", "ptr any any")
def legacy_swap(call: Call, address: Typed, expected: Typed, new: Typed) -> Typed:
    return atomics.compare_and_swap(address, expected, new, _LEGACY)


def _ordered(call: Call, op: Op, given: tuple[Typed, ...], access: Callable[[Ordering], Typed]) -> Typed:
    """Make the access with the order and scope that are given, or else with seq_cst and device scope.

    A release or an acquire orders only the atomic's own address space, unless it is seq_cst.
    """
    if given and given[0].type is not I32:
        raise call.mismatch()
    result = fresh(call.code, call.result)
    for order in orders(given[0].one, op) if given else [Order.SEQ_CST]:
        for scope in scopes(call, given[1:], Scope.DEVICE):
            value = access({"order": order, "scope": scope, "is_one_space": order is not Order.SEQ_CST})
            if value.type is not call.result:
                raise call.mismatch()
            for register, part in zip(result.parts, value.parts, strict=True):
                register.assign(part)
    return result


@function("atomic_init", "ptr any")
def initialise(call: Call, address: Typed, value: Typed) -> None:
    accesses.store(address, value, _number(call, value.type).size)


@function("atomic_load(?:_explicit)?", "ptr ...")
def load(call: Call, address: Typed, *given: Typed) -> Typed:
    type_ = _number(call, call.result)
    return _ordered(call, Op.ATOMIC_LOAD, given, lambda how: accesses.load(address, type_, type_.size, how))


@function("atomic_store(?:_explicit)?", "ptr any ...")
def store(call: Call, address: Typed, value: Typed, *given: Typed) -> Typed:
    def access(fields: Ordering) -> Typed:
        accesses.store(address, value, _number(call, value.type).size, fields)
        return _NOTHING

    return _ordered(call, Op.ATOMIC_STORE, given, access)


@function(f"atomic_(?:fetch_({_UPDATES})|exchange)(?:_explicit)?", "ptr any ...")
def update(call: Call, name: str | None, address: Typed, value: Typed, *given: Typed) -> Typed:
    return _ordered(
        call, Op.ATOMIC_UPDATE, given, lambda how: _update(call, name or "xchg", address, value, how)
    )


@function("atomic_flag_clear(?:_explicit)?", "ptr ...")
def clear_flag(call: Call, address: Typed, *given: Typed) -> Typed:
    return store(call, address, Typed(I32, [call.code.constant(uint32, 0)]), *given)


@function("atomic_flag_test_and_set(?:_explicit)?", "ptr ...")
def set_flag(call: Call, address: Typed, *given: Typed) -> Num:
    one = Typed(I32, [call.code.constant(uint32, 1)])
    return update(call._replace(result=I32), None, address, one, *given).one.ne(0)


@function("atomic_compare_exchange_(?:strong|weak)(?:_explicit)?", "ptr ptr any ...")
def compare_exchange(call: Call, address: Typed, expected: Typed, new: Typed, *given: Typed) -> Typed:
    bits = integer(_number(call, new.type).bits)
    wanted = accesses.load(expected, bits, bits.size)

    def access(fields: Ordering) -> Typed:
        old = atomics.compare_and_swap(address, wanted, cast("bitcast", new, bits), fields)
        is_swapped = compare_integers("eq", old, wanted).one
        with call.code.when((~is_swapped).value):
            accesses.store(expected, old, bits.size)
        return Typed(I1, [is_swapped])

    if given:
        if [each.type for each in given[:2]] != [I32, I32]:
            raise call.mismatch()
        given = Typed(I32, [_both(given[0].one, given[1].one)]), *given[2:]
    return _ordered(call, Op.ATOMIC_CAS, given, access)


def _both(success: Num, failure: Num) -> Num:
    """One instruction serves both outcomes of a compare-exchange, so it has the orders of both."""
    acquires = failure.eq(Order.ACQUIRE) | failure.eq(Order.ACQ_REL)
    joined = success.eq(Order.RELEASE).pick(success.like(Order.ACQ_REL), success.max(Order.ACQUIRE))
    return failure.eq(Order.SEQ_CST).pick(failure, acquires.pick(joined, success))
