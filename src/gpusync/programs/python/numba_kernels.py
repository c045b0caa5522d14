"""Have Numba load its kernels' PTX, with lines, on the simulated GPUs. Its driver calls work as they are."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpusync.loading.compilers.numba_ptx import naming_shared_arrays, numba_ptx, with_grid_sync
from gpusync.loading.compilers.nvcc_edited import name_for, with_name
from gpusync.loading.import_hooks import after_import
from gpusync.programs.device.code.linking import linked
from gpusync.programs.process.descriptions import Description
from gpusync.programs.python.client import Client
from gpusync.programs.python.rebuilds import saved_with_functions


def adapt(client: Client) -> None:
    after_import("numba.cuda.dispatcher", functools.partial(_load_ptx, client))


def _load_ptx(client: Client, dispatcher: Any) -> None:
    if not hasattr(dispatcher, "_Kernel"):  # The simulator has put another module in its place.
        return
    compile_cuda, compile_kernel = dispatcher.compile_cuda, dispatcher._Kernel.__init__

    def compile_with_lines(*args: Any, **options: Any) -> Any:
        with dispatcher.global_compiler_lock, naming_shared_arrays():
            # Numba cannot give debug information for some types, such as a tuple of empty tuples. An error in
            # the kernel itself is raised again by the second attempt. Lines that the user did not ask for
            # must cause no warning either, since a suite may make that an error.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                if not (options.get("lineinfo") or options.get("debug")):
                    warnings.filterwarnings("ignore", "Could not find source for function")
                return compile_cuda(*args, **options | {"lineinfo": not options.get("debug")})
            return compile_cuda(*args, **options)

    @functools.wraps(compile_kernel)
    def compile_to_ptx(kernel: Any, function: Any, types: Any, **options: Any) -> None:
        compile_kernel(kernel, function, types, **options)
        kernel.library.get_cubin = functools.cache(functools.partial(_image, client, kernel, options))

    dispatcher.compile_cuda, dispatcher._Kernel.__init__ = compile_with_lines, compile_to_ptx
    # Numba's disk cache holds machine code with no lines, and a real GPU must never get what is made here.
    dispatcher.CUDADispatcher.enable_caching = lambda self: None


def _image(client: Client, kernel: Any, options: dict[str, Any], cc: Any = None) -> Any:
    """The PTX image that takes the place of the cubin that Numba would link."""
    from numba.cuda import cloudpickle
    from numba.cuda.cudadrv import driver

    library, function = kernel.library, kernel.py_func
    cc, library.needs_cudadevrt = library._ensure_cc(cc), False
    linker = driver._Linker(cc=cc, lto=False)
    sources = _compile_with_lines(linker)
    library._link_all(linker, cc)
    for part in linker._object_codes:
        if part.code_type != "ptx":
            client.refuse(f"links `{function.__name__}` with {part.name}, as {part.code_type} and not PTX")
    ptx = linked([os.fsdecode(part.code).rstrip("\0") for part in linker._object_codes])
    is_library = bool(re.match(r"numba\.cuda\.(?!tests)", function.__module__ or ""))
    names, parameters = inspect.signature(function).parameters, []
    if len(names) == len(kernel.argtypes) and not kernel.extensions:
        parameters = [
            each for pair in zip(names, kernel.argtypes, strict=True) for each in _parameters(*pair)
        ]
    description = Description(
        sources=sources, is_library=is_library, kernels={kernel.entry_name: (function.__name__, parameters)}
    )
    if not is_library and not library._linking_files:
        rebuild = functools.partial(numba_ptx, function, options, kernel.argtypes, cc[:2])
        description = description._replace(rebuild=saved_with_functions(rebuild, cloudpickle))
    return driver.ObjectCode.from_ptx(description.attached_to(with_grid_sync(ptx)))


def _compile_with_lines(linker: Any) -> dict[str, str]:
    """Have the C++ that is linked keep its lines. The result gains each text that is in no file, by name."""
    from numba.cuda.cudadrv import nvrtc

    sources: dict[str, str] = {}

    def add(code: str, name: str) -> None:
        linker._object_codes.append(
            nvrtc.compile(with_name(name, code), "linked", linker.cc, lineinfo=True)[0]
        )

    def add_text(text: str | bytes, name: str = "CUSource") -> None:
        code = os.fsdecode(text)
        sources[file := name_for(code, name)] = code
        add(code, file)

    linker.add_cu = add_text
    linker.add_cu_file = lambda path: add(os.fsdecode(Path(path).read_bytes()), os.path.abspath(path))
    return sources


def _parameters(name: str, type_: Any) -> Iterator[tuple[str, str]]:
    """The name and C type of each parameter that Numba passes for one argument."""
    from numba.cuda import types

    if isinstance(type_, types.Array):
        yield from ((f"{name}.{each}", "") for each in ("meminfo", "parent", "size", "itemsize"))
        yield name, "void*"
        yield from [(f"{name}.shape", "")] * type_.ndim + [(f"{name}.strides", "")] * type_.ndim
    elif isinstance(type_, types.BaseTuple):
        for place, item in enumerate(type_):
            yield from _parameters(f"{name}[{place}]", item)
    elif isinstance(type_, types.Record | types.CPointer):
        yield name, "char*"
    else:
        yield from [(name, "")] * (2 if isinstance(type_, types.Complex) else 1)
