"""Have Numba compile a kernel to PTX, with no GPU."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import Files
from gpusync.loading.edited.functions import numba_functions


def numba_ptx(
    function: FunctionType,
    options: Mapping[str, Any],
    types: tuple[Any, ...],
    capability: tuple[int, int],
    files: Files,
) -> str:
    """`options` are those of `cuda.jit`."""
    from unittest import mock

    from numba import cuda
    from numba.core.errors import NumbaError
    from numba.cuda.dispatcher import CUDADispatcher

    if files:
        function = numba_functions(files).edited(CUDADispatcher(function, dict(options))).py_func
    kept = {name: options[name] for name in ("debug", "opt", "fastmath", "launch_bounds") if name in options}
    # Numba compiles each device function for the GPU at hand, and asks only for its capability.
    chip = SimpleNamespace(compute_capability=capability)
    try:
        with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: chip), naming_shared_arrays():
            ptx, _ = cuda.compile_ptx(
                function, types, cc=capability, lineinfo=not options.get("debug"), **kept
            )
    except NumbaError as error:
        raise CompileError(f"Numba could not compile {function.__name__}:\n{error}") from None
    return with_grid_sync(ptx)


@contextlib.contextmanager
def naming_shared_arrays() -> Iterator[None]:
    """Have Numba name each shared array after its variable, as nvcc does. By itself it only numbers them."""
    from unittest import mock

    from numba.cuda import cudaimpl, lowering

    lower, numbered, name = lowering.Lower.lower_assign, cudaimpl._get_unique_smem_id, ""

    def lower_assign(self: Any, type_: Any, assignment: Any) -> Any:
        nonlocal name
        name = assignment.target.name.partition(".")[0]
        return lower(self, type_, assignment)

    def symbol(prefix: str) -> str:
        scope, shown = numbered(prefix), name if name.isidentifier() and name.isascii() else "array"
        return f"_ZZ{len(scope)}{scope}E{len(shown)}{shown}"

    with (
        mock.patch.object(lowering.Lower, "lower_assign", lower_assign),
        mock.patch.object(cudaimpl, "_get_unique_smem_id", symbol),
    ):
        yield


def with_grid_sync(ptx: str) -> str:
    """Add our own grid barrier to the PTX. Numba expects the driver to link in NVIDIA's."""
    declarations = re.compile(r"\.extern \.func\s*\([^)]*\)\s*cudaCG\w+[^;]*;")
    first = declarations.search(ptx)
    if not first:
        return ptx
    replacement = Path(__file__).with_name("grid_sync.ptx").read_text(encoding="ascii")
    return ptx[: first.start()] + replacement + declarations.sub("", ptx[first.start() :])
