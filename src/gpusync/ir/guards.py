"""Test each access of a program that runs unchecked on the CPU, so that no wild pointer can harm the process.

A GPU faults on an address that is misaligned or in no allocation, and a guarded program fails in the same
cases. This pass knows where shared memory, local memory and the launch's parameters are. Its caller describes
the global memory.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple, Protocol

from gpusync.ir.attributes import FailureKind, Invariance
from gpusync.ir.builder import Builder
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import ATOMIC_WRITES, Op
from gpusync.ir.origins import parameter_offsets, pointer_origins
from gpusync.ir.program import Constant, Function, Instruction, Program
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.types import Pointer, Space, bool_, uint32, uint64

_READS = (Op.LOAD, Op.ATOMIC_LOAD, Op.PRINTF)
_WRITES = (Op.STORE, *ATOMIC_WRITES)


class GlobalMemory(Protocol):
    """The global memory that a kernel may touch. It must be hashable."""

    def holds(
        self, address: Num, size: Num | int, writes: bool, origins: Sequence[Hashable] | None = None
    ) -> Num:
        """Emit the test of whether `size` bytes at `address` may be read or, with `writes`, written.

        If `origins` is given, from `pointer_origins`, the test may consider only the arrays that it names.
        """

    def describe(self, writes: bool) -> str:
        """The words that end the message "a read of 4 bytes is outside ..."."""


class Guards(NamedTuple):
    """What a kernel may touch, besides its shared and local memory."""

    parameter_bytes: int
    memory: GlobalMemory

    def with_invariant_parameters(self, program: Program) -> Program:
        """A copy in which loads at known offsets in the parameters are marked as invariant.

        Such loads need no guard, and LLVM may hoist them out of loops.
        """

        def rule_for(function: Function, _: Builder) -> Rule:
            offsets = parameter_offsets(function)

            def rule(builder: Builder, each: Instruction) -> None:
                start = offsets.get(each.operands[0], -1) if each.op is Op.LOAD else -1
                if start < 0 or start + size_of(each) > self.parameter_bytes or start % size_of(each):
                    builder.append(each)
                    return
                for index, result in enumerate(each.results):
                    pointer = builder.offset(
                        builder.value(Op.PARAMETERS, RAW), start + index * result.type.size
                    )
                    builder.emit(Op.LOAD, pointer, results=(result,), attribute=Invariance.BLOCK)

            return rule

        return rewrite(program, rule_for)

    def applied_to(self, program: Program, proved: Container[Instruction] = ()) -> Program:
        """A copy that fails just before any bad access. The accesses in `proved` get no guard."""
        routines: dict[Hashable, Function] = {}
        origins, shared_bytes = pointer_origins(program), program.shared_bytes

        def guard(builder: Builder, each: Instruction) -> None:
            is_access = each.op in _READS or each.op in _WRITES
            if is_access and each.attribute is not Invariance.BLOCK and each not in proved:
                with Code.continuing(builder, routines) as code:
                    self._guard(code, each, origins.get(each.operands[0]), shared_bytes)
            builder.append(each)

        result = rewrite(program, lambda _function, _builder: guard)
        return Program(result.kernel, [*result.helpers, *routines.values()])

    def _guard(
        self, code: Code, access: Instruction, origins: Sequence[Hashable] | None, shared_bytes: int
    ) -> None:
        """A quick test accepts the usual addresses, and only the others get the full test."""
        pointer = access.operands[0]
        assert isinstance(pointer.type, Pointer)
        space = pointer.type.space
        if space is Space.LOCAL:
            return  # Front ends use a local pointer only for an access that is known to be in bounds.
        size, writes, address = size_of(access), access.op in _WRITES, code.address(pointer)
        is_usual = code.constant(bool_, False)
        if space is Space.SHARED:
            (is_usual,) = code.call(_is_in_first_window, address, size, shared_bytes)
        elif origins:
            (is_usual,) = code.call(_is_at_origin, address, size, writes, tuple(origins), self.memory)
        with code.when((~is_usual).value):
            (valid,) = code.call(_is_valid, address, space, size, writes, self.parameter_bytes, self.memory)
            with code.when((~valid).value):
                what = f"a {'write' if writes else 'read'} of {size} bytes"
                code.require((address & size - 1).eq(0), f"{what} is not at a multiple of {size} bytes")
                where = "shared memory" if space is Space.SHARED else self.memory.describe(writes)
                code.fail(FailureKind.BOUNDS, f"{what} is outside {where}")


def size_of(access: Instruction) -> int:
    values = access.results or access.operands[1:]
    return 1 if access.op is Op.PRINTF else sum(value.type.size for value in values)


def lies_within(address: Num, size: Num | int, start: Num, length: Num | int) -> Num:
    """Whether `size` bytes at `address` are all among the `length` bytes at `start`."""
    return (address - start < length) & (address - start + size <= length)


def _is_in_first_window(address: Num, size: int, static_bytes: int) -> list[Num]:
    """Whether an access is to the shared memory of a cluster's first block, which is often its only one."""
    code = address.code
    start = code.address(code.value(Op.SHARED_WINDOW, Pointer(Space.SHARED), Constant(uint32, 0)))
    length = code.compute(Op.DYNAMIC_SHARED_BYTES, uint32).to(uint64) + static_bytes
    is_backed = code.compute(Op.IS_SHARED, bool_, code.pointer(start + length - 1))
    shift, offset = size.bit_length() - 1, address - start
    # Rotating an offset that is not aligned makes it too large.
    rotated = offset >> shift | offset << 64 - shift if shift else offset
    return [rotated < (length >> shift) * is_backed.to(uint64)]


def _is_at_origin(
    address: Num, size: int, writes: bool, origins: Sequence[Hashable], memory: GlobalMemory
) -> list[Num]:
    return [memory.holds(address, size, writes, origins) & (address & size - 1).eq(0)]


def _is_valid(
    address: Num, space: Space, size: int, writes: bool, parameter_bytes: int, memory: GlobalMemory
) -> list[Num]:
    code = address.code
    valid = code.constant(bool_, False)
    if space is not Space.GLOBAL:
        valid |= code.compute(Op.IS_SHARED, bool_, code.pointer(address))
    if space is Space.GENERIC:
        valid |= code.compute(Op.IS_LOCAL, bool_, code.pointer(address))
    if space is not Space.SHARED:
        valid |= memory.holds(address, size, writes)
        if not writes:
            parameters = code.address(code.value(Op.PARAMETERS, RAW))
            valid |= lies_within(address, size, parameters, parameter_bytes)
    return [valid & (address & size - 1).eq(0)]
