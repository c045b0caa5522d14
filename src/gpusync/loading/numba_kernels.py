"""Numba's CUDA kernels, compiled by Numba for the types of these arguments, with no GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusync.frontends.ptx.module import PtxModule
from gpusync.frontends.python.definitions import Definition
from gpusync.frontends.python.signature import is_array
from gpusync.loading.arguments.opaque import as_stored, is_opaque
from gpusync.loading.compilers.numba_ptx import numba_ptx
from gpusync.loading.compilers.nvcc import capability
from gpusync.loading.image import Image
from gpusync.loading.kernel import Entry, LoadedKernel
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
        function, options = self._dispatcher.py_func, self._dispatcher.targetoptions
        if options.get("link") or options.get("extensions"):
            raise LaunchError(f"{self.name} has link= or extensions=, which are not modelled")
        rebuild = functools.partial(numba_ptx, function, options, types, self._capability)
        module = PtxModule(rebuild(()), f"<PTX of {self.name}>")
        return Entry(Image(module, functools.lru_cache(maxsize=8)(rebuild)), module.kernels[0])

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


def _numba_type(value: Any) -> Any:
    from numba import cuda
    from numba.cuda.np.numpy_support import from_dtype
    from numba.cuda.typing.typeof import typeof

    if isinstance(value, tuple):
        return cuda.types.BaseTuple.from_types(list(map(_numba_type, value)), type(value))
    if not is_array(value):
        return typeof(value)
    view = view_of(as_stored(value))
    element = from_dtype(value.dtype) if is_opaque(value) else typeof(numpy_dtype(view.dtype).type(0))
    return cuda.types.Array(element, len(_layout(value)[1]), "C" if view.contiguous else "A")


def _layout(array: Any) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The size of an element, the shape and the strides."""
    view = view_of(as_stored(array))
    if is_opaque(array):
        return array.dtype.itemsize, view.shape[: array.ndim], view.strides[: array.ndim]
    return view.dtype.size, view.shape, view.strides


def _parameters(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Numba passes an array as two null pointers, then its size, item size, data, shape and strides."""
    if isinstance(value, tuple):
        for place, item in enumerate(value):
            yield from _parameters(f"{name}[{place}]", item)
    elif is_array(value):
        size, shape, strides = _layout(value)
        for item in (None, None, math.prod(shape), size, value, *shape, *strides):
            yield name, item
    elif isinstance(value, complex | np.complexfloating):
        yield from ((name, value.real), (name, value.imag))
    else:
        yield name, value
