"""Each instruction gives what LLVM's own code for the host gives, on random and on extreme operands."""

import ctypes
from fractions import Fraction

import numpy as np
import pytest
from llvmlite import binding

from gpusync.targets.llvm import Machine
from tests.llvm.cases import GROUPS
from tests.llvm.support import SLOT, Case, aligned, body, operand_bytes, results

THREADS = 512


def operands():
    """Each byte, or each whole operand, is now and then all zeros, all ones or next to a sign's change."""
    draw = np.random.default_rng(0)
    given = aligned(THREADS, 3, SLOT)
    extremes = draw.choice([0, 0, 255, 255, 1, 127, 128, 63], given.shape)
    is_extreme = draw.random(given.shape) < draw.choice([0, 0.5, 1], (THREADS, 1, 1))
    given[:] = np.where(is_extreme, extremes, draw.integers(0, 256, given.shape))
    given[:27] = np.array(list(np.ndindex(3, 3, 3))).reshape(27, 3, 1) * 255 // 2
    given[27:60, 1] = given[27:60, 0]
    return given


def on_the_host(cases, given):
    # MCJIT may put code and constants more than 2 GiB apart.
    machine, out = Machine.host(codemodel="jitdefault"), aligned(len(given), len(cases), SLOT)
    module = machine.parse(f"define void @f(ptr %in, ptr %out) {{\n{body(cases)}\nret void\n}}")
    with binding.create_mcjit_compiler(module, machine.new_target_machine()) as engine:
        engine.finalize_object()
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address("f"))
        for row, result in zip(given, out, strict=True):
            function(row.ctypes.data, result.ctypes.data)
    return out


@pytest.mark.parametrize("group", GROUPS)
def test_results_are_those_of_llvm(group):
    cases, given = GROUPS[group], operands()
    differs = (results(cases, given) != on_the_host(cases, given)).any(axis=(0, 2))
    assert [case.code for case, is_wrong in zip(cases, differs, strict=True) if is_wrong] == []


def test_what_llvm_leaves_undefined_is_as_on_the_hardware():
    words = ("i32", "i32")
    cases = [
        Case(words, "i32", code) for code in ("shl i32 1, %a", "udiv i32 %a, %b", "sdiv i32 -2147483648, -1")
    ]
    out = results(cases, operand_bytes(np.int32([33]), np.int32([0])))
    assert out.view(np.int32)[0, :, 0].tolist() == [2, -1, -(1 << 31)]


@pytest.mark.parametrize(
    ("type_", "bits"),
    [
        ("float", {"-inf": 0xFF800000, "+qnan": 0x7FC00000, "f0x3F800001": 0x3F800001, "0.1": 0x3DCCCCCD}),
        ("float", {"0xFFF0000000000000": 0xFF800000, "-nan(0x1)": 0xFFC00001, "1.500000e+00": 0x3FC00000}),
        ("bfloat", {"0xR3F81": 0x3F81, "1.007810e+00": 0x3F81, "+inf": 0x7F80, "f0x0001": 1}),
        ("half", {"0xH3C01": 0x3C01, "-2.0": 0xC000, "+snan(0x1)": 0x7C01}),
    ],
)
def test_floats_are_read_as_every_release_writes_them(type_, bits):
    out = results([Case((), type_, f"freeze {type_} {text}") for text in bits], aligned(1, 3, SLOT))
    assert out.view(np.uint32)[0, :, 0].tolist() == list(bits.values())


def test_halves_are_rounded_once():
    a, b = np.random.default_rng(0).integers(0, 0x7C00, (2, THREADS), np.uint16).view(np.float16)
    cases = [
        Case(("half", "half"), "half", f"{opcode} half %a, %b") for opcode in ("fadd", "fsub", "fmul", "fdiv")
    ]
    cases.append(Case(("half",), "half", "fmul half %a, 0xHBC00"))
    with np.errstate(all="ignore"):
        expected = [a + b, a - b, a * b, a / b, -a]
    np.testing.assert_array_equal(results(cases, operand_bytes(a, b)).view(np.float16)[:, :, 0].T, expected)


@pytest.mark.parametrize("bits", [96, 128, 256])
def test_wide_division_is_pythons(bits):
    """The host's LLVM would need a library for it."""
    t, given = f"i{bits}", operands()
    for row, bytes_ in zip(given, range(THREADS), strict=True):
        row[1, bytes_ % 40 + 1 :], row[1, 0] = 0, row[1, 0] | 1
    cases = [Case((t, t), t, f"{opcode} {t} %a, %b") for opcode in ("udiv", "urem", "sdiv", "srem")]
    for row, out in zip(given, results(cases, given), strict=True):
        expected = []
        for is_signed in (False, True):
            a, b = (int.from_bytes(each[: bits // 8], "little", signed=is_signed) for each in row[:2])
            quotient = int(Fraction(a, b))
            expected += [quotient % (1 << bits), (a - quotient * b) % (1 << bits)]
        assert [int.from_bytes(each, "little") for each in out] == expected
