"""Generate PTX that makes batches of `wgmma`s and works on their registers, in loops and branches.

Each batch has its fence, its commit and its wait, but for a few that are left out, moved or weakened.
"""

from typing import NamedTuple

from tests.engine.twin_registers import Statement
from tests.ptx.support import module_text

CHOICES = 3
"""How many bits of its first input word a kernel branches on."""
SETS = [tuple(f"{letter}{index}" for index in range(4)) for letter in "abcd"]
FRESH = ("fresh",)
"""A register whose value no other has had."""
START = f""".reg .b32 a<4>, b<4>, c<4>, d<4>, fresh, bits, lap<8>; .reg .pred on<{CHOICES}>; .reg .b64 matrix;
.shared .align 128 .b8 tile[512]; mov.u32 %r0, tile; mad.lo.u32 %r1, tid, 4, %r0; st.shared.u32 [%r1], 0;
fence.proxy.async; bar.sync 0;
bfe.u32 %r0, %r0, 4, 14; cvt.u64.u32 matrix, %r0; or.b64 matrix, matrix, 0x80000;
ld.global.b32 bits, [in]; add.u32 fresh, bits, 1000;
{" ".join(f"and.b32 %r0, bits, {1 << bit}; setp.ne.u32 on{bit}, %r0, 0;" for bit in range(CHOICES))}"""


class Nest(NamedTuple):
    """Statements that run so many times, if the input has the bit."""

    body: list
    laps: int = 1
    bit: int | None = None


def path(body, bits):
    for each in body:
        if isinstance(each, Statement):
            yield each
        elif each.bit is None or bits >> each.bit & 1:
            yield from [*path(each.body, bits)] * each.laps


class Products:
    def __init__(self, draw):
        self._draw, self._carelessness = draw, draw.choice([0, 0.05, 0.1, 0.2])
        self._lines, self._labels = module_text(START).splitlines()[:-1], 0
        start = draw.choice([self._load, self._load, self._clear])
        self.body = [start(name) for name in sum(SETS, ())]
        for _ in range(draw.randint(1, 2)):
            self.body.append(self._nest(self._batch))
        self.body += [self._wait(0), self._work()]
        self.text = "\n".join([*self._lines, "}"])

    def _slips(self):
        return self._draw.random() < self._carelessness

    def _add(self, text, verb, written=(), read=(), newest=0):
        self._lines.append(text)
        return Statement(verb, len(self._lines), tuple(written), tuple(read), newest)

    def _nest(self, write):
        draw, label = self._draw, self._labels
        self._labels += 1
        if draw.random() < 0.5:
            self._lines.append(f"mov.u32 lap{label}, 0; again{label}:")
            nest = Nest(write(), laps=draw.randint(1, 3))
            self._lines.append(
                f"add.u32 lap{label}, lap{label}, 1; setp.lt.u32 %p0, lap{label}, {nest.laps};"
            )
            self._lines.append(f"@%p0 bra again{label};")
            return nest
        bit = draw.randrange(CHOICES)
        self._lines.append(f"@!on{bit} bra past{label};")
        nest = Nest(write(), bit=bit)
        self._lines.append(f"past{label}:")
        return nest

    def _batch(self):
        draw, (sums, other, factors, spare) = self._draw, self._draw.sample(SETS, 4)
        steps = [self._work, self._fence, lambda: self._product(sums, factors)]
        if draw.random() < 0.6:
            wrong = [(sums + other, factors), (other, sums), (factors, spare)]
            second = draw.choice(wrong if draw.random() < 0.4 else [(sums, factors), (other, factors)])
            steps += [self._commit] * (draw.random() < 0.6)
            steps += [lambda: self._wait(0), self._fence] * (second in wrong) + [
                lambda: self._product(*second)
            ]
        steps += [self._commit, lambda: self._move(spare, sums), lambda: self._wait(int(self._slips()))]
        steps += [self._work] * draw.randrange(3)
        for at in range(len(steps) - 1):
            if self._slips():
                steps[at : at + 2] = steps[at + 1], steps[at]
        return [self._guarded(step) if self._slips() else step() for step in steps if not self._slips()]

    def _guarded(self, step):
        bit, start, statement = self._draw.randrange(CHOICES), len(self._lines), step()
        self._lines[start:] = (f"@on{bit} {line}" for line in self._lines[start:])
        return Nest([statement], bit=bit)

    def _fence(self):
        return self._add("wgmma.fence.sync.aligned;", "fence")

    def _commit(self):
        return self._add("wgmma.commit_group.sync.aligned;", "commit")

    def _wait(self, newest):
        return self._add(f"wgmma.wait_group.sync.aligned {newest};", "wait", newest=newest)

    def _product(self, sums, factors):
        operands = f"{{{', '.join(sums)}}}, {{{', '.join(factors)}}}, matrix, 1, 1, 1, 0"
        text = f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k16.f32.f16.f16 {operands};"
        return self._add(text, "product", sums, factors)

    def _move(self, to, source):
        return self._add(f"mov.b32 {to[0]}, {source[0]};", "move", to[:1], source[:1])

    def _load(self, name):
        return self._add(f"ld.global.b32 {name}, [in + 16];", "other", [name])

    def _clear(self, name):
        return self._add(f"mov.b32 {name}, 0;", "move", [name])

    def _work(self):
        one, other = (self._draw.choice(SETS)[self._draw.choice([0, 0, 3])] for _ in range(2))
        way = self._draw.choice(["load", "store", "store", "compute", "clear", "set"])
        if way == "load":
            return self._load(one)
        if way == "store":
            return self._add(f"st.global.b32 [mine], {one};", "other", read=[one])
        if way == "compute":
            return self._add(f"xor.b32 {one}, {other}, 1;", "other", [one], [other])
        if way == "clear":
            return self._clear(one)
        return Nest([self._add("add.u32 fresh, fresh, 1;", "other", FRESH, FRESH), self._move([one], FRESH)])
