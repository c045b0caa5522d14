"""The functions that only AMD has give what Python computes from their definitions."""

import math
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest

import gpusync as gs
from tests.llvm.support import Case, loaded, operand_bytes, results

MATHS = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "rcbrt": lambda a: 1 / np.cbrt(a),
    "exp10": lambda a: 10**a,
    "erf": np.vectorize(math.erf),
    "native_log": np.log,
    "sinpi": lambda a: np.sin(np.pi * a).round(15),
    "cospi": lambda a: np.cos(np.pi * a).round(15),
    "ncdf": np.vectorize(lambda a: math.erfc(-a / math.sqrt(2)) / 2),
    "logb": lambda a: np.floor(np.log2(abs(a))),
    "fmod": np.fmod,
    "remainder": np.vectorize(math.remainder),
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "rhypot": lambda a, b: 1 / np.hypot(a, b),
}
OF_TWO = ("fmod", "remainder", "fdim", "rhypot")


@pytest.mark.parametrize(("type_", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_the_maths_library(type_, dtype):
    a = np.concatenate([np.arange(-16, 16) / 4, np.random.default_rng(0).normal(0, 3, 200)]).astype(dtype)
    b, suffix = np.resize(dtype([0.5, -1, 3, 0.7]), len(a)), f"f{8 * a.itemsize}"
    arguments = {name: f"{type_} %a" + f", {type_} %b" * (name in OF_TWO) for name in MATHS}
    arguments["nextafter"] = arguments["fmod"]
    calls = (f"call {type_} @__ocml_{name}_{suffix}({given})" for name, given in arguments.items())
    *out, next_ = (
        results([Case((type_, type_), type_, call) for call in calls], operand_bytes(a, b))
        .view(dtype)[:, :, 0]
        .T
    )
    for (name, function), result in zip(MATHS.items(), out, strict=True):
        with np.errstate(all="ignore"):
            expected = function(*np.float64([a, b])[: 1 + (name in OF_TWO)])
        np.testing.assert_allclose(result, expected, 8 * np.finfo(dtype).eps, 1e-14, err_msg=name)
    np.testing.assert_array_equal(next_, np.nextafter(a, b))


def doubles(names, *columns):
    given = ", ".join(f"double %{name}" for name in "abc"[: len(columns)])
    cases = [Case(("double",) * 3, "double", f"call double @__ocml_{name}_f64({given})") for name in names]
    return results(cases, operand_bytes(*map(np.float64, columns))).view(np.float64)[:, :, 0].T


def test_the_inverse_error_functions():
    tails = np.concatenate([np.logspace(-300, -1, 50), np.linspace(0.01, 0.99, 99)])
    inverse, of_tail, of_normal = doubles(["erfinv", "erfcinv", "ncdfinv"], tails)
    normal = np.vectorize(NormalDist().inv_cdf)
    np.testing.assert_allclose(of_normal, normal(tails), 1e-14, 1e-16)
    np.testing.assert_allclose(of_tail, -normal(tails / 2) / math.sqrt(2), 1e-14, 1e-16)
    np.testing.assert_allclose(np.vectorize(math.erf)(inverse), tails, 1e-15)
    ends = doubles(["erfinv", "erfcinv"], [-2, -1, 0, 1, 2])
    nan, inf = math.nan, math.inf
    np.testing.assert_array_equal(ends, [[nan, -inf, 0, inf, nan], [nan, nan, inf, 0, -inf]])


def test_scaled_functions_and_lengths():
    x = np.arange(-20, 105) / 4
    np.testing.assert_allclose(doubles(["erfcx"], x)[0], np.exp(x * x) * np.vectorize(math.erfc)(x), 1e-14)
    assert doubles(["erfcx"], [-math.inf, -1e100, 1e200, math.inf])[0].tolist() == pytest.approx(
        [math.inf, math.inf, 1e-200 / math.sqrt(math.pi), 0], rel=1e-15, abs=0
    )
    assert doubles(["scalb"], [3, 3], [4, -1]).tolist() == [[48, 1.5]]
    assert doubles(["len3", "rlen3"], [2], [3], [6]).ravel().tolist() == pytest.approx([7, 1 / 7], rel=1e-15)


def test_conversions_round_in_each_direction():
    numbers = np.int64([(1 << 60) + 1, -(1 << 60) - 1])
    cases = [Case(("i64",), "float", f"call float @__ocml_cvtrt{to}_f32_s64(i64 %a)") for to in "npz"]
    near, far = 2.0**60, 2.0**60 + 2.0**37
    out = results(cases, operand_bytes(numbers)).view(np.float32)[:, :, 0]
    assert out.tolist() == [[near, far, near], [-far, -near, -near]]


def test_directed_rounding_brackets_the_exact_result():
    a, b = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
    exact = {"add": a.astype(float) + b, "mul": a.astype(float) * b, "div": a.astype(float) / b}
    calls = [f"call float @__ocml_{name}_rt{to}_f32(float %a, float %b)" for name in exact for to in "npz"]
    out = results([Case(("float", "float"), "float", call) for call in calls], operand_bytes(a, b))
    for value, (down, up, inwards) in zip(
        exact.values(), out.view(np.float32)[:, :, 0].T.reshape(3, 3, -1), strict=True
    ):
        assert ((down <= value) & (value <= up) & (up <= np.nextafter(down, np.inf))).all()
        assert (inwards == np.where(value < 0, up, down)).all()


@pytest.mark.parametrize(
    ("target", "formats"), [("gfx942", ("e4m3fnuz", "e5m2fnuz")), ("gfx950", ("e4m3fn", "e5m2"))]
)
def test_floats_of_eight_bits(target, formats):
    draw = np.random.default_rng(0)
    bytes_ = np.resize(np.arange(256, dtype=np.uint32), 1024)
    numbers = np.ldexp(draw.integers(-64, 64, 1024), draw.integers(-24, 13, 1024)).astype(np.float32)
    cases = []
    for name in ("fp8", "bf8"):
        cases.append(Case(("i32",), "float", f"call float @llvm.amdgcn.cvt.f32.{name}(i32 %a, i32 0)"))
        cases.append(
            Case(
                ("i32", "float"),
                "i32",
                f"call i32 @llvm.amdgcn.cvt.pk.{name}.f32(float %b, float 0.0, i32 0, i1 false)",
            )
        )
    out = results(cases, operand_bytes(bytes_, numbers), target)
    for position, name in enumerate(formats):
        dtype = getattr(ml_dtypes, f"float8_{name}")
        widened, narrowed = out.view(np.float32)[:, 2 * position, 0], out[:, 2 * position + 1, 0].view(dtype)
        np.testing.assert_array_equal(widened, bytes_.astype(np.uint8).view(dtype).astype(np.float32))
        np.testing.assert_array_equal(narrowed.astype(np.float32), numbers.astype(dtype).astype(np.float32))


def test_fields_bytes_and_dot_products():
    expected = {
        "llvm.amdgcn.ubfe.i32(i32 %a, i32 20, i32 12)": 0x84F,
        "llvm.amdgcn.sbfe.i32(i32 %a, i32 20, i32 4)": 0xFFFFFFFF,
        "llvm.amdgcn.perm(i32 %a, i32 %b, i32 218893063)": 0xFF00FF84,
        "llvm.amdgcn.alignbyte(i32 %a, i32 %b, i32 1)": 0x01000000 | 0x000102,
        "llvm.amdgcn.sdot4(i32 %a, i32 %b, i32 5, i1 false)": 5 + 1 * 3 + 2 * 2 - 13 * 1,
        "__ockl_sdot8(i32 %a, i32 %a, i32 0, i1 false)": 64 + 16 + 1 + 9 + 4 + 1,
        "__ockl_mul24_i32(i32 %a, i32 2)": 2 * (0xF30201 - (1 << 24)),
        "__ockl_mul_hi_u32(i32 %a, i32 16)": 8,
    }
    cases = [Case(("i32", "i32"), "i32", f"call i32 @{call}") for call in expected]
    out = results(cases, operand_bytes(np.uint32([0x84F30201]), np.uint32([0x00010203])))
    assert out.view(np.uint32)[0, :, 0].tolist() == [value % (1 << 32) for value in expected.values()]


def dpp(value, control, rows=15):
    arguments = f"i32 0, i32 {value}, i32 {control}, i32 {rows}, i32 15, i1 false"
    return f"call i32 @llvm.amdgcn.update.dpp.i32({arguments})"


def test_lanes_exchange_values():
    lane = np.arange(64, dtype=np.int32)
    count = "call i32 @llvm.amdgcn.mbcnt"
    steps = [(0x111, 15), (0x112, 15), (0x114, 15), (0x118, 15), (0x142, 10), (0x143, 12)]
    scan = [
        f"%d{n} = {dpp(f'%s{n}', *step)}; %s{n + 1} = add i32 %s{n}, %d{n}" for n, step in enumerate(steps)
    ]
    expected = {
        "; ".join(["%s0 = freeze i32 %a", *scan, "freeze i32 %s6"]): lane.cumsum(),
        dpp("%a", 0b00011011): lane ^ 3,
        dpp("%a", 0x101): np.where(lane % 16 < 15, lane + 1, 0),
        dpp("%a", 0x13C): np.roll(lane, 1),
        "call i32 @llvm.amdgcn.ds.swizzle(i32 %a, i32 16415)": lane ^ 16,
        "%n = mul i32 %a, -4; call i32 @llvm.amdgcn.ds.bpermute(i32 %n, i32 %a)": -lane % 64,
        "call i32 @llvm.amdgcn.readlane.i32(i32 %a, i32 40)": 40,
        f"%n = {count}.lo(i32 5, i32 0); {count}.hi(i32 2, i32 %n)": sum(lane > bit for bit in (0, 2, 33)),
    }
    out = results([Case(("i32",), "i32", code) for code in expected], operand_bytes(lane)).view(np.int32)
    for (code, values), result in zip(expected.items(), out[:, :, 0].T, strict=True):
        assert (result == values).all(), code


COPY = """@tile = addrspace(3) global [128 x i32] undef
define amdgpu_kernel void @k(ptr addrspace(1) %data, i1 %waits) {
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %p = getelementptr i32, ptr addrspace(1) %data, i32 %thread
  %first = and i32 %thread, 64
  %q = getelementptr i32, ptr addrspace(3) @tile, i32 %first
  call void @llvm.amdgcn.load.async.to.lds(ptr addrspace(1) %p, ptr addrspace(3) %q, i32 4, i32 0, i32 0)
  call void @llvm.amdgcn.asyncmark()
  br i1 %waits, label %wait, label %meet
wait:
  call void @llvm.amdgcn.wait.asyncmark(i16 0)
  br label %meet
meet:
  call void @_Z13__syncthreadsv()
  %other = xor i32 %thread, 127
  %slot = getelementptr i32, ptr addrspace(3) @tile, i32 %other
  %value = load i32, ptr addrspace(3) %slot
  store i32 %value, ptr addrspace(1) %p
  ret void
}"""


def test_an_asynchronous_copy_needs_its_wait():
    launch, data = loaded(COPY, "gfx950")["k"][1, 128], np.arange(128, dtype=np.int32)
    report = gs.check(launch, data, True)
    assert report.ok and (report.outputs[0] == data[::-1]).all()
    assert {each.kind for each in gs.check(launch, data, False).findings} == {"race"}
