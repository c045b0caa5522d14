"""In clang's unoptimised code, lanes come together where the source says, in the checker and on the CPU.

Each generated kernel folds `__activemask()` into a digest at many places. Here the same statements are run on
masks, as a wave runs them. `python -m tests.hip.test_reconvergence FIRST COUNT` tries more seeds.
"""

import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.run import Schedule, prepare, run
from tests.support import IS_SLOW

LANES = 64
PRELUDE = """#include <hip/hip_runtime.h>
using Word = unsigned long long;
struct Lane {
  Word digest, bits;
  __device__ void note() { digest = digest * 1000003 + __activemask(); }
  __device__ unsigned draw(unsigned count) {
    bits = bits * 6364136223846793005 + 1442695040888963407;
    return (bits >> 40) % count;
  }
  __device__ bool noted() { return note(), draw(2); }
};
"""


class Wave:
    def __init__(self):
        self.digest, self.bits = (
            np.zeros(LANES, np.uint64),
            np.arange(LANES, dtype=np.uint64) * np.uint64(77777),
        )

    def note(self, on):
        self.digest[on] = self.digest[on] * np.uint64(1000003) + np.packbits(on, bitorder="little").view(
            np.uint64
        )

    def draw(self, on, count):
        self.bits[on] = self.bits[on] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        return (self.bits >> np.uint64(40)) % np.uint64(count)


@dataclass
class Statement:
    text: str
    run: object
    """Takes the wave, the active lanes and those that have jumped, by keyword. Gives the lanes that go on."""


def sequence(statements):
    def run_all(wave, on, jumped):
        for each in statements:
            on = each.run(wave, on, jumped)
        return on

    return Statement("{" + "\n".join(each.text for each in statements) + "}", run_all)


class Generator:
    def __init__(self, seed):
        self.draw, self.seed, self.functions = random.Random(seed), seed, []

    def block(self, depth, jumps):
        kinds = [self.note, self.jump]
        kinds += [self.branch, self.loop, self.loop, self.switch, self.call, self.label] * (depth > 0)
        count = self.draw.randint(1, 3)
        return sequence(
            [*(self.draw.choice(kinds)(depth - 1, jumps) for _ in range(count)), self.note(0, ())]
        )

    def note(self, depth, jumps):
        return Statement("me.note();", lambda wave, on, jumped: (wave.note(on), on)[1])

    def jump(self, depth, jumps):
        word = self.draw.choice(jumps)

        def leave(wave, on, jumped):
            leaving = on & (wave.draw(on, 4) == 0)
            jumped[word] |= leaving
            return on & ~leaving

        return Statement(f"if (!me.draw(4)) {word};", leave)

    def branch(self, depth, jumps):
        then, otherwise = self.block(depth, jumps), self.block(depth, jumps)

        def choose(wave, on, jumped):
            first = on & (wave.draw(on, 3) != 0)
            wave.note(first)
            taken = first & (wave.draw(first, 2) != 0)
            return then.run(wave, taken, jumped) | otherwise.run(wave, on & ~taken, jumped)

        return Statement(f"if (me.draw(3) && me.noted()) {then.text} else {otherwise.text}", choose)

    def loop(self, depth, jumps):
        body, tests_first = self.block(depth, [*jumps, "break", "continue"]), self.draw.random() < 0.6

        def repeat(wave, on, jumped):
            done = np.zeros(LANES, bool)
            inner, tests = jumped | {"break": done}, tests_first
            while on.any():
                if tests:
                    wave.note(on)
                    ending = on & (wave.draw(on, 2) == 0)
                    done |= ending
                    on = on & ~ending
                inner["continue"], tests = np.zeros(LANES, bool), True
                on = body.run(wave, on, inner) | inner["continue"]
            return done

        text = f"while (me.noted()) {body.text}" if tests_first else f"do {body.text} while (me.noted());"
        return Statement(text, repeat)

    def switch(self, depth, jumps):
        cases = [self.block(depth - 1, [*jumps, "break"]) for _ in range(3)]

        def fall_through(wave, on, jumped):
            chosen, inner = wave.draw(on, 4), jumped | {"break": np.zeros(LANES, bool)}
            falling = np.zeros(LANES, bool)
            for number, case in enumerate(cases):
                falling = case.run(wave, falling | on & (chosen == number), inner)
            return falling | inner["break"] | on & (chosen == 3)

        text = " ".join(f"case {number}: {case.text}" for number, case in enumerate(cases))
        return Statement(f"switch (me.draw(4)) {{ {text} }}", fall_through)

    def label(self, depth, jumps):
        name = f"label{self.draw.getrandbits(30)}"
        return self._leaving(f"goto {name}", self.block(depth, [*jumps, f"goto {name}"]), f"{name}:;")

    def _leaving(self, word, body, end=""):
        def until(wave, on, jumped):
            inner = jumped | {word: np.zeros(LANES, bool)}
            return body.run(wave, on, inner) | inner[word]

        return Statement(body.text + end, until)

    def call(self, depth, jumps):
        """Half of the functions could call themselves, and so are not inlined."""
        body, name = (
            self._leaving("return", self.block(depth, ["return"])),
            f"f{self.seed}_{len(self.functions)}",
        )
        again = f"if (!me.bits) {name}(me);" * self.draw.randrange(2)
        self.functions.append(f"__device__ void {name}(Lane& me) {{ {again} {body.text} }}")
        return Statement(f"{name}(me);", body.run)


def generated(seed):
    """A kernel's text, and the digest of each lane."""
    generator, wave = Generator(seed), Wave()
    wave.bits += np.uint64(1)
    call = generator.call(3, ())
    call.run(wave, np.ones(LANES, bool), {})
    kernel = f"""extern "C" __global__ void k{seed}(Word* out) {{
      Lane me = {{0, threadIdx.x * 77777ull + 1}}; {call.text} out[threadIdx.x] = me.digest; }}"""
    return "\n".join([*generator.functions, kernel, ""]), wave.digest


def compare(seeds, folder):
    texts, digests = zip(*map(generated, seeds), strict=True)
    (folder / "generated.hip").write_text(PRELUDE + "".join(texts))
    module = gs.load(folder / "generated.hip")
    for seed, expected in zip(seeds, digests, strict=True):
        launch, out = module[f"k{seed}"][1, LANES], np.zeros(LANES, np.uint64)
        subject = prepare(launch.plan(out), "gfx942")
        for schedule in (Schedule(), Schedule(2, reverse=True)):
            result = run(subject, schedule)
            assert result.ok and np.array_equal(subject.arrays(result)[0], expected), (seed, schedule)
        launch(out)
        assert np.array_equal(out, expected), f"seed {seed} on the CPU"


def test_lanes_come_together_as_the_source_says(tmp_path):
    compare(range(30 if IS_SLOW else 3), tmp_path)


@pytest.mark.parametrize("where", ["checker", "cpu"])
def test_code_before_a_break_runs_after_the_loop(tmp_path, where):
    """It is on no cycle, so LLVM puts it outside. That is why HIP's own loops over lanes end on a vote."""
    (tmp_path / "k.hip").write_text("""#include <hip/hip_runtime.h>
    __global__ void k(int* out) {
      for (int turn = 0;; turn++)
        if (turn == threadIdx.x % 4) { out[threadIdx.x] = __popcll(__activemask()); break; }
    }""")
    launch, out = gs.load(tmp_path / "k.hip")["k"][1, LANES], np.zeros(LANES, np.int32)
    if where == "cpu":
        launch(out)
    else:
        (out,) = gs.check(launch, out).outputs
    assert set(out) == {LANES}


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        compare(range(start, start + count), Path(scratch))
