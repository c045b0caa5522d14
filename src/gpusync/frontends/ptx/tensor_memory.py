"""Blackwell's tensor memory (PTX ISA 9.7.16.1), and what all the `tcgen05` instructions share.

It has 128 lanes of 512 columns, each a word. Every block has all of it to itself, as if it were alone on its
multiprocessor. It is a shared variable, so that the checker treats it as any other memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpusync.frontends.addresses import in_block
from gpusync.frontends.ptx.block_state import ALLOCATED, EXITED_THREADS
from gpusync.frontends.ptx.forms import Form
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.shared_matrices import SharedMatrix
from gpusync.frontends.ptx.special import cluster_blocks, cluster_rank
from gpusync.frontends.ptx.syntax import Address, Operand
from gpusync.frontends.refusals import Malformed, refuse_if
from gpusync.frontends.threads import threads, volume
from gpusync.ir.attributes import FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.program import TENSOR_MEMORY, Function, Instruction, Program, Value, Variable
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.source import Span
from gpusync.ir.types import Space, int64, uint32, uint64

LANES, COLUMNS, WORD = 128, 512, 4
QUARTER = 32
"""The lanes that one warp of a warpgroup can reach."""
GRANULE = 32
"""The columns in a unit of allocation."""
CTA_GROUP = "cta_group::1|cta_group::2"
_MEMORY = Variable(TENSOR_MEMORY, Space.SHARED, LANES * COLUMNS * WORD, 16, WORD, (LANES, COLUMNS))


class Cell(NamedTuple):
    """An address in tensor memory."""

    lane: Num
    column: Num

    @classmethod
    def at(cls, address: Num) -> Cell:
        return cls(address >> 16, address & 0xFFFF)

    def moved(self, lanes: Num | int = 0, columns: Num | int = 0) -> Cell:
        return Cell(self.lane + lanes, self.column + columns)

    def pointer(self, rank: Num | None = None) -> Value:
        """The cell's address in the thread's own block, or else in the block of that rank."""
        code = self.lane.code
        start = code.address_of(_MEMORY)
        offset = (self.lane * COLUMNS + self.column) * WORD
        return code.offset(start if rank is None else in_block(start, rank), offset.to(int64).value)

    def require_columns(self, count: Num | int, what: str) -> None:
        """Stop the launch unless `count` columns from this one on are allocated."""
        code, last = self.lane.code, self.column + count - 1
        is_allocated = (last < COLUMNS) & (granules(self.column, last) & ~ALLOCATED.read(code)).eq(0)
        with code.when((~is_allocated).value):
            message = f"{what} columns {{}} to {{}} of tensor memory, which are not all allocated"
            code.fail(FailureKind.BOUNDS, message, self.column, last)


def granules(first: Num, last: Num) -> Num:
    """The bits of ALLOCATED for these columns and all between."""
    return (first.like(2) << last % COLUMNS / GRANULE) - (first.like(1) << first % COLUMNS / GRANULE)


def tensor_address(op: Operation, operand: Operand) -> Num:
    if not isinstance(operand, Address):
        raise Malformed("expected an address of tensor memory in square brackets")
    return op.word(operand.target)


def meet_warp(value: Num, instruction: str, operand: str) -> None:
    """Wait for the warp, as `.sync.aligned` does, and order no memory. All must have the same `value`."""
    code = value.code
    lanes = code.compute(Op.MATCH_ALL, uint64, code.constant(uint64, ALL_LANES), value)
    message = f"{instruction} needs all 32 threads of a warp, with the same {operand}"
    code.require(lanes.eq(0xFFFF_FFFF), message)


def group_size(form: Form) -> int:
    return 2 if "cta_group::2" in form else 1


def require_pair(code: Code) -> None:
    message = ".cta_group::2 needs a cluster of an even number of blocks, and this one has {}"
    code.require((cluster_blocks(code) & 1).eq(0), message, cluster_blocks(code))


@contextmanager
def each_block(code: Code, blocks: int) -> Iterator[Num]:
    """A loop over the rank of this block alone, or over those of its CTA pair."""
    if blocks == 1:
        yield cluster_rank(code)
        return
    require_pair(code)
    with code.repeat(blocks) as index:
        yield cluster_rank(code) & ~1 | index


def shared_matrix(descriptor: Num, rank: Num) -> SharedMatrix:
    """The matrix that a shared memory descriptor (PTX ISA 9.7.16.4.1) names in the block of that rank."""
    mode = (descriptor >> 61).to(uint32)
    descriptor.code.require(
        mode.eq(1) | (mode & 1).eq(0), "a matrix descriptor has no swizzling mode {}", mode
    )
    refuse_if((descriptor >> 52 & 1).ne(0), "a matrix descriptor with an absolute leading address")
    width_shift = mode.eq(0).pick(4, (8 - (mode >> 1)).min(7))
    return SharedMatrix.described(descriptor, width_shift, (mode & 1) + 4, rank)


def with_leak_check(program: Program, allocation: Span) -> Program:
    """A copy in which a block's last thread fails, at `allocation`, if any columns are still allocated."""

    def rule_for(function: Function, _builder: Builder) -> Rule:
        def check(builder: Builder, instruction: Instruction) -> None:
            if instruction.op is Op.EXIT or (instruction.op is Op.RETURN and function is program.kernel):
                with Code.continuing(builder, {}) as code:
                    code.span = allocation
                    _count_exit(code)
            builder.append(instruction)

        return check

    return rewrite(program, rule_for)


def _count_exit(code: Code) -> None:
    exited, columns = EXITED_THREADS.read(code) + 1, ALLOCATED.read(code).apply(Op.POPCOUNT) * GRANULE
    EXITED_THREADS.write(exited)
    is_last = exited.eq(volume(code, threads))
    message = "the block exits with {} columns of tensor memory allocated; free them with tcgen05.dealloc"
    code.require(~is_last | columns.eq(0), message, columns)
