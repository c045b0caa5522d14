"""What a kernel asks of a launch (AMDGPUUsage, "Kernel Argument Memory" and "LLVM IR Attributes")."""

from __future__ import annotations

import re

from gpusync.frontends.llvm.index import Index
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.module import Parameter, Signature
from gpusync.frontends.refusals import Malformed
from gpusync.ir.program import align

MOST_PARAMETER_BYTES = 1 << 20


def signature(index: Index, kernel: str) -> Signature:
    header, parameters, end = index.header(kernel), [], 0
    for name, declared, attributes in header.parameters:
        type_ = attributes.by_reference or declared
        alignment = (attributes.by_reference and attributes.alignment) or type_.alignment
        is_struct = type_.kind not in (Kind.INTEGER, Kind.FLOAT, Kind.POINTER) or type_.size > 8
        letter = (
            "f" if type_.kind is Kind.FLOAT and type_.bits > 16 else "b" if type_.kind is Kind.FLOAT else "u"
        )
        written = "b8" if is_struct else f"{letter}{8 * type_.size}"
        parameters.append(Parameter(name, written, align(end, alignment), type_.size, is_struct, alignment))
        end = parameters[-1].offset + type_.size
    if end > MOST_PARAMETER_BYTES:
        raise Malformed(f"the parameters have {end} bytes, and at most {MOST_PARAMETER_BYTES} can be passed")
    most = re.fullmatch(
        r"\d+,\s*(\d{1,9})", header.properties.get("amdgpu-flat-work-group-size", ""), re.ASCII
    )
    required = index.metadata(header.metadata.get("!reqd_work_group_size", ""))
    block = re.fullmatch(r"!\{i32 (\d{1,9}), i32 (\d{1,9}), i32 (\d{1,9})\}", required, re.ASCII)
    return Signature(
        tuple(parameters),
        end,
        int(most[1]) if most else None,
        (int(block[1]), int(block[2]), int(block[3])) if block else None,
    )
