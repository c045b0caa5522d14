"""Have Triton load its kernels' PTX on the simulated GPUs, and run each autotuned configuration once."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle

from gpusync.loading.compilers.triton_builds import TritonBuild, cache_key
from gpusync.loading.import_hooks import after_import
from gpusync.programs.process.descriptions import Description
from gpusync.programs.python.client import Client
from gpusync.programs.python.rebuilds import saved_with_functions

_POINTEES = {
    "fp64": "double", "fp32": "float", "fp16": "half", "bf16": "nv_bfloat16",
    **{f"i{bits}": f"int{bits}_t" for bits in (16, 32, 64)},
    **{f"u{bits}": f"uint{bits}_t" for bits in (16, 32, 64)},
}  # fmt: skip
"""The C type of each of Triton's element types. Every other type has one byte."""


def adapt(client: Client) -> None:
    os.environ["TRITON_LIBCUDA_PATH"] = str(client.libraries)
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
    after_import("triton.compiler.compiler", _load_ptx)
    after_import("triton.backends.nvidia.compiler", _skip_assembler)
    after_import("triton.runtime.autotuner", _run_each_once)


def _skip_assembler(backend: Any) -> None:
    backend.CUDABackend.make_cubin = lambda *_: b""


def _load_ptx(compiler: Any) -> None:
    """Load kernels as PTX.

    They get their own cache keys, so that a real GPU never finds one with no cubin.
    """
    load, usual_key = compiler.CompiledKernel._init_handles, compiler.ASTSource.hash
    compiler.ASTSource.hash = lambda source: cache_key(f"gpusync {usual_key(source)}", source)

    @functools.wraps(load)
    def load_ptx(kernel: Any) -> None:
        if kernel.module is None:
            description = Description(list(_parameters(kernel)), rebuild=_rebuild(kernel))
            kernel.kernel = description.attached_to(kernel.asm["ptx"])
        load(kernel)

    compiler.CompiledKernel._init_handles = load_ptx


def _rebuild(kernel: Any) -> str:
    from triton.backends.nvidia.compiler import CUDAOptions

    source, metadata = kernel.src, kernel.metadata
    if not hasattr(source, "fn"):  # The kernel was compiled from Triton's IR.
        return ""
    names = (field.name for field in dataclasses.fields(CUDAOptions))
    # The metadata has been through JSON, which has made lists of the options' tuples.
    options = {name: _with_tuples(getattr(metadata, name)) for name in names if hasattr(metadata, name)}
    build = TritonBuild(source.fn, source.signature, source.constants, source.attrs, metadata.target, options)
    return saved_with_functions(build.code, cloudpickle, _reduced)


def _with_tuples(value: object) -> object:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _reduced(value: Any) -> object:
    from triton.runtime.jit import JITCallable

    if not isinstance(value, JITCallable):
        return None
    options = {name: getattr(value, name) for name in ("debug", "noinline") if hasattr(value, name)}
    kind: Any = type(value)
    return functools.partial(kind, **options), (value.fn,)


def _parameters(kernel: Any) -> Iterator[tuple[str, str]]:
    """The name and C type of each parameter, up to the first descriptor that is passed as a pointer."""
    layouts = iter(getattr(kernel.metadata, "tensordesc_meta", None) or ())

    def flattened(name: str, type_: Any) -> Iterator[tuple[str, str]]:
        if isinstance(type_, tuple):
            for place, item in enumerate(type_):
                yield from flattened(f"{name}[{place}]", item)
        elif type_.startswith("tensordesc"):
            # A tensor map, or else a pointer and more; then the shape and the strides.
            if not next(layouts, None):
                raise LookupError
            rank = type_.partition("[")[2].partition("]")[0].count(",") + 1
            yield from [(name, "")] * (1 + 2 * rank)
        elif type_ != "constexpr":
            is_pointer = type_.startswith("*")
            yield name, _POINTEES.get(type_.lstrip("*k"), "uint8_t") + "*" if is_pointer else ""

    try:
        for name, type_ in kernel.src.signature.items():
            yield from flattened(str(name), type_)
    except LookupError:
        return


def _run_each_once(autotuner: Any) -> None:
    """Run each configuration once. All tie, so the first wins, and no choice is saved on disk."""

    def run_once(launch: Callable[[], object], quantiles: Sequence[float] = (), **_: object) -> list[float]:
        launch()
        return [1.0] * len(quantiles)

    def tune(tuner: Any, key: Any, configurations: Any, run_all: Callable[[], object]) -> bool:
        run_all()
        return False

    autotuner.Autotuner.do_bench = property(lambda tuner: run_once, lambda tuner, given: None)
    autotuner.Autotuner.check_disk_cache = tune
