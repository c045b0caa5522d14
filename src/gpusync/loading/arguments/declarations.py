"""A kernel's parameters as its author wrote them. PTX keeps only their sizes, so the source is consulted."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpusync.frontends.module import Module, Parameter
from gpusync.ir import types
from gpusync.ir.types import Scalar
from gpusync.loading import names
from gpusync.loading.cpp.source import CppSource, looked_up
from gpusync.loading.cpp.variables import Declared, declared_by, members_of, parameters_of

C_TYPES = {
    "bool": types.bool_,
    **dict.fromkeys(["char", "signed char"], types.int8),
    **dict.fromkeys(["unsigned char", "uchar"], types.uint8),
    "short": types.int16,
    **dict.fromkeys(["unsigned short", "ushort"], types.uint16),
    "int": types.int32,
    **dict.fromkeys(["unsigned", "unsigned int", "uint"], types.uint32),
    **dict.fromkeys(["long", "long long", "ptrdiff_t"], types.int64),
    **dict.fromkeys(["unsigned long", "unsigned long long", "ulong", "size_t"], types.uint64),
    **{f"{dtype.name}_t": dtype for dtype in (*types.SIGNED.values(), *types.UNSIGNED.values())},
    **dict.fromkeys(["half", "__half"], types.float16),
    **dict.fromkeys(["nv_bfloat16", "__nv_bfloat16"], types.bfloat16),
    "float": types.float32,
    "double": types.float64,
}
_QUALIFIERS = re.compile(r"\b(const|volatile|__restrict__|__restrict|__grid_constant__)\b|(?<![\w:])std::")
_LINES_AROUND = 60


class Declaration(NamedTuple):
    name: str
    type: str
    """The C++ type without qualifiers, or empty if only the PTX is known."""
    slot: Parameter

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")

    @property
    def dtype(self) -> Scalar | None:
        """The type of the number, or of the numbers that it points to, where that is known."""
        return C_TYPES.get(self.type.removeprefix("__local ").removesuffix("*"))

    def __str__(self) -> str:
        slot = self.slot
        return f"{self.type or (f'byte[{slot.size}]' if slot.is_struct else slot.type)} {self.name}"


def declarations(module: Module, symbol: str, source: str | None = None) -> list[Declaration]:
    slots = module.signature(symbol).parameters
    recorded = [slot.declared for slot in slots if slot.declared]
    written = recorded or _written(module, symbol, len(slots), source) or [("", "")] * len(slots)
    mangled = names.split_parameters(names.readable(symbol))[1]
    if len(mangled) == len(slots):
        written = [(name, type_) for (name, _), type_ in zip(written, mangled, strict=True)]
    return [
        Declaration(name or f"arg{number}", _tidy(type_), slot)
        for number, ((name, type_), slot) in enumerate(zip(written, slots, strict=True))
    ]


def fields_of(struct: str, source: CppSource) -> list[str] | None:
    """The type of each field of a struct that holds only numbers, pointers and other structs."""
    members = members_of(source, struct)
    if members is None:
        return None
    found = []
    for member in members:
        fields = declared_by(source, member) if member.type == "field_declaration" else []
        unusual = {"bitfield_clause", "storage_class_specifier"} & {child.type for child in member.children}
        if not fields or unusual or any(not each.name or set(each.symbols) - {"*"} for each in fields):
            return None
        found += [_tidy(_type_of(field)) for field in fields]
    return found


def _tidy(type_: str) -> str:
    return " ".join(_QUALIFIERS.sub("", type_).split()).replace(" *", "*")


def _written(module: Module, symbol: str, count: int, source: str | None) -> list[tuple[str, str]] | None:
    """Each parameter's name and type, if the kernel's definition is found and has `count` parameters."""
    file, line = module.declared_at(symbol) or ("", 0)
    asked = names.identifier(symbol), line, count
    return looked_up(file, source, ("parameters", asked), lambda code: _parameters_in(code, *asked))


def _parameters_in(code: CppSource, name: str, line: int, count: int) -> list[tuple[str, str]] | None:
    parameters = parameters_of(code, name, line, _LINES_AROUND)
    if parameters is None or len(parameters) != count:
        return None
    named = [each.name for each in parameters if each.name]
    return [(each.name, _type_of(each)) for each in parameters] if len(set(named)) == len(named) else None


def _type_of(declared: Declared) -> str:
    """An array parameter, with any number of dimensions, is a pointer to its elements."""
    return declared.base + re.sub(r"(\[\])+\*?$", "*", "".join(declared.symbols))
