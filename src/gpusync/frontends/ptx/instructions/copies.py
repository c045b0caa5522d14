"""Asynchronous copies, stores and updates of a few bytes (PTX ISA 9.7.9.12, 9.7.9.25.3 and 9.7.13.7).

The data move at once. Each access is marked with its `Agent`, so that the checker treats it as in flight
until a wait completes it.
"""

from __future__ import annotations

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.frame import Slot
from gpusync.frontends.ptx.instructions.atomics import red
from gpusync.frontends.ptx.instructions.mbarriers import arrivals, mbarrier_at, signal, tracked
from gpusync.frontends.ptx.instructions.memory import PREFETCH_HINTS, SPACES, load_vector
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.syntax import Name, Operand
from gpusync.frontends.ptx.variables import VECTORS
from gpusync.frontends.refusals import Malformed
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import Agent, Scope, Space, bool_, int64, uint8, uint32

SIZES = (4, 8, 16)
_TRACKED = "{shared::cluster} mbarrier::complete_tx::bytes"
_REMOTE_UPDATES = ("inc|dec u32", "min|max u32|s32", "and|or|xor b32", "add u32|s32|u64")


def _read_part(source: Num, size: int, wanted: Num) -> list[Num]:
    """The words of a copy: `wanted` bytes from the source, then zeros."""
    code, pointer = source.code, source.code.pointer(source, Space.GLOBAL)
    message = f"cp.async cannot take {{}} bytes from its source for a copy of {size}"
    code.require(wanted <= size, message, wanted)
    words = [code.variable(code.constant(uint32, 0)) for _ in range(size // 4)]
    with code.when(wanted.eq(size).value):
        for word, loaded in zip(words, load_vector(code, pointer, uint32, len(words)), strict=True):
            word.assign(loaded)
    with code.count(wanted.like(0), wanted.eq(size).pick(0, wanted)) as position:
        byte = Num(code, code.load(uint8, code.offset(pointer, position.to(int64).value))).to(uint32)
        for number, word in enumerate(words):
            word.assign((position >> 2).eq(number).pick(word | byte << (position & 3) * 8, word))
    return words


@means(f"cp async ca|cg shared|shared::cta global {PREFETCH_HINTS}")
def copy(op: Operation, destination: Operand, source: Operand, size: Operand, *rest: Operand) -> None:
    code, size, rest = op.code, integer(size), rest[:-1] if "L2::cache_hint" in op.form else rest
    if size not in SIZES or len(rest) > 1:
        raise Malformed("expected a size of 4, 8 or 16 bytes, and then at most the source's size")
    limit = rest[0] if rest else size
    register = op.frame.find(limit.text) if isinstance(limit, Name) else None
    ignores = isinstance(register, Slot) and register.type is bool_
    wanted = op.predicate(limit).pick(0, op.word(size)) if ignores else op.word(limit)
    to, start = op.pointer(destination, size, "shared"), op.pointer(source, 0, "global")
    with code.acting_for(Agent.COPY):
        if wanted.constant == size:
            words = load_vector(code, start, uint32, size // 4)
        else:
            words = code.call(_read_part, code.address(start), size, wanted, sited=True)
        code.do(Op.STORE, to, *words)


@means("cp async commit_group")
def commit(op: Operation) -> None:
    op.code.do(Op.ASYNC_COMMIT, agent=Agent.COPY)


@means("cp async wait_group")
def wait_for_groups(op: Operation, newest: Operand) -> None:
    op.code.do(Op.ASYNC_WAIT, op.word(integer(newest)), agent=Agent.COPY)


@means("cp async wait_all")
def wait_for_all(op: Operation) -> None:
    commit(op)
    wait_for_groups(op, 0)


@means("cp async mbarrier arrive {noinc} {shared|shared::cta} b64")
def arrive_after_copies(op: Operation, address: Operand) -> None:
    """Without `.noinc` the pending count first goes up by one, so the arrival changes nothing overall."""
    change = arrivals(op.code.constant(uint32, "noinc" in op.form))
    signal(op.code, mbarrier_at(op, address), Agent.COPY, change, Scope.BLOCK)


@means(f"st async {{weak|cluster}} {_TRACKED} {{v2|v4}} b32|b64|u32|u64|s32|s64|f32|f64")
def store_remotely(op: Operation, address: Operand, value: Operand, barrier: Operand) -> None:
    values = [op.read(item) for item in op.vector(value, op.form.choose(VECTORS, 1))]
    size = len(values) * op.form.type.size
    with tracked(op.code, mbarrier_at(op, barrier), Agent.REMOTE, op.word(size)):
        op.code.do(Op.STORE, op.pointer(address, size, op.form.which(SPACES)), *values)


@means(*(f"red async relaxed cluster {_TRACKED} {operation}" for operation in _REMOTE_UPDATES))
def update_remotely(op: Operation, address: Operand, value: Operand, barrier: Operand) -> None:
    with tracked(op.code, mbarrier_at(op, barrier), Agent.REMOTE, op.word(op.form.type.size)):
        red(op, address, value)
