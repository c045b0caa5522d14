"""Generated bulk and tensor copies, and a kernel that makes one in each block.

A block starts from the same bytes in its own global and shared memory, and gives back both.
"""

import hashlib
import math
import random
import struct
from typing import NamedTuple

import numpy as np

import gpusync as gs
from gpusync.loading.arguments.tensor_maps import Encoding, Pixels

GLOBAL, SHARED, RECORD = 1 << 14, 1 << 13, 256
SIZES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)
"""The bytes of an element, for each CUtensorMapDataType."""
FLOATS = {6: "f16", 7: "f32", 8: "f64", 9: "bf16", 10: "f32", 11: "f32", 12: "f32"}
REDUCIBLE = {
    "add": (2, 3, 4, *FLOATS),
    **dict.fromkeys(["min", "max"], (2, 3, 4, 5, 6, 9)),
    **dict.fromkeys(["inc", "dec"], (2,)),
    **dict.fromkeys(["and", "or", "xor"], (2, 3, 4)),
}
BULK_REDUCTIONS = {
    "add": "u32 s32 u64 f32 f64 noftz.f16 noftz.bf16",
    **dict.fromkeys(["min", "max"], "u32 s32 u64 s64 f16 bf16"),
    **dict.fromkeys(["inc", "dec"], "u32"),
    **dict.fromkeys(["and", "or", "xor"], "b32 b64"),
}
_INFINITIES = {"f16": (2, 0x7C00), "bf16": (2, 0x7F80), "f32": (4, 0xFF << 23), "f64": (8, 0x7FF << 52)}
_EDGES = (
    0,
    0,
    0,
    1,
    0x80,
    0x400,
    0xFFF,
    0x1000,
    0x3000,
    0x3F80,
    0x7BFF,
    0x7C00,
    0x7F7F,
    0x7F80,
    0x7FF0,
    0x7FFF,
)
"""Halves of words that make zeros, subnormals, ties, infinities and NaNs."""


class Case(NamedTuple):
    instruction: str
    encoding: Encoding | None
    """Its address is an offset into the block's global memory."""
    numbers: list[int]
    """The registers `c0` to `c4`, and then `h0` to `h2`."""
    tile: int = 0
    expected_bytes: int = 0
    summed: str = ""
    """The float type that the instruction adds, if any."""


def pattern(name, size):
    """Random bytes, among which every other pair is an edge of some float type."""
    halves, choices = np.frombuffer(hashlib.shake_128(name.encode()).digest(2 * size), np.uint16).reshape(
        2, -1
    )
    edges = np.array(_EDGES, np.uint16)[choices % len(_EDGES)] | choices & 0x8000
    return np.where(choices & 0x100, edges, halves).view(np.uint8)


def tensor(choose, rank, data_type, interleaves=(0, 0, 0, 1, 2)):
    """A tiled map that fits, whose tensor is about as large as its box."""
    while True:
        size, interleave = SIZES[data_type], choose.choice(interleaves) if rank > 2 else 0
        swizzle, unit = choose.randrange(4), 8 << interleave if interleave else size
        swizzle, alignment = (1, 32) if interleave == 2 else (swizzle, 16)
        chunks = choose.choice([1 << swizzle, choose.randint(1, 1 << swizzle if swizzle else 8)])
        box = [16 * chunks // size, *(choose.randint(1, 14 // rank + 1) for _ in range(rank - 1))]
        sizes = [choose.randint(1, 2 * box[0] + 3), *(choose.randint(1, side + 3) for side in box[1:])]
        strides, extent = [], sizes[0] * unit
        for length in sizes[1:]:
            strides.append((-(-extent // alignment) + choose.randrange(2)) * alignment)
            extent = strides[-1] * length
        if extent < GLOBAL - 1024 and math.prod(box[1:]) * max(box[0] * unit, 16 << swizzle) < SHARED - 2048:
            steps = [choose.choice([1, 1, 1, 2, 3, 8]) for _ in box]
            options = interleave, swizzle, choose.randrange(4), data_type in FLOATS and choose.randrange(2)
            return Encoding(data_type, alignment * choose.randrange(20), sizes, strides, box, steps, *options)


def _coordinates(choose, encoding, may_be_negative):
    start = [
        choose.choice([0, choose.randrange(size), choose.randint(-side * may_be_negative, size)])
        for size, side in zip(encoding.sizes, encoding.box, strict=True)
    ]
    in_chunk = 1 if encoding.interleave else 16 // SIZES[encoding.data_type]
    return [start[0] // in_chunk * in_chunk, *start[1:]]


def _instruction(operation, rank, mode=""):
    at = f"[map, {{{', '.join(f'c{axis}' for axis in range(rank))}}}]"
    if operation == "load":
        offsets = f", {{{', '.join(f'h{axis}' for axis in range(rank - 2))}}}" if mode else ""
        opcode = f"cp.async.bulk.tensor.{rank}d{mode}.shared::cluster.global.mbarrier::complete_tx::bytes"
        return f"{opcode} [tile], {at}, [landed]{offsets};"
    opcode = "cp.async.bulk.tensor" if operation == "store" else "cp.reduce.async.bulk.tensor"
    reduction = "" if operation == "store" else f".{operation}"
    return f"{opcode}.{rank}d.global.shared::cta{reduction}{mode}.bulk_group {at}, [tile];"


def tiled(choose, operation, rank):
    data_type = choose.choice(REDUCIBLE.get(operation, range(len(SIZES))))
    encoding, is_load = tensor(choose, rank, data_type), operation == "load"
    counts = [-(-side // step) for side, step in zip(encoding.box, encoding.steps, strict=True)]
    if encoding.interleave:
        counts[-2] = 8 << encoding.interleave
    else:
        counts[0] = encoding.box[0] * SIZES[data_type]
    start, summed = _coordinates(choose, encoding, is_load), FLOATS.get(data_type, "") * (operation == "add")
    tile = 128 * choose.randrange(9)
    return Case(_instruction(operation, rank), encoding, start, tile, math.prod(counts) * is_load, summed)


def im2col(choose, operation, rank):
    is_load = operation == "load"
    while True:
        encoding = tensor(choose, rank, choose.choice(REDUCIBLE.get(operation, range(len(SIZES)))))
        first = 0 if encoding.interleave else 1
        lower = [choose.randint(-2 * is_load, 1) for _ in range(rank - 2)]
        upper = [choose.randint(-2, 2 * is_load) for _ in lower]
        spans = [range(x, size + y) for x, y, size in zip(lower, upper, encoding.sizes[first:], strict=False)]
        if all(spans):
            break
    start, pixels = _coordinates(choose, encoding, is_load), choose.randint(1, 40)
    start[first : first + rank - 2] = map(choose.choice, spans)
    row = 8 << encoding.interleave if encoding.interleave else encoding.box[0] * SIZES[encoding.data_type]
    return Case(
        _instruction(operation, rank, ".im2col" if is_load else ".im2col_no_offs"),
        encoding._replace(box=encoding.box[:1], pixels=Pixels(pixels, lower, upper)),
        [*start, *[0] * (5 - rank), *(choose.randint(0, 2) for _ in lower)],
        128 * choose.randrange(9),
        pixels * row * is_load,
    )


def bulk(choose):
    size, tile = 16 * choose.randrange(200), 16 * choose.randrange(64)
    copy_in = (
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [mine], c0, [landed];"
    )
    yield Case(copy_in, None, [size], tile, size)
    yield Case("cp.async.bulk.global.shared::cta.bulk_group [mine], [tile], c0;", None, [size], tile)
    for operation, types in BULK_REDUCTIONS.items():
        for type_ in types.split():
            opcode, name = f"global.shared::cta.bulk_group.{operation}.{type_}", type_.removeprefix("noftz.")
            summed = name * (operation == "add" and name in _INFINITIES)
            yield Case(f"cp.reduce.async.bulk.{opcode} [mine], [tile], c0;", None, [size], tile, 0, summed)


def replacements(choose):
    """These change the bytes at `tile`, as if those were a map."""
    words = [choose.randint(-(2**31), 2**31 - 1) for _ in range(2)]
    operands = [("global_address", "b64", "wide"), *(("rank", "b32", rank) for rank in range(5))]
    for field in ("box_dim", "global_dim", "element_stride"):
        operands += [(field, "b32", f"{axis}, c0") for axis in range(5)]
    operands += [("global_stride", "b64", f"{axis}, wide") for axis in range(4)]
    for field, count in {"elemtype": 13, "interleave_layout": 3, "swizzle_mode": 4, "fill_mode": 2}.items():
        operands += [(field, "b32", value) for value in range(count)]
    for field, type_, rest in operands:
        instruction = f"tensormap.replace.tile.{field}.shared::cta.b1024.{type_} [tile], {rest};"
        yield Case(instruction, None, words, 128 * choose.randrange(60))


def _each(make, operations, ranks):
    return lambda choose: (make(choose, each, rank) for each in operations.split() for rank in ranks)


GROUPS = {
    "common": lambda choose: [
        *(tiled(choose, *each) for each in [("load", 2), ("load", 4), ("store", 3), ("add", 2)]),
        im2col(choose, "load", 4),
    ],
    "loads": _each(tiled, "load", range(1, 6)),
    "stores": _each(tiled, "store", range(1, 6)),
    "im2col": _each(im2col, "load store xor", range(3, 6)),
    "reductions": _each(tiled, " ".join(REDUCIBLE), (1, 3)),
    "bulk": bulk,
    "replacements": replacements,
}


def generated(group, count, seed=0):
    choose, cases = random.Random(f"{group} {seed}"), []
    while len(cases) < count:
        cases += GROUPS[group](choose)
    return cases


def kernel_text(instructions):
    chosen = "\n".join(f"setp.eq.u32 p, which, {n}; @p {each}" for n, each in enumerate(instructions))
    numbers = " ".join(f"ld.global.u32 c{n}, [map+{128 + 4 * n}];" for n in range(5))
    numbers += " ".join(f"ld.global.u16 h{n}, [map+{148 + 4 * n}];" for n in range(3))

    def each_word(label, body):
        return f"""mov.u32 i, %tid.x; shl.b32 i, i, 2;
        {label}: cvt.u64.u32 at, i; add.u64 at, at, image; add.u32 word, start, i; {body}
        add.u32 i, i, 128; setp.lt.u32 p, i, {SHARED}; @p bra {label};"""

    return f""".version 8.6
.target sm_90a
.address_size 64
.visible .entry copy(.param .u64 records, .param .u64 globals, .param .u64 images, .param .u64 phases) {{
.shared .align 1024 .b8 memory[{SHARED}]; .shared .align 8 .b64 landed;
.reg .pred p, done; .reg .b16 h<3>; .reg .b32 c<5>, which, start, tile, bytes, block, i, word, x;
.reg .b64 map, mine, image, phase, at, wide;
mov.u32 block, %ctaid.x; mov.u32 start, memory;
ld.param.u64 map, [records]; mad.wide.u32 map, block, {RECORD}, map;
ld.param.u64 mine, [globals]; mad.wide.u32 mine, block, {GLOBAL}, mine;
ld.param.u64 image, [images]; mad.wide.u32 image, block, {SHARED}, image;
ld.param.u64 phase, [phases]; mad.wide.u32 phase, block, 4, phase;
{each_word("IN", "ld.global.u32 x, [at]; st.shared.u32 [word], x;")}
fence.proxy.async; bar.sync 0;
mov.u32 i, %tid.x; setp.ne.u32 p, i, 0; @p bra END;
{numbers} mov.b64 wide, {{c0, c1}};
ld.global.u32 which, [map+160]; ld.global.u32 tile, [map+164]; ld.global.u32 bytes, [map+168];
add.u32 tile, tile, start;
ld.global.u64 at, [map]; add.u64 at, at, mine;
tensormap.replace.tile.global_address.global.b1024.b64 [map], at;
fence.proxy.tensormap::generic.release.gpu; fence.proxy.tensormap::generic.acquire.gpu [map], 128;
mbarrier.init.shared.b64 [landed], 1; fence.proxy.async;
mbarrier.arrive.expect_tx.shared.b64 _, [landed], bytes;
{chosen}
cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
WAIT: mbarrier.test_wait.parity.shared.b64 done, [landed], 0;
add.u32 i, i, 1; setp.lt.and.u32 p, i, 1000000, !done; @p bra WAIT;
selp.u32 x, 1, 0, done; st.global.u32 [phase], x;
END: bar.sync 0;
{each_word("OUT", "ld.shared.u32 x, [word]; st.global.u32 [at], x;")}
}}"""


def arguments(cases):
    """The kernel, and its arrays."""
    instructions = list(dict.fromkeys(case.instruction for case in cases))
    records = np.zeros((len(cases), RECORD), np.uint8)
    for record, case in zip(records, cases, strict=True):
        rest = instructions.index(case.instruction), case.tile, case.expected_bytes
        data = case.encoding.encoded() if case.encoding else bytes(128)
        record[:172] = list(data + struct.pack("<11i", *[*case.numbers, *[0] * 8][:8], *rest))
    memories = (np.tile(pattern(*each), (len(cases), 1)) for each in [("global", GLOBAL), ("shared", SHARED)])
    return gs.loads(kernel_text(instructions))["copy"], (records, *memories, np.zeros(len(cases), np.uint32))


def results(cases, device):
    kernel, arrays = arguments(cases)
    on_device = [gs.to_device(each, device) for each in arrays]
    kernel[len(cases), 32](*on_device)
    return specified(cases, *(each.numpy() for each in on_device[1:]))


def specified(cases, globals_, images, phases):
    """A row for each case: its global memory and its shared memory, less the payloads of NaNs in sums."""
    assert phases.all(), f"the mbarrier counts other bytes for {cases[phases.argmin()]}"
    rows = np.hstack([globals_, images])
    for case, row in zip(cases, rows, strict=True):
        if case.summed:
            size, infinity = _INFINITIES[case.summed]
            bits = row[:GLOBAL].view(f"u{size}")
            bits[bits << 1 >> 1 > infinity] = infinity + 1
    return rows


def encodings(count, seed=0):
    """Arguments for the driver, of which about half have some value at or past a limit."""
    choose = random.Random(seed)
    limits = {
        "data_type": range(18),
        "address": [0, 8, 16, 1 << 56, 1 << 57],
        "sizes": [0, 1 << 31, 1 << 32, (1 << 32) + 1],
        "strides": [0, 8, 48, (1 << 40) - 32, 1 << 40],
        "box": [0, 3, 8, 24, 114, 228, 256, 257],
        "steps": [0, 8, 9],
        "interleave": range(4),
        "swizzle": range(8),
        "l2_promotion": range(5),
        "fill": range(3),
        "in_column": [0, 1024, 1025],
        **dict.fromkeys(["lower", "upper"], (-32769, -32768, -129, -128, -17, -16, 15, 16, 127, 128, 32768)),
    }

    def changed(record):
        name = choose.choice([each for each in record._fields if each != "pixels"])
        value, new = getattr(record, name), choose.choice(limits[name])
        if isinstance(value, list):
            place = choose.randrange(len(value) or 1)
            new = [new if n == place else each for n, each in enumerate(value)]
        return record._replace(**{name: new})

    for number in range(count):
        make, ranks = (tiled, (1, 5)) if number % 3 else (im2col, (3, 5))
        encoding = make(choose, "load", choose.randint(*ranks)).encoding
        for _ in range(choose.randrange(4)):
            is_of_pixels = encoding.pixels and choose.randrange(2)
            encoding = (
                encoding._replace(pixels=changed(encoding.pixels)) if is_of_pixels else changed(encoding)
            )
        yield encoding
