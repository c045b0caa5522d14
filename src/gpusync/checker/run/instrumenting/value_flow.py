"""Work out from a program's text what becomes of the value that each strong access reads.

Values are followed through registers, calls, shuffles and the shared and local variables, without regard to
the order of instructions. Only `steering` follows them through global memory. No input changes the answers.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

from gpusync.checker.engine.state.codes import Use
from gpusync.ir.attributes import AccessKind, AtomicOp
from gpusync.ir.flow import branch_arms, callees, loops, reachable, with_callees
from gpusync.ir.ops import ATOMIC_READS, ATOMIC_WRITES, Effect, Op
from gpusync.ir.origins import pointer_origins
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value, Variable
from gpusync.ir.source import NOWHERE
from gpusync.ir.types import Space

Holder = Register | Variable
"""Somewhere that a value can be."""

_ACCESSES = {Op.LOAD, Op.STORE, *ATOMIC_READS, *ATOMIC_WRITES}
_BRANCHES = (Op.BRANCH, Op.SWITCH)
_KEEPS_WITH_ZERO = (AtomicOp.ADD, AtomicOp.OR, AtomicOp.XOR)
_COPIES = (Op.MOVE, Op.CONVERT, Op.BITCAST)


class ValueFlow:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._instructions = [each for each in program.instructions() if not is_correction(each)]
        self._reads = [each for each in self._instructions if each.op in ATOMIC_READS and each.results]
        self._sources: dict[Holder, list[Holder]] = defaultdict(list)
        """For each holder, the holders from which its value may be computed. `_users` is the reverse."""
        self._users: dict[Holder, list[Holder]] = defaultdict(list)
        self._copied: dict[Value | None, list[Value | None]] = defaultdict(list)
        """For each register, what each assignment copies into it, or None if that computes something."""
        self._offsets: dict[Value, tuple[Value, ...]] = {
            each.results[0]: each.operands for each in self._instructions if each.op is Op.OFFSET
        }
        self.uses: dict[Instruction, Use] = {}
        """The use of each strong access that gives a value."""
        if self._reads:
            self._link_registers()
            self._link_variables()
            self._classify()

    def feeds(self, read: Instruction, store: Instruction) -> bool:
        """Whether what the store writes may be computed from the value of the read."""
        return not self._behind(store.operands[1:]).isdisjoint(read.results)

    def share_array(self, one: Instruction, other: Instruction) -> bool:
        """Whether two accesses may be to one array. All of shared memory counts as one."""
        ours, theirs = (set(self._origins.get(each.operands[0], ())) for each in (one, other))
        return bool(ours & theirs) or not (ours or theirs)

    @functools.cached_property
    def _origins(self) -> dict[Value, list[Hashable]]:
        return pointer_origins(self._program)

    def links_to(self, access: Instruction) -> set[Instruction]:
        """The reads of an index or a pointer from which the access's address comes, leaving out tickets."""
        behind = self._behind(access.operands[:1])
        reads = (read for read in self._reads if not behind.isdisjoint(read.results))
        return {read for read in reads if Use.ONLY_READS in self.uses[read] or not _is_ticket(read)}

    def constants(self, access: Instruction) -> tuple[Constant, ...]:
        """An access's operands, other than its address, if they are all constants."""
        values = [self._origin(value) for value in access.operands[1:]]
        constants = tuple(value for value in values if isinstance(value, Constant))
        return constants if len(constants) == len(values) else ()

    def store_one_constant(self, first: Instruction, second: Instruction) -> bool:
        ours, theirs = set(self.constants(first)), set(self.constants(second))
        return len(ours) == 1 and ours == theirs

    @functools.cached_property
    def steering(self) -> set[Instruction]:
        """The reads on whose values later accesses depend, even if they are kept in global memory first."""
        sources: dict[Hashable, list[Hashable]] = defaultdict(list)
        for holder, holders in self._sources.items():
            sources[holder] += holders
        for each in self._instructions:
            for origin in self._origins.get(each.operands[0], ()) if each.op in _ACCESSES else ():
                sources[origin] += each.operands[1:]
                for result in each.results:
                    sources[result].append(origin)
        steered = (each for each in self._instructions if each.op in _ACCESSES or each.op in _BRANCHES)
        behind = reachable((each.operands[0] for each in steered), sources)
        return {read for read in self._reads if Use.DECIDES in self.uses[read] or behind & {*read.results}}

    @functools.cached_property
    def waiting(self) -> set[Instruction]:
        """The reads with which a thread waits for a flag or a lock, or learns that it is the last to arrive.

        Other reads that decide a branch take items from a queue or search a table, and order threads only by
        luck.
        """
        deciding = {read for read, use in self.uses.items() if Use.DECIDES in use}
        moving = set()
        for _, inside in self._loops():
            carried = self._carried(inside)
            for read in deciding.intersection(inside):
                if _is_ticket(read) or not self._behind(read.operands[:1]).isdisjoint(carried):
                    moving.add(read.span)
        return {read for read in deciding if Use.POLLED in self.uses[read] or read.span not in moving}

    @functools.cached_property
    def queue_claims(self) -> set[Instruction]:
        """The updates with which a loop takes a work queue's items from one counter, until none is left."""
        spans = set()
        for body, inside in self._loops():
            ending, carried = self._behind_exits(body), self._carried(inside)
            for read in filter(_is_ticket, inside):
                is_index = self.uses.get(read, Use(0)) & (Use.ADDRESSES | Use.ONLY_READS) == Use.ADDRESSES
                if is_index and ending & {*read.results} and not carried & self._behind(read.operands[:1]):
                    spans.add(read.span)
        return {read for read in self._reads if read.span in spans}

    def gates_a_write(self, read: Instruction) -> bool:
        """Whether a strong write may have to wait for the read's value, or for a branch that it decides."""
        starts: set[Holder] = set(read.results)
        while True:
            ahead = reachable(starts, self._users)
            decided = [
                each
                for branch, region in self._regions.items()
                if branch.operands[0] in ahead
                for each in region
            ]
            using = [each for each in self._instructions if not ahead.isdisjoint(each.operands)]
            if any(each.op in ATOMIC_WRITES for each in (*using, *decided)):
                return True
            if any(each.op in _BRANCHES and each in self._regions[each] for each in using):
                return True  # All that follows a loop depends on its end.
            starts = ahead.union(*(each.results for each in decided))
            if starts == ahead:
                return False

    @functools.cached_property
    def _regions(self) -> dict[Instruction, list[Instruction]]:
        """For each branch, the instructions that run or not as it decides."""
        regions = {}
        for function in self._program.functions:
            for block, arms in branch_arms(function).items():
                inside = (each for arm in arms.inside for each in arm.instructions)
                regions[block.instructions[-1]] = with_callees(inside, self._callees)
        return regions

    def _behind(self, values: Iterable[Value]) -> set[Holder]:
        """The holders from which any of the values may be computed."""
        starts: list[Holder] = [value for value in values if isinstance(value, Register)]
        return reachable(starts, self._sources)

    def _link(self, target: Holder, values: Iterable[Value | Variable]) -> None:
        for value in values:
            if not isinstance(value, Constant):
                self._sources[target].append(value)
                self._users[value].append(target)

    def _link_registers(self) -> None:
        returns = {
            function: [block.instructions[-1] for block in function.blocks if _returns(block)]
            for function in self._program.helpers
        }
        # The PTX front end does some float arithmetic in routines of its own, which all their callers share.
        arithmetic = {
            function
            for function in self._program.helpers
            if function.span == NOWHERE and not any(each.op in _ACCESSES for each in function.instructions())
        }
        for each in self._instructions:
            if each.op is Op.CALL and each.callee and each.callee not in arithmetic:
                passed = [(each.callee.parameters, each.operands)]
                returned = [(each.results, end.operands) for end in returns.get(each.callee, ())]
                for targets, values in (*passed, *returned):
                    for target, value in zip(targets, values, strict=False):
                        self._link(target, [value])
                        self._copied[target].append(value)
                continue
            for result in each.results:
                self._copied[result].append(each.operands[0] if each.op in _COPIES else None)
                if each.op.effect is not Effect.MEMORY or each.op is Op.CALL:
                    self._link(result, each.operands)

    def _link_variables(self) -> None:
        """A load from a shared or local variable may give anything that is stored there."""
        addresses: dict[Variable, list[Holder]] = defaultdict(list)
        for each in self._instructions:
            if each.variable and each.variable.space is not Space.GLOBAL:
                addresses[each.variable] += each.results
        pointed_at: dict[object, list[Variable]] = defaultdict(list)
        for variable, registers in addresses.items():
            for pointer in reachable(registers, self._users):
                pointed_at[pointer].append(variable)

        for each in self._instructions:
            for variable in pointed_at.get(each.operands[0], ()) if each.op in _ACCESSES else ():
                self._link(variable, each.operands[1:])
                for result in each.results:
                    self._link(result, [variable])

    def _classify(self) -> None:
        instructions = self._instructions
        acting = (each for each in instructions if each.op.effect is not Effect.PURE)
        behind = {
            Use.USED: self._behind(
                value for each in acting if each.op not in (Op.CALL, Op.RETURN) for value in each.operands
            ),
            Use.DECIDES: self._behind(each.operands[0] for each in instructions if each.op in _BRANCHES),
            Use.ADDRESSES: self._behind(each.operands[0] for each in instructions if each.op in _ACCESSES),
        }
        expected = (each.operands[1] for each in self._reads if each.op is Op.ATOMIC_CAS)
        validated = reachable(expected, self._copied)
        selections = [each for each in instructions if each.op is Op.SELECT]
        selecting = self._behind(each.operands[0] for each in selections) - behind[Use.DECIDES]
        for read in self._reads:
            found = (use for use, holders in behind.items() if not holders.isdisjoint(read.results))
            self.uses[read] = Use(sum(found)) | (Use.ONLY_READS if self._only_reads(read) else Use(0))
            if not validated.isdisjoint(read.results):
                self.uses[read] |= Use.VALIDATED
            if not selecting.isdisjoint(read.results) and self._picks_other_values(read, selections):
                self.uses[read] |= Use.DECIDES

        # A compiler peels the first round off a loop, so a poll may have a copy outside the loop.
        polled = {self._word(read) for read in self._polls()}
        for read in self._reads:
            if Use.DECIDES in self.uses[read] and self._word(read) in polled:
                self.uses[read] |= Use.POLLED

    def _picks_other_values(self, read: Instruction, selections: list[Instruction]) -> bool:
        """Whether the read decides a select between other values, which is a branch in another form.

        A select that may pick the value itself, as a maximum does, is no branch.
        """
        ahead = reachable(read.results, self._users)
        return any(each.operands[0] in ahead and ahead.isdisjoint(each.operands[1:]) for each in selections)

    def _only_reads(self, read: Instruction) -> bool:
        """Whether the access changes nothing, like `atomicAdd(word, 0)` or `atomicCAS(word, 0, 0)`."""
        operands = [self._origin(value) for value in read.operands[1:]]
        if read.op is Op.ATOMIC_UPDATE:
            is_zero = isinstance(operands[0], Constant) and operands[0].value == 0
            return is_zero and read.attribute in _KEEPS_WITH_ZERO
        return len(set(operands)) <= 1

    def _origin(self, value: Value) -> Value:
        """Follow the copies back from a value, for as long as each has only one source."""
        seen = set()
        while value not in seen:
            seen.add(value)
            copied = set(self._copied.get(value, ()))
            value = (copied.pop() if len(copied) == 1 else None) or value
        return value

    def _word(self, access: Instruction) -> tuple[Value, ...]:
        """Give a key for the access's address. Two accesses with equal keys are to the same word."""
        pointer = self._origin(access.operands[0])
        return tuple(map(self._origin, self._offsets.get(pointer, (pointer,))))

    def _polls(self) -> Iterator[Instruction]:
        """The reads that decide when to leave a loop which repeats them and makes no other strong write.

        A read whose address is carried from round to round is not repeated: it searches, or walks a list.
        A loop that retries a compare-and-swap is an update, and waits for nobody.
        """
        if not any(Use.DECIDES in use for use in self.uses.values()):
            return
        for body, inside in self._loops():
            reads = [each for each in inside if Use.DECIDES in self.uses.get(each, Use(0))]
            if not reads:
                continue
            deciding, carried = self._behind_exits(body), self._carried(inside)
            polls = [
                read
                for read in reads
                if not deciding.isdisjoint(read.results)
                and self._behind(read.operands[:1]).isdisjoint(carried)
            ]
            if all(each in polls for each in inside if each.op in ATOMIC_WRITES):
                yield from (poll for poll in polls if Use.VALIDATED not in self.uses[poll])

    def _loops(self) -> Iterator[tuple[set[Block], list[Instruction]]]:
        """The blocks of each loop, and all the instructions that it may run."""
        for function in self._program.functions:
            for body in loops(function).values():
                yield (
                    body,
                    [each for block in body for each in with_callees(block.instructions, self._callees)],
                )

    def _behind_exits(self, body: set[Block]) -> set[Holder]:
        exits = (block.instructions[-1] for block in body if not body.issuperset(block.successors))
        return self._behind(value for exit in exits for value in exit.operands)

    def _carried(self, loop: list[Instruction]) -> set[Register]:
        """The registers that are assigned both in the loop and outside it."""
        assigned = Counter(result for each in set(loop) for result in each.results)
        return {each for each, times in assigned.items() if times < len(self._copied[each])}

    @functools.cached_property
    def _callees(self) -> dict[Function, list[Function]]:
        return callees(self._program)


def is_correction(instruction: Instruction) -> bool:
    """Whether this is the swap that flushes an atomic float sum, or the branch that leads to it."""
    steps = instruction.targets[0].instructions if instruction.op is Op.BRANCH else [instruction]
    return any(step.attribute is AccessKind.CORRECTION for step in steps)


def _is_ticket(read: Instruction) -> bool:
    return read.op is Op.ATOMIC_UPDATE and read.attribute is not AtomicOp.EXCHANGE


def _returns(block: Block) -> bool:
    return block.instructions[-1].op is Op.RETURN


@functools.lru_cache(maxsize=64)
def value_flow(program: Program) -> ValueFlow:
    return ValueFlow(program)
