"""The instructions on narrow floats that an H100 lacks, against plain statements of the ISA's rules."""

import numpy as np
import pytest

import gpusync as gs
from tests.ptx.support import module_text

FORMATS = {"e2m1": (2, 1), "e2m3": (2, 3), "e3m2": (3, 2), "e4m3": (4, 3)}
WORDS = 16
GROUP, QUARTER = np.arange(32) // 4, np.arange(32) % 4


def run(body, *columns):
    """Each thread has its words of the columns in %r0, %r1 and so on, and gives all those registers back."""
    given = np.zeros((len(columns[0]), WORDS), np.uint32)
    for index, column in enumerate(columns):
        given[:, index] = column.view(np.uint32) if column.dtype == np.float32 else column
    loads = "".join(f"ld.global.b32 %r{index}, [in+{4 * index}];" for index in range(WORDS))
    stores = "".join(f"st.global.b32 [out+{4 * index}], %r{index};" for index in range(WORDS))
    start = f"mad.wide.u32 in, tid, {4 * WORDS}, in; mad.wide.u32 out, tid, {4 * WORDS}, out;"
    out = np.zeros_like(given)
    gs.loads(module_text(start + loads + body + stores))["k"][1, len(given)](given, out)
    return out.T.copy()


def values(name):
    """The value of each code."""
    exponent_bits, fraction_bits = FORMATS[name]
    exponent, fraction = np.divmod(np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits)
    bias = (1 << exponent_bits - 1) - 1
    magnitudes = ((exponent > 0) + fraction / (1 << fraction_bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([magnitudes, -magnitudes])


def packed(elements, bits):
    """Words of the elements along the last axis, lowest first."""
    return (elements.astype(np.uint32) << np.arange(elements.shape[-1], dtype=np.uint32) * bits).sum(-1)


@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e3m2"])
def test_conversions_round_to_nearest_even_and_saturate(name):
    table, bits = values(name), 4 if name == "e2m1" else 8
    sign = len(table) // 2
    lower, middles = np.arange(sign - 1), np.float32((table[: sign - 1] + table[1:sign]) / 2)
    numbers = [table[:sign], middles, np.nextafter(middles, 0), np.nextafter(middles, 99), [1e9, np.inf]]
    codes = np.concatenate([np.arange(sign), lower + lower % 2, lower, lower + 1, [sign - 1] * 2])
    numbers = np.concatenate(numbers).astype(np.float32)
    pair = f".reg .b{2 * bits} pair;"
    pairs, halves, nans, *_ = run(
        f"""{pair} cvt.rn.satfinite.{name}x2.f32 pair, %r0, %r1; cvt.u32.u{2 * bits} %r0, pair;
        cvt.rn.f16x2.{name}x2 %r1, pair;
        cvt.rn.relu.satfinite.{name}x2.bf16x2 pair, %r2; cvt.u32.u{2 * bits} %r2, pair;""",
        -numbers,
        numbers,
        np.full(len(numbers), 0xFFC0_BF80),
    )
    assert (pairs == (codes + sign << bits) + codes).all()
    assert (halves.view(np.float16).reshape(-1, 2) == table[np.stack([codes, codes + sign], 1)]).all()
    assert (nans == sign - 1 << bits).all()


def test_scales_are_powers_of_two():
    numbers = np.float32([1, 1.5, -4, 0, 2.0**-127, 1.5 * 2.0**-127, 3e38, np.inf, np.nan])
    down, up, finite, back, *_ = run(
        """cvt.rp.ue8m0x2.f32 %h1, %r1, %r0; cvt.rp.satfinite.ue8m0x2.f32 %h2, %r1, %r0;
        cvt.rz.ue8m0x2.f32 %h0, %r1, %r0; cvt.rn.bf16x2.ue8m0x2 %r3, %h0;
        cvt.u32.u16 %r0, %h0; cvt.u32.u16 %r1, %h1; cvt.u32.u16 %r2, %h2;""",
        numbers,
    )
    assert down.tolist() == [127, 127, 129, 0, 0, 0, 254, 255, 255]
    assert up.tolist() == [127, 128, 129, 0, 0, 1, 255, 255, 255]
    assert finite.tolist() == [127, 128, 129, 0, 0, 1, 254, 254, 255]
    wanted = [1, 1, 4, *[2.0**-127] * 3, 2.0**127, np.nan, np.nan]
    np.testing.assert_array_equal((back << 16).view(np.float32), wanted)


def test_stochastic_rounding_adds_the_random_bits_to_those_that_are_dropped():
    rng = np.random.default_rng(0)
    numbers, random = np.float32(rng.uniform(-900, 900, (2, 256))), rng.integers(0, 1 << 16, (2, 256))
    brains, halves, *_ = run(
        "cvt.rs.bf16x2.f32 %r4, %r1, %r0, %r2; cvt.rs.f16x2.f32 %r1, %r1, %r0, %r3; mov.b32 %r0, %r4;",
        *numbers,
        packed(random.T, 16),
        packed(random.T >> 3, 16),
    )
    bits = numbers.view(np.uint32)
    assert (brains == packed((bits + random >> 16).T, 16)).all()
    wanted = (bits + (random >> 3) >> 13 << 13).astype(np.uint32).view(np.float32)
    assert (halves.view(np.float16).reshape(-1, 2) == wanted.T).all()


@pytest.mark.parametrize(("name", "bits"), [("e2m1", 4), ("e4m3", 8)])
def test_stochastic_rounding_of_four_has_no_bias(name, bits):
    numbers, random = np.float32([1.1, -2.7, 0.2, 5.3]), np.random.default_rng(0).integers(0, 1 << 32, 1024)
    body = f""".reg .b{4 * bits} four; cvt.rs.satfinite.{name}x4.f32 four, {{%r3, %r2, %r1, %r0}}, %r4;
        cvt.u32.u{4 * bits} %r0, four;"""
    fours = run(body, *np.tile(numbers[:, None], 1024), random)[0]
    got = values(name)[fours[:, None] >> np.arange(4) * bits & (1 << bits) - 1]
    assert [len(set(column)) for column in got.T] == [2] * 4
    assert (abs(got.mean(0) - numbers) < np.ptp(got, axis=0) / 20).all()


@pytest.mark.parametrize(
    ("kind", "left", "right", "scale", "count"),
    [
        ("f8f6f4", "e2m1", "e3m2", "", 1),
        ("mxf8f6f4.block_scale", "e2m3", "e2m1", ".ue8m0", 1),
        ("mxf4.block_scale", "e2m1", "e2m1", ".ue8m0", 2),
        ("mxf4nvf4.block_scale.scale_vec::4X", "e2m1", "e2m1", ".ue4m3", 4),
    ],
)
def test_products_scale_each_block(kind, left, right, scale, count):
    rng, (k, bits) = np.random.default_rng(0), (32, 8) if "f8f6" in kind else (64, 4)
    a, b = (rng.integers(len(values(name)), size=(lines, k)) for name, lines in ((left, 16), (right, 8)))
    c = np.float32(rng.integers(-9, 9, (16, 8)))

    def fragment(codes, name):
        words = packed(codes.reshape(-1, 8, 2, 4, 32 // bits) << 2 * (name == "e2m1" and bits == 8), bits)
        return words.transpose(2, 0, 1, 3).reshape(-1, 32)

    # Each lane has four scales. The selectors choose a quad's upper pair for A, and its last lane for B.
    codes, byte = rng.integers(4, size=(2, 32, 4)) * (2 if count == 4 else 1), 4 - count
    codes += 54 if count == 4 else 126
    scales = values("e4m3")[codes] if count == 4 else 2.0 ** (codes - 127) if scale else np.ones(codes.shape)
    rows, columns = np.arange(16), np.arange(8)
    x = values(left)[a] * scales[0, rows % 8 * 4 + 2 + rows // 8, byte:].repeat(k // count, 1)
    y = values(right)[b] * scales[1, columns * 4 + 3, byte:].repeat(k // count, 1)
    places = [(GROUP + below, QUARTER * 2 + side) for below in (0, 8) for side in (0, 1)]
    sums, selectors = "{%r6, %r7, %r8, %r9}", f", %r10, {{{byte}, 1}}, %r11, {{{byte}, 3}}" * bool(scale)
    got = run(
        f"""mma.sync.aligned.m16n8k{k}.row.col.kind::{kind}.f32.{left}.{right}.f32{scale}
        {sums}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {sums}{selectors};""",
        *fragment(a, left),
        *fragment(b, right),
        *(c[place] for place in places),
        *packed(codes, 8),
    )
    assert (got[6:10].view(np.float32) == [(x @ y.T + c)[place] for place in places]).all()


ROW = ".shared .align 16 .b8 rows[512]; mov.u32 %r15, rows; mad.lo.u32 %r15, tid, 16, %r15;"
FOUR = "{%r0, %r1, %r2, %r3}"


@pytest.mark.parametrize(("source", "bits"), [("b8", 8), ("b8x16.b6x16_p32", 6), ("b8x16.b4x16_p64", 4)])
def test_loads_unpack_and_transpose_bytes(source, bits):
    elements = np.random.default_rng(0).integers(1 << bits, size=(32, 16))
    stream = (elements[:, :, None] >> np.arange(bits) & 1).reshape(32, -1)
    rows = np.packbits(np.pad(stream, ((0, 0), (0, 128 - 16 * bits)), constant_values=1), 1, "little")
    body = f"""{ROW} st.shared.v4.b32 [%r15], {FOUR}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m16n16.x2.trans.shared.{source} {FOUR}, [%r15];"""
    body += f"ldmatrix.sync.aligned.m8n16.x2.shared.{source} {{%r4, %r5}}, [%r15];" * (bits < 8)
    got, four = run(body, *rows.view(np.uint32).T), QUARTER[:, None] * 4 + np.arange(4)
    wanted = [elements[top + four, GROUP[:, None] + right] for top in (0, 16) for right in (0, 8)]
    wanted += [elements[GROUP[:, None] + top, four] for top in (0, 8) if bits < 8]
    assert (got[: len(wanted)] == packed(np.array(wanted), 8)).all()


def test_stores_transpose_bytes():
    elements = np.random.default_rng(0).integers(256, size=(32, 16))
    rows, columns = QUARTER[:, None] * 2 + [0, 1, 0, 1], GROUP[:, None] + [0, 0, 8, 8]
    got = run(
        f"""{ROW} stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [%r15], {FOUR};
        bar.warp.sync -1; ld.shared.v4.b32 {FOUR}, [%r15];""",
        *(packed(elements[rows + top, columns], 8) for top in range(0, 32, 8)),
    )
    assert (got[:4].T == packed(elements.reshape(32, 4, 4), 8)).all()


def test_reductions_order_zeros_and_drop_or_keep_nans():
    warps = np.float32([[-3, 2] * 16, [-0.0, 0] * 16, [np.nan, -1] * 16, [-np.nan] * 32])
    forms = ["min", "max", "max.abs", "min.NaN", "max.NaN"]
    body = "".join(f"redux.sync.{form}.f32 %r{index}, %r0, -1;" for index, form in enumerate(forms, 1))
    nan = np.uint32(0x7FFFFFFF).view(np.float32)
    wanted = [[-3, 2, 3, -3, 2], [-0.0, 0, 0, -0.0, 0], [-1, -1, 1, nan, nan], [nan] * 5]
    assert (run(body, warps.ravel())[1:6, ::32].T == np.float32(wanted).view(np.uint32)).all()
