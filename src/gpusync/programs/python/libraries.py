"""Bring the simulated GPUs in when a library that uses CUDA is imported, and adapt that library to them.

The runtime is simulated as well as the driver. NVIDIA's own runtime cannot run on a simulated driver, since
it needs the undocumented tables of `cuGetExportTable`.
"""

from __future__ import annotations

import functools
import importlib
import platform
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING

from gpusync.loading.import_hooks import before_import

if TYPE_CHECKING:
    from gpusync.programs.python.client import Client

ADAPTERS = {
    "torch": ("torch_tensors", "torch_compile", "triton_kernels", "tilelang_kernels"),
    "numba.cuda": ("runtime_bindings", "numba_kernels"),
    "cupy": ("runtime_bindings", "cupy_kernels"),
    "warp": ("warp_kernels",),
}
"""For each library, the modules of this package whose `adapt(client)` is called just before its import."""

TORCH_LACKS_CUDA = 'this torch was built without CUDA; install a CUDA build to check code that says "cuda"'

_NVIDIA_LIBRARY = re.compile(rb"/libcuda(rt)?[.-][^/\n]*$", re.MULTILINE)
_adapted: set[str] = set()


def watch_imports(connect: Callable[[], Client | None]) -> None:
    """`connect` gives the client, or None if the library is to be left as it is."""
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        for name in ADAPTERS:
            before_import(name, functools.partial(_adapt, connect))


def _adapt(connect: Callable[[], Client | None], spec: ModuleSpec) -> None:
    if _uses_cuda(spec) and (client := connect()):
        _adapted.add(spec.name)
        for adapter in ADAPTERS[spec.name]:
            importlib.import_module(f"{__package__}.{adapter}").adapt(client)


def _uses_cuda(spec: ModuleSpec) -> bool:
    return spec.name != "torch" or Path(spec.origin or ".", "../lib/libc10_cuda.so").resolve().exists()


def missed() -> list[str]:
    """The libraries that use CUDA, and were imported without being adapted."""
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in ADAPTERS.keys() - _adapted)
    return sorted(spec.name for spec in specs if spec and _uses_cuda(spec))


def left_alone(uses_real_gpus: bool) -> Iterator[str]:
    """Say why each library that has been imported lacks the GPUs that it was meant to have."""
    if "torch" in sys.modules and not sys.modules["torch"].version.cuda:
        yield TORCH_LACKS_CUDA
    for name in () if uses_real_gpus else missed():
        yield (
            f"{name} has no simulated GPUs, since it or NVIDIA's libraries were loaded before the check "
            "began; put `gpusync run` in front of the command"
        )


def has_loaded_cuda() -> bool:
    """Whether NVIDIA's driver or runtime is in this process, so that nothing can take its place any more."""
    return bool(_NVIDIA_LIBRARY.search(Path("/proc/self/maps").read_bytes()))
