"""Generate small programs with every order, scope, size and barrier.

Uniform ones race almost always. Chains of hand-offs are nearly correct, which is where false alarms hide.
"""

import struct
from contextlib import contextmanager, nullcontext

import numpy as np

from gpusync.checker.engine.state.codes import SiteKind
from gpusync.checker.run import Subject
from gpusync.checker.run.world.memory import Allocation, Label
from gpusync.checker.run.world.rules import rules_for
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.ir.attributes import AtomicOp, Axis, BarrierKind, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.ops import ALL_LANES, VALID_ORDERS, Op
from gpusync.ir.program import Block, Constant, Function, Program, Register, Variable
from gpusync.ir.types import UNSIGNED, Order, Pointer, Scope, Space, bool_, uint32, uint64
from gpusync.runtime.device import Geometry

ADDRESS = 1 << 40
BYTES = 256
DATA, FLAGS = 0, 32
THREADS = 34
"""Two warps, of which the second has two lanes."""
ACTORS = (0, 1, 2, 32, 33)
LOADS = (Op.LOAD, Op.ATOMIC_LOAD)
ACCESSES = (*LOADS, Op.STORE, Op.ATOMIC_STORE, Op.ATOMIC_UPDATE, Op.ATOMIC_CAS)
STRONGEST = {Op.ATOMIC_LOAD: Order.ACQUIRE, Op.ATOMIC_STORE: Order.RELEASE}


class Script:
    """Writes a kernel of one pointer, in which each thread of the launch is known by one number."""

    def __init__(self, blocks=4, threads=THREADS, cluster=1):
        self.geometry = Geometry((blocks, 1, 1), (threads, 1, 1), cluster=(cluster, 1, 1))
        self.memory = Register(Pointer(Space.GLOBAL))
        self.builder = builder = Builder(Function("generated", [self.memory]))
        self.tile = Variable("tile", Space.SHARED, BYTES, 16, counts_as_set=True)
        self.thread = builder.value(Op.THREAD_ID, uint32, attribute=Axis.X)
        first = builder.binary(Op.MUL, builder.value(Op.BLOCK_ID, uint32, attribute=Axis.X), threads)
        self.me = builder.binary(Op.ADD, first, self.thread)
        self.barrier_names = iter(range(3, 16))
        self.actors = []
        self._stores = 0

    @contextmanager
    def only(self, *numbers):
        builder, chosen = self.builder, Constant(bool_, False)
        for number in numbers:
            chosen = builder.binary(Op.OR, builder.compare(Comparison.EQ, self.me, number), chosen)
        with builder.when(chosen):
            yield

    def pointer(self, offset, shared=False):
        return self.builder.offset(self.builder.address_of(self.tile) if shared else self.memory, offset)

    def access(
        self, op, offset, size=4, value=None, *, shared=False, attribute=None, used=True, expected=0, **fields
    ):
        """Unless a value is given, no two threads store the same."""
        builder, type_ = self.builder, UNSIGNED[8 * size]
        operands = [self.pointer(offset, shared)]
        if op is Op.ATOMIC_UPDATE:
            attribute = attribute or AtomicOp.ADD
        if op is Op.ATOMIC_CAS:
            operands.append(Constant(type_, expected))
        if op not in LOADS:
            self._stores += 1
            own = builder.convert(builder.binary(Op.ADD, self.me, self._stores), type_)
            operands.append(own if value is None else Constant(type_, value))
        if op in (Op.STORE, Op.ATOMIC_STORE) or not used:
            return builder.emit(op, *operands, attribute=attribute, **fields)
        result = builder.value(op, type_, *operands, attribute=attribute, **fields)
        if op is Op.LOAD:
            self.use(result)
        return result

    def use(self, value):
        """A plain load is at fault only if its value is used, as by this branch."""
        with self.builder.when(self.builder.compare(Comparison.EQ, value, 1)):
            pass

    def until(self, least, *access, **fields):
        """Repeat an access until it reads at least so much."""
        body, after = Block(), Block()
        self.builder.jump(body)
        self.builder.start(body)
        self.builder.branch(
            self.builder.compare(Comparison.GE, self.access(*access, **fields), least), after, body
        )
        self.builder.start(after)

    def named_barrier(self, name, threads, kind=BarrierKind.SYNC, vote=False, aligned=False):
        operands = [
            value if isinstance(value, Register) else Constant(uint32, value) for value in (name, threads)
        ]
        operands += [vote if isinstance(vote, Register) else Constant(bool_, vote), Constant(bool_, aligned)]
        results = (Register(uint32),) if kind is BarrierKind.SYNC else ()
        self.builder.emit(Op.NAMED_BARRIER, *operands, attribute=kind, results=results)
        return results[0] if results else None

    def subject(self, target="sm_90"):
        self.builder.emit(Op.RETURN)
        memory = Allocation(ADDRESS, np.zeros(BYTES, np.uint8), (Label("memory", 0, 4, (BYTES // 4,)),))
        program = Program(self.builder.function)
        return Subject(
            (KernelTask(program, self.geometry, struct.pack("<Q", ADDRESS)),), (memory,), rules_for(target)
        )


WORDS = {
    "x": (0, 4),
    "x0": (0, 1),
    "x1": (1, 1),
    "xx": (0, 8),
    "f": (32, 4),
    "g": (36, 4),
    "y": (8, 4),
    "beyond": (BYTES, 4),
}
WORDS |= {f"flag{index}": (40 + 4 * index, 4) for index in range(5)}
VERBS = {
    "read": Op.LOAD,
    "write": Op.STORE,
    "load": Op.ATOMIC_LOAD,
    "store": Op.ATOMIC_STORE,
    "await": Op.ATOMIC_LOAD,
}
BARE_VERBS = {
    "fence": Op.FENCE,
    "barrier": Op.BARRIER,
    "sync": Op.SYNC_LANE,
    "wait": Op.GRID_WAIT,
    "signal": Op.LAUNCH_DEPENDENTS,
}
FIELDS = {
    member.name.lower(): (field, member)
    for field, kind in [("order", Order), ("scope", Scope), ("space", Space)]
    for member in kind
}


def written(text):
    """A launch whose steps are each `thread:operation [word] [order] [scope]`.

    A thread is its block and its number, as in `1.32`, and `*` is all of them. `f=2` gives the value to store
    or add or, for `await`, to wait for.
    """
    script = Script(blocks=3)
    for step in text.split(";"):
        who, what = step.strip().split(":")
        threads = [
            int(block) * THREADS + int(index)
            for block, _, index in (t.partition(".") for t in who.split(",") if t != "*")
        ]
        with script.only(*threads) if threads else nullcontext():
            _emit(script, *what.split())
    return script.subject()


def _emit(script, verb, *words):
    fields = dict(FIELDS[word] for word in words if word in FIELDS)
    if verb in BARE_VERBS:
        masks = [Constant(uint64, int(words[0]) if words else ALL_LANES)] if verb == "sync" else []
        script.builder.emit(BARE_VERBS[verb], *masks, **fields)
        return
    name, _, value = words[0].partition("=")
    if verb == "await":
        script.until(int(value or 1), Op.ATOMIC_LOAD, *WORDS[name], **fields)
    else:
        op = VERBS.get(verb, Op.ATOMIC_UPDATE)
        script.access(op, *WORDS[name], int(value or 1), used=verb != "red", **fields)


def _cast(script, draw, count):
    """Choose the threads that act; the others exit."""
    everyone = [block * THREADS + thread for block in range(draw.choice([1, 2, 4])) for thread in ACTORS]
    actors = draw.sample(everyone, count)
    start = Block()
    with script.only(*actors):
        script.builder.jump(start)
    script.builder.emit(Op.EXIT)
    script.builder.start(start)
    script.actors = actors
    return actors


def _any_access(script, draw, ops, sizes, words=2):
    op, size = draw.choice(ops), draw.choice(sizes)
    offset = DATA + draw.randrange(0, max(4 * words, size), size)
    used = op is not Op.ATOMIC_UPDATE or draw.random() < 0.7
    update = draw.choice([AtomicOp.ADD, AtomicOp.EXCHANGE])
    attribute = update if op is Op.ATOMIC_UPDATE else None
    script.access(
        op, offset, size, shared=draw.random() < 0.25, attribute=attribute, used=used, order=_strongest(op)
    )


def _strongest(op):
    return Order.RELAXED if op in (Op.LOAD, Op.STORE) else STRONGEST.get(op, Order.ACQ_REL)


def _fence(script, draw, spaces):
    script.builder.emit(Op.FENCE, order=Order.ACQ_REL, space=draw.choice(spaces))


def _live_threads(script):
    """The count of the block's warps that have an actor. A counted barrier would hang on any other."""
    builder, threads = script.builder, Constant(uint32, 0)
    block = builder.value(Op.BLOCK_ID, uint32, attribute=Axis.X)
    for owner, _ in sorted({(actor // THREADS, actor % THREADS // 32) for actor in script.actors}):
        is_here = builder.compare(Comparison.EQ, block, owner)
        threads = builder.binary(Op.ADD, threads, builder.select(is_here, Constant(uint32, 32), 0))
    return threads


def _any_collective(script, draw):
    builder = script.builder
    kind = draw.choice(["block", "block", "warp", "lanes", "counted", "arrive", "cluster"])
    if kind == "block":
        builder.emit(Op.BARRIER)
    elif kind == "warp":
        builder.emit(Op.SYNC_LANE, Constant(uint64, ALL_LANES))
    elif kind == "lanes":
        with builder.when(builder.compare(Comparison.LT, builder.value(Op.LANE_ID, uint32), 2)):
            builder.emit(Op.SYNC_LANE, Constant(uint64, 0b11))
    elif kind == "counted":
        warp = builder.binary(Op.SHR, script.thread, 5)
        script.named_barrier(builder.binary(Op.ADD, warp, 1), 32)
    elif kind == "arrive":
        is_giver = builder.compare(draw.choice([Comparison.LT, Comparison.GE]), script.thread, 32)
        name, threads = next(script.barrier_names), _live_threads(script)
        with builder.when(is_giver):
            script.named_barrier(name, threads, BarrierKind.ARRIVE)
        with builder.when(builder.compare(Comparison.EQ, is_giver, 0)):
            script.named_barrier(name, threads)
    else:
        builder.emit(Op.CLUSTER_ARRIVE, order=draw.choice([Order.RELEASE, Order.RELAXED]))
        builder.emit(Op.CLUSTER_WAIT)


def _styles(draw):
    sizes = draw.choice([[4], [4], [8], [1, 2, 4, 8]])
    return sizes, draw.choice([[Space.GENERIC]] * 3 + [list(Space)[:3]])


def uniform(draw):
    script = Script(cluster=draw.choice([1, 2]))
    actors = _cast(script, draw, draw.randint(2, 4))
    sizes, spaces = _styles(draw)
    ops = draw.choice([ACCESSES, ACCESSES[1:2] * 3 + ACCESSES[3:]])
    for _ in range(draw.randint(5, 14)):
        if draw.random() < 0.15:
            _any_collective(script, draw)
            continue
        with script.only(*draw.sample(actors, draw.choice([1, 1, 2]))):
            if draw.random() < 0.25:
                _fence(script, draw, spaces)
            else:
                _any_access(script, draw, ops, sizes)
    return script.subject()


def chain(draw):
    """Each thread in turn touches the data, and hands on through a flag or at a barrier."""
    script = Script(cluster=draw.choice([1, 2]))
    actors = _cast(script, draw, draw.randint(2, 4))
    sizes, spaces = _styles(draw)
    one_flag, turn, value = draw.random() < 0.5, actors[0], 0

    def touch(chance):
        while draw.random() < chance:
            _any_access(script, draw, [Op.LOAD, Op.STORE, *ACCESSES], sizes, words=1)
            chance /= 2

    def maybe_fence():
        if draw.random() < 0.5:
            _fence(script, draw, spaces)

    for hop in range(draw.randint(1, 4)):
        following = draw.choice([actor for actor in actors if actor != turn])
        with script.only(turn):
            touch(1 if hop == 0 else 0.5)
        if following // THREADS == turn // THREADS and draw.random() < 0.5:
            with script.only(turn):
                maybe_fence()
            _any_collective(script, draw)
            # That collective may not have held them both, so what follows cannot count on the flag's value.
            turn, one_flag = following, False
            continue

        flag, value = (FLAGS, value + 1) if one_flag else (FLAGS + 4 * hop, 1)
        with script.only(turn):
            maybe_fence()
            touch(0.1)
            if draw.random() < 0.2:
                script.access(Op.ATOMIC_STORE, flag, value=value - 1, order=Order.RELEASE)
            op = draw.choice([Op.ATOMIC_STORE, Op.ATOMIC_UPDATE])
            used = draw.random() < 0.5
            attribute = AtomicOp.MAX if op is Op.ATOMIC_UPDATE else None
            script.access(op, flag, value=value, attribute=attribute, used=used, order=_strongest(op))
        with script.only(following):
            op = draw.choice([Op.ATOMIC_LOAD, Op.ATOMIC_LOAD, Op.ATOMIC_UPDATE, Op.ATOMIC_CAS])
            script.until(value, op, flag, value=0, expected=99, order=_strongest(op))
            if draw.random() < 0.3:
                op = draw.choice([Op.ATOMIC_LOAD, Op.LOAD, Op.STORE])
                script.access(op, flag, value=value, order=_strongest(op))
            maybe_fence()
        turn = following
    with script.only(turn):
        touch(1)
    return script.subject()


def crowd(draw):
    """Whole warps repeat accesses between barriers, so that lists and modification orders fill up."""
    script = Script(blocks=2, threads=40)
    builder, (sizes, _) = script.builder, _styles(draw)
    for phase in range(1, 4):
        ops = draw.choice([[Op.LOAD], LOADS, ACCESSES[1:2] + ACCESSES[3:], [Op.ATOMIC_STORE]])
        with builder.when(
            builder.compare(draw.choice([Comparison.LT, Comparison.GE]), script.me, draw.randrange(80))
        ):
            for _ in range(draw.randint(1, 3)):
                _any_access(script, draw, ops, sizes[-1:], words=1)
        # A barrier for the grid, which one thread may leave early.
        straggler = draw.randrange(80) if draw.random() < 0.3 else 80
        builder.emit(Op.BARRIER)
        with script.only(straggler):
            _any_access(script, draw, ACCESSES, sizes, words=1)
        with script.only(0, 40):
            script.access(Op.ATOMIC_UPDATE, FLAGS, value=1, order=Order.RELEASE)
            script.until(2 * phase, Op.ATOMIC_LOAD, FLAGS, order=Order.ACQUIRE)
        builder.emit(Op.BARRIER)
        with script.only(draw.randrange(80) if phase == 3 else 80):
            _any_access(script, draw, [Op.LOAD, Op.STORE], sizes, words=1)
    return script.subject()


def varied(subject, draw):
    """With other orders and scopes: a few of them, or all."""
    chance = draw.choice([0.1, 0.3, 1])
    scopes = draw.choice([[Scope.DEVICE], [Scope.BLOCK, Scope.SYSTEM], list(Scope)])
    changes = {}
    for site in subject.sites:
        if (site.is_strong or site.kind is SiteKind.FENCE) and draw.random() < chance:
            orders = [Order.RELAXED, *VALID_ORDERS[site.instruction.op]]
            if site.kind is SiteKind.FENCE:
                orders += [Order.SEQ_CST] * 3 if site.space is Space.GENERIC else []
            order, scope = draw.choice(orders), draw.choice(scopes)
            scope = Scope.SYSTEM if site.is_scripted else scope
            # As in OpenCL, the seq_cst fences that name a space are a block's.
            is_limited = site.kind is SiteKind.FENCE and site.space is not Space.GENERIC
            changes[site.index] = order, Scope.BLOCK if is_limited and order is Order.SEQ_CST else scope
    return subject.overridden(changes)
