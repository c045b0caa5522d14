"""Have the checker test what a kernel does to the registers of a `wgmma` (PTX ISA 9.7.15.7).

A register may have a *mark* for each rule: a timestamp that says which group or fence it must wait for. A
`mov` only passes marks on, since ptxas gives its two registers the same physical one. The checker tests the
marks as the kernel runs. This file emits only those that may be outstanding on some path, so most kernels get
none.

ptxas itself waits for each `wgmma` in a debug build, where a pipeline spans several functions, and before it
stores an accumulator in local memory. Those cases are not tested.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusync.frontends.ptx.frame import Frame, Slot
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.parser import integer
from gpusync.frontends.ptx.syntax import Address, Name, Operand
from gpusync.ir.attributes import RegisterRule
from gpusync.ir.flow import reachable
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Register
from gpusync.ir.source import Span
from gpusync.ir.types import uint64

_WGMMA = re.compile("wgmma")
_SHAPE = re.compile(r"m64n\w+")


class _Rule(NamedTuple):
    kind: RegisterRule
    shape: str = ""
    """For a fence, the shape of the `wgmma` that accumulated in the register, if one did."""


_READ, _WRITE, _FENCE = map(_Rule, RegisterRule)
_AS_FACTOR = [_WRITE._replace(shape="A"), _FENCE._replace(shape="A")]
"""The rules that a register of A is under before another `wgmma` may accumulate in it."""
_Mark = tuple[_Rule, Slot | None]
_FIRST_FENCE: _Mark = _FENCE, None
_Outstanding = dict[_Mark, int]
"""The marks that may be outstanding, each with the fewest commits that may have followed it."""


@dataclass
class _Step:
    """What one statement does, in the order of the fields after `span`."""

    position: int
    span: Span
    tests: Sequence[_Mark] = ()
    written: Sequence[Slot] = ()
    """The registers whose marks are replaced by those of the `copied` ones."""
    copied: Sequence[Slot] = ()
    sets: Sequence[_Mark] = ()
    is_move: bool = False
    is_fence: bool = False
    is_commit: bool = False
    leaves: int | None = None
    """For a wait, how many groups it leaves in flight."""
    doubtful: list[_Mark] = field(default_factory=list)
    """The tests that may fail."""


def is_watched(frame: Frame) -> bool:
    symbols, body = frame.symbols, frame.body
    callees = (name for name in body.callees if name in symbols.index.functions)
    return (
        frame.instance is frame.linker.kernel
        and not symbols.index.is_debug
        and any(map(_WGMMA.match, body.opcodes))
        and not any(symbols.reaches(name, _WGMMA) for name in callees)
    )


class RegisterWatch:
    def __init__(self, frame: Frame) -> None:
        self._code = frame.code
        self._steps: defaultdict[Block, list[_Step]] = defaultdict(list)
        shapes = sorted(set(_SHAPE.findall(" ".join(frame.body.opcodes))))
        self._fences = [_FENCE, *(_FENCE._replace(shape=shape) for shape in shapes)]
        self._passed_on = [_READ, *self._fences]
        self._marks: defaultdict[_Mark, Num] = defaultdict(lambda: Num(frame.code, Register(uint64)))

    def note(self, op: Operation, operands: Sequence[Operand], block: Block, position: int) -> None:
        """Record a statement whose code starts at this position of `block`."""
        form, step = op.form, _Step(position, self._code.span)
        self._steps[block].append(step)
        if "mma_async" in form:
            # Products of one shape may follow each other on the same accumulators.
            own = next(rule for rule in self._fences if rule.shape in form)
            sums = _slots(op, operands[:1])
            factors = _slots(op, operands[1:2]) if len(op.items(operands[1])) > 1 else []
            others = [rule for rule in (*self._fences, *_AS_FACTOR) if rule != own]
            step.tests = [_FIRST_FENCE, *_each(others, sums), *_each(self._passed_on, factors)]
            step.sets = _each([_READ, _WRITE, own], sums) + _each([_WRITE, *_AS_FACTOR], factors)
        elif form.mnemonic == "wgmma":
            step.is_fence, step.is_commit = "fence" in form, "commit_group" in form
            step.leaves = integer(operands[0]) if operands else None
        elif operands and not (form.mnemonic == "st" and "local" in form):
            results = 0 if isinstance(operands[0], Address) else 1
            step.written, read = _slots(op, operands[:results]), _slots(op, operands[results:])
            step.tests, step.is_move = _each([_WRITE], step.written), form.mnemonic == "mov"
            if step.is_move:
                step.copied = read
            else:
                step.tests += _each([_READ], read)
                step.sets = _each([_FENCE], [*step.written, *read])

    def add_tests(self) -> None:
        """Call this once the whole kernel has been translated."""
        self._find_doubtful()
        steps = [step for steps in self._steps.values() for step in steps]
        if doubtful := [mark for step in steps for mark in step.doubtful]:
            sources: defaultdict[_Mark, list[_Mark]] = defaultdict(list)
            for step in steps:
                for mark in _each(self._passed_on, step.written if step.copied else ()):
                    sources[mark] += _each(mark[:1], step.copied)
            self._write(reachable(doubtful, sources))

    def _find_doubtful(self) -> None:
        blocks = self._code.function.blocks
        entering: dict[Block, _Outstanding] = {blocks[0]: {_FIRST_FENCE: 0}}
        changed = {blocks[0]}
        while block := next((each for each in blocks if each in changed), None):
            changed.remove(block)
            outstanding = dict(entering[block])
            for step in self._steps.get(block, ()):
                outstanding = self._after(step, outstanding)
            for successor in block.successors:
                known = entering.get(successor, {})
                newer = {mark: age for mark, age in outstanding.items() if age < known.get(mark, age + 1)}
                if newer or successor not in entering:
                    entering[successor] = known | newer
                    changed.add(successor)

    def _after(self, step: _Step, outstanding: _Outstanding) -> _Outstanding:
        step.doubtful = [mark for mark in step.tests if mark in outstanding]
        for rule in self._passed_on if step.written else ():
            ages = [outstanding[mark] for mark in _each([rule], step.copied) if mark in outstanding]
            for mark in _each([rule], step.written):
                outstanding.pop(mark, None)
                if ages:
                    outstanding[mark] = min(ages)
        for mark in _released(step):
            outstanding.pop(mark, None)
        outstanding.update(dict.fromkeys(step.sets, 0))
        if step.is_fence:
            return {mark: age for mark, age in outstanding.items() if not _is_for_fence(mark)}
        if step.is_commit:
            return {mark: age + (not _is_for_fence(mark)) for mark, age in outstanding.items()}
        if step.leaves is not None:
            return {mark: age for mark, age in outstanding.items() if age <= step.leaves}
        return outstanding

    def _write(self, needed: Collection[_Mark]) -> None:
        code = self._code
        for block, steps in self._steps.items():
            for step in reversed(steps):
                code.block, code.span = Block(), step.span
                self._test(step)
                self._update(step, needed)
                block.instructions[step.position : step.position] = code.block.instructions

    def _test(self, step: _Step) -> None:
        for kind in RegisterRule:
            if marks := [mark for mark in step.doubtful if mark[0].kind is kind]:
                newest = self._newest(marks)
                if step.is_move and len(step.written) == len(step.copied) == 1:
                    # A loop may copy an operand that never changes in each of its rounds.
                    newest = (
                        step.written[0].read().unsigned.eq(step.copied[0].read().unsigned).pick(0, newest)
                    )
                elif step.is_move and isinstance(step.written[0].read().value, Constant):
                    continue
                self._code.do(Op.REGISTER_TEST, newest, attribute=kind)

    def _update(self, step: _Step, needed: Collection[_Mark]) -> None:
        for mark in _each(self._passed_on, step.written):
            if mark in needed:
                self._marks[mark].assign(self._newest(_each(mark[:1], step.copied)))
        for mark in _released(step):
            if mark in needed:
                self._marks[mark].assign(0)
        now = functools.cache(lambda kind: self._code.compute(Op.REGISTER_MARK, uint64, attribute=kind))
        for mark in step.sets:
            if mark in needed:
                self._marks[mark].assign(now(mark[0].kind))

    def _newest(self, marks: Sequence[_Mark]) -> Num:
        values = [self._marks[mark] for mark in marks]
        return functools.reduce(Num.max, values) if values else self._code.constant(uint64, 0)


def _released(step: _Step) -> list[_Mark]:
    """The marks that a step clears. After a copy, ptxas may reuse either register for another value."""
    return _each([_WRITE, *_AS_FACTOR], [*step.written, *step.copied])


def _is_for_fence(mark: _Mark) -> bool:
    return mark[0].kind is RegisterRule.FENCE


def _each(rules: Iterable[_Rule], slots: Sequence[Slot]) -> list[_Mark]:
    return [(rule, slot) for rule in rules for slot in slots]


def _slots(op: Operation, operands: Iterable[Operand]) -> list[Slot]:
    items = (item for operand in operands for item in op.items(op.pair(operand)[0]))
    symbols = (op.frame.find(item.text) for item in items if isinstance(item, Name))
    return [symbol for symbol in symbols if isinstance(symbol, Slot)]
