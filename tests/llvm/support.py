"""Short pieces of LLVM IR as kernels, each of whose threads computes one result from operands of its own."""

import re
from typing import NamedTuple

import numpy as np

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.loading.image import Image
from gpusync.loading.module import Module

SLOT = 32
"""The bytes for each operand and each result."""


class Case(NamedTuple):
    operands: tuple[str, ...]
    """The types of %a, %b and %c."""
    result: str
    code: str
    """Statements with semicolons between them, of which the last gives the result and has no name."""


def loaded(text, target="gfx942"):
    return Module(Image(LlvmModule(text, "test.ll", target=target)), "test.ll")


def body(cases):
    """Statements that read the operands at %in, and write the results at %out."""
    lines = []
    for number, case in enumerate(cases):
        own = [f"%p{name} = getelementptr i8, ptr %in, i64 {at * SLOT}" for at, name in enumerate("abc")]
        own += [
            f"%{name} = load {type_}, ptr %p{name}" for name, type_ in zip("abc", case.operands, strict=False)
        ]
        *steps, last = map(str.strip, case.code.split(";"))
        own += [*steps, f"%r = {last}", f"%q = getelementptr i8, ptr %out, i64 {number * SLOT}"]
        own.append(f"store {case.result} %r, ptr %q")
        lines += [re.sub(r"%(?!in\b|out\b)(\w+)", rf"%\1.{number}", line) for line in own]
    return "\n".join(lines)


def kernel_text(cases):
    return f"""define amdgpu_kernel void @k(ptr %all_in, ptr %all_out) {{
%thread = call i32 @llvm.amdgcn.workitem.id.x()
%in = getelementptr [{3 * SLOT} x i8], ptr %all_in, i32 %thread
%out = getelementptr [{len(cases) * SLOT} x i8], ptr %all_out, i32 %thread
{body(cases)}
ret void
}}
"""


def aligned(*shape):
    spare = np.zeros(np.prod(shape) + SLOT, np.uint8)
    start = -spare.ctypes.data % SLOT
    return spare[start : start + np.prod(shape)].reshape(shape)


def operand_bytes(*columns):
    """For each thread, one element of each array."""
    given = aligned(len(columns[0]), 3, SLOT)
    for position, column in enumerate(columns):
        data = np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1)
        given[:, position, : data.shape[1]] = data
    return given


def results(cases, given, target="gfx942"):
    """The bytes of each thread's result in each case."""
    out = aligned(len(given), len(cases), SLOT)
    loaded(kernel_text(cases), target)["k"][1, len(given)](given, out)
    return out
