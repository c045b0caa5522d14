"""Suggest an example value for each of a kernel's parameters, written as `--arg` takes it."""

from __future__ import annotations

import re

from gpusync.loading.arguments.declarations import C_TYPES, Declaration, fields_of
from gpusync.loading.cpp.source import CppSource, read
from gpusync.loading.kernel import Entry

_VECTOR = re.compile(r"(?:__)?(?:nv_)?(u?)(\w+?)([234]|8|16)")
_DEEPEST = 4


def example(entry: Entry, parameter: Declaration) -> str:
    file, _ = entry.module.declared_at(entry.symbol) or ("", 0)
    slot = parameter.slot
    if slot.is_local_memory:
        return f"local({parameter.dtype}[1024])" if parameter.dtype else "local(4096)"
    if value := _of_type(parameter.type, read(file, entry.source)):
        return value
    if slot.declared and slot.is_struct:
        fields = entry.module.parameter_loads(entry.symbol, slot.name).values()
        return f"({','.join('1.0' if each.is_float else '1' for each in fields)})"
    if slot.is_struct:
        return f"({','.join('0' * (slot.size // 4) or ['false'] * slot.size)})"
    if not parameter.type and slot.type in ("u64", "b64"):
        return "int32[1024]"
    return "1.0" if slot.type.startswith("f") else "1" if slot.size == 1 else "1024"


def _of_type(type_: str, code: CppSource | None, depth: int = 0) -> str:
    """An example value of a C++ type, or an empty text if the source does not define the type."""
    if type_ in ("CUtensorMap", "CUtensorMap_st"):
        return "tensor_map(float32[64,32],(8,32))"
    base = type_.removesuffix("*")
    vector = None if base in C_TYPES else _VECTOR.fullmatch(base)
    dtype = C_TYPES.get("unsigned " * len(vector[1]) + vector[2] if vector else base)
    if type_.endswith("*"):
        return f"{dtype or 'int32'}[1024]"
    if dtype:
        number = "1.0" if dtype.is_float else "1" if dtype.size == 1 else "1024"
        # Nothing else tells how wide a struct's field is, if the kernel never reads it.
        number = f"{dtype}:{number}" if (depth or vector) and dtype.size != 4 else number
        return f"({','.join([number] * int(vector[3]))})" if vector else number
    fields = fields_of(type_, code) if code and type_ and depth < _DEEPEST else None
    values = [_of_type(field, code, depth + 1) for field in fields or ()]
    return f"({','.join(values)})" if fields is not None and all(values) else ""
