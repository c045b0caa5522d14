"""A change to a kernel's synchronization, as data: the same for every language, and applied to the IR."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from gpusync.checker.source import written_at
from gpusync.ir.builder import Builder
from gpusync.ir.ops import ALL_LANES, VALID_ORDERS, Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope, Space, bool_, uint64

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
        space = instruction.space if instruction.op is Op.FENCE else Space.GENERIC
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
    """Give the atomic or fence another strength. A fence that becomes relaxed is removed."""
    BEFORE = auto()
    """Put a fence, block barrier or warp sync before a statement."""
    AFTER = auto()
    WHOLE_WARP = auto()
    """Let a lane operation, or the active mask, name every lane."""
    ADD = auto()
    """Turn `x[i] += v` into an atomic addition."""
    ATOMIC = auto()
    """Turn a plain load or store into an atomic one."""


@dataclass(frozen=True)
class Edit:
    action: Action
    at: Span
    """The user's text, without its callers: an edit to a helper holds at every call of it."""
    op: Op
    """Of the instruction that is changed or added."""
    new: Strength = NO_STRENGTH
    old: Strength = NO_STRENGTH

    @classmethod
    def set(cls, instruction: Instruction, new: Strength) -> Edit:
        return cls(Action.SET, written_at(instruction.span), instruction.op, new, Strength.of(instruction))

    @property
    def inserts(self) -> bool:
        return self.action in (Action.BEFORE, Action.AFTER)

    def names(self, instruction: Instruction) -> bool:
        """Whether the instruction comes from the text that this edit changes."""
        if instruction.op is not self.op or written_at(instruction.span) != self.at:
            return False
        return self.action is not Action.SET or Strength.of(instruction) == self.old


def combine(edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """Edits that strengthen one instruction, or one that an earlier edit made, as a single edit."""
    combined: list[Edit] = []
    for edit in edits:
        for number, earlier in enumerate(combined):
            builds_on = edit.action is Action.SET and edit.old == earlier.new
            repeats = (edit.action, edit.old) == (earlier.action, earlier.old)
            if (edit.at, edit.op) == (earlier.at, earlier.op) and (builds_on or repeats):
                combined[number] = replace(earlier, new=earlier.new.join(edit.new))
                break
        else:
            combined.append(edit)
    return tuple(combined)


def apply_edits(program: Program, edits: Iterable[Edit]) -> Program:
    for edit in edits:
        program = _insert(program, edit) if edit.inserts else _change(program, edit)
    return program


def _change(program: Program, edit: Edit) -> Program:
    updated = {store.operands[0] for store in program.instructions() if edit.names(store) and store.operands}
    everyone = Constant(uint64, ALL_LANES)

    def loads_what_is_stored(load: Instruction) -> bool:
        at = written_at(load.span)
        return at == edit.at if at.end_column else at[:2] == edit.at[:2] and load.operands[0] in updated

    def rule(builder: Builder, instruction: Instruction) -> None:
        named, op, operands = edit.names(instruction), instruction.op, instruction.operands
        if edit.action is Action.ADD and op is Op.LOAD and loads_what_is_stored(instruction):
            # With zero for the old value, what is stored is the amount to add.
            for result in instruction.results:
                builder.move(result, Constant(result.type, 0))
        elif not named:
            builder.append(instruction)
        elif edit.action is Action.ADD:
            builder.emit(Op.ATOMIC_UPDATE, *operands[:2], mode="add", scope=edit.new.scope)
        elif edit.action is Action.ATOMIC:
            atomic = Op.ATOMIC_LOAD if op is Op.LOAD else Op.ATOMIC_STORE
            builder.append(replace(instruction, op=atomic, order=edit.new.order, scope=edit.new.scope))
        elif op is Op.LANE_MASK:
            builder.append(replace(instruction, op=Op.BALLOT, operands=(everyone, Constant(bool_, 1))))
        elif edit.action is Action.WHOLE_WARP:
            builder.append(replace(instruction, operands=(everyone, *operands[1:])))
        elif op is not Op.FENCE or edit.new.order is not Order.RELAXED:
            order, scope, space = edit.new
            space = space if op is Op.FENCE else instruction.space
            builder.append(replace(instruction, order=order, scope=scope, space=space))

    return rewrite(program, lambda function, builder: rule)


def frame_within(instruction: Instruction, lines: Span) -> Span | None:
    """The instruction's own position, or the call that led to it, if that is on these lines."""
    frames = (frame for frame in instruction.span.stack() if frame.file == lines.file)
    return next((frame for frame in frames if lines.line <= frame.line <= lines.end_line), None)


def is_landmark(instruction: Instruction) -> bool:
    """Whether it shows where a thread is in the source. Optimisers move arithmetic far from its line."""
    acts = instruction.op.effect in (Effect.MEMORY, Effect.CONVERGENT) or len(instruction.targets) > 1
    return acts and not instruction.span.user.library and instruction.span.user.line > 0


def _insert(program: Program, edit: Edit) -> Program:
    """Run the new instruction each time that a thread enters the statement, or leaves it."""
    entering = edit.action is Action.BEFORE

    def rule_for(function: Function, entry: Builder) -> Rule:
        # The statement's position while the thread is in it, or None: one such set for each instruction.
        arrivals = iter(_arrivals(function, edit.at))
        inside = Register(bool_)

        def rule(builder: Builder, instruction: Instruction) -> None:
            came_from = next(arrivals)
            if is_landmark(instruction) or instruction.op in (Op.RETURN, Op.EXIT):
                frame = frame_within(instruction, edit.at) if is_landmark(instruction) else None
                crossing = {origin for origin in came_from if (origin is None) == entering}
                if crossing and (frame is not None) == entering:
                    where = frame or min(filter(None, crossing), key=str)
                    builder.span = edit.at._replace(caller=where.caller)
                    if crossing == came_from:
                        _emit(builder, edit)
                    else:
                        with builder.when(builder.compare("ne", inside, int(entering))):
                            _emit(builder, edit)
                if came_from != {frame}:
                    builder.move(inside, Constant(bool_, frame is not None))
            builder.append(instruction)

        return rule

    return rewrite(program, rule_for)


def _emit(builder: Builder, edit: Edit) -> None:
    if edit.op is Op.FENCE:
        builder.emit(Op.FENCE, order=edit.new.order, scope=edit.new.scope, space=edit.new.space)
    elif edit.op is Op.SYNC_LANE:
        builder.emit(Op.SYNC_LANE, Constant(uint64, ALL_LANES))
    else:
        builder.emit(edit.op)


def _arrivals(function: Function, lines: Span) -> list[frozenset[Span | None]]:
    """For each instruction, where the last landmark before it may have been: on the lines, or None."""
    at_entry: dict[Block, frozenset[Span | None]] = dict.fromkeys(function.blocks, frozenset())
    at_entry[function.blocks[0]] = frozenset([None])

    def through(block: Block) -> Iterator[frozenset[Span | None]]:
        state = at_entry[block]
        for instruction in block.instructions:
            yield state
            if is_landmark(instruction):
                state = frozenset([frame_within(instruction, lines)])
        yield state

    pending = [function.blocks[0]]
    while pending:
        block = pending.pop()
        *_, leaving = through(block)
        for successor in block.successors:
            if not leaving <= at_entry[successor]:
                at_entry[successor] |= leaving
                pending.append(successor)
    return [state for block in function.blocks for state in list(through(block))[:-1]]
