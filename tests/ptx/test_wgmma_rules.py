"""A `wgmma`'s registers and shared operands are in use until the wait for its group."""

import re

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.ops import Op
from tests.ptx.support import checked, module_text
from tests.support import slow

START = """.reg .f32 a<4>, b<4>, c<8>; .reg .b32 x<4>; .reg .b64 matrix;
.shared .align 128 .b8 tile[512];
mov.u32 %r0, tile; mad.lo.u32 %r1, tid, 4, %r0; st.shared.u32 [%r1], 0x3c003c00;
fence.proxy.async; bar.sync 0;
bfe.u32 %r0, %r0, 4, 14; cvt.u64.u32 matrix, %r0; or.b64 matrix, matrix, 0x80000;
ld.global.v4.b32 {x0, x1, x2, x3}, [in]; setp.eq.u32 %p0, x0, 0; mov.u32 %r2, 0;
"""
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"


def wait(newest):
    return f"wgmma.wait_group.sync.aligned {newest};"


def product(sums="a0, a1, a2, a3", factors="x0, x1, x2, x3"):
    shape = f"m64n{2 * len(sums.split())}k16"
    return f"wgmma.mma_async.sync.aligned.{shape}.f32.f16.f16 {{{sums}}}, {{{factors}}}, matrix, 1, 1, 1, 0;"


def copies(to, source):
    return " ".join(f"mov.f32 {to}{index}, {source}{index};" for index in range(4))


A, B, WIDE = product(), product("b0, b1, b2, b3"), product("a0, a1, a2, a3, c4, c5, c6, c7")
REVERSED = product("x0, x1, x2, x3", "b0, b1, b2, b3")
READ, AGAIN = "st.global.f32 [mine], a1;", "add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 3; @%p1 bra again;"
DONE = COMMIT + wait(0)
# Each is a kernel's steps, then the one whose removal is a fault, and the words that must report it.
CASES = {
    "read": ([FENCE, A, COMMIT, wait(0), READ], 3, "accumulator of a `wgmma` is read.*wait_group 0"),
    "no commit": ([FENCE, A, COMMIT, wait(0), READ], 2, "is read.*commit_group"),
    "older group": ([FENCE, A, COMMIT, B, COMMIT, wait(1), READ, wait(0)], 5, "is read.*wait_group 1"),
    "accumulator set": ([FENCE, A, COMMIT, wait(0), "mov.f32 a2, 0f3f800000;", wait(0)], 3, "is written"),
    "operand loaded": ([FENCE, A, COMMIT, wait(0), "ld.global.b32 x2, [in];", wait(0)], 3, "is written"),
    "operand copied": (
        ["again: mov.b32 x3, %r2;", FENCE, A, COMMIT, wait(0), AGAIN, wait(0)],
        4,
        "is written",
    ),
    "copies round a loop": (
        [
            "again:",
            copies("a", "b"),
            FENCE,
            A,
            COMMIT,
            copies("b", "a"),
            wait(1),
            AGAIN,
            wait(0),
            "st.global.f32 [mine], b1;",
        ],
        8,
        "is read",
    ),
    "branches that agree": (
        [f"@%p0 {FENCE} @%p0 {A} {COMMIT}", f"@%p0 {wait(0)}", READ, wait(0)],
        1,
        "is read",
    ),
    "result as operand": (
        [FENCE, A, COMMIT, wait(0), FENCE, product("b0, b1, b2, b3", "a0, a1, a2, a3"), DONE],
        3,
        "is read",
    ),
    "operand as accumulator": ([FENCE, A, COMMIT, wait(0), FENCE, REVERSED, DONE], 3, "is written"),
    "fence after an operand": ([FENCE, A, DONE, FENCE, REVERSED, DONE], 3, "after the last `wgmma.fence`"),
    "first fence": ([FENCE, A, A, DONE], 0, "first `wgmma` has no `wgmma.fence`"),
    "fence after a write": (
        [FENCE, A, DONE, "add.f32 a0, a0, a0;", FENCE, A, DONE],
        4,
        "after the last `wgmma.fence`",
    ),
    "fence between shapes": ([FENCE, A, DONE, FENCE, WIDE, DONE], 3, "after the last `wgmma.fence`"),
    "shared operand": (
        [FENCE, A, COMMIT, wait(0), "bar.sync 0; st.shared.u32 [%r1], 0;", wait(0), READ],
        3,
        "`tile",
    ),
}


def report_of(steps):
    return checked(START + "\n".join(steps), threads=128)


@pytest.mark.parametrize("name", CASES)
def test_each_wait_and_fence_is_needed(name):
    steps, needed, words = CASES[name]
    report = report_of(steps)
    assert report.ok, str(report)
    faulty = report_of(steps[:needed] + steps[needed + 1 :])
    assert [finding.kind for finding in faulty.findings] == ["race"], str(faulty)
    assert re.search(words, " ".join(str(faulty).split())), str(faulty)


def test_a_loop_may_copy_an_operand_that_never_changes():
    report = report_of(["again: mov.b32 x3, %r1;", FENCE, A, COMMIT, wait(1), AGAIN, wait(0), READ])
    assert report.ok, str(report)


@pytest.mark.parametrize("line", ["row", pytest.param("column", marks=slow)])
def test_an_unset_row_or_column_spoils_only_its_own_results(line):
    """`x1` is in the thread's second row of A. B is transposed, so its columns share words in pairs."""
    unset, multiply, kept, spoilt = {
        "row": (".shared .b32 junk; ld.shared.b32 x1, [junk];", A, "a1", "a2"),
        "column": (
            ".shared .b16 junk; .reg .b16 h; ld.shared.b16 h, [junk]; st.shared.b16 [%r1 + 2], h;"
            "fence.proxy.async; bar.sync 0;",
            A.replace("1, 0;", "1, 1;"),
            "a2",
            "a1",
        ),
    }[line]
    zeros = " ".join(f"mov.f32 a{index}, 0f00000000;" for index in range(4))
    for register, kinds in (kept, []), (spoilt, ["uninitialised"]):
        report = report_of([unset, zeros, FENCE, multiply, DONE, f"st.global.f32 [mine], {register};"])
        assert [finding.kind for finding in report.findings] == kinds and not report.limit, str(report)


def test_an_unchecked_run_takes_no_notice():
    given, out = np.full(4, 0x3C003C00, np.int32), np.zeros(128, np.float32)
    gs.loads(module_text(START + A + READ))["k"][1, 128](given, out)
    assert (out == 16).all()


def test_a_kernel_that_is_right_on_every_path_has_no_marks():
    steps = ["again:", copies("a", "b"), FENCE, A, COMMIT, copies("b", "a"), wait(1), AGAIN, wait(0), READ]
    program = PtxModule(module_text(START + "\n".join(steps)), "k.ptx").program("k")
    assert not any(each.op in (Op.REGISTER_MARK, Op.REGISTER_TEST) for each in program.instructions())
