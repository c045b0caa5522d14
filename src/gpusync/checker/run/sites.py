"""The static table of the instructions that the checker watches."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpusync.checker.engine.state.codes import SiteKind, Use
from gpusync.ir.attributes import AccessKind, AtomicOp, BarrierHalf, BarrierKind
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Constant, Instruction, Value
from gpusync.ir.source import OPENCL, Span
from gpusync.ir.types import Order, Pointer, Scope, Space, uint32, uint64

KINDS = {
    **{op: SiteKind.LANE_OPERATION for op in Op if op.effect is Effect.CONVERGENT},
    **dict.fromkeys([Op.JUMP, Op.BRANCH, Op.SWITCH, Op.CALL, Op.SUSPEND, Op.AWAIT], SiteKind.LOOP),
    Op.RELATIVE_LANES: SiteKind.LANE_OPERATION,
    Op.LOAD: SiteKind.LOAD,
    Op.STORE: SiteKind.STORE,
    Op.ATOMIC_LOAD: SiteKind.ATOMIC_LOAD,
    Op.ATOMIC_STORE: SiteKind.ATOMIC_STORE,
    Op.ATOMIC_UPDATE: SiteKind.UPDATE,
    Op.ATOMIC_CAS: SiteKind.CAS,
    Op.FENCE: SiteKind.FENCE,
    Op.MEMORY_FENCE: SiteKind.FENCE,
    Op.BARRIER: SiteKind.BARRIER,
    Op.NAMED_BARRIER: SiteKind.BARRIER,
    Op.BARE_BARRIER: SiteKind.BARRIER,
    Op.CLUSTER_ARRIVE: SiteKind.CLUSTER_ARRIVE,
    Op.CLUSTER_WAIT: SiteKind.CLUSTER_WAIT,
    Op.SYNC_LANE: SiteKind.SYNC_LANE,
    Op.SYNC_WAVE: SiteKind.SYNC_LANE,
    Op.LANE_MASK: SiteKind.LANE_MASK,
    Op.ACTIVE_LANES: SiteKind.LANE_MASK,
    Op.GRID_WAIT: SiteKind.GRID_WAIT,
    Op.LAUNCH_DEPENDENTS: SiteKind.LAUNCH_DEPENDENTS,
    **{op: SiteKind[op.name] for op in (Op.ASYNC_BEGIN, Op.ASYNC_COMMIT, Op.ASYNC_WAIT, Op.PROXY_FENCE)},
    **dict.fromkeys([Op.REGISTER_MARK, Op.REGISTER_TEST], SiteKind.REGISTER),
    Op.FAIL: SiteKind.FAIL,
    Op.PRINT: SiteKind.PRINT,
    Op.PRINTF: SiteKind.PRINT,
}
IMPLIED = {
    Op.MEMORY_FENCE: (Order.ACQ_REL, Scope.SYSTEM),
    Op.BARRIER: (Order.ACQ_REL, Scope.BLOCK),
    Op.NAMED_BARRIER: (Order.ACQ_REL, Scope.BLOCK),
    Op.BARE_BARRIER: (Order.RELAXED, Scope.BLOCK),
    Op.SYNC_LANE: (Order.ACQ_REL, Scope.WARP),
    Op.CLUSTER_WAIT: (Order.ACQUIRE, Scope.CLUSTER),
}
"""The order and scope of operations whose instructions do not state them."""


@dataclass(frozen=True)
class Site:
    """One instruction. `order` and `scope` are those in force, which `Subject.overridden` may change."""

    index: int
    """The site's place in `Subject.sites`."""
    kind: SiteKind
    order: Order
    scope: Scope
    space: Space
    """The space that a fence or a barrier orders, or into which an access's pointer is known to point."""
    size: int
    """The bytes of an access or, for a vector, of one element."""
    instruction: Instruction = field(repr=False)
    is_scripted: bool = False
    """Whether the site is a host thread's or a copy's, and so is in no kernel."""
    use: Use = Use(0)  # noqa: RUF009
    is_replicated: bool = False
    """Whether threads that store here to one word of scratch memory hold copies of one element."""

    @property
    def span(self) -> Span:
        return self.instruction.span

    @property
    def is_access(self) -> bool:
        return self.kind <= SiteKind.CAS

    @property
    def is_strong(self) -> bool:
        """Whether the site is an atomic or volatile access."""
        return SiteKind.ATOMIC_LOAD <= self.kind <= SiteKind.CAS

    @property
    def is_volatile(self) -> bool:
        return self.instruction.attribute is AccessKind.VOLATILE

    @property
    def is_pair(self) -> bool:
        """Whether the site is one 128-bit atomic. Any other vector is atomic only element by element."""
        is_whole = self.is_strong and self.instruction.attribute in (None, AtomicOp.EXCHANGE)
        return is_whole and self.size == uint64.size and len(accessed_values(self.instruction)) == 2

    @property
    def atomic_size(self) -> int:
        """The bytes that a strong access treats as one. Only accesses of one size are morally strong."""
        return 2 * self.size if self.is_pair else self.size

    @property
    def is_bare(self) -> bool:
        """Whether threads meet here, and only their fences order their accesses."""
        return self.instruction.op in (Op.BARE_BARRIER, Op.SYNC_WAVE) and self.order is Order.RELAXED

    @property
    def is_one_space(self) -> bool:
        """Whether the site orders only its own address space.

        In OpenCL that is so of every atomic below seq_cst, including one that `tune` has weakened. An atomic
        that a probe has strengthened orders all spaces, since it stands for any fence that its author could
        have added.
        """
        if self.is_strong and self.span.dialect == OPENCL:
            return self.order is not Order.SEQ_CST and self.order <= self.instruction.order
        return self.instruction.is_one_space

    @property
    def may_write(self) -> bool:
        return self.is_access and self.kind not in (SiteKind.LOAD, SiteKind.ATOMIC_LOAD)

    @property
    def may_read(self) -> bool:
        return self.is_access and self.kind not in (SiteKind.STORE, SiteKind.ATOMIC_STORE)


def is_mbarrier(instruction: Instruction) -> bool:
    return instruction.attribute in (AccessKind.MBARRIER, AtomicOp.MBARRIER)


def invalidates(store: Instruction) -> bool:
    """Whether this store to an mbarrier is `mbarrier.inval`, as opposed to `mbarrier.init`."""
    return store.operands[1] == Constant(uint64, 0)


def may_discard(store: Instruction) -> bool:
    """Whether this is a library's plain store. CUB sends the items that it drops to one spare shared slot."""
    is_plain = store.op is Op.STORE and store.attribute is None
    return is_plain and store.span.library and store.operands[0].type != Pointer(Space.GLOBAL)


def is_counted_barrier(instruction: Instruction) -> bool:
    """Whether this is a named barrier for so many threads, and not for the whole block."""
    return instruction.op is Op.NAMED_BARRIER and instruction.operands[1] != Constant(uint32, 0)


def accessed_values(instruction: Instruction) -> tuple[Value, ...]:
    """What an access loads or stores: one value, or the elements of a vector."""
    return instruction.results or instruction.operands[1:]


def site_of(instruction: Instruction, index: int, is_replicated: bool = False) -> Site:
    kind = KINDS[instruction.op]
    if kind is SiteKind.UPDATE and not instruction.results:
        kind = SiteKind.REDUCTION
    elif kind is SiteKind.BARRIER and instruction.attribute in (BarrierKind.ARRIVE, BarrierHalf.SIGNAL):
        kind = SiteKind.BARRIER_ARRIVE
    elif instruction.attribute in (BarrierKind.MEET, BarrierKind.WGMMA_FENCE):
        return Site(
            index, SiteKind.LANE_OPERATION, Order.RELAXED, Scope.BLOCK, instruction.space, 0, instruction
        )
    order, scope = IMPLIED.get(instruction.op, (instruction.order, instruction.scope))
    if kind is SiteKind.CLUSTER_ARRIVE:
        scope = Scope.CLUSTER
    elif instruction.op is Op.SYNC_WAVE:
        scope = Scope.WARP
    if kind > SiteKind.CAS:
        return Site(index, kind, order, scope, instruction.space, 0, instruction)
    pointer = instruction.operands[0].type
    assert isinstance(pointer, Pointer)
    size = accessed_values(instruction)[0].type.size
    return Site(index, kind, order, scope, pointer.space, size, instruction, is_replicated=is_replicated)


def depends_on_schedule(site: Site) -> bool:
    """Whether what a race-free kernel does here may differ from one schedule to another."""
    if site.instruction.op is Op.NAMED_BARRIER and site.kind is not SiteKind.LANE_OPERATION:
        return site.kind is SiteKind.BARRIER_ARRIVE or is_counted_barrier(site.instruction)
    return (
        site.is_strong
        or site.instruction.op is Op.LANE_MASK
        or (site.kind is SiteKind.FENCE and site.order is Order.SEQ_CST)
    )
