"""The driver's calls that a program of the runtime needs for tensor maps, and how it finds them."""

from __future__ import annotations

import struct

from gpusync.ir.tensor_maps import CHUNK, MOST_AXES
from gpusync.loading.nvcc import capability
from gpusync.loading.tensor_maps import ADDRESS_LIMIT, Encoding, Pixels
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import HANDLERS, Int, covers
from gpusync.programs.errors import NotModelled, require

SUCCESS, INVALID_VALUE, NOT_SUPPORTED = 0, 1, 801
_RESULTS = {
    SUCCESS: ("CUDA_SUCCESS", "no error"),
    INVALID_VALUE: ("CUDA_ERROR_INVALID_VALUE", "invalid argument"),
    NOT_SUPPORTED: ("CUDA_ERROR_NOT_SUPPORTED", "operation not supported"),
    999: ("CUDA_ERROR_UNKNOWN", "unknown error"),
}
"""Each CUresult's name and message."""
_FOUND, _NOT_FOUND, _TOO_NEW = range(3)
"""The values of cudaDriverEntryPointQueryResult."""
_FIRST_WITH_TENSOR_MAPS = 12000


@covers("cudaGetDriverEntryPoint")
def get_entry_point(runtime: Runtime, symbol: int, out: int, flags: int, status: int) -> None:
    get_entry_point_by_version(runtime, symbol, out, Int(runtime.header.version), flags, status)


@covers("cudaGetDriverEntryPointByVersion")
def get_entry_point_by_version(
    runtime: Runtime, symbol: int, out: int, version: Int, flags: int, status: int
) -> None:
    require(symbol and version <= runtime.header.version)
    name = runtime.process.string(symbol)
    if not runtime.header.driver_declares(name):
        outcome = _NOT_FOUND
    elif name not in HANDLERS:
        where = runtime.wording.where(runtime.request)
        raise NotModelled(f"the program asks for the driver's {name}{where}, which is not covered")
    else:
        outcome = _TOO_NEW if "TensorMap" in name and version < _FIRST_WITH_TENSOR_MAPS else _FOUND
    runtime.put(out, "Q", runtime.process.address_of(name) if outcome == _FOUND else 0)
    if status:
        runtime.put(status, "i", outcome)


@covers("cuInit")
def initialise(runtime: Runtime, flags: Int) -> int:
    return _failure(runtime, INVALID_VALUE, "its flags must be 0") if flags else SUCCESS


@covers("cuGetErrorName cuGetErrorString")
def describe_result(runtime: Runtime, result: Int, out: int) -> int:
    if result not in _RESULTS:
        runtime.put(out, "Q", 0)
        return INVALID_VALUE
    runtime.put(out, "Q", runtime.process.constant(_RESULTS[result]["String" in runtime.request.function]))
    return SUCCESS


def _failure(runtime: Runtime, result: int, reason: str) -> int:
    """The driver's errors do not become the runtime's last error."""
    request = runtime.request
    failure = (
        f"{request.function}{runtime.wording.where(request)} failed with {_RESULTS[result][0]}: {reason}"
    )
    runtime.remarks.setdefault((request.function, result), failure)
    return result


def _array(runtime: Runtime, code: str, address: int, count: int) -> tuple[int, ...]:
    """Empty if the address or the count is impossible, which `_encode` then refuses."""
    return runtime.process.unpack(f"{count}{code}", address) if address and 0 < count <= MOST_AXES else ()


def _encode(runtime: Runtime, out: int, encoding: Encoding, *arrays: int) -> int:
    gpu = capability(runtime.rules.name)
    if gpu < 90:
        return _failure(runtime, NOT_SUPPORTED, "tensor maps need sm_90 or later")
    if reason := encoding.refusal(gpu) if out and all(arrays) else "a pointer is null":
        return _failure(runtime, INVALID_VALUE, reason)
    runtime.memory.write(out, encoding._replace(address=runtime.memory.on_device(encoding.address)).encoded())
    return SUCCESS


@covers("cuTensorMapEncodeTiled")
def encode_tiled(
    runtime: Runtime,
    out: int,
    data_type: Int,
    rank: Int,
    address: int,
    sizes: int,
    strides: int,
    box: int,
    steps: int,
    interleave: Int,
    swizzle: Int,
    l2_promotion: Int,
    fill: Int,
) -> int:
    shape = _array(runtime, "Q", sizes, rank), _array(runtime, "Q", strides, rank - 1)
    walk = _array(runtime, "I", box, rank), _array(runtime, "I", steps, rank)
    encoding = Encoding(data_type, address, *shape, *walk, interleave, swizzle, l2_promotion, fill)
    return _encode(runtime, out, encoding, sizes, strides, box, steps)


@covers("cuTensorMapEncodeIm2col")
def encode_im2col(
    runtime: Runtime,
    out: int,
    data_type: Int,
    rank: Int,
    address: int,
    sizes: int,
    strides: int,
    lower: int,
    upper: int,
    channels: Int,
    count: Int,
    steps: int,
    interleave: Int,
    swizzle: Int,
    l2_promotion: Int,
    fill: Int,
) -> int:
    shape = _array(runtime, "Q", sizes, rank), _array(runtime, "Q", strides, rank - 1)
    walk = (channels,), _array(runtime, "I", steps, rank)
    pixels = Pixels(count, _array(runtime, "i", lower, rank - 2), _array(runtime, "i", upper, rank - 2))
    encoding = Encoding(data_type, address, *shape, *walk, interleave, swizzle, l2_promotion, fill, pixels)
    return _encode(runtime, out, encoding, sizes, strides, lower, upper, steps)


@covers("cuTensorMapReplaceAddress")
def replace_address(runtime: Runtime, map_: int, address: int) -> int:
    if not map_ or not 0 < address < ADDRESS_LIMIT or address % CHUNK:
        return _failure(runtime, INVALID_VALUE, "it needs a map, and an address that is a multiple of 16")
    runtime.memory.write(map_, struct.pack("Q", runtime.memory.on_device(address)))
    return SUCCESS
