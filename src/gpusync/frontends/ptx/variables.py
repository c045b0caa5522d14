"""Lay out what a declaration declares, and fill in its initialiser (PTX ISA 5.4)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpusync.frontends.module import LARGEST
from gpusync.frontends.ptx.syntax import AddressByte, Declaration, FloatBits, Name, Operand, Vector
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.frontends.sources import readable
from gpusync.ir.program import Variable
from gpusync.ir.source import Span
from gpusync.ir.types import Space

SPACES = {
    "global": Space.GLOBAL,
    "const": Space.GLOBAL,
    "shared": Space.SHARED,
    "local": Space.LOCAL,
    "param": Space.LOCAL,
}
VECTORS = {"v2": 2, "v4": 4, "v8": 8}
OPAQUE = ("tex", "texref", "samplerref", "surfref")
OTHER_QUALIFIERS = {"reg", "align", "ptr", "extern", "visible", "weak", "common", "managed", "unified"}


class Layout(NamedTuple):
    type: PtxType
    shape: tuple[int, ...]
    """A vector adds a last dimension. An array of unknown size has a first dimension of 0."""
    alignment: int

    @property
    def size(self) -> int:
        return self.type.size * math.prod(self.shape)


def layout(declaration: Declaration) -> Layout:
    name, qualifiers = declaration.name, declaration.qualifiers
    if any(word in qualifiers for word in OPAQUE):
        raise Unsupported(f"the texture or surface {name}")
    for word in qualifiers.keys() - TYPES.keys() - SPACES.keys() - VECTORS.keys() - OTHER_QUALIFIERS:
        raise Malformed(f"unknown directive .{word}")
    types = [TYPES[word] for word in qualifiers if word in TYPES]
    if len(types) != 1 or types[0].bits < (1 if "reg" in qualifiers else 8) or types[0].bits in (2, 4):
        raise Malformed(f"{name} needs exactly one type that it can hold")
    vector = tuple(VECTORS[word] for word in qualifiers if word in VECTORS)
    shape = [size or 0 for size in declaration.dimensions]
    if shape and not shape[0] and isinstance(declaration.initial, Vector):
        shape[0] = len(declaration.initial.items)
    # After .ptr, an alignment is that of the memory pointed to.
    stated = None if "ptr" in qualifiers else qualifiers.get("align")
    alignment = max(stated or 1, types[0].size * math.prod(vector))
    if alignment & alignment - 1 or alignment > 1 << 16 or min(shape, default=0) < 0:
        raise Malformed(f"{name} has an impossible size or alignment")
    return Layout(types[0], (*shape, *vector), alignment)


def variable(declaration: Declaration, span: Span) -> Variable:
    """Storage for a declaration. `initialise` gives it its value."""
    name, found = declaration.name, layout(declaration)
    space = next((SPACES[word] for word in declaration.qualifiers if word in SPACES), None)
    if space is None:
        raise Malformed(f"{name} has no state space")
    if found.size > LARGEST[space]:
        raise Malformed(f"{name} has {found.size} bytes, more than {space.name.lower()} memory can hold")
    external = "extern" in declaration.qualifiers
    if external and space is not Space.SHARED:
        raise Unsupported(f"the external variable {readable(name)}")
    size = None if external and not found.size else found.size
    # Compilers declare most arrays as bytes, whatever their elements are.
    shape = found.shape if found.type.size > 1 else ()
    return Variable(readable(name), space, size, found.alignment, found.type.size, shape, span)


def initialise(target: Variable, declaration: Declaration, symbol: Callable[[str], Variable | int]) -> None:
    """`symbol` gives the variable that a name stands for, or a function's address."""
    if declaration.initial is None:
        return
    if target.space is not Space.GLOBAL:
        raise Malformed(f"{declaration.name} cannot have an initial value")
    type_, shape, _ = layout(declaration)
    data, addresses = bytearray(), []
    for position, item in _flattened(declaration.initial, shape):
        data.extend(bytes(position * type_.size - len(data)))
        if isinstance(item, Name | AddressByte):
            name, byte = (item, 0) if isinstance(item, Name) else (item.symbol, item.byte)
            if type_.size != (8 if isinstance(item, Name) else 1):
                raise Unsupported(f"an address of {type_.bits} bits in {target.name}")
            named = symbol(name.text)
            if isinstance(named, Variable) and byte == 0:
                addresses.append((len(data), named))
            item = name.offset + (named if isinstance(named, int) else 0) >> 8 * byte
        data.extend(literal_bits(item, type_).to_bytes(type_.size, "little"))
    target.initial, target.addresses = bytes(data), tuple(addresses)


def _flattened(initial: Operand, shape: tuple[int, ...], start: int = 0) -> Iterator[tuple[int, Operand]]:
    """Each value of an initialiser, with the index of its element."""
    if not shape:
        yield start, initial
        return
    if not isinstance(initial, Vector) or len(initial.items) > shape[0]:
        raise Malformed(f"expected at most {shape[0]} initial values, in braces")
    stride = math.prod(shape[1:])
    for position, item in enumerate(initial.items):
        yield from _flattened(item, shape[1:], start + position * stride)


def literal_bits(literal: Operand, type_: PtxType) -> int:
    """The bits of a constant that is used as a `type_`."""
    if isinstance(literal, int):
        if type_.format:
            raise Malformed(f"an integer constant cannot be a .{type_.name}")
        return int(literal != 0) if type_.bits == 1 else literal % (1 << type_.bits)
    if isinstance(literal, FloatBits):
        if literal.width == type_.bits:
            return literal.bits
        literal = float(np.array(literal.bits, f"u{literal.width // 8}").view(f"f{literal.width // 8}"))
    if not isinstance(literal, float) or type_.name not in ("f32", "f64", "b32", "b64"):
        raise Malformed(f"expected a .{type_.name} operand")
    with np.errstate(over="ignore"):
        return int(np.array(literal, f"f{type_.size}").view(f"u{type_.size}"))
