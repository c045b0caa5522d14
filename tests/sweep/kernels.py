"""Generate kernels for the sweep: some with tangled control flow, and some whose threads share memory."""

import random
import struct
from contextlib import nullcontext

import numpy as np

from gpusync.checker.run import Subject
from gpusync.checker.run.world.memory import Allocation, Label
from gpusync.checker.run.world.rules import rules_for
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.ir.attributes import AccessKind, AtomicOp, Axis, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.program import Block, Constant, Function, Program, Register, Variable
from gpusync.ir.types import UNSIGNED, Order, Pointer, Scope, Space, int32, int64, uint32, uint64
from gpusync.runtime.device import Geometry

ADDRESS, BYTES = 1 << 40, 1 << 14
MEMORY = Constant(Pointer(Space.GLOBAL), ADDRESS)


def subject_of(functions, blocks, threads, target):
    contents = np.random.default_rng(0).integers(0, 256, BYTES, np.uint8)
    # The memory is in two pieces, so that one instruction's addresses can lie in both.
    pieces = tuple(
        Allocation(ADDRESS + start, contents[start:end], (Label("memory", -start, 4, (BYTES // 4,)),))
        for start, end in ((0, 256), (256, BYTES))
    )
    geometry = Geometry((blocks, 1, 1), (threads, 1, 1))
    task = KernelTask(Program(functions[0], functions[1:]), geometry, struct.pack("<I", 3))
    return Subject((task,), pieces, rules_for(target))


class _Tangle:
    """Writes one function. `known` has the registers that are assigned on every path to the present place."""

    def __init__(self, draw, function, callees, is_lockstep):
        self.draw, self.callees, self.is_lockstep = draw, callees, is_lockstep
        self.builder = builder = Builder(function)
        self.variables = [Register(uint32) for _ in range(3)]
        self.local = builder.address_of(Variable("local", Space.LOCAL, 4, 4))
        given = (builder.value(op, uint32, attribute=Axis.X) for op in (Op.THREAD_ID, Op.BLOCK_ID))
        self.known = [*given, *function.parameters]
        builder.store(self.local, self.known[0])
        self.loops = []

    def value(self):
        if self.draw.random() < 0.1:
            return Constant(uint32, self.draw.randrange(9))
        return self.draw.choice([*self.variables, *self.known[:3], *self.known[-4:]])

    def condition(self):
        low_bits = self.builder.binary(Op.AND, self.value(), self.draw.choice([1, 3, 6, 96]))
        return self.builder.compare(self.draw.choice([Comparison.EQ, Comparison.NE]), low_bits, 0)

    def statements(self, depth):
        simple = [self.compute] * 4 + [
            self.copy,
            self.assign,
            self.assign,
            self.call,
            self.spill,
            self.ballot,
        ]
        nested = [self.choose, self.choose, self.repeat, self.repeat, self.leave, self.switch] * (depth < 3)
        for _ in range(self.draw.randint(2, 6)):
            self.draw.choice(simple + nested)(depth + 1)

    def compute(self, _):
        op = self.draw.choice([Op.ADD, Op.ADD, Op.XOR, Op.MUL, Op.REM])
        left, right = self.value(), self.value()
        if op is not Op.REM:
            self.known.append(self.builder.binary(op, left, right))
            return
        # The threads whose divisor is zero are inactive at the division.
        with self.builder.when(self.builder.compare(Comparison.NE, right, 0)):
            self.builder.move(self.variables[0], self.builder.binary(op, left, right))

    def copy(self, _):
        self.known.append(self.builder.bitcast(self.builder.bitcast(self.value(), int32), uint32))

    def assign(self, _):
        self.builder.move(self.draw.choice(self.variables), self.value())

    def spill(self, _):
        self.known.append(self.builder.load(uint32, self.local))
        self.builder.store(self.local, self.value())

    def call(self, _):
        if self.callees:
            callee = self.draw.choice(self.callees)
            self.known += self.builder.values(Op.CALL, callee.results, self.value(), callee=callee)

    def ballot(self, _):
        if self.is_lockstep:
            lanes = self.builder.value(Op.ACTIVE_LANES, uint64)
            votes = self.builder.value(Op.BALLOT, uint64, lanes, self.condition())
            self.known.append(self.builder.convert(self.builder.binary(Op.SHR, votes, 17), uint32))

    def arms(self, arms, depth):
        after, known = Block(), list(self.known)
        for arm in arms:
            self.builder.start(arm)
            self.statements(depth)
            self.builder.jump(after)
            self.known = list(known)
        self.builder.start(after)

    def choose(self, depth):
        arms = Block(), Block()
        self.builder.branch(self.condition(), *arms)
        self.arms(arms, depth)

    def switch(self, depth):
        arms, cases = (Block(), Block(), Block()), (Constant(uint32, 1), Constant(uint32, 2))
        self.builder.emit(Op.SWITCH, self.builder.binary(Op.AND, self.value(), 3), *cases, targets=arms)
        self.arms(arms, depth)

    def repeat(self, depth):
        """Threads leave in different rounds, and go on to use what they computed in their last."""
        builder, left, head, body, after = self.builder, Register(uint32), Block(), Block(), Block()
        builder.move(left, builder.binary(Op.AND, self.value(), 3))
        builder.jump(head)
        builder.start(head)
        self.known.append(builder.binary(Op.ADD, self.value(), left))
        self.copy(depth)
        known = list(self.known)
        builder.branch(builder.compare(Comparison.EQ, left, 0), after, body)
        builder.start(body)
        builder.move(left, builder.binary(Op.SUB, left, 1))
        self.loops.append((head, after))
        self.statements(depth)
        self.loops.pop()
        builder.jump(head)
        builder.start(after)
        self.known = known

    def leave(self, _):
        with self.builder.when(self.condition()):
            if self.loops and self.draw.random() < 0.8:
                self.builder.jump(self.draw.choice(self.draw.choice(self.loops)))
            elif self.builder.function.results and self.draw.random() < 0.7:
                self.builder.emit(Op.RETURN, self.value(), self.value())
            elif self.draw.random() < 0.3:
                self.builder.emit(Op.EXIT)

    def digest(self):
        total = self.known[0]
        for value in (*self.variables, *self.known):
            total = self.builder.binary(Op.ADD, self.builder.binary(Op.MUL, total, 31), value)
        return total


def tangled(seed):
    """A clean kernel of branches, loops, calls and exits, in which each thread writes a word of its own."""
    draw, helpers = random.Random(seed), []
    target, threads = draw.choice(["sm_90", "gfx942"]), draw.choice([1, 33, 64, 100, 192])
    for number in range(2):
        helper = _Tangle(
            draw, Function(f"f{number}", [Register(uint32)], (uint32,) * 2), [*helpers], target != "sm_90"
        )
        helper.statements(2)
        helper.builder.emit(Op.RETURN, helper.digest(), helper.value())
        helpers.append(helper.builder.function)
    kernel = _Tangle(draw, Function("tangled", [Register(uint32)]), helpers, target != "sm_90")
    for _ in range(2):
        kernel.statements(0)
    builder, (thread, block) = kernel.builder, kernel.known[:2]
    me = builder.convert(builder.binary(Op.ADD, builder.binary(Op.MUL, block, threads), thread), int64)
    builder.store(builder.offset(MEMORY, builder.binary(Op.MUL, me, 4)), kernel.digest())
    builder.emit(Op.RETURN)
    return subject_of([builder.function, *helpers], 3, threads, target)


class _Sharing:
    """Each thread owns 16 bytes of shared and of global memory, and at times goes to another's."""

    def __init__(self, draw):
        self.draw, self.builder = draw, Builder(Function("sharing"))
        self.target, self.blocks, self.threads = draw.choice(["sm_90", "gfx942"]), 3, 128
        self.thread, self.block = (
            self.builder.value(op, uint32, attribute=Axis.X) for op in (Op.THREAD_ID, Op.BLOCK_ID)
        )
        self.me = self.builder.binary(
            Op.ADD, self.builder.binary(Op.MUL, self.block, self.threads), self.thread
        )
        self.tile = Variable("tile", Space.SHARED, 16 * self.threads, 16)
        self.total, self.stores = Register(uint32), 0
        self.is_shared = draw.random() < 0.6
        self.is_exact = True
        """Whether the sweep should give up only if the engine finds something."""

    def pointer(self, owner, offset):
        builder = self.builder
        if self.is_shared:
            base, owner = builder.address_of(self.tile), builder.binary(Op.AND, owner, self.threads - 1)
        else:
            base = MEMORY
        distance = builder.binary(Op.ADD, builder.binary(Op.MUL, owner, 16), offset)
        pointer = builder.offset(base, builder.convert(distance, int64))
        return builder.convert(pointer, Pointer(Space.GENERIC)) if self.draw.random() < 0.2 else pointer

    def access(self):
        draw, builder = self.draw, self.builder
        size, count = draw.choice([(1, 1), (2, 1), (4, 1), (4, 1), (4, 1), (8, 1), (4, 2), (4, 4)])
        op = draw.choice([Op.LOAD, Op.LOAD, Op.STORE, Op.STORE, Op.ATOMIC_UPDATE])
        size, count = (4, 1) if op is Op.ATOMIC_UPDATE else (size, count)
        owner = builder.binary(Op.XOR, self.me, draw.choice([0, 0, 0, 1, 1, 64, 64, 128]))
        if op is not Op.STORE and draw.random() < 0.3:
            owner = builder.binary(Op.AND, owner, draw.choice([~1, ~127, 127]))
        pointer, type_ = self.pointer(owner, draw.randrange(0, 16, size * count)), UNSIGNED[8 * size]
        self.stores += 1
        value = builder.convert(
            builder.binary(Op.ADD, builder.binary(Op.MUL, self.me, 3), self.stores), type_
        )
        if op is Op.STORE:
            builder.emit(op, pointer, *[value] * count)
        elif op is Op.ATOMIC_UPDATE:
            update, scope = draw.choice(
                [(AtomicOp.ADD, Scope.DEVICE)] * 6
                + [(AtomicOp.MAX, Scope.DEVICE), (AtomicOp.ADD, Scope.BLOCK)]
            )
            builder.emit(op, pointer, value, attribute=update, scope=scope)
            self.is_exact &= self.is_shared and update is AtomicOp.ADD
        else:
            kind = AccessKind.NONCOHERENT if not self.is_shared and draw.random() < 0.1 else None
            self.is_exact &= not kind
            for loaded in builder.values(op, [type_] * count, pointer, attribute=kind):
                builder.move(self.total, builder.binary(Op.ADD, self.total, builder.convert(loaded, uint32)))

    def sync(self):
        draw, builder, is_amd = self.draw, self.builder, self.target != "sm_90"
        space = draw.choice([Space.GENERIC] * 4 + [Space.SHARED, Space.GLOBAL]) if is_amd else Space.GENERIC
        if draw.random() < 0.6:
            builder.emit(Op.BARRIER, space=space)
        elif is_amd:
            builder.emit(Op.SYNC_WAVE, order=draw.choice([Order.ACQ_REL] * 3 + [Order.RELAXED]), space=space)
        else:
            builder.emit(Op.SYNC_LANE, Constant(uint64, ALL_LANES))

    def statement(self):
        draw, builder = self.draw, self.builder
        is_sync = draw.random() < 0.5
        is_guarded = draw.random() < (0.06 if is_sync else 0.4)
        self.is_exact &= not (is_sync and is_guarded)
        low_bits = builder.binary(Op.AND, self.me, draw.choice([1, 64, 127, 128]))
        condition = builder.compare(draw.choice([Comparison.EQ, Comparison.NE]), low_bits, 0)
        with builder.when(condition) if is_guarded else nullcontext():
            if is_sync:
                self.sync()
            elif is_guarded and draw.random() < 0.1:
                builder.emit(Op.RETURN)
                self.is_exact = False
            else:
                self.access()


def sharing(seed):
    """A kernel that is about as likely to race as not, and whether the sweep must prove it if it is clean."""
    draw = random.Random(seed)
    kernel, rounds, head, after = _Sharing(draw), Register(uint32), Block(), Block()
    builder = kernel.builder
    if kernel.is_shared:
        builder.emit(Op.STORE, kernel.pointer(kernel.me, 0), *[kernel.me] * (2 if draw.random() < 0.1 else 4))
        builder.emit(Op.BARRIER)
    builder.jump(head)
    builder.start(head)
    for _ in range(draw.randint(2, 8)):
        kernel.statement()
    builder.move(rounds, builder.binary(Op.ADD, rounds, 1))
    builder.branch(builder.compare(Comparison.LT, rounds, draw.choice([1, 1, 2])), head, after)
    builder.start(after)
    own = builder.convert(builder.binary(Op.MUL, kernel.me, 4), int64)
    builder.store(builder.offset(MEMORY, own), kernel.total, BYTES // 2)
    builder.emit(Op.RETURN)
    return subject_of([builder.function], kernel.blocks, kernel.threads, kernel.target), kernel.is_exact
