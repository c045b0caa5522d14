"""Tensor copies and reductions (PTX ISA 9.7.9.27.1). `boxes.py` knows which chunks they move."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.frontends.formats import F32
from gpusync.frontends.ptx.boxes import Box, Chunk, TensorMap
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.atomics import UPDATES
from gpusync.frontends.ptx.instructions.bulk import (
    HINT,
    MULTICAST,
    TO_GLOBAL,
    TRACKED,
    U16,
    each_destination,
    in_cluster,
    optional,
    own_pointer,
    reduce_chunk,
    require_aligned,
)
from gpusync.frontends.ptx.instructions.memory import load_vector
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.signatures import MOST_PARAMETER_BYTES
from gpusync.frontends.ptx.syntax import Address, Operand, TensorAddress
from gpusync.frontends.ptx.types import TYPES
from gpusync.frontends.refusals import Malformed, refuse_if
from gpusync.ir import tensor_maps as fields
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Code, Num, join
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.tensor_maps import CHUNK, Element
from gpusync.ir.types import Agent, bool_, int64, uint8, uint32, uint64

TILE_ALIGNMENT = 128
NAN_FILL = 0x7FF7_7FF7_7FF7_7FF7
"""This is a NaN in every float type."""

_RANKS = {f"{rank}d": rank for rank in range(1, 6)}
_TILED, _IMAGES = "1d|2d|3d|4d|5d {tile}", "3d|4d|5d"
_LOADS = (_TILED, f"{_IMAGES} im2col", "2d tile::gather4")
_STORES = (_TILED, f"{_IMAGES} im2col_no_offs")
_MODES = {
    **dict.fromkeys(["im2col", "im2col_no_offs"], "im2col"),
    **dict.fromkeys(["tile::gather4", "tile::scatter4"], "four_rows"),
}


def _each_as_itself(types: str) -> dict[str, list[Element]]:
    return {name: [Element[name.upper()]] for name in types.split()}


_BITS = {"u32": [Element.U32, Element.S32], "u64": [Element.U64]}
_REDUCIBLE = {
    "add": _BITS | _each_as_itself("f16 bf16 f32 f32_ftz f64"),
    **dict.fromkeys(["min", "max"], _each_as_itself("u32 s32 u64 s64 f16 bf16")),
    **dict.fromkeys(["inc", "dec"], _each_as_itself("u32")),
    **dict.fromkeys(["and", "or", "xor"], _BITS),
}
"""For each reduction, its types and the map's elements that use each. An H100 faults on any others."""


def map_address(op: Operation, operand: Operand) -> Num:
    """The generic address of a tensor map that is about to be used."""
    code = op.code
    address = code.address(op.pointer(operand, 0, ""))
    pointer = code.pointer(address)
    is_private = code.compute(Op.IS_LOCAL, bool_, pointer) | code.compute(Op.IS_SHARED, bool_, pointer)
    message = "a tensor map must be in global or constant memory, or be a `const __grid_constant__` parameter"
    code.require(~is_private, message)
    # On the CPU, a parameter is aligned only relative to the start of the parameters.
    among_parameters = address - code.address(code.value(Op.PARAMETERS, RAW))
    offset = (among_parameters < MOST_PARAMETER_BYTES).pick(among_parameters, address)
    require_aligned(code, offset, fields.MAP_ALIGNMENT, "a tensor map")
    return address


def _tensor(op: Operation, operand: Operand) -> tuple[str, Num, list[Num]]:
    """The mode, the map's address and the coordinates."""
    if not isinstance(operand, TensorAddress):
        raise Malformed("expected a tensor map and its coordinates, as in [map, {x, y}]")
    mode = op.form.choose(_MODES, "tile")
    items = op.vector(operand.coordinates, 5 if mode == "four_rows" else op.form.choose(_RANKS, 0))
    return mode, map_address(op, Address(operand.map)), [op.read(item, TYPES["s32"]) for item in items]


def _tile(code: Code, pointer: Value) -> Num:
    tile = in_cluster(code, pointer)
    require_aligned(code, tile, TILE_ALIGNMENT, "the shared memory of a tensor copy")
    return tile


@means(
    *(
        f"cp async bulk tensor {load} {to} global {TRACKED} {{cta_group::1|cta_group::2}} {{{HINT}}}"
        for load in _LOADS
        for to in ("shared::cta", f"shared::cluster {{{MULTICAST}}}")
    )
)
def load(op: Operation, destination: Operand, tensor: Operand, barrier: Operand, *rest: Operand) -> None:
    code, given = op.code, optional(op, rest, "im2col", MULTICAST, HINT)
    mode, address, coordinates = _tensor(op, tensor)
    items = op.vector(given["im2col"], len(coordinates) - 2) if "im2col" in given else ()
    numbers, size = [*coordinates, *(op.read(item, U16) for item in items)], code.variable(op.word(0))
    with each_destination(op, destination, barrier, given.get(MULTICAST), size) as to:
        (moved,) = code.call(
            _load_box, address, _tile(code, to), mode, len(coordinates), *numbers, sited=True
        )
        size.assign(moved)


def _load_box(address: Num, tile: Num, mode: str, coordinates: int, *numbers: Num) -> list[Num]:
    code, map_ = address.code, TensorMap(address)
    box = Box(map_, mode, numbers[:coordinates], numbers[coordinates:])
    fill = map_(fields.FILLS_WITH_NAN).ne(0).pick(code.constant(uint64, NAN_FILL), 0)
    rounds = map_(fields.ROUNDS_TO_TF32).ne(0) & map_.holds(Element.F32, Element.F32_FTZ)
    with box.chunks(tile) as chunk:
        words = _read(chunk, fill)
        with code.when(rounds.value):
            for number, word in enumerate(words):
                halves = enumerate(word.split(uint32), 2 * number)
                word.assign(join([(chunk.inside > 4 * n).pick(_to_tf32(half), half) for n, half in halves]))
        code.do(Op.STORE, chunk.shared, *words)
    return [box.size]


def _read(chunk: Chunk, fill: Num) -> list[Num]:
    """A chunk's two words, of which only the bytes in the tensor are read."""
    code, words = fill.code, [fill.code.variable(fill) for _ in range(2)]
    with code.when(chunk.inside.eq(CHUNK).value):
        for word, loaded in zip(words, load_vector(code, chunk.global_, uint64, 2), strict=True):
            word.assign(loaded)
    is_partial = (chunk.inside > 0) & (chunk.inside < CHUNK)
    with code.when(is_partial.value), code.repeat(chunk.inside.to(uint32)) as position:
        byte = code.compute(Op.LOAD, uint8, code.offset(chunk.global_, position.to(int64).value))
        shift = (position & 7) * 8
        for number, word in enumerate(words):
            merged = word & ~(word.like(0xFF) << shift) | byte.to(uint64) << shift
            word.assign((position >> 3).eq(number).pick(merged, word))
    return words


def _to_tf32(bits: Num) -> Num:
    """Round to the nearest, and a tie to even."""
    is_nan = (bits & F32.nan) > F32.infinity
    return is_nan.pick(F32.nan, bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFF


@means(
    *(f"cp async bulk tensor {store} {TO_GLOBAL}" for store in (*_STORES, "2d tile::scatter4")),
    *(f"cp reduce async bulk tensor {store} {TO_GLOBAL} {'|'.join(_REDUCIBLE)}" for store in _STORES),
)
def store(op: Operation, tensor: Operand, source: Operand, *rest: Operand) -> None:
    optional(op, rest, HINT)
    code, (mode, address, coordinates) = op.code, _tensor(op, tensor)
    for each in coordinates:
        code.require(each >= 0, "a tensor store cannot start at a negative coordinate, as {} is", each)
    tile = _tile(code, own_pointer(op, source))
    with code.acting_for(Agent.BULK_GROUPED):
        code.call(_store_box, address, tile, mode, op.form.which(UPDATES), *coordinates, sited=True)


def _store_box(address: Num, tile: Num, mode: str, reduction: str, *coordinates: Num) -> Sequence[Num]:
    """An H100 writes whole chunks, so a row that ends inside one is overrun by up to 15 bytes."""
    code, map_ = address.code, TensorMap(address)
    box, types = Box(map_, mode, coordinates, ()), _REDUCIBLE.get(reduction, {})
    if reduction:
        allowed = [element for elements in types.values() for element in elements]
        names = ", ".join(element.name.lower() for element in allowed)
        code.require(
            map_.holds(*allowed), f"the tensor map's type cannot take .{reduction}, which is for {names}"
        )
    code.require(~map_.holds(Element.B4_PADDED), "padded 4-bit elements can only be loaded")
    refuse_if(map_.holds(Element.B6_PADDED), "a tensor store of 6-bit elements")
    with box.chunks(tile) as chunk, code.when((chunk.inside > 0).value):
        words = load_vector(code, chunk.shared, uint64, 2)
        if not reduction:
            code.do(Op.STORE, chunk.global_, *words)
        for name, elements in types.items():
            with code.when(map_.holds(*elements).value):
                type_, flushes = TYPES[name.removesuffix("_ftz")], name.endswith("_ftz")
                reduce_chunk(chunk.global_, words, reduction, type_, flushes)
    return []


@means(
    f"cp async bulk prefetch tensor 1d|2d|3d|4d|5d L2 global {{{HINT}}} "
    "{tile|tile::gather4|im2col|im2col::w|im2col::w::128}"
)
def prefetch(op: Operation, tensor: Operand, *rest: Operand) -> None:
    """A prefetch changes no memory, and nothing waits for it."""
