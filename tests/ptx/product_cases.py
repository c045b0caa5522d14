"""Kernels that each make one `wgmma` or 8-bit `mma`, on generated matrices and descriptors.

Each block has its own shared memory, registers and descriptors. All of its shared memory holds elements, so
any descriptor names a matrix.
"""

import functools
import itertools
import zlib
from typing import NamedTuple

import numpy as np

THREADS, REGION = 128, 16384
"""A lies in the first region of shared memory, and B in the second."""
FORMATS = {"f32": (8, 23), "tf32": (8, 23), "f16": (5, 10), "bf16": (8, 7), "e4m3": (4, 3), "e5m2": (5, 2)}
BITS = {name: 1 + sum(fields) for name, fields in FORMATS.items()} | {"s32": 32, "s8": 8, "u8": 8, "b1": 1}
FLAVOURS = ("near one", "spread", "anywhere", "tiny", "huge", "mostly zero", "special", "cancelling")
TYPES = [
    *(f"{sum_}.f16.f16" for sum_ in ("f32", "f16")),
    "f32.bf16.bf16",
    "f32.tf32.tf32",
    *map(".".join, itertools.product(("f32", "f16"), ("e4m3", "e5m2"), ("e4m3", "e5m2"))),
    *map(".".join, itertools.product(("s32",), ("s8", "u8"), ("s8", "u8"))),
    "s32.b1.b1",
]
OTHERS = 8
"""A thread's words before its accumulators: four of A, then two of B or else the metadata and `scale-d`."""


class Case(NamedTuple):
    types: str
    n: int
    """The N of a `wgmma`, or 0 for an `mma`. For an `mma`, `is_sparse` only halves K."""
    in_registers: bool = True
    is_sparse: bool = False
    options: int = 0
    """Its bits choose the negations, the transposes, the selector and `.satfinite`."""

    @property
    def sums(self):
        return max(self.n, 8) * BITS[self.types[:3]] // 64

    @property
    def transposes(self):
        has_halves = BITS[self.types.split(".")[1]] == 16
        return [has_halves * (self.options >> bit & 1) for bit in (2, 3)]

    @property
    def instruction(self):
        bits, sums = BITS[self.types.split(".")[1]], _vector("d", self.sums)
        if not self.n:
            a, b = ("{x0, x1}", "{x4}") if self.is_sparse else ("{x0, x1, x2, x3}", "{x4, x5}")
            opcode = f"mma.sync.aligned.m16n8k{32 >> self.is_sparse}.row.col.{self.types}.{self.types[:3]}"
            return f"{opcode} {sums}, {a}, {b}, {sums};"
        operands = [sums, _vector("x", 4) if self.in_registers else "a", "b"]
        operands += ["x4", self.options >> 4 & (bits > 8)] * self.is_sparse + ["p"]
        if self.types[0] == "f":
            operands += [1 - 2 * (self.options >> bit & 1) for bit in (0, 1)]
            operands += self.transposes[self.in_registers :] * (bits == 16)
        last = ".and.popc" if bits == 1 else ".satfinite" * (self.types[0] == "s" and self.options & 1)
        shape = f"m64n{self.n}k{256 // bits << self.is_sparse}"
        opcode = f"wgmma.mma_async{'.sp' * self.is_sparse}.sync.aligned.{shape}.{self.types}{last}"
        return f"""wgmma.fence.sync.aligned; {opcode} {", ".join(map(str, operands))};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""


def _vector(letter, count):
    return "{" + ", ".join(f"{letter}{number}" for number in range(count)) + "}"


def _random(*key):
    """A source of 32-bit draws that do not depend on NumPy's version."""
    generator = np.random.PCG64(zlib.crc32(repr(key).encode()))
    return lambda *shape: (generator.random_raw(shape) >> np.uint64(32)).astype(np.int64)


@functools.cache
def cases(rounds):
    """In each round, every type comes dense and sparse, with A in registers and in shared memory."""
    found = [Case(types, 0, True, half) for types in TYPES if ".e" in types for half in (False, True)]
    for round_, types, *form in itertools.product(range(rounds), TYPES, (False, True), (False, True)):
        width, options = map(int, _random(round_, types, *form)(2))
        n = 8 * (1 + width % (32 if round_ % 2 else 3))
        if not (form[1] and "b1" in types):
            found.append(Case(types, n - n % 16 * (types[0] == "s" and n > 32), *form, options % 32))
    return list(dict.fromkeys(found))


def kernel_text(case):
    """`product(shared, descriptors, registers)` leaves its results in the registers' array."""
    words = OTHERS + case.sums
    loads = [f"ld.global.b32 x{index}, [mine+{4 * index}];" for index in range(6)]
    loads += [f"ld.global.b32 d{index}, [mine+{4 * (OTHERS + index)}];" for index in range(case.sums)]
    stores = [f"st.global.b32 [mine+{4 * (OTHERS + index)}], d{index};" for index in range(case.sums)]
    return f""".version 8.7\n.target sm_90a\n.address_size 64
.visible .entry product(.param .u64 shared, .param .u64 descriptors, .param .u64 registers) {{
.reg .pred p; .reg .b32 t, block, at, base, x<6>, d<{case.sums}>; .reg .b64 in, mine, a, b, w<2>;
.shared .align 1024 .b8 tiles[{2 * REGION}];
mov.u32 t, %tid.x; mov.u32 block, %ctaid.x; mov.u32 base, tiles; shl.b32 at, t, 4;
ld.param.u64 in, [shared]; mad.wide.u32 in, block, {2 * REGION}, in;
fill: mad.wide.u32 mine, at, 1, in; ld.global.v2.b64 {{w0, w1}}, [mine];
add.u32 x0, base, at; st.shared.v2.b64 [x0], {{w0, w1}};
add.u32 at, at, {16 * THREADS}; setp.lt.u32 p, at, {2 * REGION}; @p bra fill;
fence.proxy.async; bar.sync 0;
ld.param.u64 in, [descriptors]; mad.wide.u32 in, block, 16, in; ld.global.v2.b64 {{a, b}}, [in];
bfe.u32 base, base, 4, 14; mad.wide.u32 a, base, 1, a; mad.wide.u32 b, base, 1, b;
mad.lo.u32 t, block, {THREADS}, t; ld.param.u64 mine, [registers]; mad.wide.u32 mine, t, {4 * words}, mine;
{" ".join(loads)} setp.ne.u32 p, x5, 0;
{case.instruction}
{" ".join(stores)}
}}"""


def _words(type_, flavour, draw, count):
    """`count` 32-bit words, filled with elements."""
    if type_ not in FORMATS:
        near_limit = type_ == "s32" and flavour in ("huge", "special")
        return ((draw(count) % (1 << 18) - (1 << 17)) ^ 1 << 31 if near_limit else draw(count)).astype(
            np.uint32
        )
    (exponent_bits, fraction_bits), bits = FORMATS[type_], BITS[type_]
    count, top, bias = count * 32 // bits, (1 << exponent_bits) - 1, (1 << exponent_bits - 1) - 1
    fraction, choice, chance = draw(count) % (1 << fraction_bits), draw(count), draw(count)
    exponent = {
        "spread": bias - 7 + choice % 13,
        "anywhere": choice % top,
        "tiny": np.where(chance % 4 == 0, choice % (bias + 1), choice % 2),
        "huge": np.minimum(bias + bias // 2 - 2 + choice % 4, top - 1),
        "cancelling": np.full(count, bias),
    }.get(flavour, bias - 2 + choice % 4)
    magnitude = exponent << fraction_bits | (fraction & 3 if flavour == "cancelling" else fraction)
    if flavour == "mostly zero":
        magnitude = np.where(chance % 5, 0, choice % top << fraction_bits | fraction)
    if flavour == "special":
        specials = np.array([0, 0, top << fraction_bits, top << fraction_bits, (1 << bits - 1) - 1])
        magnitude = np.where(chance % 40, magnitude, specials[choice % 5])
    return (magnitude | draw(count) % 2 << bits - 1).astype(f"u{bits // 8}").view(np.uint32)


def _descriptor(draw, block, region, lines, bytes_, is_mn_major):
    """Every swizzle, at first with the usual offsets, and in later blocks with any multiples of 16 bytes."""
    mode, is_usual = block % 4, block % 32 < 8
    width = 256 >> mode if mode else 16
    start, leading, stride, base_offset = map(int, draw(4))
    unit = 8 * width if is_usual else 16
    most = (REGION - 3072) // (max(lines * 2 // 16 if is_mn_major else lines // 8, 4) + 4)
    leading, stride = (each % (most // unit + 1) * unit for each in (leading, stride))
    start = start % max(width // bytes_, 1) * bytes_ * (not is_mn_major) if is_usual else start % 64 * 16
    base_offset = base_offset % 8 if block % 32 >= 16 else 0
    return (region * REGION + start) >> 4 | leading << 12 | stride << 28 | base_offset << 49 | mode << 62


def _metadata(draw, type_):
    choices = [4, 14] if type_ == "tf32" else [code for code in range(16) if code % 5]
    return (np.array(choices)[draw(THREADS, 8) % len(choices)] << np.arange(0, 32, 4)).sum(axis=1)


def arguments(case, blocks):
    (result, left, right), draw = case.types.split("."), _random(*case)
    shared = np.zeros((blocks, 2, REGION // 4), np.uint32)
    descriptors = np.zeros((blocks, 2), np.uint64)
    registers = np.zeros((blocks, THREADS, OTHERS + case.sums), np.uint32)
    for block, own in enumerate(registers):
        flavour = FLAVOURS[(block + block // 8) % len(FLAVOURS)]
        shared[block] = [_words(type_, flavour, draw, REGION // 4) for type_ in (left, right)]
        sizes = [(64, 32), (case.n, 32 << case.is_sparse)]
        for region, (size, is_mn_major) in enumerate(zip(sizes, case.transposes, strict=True)):
            descriptors[block, region] = _descriptor(
                draw, block + 3 * region * (block < 4), region, *size, is_mn_major
            )
        for type_, part in ((left, own[:, :4]), (right, own[:, 4:6]), (result, own[:, OTHERS:])):
            part[:] = _words(type_, flavour, draw, part.size).reshape(part.shape)
        if case.n:
            own[:, 4], own[:, 5] = _metadata(draw, left), block % 5 != 4
    return shared, descriptors, registers
