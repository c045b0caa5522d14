"""`load` and `loads`, which make gpusync kernels from a file, a text or another library's kernel object."""

from __future__ import annotations

import dataclasses
import functools
import importlib.resources
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from gpusync.forks import delaying_forks
from gpusync.frontends.llvm.module import LlvmModule
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.source import CompileError, remembered
from gpusync.loading.clang_source import ClangSource
from gpusync.loading.compilers import clang, nvcc
from gpusync.loading.compilers.builds import Defines, Folders, Options, including
from gpusync.loading.compilers.nvcc_edited import name_for, text_ptx, with_name
from gpusync.loading.compilers.opencl import OpenClBuild
from gpusync.loading.cuda_source import CudaSource, cuda_file
from gpusync.loading.image import Image
from gpusync.loading.kernel import LoadedKernel
from gpusync.loading.module import Module
from gpusync.loading.numba_kernels import NumbaKernel
from gpusync.loading.retargeting import Retargeting, Source, arch_for
from gpusync.loading.triton_kernels import TritonKernel
from gpusync.runtime.discovery import gpus
from gpusync.runtime.launch.kernel import Kernel
from gpusync.runtime.launch.launch import Launch

_CPP = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp")
_FOR_AMD = (".hip", ".cl", ".ll")
SUFFIXES = (".ptx", *_FOR_AMD, *_CPP)
LANGUAGES = "CUDA C++ ends in .cu, HIP in .hip, OpenCL C in .cl, PTX in .ptx and LLVM IR in .ll"


@delaying_forks()
def load(
    source: Any,
    defines: Defines = (),
    includes: Folders = (),
    arch: str | None = None,
    flags: Iterable[str] | str = (),
) -> Any:
    """The module in a `.cu`, `.hip`, `.cl`, `.ptx` or `.ll` file; or a Triton, Numba or CuPy kernel.

    `defines` is a dict or a list of `NAME=VALUE`, `includes` lists folders, and `flags` go to the compiler.
    Without `arch`, a kernel is compiled for each GPU that it runs on and each target that it is checked for;
    the CPU runs the code for sm_90, or for gfx942. With an AMD `arch`, any C++ file is HIP.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    build = build_for(path, arch, defines, includes, flags)
    if path:
        try:
            return _module_for_any_target(path, build) if arch is None else module_in(path, build)
        except CompileError as error:
            if isinstance(defines, str) and "=" not in defines and not error.fix:
                lookup = f'gs.load(path)["{defines}"]'
                error.fix = f'"{defines}" was taken for `defines`; for a kernel of that name, write {lookup}'
            raise
    if kernel := foreign_kernel(source, build, follows=arch is None):
        return kernel
    raise TypeError(f"gs.load takes a path, or a Triton, Numba or CuPy kernel; it was given {source!r}")


def _module_for_any_target(path: Path, build: Options) -> Module:
    try:
        return module_in(path, build, follows=True)
    except CompileError:
        # The source may be written for this machine's GPU alone.
        arch = arch_for(build, gpus()[0].target.name) if gpus() else build.arch
        if arch == build.arch:
            raise
    return module_in(path, dataclasses.replace(build, arch=arch), follows=True)


@delaying_forks()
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


def module_in(path: Path, build: Options, instances: Sequence[str] = (), follows: bool = False) -> Module:
    """Compile or read a file. With `follows`, a source is compiled again for each other GPU or target."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"cannot tell what {path} holds: {LANGUAGES}")
    text, file = path.read_text("utf-8", errors="replace"), str(path)
    if suffix not in (".ptx", ".ll"):
        first, again = _source(path, build), functools.partial(_source, path.absolute())
        return Module(first, file, None, instances, Retargeting(build, first, again) if follows else None)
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


def foreign_kernel(value: Any, build: Options, follows: bool = False) -> Kernel | None:
    """Wrap a Triton, Numba or CuPy kernel, or return None for any other value.

    See `module_in` for `follows`.
    """
    library, adapted = _library_of(value), _following if follows else _adapted
    if library == "triton" and hasattr(value, "run"):
        return adapted(TritonKernel, value, build.arch)
    if library == "numba" and hasattr(value, "configure") and not value.targetoptions.get("device"):
        return adapted(NumbaKernel, value, build.arch)
    if library == "cupy" and hasattr(value, "code"):
        flags = *build.flags, *value.options
        if "cupy/" in value.code:
            flags += (f"-I{importlib.resources.files('cupy._core') / 'include'}",)
        return _cupy_kernel(
            value.code, value.name, nvcc.Build(build.arch, build.defines, build.includes, flags), follows
        )
    return None


@functools.lru_cache(maxsize=64)
def _adapted(adapter: Callable[[Any, str], LoadedKernel], value: object, arch: str) -> LoadedKernel:
    return adapter(value, arch)


@functools.lru_cache(maxsize=64)
def _following(adapter: Callable[[Any, str], LoadedKernel], value: object, arch: str) -> LoadedKernel:
    def retarget(target: str) -> LoadedKernel | None:
        other = arch_for(Options(arch), target)
        return None if other == arch else _adapted(adapter, value, other)

    kernel = adapter(value, arch)
    kernel.retarget = functools.cache(retarget)
    return kernel


@functools.lru_cache(maxsize=64)
def _cupy_kernel(code: str, name: str, build: nvcc.Build, follows: bool) -> Kernel:
    file = name_for(code, "RawKernel")
    text = with_name(file, code)

    def source(options: Options) -> Source:
        assert isinstance(options, nvcc.Build)
        return CudaSource(options, text, name, lambda each: functools.partial(text_ptx, each, file, code))

    first = source(build)
    return Module(first, file, code, (), Retargeting(build, first, source) if follows else None)[name]


def as_launch(launch: Any, arch: str) -> Launch | None:
    """gpusync's form of Triton's `kernel[grid]` or Numba's `kernel[grid, block]`."""
    if _library_of(launch) == "numba" and hasattr(launch, "griddim"):
        kernel = _adapted(NumbaKernel, launch.dispatcher, arch)
        return kernel.configure(launch.griddim, launch.blockdim, shared_bytes=launch.sharedmem)
    if inspect.isfunction(launch) and launch.__module__.startswith("triton."):
        captured = inspect.getclosurevars(launch).nonlocals
        return _adapted(TritonKernel, captured["self"], arch)[captured["grid"]]
    return None
