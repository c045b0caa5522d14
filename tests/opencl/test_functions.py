"""The values of the built-in functions, against NumPy's and Python's."""

import functools
import math

import numpy as np
import pytest

import gpusync as gs
from tests.support import IS_SLOW, slow

TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"long": "i8", "ulong": "u8", "half": "f2", "float": "f4", "double": "f8"}
INTEGERS = list(TYPES)[:8] if IS_SLOW else ["char"]


def evaluated(load, type_, cases, inputs, length="", block=None, **options):
    """By expression, its result for each element of a, b and c. `cases` gives each one's type."""
    width, count = int(length or 1), len(inputs[0])
    reads = (f"{x} = vload{length}(i, {x.upper()})" if length else f"{x} = {x.upper()}[i]" for x in "abc")
    lines = [
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        f"kernel void k(global {type_}* A, global {type_}* B, global {type_}* C, global long* out) {{",
        f"size_t i = get_global_id(0); {type_}{length} {', '.join(reads)}, second; int{length} n;",
    ]
    for row, (expression, result) in enumerate(cases.items()):
        start = f"((global {result}*)(out + {row * count}))"
        lines.append(
            f"vstore{length}({expression}, i, {start});" if length else f"{start}[i] = {expression};"
        )
    out, block = np.zeros((len(cases), count), np.int64), block or count // width
    load("\n".join([*lines, "}"]), **options)["k"][count // width // block, block](*inputs, out)
    return {text: row.view(TYPES[cases[text]])[:count] for text, row in zip(cases, out, strict=True)}


def assert_values(load, type_, cases, inputs, tolerance=0, **options):
    """Each case is an expression, with its type and its values."""
    results = evaluated(load, type_, {text: case[0] for text, case in cases.items()}, inputs, **options)
    for text, (_, expected) in cases.items():
        result = results[text]
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, np.array(expected, result.dtype), tolerance, err_msg=text)
        else:
            wrapped = np.array([int(each) % 2**64 for each in expected], np.uint64).astype(result.dtype)
            np.testing.assert_array_equal(result, wrapped, text)


def integers(type_, count=192):
    dtype, random = np.dtype(TYPES[type_]), np.random.default_rng(0)
    limits = np.iinfo(dtype)
    edges = np.array([0, 1, 2, limits.max, limits.max - 1, limits.min, limits.min + 1], dtype)
    drawn = np.frombuffer(random.bytes(3 * count * dtype.itemsize), dtype)
    return np.where(random.random(3 * count) < 0.4, random.choice(edges, 3 * count), drawn).reshape(3, -1)


@pytest.mark.parametrize("type_", INTEGERS)
def test_functions_of_integers(load, type_):
    inputs, limits = integers(type_), np.iinfo(TYPES[type_])
    bits, length = limits.bits, "3" if limits.bits < 32 else ""

    def fitted(number, limits=limits):
        return min(max(number, limits.min), limits.max)

    functions = {
        "abs(a)": lambda a, b, c: abs(a),
        "abs_diff(a, b)": lambda a, b, c: abs(a - b),
        "add_sat(a, b)": lambda a, b, c: fitted(a + b),
        "sub_sat(a, b)": lambda a, b, c: fitted(a - b),
        "hadd(a, b)": lambda a, b, c: a + b >> 1,
        "rhadd(a, b)": lambda a, b, c: a + b + 1 >> 1,
        "mul_hi(a, b)": lambda a, b, c: a * b >> bits,
        "mad_hi(a, b, c)": lambda a, b, c: (a * b >> bits) + c,
        "mad_sat(a, b, c)": lambda a, b, c: fitted(a * b + c),
        "clamp(a, min(b, c), max(b, c))": lambda a, b, c: sorted([a, b, c])[1],
        f"max(a, ({type_})3)": lambda a, b, c: max(a, 3),
        "clz(a)": lambda a, b, c: bits - (a % 2**bits).bit_length(),
        "ctz(a)": lambda a, b, c: (a & -a).bit_length() - 1 if a else bits,
        "popcount(a)": lambda a, b, c: (a % 2**bits).bit_count(),
        "rotate(a, b)": lambda a, b, c: a % 2**bits * (1 + 2**bits) >> bits - b % bits,
        "bitselect(a, b, c)": lambda a, b, c: a & ~c | b & c,
        "select(a, b, c)": lambda a, b, c: b if (c >> bits - 1 if length else c) else a,
    }
    rows = inputs.T.tolist()
    cases = {
        f"as_{type_}{length}({text})": (type_, [function(*row) for row in rows])
        for text, function in functions.items()
    }
    for to in ("char", "ushort", "int", "ulong"):
        cases[f"convert_{to}{length}(a)"] = to, [a for a, *_ in rows]
        cases[f"convert_{to}{length}_sat(a)"] = to, [fitted(a, np.iinfo(TYPES[to])) for a, *_ in rows]
    assert_values(load, type_, cases, inputs, length=length)


def towards(mode, exact, dtype):
    """The number of this type that is next to `exact` in a rounding mode's direction."""
    near = dtype(exact)
    is_upwards = mode == "rtp" or (mode == "rtz" and exact < 0)
    if mode != "rte" and (float(near) < exact if is_upwards else float(near) > exact):
        return np.nextafter(near, dtype(math.inf if is_upwards else -math.inf))
    return near


@slow
def test_conversions_round_in_each_mode(load):
    inputs = integers("long")
    whole, halves = inputs[0].tolist(), (inputs[1] % 2000 - 1000) / 4
    fine, cases = (inputs[2] % 100003 / 8).tolist(), {}
    for mode, rounded in {"rte": np.rint, "rtz": np.trunc, "rtp": np.ceil, "rtn": np.floor}.items():
        for to, dtype in {"float": np.float32, "double": np.float64}.items():
            cases[f"convert_{to}_{mode}(a)"] = to, [towards(mode, each, dtype) for each in whole]
        quarter = "((b % 2000 + 2000) % 2000 - 1000) / 4.0f"
        cases[f"convert_char_sat_{mode}({quarter})"] = "char", rounded(halves).clip(-128, 127)
        eighth = "(c % 100003 + 100003) % 100003 / 8.0f"
        stored = f"(vstore_half_{mode}({eighth}, 1, (half*)&n), vload_half(1, (half*)&n))"
        cases[stored] = "float", [towards(mode, each, np.float16) for each in fine]
    assert_values(load, "long", cases, inputs)


@pytest.mark.parametrize("type_", ["half", "float", "double"] if IS_SLOW else ["float"])
def test_functions_of_floats(load, type_):
    inputs = np.random.default_rng(0).uniform(0.1, 4, (3, 64)).astype(TYPES[type_])
    inputs[0, ::3] *= -1
    a, b, c = inputs.astype(float)
    x, y = a.reshape(-1, 4), b.reshape(-1, 4)
    share = (b / 4).clip(0, 1)
    floats = {
        "exp(a)": np.exp(a),
        "rsqrt(b)": b**-0.5,
        "sinpi(b / 8)": np.sin(b / 8 * math.pi),
        "atan2pi(a, b)": np.arctan2(a, b) / math.pi,
        "powr(b, a)": b**a,
        "rootn(a, 3)": np.cbrt(a),
        "pown(a, 3)": a**3,
        "ldexp(a, 3)": a * 8,
        "mad(b, b, c)": b * b + c,
        "maxmag(a, b)": np.where(abs(a) > b, a, b),
        f"fmin(a, ({type_})1)": np.minimum(a, 1),
        "degrees(a)": np.degrees(a),
        f"mix(b, c, ({type_})0.25)": b + (c - b) / 4,
        f"step(({type_})1, a)": a >= 1,
        f"smoothstep(({type_})0, ({type_})4, b)": share**2 * (3 - 2 * share),
        "sign(a)": np.sign(a),
        "fract(a, &second)": a % 1,
        "(modf(a, &second), second)": np.trunc(a),
        "(sincos(a, &second), second)": np.cos(a),
        f"({type_}4)dot(b, b)": (y * y).sum(1).repeat(4),
        f"({type_}4)distance(a, b)": np.linalg.norm(x - y, axis=1).repeat(4),
        "normalize(a)": (x / np.linalg.norm(x, axis=1, keepdims=True)).ravel(),
        "cross(rint(a), rint(b))": np.pad(
            np.cross(x.round()[:, :3], y.round()[:, :3]), [(0, 0), (0, 1)]
        ).ravel(),
    }
    cases = {text: (type_, values) for text, values in floats.items()}
    cases |= {
        "(frexp(a, &n), n)": ("int", np.frexp(a)[1]),
        "(remquo(a, b, &n), n)": ("int", np.rint(a / b)),
        "(lgamma_r(a, &n), n)": ("int", np.sign([*map(math.gamma, a)])),
        "convert_int4(isless(a, b))": ("int", -1 * (a < b)),
        "convert_int4(signbit(a))": ("int", -1 * (a < 0)),
        "(int4)isless(a.x, b.x)": ("int", (a < b)[::4].repeat(4)),
        "(int4)any(a > b)": ("int", (x > y).any(1).repeat(4)),
        "shuffle2((int4)(1, 2, 3, 4), (int4)(5, 6, 7, 8), convert_uint4(b * 4))": ("int", b * 4 // 1 % 8 + 1),
    }
    assert_values(load, type_, cases, inputs, 4 * np.finfo(TYPES[type_]).eps, length="4")


def test_special_values_are_those_of_the_specification(load):
    cases = {
        "sinpi(-3.0)": -0.0,
        "cospi(1e308)": 1.0,
        "tanpi(1.5)": -math.inf,
        "powr(0.0, 0.0)": math.nan,
        "powr(-0.0, -1.0)": math.inf,
        "rootn(DBL_MAX, 8)": 2.0**128,
        "rootn(-4.0, 2)": math.nan,
        "fract(-1e-300, &second)": 1 - 2.0**-53,
        "sign((double)NAN)": 0.0,
        "length((double2)(0x3p1000, 0x4p1000))": 5 * 2.0**1000,
        "normalize((double2)(-INFINITY, 1)).x": -1.0,
        "normalize((double2)0).x": 0.0,
        "ilogb(0.0)": -(2.0**31),
    }
    results = evaluated(load, "double", dict.fromkeys(cases, "double"), np.zeros((3, 1)))
    assert {text: repr(float(each[0])) for text, each in results.items()} == {
        text: repr(value) for text, value in cases.items()
    }


def by_group(values, sizes, function):
    """`function` of each stretch of values, whose lengths are `sizes` over and over."""
    ends = np.cumsum(np.tile(sizes, len(values) // sum(sizes)))[:-1]
    return np.concatenate([np.broadcast_to(function(each), len(each)) for each in np.split(values, ends)])


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"] if IS_SLOW else ["gfx942"])
@pytest.mark.parametrize("type_", ["int", "ulong", "double"] if IS_SLOW else ["int"])
def test_functions_of_groups(load, type_, target):
    """A work-group of 100 ends in a sub-group that is not full."""
    inputs = np.random.default_rng(0).integers(-50, 50, (3, 200)).astype(TYPES[type_])
    a, waves = inputs[0], [64, 36] if target == "gfx942" else [32, 32, 32, 4]
    sub, whole = (functools.partial(by_group, a, sizes) for sizes in (waves, [100]))
    expected = {}
    for group, each in {"sub_group": sub, "work_group": whole}.items():
        expected |= {
            f"{group}_reduce_max(a)": each(np.max),
            f"{group}_scan_inclusive_min(a)": each(np.minimum.accumulate),
            f"{group}_scan_exclusive_add(a)": each(lambda x: x.cumsum() - x),
            f"{group}_broadcast(a, 3)": each(lambda x: x[3]),
            f"{group}_any(a == 7)": each(lambda x: (x == 7).any()),
            f"{group}_all(a != 9)": each(lambda x: (x != 9).all()),
        }
    expected |= {
        "get_sub_group_size()": sub(len),
        "get_sub_group_local_id()": sub(lambda x: np.arange(len(x))),
        "get_num_sub_groups()": [len(waves)] * 200,
        "sub_group_shuffle_xor(a, 3)": a[np.arange(200) ^ 3],
        "sub_group_clustered_rotate(a, 1, 4)": np.roll(a.reshape(-1, 4), -1, 1).ravel(),
        "sub_group_clustered_reduce_add(a, 4)": by_group(a, [4], np.sum),
        "sub_group_ballot_exclusive_scan(sub_group_ballot(a > 9))": sub(lambda x: (x > 9).cumsum() - (x > 9)),
        "a > 9 ? sub_group_non_uniform_scan_inclusive_add(a) : 0": sub(
            lambda x: (x * (x > 9)).cumsum() * (x > 9)
        ),
        "a > 9 ? sub_group_elect() : 0": sub(lambda x: ((x > 9).cumsum() == 1) & (x > 9)),
    }
    cases = {text: (type_, values) for text, values in expected.items()}
    assert_values(load, type_, cases, inputs, block=100, arch=target)


def test_atomics_update_by_their_types(load):
    kernel = load("""
        kernel void k(global int* s, global uint* u, global long* l, global atomic_float* f) {
          int i = get_global_id(0) - 10;
          global atomic_int* a = (global atomic_int*)s;
          atomic_min(s, i); atom_max(s + 1, i); atomic_sub(s + 2, i); atomic_dec(s + 3);
          atomic_fetch_min(a + 4, i); atomic_fetch_xor_explicit(a + 5, i, memory_order_relaxed);
          int seen = 0;
          while (!atomic_compare_exchange_weak(a + 6, &seen, seen + 2)) {}
          if (!atomic_flag_test_and_set((global atomic_flag*)a + 7)) atomic_inc(s + 8);
          if (atomic_cmpxchg(s + 9, 0, 5) == 5) atomic_inc(s + 10);
          atomic_max(u, i); atomic_or(u + 1, i & 0x30); atomic_fetch_max((global atomic_uint*)u + 2, i);
          atom_add(l, (long)i << 32); atom_min(l + 1, (long)i << 32);
          atomic_fetch_add(f, 0.5f); atomic_exchange(f + 1, 2.5f); atomic_fetch_min(f + 2, (float)i);
        }""")["k"]
    s, u, wide, f = (np.zeros(size, code) for size, code in [(11, "i4"), (3, "u4"), (2, "i8"), (3, "f4")])
    kernel[3, 33](s, u, wide, f)
    i = np.arange(99) - 10
    assert s.tolist() == [-10, 88, -i.sum(), -99, -10, np.bitwise_xor.reduce(i), 198, 1, 1, 5, 98]
    assert u.tolist() == [2**32 - 1, 0x30, 2**32 - 1]
    assert wide.tolist() == [int(i.sum()) << 32, -10 << 32]
    assert f.tolist() == [49.5, 2.5, -10]


def test_asynchronous_copies_move_their_elements(load):
    kernel = load("""
        kernel void k(global const float3* in, global float3* out) {
          local float3 tile[20];
          event_t event = async_work_group_strided_copy(tile, in + get_group_id(0), 20, 2, 0);
          wait_group_events(1, &event);
          event = async_work_group_copy(out + 20 * get_group_id(0), tile, 20, 0);
          wait_group_events(1, &event);
        }""")["k"]
    given, out = np.arange(160, dtype=np.float32).reshape(40, 4), np.zeros((40, 4), np.float32)
    kernel[2, (3, 2)](given, out)
    np.testing.assert_array_equal(out, np.concatenate([given[::2], given[1::2]]))


@pytest.mark.parametrize(
    ("grid", "block", "axes"), [((2, 1), (3, 1), 2), *[(2, 3, 1), ((2, 3, 2), (2, 1, 3), 3)] * IS_SLOW]
)
def test_a_work_item_knows_its_place(load, grid, block, axes):
    kernel = load("""
        kernel void k(global long8* out) {
          local int tile[1];
          int* generic_pointer = get_global_id(0) ? (int*)tile : (int*)out;
          out[get_global_linear_id()] = (long8)(get_work_dim(), get_global_id(2), get_global_id(1),
              get_global_id(0), get_group_id(0), get_global_size(3), get_local_id(get_work_dim() - 1),
              to_local(generic_pointer) ? get_fence(generic_pointer) : -1L);
        }""")["k"]
    groups, items = (np.pad(np.atleast_1d(each), (0, 3 - axes), constant_values=1) for each in (grid, block))
    z, y, x = (each.ravel() for each in np.indices((groups * items)[::-1]))
    out = np.zeros((len(x), 8), np.int64)
    last = [x, y, z][axes - 1] % items[axes - 1]
    expected = np.stack(np.broadcast_arrays(axes, z, y, x, x // items[0], 1, last, np.where(x, 1, -1)), 1)
    kernel[grid, block](out)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(gs.check(kernel[grid, block], out * 0).outputs[0], expected)


def test_printf_prints_vectors(load, capfd):
    load(r"""
        kernel void k(char c) {
          printf("%d %s %4.1v2hlf %#v3hhx %v2ld 100%%v2d %lu %c\n", c, "text", (float2)(1, 2.5f),
                 (uchar3)(1, 2, 255), (long2)(-1, 1L << 40), ULONG_MAX, 'x');
        }""")["k"][1, 1](-3)
    assert capfd.readouterr().out == f"-3 text  1.0, 2.5 0x1,0x2,0xff -1,{2**40} 100%v2d {2**64 - 1} x\n"
