"""Generate pipelines, in which asynchronous operations of every kind hand two slots from stage to stage.

Each has all the waits and fences that the ISA asks for, but for a few that are left out or weakened.
"""

from contextlib import contextmanager
from typing import NamedTuple

from gpusync.ir.attributes import AccessKind, AtomicOp, BarrierKind, Comparison, Completion, ProxyFence
from gpusync.ir.mbarriers import BALANCED, BYTES, EXPECTED, PENDING, PHASE
from gpusync.ir.ops import ALL_LANES, WARPGROUP, WARPGROUP_BARRIERS, Op
from gpusync.ir.program import TENSOR_MEMORY, Block, Constant, Variable
from gpusync.ir.types import Agent, Order, Pointer, Scope, Space, bool_, int64, uint32, uint64
from tests.engine.programs import ADDRESS, Script

CORE = (Agent.TENSOR_MMA, Agent.TENSOR_COPY, Agent.TENSOR_SHIFT)
TRACKED = (Agent.REMOTE, Agent.BULK_TRACKED)
MBARRIERS = 6
"""In each block. Each expects one arrival."""
MATCHED = 248
"""The word of global memory whose reads stand in the log for a `match.any`."""
READ, WRITE, REDUCE = Op.LOAD, Op.STORE, Op.ATOMIC_UPDATE
OPERATIONS = {
    "shared": [
        *[(Agent.NONE, READ), (Agent.NONE, WRITE), (Agent.BULK_TRACKED, WRITE)] * 2,
        (Agent.COPY, WRITE),
        (Agent.REMOTE, WRITE),
        (Agent.REMOTE, REDUCE),
        (Agent.BULK_GROUPED, READ),
        (Agent.WGMMA, READ),
        (Agent.TENSOR_MMA, READ),
    ],
    "global": [
        (Agent.NONE, READ),
        (Agent.NONE, WRITE),
        (Agent.NONE, REDUCE),
        (Agent.COPY, READ),
        (Agent.BULK_TRACKED, READ),
        (Agent.BULK_GROUPED, WRITE),
        (Agent.BULK_GROUPED, REDUCE),
    ],
    "tensor": [
        (Agent.TENSOR_LOAD, READ),
        (Agent.TENSOR_STORE, WRITE),
        (Agent.TENSOR_MMA, READ),
        *((agent, WRITE) for agent in CORE),
    ],
    "map": [(Agent.NONE, WRITE), (Agent.BULK_TRACKED, READ), (Agent.BULK_GROUPED, READ)],
}
"""What can be done to each kind of memory."""


class Actor(NamedTuple):
    """A thread, a warp or a warpgroup. Its first thread makes its accesses, and its last signals for it."""

    block: int
    first: int
    size: int = 1


class Pipeline(Script):
    """One cluster, whose slots are in its first block, and whose blocks end with a warp of two lanes."""

    def __init__(self, memory="shared", blocks=2, threads=34, is_set_up=True):
        super().__init__(blocks, threads, blocks)
        self.kind, self.threads = memory, threads
        self.slots = Variable(TENSOR_MEMORY if memory == "tensor" else "slots", Space.SHARED, 8, 8)
        self.slots.counts_as_set = True
        self._phases = {}
        if is_set_up:
            with self.only(*range(0, blocks * threads, threads)):
                for index in range(MBARRIERS):
                    self._set_mbarrier(index, 1)
            self.meet_cluster(Order.RELEASE)

    def _set_mbarrier(self, index, count):
        word = count << PENDING | count << EXPECTED | BALANCED if count else 0
        self.access(Op.STORE, 8 * index, 8, word, shared=True, attribute=AccessKind.MBARRIER)

    def initialise(self, actor, index=0, count=1):
        """A count of 0 invalidates the mbarrier."""
        with self.acting(actor):
            self._set_mbarrier(index, count)

    def meet_cluster(self, order):
        self.builder.emit(Op.CLUSTER_ARRIVE, order=order)
        self.builder.emit(Op.CLUSTER_WAIT)

    def finish(self):
        self.meet_cluster(Order.RELAXED)
        return self.subject()

    @contextmanager
    def acting(self, actor):
        offset = self.builder.binary(Op.SUB, self.me, actor.block * self.threads + actor.first)
        with self.builder.when(self.builder.compare(Comparison.LT, offset, actor.size)):
            yield

    def _in_block(self, variable, offset, block):
        builder, shared = self.builder, Pointer(Space.SHARED)
        ranks = Constant(uint32, block), builder.binary(Op.DIV, self.me, self.threads)
        there, here = (builder.convert(builder.value(Op.SHARED_WINDOW, shared, r), uint64) for r in ranks)
        distance = builder.binary(Op.ADD, builder.binary(Op.SUB, there, here), offset)
        return builder.offset(builder.address_of(variable), builder.convert(distance, int64))

    def touch(self, actor, op, slot=0, agent=Agent.NONE):
        builder, fields = self.builder, {"agent": agent}
        with self.acting(actor._replace(size=1)):
            if self.kind in ("global", "map"):
                pointer = self.pointer(128 * slot)
            else:
                pointer = self._in_block(self.slots, 4 * slot, 0)
            if op is READ:
                attribute = AccessKind.TENSOR_MAP if self.kind == "map" else None
                self.use(builder.value(op, uint32, pointer, attribute=attribute, **fields))
                return
            self._stores += 1
            if op is REDUCE:
                fields |= {"attribute": AtomicOp.ADD, "scope": Scope.DEVICE}
            builder.emit(op, pointer, Constant(uint32, self._stores << 8), **fields)

    def do(self, actor, op, *operands, **fields):
        with self.acting(actor):
            self.builder.emit(op, *operands, **fields)

    def fence(self, actor, kind=ProxyFence.ASYNC, slot=0, space=Space.GENERIC, scope=Scope.SYSTEM):
        address = [Constant(Pointer(Space.GENERIC), ADDRESS + 128 * slot)] * (kind is ProxyFence.MAP_ACQUIRE)
        self.do(actor, Op.PROXY_FENCE, *address, attribute=kind, space=space, scope=scope)

    def gather(self, actor, kind=BarrierKind.MEET):
        """The actor's threads wait for each other, and order no memory."""
        with self.acting(actor):
            if actor.size == WARPGROUP:
                self.named_barrier(WARPGROUP_BARRIERS, WARPGROUP, kind, aligned=True)
            elif actor.size > 1:
                self.builder.value(Op.BALLOT, uint64, Constant(uint64, ALL_LANES), Constant(bool_, True))

    def match(self, actor, op=Op.MATCH_ANY):
        with self.acting(actor):
            self.builder.value(op, uint64, Constant(uint64, ALL_LANES), Constant(uint32, 0))
            if op is Op.MATCH_ANY:
                self.access(Op.LOAD, MATCHED)

    def commit(self, actor, agent):
        self.gather(actor)
        self.do(actor, Op.ASYNC_COMMIT, agent=agent)

    def wait(self, actor, agent, newest=0, completion=None):
        self.do(actor, Op.ASYNC_WAIT, Constant(uint32, newest), agent=agent, attribute=completion)

    def begin(self, actor, agent, mbarrier=None):
        with self.acting(actor):
            operands = [self._mbarrier(mbarrier)] if mbarrier else []
            self.builder.emit(Op.ASYNC_BEGIN, *operands, agent=agent)

    def _mbarrier(self, mbarrier):
        block, index = mbarrier
        return self._in_block(self.tile, 8 * index, block)

    def issue(self, actor, op, agent, mbarrier):
        """An access to the first word by any agent. A tracked copy signals that mbarrier of its block."""
        if agent is Agent.TENSOR_MMA:
            self.begin(actor, agent)
        if agent is Agent.BULK_TRACKED:
            self.copy(actor, op, (actor.block, mbarrier))
        else:
            self.touch(actor, op, 0, agent)

    def copy(self, actor, op, mbarrier):
        """A bulk copy of the first slot, which completes the mbarrier's phase."""
        self.update(actor, mbarrier, size=4)
        self.begin(actor, Agent.BULK_TRACKED, mbarrier)
        self.touch(actor, op, 0, Agent.BULK_TRACKED)
        self.update(actor, mbarrier, 0, -4, agent=Agent.BULK_TRACKED)

    def peek(self, actor, mbarrier):
        """Read an mbarrier's memory as ordinary data."""
        with self.acting(actor):
            self.use(self.builder.value(READ, uint32, self._mbarrier(mbarrier)))

    def update(self, actor, mbarrier, arrivals=1, size=0, order=Order.RELEASE, scope=Scope.CLUSTER, **fields):
        change = Constant(uint64, uint64.wrap((size << BYTES) - (arrivals << PENDING)))
        with self.acting(Actor(actor.block, actor.first + actor.size - 1)):
            fields |= {"attribute": AtomicOp.MBARRIER, "order": order, "scope": scope}
            self.builder.emit(Op.ATOMIC_UPDATE, self._mbarrier(mbarrier), change, **fields)

    def take(self, actor, mbarrier, order=Order.ACQUIRE, scope=Scope.CLUSTER, parity=None):
        """Wait for the mbarrier's next phase, unless a parity is given."""
        builder, parity = (
            self.builder,
            Constant(uint64, self._phases.get(mbarrier, 0) if parity is None else parity),
        )
        self._phases[mbarrier] = parity.value ^ 1
        with self.acting(actor):
            again, after, pointer = Block(), Block(), self._mbarrier(mbarrier)
            builder.jump(again)
            builder.start(again)
            fields = {"attribute": AccessKind.MBARRIER, "order": order, "scope": scope}
            word = builder.value(Op.ATOMIC_LOAD, uint64, pointer, parity, **fields)
            builder.branch(
                builder.compare(Comparison.NE, builder.binary(Op.SHR, word, PHASE), parity), after, again
            )
            builder.start(after)


class _Writer:
    def __init__(self, draw, carelessness):
        self.draw, self.carelessness, self.is_sound = draw, carelessness, True
        memory = draw.choice(["shared", "shared", "shared", "global", "tensor", "tensor", "map"])
        has_wgmma = memory == "shared" and draw.random() < 0.4
        self.blocks, threads = draw.choice([1, 2, 2]), 130 if has_wgmma else 34
        self.pipeline = Pipeline(memory, self.blocks, threads)
        self.operations = [each for each in OPERATIONS[memory] if each[0] is not Agent.WGMMA]
        self.operations += [(Agent.WGMMA, READ)] * 4 * has_wgmma

    def slips(self):
        slips = self.draw.random() < self.carelessness
        self.is_sound &= not slips
        return slips

    def stage(self, last):
        """Choose an operation, and who makes it. That is often the thread that made the last."""
        agent, op = self.draw.choice(self.operations)
        block, last_warp = self.draw.randrange(self.blocks), self.pipeline.threads - 2
        if agent is Agent.WGMMA:
            return Actor(block, 0, WARPGROUP), agent, op
        if agent in (Agent.TENSOR_LOAD, Agent.TENSOR_STORE):
            return Actor(block, last_warp, 2), agent, op
        if last and self.draw.random() < 0.3:
            return last._replace(size=1), agent, op
        return Actor(block, self.draw.choice([0, 1, last_warp])), agent, op

    def scope(self, one, other):
        is_near = one.block == other.block and self.draw.random() < 0.7
        return Scope.BLOCK if is_near or self.slips() else Scope.CLUSTER

    def operate(self, actor, agent, op, following, mbarrier):
        """Make the operation on each slot, and complete it. Say whether the actor has still to arrive."""
        pipeline, draw = self.pipeline, self.draw
        if agent in TRACKED:
            counted = 1 if self.slips() else 2
            pipeline.update(actor, mbarrier, 0, 4 * counted, Order.RELAXED)
        for slot in range(2):
            if agent is Agent.WGMMA:
                if draw.random() < 0.4:
                    pipeline.touch(actor._replace(first=draw.randrange(WARPGROUP)), READ, slot)
                    self.is_sound = False
                pipeline.gather(actor, BarrierKind.WGMMA_FENCE)
            if agent in TRACKED:
                own = mbarrier if slot < counted else (actor.block, MBARRIERS - 1)
                pipeline.begin(actor, agent, own)
            elif agent in CORE:
                pipeline.begin(actor, agent)
            pipeline.touch(actor, op, slot, agent)
            if agent in TRACKED:
                pipeline.update(actor, own, 0, -4, agent=agent)
            elif agent and agent not in CORE and not self.slips():
                pipeline.commit(actor, agent)
        is_signalled = agent is Agent.COPY and actor.block == following.block and draw.random() < 0.4
        if is_signalled or (agent in CORE and not self.slips()):
            scope = Scope.BLOCK if is_signalled else Scope.CLUSTER
            pipeline.update(actor, mbarrier, scope=scope, agent=Agent.COPY if is_signalled else CORE[0])
            self.is_sound &= not is_signalled
            return False
        if agent and agent not in (*TRACKED, *CORE):
            only_reads = agent is Agent.BULK_GROUPED and (draw.random() < 0.5 if op is READ else self.slips())
            pipeline.wait(actor, agent, int(self.slips()), Completion.READS if only_reads else None)
        elif agent is Agent.BULK_TRACKED and pipeline.kind == "map" and draw.random() < 0.5:
            pipeline.commit(actor, Agent.BULK_GROUPED)
            pipeline.wait(actor, Agent.BULK_GROUPED, 0, Completion.READS)
        return True

    def proxy_fence(self, actor):
        right = Space.GLOBAL if self.pipeline.kind == "global" else Space.SHARED
        wrong = Space.SHARED if right is Space.GLOBAL else Space.GLOBAL
        self.pipeline.fence(actor, space=wrong if self.slips() else self.draw.choice([right, Space.GENERIC]))

    def hand_over(self, actor, agent, op, following, mbarrier):
        pipeline, draw, kind = self.pipeline, self.draw, self.pipeline.kind
        arrives = self.operate(actor, agent, op, following, mbarrier)
        fences_early = arrives and not agent and draw.random() < 0.6
        is_relaxed = kind == "tensor" and draw.random() < 0.4
        if kind == "tensor" and arrives and not self.slips():
            pipeline.fence(actor, ProxyFence.TENSOR_BEFORE)
        elif kind == "map" and not agent and not self.slips():
            pipeline.fence(actor, ProxyFence.MAP_RELEASE, scope=Scope.BLOCK if self.slips() else Scope.DEVICE)
        elif kind in ("shared", "global") and fences_early and not self.slips():
            self.proxy_fence(actor)
        if arrives:
            pipeline.gather(actor)
            order = Order.RELAXED if is_relaxed or self.slips() else Order.RELEASE
            pipeline.update(actor, mbarrier, order=order, scope=self.scope(actor, following))

        order = Order.RELAXED if is_relaxed or self.slips() else Order.ACQUIRE
        pipeline.take(following, mbarrier, order, self.scope(actor, following))
        if kind == "tensor" and not self.slips():
            pipeline.fence(following, ProxyFence.TENSOR_AFTER)
        elif kind == "map":
            for slot in range(2):
                pipeline.fence(
                    following, ProxyFence.MAP_ACQUIRE, slot ^ self.slips(), scope=self.scope(actor, following)
                )
        elif kind in ("shared", "global") and not fences_early and not self.slips():
            self.proxy_fence(following)


def pipeline(draw):
    """Give a subject, and whether nothing was left out of it."""
    writer = _Writer(draw, draw.choice([0, 0.04, 0.08, 0.15]))
    (actor, agent, op), last_warp = writer.stage(None), writer.pipeline.threads - 2
    for _ in range(draw.randint(3, 6)):
        following, *operation = writer.stage(actor)
        # A parity tells only the present phase from the last, so each actor has an mbarrier of its own.
        own = [(0, 1), (1, 1), (last_warp, 1), (last_warp, 2), (0, WARPGROUP)].index(following[1:])
        writer.hand_over(actor, agent, op, following, (following.block, own))
        actor, (agent, op) = following, operation
    return writer.pipeline.finish(), writer.is_sound


def shortcut(draw):
    """Two accesses with the bare hand-over that a convention allows, or with one that is a little off."""
    return draw.choice([_narrow_hand_over] * 3 + [_rewritten_map, _store_by_lanes])(draw).finish()


def _narrow_hand_over(draw):
    agent, op = draw.choice([(Agent.NONE, READ), (Agent.NONE, WRITE), (Agent.COPY, WRITE)])
    script, giver, taker = Pipeline(), Actor(0, 0), Actor(int(draw.random() < (0.3 if agent else 0.8)), 32)
    script.touch(giver, op, 0, agent)
    script.commit(giver, Agent.COPY)
    script.wait(giver, Agent.COPY, int(draw.random() < 0.2))
    if draw.random() < (0.3 if agent else 0.7):
        script.fence(giver)
    script.update(giver, (taker.block, 0), scope=Scope.BLOCK)
    script.take(taker, (taker.block, 0), scope=Scope.BLOCK)
    if draw.random() < 0.2:
        script.fence(taker)
    later = [(Agent.TENSOR_MMA, READ), (Agent.BULK_TRACKED, WRITE)] * 2
    agent, op = draw.choice(
        [*later, (Agent.BULK_TRACKED, REDUCE), (Agent.BULK_GROUPED, READ), (Agent.NONE, WRITE)]
    )
    script.issue(taker, op, agent, 1)
    return script


def _rewritten_map(draw):
    script, actor = Pipeline("map", 1), Actor(0, 0)
    steps = [
        lambda: script.copy(actor, READ, (0, 1)),
        lambda: script.commit(actor, Agent.BULK_GROUPED),
        lambda: script.wait(actor, Agent.BULK_GROUPED, int(draw.random() < 0.2), Completion.READS),
    ]
    for step in steps if draw.random() < 0.7 else draw.sample(steps, 3):
        step()
    script.touch(actor, WRITE)
    return script


def _store_by_lanes(draw):
    script = Pipeline("global", 1)
    with script.only(*draw.choice([(0, 1), (32, 33), (1, 32)])):
        value = Constant(uint32, 7) if draw.random() < 0.7 else script.me
        script.builder.emit(WRITE, script.pointer(0), value, agent=Agent.BULK_GROUPED)
    return script


def relay(draw):
    """An operation signals another block, whose narrow wait is followed by up to two more hand-overs."""
    memory = draw.choice(["shared", "shared", "global"])
    script, actor = Pipeline(memory), Actor(1, 0)

    def signal(giver, mbarrier, agent=Agent.REMOTE, op=None):
        script.update(giver, mbarrier, size=4, order=Order.RELAXED)
        script.begin(giver, agent, mbarrier)
        if op:
            script.touch(giver, op, 0, agent)
        script.update(giver, mbarrier, 0, -4, agent=agent)

    agent, op = draw.choice(
        [each for each in OPERATIONS[memory] if each[0] in (*TRACKED, Agent.BULK_GROUPED)]
    )
    if agent in TRACKED:
        signal(actor, (0, 0), agent, op)
    else:
        script.touch(actor, op, 0, agent)
        script.commit(actor, agent)
        script.wait(actor, agent)
        signal(actor, (0, 0))
    script.take(actor := Actor(0, 0), (0, 0), scope=Scope.BLOCK)
    for hop in range(1, draw.randint(1, 3)):
        if draw.random() < 0.4:
            script.fence(actor)
        taker, scope = Actor(draw.randrange(2), 31 + hop), draw.choice([Scope.BLOCK] * 2 + [Scope.CLUSTER])
        if draw.random() < 0.3:
            signal(actor, (taker.block, hop))
        else:
            script.update(actor, (taker.block, hop), scope=scope)
        script.take(actor := taker, (taker.block, hop), scope=scope)
    if draw.random() < 0.4:
        script.fence(actor)
    agent, op = draw.choice(
        [each for each in OPERATIONS[memory] if each[0] not in (Agent.WGMMA, Agent.REMOTE)]
    )
    script.issue(actor, op, agent, 3)
    return script.finish()
