"""The tasks of which a checked world is made: kernel launches, and the scripts of copies and host threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeGuard

from gpusync.checker.engine.state.codes import HOST, CommandKind
from gpusync.checker.run.world.memory import Bytes
from gpusync.ir.attributes import Attribute
from gpusync.ir.layout import RAW
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction, Program, Register
from gpusync.ir.source import Span
from gpusync.ir.types import UNSIGNED, Order, Scope
from gpusync.loading.edited.files import Recompile, Unfolded, Vary
from gpusync.runtime.device import Geometry


class Origin(Protocol):
    """The call in a program that issued a task. Equal origins are one line, reached by the same callers."""

    @property
    def span(self) -> Span | None: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class _Task:
    name: str = ""
    """A kernel's name, or a phrase such as "a copy" or "the host"."""
    device: int = 0
    """The number of a GPU, or `HOST`."""
    after: tuple[int, ...] = ()
    """The indices of the tasks that finish before this one starts. All are lower than its own."""
    stream: str = ""
    """What reports call the stream that it is in, if it is in one."""
    origin: Origin | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class KernelTask(_Task):
    program: Program
    geometry: Geometry
    parameters: bytes = field(repr=False)
    primary: int | None = None
    """For a programmatic dependent launch, the index of the kernel that it may overlap."""
    peers: frozenset[int] = frozenset()
    """The other GPUs whose memory it may access."""
    recompile: Recompile | None = field(default=None, repr=False)
    """Gives the kernel's program again, from edited text."""
    unfold: Callable[[], Unfolded | None] | None = field(default=None, repr=False)
    """Gives the kernel as its source has it, if the optimiser has removed any of its shared variables."""
    vary: Vary | None = field(default=None, repr=False)
    """Gives the kernel's program in another build, if clang has compiled it from its source."""


class ScriptStep(NamedTuple):
    """One `Command` of the engine, which state/tables.py describes field by field."""

    kind: CommandKind
    instruction: Instruction
    target: int = 0
    size: int = 0
    rows: int = 1
    pitch: int = 0
    data: Bytes | None = None
    """The bytes that a store writes. With neither data nor an operand, it writes what the last load read."""
    operand: int | None = None
    expected: int = 0
    result: int | None = None
    """The value that an atomic read when it was recorded, and has to read again in a replay."""


@dataclass(frozen=True, eq=False)
class ScriptTask(_Task):
    steps: tuple[ScriptStep, ...] = ()
    previous: int | None = None
    """For a host thread, the index of that thread's last script, whose fences this one carries on."""


Task = KernelTask | ScriptTask


def predecessors(task: Task) -> tuple[int, ...]:
    """The tasks that finish before this one starts. A host thread's scripts are in program order."""
    previous = task.previous if isinstance(task, ScriptTask) else None
    return task.after if previous is None or previous in task.after else (*task.after, previous)


def is_host_thread(task: Task) -> TypeGuard[ScriptTask]:
    return isinstance(task, ScriptTask) and task.device == HOST


def script_instruction(
    op: Op, span: Span, size: int = 4, order: Order = Order.RELAXED, attribute: Attribute | None = None
) -> Instruction:
    """An instruction that stands for an access or a fence of the host's, or for one side of a copy."""
    if op is Op.FENCE:
        return Instruction(op, span=span, order=order, scope=Scope.SYSTEM)
    values = {Op.LOAD: 0, Op.ATOMIC_LOAD: 0, Op.ATOMIC_CAS: 2}.get(op, 1)
    type_ = UNSIGNED[8 * size]
    operands = (Register(RAW), *(Register(type_) for _ in range(values)))
    results = () if op in (Op.STORE, Op.ATOMIC_STORE) else (Register(type_),)
    return Instruction(op, results, operands, span, attribute=attribute, order=order, scope=Scope.SYSTEM)
