"""`multimem` reaches each GPU's copy of its memory, and is checked as that many accesses."""

import numpy as np
import pytest

import gpusync as gs
from tests.ptx.support import module_text, output
from tests.support import slow

GPUS = 3
ALL_REDUCE = """.version 8.6
.target sm_90
.address_size 64
.visible .entry k(.param .u64 own_, .param .u64 all_, .param .u64 flag_, .param .u64 flags_, .param .u64 out_,
                  .param .u32 value_) {
.reg .pred p; .reg .b32 value, seen; .reg .b64 own, all, flag, flags, out;
ld.param.u64 own, [own_]; ld.param.u64 all, [all_]; ld.param.u64 flag, [flag_]; ld.param.u64 flags, [flags_];
ld.param.u64 out, [out_]; ld.param.u32 value, [value_];
st.global.u32 [own + 4], value;
multimem.red.release.sys.global.add.u32 [flags], 1;
again: ld.acquire.sys.global.u32 seen, [flag]; setp.lt.u32 p, seen, 3; @p bra again;
multimem.ld_reduce.global.add.u32 value, [all + 4]; st.global.u32 [out], value;
}"""


def all_reduce(text):
    kernel, (data, flags, sums) = gs.loads(text)["k"][1, 1], np.zeros((3, GPUS, 2), np.uint32)
    return gs.check_together(
        *(
            gs.on(
                gpu,
                kernel,
                data[gpu],
                gs.multicast(data),
                flags[gpu],
                gs.multicast(flags),
                sums[gpu],
                10**gpu,
            )
            for gpu in range(GPUS)
        ),
        schedules=4,
    )


def test_an_all_reduce_is_clean():
    report = all_reduce(ALL_REDUCE)
    assert report.ok
    assert [outputs[4][0] for outputs in report.outputs] == [111] * GPUS


@pytest.mark.parametrize("weaker", ["relaxed.sys", pytest.param("release.gpu", marks=slow)])
def test_an_all_reduce_needs_a_release_to_the_system(weaker):
    report = all_reduce(ALL_REDUCE.replace("release.sys", weaker))
    assert {finding.kind for finding in report.findings} == {"race"}


def test_an_ordinary_address_is_refused():
    with pytest.raises(ValueError, match="multimem is given an ordinary address"):
        output("multimem.st.global.u32 [out], 1;")


def test_floats_are_summed_in_their_own_precision_unless_asked():
    copies, out = np.array([[2048, 3] * 4, [1, -5] * 4, [1, 4] * 4], np.float16), np.zeros(8, np.float16)
    body = """multimem.ld_reduce.relaxed.sys.global.add.f16x2 %r0, [in];
    multimem.ld_reduce.add.acc::f32.v2.f16 {%h0, %h1}, [in]; mov.b32 %r1, {%h0, %h1};
    multimem.ld_reduce.weak.min.v2.f16x2 {%r2, %r3}, [in]; st.global.v4.b32 [out], {%r0, %r1, %r2, %r3};
    multimem.st.v2.f16x2 [in], {%r1, %r2}; multimem.red.add.f16x2 [in + 8], %r2;"""
    gs.loads(module_text(body))["k"][1, 1](gs.multicast(copies), out)
    assert out.tolist() == [2048, 2, 2050, 2, 1, -5, 1, -5]
    assert copies[:, :6].tolist() == [[2050, 2, 1, -5, *sums] for sums in ([2048, -2], [2, -10], [2, -1])]


def test_a_multimem_address_is_no_ordinary_one():
    kernel = gs.loads(module_text("st.global.u32 [in], 1;"))["k"][1, 1]
    with pytest.raises(IndexError, match="outside the writable arrays"):
        kernel(gs.multicast(np.zeros((2, 4), np.int32)), np.zeros(1, np.int32))


@pytest.mark.parametrize("copies", [np.zeros(4), np.zeros((4, 4)).T, [[0], [0]], np.zeros((2, 0))])
def test_multicast_needs_a_row_for_each_gpu(copies):
    with pytest.raises((TypeError, ValueError), match=r"gs\.multicast takes"):
        gs.multicast(copies)
