"""A change to a kernel's synchronization, as data: the same for every language, and applied to the IR."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from gpusync.checker.fixes.insertion import insert
from gpusync.checker.fixes.remedies import Addition, Amendment, Fence, Remedy
from gpusync.checker.run.sites import is_mbarrier
from gpusync.checker.source import written_at
from gpusync.ir.attributes import Alignment, AtomicOp
from gpusync.ir.builder import Builder
from gpusync.ir.flow import reachable
from gpusync.ir.numbers import Code
from gpusync.ir.ops import ALL_LANES, VALID_ORDERS, Effect, Op
from gpusync.ir.program import Constant, Instruction, Program, Value
from gpusync.ir.rewrite import rewrite
from gpusync.ir.source import NOWHERE, OPENCL, Span
from gpusync.ir.types import Order, Scalar, Scope, Space, Type, bool_, uint64

UPDATES = {AtomicOp.ADD: 0, AtomicOp.OR: 0, AtomicOp.XOR: 0, AtomicOp.AND: -1}
"""The updates that an edit can make atomic, each with the operand that changes nothing."""

_BEFORE_BARRIERS = (Op.ASYNC_COMMIT, Op.ASYNC_WAIT, Op.PROXY_FENCE)
_ON_ONE_SPACE = (Op.FENCE, Op.BARRIER, Op.SYNC_WAVE)
"""The operations that may order just one address space."""
_BELOW = {
    Order.SEQ_CST: (Order.ACQ_REL,),
    Order.ACQ_REL: (Order.RELEASE, Order.ACQUIRE),
    Order.RELEASE: (Order.RELAXED,),
    Order.ACQUIRE: (Order.RELAXED,),
    Order.RELAXED: (),
}


def join_orders(first: Order, second: Order) -> Order:
    """The weakest order that promises all that both do."""
    return Order.ACQ_REL if {first, second} == {Order.ACQUIRE, Order.RELEASE} else max(first, second)


def _orders_below(op: Op, order: Order) -> Iterator[Order]:
    """The orders that are one step weaker and make sense for `op`."""
    for lower in _BELOW[order]:
        if lower in VALID_ORDERS[op]:
            yield lower
        elif lower is Order.ACQ_REL:
            yield from _orders_below(op, lower)


class Strength(NamedTuple):
    order: Order = Order.RELAXED
    scope: Scope = Scope.THREAD
    space: Space = Space.GENERIC

    @classmethod
    def of(cls, instruction: Instruction) -> Strength:
        space = instruction.space if instruction.op in _ON_ONE_SPACE else Space.GENERIC
        return cls(instruction.order, instruction.scope, space)

    def join(self, other: Strength) -> Strength:
        space = self.space if self.space is other.space else Space.GENERIC
        return Strength(join_orders(self.order, other.order), max(self.scope, other.scope), space)


NO_STRENGTH = Strength()


def weaker_strengths(op: Op, strength: Strength, clustered: bool) -> Iterator[Strength]:
    """Each single step down, in order or in scope. Without clusters, their scope is the block's."""
    yield from (strength._replace(order=order) for order in _orders_below(op, strength.order))
    scopes = [scope for scope in Scope if Scope.THREAD < scope < strength.scope]
    narrower = [scope for scope in scopes if clustered or scope is not Scope.CLUSTER]
    yield from (strength._replace(scope=scope) for scope in narrower[-1:])


class Action(Enum):
    SET = auto()
    """Give the atomic or fence another strength. A fence that becomes relaxed is removed.

    Of a barrier, only the space changes.
    """
    BEFORE = auto()
    """Put a fence, a block barrier, a warp sync or a wait for the primary grid before a statement."""
    AFTER = auto()
    WHOLE_WARP = auto()
    """Let a lane operation, or the active mask, name every lane."""
    UPDATE = auto()
    """Turn `x[i] += v`, or its like with another operator, into an atomic update."""
    ATOMIC = auto()
    """Turn a plain load or store into an atomic one."""
    AMEND = auto()
    """Change an operand of a wait or an arrival."""
    SURROUND = auto()
    """Put a release fence before a bare barrier, an acquire fence after it, or both, as the order says."""


@dataclass(frozen=True)
class Edit:
    action: Action
    at: Span
    """The user's text, without its callers: an edit to a helper holds at every call of it."""
    op: Op
    """The operation of the instruction that is changed or added."""
    new: Strength = NO_STRENGTH
    old: Strength = NO_STRENGTH
    update: AtomicOp = AtomicOp.ADD
    """For UPDATE, one of `UPDATES`."""
    type: Type | None = None
    """For UPDATE, the type of the stored value."""
    remedy: Remedy | None = None
    """What is added to an asynchronous pipeline or, for AMEND, changed in it."""
    extent: tuple[int, int] | None = None
    """For AMEND in C++, the offsets of the operand's text. `at` may then be any call on the way to it."""
    is_mbarrier: bool = False

    @classmethod
    def set(cls, instruction: Instruction, new: Strength) -> Edit:
        at, old = written_at(instruction.span), Strength.of(instruction)
        return cls(Action.SET, at, instruction.op, new, old, is_mbarrier=is_mbarrier(instruction))

    @property
    def inserts(self) -> bool:
        return self.action in (Action.BEFORE, Action.AFTER)

    @property
    def is_of_barrier(self) -> bool:
        """Whether it changes the space that a barrier orders."""
        return self.action is Action.SET and self.op in (Op.BARRIER, Op.SYNC_WAVE)

    @property
    def final_op(self) -> Op:
        """The instruction's operation once the edit is made."""
        if self.action is Action.ATOMIC:
            return Op.ATOMIC_LOAD if self.op is Op.LOAD else Op.ATOMIC_STORE
        return Op.ATOMIC_UPDATE if self.action is Action.UPDATE else self.op

    def names(self, instruction: Instruction) -> bool:
        """Whether the instruction comes from the text that this edit changes."""
        if isinstance(self.remedy, Amendment):
            frames = (frame._replace(caller=None) for frame in instruction.span.stack())
            return self.remedy.applies_to(instruction) and self.at in frames
        if instruction.op is not self.op or instruction.agent or written_at(instruction.span) != self.at:
            return False
        return self.action is not Action.SET or Strength.of(instruction) == self.old


def combine(edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """Merge the edits that strengthen one instruction, including one that an earlier edit has added."""
    combined: list[Edit] = []
    for edit in edits:
        for number, earlier in enumerate(combined):
            builds_on = edit.action is Action.SET and edit.old == earlier.new
            repeats = (edit.action, edit.old, edit.remedy) == (earlier.action, earlier.old, earlier.remedy)
            if (edit.at, edit.final_op) == (earlier.at, earlier.final_op) and (builds_on or repeats):
                combined[number] = replace(earlier, new=earlier.new.join(edit.new))
                break
        else:
            combined.append(edit)
    return tuple(combined)


def in_text_order(edits: Iterable[Edit]) -> list[Edit]:
    """New statements that fall together run in this order, both in the IR and in the source."""

    def position(edit: Edit) -> tuple[str, int, int, int]:
        at = edit.at
        rank = _BEFORE_BARRIERS.index(edit.op) if edit.op in _BEFORE_BARRIERS else len(_BEFORE_BARRIERS)
        if isinstance(edit.remedy, Fence) and edit.remedy.follows_wait:
            rank = len(_BEFORE_BARRIERS) + 1
        return (
            (at.file, at.end_line + 1, -at.line, rank)
            if edit.action is Action.AFTER
            else (at.file, at.line, 0, rank)
        )

    return sorted(edits, key=position)


def apply_edits(program: Program, edits: Iterable[Edit]) -> Program:
    for edit in in_text_order(edits):
        if edit.inserts:
            program = insert(
                program,
                edit.at,
                _statement(program, edit),
                edit.action is Action.BEFORE,
                edit.op in (Op.BARRIER, Op.NAMED_BARRIER),
            )
        else:
            program = _change(program, edit)
    return program


def _statement(program: Program, edit: Edit) -> Callable[[Builder], None]:
    def write(builder: Builder) -> None:
        if isinstance(edit.remedy, Addition):
            with Code.continuing(builder, {}) as code:
                edit.remedy.write(code, program)
        else:
            builder.append(_in_dialect(replace(_added(edit), span=builder.span)))

    return write


def _added(edit: Edit) -> Instruction:
    if edit.op is Op.FENCE:
        return Instruction(
            Op.FENCE, span=edit.at, order=edit.new.order, scope=edit.new.scope, space=edit.new.space
        )
    if edit.op is Op.SYNC_LANE and edit.at.dialect:
        # On AMD, a wave sync holds only the active lanes, and waits for no others.
        return Instruction(Op.SYNC_WAVE, span=edit.at, order=Order.ACQ_REL, space=edit.new.space)
    operands = (Constant(uint64, ALL_LANES),) if edit.op is Op.SYNC_LANE else ()
    return Instruction(edit.op, operands=operands, span=edit.at, space=edit.new.space)


def _in_dialect(step: Instruction) -> Instruction:
    """A new or changed barrier or fence, with the rules that its text has if that is OpenCL C."""
    if step.span.dialect != OPENCL or step.op not in (Op.BARRIER, Op.FENCE):
        return step
    if step.op is Op.BARRIER:
        return replace(step, attribute=Alignment.EVERY_THREAD)
    return replace(step, is_one_space=step.space is not Space.GENERIC)


def loads_of_what_is_stored(program: Program, edit: Edit) -> set[Instruction]:
    """Find the loads that read the old value of an UPDATE, which is the element that its store writes.

    Each access computes its own pointer, so pointers are matched by value numbering.
    """
    numbers: dict[object, int] = {}
    values: dict[Value, int] = {}
    latest: dict[int, Instruction] = {}
    found = set()
    for step in program.instructions():
        operands = [values.get(each) or numbers.setdefault(each, len(numbers) + 1) for each in step.operands]
        if step.op in (Op.LOAD, Op.ATOMIC_LOAD) and written_at(step.span)[:2] == edit.at[:2]:
            latest[operands[0]] = step
        elif edit.names(step) and operands[0] in latest:
            found.add(latest[operands[0]])
        for result in step.results:
            recipe = step.op, step.attribute, step.variable, result.type, *operands
            made = recipe if step.op.effect is Effect.PURE else (step, result)
            values[result] = numbers.setdefault(made, len(numbers) + 1)
    return found


def only_updates(program: Program, edit: Edit) -> bool:
    """Whether the old value of an UPDATE is used only for that update.

    A compiler may have merged other reads.
    """
    uses: dict[Value, list[Instruction]] = defaultdict(list)
    for step in program.instructions():
        for operand in step.operands:
            uses[operand].append(step)
    users = {
        step: [user for result in step.results for user in uses[result]] for step in program.instructions()
    }
    loads = loads_of_what_is_stored(program, edit)
    return all(_only_computes(step) or edit.names(step) for step in reachable(loads, users) - loads)


def _only_computes(step: Instruction) -> bool:
    """Whether the instruction is pure. The PTX front end does float arithmetic in calls, which count too."""
    return step.callee.span == NOWHERE if step.callee else step.op.effect is Effect.PURE


def _change(program: Program, edit: Edit) -> Program:
    old_values = loads_of_what_is_stored(program, edit) if edit.action is Action.UPDATE else set()
    everyone = Constant(uint64, ALL_LANES)

    def rule(builder: Builder, instruction: Instruction) -> None:
        named, op, operands = edit.names(instruction), instruction.op, instruction.operands
        order, scope, space = edit.new
        if instruction in old_values:
            # With a neutral value for the old one, what is stored is the update's operand.
            for result in instruction.results:
                neutral, type_ = UPDATES[edit.update], result.type
                builder.move(result, Constant(type_, type_.wrap(neutral) if isinstance(type_, Scalar) else 0))
        elif not named:
            builder.append(instruction)
        elif isinstance(edit.remedy, Amendment):
            with Code.continuing(builder, {}) as code:
                edit.remedy.write(code, instruction)
        elif edit.action is Action.UPDATE:
            builder.emit(Op.ATOMIC_UPDATE, *operands[:2], attribute=edit.update, order=order, scope=scope)
        elif edit.action is Action.ATOMIC:
            builder.append(replace(instruction, op=edit.final_op, attribute=None, order=order, scope=scope))
        elif edit.action is Action.SURROUND:
            if order.releases:
                builder.emit(Op.FENCE, order=Order.RELEASE, scope=scope, space=space)
            builder.append(instruction)
            if order.acquires:
                builder.emit(Op.FENCE, order=Order.ACQUIRE, scope=scope, space=space)
        elif op is Op.LANE_MASK:
            builder.append(replace(instruction, op=Op.BALLOT, operands=(everyone, Constant(bool_, 1))))
        elif edit.action is Action.WHOLE_WARP:
            builder.append(replace(instruction, operands=(everyone, *operands[1:])))
        elif op is not Op.FENCE or order is not Order.RELAXED:
            space = space if op in _ON_ONE_SPACE else instruction.space
            builder.append(_in_dialect(replace(instruction, order=order, scope=scope, space=space)))

    return rewrite(program, lambda function, builder: rule)
