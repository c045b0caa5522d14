"""Allocate and free tensor memory (PTX ISA 9.7.16.7). The warp's first lane does the work."""

from __future__ import annotations

from collections.abc import Callable

from gpusync.frontends.ptx.block_state import ALLOCATED, HAS_RELINQUISHED, LAST_ALLOCATION, PAIRED_STEPS
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.memory import SPACES
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.tensor_memory import (
    COLUMNS,
    CTA_GROUP,
    GRANULE,
    LANES,
    Cell,
    granules,
    group_size,
    meet_warp,
    require_pair,
)
from gpusync.frontends.threads import lane
from gpusync.ir.attributes import AccessKind
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.types import uint64

_JUNK = 0x7FF7_7FF7_7FF7_7FF7
"""What freed columns hold: a NaN in every float format."""


@means(f"tcgen05 alloc {CTA_GROUP} sync aligned {{shared::cta}} b32")
def allocate(op: Operation, destination: Operand, count: Operand) -> None:
    code, columns = op.code, _columns(op, count, "tcgen05.alloc")
    op.frame.linker.allocation = op.frame.linker.allocation or code.span
    with code.when(lane(code).eq(0).value):
        (start,) = code.call(_allocate, columns, group_size(op.form), sited=True)
        kind = AccessKind.PAIR_ALLOCATED if group_size(op.form) == 2 else AccessKind.ALLOCATED
        code.do(Op.STORE, op.pointer(destination, 4, op.form.which(SPACES)), start, attribute=kind)
    _synchronize_warp(code)


def _allocate(columns: Num, blocks: int) -> list[Num]:
    code, last = columns.code, LAST_ALLOCATION.read(columns.code)
    code.require(HAS_RELINQUISHED.read(code).eq(0), "tcgen05.alloc comes after relinquish_alloc_permit")
    message = "tcgen05.alloc of {} columns follows one of {}, but a block's allocations must not grow"
    code.require(last.eq(0) | (columns <= last), message, columns, last)
    LAST_ALLOCATION.write(columns)
    _meet_peer(code, blocks)
    _wait(code, lambda: _first_free(columns).eq(COLUMNS), "columns of tensor memory that nobody frees")
    start = _first_free(columns)
    ALLOCATED.write(ALLOCATED.read(code) | granules(start, start + columns - 1))
    return [start]


def _first_free(columns: Num) -> Num:
    """The first free place for `columns` columns, or COLUMNS if there is none."""
    code, start = columns.code, columns.code.variable(columns.like(COLUMNS))
    with code.repeat(columns.like(COLUMNS) / columns) as slot:
        first = slot * columns
        is_free = (granules(first, first + columns - 1) & ALLOCATED.read(code)).eq(0)
        start.assign(is_free.pick(start.min(first), start))
    return start


@means(f"tcgen05 dealloc {CTA_GROUP} sync aligned b32")
def deallocate(op: Operation, address: Operand, count: Operand) -> None:
    code, columns = op.code, _columns(op, count, "tcgen05.dealloc")
    _synchronize_warp(code)
    with code.when(lane(code).eq(0).value):
        code.call(_deallocate, op.word(address), columns, group_size(op.form), sited=True)


def _deallocate(address: Num, columns: Num, blocks: int) -> list[Num]:
    """Freeing writes every word, so that it races with any use that is not ordered before it."""
    code, start = address.code, Cell.at(address)
    message = "tcgen05.dealloc is given the address {}, at which no allocation starts"
    code.require(start.lane.eq(0) & (start.column % GRANULE).eq(0), message, address)
    start.require_columns(columns, "tcgen05.dealloc frees")
    _meet_peer(code, blocks)
    with code.repeat(LANES) as row, code.repeat(columns / 2) as pair:
        pointer = start.moved(row, pair * 2).pointer()
        code.do(Op.STORE, pointer, code.constant(uint64, _JUNK), attribute=AccessKind.DISCARD)
    ALLOCATED.write(ALLOCATED.read(code) & ~granules(start.column, start.column + columns - 1))
    return []


@means(f"tcgen05 relinquish_alloc_permit {CTA_GROUP} sync aligned")
def relinquish(op: Operation) -> None:
    meet_warp(op.word(0), "tcgen05.relinquish_alloc_permit", "instruction")
    HAS_RELINQUISHED.write(op.word(1))


def _columns(op: Operation, count: Operand, instruction: str) -> Num:
    columns = op.word(count)
    meet_warp(columns, instruction, "number of columns")
    is_valid = (columns >= GRANULE) & (columns <= COLUMNS) & (columns & columns - 1).eq(0)
    op.code.require(is_valid, f"{instruction} takes 32, 64, 128, 256 or 512 columns, not {{}}", columns)
    return columns


def _synchronize_warp(code: Code) -> None:
    """Order the first lane's accesses with the others', since it makes them for the whole warp."""
    code.do(Op.SYNC_LANE, code.constant(uint64, ALL_LANES))


def _meet_peer(code: Code, blocks: int) -> None:
    """The ISA lets the first block of a pair wait for the second. Here it always does, and orders nothing."""
    if blocks == 2:
        require_pair(code)
        before = PAIRED_STEPS.read(code)
        PAIRED_STEPS.write(before + 1)
        awaited = "the other block of its CTA pair to allocate or free tensor memory too"
        _wait(code, lambda: PAIRED_STEPS.read(code, of_peer=True).eq(before), awaited)


def _wait(code: Code, must_wait: Callable[[], Num], awaited: str) -> None:
    with code.loop(must_wait):
        code.do(Op.AWAIT, text=(awaited,))
