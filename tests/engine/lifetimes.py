"""Generate the lives of mbarriers and of blocks: how they are set up, used, ended and used again.

Each generator chooses freely among right and wrong ways, and leaves it to the twin to say which it took.
"""

from functools import partial

from gpusync.ir.attributes import AccessKind, Completion, ProxyFence
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.program import Constant
from gpusync.ir.types import Agent, Order, Scope, uint64
from tests.engine.pipelines import READ, WRITE, Actor, Pipeline

HOME, HELPER, PEER = Actor(0, 0), Actor(0, 32), Actor(1, 0)
WARP, NEIGHBOUR = Actor(0, 32, 2), Actor(0, 33)
OBJECT = 7
"""The index of an mbarrier that a `Pipeline` does not set up."""


def land(script, actor, mbarrier, size):
    script.begin(actor, Agent.BULK_TRACKED, mbarrier)
    script.update(actor, mbarrier, 0, -size, agent=Agent.BULK_TRACKED)


def ring(draw):
    """A sound ring of one stage, in which up to two steps are dropped, swapped, doubled or added."""
    script, producer = Pipeline(), draw.choice([HOME, PEER])
    consumers = draw.choice([[HELPER], [HELPER, HOME]]) if producer is PEER else [HELPER]
    full, empty, rounds = (0, 6), (producer.block, 7), draw.randint(1, 3)
    script.initialise(HOME, 6)
    script.initialise(producer, 7, len(consumers))
    script.meet_cluster(Order.RELEASE)
    update = partial(script.update, scope=draw.choice([Scope.BLOCK, Scope.CLUSTER]))

    steps, counts_late = [], draw.random() < 0.15
    for lap in range(rounds):
        sizes = draw.choices([4, 8], k=draw.randint(1, 3))
        counted = draw.choice([sizes[0], sum(sizes)])
        counts = [partial(update, producer, full, 0, sum(sizes) - counted)] * (counted < sum(sizes))
        counts.append(partial(update, producer, full, 1, counted))
        counts = counts[::-1] if counts_late else counts
        copies = [partial(land, script, producer, full, size) for size in sizes]
        steps += counts + copies if draw.random() < 0.5 else copies + counts
        for consumer in consumers:
            steps += [partial(script.take, consumer, full, parity=lap % 2), partial(update, consumer, empty)]
        steps.append(partial(script.take, producer, empty, parity=lap % 2))

    strays = [
        partial(script.touch, PEER, READ),
        partial(script.take, PEER, full, parity=1),
        partial(script.initialise, HOME, 6, draw.randrange(2)),
    ]
    slips = draw.choice([0, 1, 1, 1, 2])
    for _ in range(slips):
        at = draw.randrange(len(steps) - 1)
        one, following = steps[at : at + 2]
        changes = [[following], [following], [following, one], [following, one], [one, one, following]]
        steps[at : at + 2] = draw.choice([*changes, [one], [one, following, draw.choice(strays)]])
    for step in steps:
        step()
    return script.finish() if draw.random() < 0.4 else script.subject()


def opening(draw):
    """Block 0 sets up an mbarrier and a word. News of that reaches their user in up to three hops."""
    blocks = draw.choice([2, 2, 3])
    script = Pipeline(blocks=blocks, is_set_up=False)
    if draw.random() < 0.15:
        script.meet_cluster(Order.RELAXED)
    setup = [partial(script.initialise, HOME, OBJECT), partial(script.touch, HOME, WRITE)]
    is_invalidated = draw.random() < 0.15
    setup += [partial(script.initialise, HOME, OBJECT, 0)] * is_invalidated
    fence = partial(script.fence, HOME if draw.random() < 0.85 else HELPER, ProxyFence.MBARRIER_INIT)
    setup.insert(draw.choice([0, 1, 3, 3, 3, 3]), fence)
    for step in setup:
        step()

    user = HOME
    for hop in range(draw.choice([1, 1, 2, 3])):
        giver, user = (
            user,
            Actor(draw.choice([0, user.block, draw.randrange(blocks), 1]), draw.choice([0, 1, 32])),
        )
        way = draw.choice([*["cluster", "flag"] * 3, "counter", "block", "split", "mbarrier"])
        if way == "cluster":
            script.meet_cluster(draw.choice([Order.RELAXED, Order.RELAXED, Order.RELEASE]))
        elif way == "flag":
            _raise_flag(script, draw, giver, user, 4 * hop)
        elif way == "counter":
            _count(script, giver, user, 4 * hop)
        elif way == "mbarrier":
            _arrive_before_wait(script, giver, user, hop)
        elif way == "block":
            _raise_flag(script, draw, giver, user._replace(first=2), 4 * hop)
            script.builder.emit(Op.BARRIER)
        else:
            script.builder.emit(Op.CLUSTER_ARRIVE, order=Order.RELEASE)
            script.touch(user, READ, 1)
            script.builder.emit(Op.CLUSTER_WAIT)

    uses = draw.sample(["arrive", "copy", "read", "other"], draw.randint(1, 3))
    for use in uses:
        if is_invalidated:
            script.peek(user, (0, OBJECT))
        elif use == "arrive":
            script.update(user, (0, OBJECT), 0)
        elif use == "copy":
            script.update(user, (0, OBJECT), size=4)
            land(script, user, (0, OBJECT), 4)
        else:
            script.touch(user, READ, int(use == "other"))
    script.meet_cluster(Order.RELEASE)
    if "copy" in uses and not is_invalidated:
        script.take(HOME, (0, OBJECT))
    return script.finish()


def _raise_flag(script, draw, giver, taker, offset):
    scope = Scope.BLOCK if giver.block == taker.block and draw.random() < 0.5 else Scope.DEVICE
    with script.acting(giver):
        order = draw.choice([Order.RELAXED, Order.RELEASE])
        script.access(Op.ATOMIC_STORE, offset, value=1, order=order, scope=scope)
    with script.acting(taker):
        order = draw.choice([Order.RELAXED, Order.ACQUIRE, Order.ACQUIRE])
        script.until(1, Op.ATOMIC_LOAD, offset, order=order, scope=scope)


def _count(script, giver, taker, offset):
    """The taker sees the giver's addition only through its own."""
    fields = {"value": 1, "scope": Scope.DEVICE}
    for actor in (giver, taker):
        with script.acting(actor):
            script.access(Op.ATOMIC_UPDATE, offset, used=False, **fields)
    with script.acting(taker):
        script.until(2, Op.ATOMIC_LOAD, offset, scope=Scope.DEVICE)


def _arrive_before_wait(script, giver, taker, index):
    """Only the giver's block has waited at the cluster's barrier when the taker gets its signal and reads."""
    script.initialise(taker, index)
    script.builder.emit(Op.CLUSTER_ARRIVE, order=Order.RELEASE)
    script.do(Actor(giver.block, 0, script.threads), Op.CLUSTER_WAIT)
    script.update(giver, (taker.block, index))
    script.take(taker, (taker.block, index))
    script.touch(taker, READ, 1)
    for block in set(range(script.geometry.blocks)) - {giver.block}:
        script.do(Actor(block, 0, script.threads), Op.CLUSTER_WAIT)


class _Relay:
    """Threads take turns, and each hands over through an mbarrier of the next one's own."""

    def __init__(self, draw, blocks):
        self.draw, self.script, self.actor = draw, Pipeline(blocks=blocks), HOME

    def turn_of(self, *actors):
        giver, self.actor = self.actor, self.draw.choice(actors)
        if giver != self.actor:
            mbarrier = self.actor.block, [0, 32, 33].index(self.actor.first)
            order = Order.RELAXED if self.draw.random() < 0.1 else Order.RELEASE
            self.script.update(giver, mbarrier, order=order)
            self.script.take(self.actor, mbarrier)
        return self.actor

    def access(self, op, **fields):
        with self.script.acting(self.actor):
            self.script.access(op, 8 * OBJECT, 8, shared=True, **fields)

    def reuse(self):
        """Give the object's memory to something else."""
        script, draw = self.script, self.draw
        actor = self.turn_of(self.actor, self.actor, HOME, HELPER)
        way = draw.choice(["copy", "copy", "copy", "store", "initialise", "operand"])
        if draw.random() < 0.25:
            script.fence(actor)
        if way == "initialise":
            script.initialise(actor, OBJECT)
        elif way == "store":
            self.access(WRITE)
        elif way == "operand":
            script.begin(actor, Agent.TENSOR_MMA)
            self.access(READ, agent=Agent.TENSOR_MMA)
        else:
            full = actor.block, 4
            script.update(actor, full, size=8)
            script.begin(actor, Agent.BULK_TRACKED, full)
            self.access(WRITE, agent=Agent.BULK_TRACKED)
            script.update(actor, full, 0, -8, agent=Agent.BULK_TRACKED)
            script.take(actor, full)


def retirement(draw):
    """An mbarrier is used or not, is invalidated or not, and its memory may then be used again."""
    relay, mbarrier = _Relay(draw, 2), (0, OBJECT)
    script, use = relay.script, draw.choice(["none", "arrival", "lanes", "lanes", "commit", "commit"])
    script.initialise(HOME, OBJECT)
    if use == "arrival":
        script.update(relay.turn_of(HOME, HELPER, PEER), mbarrier, draw.randrange(2))
    elif use == "lanes":
        lane = relay.turn_of(NEIGHBOUR)
        steps = [partial(script.update, lane, mbarrier), partial(_meet_lanes, script, draw)]
        for step in steps if draw.random() < 0.85 else steps[::-1]:
            step()
        relay.actor = HELPER
    elif use == "commit":
        issuer = relay.turn_of(HOME, HELPER, HELPER, PEER)
        script.update(issuer, mbarrier, agent=Agent.TENSOR_MMA)
        script.update(issuer, (0, 3), agent=Agent.TENSOR_MMA)
    actor = relay.turn_of(HOME, HOME, HELPER)
    if use == "commit" and draw.random() < 0.2:
        script.take(actor, mbarrier)
    if draw.random() < (0.3 if use == "none" else 0.85):
        script.initialise(actor, OBJECT, 0)
    if use == "commit" and draw.random() < 0.4:
        script.take(actor, (0, 3))
    if draw.random() < 0.75:
        relay.reuse()
    return script.finish()


def _meet_lanes(script, draw):
    way = draw.choice([Op.MATCH_ANY, Op.MATCH_ANY, Op.MATCH_ALL, Op.SYNC_LANE])
    script.do(WARP, way, Constant(uint64, ALL_LANES)) if way is Op.SYNC_LANE else script.match(WARP, way)


def staging(draw):
    """A word leaves as a tensor map or in a bulk store. Then it is reused, or its block ends."""
    relay = _Relay(draw, 1)
    script, is_map = relay.script, draw.random() < 0.5
    relay.access(WRITE)
    actor = relay.turn_of(HOME, HELPER)
    if is_map:
        relay.access(READ, attribute=draw.choice([AccessKind.MAP_SOURCE, AccessKind.MAP_SOURCE, None]))
        if draw.random() < 0.4:
            relay.access(draw.choice([READ, WRITE]))
    else:
        script.fence(actor)
        relay.access(READ, agent=Agent.BULK_GROUPED)
        for _ in range(draw.choice([0, 1, 1, 1, 2])):
            script.commit(actor, Agent.BULK_GROUPED)
        if draw.random() < 0.7:
            waiter = actor if draw.random() < 0.85 else NEIGHBOUR
            script.wait(
                waiter, Agent.BULK_GROUPED, draw.choice([0, 0, 1]), draw.choice([None, Completion.READS])
            )
    if is_map or draw.random() < 0.3:
        relay.reuse()
    return script.finish()


def laps(draw):
    """Threads of one block or two take turns to arrive at an mbarrier, and some phases are not awaited."""
    relay, count = _Relay(draw, 2), draw.choice([1, 2, 2, 3])
    script, mbarrier = relay.script, (0, OBJECT)
    script.initialise(HOME, OBJECT, count)
    script.meet_cluster(Order.RELEASE)
    arrivers = draw.choice([[HOME, HELPER], [HELPER, PEER], [PEER]])
    for lap in range(draw.randint(2, 3)):
        awaits_at = draw.choice([0, 0, count - 1, count - 1, None])
        for arrival in range(count):
            if lap and arrival == awaits_at:
                script.take(relay.turn_of(HOME), mbarrier, parity=(lap - 1) % 2)
            script.update(relay.turn_of(*arrivers), mbarrier)
    script.take(relay.turn_of(HOME), mbarrier, parity=lap % 2)
    return script.finish()
