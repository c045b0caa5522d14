"""Have NVIDIA Warp load its kernels' PTX, with lines, on the simulated GPUs."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from pathlib import Path
from typing import Any

from gpusync.loading.import_hooks import after_import
from gpusync.programs.process.descriptions import Description
from gpusync.programs.python.client import Client
from gpusync.programs.python.warp_core import WarpCore

_SETTINGS = {
    "cuda_output": "ptx",
    "lineinfo": True,
    # cuBLASDx and cuSolverDx are linked as machine code, so Warp is told to use its own tile code.
    "enable_mathdx_gemm": False,
    "enable_mathdx_solver": False,
    "enable_mathdx_fft": False,
}
_KERNEL = re.compile(r"__global__ void (\w+)\(([^)]*)\)")
_PARAMETER = re.compile(r"^ *(?:wp::array_t<(.*)>|.*) (?:var_)?(\w+),?$", re.MULTILINE)
_C_TYPES = {"float16": "half", "float32": "float", "float64": "double", "bool": "bool"}


def adapt(client: Client) -> None:
    after_import("warp.config", lambda config: vars(config).update(_SETTINGS))
    after_import("warp._src.context", functools.partial(_adapt_core, client))


def _adapt_core(client: Client, context: Any) -> None:
    load = context.Runtime.load_dll

    def load_adapted(runtime: Any, path: str) -> Any:
        core: Any = load(runtime, path)
        if hasattr(core, "wp_cuda_load_module"):
            core = WarpCore(client, core)
            core.wp_cuda_load_module = lambda context, file: _load_module(client, Path(os.fsdecode(file)))
        return core

    context.Runtime.load_dll = load_adapted


def _load_module(client: Client, file: Path) -> int | None:
    """Load a module's PTX, with parameter names from the generated C++ that lies next to it."""
    if file.suffix != ".ptx":
        client.refuse(f"has Warp load machine code, {file.name}")
    sources = "".join(source.read_text(errors="replace") for source in file.parent.glob("*.cu"))
    kernels = {
        symbol: (
            re.sub(r"(.*__locals__)?(\w+)_[0-9a-f]{8}_cuda_kernel(_forward)?", r"\2", symbol),
            [(name, _pointer_to(element)) for element, name in _PARAMETER.findall(parameters)],
        )
        for symbol, parameters in _KERNEL.findall(sources)
    }
    image = Description(kernels=kernels).attached_to(file.read_text(errors="replace"))
    client.call("cudaLibraryLoadData", ctypes.byref(module := ctypes.c_void_p()), image)
    return module.value


def _pointer_to(element: str) -> str:
    """The C type of an array, whose struct starts with its pointer. Vectors count as their numbers."""
    if number := re.search(r"wp::(u?int\d+|float\d+|bool)\b", element):
        return _C_TYPES.get(number[1], f"{number[1]}_t") + "*"
    return "char*" if element else ""
