"""`tcgen05` moves and multiplies as the ISA and CUTLASS's layouts say. No GPU has confirmed it."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

SHARED_BYTES, B_AT = 1 << 16, 1 << 15
A_COLUMN, METADATA_COLUMN, A_SCALES_COLUMN, B_SCALES_COLUMN, D_COLUMN = 8, 16, 24, 32, 64
KERNEL = """.version 8.8
.target sm_103a
.address_size 64
.extern .shared .align 1024 .b8 tiles[];
.visible .entry k(.param .u64 shared_, .param .u64 cells_, .param .u64 a_, .param .u64 b_, .param .u32 i_,
                  .param .u32 d_, .param .u32 adds_) {
.reg .pred p, adds; .reg .b32 tid, rank, at, to, word, i, d, zero, own, r<8>; .reg .b64 from, cells, a, b;
.shared .b32 base; .shared .b64 done;
ld.param.u64 from, [shared_]; ld.param.u64 cells, [cells_]; ld.param.u64 a, [a_]; ld.param.u64 b, [b_];
ld.param.u32 i, [i_]; ld.param.u32 d, [d_]; ld.param.u32 word, [adds_]; setp.ne.u32 adds, word, 0;
mov.u32 tid, %tid.x; mov.u32 rank, %ctaid.x; mov.u32 zero, 0;
setp.lt.u32 p, tid, 32; @p tcgen05.alloc.GROUP.sync.aligned.shared::cta.b32 [base], 512;
setp.eq.u32 p, tid, 0; @p mbarrier.init.shared.b64 [done], 1;
mad.lo.u32 word, rank, 128, tid; mad.wide.u32 from, word, 512, from; mad.wide.u32 cells, word, 2048, cells;
mov.u32 to, tiles; bfe.u32 word, to, 4, 14; mad.wide.u32 a, word, 1, a; mad.wide.u32 b, word, 1, b;
mad.lo.u32 to, tid, 512, to; and.b32 own, tid, 96; shl.b32 own, own, 16;
bar.sync 0;
mov.u32 at, own;
fill: ld.global.b32 word, [from]; st.shared.b32 [to], word; add.u64 from, from, 4; add.u32 to, to, 4;
ld.global.v4.b32 {r0, r1, r2, r3}, [cells]; tcgen05.st.sync.aligned.32x32b.x4.b32 [at], {r0, r1, r2, r3};
add.u64 cells, cells, 16; add.u32 at, at, 4; and.b32 word, at, 512; setp.eq.u32 p, word, 0; @p bra fill;
barrier.cluster.arrive; barrier.cluster.wait;
or.b32 word, tid, rank; setp.eq.u32 p, word, 0;
BODY
barrier.cluster.arrive; barrier.cluster.wait;
drain: sub.u64 cells, cells, 16; sub.u32 at, at, 4;
tcgen05.ld.sync.aligned.32x32b.x4.b32 {r0, r1, r2, r3}, [at]; st.global.v4.b32 [cells], {r0, r1, r2, r3};
setp.ne.u32 p, at, own; @p bra drain;
bar.sync 0; setp.lt.u32 p, tid, 32; @p tcgen05.dealloc.GROUP.sync.aligned.b32 zero, 512;
}"""


def kernel_text(body, blocks):
    """It fills each block's shared and tensor memory from arrays, runs `body`, and saves the latter."""
    return KERNEL.replace("BODY", body).replace("GROUP", f"cta_group::{blocks}")


@functools.cache
def kernel(body, blocks):
    loaded = gs.loads(kernel_text(body, blocks))["k"]
    return loaded.configure(blocks, 128, cluster=blocks, shared_bytes=SHARED_BYTES)


def memories(blocks=1):
    random = np.random.default_rng(blocks)
    cells = random.integers(0, 1 << 32, (blocks, 128, 512), np.uint32)
    return random.integers(0, 256, (blocks, SHARED_BYTES), np.uint8), cells


def after(body, shared, cells, a=0, b=0, descriptor=0, d=0, adds=1):
    cells = cells.copy()
    kernel(body, len(cells))(shared, cells, a, b, descriptor, d, adds)
    return cells


def layout(shape, stride):
    """A CuTe layout's values, in the order of its coordinates."""
    coordinates = np.indices(shape).reshape(len(shape), -1, order="F")
    return np.dot(stride, coordinates)


# For each shape at .x2, as in CUTLASS: the columns, and the layouts of the threads' and the registers' words.
FRAGMENTS = {
    "32x32b": (2, layout([32], [2]), layout([2], [1])),
    "16x32bx2": (4, layout([16, 2], [4, 2]), layout([2], [1])),
    "16x64b": (4, layout([2, 2, 8], [32, 1, 4]), layout([2], [2])),
    "16x128b": (8, layout([4, 8], [1, 8]), layout([2, 2], [64, 4])),
    "16x256b": (16, layout([4, 8], [2, 16]), layout([2, 2, 2], [1, 128, 8])),
}


@pytest.mark.parametrize("is_packed", [False, pytest.param(True, marks=slow)])
def test_loads_and_stores_have_their_shapes(is_packed):
    """Each shape is loaded into columns of its own, and stored from there to yet others."""
    shared, cells = memories()
    expected, body, width = cells[0].copy(), "", 1 + is_packed
    for index, (shape, (columns, threads, registers)) in enumerate(FRAGMENTS.items()):
        first_lane, saved, stored = 0 if shape == "32x32b" else 16, 64 + 8 * index, 128 + 32 * index
        names = f"{{{', '.join(f'r{number}' for number in range(len(registers)))}}}"
        split, start = f", {2 * width}" * (shape == "16x32bx2"), f"own + {first_lane << 16}"
        pack, unpack = ".pack::16b" * is_packed, ".unpack::16b" * is_packed
        body += f"""tcgen05.ld.sync.aligned.{shape}.x2{pack}.b32 {names}, [{start} + 3]{split};
        tcgen05.st.sync.aligned.32x32b.x{len(registers)}.b32 [own + {saved}], {names};
        tcgen05.st.sync.aligned.{shape}.x2{unpack}.b32 [{start} + {stored}]{split}, {names};"""
        lane, column = np.divmod(np.add.outer(threads, registers), columns)
        for warp in range(0, 128, 32):
            place = warp + first_lane + lane, width * column
            if is_packed:
                low, high = (cells[0][place[0], place[1] + 3 + half] & 0xFFFF for half in range(2))
                values = low | high << 16
                for half, part in enumerate((low, high)):
                    expected.view(np.uint16)[place[0], 2 * (place[1] + stored + half)] = part
            else:
                values = expected[place[0], place[1] + stored] = cells[0][place[0], place[1] + 3]
            expected[warp : warp + 32, saved : saved + len(registers)] = values
    np.testing.assert_array_equal(after(body, shared, cells)[0], expected)


@slow
@pytest.mark.parametrize(
    ("modifiers", "dtype", "reduce"),
    [("min.s32", np.int32, np.min), ("max.u32", np.uint32, np.max), ("max.abs.f32", np.float32, np.max)],
)
def test_a_load_reduces_its_columns(modifiers, dtype, reduce):
    shared, cells = memories()
    values = cells[0, :, :4].view(dtype)
    values[:] = np.random.default_rng(0).integers(-1000, 1000, values.shape).astype(dtype)
    body = f"""mov.b32 r4, 7; tcgen05.ld.red.sync.aligned.32x32b.x4.{modifiers} {{r0, r1, r2, r3}}, r4, [own];
    tcgen05.st.sync.aligned.32x32b.x1.b32 [own + 9], {{r4}};"""
    expected = reduce(abs(values) if "abs" in modifiers else values, axis=1)
    np.testing.assert_array_equal(after(body, shared, cells)[0, :, 9].view(dtype), expected)


SWIZZLES = {16: 0, 32: 6, 64: 4, 128: 2}


def place(shared, start, lines, element_size=1, width=16, is_transposed=False):
    """Put lines of bytes into shared memory in the ISA's canonical layout, and give their descriptor."""
    (count, size), across, atom = lines.shape, width // element_size, 16
    elements = size // element_size
    if not is_transposed:
        leading, stride = (128, 8 * size) if width == 16 else (16, 8 * width)
        rows, inner = layout([8, -(-count // 8)], [width, stride]), layout([16, size // 16], [1, leading])
    elif width == 16:
        leading, stride = 128, 16 * elements
        rows = layout([across, -(-count // across)], [element_size, stride])
        inner = layout([element_size, 8, elements // 8], [1, 16, leading])
    else:
        deep, atom = (4, 32) if element_size == 4 else (8, 16)
        leading, stride = width * elements, deep * width
        rows = layout([across, -(-count // across)], [element_size, leading])
        inner = layout([element_size, deep, elements // deep], [1, width, stride])
    offsets = np.add.outer(rows[:count], inner)
    shared[start + (offsets ^ (offsets >> 7) * atom % width)] = lines
    mode = 1 if atom == 32 else SWIZZLES[width]
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | 1 << 46 | mode << 61


def packed(codes, bits):
    """Each row's codes as a row of bytes, lowest bit first."""
    flat = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
    return np.packbits(flat.astype(np.uint8), axis=1, bitorder="little")


def padded(codes, bits):
    groups = packed(codes.reshape(-1, 16), bits)
    return np.pad(groups, [(0, 0), (0, 16 - 2 * bits)], constant_values=255).reshape(len(codes), -1)


COPIES = {
    "128x256b": (32, range(128)),
    "128x128b": (16, range(128)),
    "64x128b.warpx2::02_13": (16, [*range(64)] * 2),
    "64x128b.warpx2::01_23": (16, [*range(32)] * 2 + [*range(32, 64)] * 2),
    "32x128b.warpx4": (16, [*range(32)] * 4),
    "128x256b.b8x16.b4x16_p64": (32, range(128)),
}


@slow
def test_copies_and_shifts_reach_both_blocks_of_a_pair():
    shared, cells = memories(2)
    expected, codes = cells.copy(), np.random.default_rng(0).integers(0, 256, (2, 128, 32), np.uint8)
    (descriptor,) = {place(shared[rank], 1024, codes[rank], width=64) for rank in range(2)}
    body = ""
    for index, (shape, (size, rows)) in enumerate(COPIES.items()):
        body += f"@p tcgen05.cp.GROUP.{shape} [d + {8 * index}], a;"
        data = codes[:, rows, :size]
        if "b4x16" in shape:
            pairs = data.reshape(2, 128, 2, 16)[..., :8]
            data = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(data.shape) << 2
        expected.view(np.uint8)[..., 32 * index : 32 * index + size] = data
    body += f"@p tcgen05.shift.GROUP.down [d + {64 << 16 | 100}];"
    expected[:, 64:95, 100:108] = cells[:, 65:96, 100:108]
    np.testing.assert_array_equal(after(body, shared, cells, descriptor), expected)


# Each float's bits of exponent and of fraction, and its code in the instruction descriptor.
FLOATS = {
    "tf32": (8, 23, 2),
    "f16": (5, 10, 0),
    "bf16": (8, 7, 1),
    "e4m3": (4, 3, 0),
    "e5m2": (5, 2, 1),
    "e2m3": (2, 3, 3),
    "e3m2": (3, 2, 4),
    "e2m1": (2, 1, 5),
}


def elements(random, name, shape):
    """Codes, their values and their width. The values are so small that every sum is exact."""
    if name in ("u8", "s8"):
        codes = random.integers(0, 256, shape)
        return codes, codes.astype(np.int8 if name == "s8" else np.uint8).astype(float), 8
    exponent_bits, fraction_bits, _ = FLOATS[name]
    sign, power, half = random.integers(0, 2, (3, *shape))
    exponent = (1 << exponent_bits - 1) - 1 + power
    codes = (sign << exponent_bits | exponent) << fraction_bits | half << fraction_bits - 1
    return codes, (1 - 2 * sign) * 2.0**power * (1 + half / 2), 1 + exponent_bits + fraction_bits


class Case(NamedTuple):
    opcode: str
    m: int
    n: int
    a: str
    b: str
    d: type = np.float32
    blocks: int = 1
    width: int = 128
    transposed: str = ""
    negated: str = ""
    has_a_in_tensor_memory: bool = False
    adds: bool = True
    first_lane: int = 0
    masks: tuple[int, ...] = ()
    shift: int = 0
    scales: int = 0

    @property
    def body(self):
        a = f"[r0 + {A_COLUMN}]" if self.has_a_in_tensor_memory else "a"
        operands = ["[d]", a, "b", *[f"[r0 + {METADATA_COLUMN}]"] * (".sp" in self.opcode), "i"]
        operands += [f"[r0 + {A_SCALES_COLUMN}]", f"[r0 + {B_SCALES_COLUMN}]"] * bool(self.scales)
        operands += [f"{{{', '.join(map(str, self.masks))}}}"] * bool(self.masks)
        operands += ["adds", *[str(self.shift)] * bool(self.shift)]
        opcode = self.opcode.replace("kind", "GROUP.kind")
        return f"and.b32 r0, d, 0xffff0000; @p tcgen05.{opcode} {', '.join(operands)};"

    def descriptor(self):
        is_fp4 = "mxf4" in self.opcode
        a, b = (1 if is_fp4 else FLOATS[x][2] if x in FLOATS else int(x == "s8") for x in (self.a, self.b))
        word = (".sp" in self.opcode) << 2 | a << 7 | b << 10 | self.n >> 3 << 17 | self.m >> 4 << 24
        for side, name in enumerate("ab"):
            word |= (name in self.negated) << 13 + side | (name in self.transposed) << 15 + side
        if self.scales:
            return word | (self.scales < 4) << 23 | (4 - self.scales) << 29 | self.scales % 4 << 4
        return (
            word
            | [np.float16, np.float32, np.int32].index(self.d) << 4
            | (self.a in ("f16", "tf32")) & word >> 2
        )

    def d_cells(self):
        """The lane and the column of each of one block's elements of D, as in the ISA's layouts A to G."""
        rows = self.m // self.blocks
        row, column = np.indices((rows, self.n))
        if rows == 64 and self.blocks == 1 and ".ws" not in self.opcode:
            return row // 16 * 32 + row % 16 + self.first_lane, column
        part, column = np.divmod(column, self.n * rows // 128)
        return row + part * rows, column


def multiplied(case):
    """Give the tensor memory that a `tcgen05.mma` leaves, and what it should leave."""
    random, (shared, cells) = np.random.default_rng(case.n), memories(case.blocks)
    is_sparse, (lanes, columns), rows = ".sp" in case.opcode, case.d_cells(), case.m // case.blocks
    bits = 4 if "mxf4" in case.opcode else 8 if "f8f6f4" in case.opcode else elements(random, case.a, [1])[2]
    a_codes, a, a_bits = elements(random, case.a, (case.m, 256 // bits))
    b_codes, b, b_bits = elements(random, case.b, (case.n, (256 << is_sparse) // bits))
    descriptors = []
    for side, start, codes, own_bits in (("a", 0, a_codes, a_bits), ("b", B_AT, b_codes, b_bits)):
        lines = packed(codes, bits) if own_bits == bits else padded(codes, own_bits)
        options = max(1, bits // 8), case.width, side in case.transposed
        descriptors += {
            place(*each, *options)
            for each in zip(shared, [start] * 2, np.split(lines, case.blocks), strict=False)
        }
    by_lane = cells.view(np.uint8).reshape(case.blocks, 128, 512 * 4)
    if case.has_a_in_tensor_memory:
        lines = packed(a_codes << 2 * (a_bits < bits), bits).reshape(case.blocks, rows, 1, 32)
        by_lane[:, lanes, 4 * A_COLUMN : 4 * A_COLUMN + 32] = lines
    if is_sparse:
        a = spread(random, case, a, bits, cells)
    if case.scales:
        a, b = scaled(random, case, a, b, by_lane)

    addends = random.integers(-8, 8, (case.m, case.n)) << case.shift
    size = np.dtype(case.d).itemsize
    cells[:, lanes, D_COLUMN + columns] = addends.astype(case.d).view(f"u{size}").reshape(-1, rows, case.n)
    total = (-1) ** len(case.negated) * a @ b.T + (addends >> case.shift) * case.adds
    expected = cells.copy()
    expected[:, lanes, D_COLUMN + columns] = (
        (total + 0.0).astype(case.d).view(f"u{size}").reshape(-1, rows, case.n)
    )
    if case.masks:
        is_disabled = (np.array(case.masks)[:, None] >> np.arange(32) & 1).reshape(-1, 128) == 1
        expected[is_disabled] = cells[is_disabled]
    if "ashift" in case.opcode:
        quarters = expected[..., A_COLUMN : A_COLUMN + 8].reshape(-1, 4, 32, 8)
        quarters[:, :, :31] = quarters[:, :, 1:].copy()
    d = case.first_lane << 16 | D_COLUMN
    return after(case.body, shared, cells, *descriptors, case.descriptor(), d, int(case.adds)), expected


def spread(random, case, a, bits, cells):
    """Write random metadata, and give the dense A that it stands for."""
    kept, lanes = (
        [(0, 1), (2, 3)] if bits == 32 else [*itertools.combinations(range(4), 2)],
        case.d_cells()[0],
    )
    positions = np.array(kept)[random.integers(0, len(kept), (case.m, 8 if bits >= 16 else 16))]
    words = packed(positions.reshape(case.m, -1), 2).reshape(case.blocks, len(lanes), 1, -1)
    if bits >= 16:
        for half in range(2):
            place = lanes & ~8 | 8 * half, 2 * (METADATA_COLUMN + 1) + (lanes >> 3 & 1)
            cells.view(np.uint16)[:, place[0], place[1]] = words.view(np.uint16)[..., half]
    else:
        cells[:, lanes, METADATA_COLUMN : METADATA_COLUMN + 2] = words.view(np.uint32)
    if bits == 32:
        positions = positions[..., :1] // 2
    pieces = a.reshape(*positions.shape, -1)
    dense = np.zeros((*pieces.shape[:2], 2 * pieces.shape[2], pieces.shape[3]))
    np.put_along_axis(dense, positions[..., None], pieces, axis=2)
    return dense.reshape(case.m, -1)


def scaled(random, case, a, b, by_lane):
    """Write random scales, and give A and B times them."""
    a_powers, b_powers = (random.integers(-1, 2, (len(each), case.scales)) for each in (a, b))
    a_codes, b_codes = (each + 127 if case.scales < 4 else each + 7 << 3 for each in (a_powers, b_powers))
    parts, scale = 128 * case.blocks // case.m, np.arange(case.scales)
    for rank, quarter in itertools.product(range(case.blocks), range(4)):
        for first, codes in (
            (4 * A_SCALES_COLUMN + 4 - case.scales, np.split(a_codes, case.blocks)[rank]),
            (4 * B_SCALES_COLUMN + case.scales % 4, np.split(b_codes, parts)[quarter * parts // 4]),
        ):
            column, lane = np.divmod(np.arange(len(codes))[:, None], 32)
            by_lane[rank, 32 * quarter + lane, first + 4 * column + scale] = codes
    return (
        x * np.repeat(2.0**powers, x.shape[1] // case.scales, axis=1)
        for x, powers in ((a, a_powers), (b, b_powers))
    )


HALVES = Case("mma.kind::f16", 128, 24, "f16", "f16")
BYTES = Case("mma.kind::f8f6f4", 128, 32, "e4m3", "e5m2")
SCALED = Case("mma.kind::mxf8f6f4.block_scale", 256, 80, "e4m3", "e2m1", blocks=2, scales=1)
NIBBLES = Case("mma.kind::mxf4nvf4.block_scale.block16", 128, 72, "e2m1", "e2m1", scales=4)
WORDS, INTEGERS = (
    Case("mma.kind::tf32", 128, 32, "tf32", "tf32"),
    Case("mma.kind::i8", 128, 32, "s8", "u8", np.int32),
)
QUICK = [
    *(HALVES._replace(width=w, transposed=t) for w, t in itertools.product(SWIZZLES, ("a", "b"))),
    HALVES._replace(a="bf16", b="bf16", n=256, negated="a"),
    HALVES._replace(d=np.float16, negated="ab"),
    HALVES._replace(m=64, first_lane=16, adds=False),
    SCALED,
    SCALED._replace(m=128, n=128, a="e3m2", b="e2m3", negated="b"),
]
OTHERS = [
    HALVES._replace(m=256, n=48, blocks=2, masks=(1, 2, 4, 8, 1 << 31, 0, 0xFFFF_FFFF, 5), shift=3),
    HALVES._replace(m=128, n=48, blocks=2, has_a_in_tensor_memory=True),
    HALVES._replace(m=64, first_lane=16, has_a_in_tensor_memory=True, d=np.float16, shift=2),
    HALVES._replace(opcode="mma.kind::f16.ashift", has_a_in_tensor_memory=True),
    *(HALVES._replace(opcode="mma.ws.kind::f16.collector::b1::fill", m=m, n=64) for m in (32, 64, 128)),
    *(WORDS._replace(transposed=each) for each in ("", "ab")),
    *(
        BYTES._replace(a=a, b=b)
        for a, b in itertools.pairwise(["e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "e4m3"])
    ),
    BYTES._replace(transposed="ab", d=np.float16),
    BYTES._replace(a="e2m1", has_a_in_tensor_memory=True),
    *(INTEGERS._replace(a=a, b=b) for a, b in (("s8", "u8"), ("u8", "s8"))),
    NIBBLES,
    NIBBLES._replace(opcode="mma.kind::mxf4.block_scale", scales=2, m=256, n=256, blocks=2),
    *(
        case._replace(opcode=case.opcode.replace("mma", "mma.sp"))
        for case in (HALVES, WORDS, BYTES, INTEGERS, SCALED, NIBBLES)
    ),
    HALVES._replace(opcode="mma.ws.sp.kind::f16", m=32, n=64),
]


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(each, marks=slow) for each in OTHERS)], ids=str)
def test_products_are_right(case):
    np.testing.assert_array_equal(*multiplied(case))


@slow
@pytest.mark.parametrize(("saturates", "expected"), [(0, -(2**31) + 31), (1, 2**31 - 1)])
def test_integer_sums_wrap_or_saturate(saturates, expected):
    shared, cells = memories()
    shared[:], cells[:] = 1, 2**31 - 1
    result = after(INTEGERS.body, shared, cells, descriptor=INTEGERS.descriptor() | saturates << 3)
    assert (result[0, :, : INTEGERS.n].view(np.int32) == expected).all()


@pytest.mark.parametrize(
    ("case", "operands", "error", "words"),
    [
        (HALVES._replace(m=96), {}, ValueError, "no shape with M = 96 and N = 24"),
        (HALVES._replace(a="tf32"), {}, ValueError, "no type 2 for A"),
        (HALVES, {"d": 16 << 16}, ValueError, "cannot start at lane 16"),
        (HALVES, {"d": 500}, IndexError, "columns 500 to 523 of tensor memory, which are not all allocated"),
        (HALVES, {"a": 3 << 61}, ValueError, "no swizzling mode 3"),
        (HALVES, {"b": 1 << 52}, NotImplementedError, "an absolute leading address is not modelled"),
        (SCALED._replace(transposed="b"), {}, NotImplementedError, "transposed floats of 4 or 6 bits"),
        (SCALED, {"descriptor": SCALED.descriptor() | 1 << 31}, NotImplementedError, "K = 96"),
    ],
)
def test_a_bad_or_unmodelled_descriptor_is_named(case, operands, error, words):
    with pytest.raises(error, match=words):
        after(case.body, *memories(case.blocks), **{"descriptor": case.descriptor(), **operands})
