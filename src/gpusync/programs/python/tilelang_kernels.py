"""Have TileLang load its kernels' PTX, with the lines of their Python, on the simulated GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from gpusync.loading.import_hooks import after_import
from gpusync.programs.process.descriptions import Description
from gpusync.programs.python.client import Client

_ENVIRONMENT = {"TILELANG_DISABLE_CACHE": "1", "TILELANG_EMIT_LINE_DIRECTIVES": "1"}
_KERNEL = re.compile(r"__global__ void (\w+)\(([^)]*)\);")
_C_TYPES = {"half_t": "half", "bfloat16_t": "nv_bfloat16", "uint": "unsigned", "uchar": "uint8_t"}


def adapt(client: Client) -> None:
    for compiler in ("nvcc", "nvrtc"):
        after_import(f"tilelang.contrib.{compiler}", _compile_to_ptx)


def _compile_to_ptx(compiler: Any) -> None:
    os.environ.update(_ENVIRONMENT)
    compile_cuda = compiler.compile_cuda

    def compile_described(code: str, target_format: str = "ptx", *args: Any, **keywords: Any) -> bytearray:
        ptx = compile_cuda("".join(_on_own_lines(code)), "ptx", *args, **keywords)
        kernels = {
            symbol: (symbol.removesuffix("_kernel"), list(map(_parameter, filter(None, listed.split(",")))))
            for symbol, listed in _KERNEL.findall(code)
        }
        return bytearray(Description(kernels=kernels).attached_to(ptx.decode(errors="replace")))

    compiler.compile_cuda = compile_described


def _on_own_lines(code: str) -> Iterator[str]:
    """Repeat each `#line` before every line. TileLang gives one for a statement, however long its C++ is."""
    directive, is_continued = "", False
    for line in code.splitlines(keepends=True):
        if line.lstrip().startswith("#line "):
            directive = line
        else:
            yield line if is_continued else directive + line
        is_continued = line.endswith("\\\n")


def _parameter(declaration: str) -> tuple[str, str]:
    pointee, star, _ = declaration.strip().removeprefix("const ").partition("*")
    return declaration.split()[-1], _C_TYPES.get(pointee, pointee) + star if star else ""
