"""Add the order of a wave's volatile accesses to the twin, and generate programs that use AMD's rules.

The reference has the bare barriers and the orders on one space, so the twin only needs programs for those.
"""

from contextlib import nullcontext

from gpusync.checker.reference import in_wave_order
from gpusync.ir.attributes import AccessKind, Alignment, AtomicOp, BarrierHalf, Comparison
from gpusync.ir.ops import Op
from gpusync.ir.program import Block
from gpusync.ir.types import Order, Scope, Space
from tests.engine.programs import DATA, FLAGS, Script
from tests.engine.twin import Twin

SPACES = (Space.GENERIC, Space.GLOBAL, Space.SHARED)


class WaveTwin(Twin):
    def __init__(self, subject, run):
        super().__init__(subject, run)
        self.races = [(a, b) for a, b in self.races if not in_wave_order(self.events[a], self.events[b])]

    def _readable(self, index, known):
        """A volatile access knows of what its wave's earlier ones wrote and read."""
        access = self.events[index]
        for each in self._near[access.address // 8]:
            known |= in_wave_order(self.events[each], access) << each
        return super()._readable(index, known)


class _Waves:
    """Writes a launch of two blocks, each with a whole wave and one of two lanes."""

    def __init__(self, draw):
        self.draw, self.target = draw, draw.choice(["gfx942", "gfx1100"])
        self.lanes = 64 if self.target == "gfx942" else 32
        self.script = script = Script(blocks=2, threads=self.lanes + 2)
        self.builder = script.builder
        self.spaces = draw.choice([SPACES[:1], SPACES, SPACES])
        self.one_space = draw.choice([0, 0, 0.5, 1])
        in_block = [0, 1, self.lanes - 1, self.lanes, self.lanes + 1]
        everyone = in_block + [self.lanes + 2 + each for each in in_block] * (draw.random() < 0.3)
        self.actors = draw.sample(everyone, draw.randint(2, 4))
        # Waves that have all their lanes take the engine's short ways.
        if draw.random() < 0.8:
            start = Block()
            with script.only(*self.actors, *draw.sample(everyone, 1)):
                self.builder.jump(start)
            self.builder.emit(Op.EXIT)
            self.builder.start(start)

    def some(self, *certain):
        """A branch that the threads `certain` take, and perhaps others."""
        if self.draw.random() < 0.4:
            return nullcontext()
        return self.script.only(*certain, *self.draw.sample(self.actors, self.draw.randint(0, 2)))

    def is_one_space(self):
        return self.draw.random() < self.one_space

    def touch(self, shared):
        draw = self.draw
        op = draw.choice([Op.LOAD, Op.STORE, Op.STORE, Op.ATOMIC_LOAD, Op.ATOMIC_STORE])
        kind = None if op in (Op.LOAD, Op.STORE) else AccessKind.VOLATILE
        self.script.access(op, DATA, draw.choice([4, 4, 4, 8]), shared=shared, attribute=kind)

    def fence(self, order, *certain):
        draw = self.draw
        if draw.random() < 0.1:
            return
        with self.some(*certain):
            self.builder.emit(
                Op.FENCE,
                order=draw.choice([order, order, Order.ACQ_REL]),
                scope=draw.choice([Scope.WARP, Scope.BLOCK, Scope.BLOCK, Scope.DEVICE, Scope.DEVICE]),
                space=draw.choice(self.spaces),
                attribute=draw.choice([None, Alignment.BY_WAVE]),
                is_one_space=self.is_one_space(),
            )

    def _barrier(self, between):
        kind = self.draw.choice(["full", "bare", "bare", "split"])
        if kind == "full":
            self.builder.emit(Op.BARRIER, space=self.draw.choice(self.spaces), attribute=Alignment.BY_WAVE)
        elif kind == "bare":
            self.builder.emit(Op.BARE_BARRIER)
        else:
            self.builder.emit(Op.BARE_BARRIER, attribute=BarrierHalf.SIGNAL)
            between()
            self.builder.emit(Op.BARE_BARRIER, attribute=BarrierHalf.WAIT)

    def meet(self, *certain, between=lambda: None):
        draw, builder = self.draw, self.builder
        kind = draw.choice(["block", "block", "apart", "wave"])
        if kind == "block":
            self._barrier(between)
        elif kind == "apart":
            for comparison in (Comparison.LT, Comparison.GE):
                with builder.when(builder.compare(comparison, self.script.thread, self.lanes)):
                    self._barrier(between)
        else:
            with self.some(*certain):
                order = draw.choice([Order.RELAXED, Order.ACQ_REL])
                builder.emit(Op.SYNC_WAVE, order=order, space=draw.choice(self.spaces))

    def signal(self, flag, sender, receiver):
        draw, script = self.draw, self.script
        is_shared = sender // (self.lanes + 2) == receiver // (self.lanes + 2) and draw.random() < 0.5
        where = {"shared": is_shared, "scope": draw.choice([Scope.BLOCK, Scope.DEVICE, Scope.DEVICE])}
        with script.only(sender):
            op = draw.choice([Op.ATOMIC_STORE, Op.ATOMIC_UPDATE])
            script.access(
                op,
                flag,
                value=0xFFFF_FFFF,
                attribute=AtomicOp.MAX if op is Op.ATOMIC_UPDATE else None,
                order=draw.choice([Order.RELAXED, Order.RELEASE]),
                is_one_space=self.is_one_space(),
                **where,
            )
        with script.only(receiver):
            order = draw.choice([Order.RELAXED, Order.ACQUIRE])
            script.until(
                0xFFFF_FFFF, Op.ATOMIC_LOAD, flag, order=order, is_one_space=self.is_one_space(), **where
            )


def relay_of_waves(draw):
    """Each thread in turn touches the data, and hands on between fences, through a meeting or a flag."""
    waves = _Waves(draw)
    script, turn, shared = waves.script, waves.actors[0], draw.random() < 0.5

    def touch_in_between():
        if draw.random() < 0.2:
            with script.only(draw.choice(waves.actors)):
                waves.touch(shared)

    for hop in range(draw.randint(1, 3)):
        following = draw.choice([actor for actor in waves.actors if actor != turn])
        with script.only(turn) if hop == 0 or draw.random() < 0.5 else script.only():
            waves.touch(shared)
        waves.fence(Order.RELEASE, turn)
        if draw.random() < 0.3:
            waves.signal(FLAGS + 4 * hop, turn, following)
        else:
            waves.meet(turn, following, between=touch_in_between)
        waves.fence(Order.ACQUIRE, following)
        turn = following
    with script.only(turn):
        waves.touch(shared)
    return script.subject(waves.target)


def tangle_of_waves(draw):
    """Steps of any kind, among which volatile accesses are common."""
    waves = _Waves(draw)
    script = waves.script
    for _ in range(draw.randint(5, 12)):
        actor, step = draw.choice(waves.actors), draw.random()
        if step < 0.2:
            waves.meet(actor)
        elif step < 0.45:
            waves.fence(draw.choice([Order.RELEASE, Order.ACQUIRE]), actor)
        else:
            with script.only(actor):
                if step < 0.6:
                    waves.touch(draw.random() < 0.5)
                else:
                    op = draw.choice([Op.ATOMIC_LOAD, Op.ATOMIC_STORE])
                    script.access(op, FLAGS, attribute=AccessKind.VOLATILE)
    return script.subject(waves.target)
