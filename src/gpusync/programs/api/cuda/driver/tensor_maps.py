"""Make tensor maps."""

from __future__ import annotations

import struct

from gpusync.ir.tensor_maps import CHUNK, MOST_AXES
from gpusync.loading.arguments.tensor_maps import ADDRESS_LIMIT, Encoding, Pixels
from gpusync.loading.compilers.nvcc import capability
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.errors import Error, Refused, require


def _array(runtime: Runtime, code: str, address: int, count: int) -> tuple[int, ...]:
    """Empty if the address or the count is impossible, which `_encode` then refuses."""
    return runtime.process.unpack(f"{count}{code}", address) if address and 0 < count <= MOST_AXES else ()


def _encode(runtime: Runtime, out: int, encoding: Encoding, *arrays: int) -> None:
    gpu = capability(runtime.rules.name)
    require(gpu >= 90, Error.NOT_SUPPORTED, "tensor maps need sm_90 or later")
    if reason := encoding.refusal(gpu) if out and all(arrays) else "a pointer is null":
        raise Refused(Error.INVALID_VALUE, reason)
    runtime.memory.write(out, encoding._replace(address=runtime.memory.on_device(encoding.address)).encoded())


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
) -> None:
    shape = _array(runtime, "Q", sizes, rank), _array(runtime, "Q", strides, rank - 1)
    walk = _array(runtime, "I", box, rank), _array(runtime, "I", steps, rank)
    encoding = Encoding(data_type, address, *shape, *walk, interleave, swizzle, l2_promotion, fill)
    _encode(runtime, out, encoding, sizes, strides, box, steps)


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
) -> None:
    shape = _array(runtime, "Q", sizes, rank), _array(runtime, "Q", strides, rank - 1)
    walk = (channels,), _array(runtime, "I", steps, rank)
    pixels = Pixels(count, _array(runtime, "i", lower, rank - 2), _array(runtime, "i", upper, rank - 2))
    encoding = Encoding(data_type, address, *shape, *walk, interleave, swizzle, l2_promotion, fill, pixels)
    _encode(runtime, out, encoding, sizes, strides, lower, upper, steps)


@covers("cuTensorMapReplaceAddress")
def replace_address(runtime: Runtime, map_: int, address: int) -> None:
    if not map_ or not 0 < address < ADDRESS_LIMIT or address % CHUNK:
        raise Refused(Error.INVALID_VALUE, "it needs a map, and an address that is a multiple of 16")
    runtime.memory.write(map_, struct.pack("Q", runtime.memory.on_device(address)))
