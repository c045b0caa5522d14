"""`wgmma` and the 8-bit `mma` give what an H100 gives, bit for bit.

Without a GPU, the results are compared with digests of an H100's, which a run on an H100 with
GPUSYNC_UPDATE_GOLDEN=1 writes anew.
"""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from tests.ptx.product_cases import OTHERS, THREADS, Case, arguments, cases, kernel_text
from tests.ptx.support import checked
from tests.support import slow

DIGESTS = Path(__file__).with_name("h100_product_digests.txt")
BLOCKS, ROUNDS = 32, 2
QUICK = [
    Case("f32.bf16.bf16", 8, False, False, 0),
    Case("f32.bf16.bf16", 8, False, True, 13),
    Case("f32.e4m3.e5m2", 24, True, True, 21),
    Case("s32.s8.u8", 8, True, False, 30),
    Case("f32.e4m3.e5m2", 0, True, False, 0),
]


def name_of(case):
    return "/".join(str(field) if isinstance(field, str) else str(int(field)) for field in case)


def results(case, device):
    *given, registers = (gs.to_device(array, device) for array in arguments(case, BLOCKS))
    gs.loads(kernel_text(case))["product"][BLOCKS, THREADS](*given, registers)
    return registers.numpy()[:, :, OTHERS:]


def digest(case, device):
    blocks = (hashlib.sha256(block.tobytes()).hexdigest()[:16] for block in results(case, device))
    return hashlib.sha256("".join(blocks).encode()).hexdigest()[:16]


def recorded():
    return dict(line.split() for line in DIGESTS.read_text().splitlines())


def test_the_digests_are_the_gpus(hopper):
    digests = {name_of(case): digest(case, hopper) for case in cases(ROUNDS)}
    if os.environ.get("GPUSYNC_UPDATE_GOLDEN"):
        DIGESTS.write_text("".join(f"{name} {value}\n" for name, value in digests.items()))
    assert digests == recorded()


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else slow) for case in cases(ROUNDS)], ids=name_of
)
def test_the_cpu_gives_what_an_h100_gave(case):
    assert digest(case, "cpu") == recorded()[name_of(case)]


def test_the_checker_computes_the_same():
    assert set(QUICK) <= set(cases(ROUNDS))
    given, again = arguments(QUICK[0], 4), arguments(QUICK[0], 4)
    launch = gs.loads(kernel_text(QUICK[0]))["product"][4, THREADS]
    launch(*given)
    with gs.checking():
        launch(*again)
    np.testing.assert_array_equal(given[-1], again[-1])


@pytest.mark.parametrize(
    ("operands", "problem"),
    [
        ("{%r0, %r1, %r2, %r3}, %d0, %d1, 1, 1, 1, 0", "expected 8 operands, but found 7"),
        ("{%r0, %r1, %r2, %r3}, %d0, %d1, 1, 2, 1, 0, 0", "expected the constant 1 or -1"),
        ("{%r0, %r1}, %d0, %d1, 1, 1, 1, 0, 0", "expected 4 elements, but found 2"),
    ],
)
def test_bad_operands_are_named(operands, problem):
    with pytest.raises(gs.CompileError, match=problem):
        checked(f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {operands};")
