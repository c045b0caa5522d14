"""Kernels that apply every arithmetic opcode in the front end's table to edge and generated operands."""

import functools
import itertools
import re
from typing import NamedTuple

import numpy as np

from gpusync.frontends.ptx import instructions
from gpusync.frontends.ptx.forms import MEANINGS, look_up
from gpusync.frontends.ptx.types import TYPES
from tests.ptx.support import HEADER

EDGES = 24
"""The first EDGES * EDGES threads take every pair of edge values as their first two operands."""
SOURCES = 4
BLOCK = 128
FAMILIES = [
    getattr(instructions, name).__name__ for name in "integers bits floats comparisons conversions".split()
]
BLACKWELL_TYPES = [each for each in TYPES.values() if re.search("e2m|e3m|ue|f32x2|x4", each.name)]
OPERAND_TYPES = [
    each for each in TYPES.values() if each.bits not in (2, 4, 128) and each not in BLACKWELL_TYPES
]


class Case(NamedTuple):
    name: str
    """The opcode, and then whatever tells its cases apart."""
    code: str
    """Sets $0 from $1, $2 and so on. It may use 8 global bytes at `cell`, and 32 shared ones at `mine`."""
    types: tuple


def _plain(opcode, types, last=""):
    operands = ", ".join(f"${number}" for number in range(len(types)))
    return Case(opcode + last.replace(",", ""), f"{opcode} {operands}{last};", tuple(types))


def _computed(opcode, types):
    """A byte is held in a 16-bit register, except that ptxas wants one of 8 bits beside a bfloat16."""
    if {type_.bits for type_ in types} == {8, 16} and TYPES["bf16"] in types:
        code = (
            f"{opcode} byte, $1; cvt.u16.u8 $0, byte;"
            if types[0].bits == 8
            else f"cvt.u8.u16 byte, $1; {opcode} $0, byte;"
        )
        return Case(opcode, f".reg .b8 byte; {code}", tuple(types))
    return _plain(opcode, types)


def _comparison(opcode, form):
    logic = [TYPES["pred"]] if form.which(("and", "or", "xor")) else []
    if logic and not form.which(("lt",)):
        return
    sources = [form.types[-1], form.types[-1], *logic]
    if form.mnemonic == "set":
        if form.which(("lt", "ne", "geu", "hs")):
            yield _plain(opcode, [form.type, *sources])
    elif form.type.name in ("f16", "bf16"):
        yield _plain(opcode, [TYPES["pred"], *sources])
    else:
        compare = f"{opcode} p|q, $1, $2{', !$3' * len(logic)};"
        yield Case(
            opcode,
            f"{compare} selp.b32 t, 1, 0, p; selp.b32 u, 2, 0, q; or.b32 $0, t, u;",
            (TYPES["b32"], *sources),
        )


def _carrying(opcode, form):
    """An addition or a subtraction sets the flag from the last source, and another reads it back."""
    count = 3 if form.mnemonic.startswith("mad") else 2
    sources = ", ".join(f"${number + 1}" for number in range(count))
    for other in ("add", "sub"):
        start = f"{other}.cc.u32 t, ${count + 1}, 0x7fffffff;"
        types = (*[form.type] * count, TYPES["u32"])
        yield Case(f"{opcode} after {other}", f"{start} {opcode} $0, {sources};", (form.type, *types))
        code = f"{start} {opcode} {'t' if form.type.bits == 32 else 'w'}, {sources}; {other}c.u32 $0, 0, 0;"
        yield Case(f"{opcode} before {other}c", code, (TYPES["u32"], *types))


def _runs_on_hopper(form):
    if form.mnemonic == "cvt" and "sat" in form and len(form.types) == 2 and "pack" not in form:
        to, source = (type_.scalar for type_ in form.types)
        # ptxas refuses a saturation that could never happen.
        return any(type_.format for type_ in form.types) or to.min > source.min or to.max < source.max
    return set(form.types).isdisjoint(BLACKWELL_TYPES) and not (
        form.type.name == "tf32" and "satfinite" in form and "rna" not in form
    )


@functools.cache
def cases():
    found = {}
    for meaning in itertools.chain(*MEANINGS.values()):
        for opcode in meaning.pattern.opcodes() if meaning.function.__module__ in FAMILIES else ():
            form, _ = look_up(opcode)
            if not _runs_on_hopper(form) or meaning.function is instructions.floats.extreme_of_three:
                continue
            if meaning.operand_types:
                new = [_computed(opcode, meaning.types_for(form))]
            elif form.mnemonic == "lop3":
                new = [
                    _plain(opcode, [form.type] * 4, f", {table}")
                    for table in (0, 0x1A, 0x80, 0x96, 0xE8, 0xFF)
                ]
            else:
                new = (
                    _comparison(opcode, form) if form.mnemonic in ("set", "setp") else _carrying(opcode, form)
                )
            found.update({case.name: case for case in new})
    return [found[name] for name in sorted(found)]


def _hashed(count, seed):
    """SplitMix64, so that the operands do not depend on NumPy's version."""
    x = (np.arange(1, count + 1, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return [int(number) for number in x ^ x >> np.uint64(31)]


def _integer_edges(bits):
    top = 1 << bits - 1
    edges = [0, 1, 2, 3, 7, 15, 16, 31, 32, 33, 63, 64, 255, 256, 65535, 65536, (1 << 24) + 1, 1 << 23]
    return [edge % (2 * top) for edge in (*edges, top - 1, top, top + 1, -1, -2, -129)]


def _integer(bits, draw, _):
    """An integer that is often small, as counts and positions are."""
    number = draw >> 3 & (1 << [bits, bits, bits, bits, 5, 6, 9, bits // 2][draw & 7]) - 1
    return (number ^ (draw >> 2) << 61 if draw & 7 < 4 else number) % (1 << bits)


def _float_edges(format_):
    one, unit = format_.bias << format_.fraction_bits, 1 << format_.fraction_bits
    both = [0, 1, unit - 1, unit, one, one + unit + unit // 4, format_.infinity - 1, format_.infinity]
    positive = [one - 1, one + 1, one - unit, one + unit // 2, format_.infinity - unit, format_.nan]
    nans = [(format_.infinity + 1) % format_.sign, format_.sign | format_.infinity | unit // 2 | 1]
    return [*both, *(bits | format_.sign for bits in both), *positive, *nans]


def _float(format_, draw, other):
    """A float that is often near one or near some type's limit. Runs of equal digits make ties."""
    fraction = other % (1 << format_.fraction_bits)
    if draw >> 3 & 1:
        fraction &= -1 << (draw >> 32) % format_.fraction_bits
    if draw >> 5 & 3 == 0:
        fraction ^= (1 << format_.fraction_bits) - 1
    anywhere, near = draw >> 8, (draw >> 8) % 9 - 4
    exponents = [anywhere, near + 4, format_.bias + anywhere % 70 - 2, format_.bias - anywhere % 160]
    exponents.append(format_.bias + [-127, -15, 15, 127][anywhere % 4])
    exponent = [*exponents, *[format_.bias + near] * 3][draw & 7] % (1 << format_.exponent_bits)
    return (draw >> 4 & 1) * format_.sign | exponent << format_.fraction_bits | fraction


def _column(type_, source, threads, seed):
    bits = type_.bits // type_.elements
    kind = TYPES["f32"].format if type_.name == "tf32" else type_.format
    edges, generate = (_float_edges(kind), _float) if kind else (_integer_edges(bits), _integer)
    column = [0] * threads
    for element in range(type_.elements):
        draws, others = (_hashed(threads, seed * 64 + source * 8 + element * 2 + part) for part in range(2))
        for thread, (draw, other) in enumerate(zip(draws, others, strict=True)):
            if thread < EDGES * EDGES:
                value = edges[([thread // EDGES, thread][source] + element if source < 2 else draw) % EDGES]
            else:
                value = generate(kind or bits, draw, other)
            column[thread] |= value << bits * element
    return column


@functools.cache
def operands(threads, seed=0):
    """Bits, indexed by type, source and thread."""
    columns = [
        [_column(type_, source, threads, seed) for source in range(SOURCES)] for type_ in OPERAND_TYPES
    ]
    return np.array(columns, np.uint64)


def sources_of(case, table):
    return [table[OPERAND_TYPES.index(type_), source] for source, type_ in enumerate(case.types[1:])]


def _declared(name, type_):
    return f".reg .{'pred' if type_.bits == 1 else f'b{max(type_.bits, 16)}'} {name};"


def kernel_text(batch, threads):
    """`apply(operands, results)` writes a row of uint64 for each case."""
    loads, lines = {}, []
    for row, (_, code, (result, *sources)) in enumerate(batch):
        names = [f"{type_.name}_{source}" for source, type_ in enumerate(sources)]
        for source, (name, type_) in enumerate(zip(names, sources, strict=True)):
            where = f"[in+{8 * threads * (OPERAND_TYPES.index(type_) * SOURCES + source)}]"
            load = f"ld.global.b{max(type_.bits, 16)} {name}, {where};"
            if type_.bits == 1:
                load = f"ld.global.b32 t, {where}; setp.ne.b32 {name}, t, 0;"
            loads[name] = f"{_declared(name, type_)} {load}"
        store = f"st.global.b{result.bits} [cell], d;"
        if result.bits == 1:
            store = "selp.b32 t, 1, 0, d; st.global.b32 [cell], t;"
        start = f"{_declared('d', result)} add.u64 cell, out, {8 * threads * row};"
        for number, name in enumerate(["d", *names]):
            code = code.replace(f"${number}", name)
        lines.append(f"{{ {start} {code} {store} }}")
    body = "\n".join([*loads.values(), *lines])
    return f"""{HEADER}.visible .entry apply(.param .u64 operands, .param .u64 results) {{
.reg .pred p, q; .reg .b32 t, u, v; .reg .b64 w, in, out, cell; .reg .b32 mine;
.shared .align 1024 .b8 scratch[{32 * BLOCK}];
mov.u32 v, %tid.x; mov.u32 mine, scratch; mad.lo.u32 mine, v, 32, mine;
mov.u32 t, %ctaid.x; mad.lo.u32 t, t, {BLOCK}, v; mul.wide.u32 w, t, 8;
ld.param.u64 in, [operands]; add.u64 in, in, w; ld.param.u64 out, [results]; add.u64 out, out, w;
{body}
}}"""
