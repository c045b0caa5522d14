"""A program: functions of basic blocks over typed registers.

A register may be assigned many times, as in PTX. It holds zero before its first assignment.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, TypeVar

from gpusync.ir.attributes import Attribute
from gpusync.ir.ops import Op
from gpusync.ir.source import NOWHERE, Span
from gpusync.ir.types import Agent, Order, Scope, Space, Type

Family = TypeVar("Family", bound=Attribute)
TENSOR_MEMORY = "tensor memory"
"""The name of the shared variable that stands for a block's tensor memory."""
WORK_GROUP_SCRATCH = "the work-group functions' scratch"
"""The name of the shared variable through which OpenCL's work-group functions pass their values."""


@dataclass(eq=False, slots=True)
class Register:
    type: Type


@dataclass(frozen=True, slots=True)
class Constant:
    """A number in its type's range. A narrow float is given by its bits, and a pointer by its address."""

    type: Type
    value: int | float


Value = Register | Constant


@dataclass(eq=False)
class Variable:
    """Declared storage. A local variable belongs to one call, a shared one to a block, and a global one to
    the module.
    """

    name: str
    space: Space
    size: int | None
    """The size in bytes, or None for an array at the start of the launch's dynamic shared memory."""
    alignment: int
    element_size: int = 1
    """The bytes of one element. With `shape`, it lets a report turn an address into an index."""
    shape: tuple[int, ...] = ()
    span: Span = NOWHERE
    initial: bytes = b""
    """The first bytes of a global variable; the rest are zero."""
    addresses: tuple[tuple[int, Variable | Function], ...] = ()
    """Offsets in a global variable at which the loader adds another symbol's address to the initial value."""
    counts_as_set: bool = False
    """Whether the code reads the variable's initial junk on purpose, so that such a read is no fault."""


@dataclass(eq=False, slots=True)
class Instruction:
    """One operation. Its declaration in `Op` says which fields it uses."""

    op: Op
    results: tuple[Register, ...] = ()
    operands: tuple[Value, ...] = ()
    span: Span = NOWHERE
    attribute: Attribute | None = None
    order: Order = Order.RELAXED
    scope: Scope = Scope.SYSTEM
    space: Space = Space.GENERIC
    agent: Agent = Agent.NONE
    targets: tuple[Block, ...] = ()
    callee: Function | None = None
    variable: Variable | None = None
    text: tuple[str, ...] = ()
    symbol: str = ""
    is_one_space: bool = False
    """Whether a release or an acquire orders only accesses to the address space of its atomic.

    This is OpenCL's rule, and that of LLVM's `-one-as` scopes. Such a fence does not pair with a barrier,
    and such a volatile access is not ordered within its wave, since OpenCL promises no lockstep.
    """

    def attribute_as(self, family: type[Family]) -> Family:
        """The attribute, for an operation that always has one of this type."""
        assert isinstance(self.attribute, family), f"{self.op.name} has the attribute {self.attribute!r}"
        return self.attribute


@dataclass(eq=False, slots=True)
class Block:
    instructions: list[Instruction] = field(default_factory=list, repr=False)

    @property
    def successors(self) -> tuple[Block, ...]:
        return self.instructions[-1].targets


@dataclass(eq=False, slots=True)
class Function:
    name: str
    parameters: list[Register] = field(default_factory=list)
    results: tuple[Type, ...] = ()
    blocks: list[Block] = field(default_factory=list, repr=False)
    """The first block is the entry. The rest are in the source's order, as far as the front end knows it."""
    span: Span = NOWHERE

    def instructions(self) -> Iterator[Instruction]:
        return chain.from_iterable(block.instructions for block in self.blocks)


@dataclass(eq=False, slots=True)
class Program:
    """A kernel, and all the functions that it calls. A pass returns a new program, and changes none."""

    kernel: Function
    helpers: list[Function] = field(default_factory=list)

    @property
    def functions(self) -> list[Function]:
        return [self.kernel, *self.helpers]

    def instructions(self) -> Iterator[Instruction]:
        return chain.from_iterable(function.instructions() for function in self.functions)

    def variables(self, space: Space) -> list[Variable]:
        """The variables in `space` that the code names, in order of first use."""
        named = dict.fromkeys(map(attrgetter("variable"), self.instructions()))
        return [variable for variable in named if variable and variable.space is space]

    @property
    def shared_bytes(self) -> int:
        """The static shared memory that a block takes, of which tensor memory is no part."""
        return sum(each.size or 0 for each in self.variables(Space.SHARED) if each.name != TENSOR_MEMORY)

    def module_variables(self) -> tuple[Variable, ...]:
        """The global variables that the code names, and those that their initial values point at."""
        found = self.variables(Space.GLOBAL)
        for variable in found:
            pointed_at = dict.fromkeys(symbol for _, symbol in variable.addresses)
            found += [each for each in pointed_at if isinstance(each, Variable) and each not in found]
        return tuple(found)


class Traits(NamedTuple):
    """What a front end needs to know of a target."""

    lanes: int
    features: frozenset[str]
    """The target's optional operations, as `Op` names them. The library builds the missing ones from others.

    ATOMIC_UPDATE takes the minimum and maximum of floats with `atomic.float_min_max`, adds bfloat16 with
    `atomic.bfloat16_add`, exchanges 16-bit floats with `atomic.half_exchange`, and adds vectors with the
    features of `vector_add`. A pair of uint64 is loaded and stored atomically with `atomic.pair`, and
    exchanged or swapped with `atomic.pair_swap`.
    """
    checks: bool
    """Whether bad indices and reads of unassigned variables are caught, with FAIL."""


def vector_add(space: Space, type_: Type, width: int) -> str:
    """The feature of adding `width` elements in one ATOMIC_UPDATE, through a pointer to `space`."""
    return f"atomic.add.{space.value}.{type_}x{width}"


def align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def pack(types: list[Type]) -> tuple[list[int], int]:
    """Lay values out as a C struct or a kernel's parameters. Return their offsets, and the last one's end."""
    offsets, end = [], 0
    for type_ in types:
        offsets.append(align(end, type_.size))
        end = offsets[-1] + type_.size
    return offsets, end
