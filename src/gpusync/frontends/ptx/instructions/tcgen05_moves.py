"""Move data into, out of and within tensor memory, and order such moves (PTX ISA 9.7.16.8, 9, 11 and 12).

The ISA gives the shapes only as figures, so they follow CUTLASS's `copy_traits_sm100.hpp`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpusync.frontends.addresses import in_block, shared_pointer
from gpusync.frontends.ptx.forms import Form, means
from gpusync.frontends.ptx.instructions.floats import extreme
from gpusync.frontends.ptx.instructions.mbarriers import arrivals, mbarrier_at, signal
from gpusync.frontends.ptx.operation import B32, U64, Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.special import cluster_blocks, warp
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.tensor_memory import (
    COLUMNS,
    CTA_GROUP,
    LANES,
    QUARTER,
    WORD,
    Cell,
    each_block,
    group_size,
    meet_warp,
    shared_matrix,
    tensor_address,
)
from gpusync.frontends.ptx.types import TYPES
from gpusync.frontends.refusals import Malformed
from gpusync.frontends.threads import lane
from gpusync.ir.attributes import FailureKind, ProxyFence
from gpusync.ir.numbers import Num, join, join_each
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Agent, Pointer, Space, bool_, uint8, uint16, uint32


class Shape(NamedTuple):
    """Where a warp's registers lie. A register's lane and column are its thread's plus its own."""

    lanes: int
    registers: int
    """How many registers each thread has with `.x1`."""
    of_thread: Callable[[Num], tuple[Num, Num | int]]
    of_register: Callable[[int], tuple[int, int]]


SHAPES = {
    "32x32b": Shape(32, 1, lambda t: (t, 0), lambda r: (0, r)),
    "16x32bx2": Shape(16, 1, lambda t: (t % 16, 0), lambda r: (0, r)),
    "16x64b": Shape(16, 1, lambda t: (t / 4 + t % 2 * 8, t / 2 % 2), lambda r: (0, r * 2)),
    "16x128b": Shape(16, 2, lambda t: (t / 4, t % 4), lambda r: (r % 2 * 8, r // 2 * 4)),
    "16x256b": Shape(16, 4, lambda t: (t / 4, t % 4 * 2), lambda r: (r // 2 % 2 * 8, r // 4 * 8 + r % 2)),
}
REPEATS = {f"x{1 << power}": 1 << power for power in range(8)}
_COPIED_ROWS: dict[str, Callable[[Num], Num]] = {
    "": lambda lane: lane,
    "warpx4": lambda lane: lane % 32,
    "warpx2::02_13": lambda lane: lane % 64,
    "warpx2::01_23": lambda lane: lane / 64 * 32 + lane % 32,
}
"""For each multicast, the row of the source that a lane receives."""
_FRAGMENT = f"sync aligned {'|'.join(SHAPES)} {'|'.join(REPEATS)}"
_REDUCING = f"tcgen05 ld red sync aligned 32x32b|16x32bx2 {'|'.join(list(REPEATS)[1:])} min|max"
_COPIES = ("128x256b|128x128b", "64x128b warpx2::02_13|warpx2::01_23", "32x128b warpx4")
_SHIFTED_COLUMNS = 8


class Fragment(NamedTuple):
    instruction: str
    shape: Shape
    registers: int
    is_packed: bool
    """Whether each register stands for the low halves of two columns."""
    split: int
    """How many columns further the second half of the warp's threads are."""

    @classmethod
    def of(cls, form: Form, split: Sequence[Operand]) -> Fragment:
        shape = SHAPES[form.which(SHAPES)]
        if len(split) != ("16x32bx2" in form):
            raise Malformed("the shape .16x32bx2, and no other, takes the offset of its second half")
        name, is_packed = form.which(("ld", "st")), bool(form.which(("pack::16b", "unpack::16b")))
        registers = shape.registers * form.choose(REPEATS, 1)
        return cls(f"tcgen05.{name}", shape, registers, is_packed, sum(map(integer, split)))

    def pointers(self, address: Num) -> list[Value]:
        """Where this thread's words or half words are, in the order of its registers."""
        code, width = address.code, 1 + self.is_packed
        meet_warp(address, self.instruction, "address")
        lanes, columns = self.shape.of_thread(lane(code))
        mine = self._in_own_lanes(Cell.at(address)).moved(lanes, columns * width)
        mine = mine.moved(columns=lane(code) / 16 * self.split)
        steps = [self.shape.of_register(register) for register in range(self.registers)]
        mine.require_columns((steps[-1][1] + 1) * width, f"{self.instruction} reaches")
        start = mine.pointer()
        return [
            code.offset(start, (down * COLUMNS + across * width + half) * WORD)
            for down, across in steps
            for half in range(width)
        ]

    def _in_own_lanes(self, start: Cell) -> Cell:
        code, count = start.lane.code, self.shape.lanes
        own, within = warp(code) % 4 * QUARTER, start.lane % QUARTER
        is_own = code.variable((start.lane - within).eq(own))
        with code.when((~is_own & (start.lane < QUARTER)).value):
            is_own.assign(code.compute(Op.RELATIVE_LANES, bool_))
        with code.when((~is_own | (within + count > QUARTER)).value):
            message = (
                f"{self.instruction} reaches lanes {{}} to {{}} of tensor memory, "
                "but warp {} can reach only lanes {} to {}"
            )
            reached, allowed = (start.lane, start.lane + count - 1), (own, own + QUARTER - 1)
            code.fail(FailureKind.BOUNDS, message, *reached, warp(code), *allowed)
        return Cell(own + within, start.column)


@means(f"tcgen05 ld {_FRAGMENT} {{pack::16b}} b32")
def load(op: Operation, d: Operand, address: Operand, *split: Operand) -> list[Num]:
    fragment = Fragment.of(op.form, split)
    with op.code.acting_for(Agent.TENSOR_LOAD):
        values = op.code.call(_load, tensor_address(op, address), fragment, sited=True)
    op.write_all(op.vector(d, fragment.registers), values, B32)
    return values


def _load(address: Num, fragment: Fragment) -> list[Num]:
    part = uint16 if fragment.is_packed else uint32
    parts = [address.code.compute(Op.LOAD, part, pointer) for pointer in fragment.pointers(address)]
    return join_each(parts, WORD // part.size)


@means(f"{_REDUCING} u32|s32", f"{_REDUCING} {{abs}} {{NaN}} f32")
def load_and_reduce(op: Operation, d: Operand, reduced: Operand, address: Operand, *split: Operand) -> None:
    form, name = op.form, op.form.which(("min", "max"))
    values = [value.view(form.type.scalar) for value in load(op, d, address, *split)]
    of_floats = functools.partial(extreme, Form(name, form.modifiers & {"abs", "NaN"}, form.types))
    op.write(reduced, functools.reduce(of_floats if form.type.format else getattr(Num, name), values))


@means(f"tcgen05 st {_FRAGMENT} {{unpack::16b}} b32")
def store(op: Operation, address: Operand, *rest: Operand) -> None:
    if not rest:
        raise Malformed("the registers to store are missing")
    fragment = Fragment.of(op.form, rest[:-1])
    values = [op.word(item) for item in op.vector(rest[-1], fragment.registers)]
    with op.code.acting_for(Agent.TENSOR_STORE):
        op.code.call(_store, tensor_address(op, address), fragment, *values, sited=True)


def _store(address: Num, fragment: Fragment, *values: Num) -> list[Num]:
    parts = [part for value in values for part in value.split(uint16 if fragment.is_packed else uint32)]
    for pointer, part in zip(fragment.pointers(address), parts, strict=True):
        address.code.do(Op.STORE, pointer, part)
    return []


@means("tcgen05 wait::ld|wait::st sync aligned")
def wait(op: Operation) -> None:
    agent = Agent.TENSOR_LOAD if "wait::ld" in op.form else Agent.TENSOR_STORE
    meet_warp(op.word(agent), "tcgen05.wait", "instruction")
    op.code.do(Op.ASYNC_COMMIT, agent=agent)
    op.code.do(Op.ASYNC_WAIT, op.word(0), agent=agent)


@means("tcgen05 fence::before_thread_sync|fence::after_thread_sync")
def fence(op: Operation) -> None:
    is_before = "fence::before_thread_sync" in op.form
    op.code.do(Op.PROXY_FENCE, attribute=ProxyFence.TENSOR_BEFORE if is_before else ProxyFence.TENSOR_AFTER)


_COMMIT = f"tcgen05 commit {CTA_GROUP} mbarrier::arrive::one {{shared::cluster}}"


def _committed_to(op: Operation, operand: Operand) -> Value:
    """Triton gives a shared address where a generic one is due, and the hardware reads only the low half."""
    code, pointer = op.code, mbarrier_at(op, operand)
    if pointer.type != Pointer(Space.GENERIC):
        return pointer
    address = code.address(pointer)
    is_short = (address >> 32).eq(0) & ~code.compute(Op.IS_SHARED, bool_, pointer)
    return code.pointer(is_short.pick(code.address(shared_pointer(address)), address), Space.SHARED)


@means(f"{_COMMIT} b64")
def commit(op: Operation, address: Operand) -> None:
    signal(op.code, _committed_to(op, address), Agent.TENSOR_MMA, arrivals(op.word(1)))


@means(f"{_COMMIT} multicast::cluster b64")
def commit_to_many(op: Operation, address: Operand, mask: Operand) -> None:
    code, mbarrier = op.code, _committed_to(op, address)
    ranks = code.variable(op.read(mask, TYPES["u16"]).to(uint32))
    message = "tcgen05.commit has the mask {}, but the cluster has {} blocks"
    code.require((ranks >> cluster_blocks(code)).eq(0), message, ranks, cluster_blocks(code))
    with code.loop(lambda: ranks.ne(0)):
        signal(
            code, in_block(mbarrier, ranks.apply(Op.TRAILING_ZEROS)), Agent.TENSOR_MMA, arrivals(op.word(1))
        )
        ranks.assign(ranks & ranks - 1)


def decompress(words: Sequence[Num], bits: int) -> list[Num]:
    """Unpack floats of 4 or 6 bits to a byte each. Each two uint64s start with 16 packed floats.

    As for `mma`, a float's sign goes to bit 5.
    """
    pairs = zip(words[::2], words[1::2], strict=True)
    return [word for low, high in pairs for word in low.code.call(_decompress, low, high, bits)]


def _decompress(low: Num, high: Num, bits: int) -> list[Num]:
    halves = low, (low >> 32 if bits == 4 else low >> 48 | high << 16)
    elements = [(half >> bits * index).to(uint8) & (1 << bits) - 1 for half in halves for index in range(8)]
    return [join([element << 6 - bits for element in elements[start : start + 8]]) for start in (0, 8)]


@means(
    *(f"tcgen05 cp {CTA_GROUP} {shape}" for shape in _COPIES),
    *(f"tcgen05 cp {CTA_GROUP} {shape} b8x16 b4x16_p64" for shape in _COPIES),
)
def copy(op: Operation, address: Operand, descriptor: Operand) -> None:
    op.code.do(Op.ASYNC_BEGIN, agent=Agent.TENSOR_COPY)
    with op.code.acting_for(Agent.TENSOR_COPY):
        op.code.call(_copy, tensor_address(op, address), op.read(descriptor, U64), op.form, sited=True)


def _copy(address: Num, descriptor: Num, form: Form) -> list[Num]:
    code, start, size = address.code, Cell.at(address), 32 if "128x256b" in form else 16
    code.require(start.lane.eq(0), "tcgen05.cp writes all lanes, and cannot start at lane {}", start.lane)
    start.require_columns(size // WORD, "tcgen05.cp writes")
    with each_block(code, group_size(form)) as rank:
        source = shared_matrix(descriptor, rank)
        with code.repeat(LANES) as row:
            line = source.load_line(_COPIED_ROWS[form.which(_COPIED_ROWS)](row), size, 1, False)
            if "b4x16_p64" in form:
                line = decompress(line, 4)
            destination = start.moved(row).pointer(rank)
            for index, word in enumerate(word for whole in line for word in whole.split(uint32)):
                code.store(destination, word.value, index * WORD)
    return []


@means(f"tcgen05 shift {CTA_GROUP} down")
def shift(op: Operation, address: Operand) -> None:
    op.code.do(Op.ASYNC_BEGIN, agent=Agent.TENSOR_SHIFT)
    with op.code.acting_for(Agent.TENSOR_SHIFT):
        op.code.call(shift_rows, tensor_address(op, address), 1, group_size(op.form), sited=True)


def shift_rows(address: Num, quarters: int, blocks: int) -> list[Num]:
    """In `quarters` quarters of the lanes, each lane but the last takes 32 bytes from the next."""
    code, start = address.code, Cell.at(address)
    message = "rows of tensor memory cannot be shifted from lane {} on"
    code.require(
        (start.lane % QUARTER).eq(0) & (start.lane + quarters * QUARTER <= LANES), message, start.lane
    )
    start.require_columns(_SHIFTED_COLUMNS, "the shift moves")
    with each_block(code, blocks) as rank, code.repeat(quarters) as quarter, code.repeat(QUARTER - 1) as row:
        pointer = start.moved(quarter * QUARTER + row).pointer(rank)
        for column in range(_SHIFTED_COLUMNS):
            code.store(pointer, code.load(uint32, pointer, (COLUMNS + column) * WORD), column * WORD)
    return []
