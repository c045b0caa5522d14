"""Read other libraries' arrays and streams: NumPy, torch, CuPy, DLPack and the CUDA array interface.

A library is never imported here. Its arrays exist only if the user has imported it.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpusync.runtime.arrays import dlpack
from gpusync.runtime.arrays.views import View, dense_strides, scalar_of
from gpusync.runtime.device import DeviceError, LaunchError
from gpusync.runtime.discovery import find_gpu, gpus
from gpusync.runtime.drivers.gpu import Gpu

_LEGACY_STREAM = 1
"""How CUDA's interchange protocols spell the default stream."""


class Accessors(NamedTuple):
    """How generated code reads an array `{0}` on the GPU of ordinal `{1}`, with no `View` built."""

    facts: tuple[str, ...]
    """Expressions that determine the array's type, device and layout, but not its rank or address."""
    address: str
    shape: str
    strides: str
    stream: str = ""
    strides_in_elements: bool = False


class Library(NamedTuple):
    read: Callable[[Any], View]
    accessors: Accessors | None = None
    veto: str | None = None
    """The name of a method that is true for an array that DLPack's C interface describes wrongly."""
    tensor: str | None = None
    """The name of an attribute that holds the bytes of the array's `dlpack.Tensor`."""


def _read_numpy(array: Any) -> View:
    dtype = scalar_of(array.dtype)
    return View(
        array.ctypes.data, dtype, array.shape, array.strides, array, readonly=not array.flags.writeable
    )


def _read_torch(tensor: Any) -> View:
    torch = sys.modules["torch"]
    dtype = scalar_of(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("it is a sparse or nested tensor; pass a dense one")
    if tensor.is_neg():
        raise TypeError("it is a negated view, whose memory holds the opposite values; use .resolve_neg()")
    gpu = stream = None
    if tensor.is_cuda:
        gpu = find_gpu("hip" if torch.version.hip else "cuda", tensor.get_device())
        stream = torch._C._cuda_getCurrentRawStream(gpu.ordinal)
    elif not tensor.is_cpu:
        raise TypeError(f"it is on torch's {tensor.device} device, where kernels cannot run")
    strides = tuple([stride * dtype.size for stride in tensor.stride()])
    return View(tensor.data_ptr(), dtype, tuple(tensor.shape), strides, tensor, gpu, stream=stream)


def _read_cupy(array: Any) -> View:
    cuda = sys.modules["cupy"].cuda
    gpu = find_gpu("hip" if cuda.runtime.is_hip else "cuda", array.data.device_id)
    stream = cuda.get_current_stream(gpu.ordinal).ptr
    return View(array.data.ptr, scalar_of(array.dtype), array.shape, array.strides, array, gpu, stream=stream)


def _read_cuda_interface(array: object, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError("it is a masked array; pass its data and its mask apart")
    address, readonly = interface["data"]
    dtype, shape = scalar_of(interface["typestr"]), tuple(interface["shape"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype))
    # An empty array may have no address, and so no place: it goes with any device.
    gpu = _holder(address) if address else None
    stream = stream_handle(interface.get("stream") or 0) if gpu else None
    return View(address or 0, dtype, shape, strides, array, gpu, gpu is None, readonly, stream)


def _holder(address: int) -> Gpu | None:
    if not gpus():
        raise LaunchError("it is a GPU array, and this machine has no usable GPU")
    gpu = gpus()[0]
    try:
        ordinal = gpu.locate(address)
    except DeviceError:
        raise LaunchError(f"its address, {address:#x}, is in no GPU's memory") from None
    return None if ordinal is None else find_gpu(gpu.platform, ordinal)


def _read_dlpack(array: Any) -> View:
    device_type, ordinal = array.__dlpack_device__()
    gpu = stream = requested = None
    if device_type in dlpack.PLATFORMS:
        gpu = find_gpu(dlpack.PLATFORMS[device_type], ordinal)
        stream = ambient_stream(gpu)
        requested = stream or (_LEGACY_STREAM if gpu.platform == "cuda" else 0)
    elif device_type != dlpack.CPU and device_type not in dlpack.PINNED:
        raise TypeError(f"it is on a device of DLPack type {device_type}, where kernels cannot run")
    capsule = dlpack.request(array, requested)
    tensor, readonly = dlpack.contents(capsule)
    dtype = dlpack.DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise TypeError(
            f"kernels have no dtype for its {tensor.bits}-bit elements of DLPack code {tensor.code}"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(stride * dtype.size for stride in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(shape, dtype)
    address = tensor.data + tensor.byte_offset
    return View(
        address, dtype, shape, strides, (array, capsule), gpu, device_type in dlpack.PINNED, readonly, stream
    )


def _read_foreign(array: Any) -> View:
    """Read an array of any other library, through whichever of its protocols says most about streams."""
    has_dlpack = hasattr(array, "__dlpack__")
    try:
        interface = array.__cuda_array_interface__
    except (AttributeError, RuntimeError):  # JAX raises the second for bfloat16, which has no typestr.
        if not has_dlpack:
            raise TypeError(
                f"a kernel takes arrays, numbers, tuples, records and None, not a {type(array).__name__}"
            ) from None
        return _read_dlpack(array)
    if not has_dlpack or (interface.get("stream") and "V" not in interface["typestr"]):
        return _read_cuda_interface(array, interface)
    view = _read_dlpack(array)
    return replace(view, readonly=True) if interface["data"][1] else view


_NUMPY = Accessors(
    facts=("{0}.dtype", "{0}.flags.c_contiguous", "{0}.flags.writeable"),
    address="{0}.ctypes.data",
    shape="{0}.shape",
    strides="{0}.strides",
)
_TORCH = Accessors(
    facts=("{0}.dtype", "{0}.get_device()", "{0}.is_contiguous()", "{0}.is_neg()"),
    address="{0}.data_ptr()",
    shape="{0}.shape",
    strides="{0}.stride()",
    stream="torch._C._cuda_getCurrentRawStream({1})",
    strides_in_elements=True,
)
_CUPY = Accessors(
    facts=("{0}.dtype", "{0}.data.device_id", "{0}._c_contiguous"),
    address="{0}.data.ptr",
    shape="{0}.shape",
    strides="{0}.strides",
    stream="cupy.cuda.get_current_stream({1}).ptr",
)
_LIBRARIES = {
    ("numpy", "ndarray"): Library(_read_numpy, _NUMPY),
    ("torch", "Tensor"): Library(_read_torch, _TORCH, veto="is_neg"),
    ("cupy", "ndarray"): Library(_read_cupy, _CUPY),
    ("gpusync", "Array"): Library(operator.attrgetter("_view"), tensor="_tensor_bytes"),
}


@functools.lru_cache(maxsize=256)
def library_of(cls: type) -> Library:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_LIBRARIES[name] for name in names if name in _LIBRARIES), Library(_read_foreign))


def view_of(array: object) -> View:
    """Describe any array. The text of a TypeError or LaunchError is written to follow the argument's name."""
    cls: type = type(array)
    return library_of(cls).read(array)


def ambient_stream(gpu: Gpu) -> int:
    """The stream for arrays with none of their own: torch's current one, or else CuPy's."""
    stream, modules = 0, sys.modules
    if "torch" in modules and (torch := modules["torch"]) and torch.cuda._initialized:
        stream = torch._C._cuda_getCurrentRawStream(gpu.ordinal)
    if not stream and "cupy" in modules and (cupy := modules["cupy"]):
        stream = cupy.cuda.get_current_stream(gpu.ordinal).ptr
    return stream


def stream_handle(stream: Any) -> int:
    """The driver's handle of a stream from any library."""
    if hasattr(stream, "__cuda_stream__"):
        _, stream = stream.__cuda_stream__()
    else:
        stream = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(stream, float | np.floating) or not hasattr(stream, "__int__") or int(stream) < 0:
        raise TypeError(f"stream must be a torch, CuPy or CUDA stream, or its handle; got {stream!r}")
    return 0 if int(stream) == _LEGACY_STREAM else int(stream)
