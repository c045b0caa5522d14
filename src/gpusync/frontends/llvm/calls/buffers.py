"""Accesses through a buffer's descriptor, which has a base address and a length.

An access past the length is no fault: a load gives zeros, and a store is dropped. Compilers mask accesses so.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from gpusync.frontends.llvm import accesses, atomics
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.types import I32, VOID, AddressSpace, Type, pointer
from gpusync.frontends.llvm.values import Typed, bits_of, from_bits, repacked, words_of, zero
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.numbers import Num
from gpusync.ir.types import Order, uint32, uint64

_RAW = "llvm.amdgcn.raw(?:.ptr)?.buffer"
_VOLATILE = 1 << 31
"""The bit of an access's cache policy that makes it volatile."""
_UPDATES = {"swap": "xchg", "smin": "min", "smax": "max", "inc": "uinc_wrap", "dec": "udec_wrap"}
"""Where `atomicrmw` has another name for the operation."""


@builtin("llvm.amdgcn.make.buffer.rsrc", "ptr constant int i32")
def descriptor(call: Call, base: Typed, stride: int, length: Num, flags: Num) -> list[Num]:
    if stride:
        raise Unsupported("a buffer with a stride")
    return [base.one, length.to(uint32).to(uint64) | flags.to(uint64) << 32]


def _within(
    call: Call, buffer: Typed, offset: Num, shift: Num, type_: Type, access: Callable[[Typed], Typed | None]
) -> Typed:
    """Make the access if it is all in range. The hardware leaves the uniform `shift` out of the test."""
    if buffer.type.bits != 128 or not type_.bits:
        raise call.mismatch()
    code, (base, length) = call.code, repacked(bits_of(buffer), (64, 32))
    result = Typed(call.result, [*map(code.variable, zero(code, call.result).parts)])
    with code.when((offset.to(uint64) + -(-type_.bits // 8) <= length.to(uint64)).value):
        loaded = access(Typed(pointer(AddressSpace.GLOBAL), [base + offset.to(uint64) + shift.to(uint64)]))
        if (loaded.type if loaded else VOID) is not call.result:
            raise call.mismatch()
        for register, part in zip(result.parts, loaded.parts if loaded else (), strict=True):
            register.assign(part)
    return result


def _pieces(type_: Type) -> tuple[Type, int]:
    """The hardware tests each word of a wide access for range, and needs no more alignment than a word's."""
    return (I32, type_.bits // 32) if type_.bits > 32 and type_.bits % 32 == 0 else (type_, 1)


def _strength(policy: int) -> accesses.Strength:
    return accesses.VOLATILE if policy & _VOLATILE else None


@builtin(f"{_RAW}.load", "any i32 i32 constant")
def load(call: Call, buffer: Typed, offset: Num, shift: Num, policy: int) -> Typed:
    piece, count = _pieces(call.result)

    def read(address: Typed) -> Typed:
        return accesses.load(address, piece, piece.element.alignment, _strength(policy))

    each = call._replace(result=piece)
    pieces = [_within(each, buffer, offset + 4 * word, shift, piece, read) for word in range(count)]
    return from_bits([bits for loaded in pieces for bits in bits_of(loaded)], call.result)


@builtin(f"{_RAW}.store", "any any i32 i32 constant")
def store(call: Call, value: Typed, buffer: Typed, offset: Num, shift: Num, policy: int) -> None:
    piece, count = _pieces(value.type)
    pieces = [Typed(I32, [word]) for word in words_of(value)] if count > 1 else [value]
    for word, stored in enumerate(pieces):
        write = functools.partial(
            accesses.store, value=stored, alignment=piece.element.alignment, strength=_strength(policy)
        )
        _within(call, buffer, offset + 4 * word, shift, piece, write)


def _ordering(call: Call, policy: int) -> atomics.Ordering:
    """The update is relaxed, and compilers add fences. Only CDNA 3 and 4 encode its scope in the policy."""
    is_for_device = call.frame.linker.target.startswith(("gfx94", "gfx95")) and not policy & 16
    return atomics.ordering("agent" if is_for_device else "", Order.RELAXED)


@builtin(f"{_RAW}.atomic.(swap|f?add|sub|[suf]min|[suf]max|and|or|xor|inc|dec)", "any any i32 i32 constant")
def update(call: Call, name: str, value: Typed, buffer: Typed, offset: Num, shift: Num, policy: int) -> Typed:
    def access(address: Typed) -> Typed:
        return atomics.update(_UPDATES.get(name, name), address, value, _ordering(call, policy))

    return _within(call, buffer, offset, shift, value.type, access)


@builtin(f"{_RAW}.atomic.cmpswap", "any any any i32 i32 constant")
def compare_and_swap(
    call: Call, new: Typed, expected: Typed, buffer: Typed, offset: Num, shift: Num, policy: int
) -> Typed:
    def access(address: Typed) -> Typed:
        return atomics.compare_and_swap(address, expected, new, _ordering(call, policy))

    return _within(call, buffer, offset, shift, new.type, access)
