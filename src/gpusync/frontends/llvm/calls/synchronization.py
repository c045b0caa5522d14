"""Fences and barriers.

AMD's barrier instructions are *bare*: they order no memory, and need a fence on each side for that. A bare
barrier with its fences right beside it becomes one full barrier, which costs the checker far less. That is
only a short cut: optimised code has other instructions between them, so the engine has rules for bare
barriers too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import takewhile

from gpusync.frontends.llvm.atomics import Ordering
from gpusync.frontends.llvm.calls.table import Call, builtin
from gpusync.frontends.llvm.frame import Frame
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.refusals import Unsupported, refuse_if
from gpusync.ir.attributes import Alignment, BarrierHalf, BarrierKind
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Instruction
from gpusync.ir.types import Order, Scope, Space, bool_, uint32

BOTH_SPACES = frozenset([Space.GLOBAL, Space.SHARED])
_NAMED_SPACES = {"local": Space.SHARED, "global": Space.GLOBAL}
_BLOCK_BARRIER = uint32.max
"""The name of the barrier for the whole block, which is written -1."""


def _covering(spaces: Collection[Space]) -> Space:
    return next(iter(spaces)) if len(spaces) == 1 else Space.GENERIC


def _spaces_of(instruction: Instruction) -> frozenset[Space]:
    return BOTH_SPACES if instruction.space is Space.GENERIC else frozenset([instruction.space])


def _latest(code: Code) -> Iterator[Instruction]:
    """The latest instructions of this block that could separate a barrier from its fences, last first."""
    effects = (each for each in reversed(code.block.instructions) if each.op.effect is not Effect.PURE)
    return (each for each in effects if each.op is not Op.SYNC_WAVE or each.order is Order.RELAXED)


def _is_fence(instruction: Instruction) -> bool:
    return instruction.op is Op.FENCE


def _is_bare(instruction: Instruction) -> bool:
    is_whole = instruction.attribute is None and instruction.order is Order.RELAXED
    return is_whole and instruction.op in (Op.BARE_BARRIER, Op.SYNC_WAVE)


def fence(frame: Frame, ordering: Ordering, spaces: Collection[str]) -> None:
    """Add LLVM's `fence`. `spaces` has the names in its `amdgpu-synchronize-as` annotation, if any."""
    if frame.index.is_tritons and frame.linker.is_cdna and ordering["scope"] is Scope.BLOCK:
        # Triton's code has been optimised already, and on CDNA the annotation changes no instruction.
        spaces = ()
    add_fence(frame.code, {_NAMED_SPACES[name] for name in spaces if name in _NAMED_SPACES}, ordering)


def add_fence(code: Code, spaces: Collection[Space], ordering: Ordering) -> None:
    """Add a fence. If it acquires, right after a release and a bare barrier, merge the three."""
    earlier = _latest(code)
    barrier = next(earlier, None)
    releases = [*takewhile(_is_fence, earlier)] if barrier and _is_bare(barrier) else []
    code.do(Op.FENCE, space=_covering(spaces), attribute=Alignment.BY_WAVE, **ordering)
    acquire = code.block.instructions[-1]
    scope = Scope.WARP if barrier and barrier.op is Op.SYNC_WAVE else Scope.BLOCK

    def pairs(each: Instruction) -> bool:
        return each.scope >= scope and not each.is_one_space

    releases = [each for each in releases if pairs(each) and each.order.releases]
    ordered = _spaces_of(acquire) & {space for each in releases for space in _spaces_of(each)}
    if not (barrier and ordered and pairs(acquire) and acquire.order.acquires):
        return
    barrier.space = _covering(ordered)
    if scope is Scope.WARP:
        barrier.order = Order.ACQ_REL
    else:
        barrier.op, barrier.attribute = Op.BARRIER, Alignment.BY_WAVE
    # A fence that reaches further than the barrier, or to another space, still has work to do.
    for each in (acquire, *releases):
        if each.scope is scope and _spaces_of(each) <= ordered:
            _remove(code, each)


def _remove(code: Code, instruction: Instruction) -> None:
    """Search from the end, since the instruction is near it and the block may be long."""
    instructions = code.block.instructions
    del instructions[next(at for at in reversed(range(len(instructions))) if instructions[at] is instruction)]


def acquire_after_barrier(code: Code, spaces: Collection[Space]) -> None:
    """Add an acquire fence for the block, if the code has just waited at a bare barrier."""
    last = next(_latest(code), None)
    if last and last.op is Op.BARE_BARRIER and last.attribute is not BarrierHalf.SIGNAL:
        add_fence(code, spaces, {"order": Order.ACQUIRE, "scope": Scope.BLOCK})


def add_wait(frame: Frame, spaces: Collection[Space]) -> None:
    """A wait for all the wave's accesses to these spaces, across which the compiler moves none."""
    add_fence(frame.code, spaces, {"order": Order.ACQ_REL, "scope": Scope.BLOCK})
    if (last := next(_latest(frame.code))).op is Op.FENCE:
        frame.notes.setdefault(add_wait, set()).add(last)


@builtin("llvm.amdgcn.s.barrier")
def meet_block(call: Call) -> None:
    """A wait just before the barrier also acquires after it, since no cache needs to be invalidated."""
    waits = call.frame.notes.get(add_wait, ())
    fences = takewhile(_is_fence, _latest(call.code))
    awaited = {space for each in fences if each in waits for space in _spaces_of(each)}
    call.code.do(Op.BARE_BARRIER)
    if awaited:
        acquire_after_barrier(call.code, awaited)


@builtin("llvm.amdgcn.s.barrier.(signal|wait)", "constant")
def meet_in_halves(call: Call, half: str, name: int) -> None:
    if name not in (_BLOCK_BARRIER, 0xFFFF):
        raise Unsupported("a named barrier")
    last = next(_latest(call.code), None)
    if half == "wait" and last and last.attribute is BarrierHalf.SIGNAL:
        _remove(call.code, last)
        meet_block(call)
    else:
        call.code.do(Op.BARE_BARRIER, attribute=BarrierHalf(half))


@builtin("llvm.amdgcn.wave.barrier")
def meet_wave(call: Call) -> None:
    """Triton puts no fences around this or its other barriers, so for Triton it orders memory itself."""
    call.code.do(Op.SYNC_WAVE, order=Order.ACQ_REL if call.frame.index.is_tritons else Order.RELAXED)


@builtin("_Z13__syncthreadsv")
def synchronize_block(call: Call) -> None:
    """HIP's `__syncthreads`. Unlike at the hardware's barrier, all waves must be at the same call."""
    call.code.do(Op.BARRIER)


@builtin("_Z10__syncwarpv")
def synchronize_wave(call: Call) -> None:
    call.code.do(Op.SYNC_WAVE, order=Order.ACQ_REL)


@builtin("__ockl_wgred_(add|and|or)_i32", "i32")
def reduce_block(call: Call, name: str, value: Num) -> Num:
    """HIP's `__syncthreads_count`, `_and` and `_or` give this a 0 or a 1."""
    code = call.code
    refuse_if(value > 1, f"{call.name} of a number other than 0 or 1")
    vote = value.eq(0) if name == "and" else value.ne(0)
    operands = value.like(0), value.like(0), vote, code.constant(bool_, True)
    count = code.compute(Op.NAMED_BARRIER, uint32, *operands, attribute=BarrierKind.REDUCE)
    return count if name == "add" else count.eq(0) if name == "and" else count.ne(0)


@builtin("llvm.amdgcn.(?:s.setprio|s.nop|sched.barrier|sched.group.barrier|iglp.opt)", "...")
def scheduling_hint(call: Call, *arguments: Typed) -> None:
    """These change only when instructions are issued."""
