"""What a fix may add to an asynchronous pipeline, or amend in it. Each is given as PTX and as IR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from gpusync.checker.run.world.memory import Place
from gpusync.ir.attributes import AccessKind, AtomicOp, BarrierKind, Completion, ProxyFence
from gpusync.ir.mbarriers import BYTES, PHASE
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.program import Constant, Instruction, Program, Register
from gpusync.ir.types import Agent, Order, Scope, Space, bool_, uint32, uint64

_GROUPS = {Agent.COPY: "cp.async", Agent.BULK_GROUPED: "cp.async.bulk", Agent.WGMMA: "wgmma"}
_WARP_WAITS = {Agent.TENSOR_LOAD: "tcgen05.wait::ld", Agent.TENSOR_STORE: "tcgen05.wait::st"}
GROUPED = (*_GROUPS, *_WARP_WAITS)
"""The agents for whose operations their own threads can wait."""
_FENCES = {
    ProxyFence.ASYNC: "fence.proxy.async",
    ProxyFence.MAP_RELEASE: "fence.proxy.tensormap::generic.release.gpu",
    ProxyFence.MAP_ACQUIRE: "fence.proxy.tensormap::generic.acquire.gpu [map], 128",
    ProxyFence.TENSOR_BEFORE: "tcgen05.fence::before_thread_sync",
    ProxyFence.TENSOR_AFTER: "tcgen05.fence::after_thread_sync",
}
_SPACES = {Space.GLOBAL: ".global", Space.SHARED: ".shared::cta"}


def _aligned(agent: Agent) -> str:
    return "" if agent < Agent.WGMMA else ".sync.aligned"


@dataclass(frozen=True)
class Commit:
    agent: Agent
    op = Op.ASYNC_COMMIT

    @property
    def ptx(self) -> str:
        if self.agent not in _GROUPS:
            return "tcgen05.commit" if self.agent >= Agent.TENSOR_MMA else ""
        return f"{_GROUPS[self.agent]}.commit_group{_aligned(self.agent)}"

    @property
    def can_be_added(self) -> bool:
        """Whether a fix can add it.

        A `wgmma`'s commit cannot be: it also needs the front end's register marks.
        """
        return self.agent in (Agent.COPY, Agent.BULK_GROUPED)

    def write(self, code: Code, program: Program) -> None:
        code.do(self.op, agent=self.agent)


@dataclass(frozen=True)
class GroupWait:
    agent: Agent
    newest: int = 0
    only_reads: bool = False
    commits: bool = False
    """Whether the operation is in no group yet, so that a commit comes first."""
    op = Op.ASYNC_WAIT

    @property
    def ptx(self) -> str:
        if self.agent in _WARP_WAITS:
            return f"{_WARP_WAITS[self.agent]}.sync.aligned"
        wait = f"wait_group{'.read' * self.only_reads}{_aligned(self.agent)} {self.newest}"
        return f"{Commit(self.agent).ptx}; " * self.commits + f"{_GROUPS[self.agent]}.{wait}"

    @property
    def can_be_added(self) -> bool:
        return not (self.commits and self.agent is Agent.WGMMA)

    def write(self, code: Code, program: Program) -> None:
        if self.agent in _WARP_WAITS:
            code.compute(Op.BALLOT, uint64, code.constant(uint64, ALL_LANES), code.constant(bool_, True))
        if self.commits or self.agent in _WARP_WAITS:
            Commit(self.agent).write(code, program)
        completion = Completion.READS if self.only_reads else None
        code.do(self.op, code.constant(uint32, self.newest), agent=self.agent, attribute=completion)


@dataclass(frozen=True)
class PhaseWait:
    mbarrier: Place
    """The mbarrier, indexed as an element of an array of mbarriers."""
    parity: int
    block: int | None
    """The block that holds the mbarrier and must wait on it, unless that block uses the data itself."""
    scope: Scope
    is_only_phase: bool
    """Whether the mbarrier is used for one phase only. Otherwise no constant is the right parity."""
    op = Op.ATOMIC_LOAD

    @property
    def ptx(self) -> str:
        return f"mbarrier.try_wait.parity{'.acquire.cluster' * (self.scope is Scope.CLUSTER)}"

    @property
    def can_be_added(self) -> bool:
        return self.is_only_phase

    def write(self, code: Code, program: Program) -> None:
        variable = next(each for each in program.variables(Space.SHARED) if each.name == self.mbarrier.name)
        pointer = code.offset(code.address_of(variable), self.mbarrier.offset)
        parity = code.constant(uint64, self.parity)

        def is_pending() -> Num:
            fields = {"attribute": AccessKind.MBARRIER, "order": Order.ACQUIRE, "scope": self.scope}
            return (code.compute(self.op, uint64, pointer, parity, **fields) >> PHASE).eq(parity)

        with code.loop(is_pending):
            pass


@dataclass(frozen=True)
class Fence:
    kind: ProxyFence
    space: Space = Space.GENERIC
    op = Op.PROXY_FENCE

    @property
    def ptx(self) -> str:
        return _FENCES[self.kind] + _SPACES.get(self.space, "")

    @property
    def follows_wait(self) -> bool:
        """Whether it is the second of a pair, which belongs to the thread that takes the data over."""
        return self.kind in (ProxyFence.MAP_ACQUIRE, ProxyFence.TENSOR_AFTER)

    @property
    def can_be_added(self) -> bool:
        """Whether a fix can add it.

        The acquire of a tensor map cannot be, since only the user can name the map.
        """
        return self.kind is not ProxyFence.MAP_ACQUIRE

    def write(self, code: Code, program: Program) -> None:
        code.do(self.op, attribute=self.kind, space=self.space)


@dataclass(frozen=True)
class ClusterSync:
    op = Op.CLUSTER_WAIT
    ptx = "barrier.cluster.arrive; barrier.cluster.wait"
    can_be_added = True

    def write(self, code: Code, program: Program) -> None:
        code.do(Op.CLUSTER_ARRIVE, order=Order.RELEASE)
        code.do(Op.CLUSTER_WAIT)


@dataclass(frozen=True)
class NamedSync:
    name: int
    threads: int
    op = Op.NAMED_BARRIER
    can_be_added = True

    @property
    def ptx(self) -> str:
        return f"bar.sync {self.name}, {self.threads}"

    def write(self, code: Code, program: Program) -> None:
        numbers = (code.constant(uint32, number) for number in (self.name, self.threads))
        vote, is_aligned = code.constant(bool_, False), code.constant(bool_, True)
        code.compute(self.op, uint32, *numbers, vote, is_aligned, attribute=BarrierKind.SYNC)


Addition = Commit | GroupWait | PhaseWait | Fence | ClusterSync | NamedSync


class Operand(Enum):
    GROUPS = auto()
    """How many of the newest groups a wait leaves in flight."""
    READ = auto()
    """The `.read` of a wait for bulk groups, which is dropped."""
    PARITY = auto()
    BYTES = auto()
    ARRIVALS = auto()
    """The count with which an mbarrier is initialised. Advice names it, but no fix changes it."""


@dataclass(frozen=True)
class Amendment:
    """Another value for an operand of a wait or an arrival that is there already."""

    operand: Operand
    old: int = 0
    new: int = 0
    agent: Agent = Agent.NONE
    mbarrier: Place | None = None

    @property
    def op(self) -> Op:
        return {Operand.PARITY: Op.ATOMIC_LOAD, Operand.BYTES: Op.ATOMIC_UPDATE}.get(
            self.operand, Op.ASYNC_WAIT
        )

    def applies_to(self, instruction: Instruction) -> bool:
        if instruction.op is not self.op or instruction.agent is not self.agent:
            return False
        if self.operand is Operand.GROUPS:
            return instruction.operands[0] == Constant(uint32, self.old)
        return instruction.attribute in (Completion.READS, AccessKind.MBARRIER, AtomicOp.MBARRIER)

    def write(self, code: Code, instruction: Instruction) -> None:
        *others, last = instruction.operands
        if self.operand is Operand.READ:
            code.append(replace(instruction, attribute=None))
        elif self.operand is Operand.GROUPS:
            code.append(replace(instruction, operands=(Constant(uint32, self.new),)))
        elif self.operand is Operand.BYTES:
            change = Num(code, last) + code.constant(uint64, self.new - self.old << BYTES)
            code.append(replace(instruction, operands=(*others, change.value)))
        else:
            # The kernel goes on to compare the word with the parity that it asked for.
            word, parity = Register(uint64), Num(code, last) ^ 1
            code.append(replace(instruction, results=(word,), operands=(*others, parity.value)))
            code.move(instruction.results[0], (Num(code, word) ^ code.constant(uint64, 1 << PHASE)).value)


Remedy = Addition | Amendment
