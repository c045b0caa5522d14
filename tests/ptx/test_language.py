"""PTX's declarations, constants, scopes and calls, and what is refused."""

import numpy as np
import pytest

import gpusync as gs
from tests.ptx.support import HEADER, arrays, line_of, module_text, output

STORE = "st.global.b32 [out], %r1;"


@pytest.mark.parametrize(
    ("constant", "value"),
    [
        ("017", 15),
        ("0b101", 5),
        ("0xFFFFFFFFU", -1),
        ("(1 << 4) | 3 * 2", 22),
        ("-7 / 2", -3),
        ("-1U >> 60", 15),
        ("-16 >> 2", -4),
        ("~0 ^ !0", -2),
        ("WARP_SZ - 1", 31),
        ("0f3F800000", 0x3F800000),
    ],
)
def test_constant_expressions(constant, value):
    assert output(f"mov.b32 %r1, {constant}; {STORE}")[0] == value


@pytest.mark.parametrize("constant", ["1.5", "15e-1", "0d3FF8000000000000", "3.0 * .5", "-0fBFC00000"])
def test_float_constants(constant):
    assert output(f"mov.f32 %f1, {constant}; st.global.f32 [out], %f1;")[0] == 0x3FC00000


def test_scopes_hide_registers_and_labels():
    block = "{ .reg .b32 %r1; mov.b32 %r1, 0; again: add.s32 %r1, %r1, 1; add.s32 %r2, %r2, 10;"
    block += "setp.lt.s32 %p1, %r1, 3; @%p1 bra again; }"
    assert output(f"mov.b32 %r1, 7; mov.b32 %r2, 0; {block} {block} add.s32 %r1, %r1, %r2; {STORE}")[0] == 67


def test_a_register_assigned_once_keeps_the_value_of_an_earlier_pass():
    body = """mov.b32 %r2, 0;
    again: add.s32 %r2, %r2, 1; mul.lo.s32 %r3, %r2, 10;
    setp.eq.s32 %p1, %r2, 2; @%p1 mov.b32 %r1, %r3; setp.lt.s32 %p2, %r2, 5; @%p2 bra again;"""
    assert output(body + STORE)[0] == 20


def test_vector_registers_and_wide_ones():
    body = """.reg .v2 .b32 pair; .reg .b128 wide;
    ld.global.v2.b32 pair, [in+8]; mov.v2.b32 pair, {pair.y, pair.x}; st.global.v2.b32 [out], pair;
    ld.global.b128 wide, [in+16]; mov.b128 {%d1, %d2}, wide; mov.b128 wide, {%d2, %d1};
    st.global.b128 [out+16], wide; mov.b64 {_, %r1}, %d1; st.global.b32 [out+8], { %r1 };"""
    assert output(body)[:8] == [3, 2, 5, 0, 6, 7, 4, 5]


def test_a_table_of_branches():
    body = """table: .branchtargets zero, one; brx.idx tid, table;
    zero: st.global.b32 [mine], 10; exit; one: st.global.b32 [mine], 11;"""
    assert output(body, threads=2)[:2] == [10, 11]
    with pytest.raises(ValueError, match="index 2 is outside"):
        output(body, threads=3)


def test_initialisers_hold_numbers_and_addresses():
    masks = ", ".join(f"{0xFF << 8 * byte:#x}(generic(grid)+12)" for byte in range(8))
    before = f""".const .s32 grid[][2] = {{{{1, 2}}, {{3, -4}}, {{5}}}};
    .global .u64 whole = generic(grid)+8; .global .align 8 .u8 in_bytes[8] = {{{masks}}};"""
    body = """ld.global.u64 %d1, [whole]; ld.b32 %r1, [%d1]; ld.global.u64 %d2, [in_bytes]; ld.b32 %r2, [%d2];
    ld.const.b32 %r3, grid[4]; ld.const.b32 %r4, [grid+20]; st.global.v4.b32 [out], {%r1, %r2, %r3, %r4};"""
    assert output(body, before)[:4] == [3, -4, 5, 0]


def test_a_module_variable_outlives_a_launch():
    text = module_text(f"atom.global.add.u32 %r1, [count], 1; {STORE}", ".global .u32 count = 5;")
    kernel, (given, out) = gs.loads(text)["k"], arrays()
    for expected in (5, 6):
        kernel[1, 1](given, out)
        assert out[0] == expected


def test_calls_pass_registers_structs_and_pointers_to_functions():
    before = """.func (.reg .b32 product) factorial(.reg .b32 n) {
        .reg .pred last; .reg .b32 less; mov.b32 product, 1; setp.eq.s32 last, n, 0; @last ret;
        sub.s32 less, n, 1; call (product), factorial, (less); mul.lo.s32 product, product, n; }
    .func (.param .align 8 .b8 result[16]) swap(.param .align 8 .b8 pair[16], .param .align 2 .b8 small[4]) {
        .reg .b64 a, b, at; .reg .b16 x;
        ld.param.v2.b64 {a, b}, [pair]; mov.b64 at, small; ld.local.u16 x, [at+2]; cvt.u64.u16 at, x;
        add.s64 a, a, at; st.param.v2.b64 [result], {b, a}; }
    .global .u64 table[2] = {factorial, swap};"""
    body = """call (%r1), factorial, (5); st.global.b32 [out], %r1;
    { .param .align 16 .b8 pair[16], result[16]; .param .align 2 .b8 small[4];
      st.param.v2.b64 [pair], {1, 2}; st.param.b16 [small+2], 30; st.param.b16 [small], 9;
      ld.global.u64 %d1, [table+8];
      shape: .callprototype (.param .b8 _[16]) _ (.param .b8 _[16], .param .b8 _[4]);
      call (result), %d1, (pair, small), shape;
      ld.param.b32 %r2, [result]; ld.param.b32 %r3, [result+8]; st.global.v2.b32 [out+8], {%r2, %r3}; }"""
    assert output(body, before)[:4] == [120, 0, 2, 31]


def test_generic_addresses_know_their_space():
    body = """.shared .b32 word; .local .b32 own;
    cvta.shared.u64 %d0, word; cvta.local.u64 %d1, own; mov.b64 %d2, in;"""
    for row in range(3):
        for column, space in enumerate(("shared", "local", "global")):
            body += f"isspacep.{space} %p1, %d{row}; @%p1 st.global.b32 [out+{12 * row + 4 * column}], 1;"
    assert output(body)[:9] == np.eye(3).ravel().tolist()


def test_a_local_address_may_be_cut_to_32_bits():
    body = f""".local .b32 own[4]; mov.u64 %d1, own; cvt.u32.u64 %r2, %d1; st.local.b32 [%r2+8], 9;
    cvt.u64.u32 %d2, %r2; cvta.local.u64 %d3, %d2; ld.b32 %r1, [%d3+8]; {STORE}"""
    assert output(body)[0] == 9


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("stacksave.u64 %d0;", "stacksave.u64"),
        ("tex.2d.v4.f32.f32 {%f1, %f2, %f3, %f4}, [%d1, {%f5, %f6}];", "tex.2d.v4.f32.f32"),
        ("cvt.rn.bf16x2.s2f6x2 %r1, %h1;", "cvt.rn.bf16x2.s2f6x2"),
        ("add.ftz.s32 %r1, %r1, 1;", "add.ftz.s32"),
        ("ld.relaxed.acquire.gpu.b32 %r1, [in];", "ld.relaxed.acquire.gpu.b32"),
        ("mov.u32 %r1, %pm0;", "%pm0"),
        ("call elsewhere;", "elsewhere"),
        ("ld.global.b32 %r1, [outside];", "outside"),
    ],
)
def test_what_is_not_modelled_is_refused_when_a_thread_reaches_it(statement, named):
    before = ".extern .func elsewhere(); .extern .global .b32 outside;"
    body = f"st.global.b32 [mine], 1; setp.eq.u32 %p1, tid, 1;\n@%p1 {statement}"
    assert output(body, before)[0] == 1
    line = line_of(module_text(body, before), "@%p1")
    with pytest.raises(NotImplementedError, match=f"(?s):{line}: .*{named}.* is not modelled"):
        output(body, before, threads=2)


def test_a_refusal_names_all_that_the_kernel_has():
    body = "mov.u32 %r1, %pm0; add.ftz.s32 %r1, %r1, 1; add.ftz.s32 %r1, %r1, 2; call elsewhere;"
    listed = "add.ftz.s32, the external function elsewhere and the special register %pm0 are not modelled"
    with pytest.raises(NotImplementedError, match=f"{listed}, and a thread reached the special register"):
        output(body, ".extern .func elsewhere();")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("add.s32 %r1, %r99, 1;", "%r99 is not declared"),
        ("add.s32 %r1, %d1, 1;", "%d1 has 64 bits"),
        ("add.s32 %r1, %r2;", "expected 3 operands"),
        ("add.s32 %r1, , %r2;", "missing"),
        ("add.s32 %r1, %r2, 1 mov.b32 %r1, 0;", "unexpected `mov`"),
        ("mov.b32 5, %r1;", "not a register"),
        ("ld.global.v2.b32 {%r1}, [in];", "expected 2 elements"),
        ("ld.global.b32 %r1, [%r2];", "too narrow"),
        ("@%r1 ret;", "%r1 has 32 bits"),
        ("bra nowhere;", "no label nowhere"),
        (".local .b8 huge[1000000000000];", "more than local memory"),
    ],
)
def test_a_mistake_is_an_error_at_its_line(statement, message):
    with pytest.raises(gs.CompileError, match=message) as error:
        output(statement)
    assert error.value.at.line == line_of(module_text(statement), statement)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (
            "ld.global.b32 %r1, [in+-4096]; st.global.b32 [out], %r1;",
            IndexError,
            "read of 4 bytes is outside",
        ),
        ("mov.b64 %d1, 0; st.b32 [%d1], 1;", IndexError, "write of 4 bytes is outside"),
        ("st.shared.b32 [tid+0x1000000], 1;", IndexError, "outside shared memory"),
        (".local .b32 own[2]; st.local.b32 [own+8], 1;", IndexError, "outside the 8 of own"),
        ("atom.global.add.u32 %r1, [out+2], 1;", ValueError, "not at a multiple of 4"),
        ("bar.sync 16;", ValueError, "barriers 0 to 15"),
        ("trap;", AssertionError, "trap"),
    ],
)
def test_what_would_fault_on_a_gpu_raises_on_the_cpu(body, error, message):
    with pytest.raises(error, match=message):
        output(body)


def test_functions_that_the_kernel_does_not_reach_are_not_parsed():
    assert output("st.global.b32 [out], 3;", ".func unused() { this is not ptx }")[0] == 3


def test_32_bit_modules_are_refused():
    with pytest.raises(gs.CompileError, match="address_size 64"):
        gs.loads(HEADER.replace("64", "32"))
