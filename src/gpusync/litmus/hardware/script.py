"""Turn a litmus test into constants that the kernels unroll, or refuse what no device can run.

An instance of a test owns one cell in each *column*: the first says that a thread gave up waiting, then come
the locations, then the registers.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import gpusync as gs
from gpusync.ir.types import Order, Scope
from gpusync.litmus.hardware.blocks import barrier_positions, blocks
from gpusync.litmus.syntax import (
    OPERATIONS,
    Access,
    Compute,
    Fence,
    Jump,
    Litmus,
    LitmusError,
    Load,
    Operand,
    Proxy,
    ProxyFence,
    Register,
    Term,
    Update,
)

GAVE_UP = 0

_UPDATES: dict[str, Callable[..., Any]] = {
    "add": gs.atomic_add,
    "sub": gs.atomic_sub,
    "and": gs.atomic_and,
    "or": gs.atomic_or,
    "xor": gs.atomic_xor,
    "min": gs.atomic_min,
    "max": gs.atomic_max,
    "exch": gs.atomic_exchange,
    "cas": gs.atomic_cas,
}


class Action(IntEnum):
    WEAK_LOAD = 0
    WEAK_STORE = 1
    ATOMIC = 2
    FENCE = 3
    COMPUTE = 4


class Step(NamedTuple):
    """An instruction, with numbers for names. Constants are registers too."""

    action: Action
    function: Any = None
    """The public function that does it."""
    options: tuple[int, ...] = ()
    """That function's last arguments: an order and a scope, or OpenCL's flags."""
    result: int | None = None
    operands: tuple[int, ...] = ()
    column: int = 0
    pinned: bool = False
    """Whether it needs a compiler fence to stay after the previous access."""


class Stretch(NamedTuple):
    """Steps that run straight through, and the jump that ends them."""

    steps: tuple[Step, ...]
    compared: tuple[int, int]
    if_equal: int
    if_unequal: int


class Role(NamedTuple):
    """What one thread of the test does."""

    registers: tuple[int, ...]
    """The registers' initial values."""
    phases: tuple[tuple[Stretch, ...], ...]
    """Its code from one barrier to the next."""
    reports: tuple[tuple[int, int], ...]
    """The column for each register that is kept."""


class Part(NamedTuple):
    """The threads of the test that share a block."""

    roles: tuple[Role, ...]
    registers: int
    """The most that a role has."""


class Side(NamedTuple):
    """The parts that one device runs."""

    parts: tuple[Part, ...]
    first: int
    """How many parts the sides before it have."""
    seats: int
    """The threads that a block has for each instance."""
    in_one_warp: bool
    shared_columns: int
    """How many of the columns are kept in shared memory while the threads run."""


class Script(NamedTuple):
    sides: dict[int | None, Side]
    """By the number of their GPU; the host's is under None."""
    columns: tuple[Term | None, ...]
    initial: tuple[int, ...]
    """The values of the columns up to the last location."""
    clustered: bool

    @property
    def parts(self) -> int:
        return sum(len(side.parts) for side in self.sides.values())


def make_script(test: Litmus, shared: bool = False) -> Script:
    """`shared` puts the locations in shared memory.

    Threads may run closer together than the test says, which can hide an outcome but never adds one. If any
    two threads share a warp, each block's threads do. If any two share a cluster, all blocks do.
    """
    _refuse_proxies(test)
    kept = [
        Register(number, instruction.result)
        for number, thread in enumerate(test.threads)
        for instruction in thread.code
        if isinstance(instruction, Access) and instruction.result
    ]
    kept += [term for term in test.terms if isinstance(term, Register)]
    columns: tuple[Term | None, ...] = (None, *test.memory, *dict.fromkeys(kept))
    initial = 0, *test.memory.values()
    distances = {test.distance(a, b) for a, b in itertools.combinations(range(len(test.threads)), 2)}
    in_one_warp = Scope.WARP in distances

    by_gpu: dict[int | None, list[Part]] = defaultdict(list)
    for block in blocks(test):
        cuts = barrier_positions(test, block)
        roles = tuple(_Writer(test, thread, columns, shared).role(cuts[thread]) for thread in block)
        by_gpu[test.threads[block[0]].place.gpu].append(
            Part(roles, max(len(role.registers) for role in roles))
        )
    sides, first = {}, 0
    for gpu, parts in by_gpu.items():
        most = max(len(part.roles) for part in parts)
        # A power of two keeps an instance from straddling two warps.
        seats = 1 << (most - 1).bit_length() if in_one_warp else most
        sides[gpu] = Side(tuple(parts), first, seats, in_one_warp, len(initial) * shared)
        first += len(parts)
    return Script(sides, columns, initial, Scope.CLUSTER in distances)


def _refuse_proxies(test: Litmus) -> None:
    for thread in test.threads:
        for each in thread.code:
            if isinstance(each, ProxyFence) or (isinstance(each, Access) and each.proxy is not Proxy.GENERIC):
                raise LitmusError(f"cannot run '{each.text}': kernels have only the generic proxy", each.line)
            if isinstance(each, Access) and test.locations[each.location].address not in test.memory:
                raise LitmusError(f"cannot run '{each.text}': a location has only one address", each.line)


class _Writer:
    def __init__(self, test: Litmus, thread: int, columns: tuple[Term | None, ...], shared: bool) -> None:
        self.test = test
        self.thread = thread
        self.code = test.threads[thread].code
        self.columns = columns
        self.shared = shared
        self.slots: dict[Operand, int] = {0: 0}

    def role(self, cuts: list[int]) -> Role:
        bounds = zip([0, *(at + 1 for at in cuts)], [*cuts, len(self.code)], strict=True)
        phases = tuple(self._phase(start, end) for start, end in bounds)
        reports = tuple(
            (self._slot(term.name), column)
            for column, term in enumerate(self.columns)
            if isinstance(term, Register) and term.thread == self.thread
        )
        declared = self.test.threads[self.thread].registers
        values = tuple(name if isinstance(name, int) else declared.get(name, 0) for name in self.slots)
        return Role(values, phases, reports)

    def _slot(self, operand: Operand) -> int:
        return self.slots.setdefault(operand, len(self.slots))

    def _phase(self, start: int, end: int) -> tuple[Stretch, ...]:
        jumps = {at: jump for at in range(start, end) if isinstance(jump := self.code[at], Jump)}
        for jump in jumps.values():
            if not start <= jump.target <= end:
                raise LitmusError(f"cannot run '{jump.text}': it jumps over a barrier", jump.line)
        starts = sorted({start, end, *(at + 1 for at in jumps), *(jump.target for jump in jumps.values())})
        stretches = []
        for following, (first, last) in enumerate(itertools.pairwise(starts), 1):
            steps = tuple(step for at in range(first, last) if (step := self._step(at)))
            if jump_out := jumps.get(last - 1):
                left, right = map(self._slot, jump_out.operands)
                taken = starts.index(jump_out.target)
                exits = (taken, following) if jump_out.equal else (following, taken)
                stretches.append(Stretch(steps, (left, right), *exits))
            else:
                stretches.append(Stretch(steps, (0, 0), following, following))
        return tuple(stretches)

    def _step(self, at: int) -> Step | None:
        instruction = self.code[at]
        match instruction:
            case Compute():
                step = Step(Action.COMPUTE, OPERATIONS[instruction.operation])
            case Fence():
                step = self._fence(instruction)
            case Access():
                column = self.columns.index(self.test.locations[instruction.location].storage)
                step = _access(instruction)._replace(column=column, pinned=self._needs_pin(at, instruction))
            case _:
                return None
        result = None if instruction.result is None else self._slot(instruction.result)
        return step._replace(result=result, operands=tuple(map(self._slot, instruction.operands)))

    def _fence(self, fence: Fence) -> Step:
        if fence.function == "fence":
            return Step(Action.FENCE, gs.fence, (fence.order, fence.scope))
        if fence.function == "memory_fence":
            return Step(Action.FENCE, gs.memory_fence)
        flags = gs.LOCAL_MEM_FENCE if self.shared else gs.GLOBAL_MEM_FENCE
        options = (flags,) if fence.function.endswith("mem_fence") else ()
        return Step(Action.FENCE, getattr(gs, fence.function), options)

    def _needs_pin(self, at: int, access: Access) -> bool:
        """Where the test has a fence, an acquire or a release, the compiler must hold the order itself."""
        before = next((each for each in reversed(self.code[:at]) if isinstance(each, Access | Fence)), None)
        if not isinstance(before, Access):
            return False
        return not (before.order or Order.RELAXED).acquires and not (access.order or Order.RELAXED).releases


def _access(access: Access) -> Step:
    loads = isinstance(access, Load)
    if access.order is None:
        return Step(Action.WEAK_LOAD if loads else Action.WEAK_STORE)
    plain = gs.atomic_load if loads else gs.atomic_store
    function = _UPDATES[access.operation] if isinstance(access, Update) else plain
    return Step(Action.ATOMIC, function, (access.order, access.scope))
