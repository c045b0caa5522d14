"""What a kernel asks of a launch (AMDGPUUsage, "Kernel Argument Memory" and "LLVM IR Attributes")."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpusync.frontends.llvm.index import Header, Index
from gpusync.frontends.llvm.tokens import name_of
from gpusync.frontends.llvm.types import I8, AddressSpace, Kind, Type
from gpusync.frontends.module import Parameter, Signature
from gpusync.frontends.refusals import Malformed
from gpusync.ir.program import align

MOST_PARAMETER_BYTES = 1 << 20
_SPELLED_OUT = re.compile(r" __attribute__\(\(ext_vector_type\((\d+)\)\)\)|_Atomic\((\w+)\)")
"""How clang writes the end of `float4`, and `atomic_int`."""


def signature(index: Index, kernel: str) -> Signature:
    header, parameters, end = index.header(kernel), [], 0
    for (name, declared, attributes), source in zip(header.parameters, _declared(index, header), strict=True):
        type_ = attributes.by_reference or declared
        alignment = (attributes.by_reference and attributes.alignment) or type_.alignment
        is_struct = type_.kind not in (Kind.INTEGER, Kind.FLOAT, Kind.POINTER) or type_.size > 8
        letter = (
            "f" if type_.kind is Kind.FLOAT and type_.bits > 16 else "b" if type_.kind is Kind.FLOAT else "u"
        )
        written = "b8" if is_struct else f"{letter}{8 * type_.size}"
        start = align(end, alignment)
        parameters.append(Parameter(name, written, start, type_.size, is_struct, alignment, source))
        end = start + type_.size
    dimensions_at = align(end, 4) if "_Z12get_work_dimv" in index.declared else None
    if end > MOST_PARAMETER_BYTES:
        raise Malformed(f"the parameters have {end} bytes, and at most {MOST_PARAMETER_BYTES} can be passed")
    most = re.fullmatch(
        r"\d+,\s*(\d{1,9})", header.properties.get("amdgpu-flat-work-group-size", ""), re.ASCII
    )
    required = index.metadata(header.metadata.get("!reqd_work_group_size", ""))
    block = re.fullmatch(r"!\{i32 (\d{1,9}), i32 (\d{1,9}), i32 (\d{1,9})\}", required, re.ASCII)
    return Signature(
        tuple(parameters),
        end if dimensions_at is None else dimensions_at + 4,
        # clang limits an OpenCL kernel to 256 work-items, which its author never asked for.
        int(most[1]) if most and not index.is_opencl else None,
        (int(block[1]), int(block[2]), int(block[3])) if block else None,
        dimensions_at=dimensions_at,
    )


def _declared(index: Index, header: Header) -> list[tuple[str, str] | None]:
    """The name and type of each parameter of an OpenCL kernel, with no typedef of the user's."""
    names, types = (
        re.findall(r'!"([^"]*)"', index.metadata(header.metadata.get(f"!kernel_arg_{key}", "")))
        for key in ("name", "base_type")
    )
    if len(types) != len(header.parameters):
        return [None] * len(header.parameters)
    if len(set(names)) != len(types):
        names = [each.name for each in header.parameters]
    found: list[tuple[str, str] | None] = []
    for name, text, parameter in zip(names, types, header.parameters, strict=True):
        memory = "__local " if parameter.type.space is AddressSpace.SHARED else ""
        found.append((name_of(f'"{name}"'), memory + _SPELLED_OUT.sub(r"\1\2", text.replace("__local", ""))))
    return found


def without_padding(type_: Type) -> Iterator[tuple[int, Type]]:
    """The type's leaves, but for the array of bytes with which clang ends a struct that holds a vector."""
    if type_.kind not in (Kind.STRUCT, Kind.ARRAY) or not type_.leaves:
        yield from type_.leaves
        return
    for offset, member in map(type_.member, range(type_.count)):
        is_bytes = member.kind is Kind.ARRAY and member.members == (I8,)
        if not (is_bytes and offset + member.size == type_.size and 8 <= member.size < type_.alignment):
            yield from ((offset + inner, leaf) for inner, leaf in without_padding(member))
