"""Numba's CUDA kernels, compiled by Numba for the types of these arguments, with no GPU."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpusync.frontends.ptx.module import PtxModule
from gpusync.frontends.python.definitions import Definition
from gpusync.frontends.python.signature import is_array
from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import Files
from gpusync.loading.edited.functions import numba_functions
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry, LoadedKernel
from gpusync.loading.nvcc import capability
from gpusync.runtime.arrays.interop import view_of
from gpusync.runtime.arrays.views import numpy_dtype
from gpusync.runtime.device import Geometry, LaunchError
from gpusync.runtime.launch.call import Call


class NumbaKernel(LoadedKernel):
    def __init__(self, dispatcher: Any, arch: str) -> None:
        super().__init__(dispatcher.py_func.__name__)
        self.definition = Definition(dispatcher.py_func)
        self._dispatcher = dispatcher
        self._capability = divmod(capability(arch), 10)
        self._entry = functools.cache(self._compile)

    @property
    def parameter_names(self) -> list[str]:
        return list(self.definition.signature.parameters)

    def _compile(self, types: tuple[Any, ...]) -> Entry:
        def rebuild(files: Files) -> str:
            return self._ptx(numba_functions(files).edited(self._dispatcher).py_func, types)

        module = PtxModule(self._ptx(self._dispatcher.py_func, types), f"<PTX of {self.name}>")
        return Entry(Image(module, functools.lru_cache(maxsize=8)(rebuild)), module.kernels[0])

    def _ptx(self, function: Any, types: tuple[Any, ...]) -> str:
        from unittest import mock

        from numba import cuda
        from numba.core.errors import NumbaError

        options = self._dispatcher.targetoptions
        if options.get("link") or options.get("extensions"):
            raise LaunchError(f"{self.name} has link= or extensions=, which are not modelled")
        kept = {
            name: options[name] for name in ("debug", "opt", "fastmath", "launch_bounds") if name in options
        }
        # Numba compiles each device function for the GPU at hand, and asks only for its capability.
        chip = SimpleNamespace(compute_capability=self._capability)
        try:
            with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: chip):
                ptx, _ = cuda.compile_ptx(
                    function,
                    types,
                    cc=self._capability,
                    lineinfo=not options.get("debug"),
                    **kept,
                )
        except NumbaError as error:
            raise CompileError(f"Numba could not compile {self.name}:\n{error}") from None
        return _with_grid_sync(ptx)

    def specialise(
        self, asked: Geometry, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Call, Geometry]:
        given = self.definition.bind(args, keywords)
        entry = self._entry(tuple(map(_numba_type, given.values())))
        passed = [item for name, value in given.items() for item in _parameters(name, value)]
        arguments = [
            (p._replace(name=name, type=""), value)
            for p, (name, value) in zip(entry.parameters, passed, strict=True)
        ]
        # Numba launches cooperatively whichever kernel asks for its grid.
        cooperative = asked.cooperative or "cudaCGGetIntrinsicHandle" in entry.module.text
        return entry.call(arguments, given, cooperative), entry.fit(asked._replace(cooperative=cooperative))


def _with_grid_sync(ptx: str) -> str:
    """Numba leaves the grid's barrier to a library that the driver links in."""
    declarations = re.compile(r"\.extern \.func\s*\([^)]*\)\s*cudaCG\w+[^;]*;")
    first = declarations.search(ptx)
    if not first:
        return ptx
    stand_in = Path(__file__).with_name("grid_sync.ptx").read_text(encoding="ascii")
    return ptx[: first.start()] + stand_in + declarations.sub("", ptx[first.start() :])


def _numba_type(value: Any) -> Any:
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    if isinstance(value, tuple):
        return cuda.types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if not is_array(value):
        return typeof(value)
    view = view_of(value)
    element = typeof(numpy_dtype(view.dtype).type(0))
    return cuda.types.Array(element, len(view.shape), "C" if view.contiguous else "A")


def _parameters(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Numba passes an array as two null pointers, then its size, item size, data, shape and strides."""
    if isinstance(value, tuple):
        for place, item in enumerate(value):
            yield from _parameters(f"{name}[{place}]", item)
    elif is_array(value):
        view = view_of(value)
        for item in (
            None,
            None,
            view.nbytes // view.dtype.size,
            view.dtype.size,
            value,
            *view.shape,
            *view.strides,
        ):
            yield name, item
    elif isinstance(value, complex | np.complexfloating):
        yield from ((name, value.real), (name, value.imag))
    else:
        yield name, value
