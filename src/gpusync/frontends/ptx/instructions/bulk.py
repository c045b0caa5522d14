"""Bulk copies and reductions (PTX ISA 9.7.9.25.4), which go through the async proxy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpusync.frontends.addresses import in_block, rank_of, window
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.atomics import UPDATES
from gpusync.frontends.ptx.instructions.mbarriers import tracked
from gpusync.frontends.ptx.instructions.memory import SHARED, load_vector
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.special import cluster_blocks, cluster_rank
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.refusals import Malformed
from gpusync.frontends.rounding import NATIVE_HALVES, flush, narrow, widen
from gpusync.frontends.swapping import update_by_swapping
from gpusync.ir.attributes import Completion, FailureKind
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.tensor_maps import CHUNK
from gpusync.ir.types import Agent, Order, Scope, int64, uint32, uint64

U16 = TYPES["u16"]
_RELAXED = {"order": Order.RELAXED, "scope": Scope.DEVICE}
TRACKED, MULTICAST, HINT = "mbarrier::complete_tx::bytes", "multicast::cluster", "L2::cache_hint"
TO_GLOBAL = f"global shared::cta bulk_group {{{HINT}}}"
_TO_PEER = f"shared::cluster shared::cta {TRACKED}"
_REDUCTIONS_IN_PEER = ("add u32|s32|u64", "min|max u32|s32", "inc|dec u32", "and|or|xor b32")
_REDUCTIONS_IN_GLOBAL = (
    "add u32|s32|u64|f32|f64",
    "add noftz f16|bf16",
    "min|max u32|s32|u64|s64|f16|bf16",
    "inc|dec u32",
    "and|or|xor b32|b64",
)


def optional(op: Operation, operands: Sequence[Operand], *modifiers: str) -> dict[str, Operand]:
    """Match the trailing operands with the modifiers that call for them. `modifiers` gives their order."""
    present = [modifier for modifier in modifiers if modifier in op.form]
    if len(operands) == len(present) - 1 and HINT in present:
        present.remove(HINT)
    if len(operands) != len(present):
        raise Malformed(f"expected {len(present)} optional operands, but found {len(operands)}")
    return dict(zip(present, operands, strict=True))


def in_cluster(code: Code, pointer: Value) -> Num:
    """A shared pointer's distance from the start of the cluster's memory, as an int64."""
    return (code.address(pointer) - code.address(window(code))).to(int64)


def own_pointer(op: Operation, operand: Operand) -> Value:
    """The pointer for an operand in `.shared::cta`."""
    pointer = op.pointer(operand, 0, "shared")
    rank = rank_of(op.code, pointer)
    is_in_peer = rank.ne(cluster_rank(op.code)) & (rank < cluster_blocks(op.code))
    op.code.require(~is_in_peer, "a .shared::cta operand is in the memory of the block of rank {}", rank)
    return pointer


@contextmanager
def each_destination(
    op: Operation, destination: Operand, barrier: Operand, mask: Operand | None, size: Num
) -> Iterator[Value]:
    """Run the `with` block for each block that a copy writes to, with the destination pointer there.

    Each run is one tracked operation. It completes `size` bytes on the mbarrier, and the `with` block may
    assign `size`.
    """
    code, mbarrier = op.code, op.pointer(barrier, 8, "shared")
    is_anywhere = "shared::cluster" in op.form
    to = op.pointer(destination, 0, "shared") if is_anywhere else own_pointer(op, destination)
    # With `.cta_group::2`, the mbarrier may be in the other block of a pair.
    in_pair, signalled = int("cta_group::2" in op.form), rank_of(code, mbarrier)
    if mask is None:
        written = rank_of(code, to)
        is_apart = ((written ^ signalled) > in_pair) & (written.max(signalled) < cluster_blocks(code))
        message = "the copy writes to the block of rank {}, and its mbarrier is in that of rank {}"
        code.require(~is_apart, message, written, signalled)
        with tracked(code, mbarrier, Agent.BULK_TRACKED, size):
            yield to
        return
    ranks, blocks = op.read(mask, U16).to(uint32), cluster_blocks(code)
    code.require((ranks >> blocks).eq(0), "the multicast's mask is {}, in a cluster of {}", ranks, blocks)
    with code.repeat(blocks) as rank, code.when((ranks >> rank & 1).ne(0).value):
        there = in_block(mbarrier, rank & ~in_pair | signalled & in_pair)
        with tracked(code, there, Agent.BULK_TRACKED, size):
            yield in_block(to, rank)


def _size(op: Operation, operand: Operand) -> Num:
    size = op.word(operand)
    op.code.require((size % CHUNK).eq(0), "a bulk copy moves a multiple of 16 bytes, not {}", size)
    return size


@contextmanager
def _chunks(code: Code, to: Value, start: Value, size: Num) -> Iterator[tuple[Value, list[Num]]]:
    """A loop that gives each chunk's destination, and its two words from the source."""
    with code.count(code.constant(int64, 0), size.to(int64), CHUNK) as offset:
        yield code.offset(to, offset.value), load_vector(code, code.offset(start, offset.value), uint64, 2)


def _deliver(op: Operation, pointer: Value, words: list[Num]) -> None:
    if "reduce" not in op.form:
        op.code.do(Op.STORE, pointer, *words)
        return
    require_aligned(op.code, op.code.address(pointer), CHUNK, "the destination of a bulk reduction")
    reduce_chunk(pointer, words, op.form.which(UPDATES), op.form.type)


def require_aligned(code: Code, address: Num, alignment: int, what: str) -> None:
    with code.when((address & alignment - 1).ne(0).value):
        message = f"{what} must be aligned to {alignment} bytes, and is off by {{}}"
        code.fail(FailureKind.BOUNDS, message, address & alignment - 1)


@means(
    f"cp async bulk {SHARED} global {TRACKED} {{{HINT}}}",
    f"cp async bulk shared::cluster global {TRACKED} {MULTICAST} {{{HINT}}}",
)
def copy_in(
    op: Operation, destination: Operand, source: Operand, size: Operand, barrier: Operand, *rest: Operand
) -> None:
    count, start = _size(op, size), op.pointer(source, 0, "global")
    with (
        each_destination(
            op, destination, barrier, optional(op, rest, MULTICAST, HINT).get(MULTICAST), count
        ) as to,
        _chunks(op.code, to, start, count) as (pointer, words),
    ):
        _deliver(op, pointer, words)


@means(f"cp async bulk {_TO_PEER}", *(f"cp reduce async bulk {_TO_PEER} {x}" for x in _REDUCTIONS_IN_PEER))
def copy_across(
    op: Operation, destination: Operand, source: Operand, size: Operand, barrier: Operand
) -> None:
    code, count, start = op.code, _size(op, size), own_pointer(op, source)
    if "reduce" not in op.form:
        is_remote = rank_of(code, op.pointer(destination, 0, "shared")).ne(cluster_rank(code))
        code.require(is_remote, "a bulk copy from shared to shared memory must go to another block")
    with (
        each_destination(op, destination, barrier, None, count) as to,
        _chunks(code, to, start, count) as chunk,
    ):
        _deliver(op, *chunk)


@means(
    f"cp async bulk {TO_GLOBAL} {{cp_mask}}",
    *(f"cp reduce async bulk {TO_GLOBAL} {reduction}" for reduction in _REDUCTIONS_IN_GLOBAL),
)
def copy_out(op: Operation, destination: Operand, source: Operand, size: Operand, *rest: Operand) -> None:
    code, count, mask = op.code, _size(op, size), optional(op, rest, HINT, "cp_mask").get("cp_mask")
    to, start = op.pointer(destination, 0, "global"), own_pointer(op, source)
    with code.acting_for(Agent.BULK_GROUPED), _chunks(code, to, start, count) as (pointer, words):
        if mask is None:
            _deliver(op, pointer, words)
            return
        require_aligned(code, code.address(pointer), CHUNK, "the destination of a bulk copy")
        with (
            _elements(pointer, words, TYPES["u8"]) as (byte, at, value),
            code.when((op.read(mask, U16) >> byte & 1).ne(0).value),
        ):
            code.do(Op.STORE, at, value)


@contextmanager
def _elements(pointer: Value, words: Sequence[Num], type_: PtxType) -> Iterator[tuple[Num, Value, Num]]:
    """A loop over a chunk, which gives each element's offset, its destination and its value."""
    code, (low, high) = words[0].code, words
    with code.repeat(CHUNK // type_.size) as position:
        byte = position * type_.size
        bits = (byte < 8).pick(low, high) >> (byte & 7) * 8
        yield byte, code.offset(pointer, byte.to(int64).value), bits.split(type_.scalar)[0]


def reduce_chunk(
    pointer: Value, words: Sequence[Num], operation: str, type_: PtxType, flushes: bool = False
) -> None:
    """Update each element atomically. Despite the ISA, an H100 flushes f32 only if a tensor map asks."""
    code, format_ = words[0].code, type_.format
    with _elements(pointer, words, type_) as (_, at, value):
        if format_ and flushes:
            addend = flush(value, format_)
            _swap(at, value, lambda old: flush(flush(old, format_) + addend, format_))
        elif format_ and operation != "add":
            extreme = Num.min if operation == "min" else Num.max
            _swap(at, value, lambda old: narrow(extreme(widen(old, format_), widen(value, format_)), format_))
        else:
            number = value.view(NATIVE_HALVES[format_]) if format_ in NATIVE_HALVES else value
            code.do(Op.ATOMIC_UPDATE, at, number, attribute=UPDATES[operation], **_RELAXED)


def _swap(pointer: Value, value: Num, update: Callable[[Num], Num]) -> None:
    update_by_swapping(value.code, pointer, value.type, update, **_RELAXED)


@means("cp async bulk commit_group")
def commit(op: Operation) -> None:
    op.code.do(Op.ASYNC_COMMIT, agent=Agent.BULK_GROUPED)


@means("cp async bulk wait_group {read}")
def wait_for_groups(op: Operation, newest: Operand) -> None:
    completion = Completion.READS if "read" in op.form else None
    op.code.do(Op.ASYNC_WAIT, op.word(integer(newest)), agent=Agent.BULK_GROUPED, attribute=completion)
