"""Arrays on any device, for users who have only NumPy."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from gpusync.frontends.python.signature import is_array
from gpusync.ir.types import NOT_NUMPYS, Scalar
from gpusync.runtime import discovery
from gpusync.runtime.arrays import dlpack
from gpusync.runtime.arrays.interop import view_of
from gpusync.runtime.arrays.retention import deferred_frees, synchronize
from gpusync.runtime.arrays.transfers import elements, read_bytes, wait_for, write_bytes
from gpusync.runtime.arrays.views import View, dense_strides, numpy_dtype, scalar_of
from gpusync.runtime.device import Device
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.targets.cpu.variables import aligned_bytes

Shape = SupportsIndex | Sequence[SupportsIndex]
_ALIGNMENT = 256
"""The alignment that GPU allocators give. Host memory gets the same, so that vector accesses work alike."""


class _Allocation:
    """Memory that is freed when the last view of it is collected. With no GPU it is the host's."""

    def __init__(self, gpu: Gpu | None, size: int, mapped: bool) -> None:
        if gpu is None:
            self._memory = aligned_bytes(max(size, 1), _ALIGNMENT)
            self.address = self._memory.ctypes.data
            return
        try:
            self.address = gpu.allocate(max(size, 1), mapped)
        except MemoryError:
            synchronize()  # This frees the memory that finished launches held.
            self.address = gpu.allocate(max(size, 1), mapped)
        weakref.finalize(self, deferred_frees.add, gpu, self.address, size, mapped).atexit = False


class Array:
    """An array that `to_device`, `zeros` or `mapped_array` made. Torch, CuPy and NumPy can share its memory.

    Indexing is NumPy's basic kind, and slices share memory. On a GPU's array it waits for that GPU. On a
    mapped array it does not wait, so that the host can talk to a running kernel.
    """

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._view.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._view.nbytes

    @property
    def device(self) -> Device:
        """Where its memory is: the CPU, for a mapped array."""
        return self._view.gpu or discovery.cpu()

    @property
    def mapped(self) -> bool:
        return self._view.mapped

    def numpy(self) -> NDArray[Any]:
        """Wait for the kernels in flight, then give a copy; for a mapped array, its own memory."""
        if self.mapped:
            wait_for(self._view)
            return self._view.bits().view(self.dtype)
        return elements(self._view, read_bytes(self._view)).view(self.dtype)

    def __len__(self) -> int:
        return len(self._view.bits())

    def __getitem__(self, index: Any) -> Any:
        part = self._select(index)
        if part.shape:
            return Array(part)
        return (elements(part, read_bytes(part)) if part.gpu else part.bits()).view(self.dtype)[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        part = self._select(index)
        if part.gpu is None:
            part.bits().view(self.dtype)[...] = value
            return
        data = np.empty(part.nbytes, np.uint8) if part.contiguous else read_bytes(part)
        elements(part, data).view(self.dtype)[...] = value
        write_bytes(part, data)

    def _select(self, index: Any) -> View:
        items = index if isinstance(index, tuple) else (index,)
        for item in items:
            # With any other index NumPy would read the memory, which may be a GPU's.
            if isinstance(item, bool) or not (
                isinstance(item, int | np.integer | slice | None) or item is ...
            ):
                raise IndexError("an Array takes integers and slices; for other indices use .numpy() first")
        part = self._view.bits()[items if ... in items else (*items, ...)]
        return replace(self._view, address=part.ctypes.data, shape=part.shape, strides=part.strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._view.gpu is None:
            wait_for(self._view)
            return np.array(self._view.bits().view(self.dtype), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"an array on {self.device} reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view = self._view
        if not (view.gpu or (view.mapped and discovery.gpus())) or view.dtype.name in NOT_NUMPYS:
            raise AttributeError(f"a {view.dtype} array on {view.place} has no CUDA array interface")
        wait_for(view)
        return {
            "version": 3,
            "shape": view.shape,
            "strides": None if view.contiguous else view.strides,
            "typestr": self.dtype.str,
            "data": (view.address if view.nbytes else 0, False),
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._view.gpu
        return (dlpack.GPUS[gpu.platform], gpu.ordinal) if gpu else (dlpack.CPU, 0)

    @functools.cached_property
    def _tensor_bytes(self) -> bytes:
        """The array as a DLPack tensor, which a launch's native code reads."""
        view, numbers = self._view, ctypes.c_int64 * self.ndim
        device = (dlpack.PINNED[0], 0) if view.mapped else self.__dlpack_device__()
        shape, strides = (
            numbers(*view.shape),
            numbers(*(stride // view.dtype.size for stride in view.strides)),
        )
        tensor = dlpack.Tensor(view.address, *device, self.ndim, *dlpack.type_of(view.dtype), shape, strides)
        # The tensor owns its shape and strides. Two threads that race here both use the one that is kept.
        return bytes(vars(self).setdefault("_tensor", tensor))

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an Array is shared only in place; copy it with .numpy() or gs.to_device")
        if stream != -1:
            wait_for(self._view)
        # NumPy makes the capsule, so that its deleter is native code, and never reads the elements.
        bits: Any = self._view.bits()
        capsule = bits.__dlpack__(**({"max_version": max_version} if _VERSIONED_DLPACK else {}))
        tensor, _ = dlpack.contents(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code, tensor.bits, tensor.lanes = dlpack.type_of(self._view.dtype)
        return capsule

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle's default would copy the array's address, and not its elements.
        if self.mapped:
            return _mapped_copy, (self.numpy(),)
        return to_device, (self.numpy(), self.device.name)

    def __repr__(self) -> str:
        place = "mapped" if self.mapped else f"on {self._view.place}"
        return f"<Array {self._view.dtype}{list(self.shape)} {place}>"


_VERSIONED_DLPACK = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def _allocate(shape: Shape, dtype: Scalar, device: Device, mapped: bool = False) -> View:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if min(sizes, default=0) < 0:
        raise ValueError(f"an array's shape cannot be negative, got {sizes}")
    gpu = device if isinstance(device, Gpu) else None
    memory = _Allocation(gpu, math.prod(sizes) * dtype.size, mapped)
    return View(
        memory.address, dtype, sizes, dense_strides(sizes, dtype), memory, None if mapped else gpu, mapped
    )


def _filled(view: View, bits: NDArray[Any]) -> Array:
    """Fill new memory, which no kernel can be using, so that there is nothing to wait for."""
    if view.gpu is None:
        view.bits()[...] = bits
    elif view.nbytes:
        dense = np.ascontiguousarray(bits)
        view.gpu.copy(view.address, dense.ctypes.data, view.nbytes)
    return Array(view)


def to_device(array: object, device: object = None) -> Array:
    """A contiguous copy of an array or a list on `device`, by default the best one present."""
    if isinstance(array, np.ndarray) or not is_array(array):
        host = np.asarray(array)
        array = np.require(host, host.dtype.newbyteorder("="), "A")
    source = view_of(array)
    bits = elements(source, read_bytes(source)) if source.gpu or source.mapped else source.bits()
    return _filled(_allocate(source.shape, source.dtype, discovery.find_device(device)), bits)


def zeros(shape: Shape, dtype: Any, device: object = None) -> Array:
    """An array of zeros on `device`, by default the best one present."""
    view = _allocate(shape, scalar_of(dtype), discovery.find_device(device))
    return _filled(view, np.zeros(view.nbytes, np.uint8)) if view.gpu else Array(view)


def mapped_array(shape: Shape, dtype: Any) -> Array:
    """An array of zeros in host memory, which the CPU and every GPU can use at the same time."""
    return _filled(
        _allocate(shape, scalar_of(dtype), discovery.find_device(), mapped=True), np.zeros((), np.uint8)
    )


def _mapped_copy(values: NDArray[Any]) -> Array:
    array = mapped_array(values.shape, values.dtype)
    array[...] = values
    return array
