"""The variables of one call, and what is known of each at each point of the control flow."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusync.frontends.python import storage
from gpusync.frontends.python.choice import Offer, unlike
from gpusync.frontends.python.inference import Inference
from gpusync.frontends.python.promotion import NumberType, promote
from gpusync.frontends.python.signature import identity
from gpusync.frontends.python.sources import Head, Source, Typing, given_both
from gpusync.frontends.python.storage import StaticType
from gpusync.frontends.python.values import Number, Value, describe, is_static
from gpusync.ir.attributes import Comparison, FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Register
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Scalar, bool_, uint64

IN_REGISTERS = object()


class Unreachable(Exception):
    """Raised when control cannot reach the code that follows, so that it is not compiled."""


class Binding(NamedTuple):
    family: Hashable
    value: Value
    """The value itself where every path agrees on it, and otherwise IN_REGISTERS."""
    description: str
    source: Source
    certain: bool = True
    """Whether every path has assigned it."""
    heads: frozenset[Block] = frozenset()
    """The loops through whose heads the value may have come, from an earlier iteration."""


CONFLICT = object()
"""The family of a variable that holds unlike things on different paths. Reading it is an error."""

State = dict[str, Binding]


@dataclass(eq=False)
class Label:
    """A place where paths meet."""

    block: Block = field(default_factory=Block)
    states: list[State] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """A loop at run time that is being compiled."""

    head: Block
    number: int
    names: frozenset[str]
    """The variables that it assigns."""
    before: State = field(default_factory=dict)
    """The state at its head, for which its body is compiled."""
    heads: dict[tuple[str, Hashable], Head] = field(default_factory=dict)
    """By each variable's name and family."""


class Variables:
    def __init__(self, builder: Builder, inference: Inference, call: Hashable, checks: bool) -> None:
        self.builder = builder
        self.state: State = {}
        self.declared: dict[str, StaticType] = {}
        """Variables whose annotation fixes their type."""
        self._inference = inference
        self._call = call
        self._checks = checks
        self._registers: dict[Hashable, list[Register]] = {}
        self._widest: dict[Hashable, Scalar] = {}
        self._loops: list[Loop] = []
        self._has_value: dict[str, Register] = {}
        self._generations: dict[str, int] = {}
        self._read_from: set[tuple[Block, str]] = set()
        self._copies: set[Number] = set()
        """The results of reads that only copy a literal or a NumPy number; see `Source.is_computed`."""
        self._serial = itertools.count(1)

    def begin(self, names: Iterable[str]) -> None:
        """Start a call, in which these variables have no value yet."""
        for name in names if self._checks else ():
            self._has_value[name] = Register(bool_)
            self.builder.move(self._has_value[name], Constant(bool_, 0))

    def bind(self, name: str, value: Value) -> None:
        """Name a value that is never assigned again."""
        if name in self.declared:
            value = storage.coerce(self.builder, value, self.declared[name])
        self.state[name] = Binding(name, value, name, Source(None))

    def renewable(self, names: Iterable[str]) -> list[str]:
        """Those of an unrolled loop's variables that each iteration may have its own copy of."""
        own = (name for name in sorted(names) if name not in self.state or name in self._generations)
        return [name for name in own if (self._call, name) not in self._inference.carried]

    def renew(self, names: Iterable[str]) -> None:
        """Make these new variables, so that iterations over values of different types promote nothing."""
        self._generations |= dict.fromkeys(names, next(self._serial))
        self._inference.expand()

    def _conflict(self, name: str, description: str) -> CompileError:
        if name in self._generations:
            self._inference.carry((self._call, name))
        return unlike(name, description)

    def assign(self, name: str, value: Value) -> None:
        builder = self.builder
        if name in self.declared:
            value = storage.coerce(builder, value, self.declared[name])
        elif isinstance(value, Number) and not value.weak:
            value = self._no_narrower(name, value)
        type_ = storage.type_of(value)
        family = storage.family(type_), self._generations.get(name)
        source = Source(type_, offer=Offer.here(builder, value))
        is_plain = isinstance(value, Number) and (not value.weak or value in self._copies)
        source.is_computed = not is_plain and not is_static(value)
        if name in self._has_value:
            builder.move(self._has_value[name], Constant(bool_, 1))
        self.state[name] = Binding(family, value, describe(value), source)

    def _no_narrower(self, name: str, value: Number) -> Number:
        """The value, promoted with the earlier integers or floats (whichever it is) given to the variable."""
        key = name, self._generations.get(name), value.dtype.is_float
        dtypes = {self._widest.get(key, value.dtype), value.dtype}
        if value.dtype is bool_ or (uint64 in dtypes and any(dtype.is_signed for dtype in dtypes)):
            return value
        widest = self._widest[key] = (
            promote(*map(NumberType, dtypes)).dtype if len(dtypes) > 1 else value.dtype
        )
        return value if widest is value.dtype else Number(self.builder.convert(value.operand, widest))

    def read(self, name: str) -> Value:
        builder = self.builder
        binding = self.state.get(name)
        if binding is None:
            raise CompileError(f"{name} is read before it is assigned", fix="give it a value further up")
        if binding.family is CONFLICT:
            raise self._conflict(name, binding.description)
        if binding.value is not IN_REGISTERS:
            return binding.value
        self._read_from.update((head, name) for head in binding.heads)
        if not binding.certain and name in self._has_value:
            with builder.when(builder.compare(Comparison.EQ, self._has_value[name], 0)):
                builder.emit(
                    Op.FAIL, attribute=FailureKind.UNBOUND, text=(f"{name} is read before it is assigned",)
                )
        type_ = binding.source.type
        if isinstance(type_, CompileError):
            raise given_both(name, type_)
        assert type_
        bare = storage.bare(type_)
        if (name, bare) not in self._registers:
            self._registers[name, bare] = list(map(Register, storage.register_types(bare)))
        registers = self._registers[name, bare]
        binding.source.fill(builder, bare, registers)
        value = storage.assemble(type_, (builder.value(Op.MOVE, held.type, held) for held in registers))
        if isinstance(value, Number) and not binding.source.is_computed:
            self._copies.add(value)
        return value

    @contextmanager
    def loop(self, names: frozenset[str]) -> Iterator[Loop]:
        """Start a loop that assigns these variables: in it, their values must come from their registers."""
        loop = Loop(Block(), next(self._serial), names)
        for name in names:
            if binding := self.state.get(name):
                source, heads = (
                    self._head(loop, name, binding.family, binding.source),
                    binding.heads | {loop.head},
                )
                self.state[name] = binding._replace(value=IN_REGISTERS, source=source, heads=heads)
        loop.before = dict(self.state)
        self.builder.jump(loop.head)
        self.builder.start(loop.head)
        self._loops.append(loop)
        try:
            yield loop
        except CompileError:
            for name, binding in self.state.items():
                if head := loop.heads.get((name, binding.family)):
                    head.abandon(binding.source)
            raise
        finally:
            self._loops.pop()

    def _head(self, loop: Loop, name: str, family: Hashable, entry: Source | None = None) -> Head:
        if (name, family) not in loop.heads:
            loop.heads[name, family] = self._inference.head((self._call, loop.number, name, family), entry)
        return loop.heads[name, family]

    def repeat(self, loop: Loop, exits: Iterable[Label]) -> None:
        """Note a jump back to a loop's head, and check that each variable's type allows it."""
        head, earlier, new, changed = loop.head, loop.before, {}, {}
        for name, now in self.state.items():
            if name in loop.names and now.family is not CONFLICT:
                self._head(loop, name, now.family).repeat(self.builder, name, now.source)
            before, carried = earlier.get(name), (head, name) in self._read_from
            if before is None:
                new[name] = self._unless_unassigned(name, now, [x for x in self._loops if x is not loop])
            elif before.family is not CONFLICT and now.family != before.family:
                how = f"{before.description} before this block, which may repeat, and {now.description} in it"
                if carried:
                    raise self._conflict(name, how)
                changed[name] = Binding(CONFLICT, IN_REGISTERS, how, Source(None))
            elif carried and self._is_declared_since(head, loop.heads[name, before.family].found):
                message = (
                    f"{name} carries an array into the next iteration, which declares the same memory again"
                )
                raise CompileError(message, fix="declare two arrays before the loop, and swap them")
        # An iteration may leave the loop early, with values that an earlier iteration assigned.
        for label in exits:
            for state in label.states:
                state |= {name: binding for name, binding in new.items() if name not in state}
                state |= {
                    name: x for name, x in changed.items() if name in state and head in state[name].heads
                }

    def _is_declared_since(self, head: Block, type_: Typing) -> bool:
        if type_ is None or isinstance(type_, CompileError):
            return False
        places = {origin.declared for origin in storage.origins(type_)} - {None}
        blocks = self.builder.function.blocks
        inside = (x for block in blocks[blocks.index(head) :] for x in block.instructions) if places else ()
        return any(x.variable and x.variable.span in places for x in inside)

    def go_to(self, label: Label) -> None:
        label.states.append(dict(self.state))
        self.builder.jump(label.block)

    def branch(self, condition: Operand, if_true: Label, if_false: Label) -> None:
        if isinstance(condition, Constant):
            self.go_to(if_true if condition.value else if_false)
            return
        if_true.states.append(dict(self.state))
        if_false.states.append(dict(self.state))
        self.builder.branch(condition, if_true.block, if_false.block)

    def land(self, label: Label) -> None:
        """Go on from `label`, once every path to it has been compiled."""
        if not label.states:
            raise Unreachable
        self.merge(label.states)
        instructions = self.builder.block.instructions
        if len(label.states) == 1 and instructions[-1].targets == (label.block,):
            instructions.pop()
        else:
            self.builder.start(label.block)

    def merge(self, states: list[State]) -> None:
        """Go on with what holds on each of these paths."""
        merged = states[0]
        for state in states[1:]:
            merged = {
                name: _either(merged[name], state[name])
                if name in merged and name in state
                else self._unless_unassigned(name, binding, self._loops)
                for name, binding in (merged | state).items()
            }
        self.state = merged

    def _unless_unassigned(self, name: str, binding: Binding, loops: list[Loop]) -> Binding:
        """The binding if another path has not assigned the variable, though an earlier iteration may have."""
        source = binding.source
        for loop in loops:
            if name in loop.names and name not in loop.before:
                source = source.either(self._head(loop, name, binding.family))
        return binding._replace(value=IN_REGISTERS, source=source, certain=False)


def _either(left: Binding, right: Binding) -> Binding:
    if left is right or left.family is CONFLICT:
        return left
    if right.family is CONFLICT:
        return right
    if left.family != right.family:
        how = f"{left.description} on one path and {right.description} on another"
        return Binding(CONFLICT, IN_REGISTERS, how, Source(None))
    same = left.value is right.value or identity(left.value) == identity(right.value)
    value = left.value if same else IN_REGISTERS
    source, certain = left.source.either(right.source), left.certain and right.certain
    return left._replace(value=value, source=source, certain=certain, heads=left.heads | right.heads)
