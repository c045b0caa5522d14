"""Have CuPy compile to PTX, and tell the user's kernels from its own. Both run on the simulated GPUs."""

from __future__ import annotations

import contextvars
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from gpusync import __version__
from gpusync.loading.compilers.nvcc import Build
from gpusync.loading.compilers.nvcc_edited import name_for, text_ptx, with_name
from gpusync.loading.compilers.nvrtc import NvrtcSource
from gpusync.loading.cuda_source import unoptimised
from gpusync.loading.edited.files import Rebuild
from gpusync.loading.import_hooks import after_import
from gpusync.programs.process.descriptions import Description
from gpusync.programs.python import cupy_memory, cupy_random
from gpusync.programs.python.client import Client
from gpusync.programs.python.rebuilds import saved

_OWN = f'#line 1 "/site-packages/cupy/kernel for gpusync {__version__}.cu"\n'
"""The first line of each of CuPy's own kernels. It also gives them separate entries in CuPy's disk cache."""

_compiling: contextvars.ContextVar[dict[str, str] | None] = contextvars.ContextVar("compiling", default=None)
"""The user's text by its name, while it is compiled."""
_is_raw = contextvars.ContextVar("is_raw", default=False)
_users_kinds: dict[str, str] = {}
"""For each `ElementwiseKernel` and `ReductionKernel` of the user's, by name, which of the two it is."""


def adapt(client: Client) -> None:
    # CuPy then compiles its reductions itself, instead of calling CUB's prebuilt kernels.
    os.environ["CUPY_ACCELERATORS"] = ""
    after_import("cupy", functools.partial(_adapt_cupy, client))


def _adapt_cupy(client: Client, cupy: Any) -> None:
    cupy_memory.replace_allocators(client, cupy)
    cupy_random.adapt_generators(client, cupy)
    _tell_kernels_apart(cupy)
    _compile_to_ptx(cupy.cuda.compiler)


def _tell_kernels_apart(cupy: Any) -> None:
    """Note which kernels the user makes. The stack cannot tell, since CuPy's compiled core has no frames."""
    compiler, raw = cupy.cuda.compiler, cupy._core.raw
    compile_raw, compile_module = raw._get_raw_module, compiler._compile_with_cache_cuda

    def compile_raw_for_caller(*args: Any) -> Any:
        return _with(_is_raw, _is_called_by_user(), compile_raw, *args)

    def compile_named(source: str, options: tuple[str, ...], arch: Any, *args: Any, **keywords: Any) -> Any:
        options = *options, "-lineinfo"
        if not (kind := _kind_of(source, options)):
            return compile_module(_OWN + source, options, arch, *args, **keywords)
        name = name_for(source, kind)
        given = inspect.signature(compile_module).bind(
            with_name(name, source), options, arch, *args, **keywords
        )
        # CuPy's disk cache does not notice a change in the user's headers.
        given.arguments["cache_in_memory"] = True
        return _with(_compiling, {name: source}, compile_module, **given.arguments)

    raw._get_raw_module, compiler._compile_with_cache_cuda = compile_raw_for_caller, compile_named
    cupy.ElementwiseKernel = _noting_names(cupy.ElementwiseKernel)
    cupy.ReductionKernel = _noting_names(cupy.ReductionKernel)


def _with(
    variable: contextvars.ContextVar[Any], value: object, call: Any, *args: Any, **keywords: Any
) -> Any:
    token = variable.set(value)
    try:
        return call(*args, **keywords)
    finally:
        variable.reset(token)


def _is_called_by_user() -> bool:
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("cupy.", "cupyx."))


def _noting_names(base: Any) -> type:
    def initialise(kernel: Any, *args: Any, **keywords: Any) -> None:
        base.__init__(kernel, *args, **keywords)
        if _is_called_by_user():
            _users_kinds[kernel.name] = base.__name__

    return type(base.__name__, (base,), {"__init__": initialise, "__module__": "cupy"})


def _kind_of(source: str, options: tuple[str, ...]) -> str:
    """What the user's kernel is called in reports. Empty for one of CuPy's own."""
    if _is_raw.get():
        return "RawKernel"
    if "-DCUPY_JIT_MODE" in options:
        return "cupyx.jit"
    return next((kind for name, kind in _users_kinds.items() if f" void {name}(" in source), "")


def _compile_to_ptx(compiler: Any) -> None:
    with_nvrtc, with_nvcc = compiler._NVRTCProgram.compile, compiler.compile_using_nvcc

    def run_nvrtc(program: Any, options: tuple[str, ...] = (), log_stream: Any = None) -> Any:
        def rebuilds(name: str, code: str) -> tuple[Rebuild, Rebuild]:
            source = NvrtcSource(name, code, tuple(options), program.name_expressions or ())
            return source.ptx, source.unoptimised().ptx

        ptx, symbols = with_nvrtc(program, options, log_stream)
        return _described(ptx, program.src, rebuilds) if program.method == "ptx" else ptx, symbols

    def run_nvcc(
        source: str, options: tuple[str, ...] = (), arch: Any = None, *args: Any, **keywords: Any
    ) -> Any:
        def rebuilds(name: str, code: str) -> tuple[Rebuild, ...]:
            build = Build(f"sm_{arch}", flags=options)
            return tuple(
                functools.partial(text_ptx, each, name, code) for each in (build, unoptimised(build))
            )

        keywords |= {"code_type": "ptx", "separate_compilation": False}
        return _described(with_nvcc(source, options, arch, *args, **keywords), source, rebuilds)

    compiler._NVRTCProgram.compile, compiler.compile_using_nvcc = run_nvrtc, run_nvcc
    compiler._use_ptx, compiler._is_cudadevrt_needed = True, lambda options: False


def _described(ptx: bytes, source: str, rebuilds: Callable[[str, str], tuple[Rebuild, ...]]) -> bytes:
    if _OWN in source:
        return Description(is_library=True).attached_to(os.fsdecode(ptx))
    if not source or not (sources := _compiling.get()):
        return ptx
    rebuild, second = map(saved, rebuilds(*next(iter(sources.items()))))
    return Description(sources=sources, rebuild=rebuild, unoptimised=second).attached_to(os.fsdecode(ptx))
