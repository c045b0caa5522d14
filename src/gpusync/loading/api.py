"""`load` and `loads`: from a file, a text or another library's object to kernels of gpusync's."""

from __future__ import annotations

import dataclasses
import functools
import importlib.resources
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from gpusync.ir.source import remembered
from gpusync.loading import nvcc
from gpusync.loading.builds import Defines, Folders
from gpusync.loading.edited.cpp import name_for, text_ptx, with_name
from gpusync.loading.module import Module
from gpusync.loading.numba_kernels import NumbaKernel
from gpusync.loading.second_build import CudaSource, cuda_file
from gpusync.loading.triton_kernels import TritonKernel
from gpusync.runtime.launch.kernel import Kernel
from gpusync.runtime.launch.launch import Launch

CUDA_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".h", ".hpp")


def load(
    source: Any,
    defines: Defines = (),
    includes: Folders = (),
    arch: str = "sm_90",
    flags: Iterable[str] | str = (),
) -> Any:
    """The module in a `.cu` or `.ptx` file; or the kernel for a Triton, Numba or CuPy kernel.

    `defines` is a dict or a list of `NAME=VALUE`, `includes` lists folders, and `flags` go to nvcc.
    """
    build = nvcc.Build.of(arch, defines, includes, flags)
    if isinstance(source, str | os.PathLike):
        return module_in(Path(source), build)
    if kernel := foreign_kernel(source, build):
        return kernel
    raise TypeError(f"gs.load takes a path, or a Triton, Numba or CuPy kernel; it was given {source!r}")


def loads(ptx: str | bytes) -> Module:
    """The module in a text of PTX."""
    text = os.fsdecode(ptx)
    return Module(text, remembered(text, "PTX"))


def module_in(path: Path, build: nvcc.Build, instances: Sequence[str] = ()) -> Module:
    if path.suffix.lower() not in (".ptx", *CUDA_SUFFIXES):
        raise ValueError(f"cannot tell what {path} holds: CUDA C++ ends in .cu, and PTX in .ptx")
    text = path.read_text("utf-8", errors="replace")
    if path.suffix.lower() != ".ptx":
        return Module(cuda_file(build, path), str(path), instances=instances)
    if build.defines or build.includes or build.flags:
        raise ValueError(f"defines, includes and compiler flags are for CUDA C++, and {path} is PTX")
    return Module(text, str(path))


def _library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def foreign_kernel(value: Any, build: nvcc.Build) -> Kernel | None:
    library = _library_of(value)
    if library == "triton" and hasattr(value, "run"):
        return _adapted(TritonKernel, value, build.arch)
    if library == "numba" and hasattr(value, "configure") and not value.targetoptions.get("device"):
        return _adapted(NumbaKernel, value, build.arch)
    if library == "cupy" and hasattr(value, "code"):
        flags = *build.flags, *value.options
        if "cupy/" in value.code:
            flags += (f"-I{importlib.resources.files('cupy._core') / 'include'}",)
        return _cupy_kernel(value.code, value.name, dataclasses.replace(build, flags=flags))
    return None


@functools.lru_cache(maxsize=64)
def _adapted(adapter: Callable[[Any, str], Kernel], value: object, arch: str) -> Kernel:
    return adapter(value, arch)


@functools.lru_cache(maxsize=64)
def _cupy_kernel(code: str, name: str, build: nvcc.Build) -> Kernel:
    file = name_for(code, "RawKernel")
    text = with_name(file, code)
    cuda = CudaSource(build, text, name, lambda each: functools.partial(text_ptx, each, file, code))
    return Module(cuda, file, code)[name]


def as_launch(launch: Any, arch: str) -> Launch | None:
    """gpusync's form of Triton's `kernel[grid]` or Numba's `kernel[grid, block]`."""
    if _library_of(launch) == "numba" and hasattr(launch, "griddim"):
        kernel = _adapted(NumbaKernel, launch.dispatcher, arch)
        return kernel.configure(launch.griddim, launch.blockdim, shared_bytes=launch.sharedmem)
    if inspect.isfunction(launch) and launch.__module__.startswith("triton."):
        captured = inspect.getclosurevars(launch).nonlocals
        return _adapted(TritonKernel, captured["self"], arch)[captured["grid"]]
    return None
