"""A kernel's parameters as its author wrote them. PTX keeps only their sizes, so the source is consulted."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gpusync.frontends.ptx.signatures import Parameter
from gpusync.ir import types
from gpusync.ir.types import Scalar
from gpusync.loading import names
from gpusync.loading.image import Image

C_TYPES = {
    "bool": types.bool_,
    **dict.fromkeys(["char", "signed char"], types.int8),
    "unsigned char": types.uint8,
    "short": types.int16,
    "unsigned short": types.uint16,
    "int": types.int32,
    **dict.fromkeys(["unsigned", "unsigned int"], types.uint32),
    **dict.fromkeys(["long", "long long", "ptrdiff_t"], types.int64),
    **dict.fromkeys(["unsigned long", "unsigned long long", "size_t"], types.uint64),
    **{f"{dtype.name}_t": dtype for dtype in (*types.SIGNED.values(), *types.UNSIGNED.values())},
    **dict.fromkeys(["half", "__half"], types.float16),
    **dict.fromkeys(["nv_bfloat16", "__nv_bfloat16"], types.bfloat16),
    "float": types.float32,
    "double": types.float64,
}
_QUALIFIERS = re.compile(r"\b(const|volatile|__restrict__|__restrict|__grid_constant__)\b|(?<![\w:])std::")
_COMMENTS = re.compile(r"//.*|/\*(?s:.*?)\*/")
_LINES_AROUND = 60


class Declaration(NamedTuple):
    name: str
    type: str
    """In C++, or empty if only the PTX is known."""
    slot: Parameter

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")

    @property
    def dtype(self) -> Scalar | None:
        """Of the number, or of those pointed to, where that is known."""
        return C_TYPES.get(self.type.removesuffix("*"))

    def __str__(self) -> str:
        slot = self.slot
        return f"{self.type or (f'byte[{slot.size}]' if slot.is_struct else slot.type)} {self.name}"


def declarations(module: Image, symbol: str, source: str | None = None) -> list[Declaration]:
    slots = module.signature(symbol).parameters
    written = _written(module, symbol, len(slots), source) or [("", "")] * len(slots)
    mangled = names.split_parameters(names.readable(symbol))[1]
    if len(mangled) == len(slots):
        written = [(name, type_) for (name, _), type_ in zip(written, mangled, strict=True)]
    return [
        Declaration(name or f"arg{number}", _tidy(type_), slot)
        for number, ((name, type_), slot) in enumerate(zip(written, slots, strict=True))
    ]


def code_lines(file: str, source: str | None) -> list[str]:
    """The C++ in `source`, or else in `file` if that is at hand, without its comments."""
    if source is None:
        if not os.path.isfile(file) or file.endswith((".py", ".ptx")):
            return []
        with open(file, encoding="utf-8", errors="replace") as stream:
            source = stream.read()
    return _COMMENTS.sub(lambda comment: " " + "\n" * comment[0].count("\n"), source).split("\n")


def fields_of(struct: str, code: str) -> list[str] | None:
    """The type of each field of a struct that holds only numbers, pointers and other structs."""
    body = re.search(rf"\bstruct\s+{re.escape(struct.rpartition('::')[2])}\s*\{{([^{{}}()\[:]*)\}}", code)
    if body is None:
        return None
    found = []
    for statement in body[1].split(";")[:-1]:
        first, *others = statement.split(",")
        type_ = _tidy(_name_and_type(first)[1])
        found += [type_, *(type_.rstrip("*") + "*" * other.count("*") for other in others)]
    return found


def _tidy(type_: str) -> str:
    return " ".join(_QUALIFIERS.sub("", type_).split()).replace(" *", "*")


def _written(module: Image, symbol: str, count: int, source: str | None) -> list[tuple[str, str]] | None:
    """Each parameter's name and type, if a declaration with so many stands where the PTX says."""
    file, line = module.declared_at(symbol) or ("", 0)
    lines = code_lines(file, source)
    first = max(line - _LINES_AROUND, 0)
    text = "\n".join(lines[first : line + _LINES_AROUND])
    pattern = rf"\b{re.escape(names.identifier(symbol))}\s*(\((?:[^(){{}};]|\([^()]*\))*\))\s*\{{"
    found = sorted(
        re.finditer(pattern, text), key=lambda each: abs(first + 1 + text.count("\n", 0, each.start()) - line)
    )
    items = names.split_parameters(found[0][1])[1] if found else []
    parsed = list(map(_name_and_type, items))
    distinct = [name for name, _ in parsed if name]
    return parsed if len(parsed) == count and len(set(distinct)) == len(distinct) else None


def _name_and_type(declaration: str) -> tuple[str, str]:
    declaration = _QUALIFIERS.sub("", declaration.partition("=")[0]).strip()
    match = re.fullmatch(r"(.*[\s*>])(\w+)\s*(\[.*\])?", declaration, re.DOTALL)
    if not match or match[2] in C_TYPES:
        return "", declaration
    return match[2], match[1].strip() + "*" * bool(match[3])
