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

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.source import remembered
from gpusync.loading import clang, nvcc
from gpusync.loading.builds import Defines, Folders, Options, including
from gpusync.loading.clang_source import ClangSource
from gpusync.loading.edited.cpp import name_for, text_ptx, with_name
from gpusync.loading.image import Image
from gpusync.loading.module import Module, Source
from gpusync.loading.numba_kernels import NumbaKernel
from gpusync.loading.opencl import OpenClBuild
from gpusync.loading.second_build import CudaSource, cuda_file
from gpusync.loading.triton_kernels import TritonKernel
from gpusync.runtime.launch.kernel import Kernel
from gpusync.runtime.launch.launch import Launch

_CPP = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp")
_FOR_AMD = (".hip", ".cl", ".ll")


def load(
    source: Any,
    defines: Defines = (),
    includes: Folders = (),
    arch: str | None = None,
    flags: Iterable[str] | str = (),
) -> Any:
    """The module in a `.cu`, `.hip`, `.cl`, `.ptx` or `.ll` file; or a Triton, Numba or CuPy kernel.

    `defines` is a dict or a list of `NAME=VALUE`, `includes` lists folders, and `flags` go to the compiler.
    `arch` is sm_90 by default, or gfx942 for HIP and OpenCL C. With an AMD one, any C++ file is HIP.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    build = build_for(path, arch, defines, includes, flags)
    if path:
        return module_in(path, build)
    if kernel := foreign_kernel(source, build):
        return kernel
    raise TypeError(f"gs.load takes a path, or a Triton, Numba or CuPy kernel; it was given {source!r}")


def loads(ptx: str | bytes) -> Module:
    """The module in a text of PTX."""
    text = os.fsdecode(ptx)
    file = remembered(text, "PTX")
    return Module(Image(PtxModule(text, file)), file)


def build_for(
    path: Path | None, arch: str | None, defines: Defines, includes: Folders, flags: Iterable[str] | str
) -> Options:
    """The compiler and its options. Without `arch`, the flags or the file's suffix may ask for AMD."""
    kind = OpenClBuild if path and path.suffix.lower() == ".cl" else clang.HipBuild
    hip = kind.of(arch or clang.HipBuild.arch, defines, includes, flags)
    named = clang.without_architectures(hip.flags)[1]
    if clang.is_amd(arch) or (path and path.suffix.lower() in _FOR_AMD) or named:
        return dataclasses.replace(hip, arch=named[0]) if named and not arch else hip
    return nvcc.Build(arch or nvcc.Build.arch, hip.defines, hip.includes, hip.flags)


def module_in(path: Path, build: Options, instances: Sequence[str] = ()) -> Module:
    suffix = path.suffix.lower()
    if suffix not in (".ptx", *_FOR_AMD, *_CPP):
        known = "CUDA C++ ends in .cu, HIP in .hip, OpenCL C in .cl, PTX in .ptx and LLVM IR in .ll"
        raise ValueError(f"cannot tell what {path} holds: {known}")
    text, file = path.read_text("utf-8", errors="replace"), str(path)
    if suffix not in (".ptx", ".ll"):
        return Module(_source(path, build), file, instances=instances)
    if build.defines or build.includes or build.flags:
        language = "PTX" if suffix == ".ptx" else "LLVM IR"
        raise ValueError(f"defines, includes and compiler flags are for C++, and {path} is {language}")
    if suffix == ".ll":
        return Module(Image(LlvmModule(text, file, target=build.arch)), file)
    nvcc.capability(build.arch)
    return Module(Image(PtxModule(text, file)), file)


def _source(path: Path, build: Options) -> Source:
    if isinstance(build, clang.HipBuild):
        return ClangSource(build, including(path), path)
    assert isinstance(build, nvcc.Build)
    return cuda_file(build, path)


def _library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def foreign_kernel(value: Any, build: Options) -> Kernel | None:
    library = _library_of(value)
    if library == "triton" and hasattr(value, "run"):
        return _adapted(TritonKernel, value, build.arch)
    if library == "numba" and hasattr(value, "configure") and not value.targetoptions.get("device"):
        return _adapted(NumbaKernel, value, build.arch)
    if library == "cupy" and hasattr(value, "code"):
        flags = *build.flags, *value.options
        if "cupy/" in value.code:
            flags += (f"-I{importlib.resources.files('cupy._core') / 'include'}",)
        return _cupy_kernel(
            value.code, value.name, nvcc.Build(build.arch, build.defines, build.includes, flags)
        )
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
