"""cublasLtMatmul, and the descriptors that hold its arguments."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from gpusync.programs.api.cuda.cublas.handles import handle_at
from gpusync.programs.api.cuda.cublas.products import (
    PLAIN,
    TRANSPOSED,
    Matrix,
    Product,
    Values,
    scale_at,
    scale_type,
    type_numbered,
)
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.work import call_name
from gpusync.programs.errors import Error, require

_RELU, _BIAS, _GELU = 2, 4, 32
_NO_EPILOGUE = 1
_BY_ROWS = 1
_HEURISTIC = "64xQif16x"
"""cublasLtMatmulHeuristicResult_t: the algorithm, its workspace's size, its status and its waves."""


class _Of(IntEnum):
    """The attributes of an operation that are covered."""

    COMPUTE_TYPE = 0
    SCALE_TYPE = 1
    POINTER_MODE = 2
    TRANSA = 3
    TRANSB = 4
    EPILOGUE = 7
    BIAS_POINTER = 8
    BIAS_BATCH_STRIDE = 10
    SM_COUNT_TARGET = 15
    FAST_ACCUM = 25
    BIAS_DATA_TYPE = 26


class _In(IntEnum):
    """The attributes of a matrix layout that are covered."""

    TYPE = 0
    ORDER = 1
    ROWS = 2
    COLS = 3
    LD = 4
    BATCH_COUNT = 5
    STRIDED_BATCH_OFFSET = 6


@dataclass(eq=False)
class _Descriptor:
    values: dict[int, int]
    """By attribute. One that is absent is 0."""
    formats: ClassVar[dict[int, str]] = {}


class _Operation(_Descriptor):
    formats: ClassVar[dict[int, str]] = dict(zip(_Of, "iiiiiiQqibi", strict=True))


class _Layout(_Descriptor):
    formats: ClassVar[dict[int, str]] = dict(zip(_In, "iiqqqiq", strict=True))


class _Preference(_Descriptor):
    """A preference only guides the choice of an algorithm, so it holds nothing here."""


@covers("cublasLtMatmulDescCreate")
def create_operation(runtime: Runtime, out: int, computation: Int, scale: Int) -> None:
    values: dict[int, int] = {_Of.COMPUTE_TYPE: computation, _Of.SCALE_TYPE: scale}
    runtime.hand_out(out, _Operation({**values, _Of.EPILOGUE: _NO_EPILOGUE, _Of.BIAS_DATA_TYPE: -1}))


@covers("cublasLtMatrixLayoutCreate")
def create_layout(runtime: Runtime, out: int, type_: Int, rows: int, columns: int, leading: int) -> None:
    shape: dict[int, int] = {_In.ROWS: rows, _In.COLS: columns, _In.LD: leading}
    runtime.hand_out(out, _Layout({_In.TYPE: type_, **shape, _In.BATCH_COUNT: 1}))


@covers("cublasLtMatmulPreferenceCreate")
def create_preference(runtime: Runtime, out: int) -> None:
    runtime.hand_out(out, _Preference({}))


@covers("cublasLtMatmulDescDestroy cublasLtMatrixLayoutDestroy cublasLtMatmulPreferenceDestroy")
def destroy(runtime: Runtime, handle: int) -> None:
    if handle:
        runtime.destroy(handle, _Descriptor)


@covers("cublasLtMatmulPreferenceSetAttribute")
def set_preference(runtime: Runtime, handle: int) -> None:
    runtime.find(handle, _Preference, Error.INVALID_VALUE)


def _format(runtime: Runtime, descriptor: _Descriptor, attribute: int) -> str:
    if attribute not in descriptor.formats:
        raise runtime.not_covered(f"calls {call_name(runtime.request)} for attribute {attribute}")
    return descriptor.formats[attribute]


@covers("cublasLtMatmulDescSetAttribute cublasLtMatrixLayoutSetAttribute")
def set_attribute(runtime: Runtime, handle: int, attribute: Int, address: int, size: int) -> None:
    """An attribute that is not covered may still be set to zero, which is its default."""
    descriptor = runtime.find(handle, _Descriptor, Error.INVALID_VALUE)
    require(address and size <= 8)
    data = runtime.process.read(address, size)
    if any(data) or attribute in descriptor.formats:
        format_ = _format(runtime, descriptor, attribute)
        needed = struct.calcsize(format_)
        require(size == needed, reason=f"the attribute has {needed} bytes, not {size}")
        (descriptor.values[attribute],) = struct.unpack(format_, data)


@covers("cublasLtMatmulDescGetAttribute cublasLtMatrixLayoutGetAttribute")
def get_attribute(runtime: Runtime, handle: int, attribute: Int, out: int, size: int, written: int) -> None:
    descriptor = runtime.find(handle, _Descriptor, Error.INVALID_VALUE)
    format_ = _format(runtime, descriptor, attribute)
    require(size == struct.calcsize(format_) or (written and not size))
    if size:
        runtime.put(out, format_, descriptor.values.get(attribute, 0))
    runtime.put_optional(written, "Q", struct.calcsize(format_))


@covers("cublasLtMatmulAlgoGetHeuristic")
def choose_algorithm(runtime: Runtime, handle: int) -> None:
    """There is one algorithm, and it needs no workspace."""
    handle_at(runtime, handle)
    wanted, results, count = runtime.request.words[7:10]
    require(0 < wanted % (1 << 32) < 1 << 31)
    runtime.put(results, _HEURISTIC, 0, 0, 1.0)
    runtime.put(count, "i", 1)


def _matrix(runtime: Runtime, name: str, address: int, layout: _Layout, operation: int = PLAIN) -> Matrix:
    type_, order, rows, columns, leading, _, stride = (layout.values.get(each, 0) for each in _In)
    if order > _BY_ROWS or (order == _BY_ROWS and operation > TRANSPOSED):
        raise runtime.not_covered(f"multiplies a matrix in cublasLtOrder_t {order}")
    if operation != PLAIN:
        rows, columns = columns, rows
    operation ^= order == _BY_ROWS
    return Matrix(name, address, type_numbered(runtime, type_), rows, columns, leading, operation, stride)


def _relu(values: Values) -> Values:
    return np.maximum(values, 0)


def _gelu(values: Values) -> Values:
    """The approximation that cuBLAS documents."""
    result: Values = values / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (values + 0.044715 * values**3)))
    return result


@covers("cublasLtMatmul")
def matmul(runtime: Runtime, handle: int, operation: int) -> None:
    handle_at(runtime, handle)
    words = runtime.request.words
    values = dict.fromkeys(_Of, 0) | runtime.find(operation, _Operation, Error.INVALID_VALUE).values
    layouts = [runtime.find(words[place], _Layout, Error.INVALID_VALUE) for place in (4, 6, 9, 11)]
    a = _matrix(runtime, "A", words[3], layouts[0], values[_Of.TRANSA])
    b = _matrix(runtime, "B", words[5], layouts[1], values[_Of.TRANSB])
    c, d = _matrix(runtime, "C", words[8], layouts[2]), _matrix(runtime, "D", words[10], layouts[3])
    fits = a.columns == b.rows and (a.rows, b.columns) == (c.rows, c.columns) == (d.rows, d.columns)
    require(fits, reason="the matrices' sizes do not match")
    batch = layouts[3].values[_In.BATCH_COUNT]
    require(all(each.values[_In.BATCH_COUNT] == batch for each in layouts), reason="the batch counts differ")

    type_ = scale_type(values[_Of.COMPUTE_TYPE], a.type, b.type, d.type)
    require(values[_Of.SCALE_TYPE] == type_, Error.NOT_SUPPORTED, f"the scale type must be {type_.name}")
    mode, epilogue = values[_Of.POINTER_MODE], values[_Of.EPILOGUE]
    if mode > 1:
        raise runtime.not_covered(f"multiplies with cublasLtPointerMode_t {mode}")
    if epilogue & ~_BIAS not in (0, _NO_EPILOGUE, _RELU, _GELU):
        raise runtime.not_covered(f"multiplies with cublasLtEpilogue_t {epilogue}")
    alpha = scale_at(runtime, "alpha", words[2], type_, bool(mode))
    beta = scale_at(runtime, "beta", words[7], type_, bool(mode))
    bias = _bias(runtime, values, d) if epilogue & _BIAS else None
    activation = {_RELU: _relu, _GELU: _gelu}.get(epilogue & ~_BIAS)
    Product(alpha, a, b, beta, c, d, batch, bias, activation).issue(runtime, stream=words[15])


def _bias(runtime: Runtime, values: dict[int, int], d: Matrix) -> Matrix:
    """One column, which is added to each of D's."""
    require(values[_Of.BIAS_POINTER], reason="the epilogue has a bias, and its pointer is null")
    require(d.operation == PLAIN, Error.NOT_SUPPORTED, "a bias needs D to be stored by columns")
    type_ = d.type if values[_Of.BIAS_DATA_TYPE] < 0 else type_numbered(runtime, values[_Of.BIAS_DATA_TYPE])
    return Matrix(
        "bias", values[_Of.BIAS_POINTER], type_, d.rows, 1, d.rows, PLAIN, values[_Of.BIAS_BATCH_STRIDE]
    )
