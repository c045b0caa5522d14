"""Compute a matrix product with NumPy.

Sums are made in double precision and rounded once, so the result is at least as exact as any of cuBLAS's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusync.checker.run.world.memory import Bytes
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.device.work import Box, Operands, Routine
from gpusync.programs.errors import Error, require

Values = NDArray[Any]
PLAIN, TRANSPOSED, ADJOINT = range(3)
"""The values of cublasOperation_t."""


class Type(IntEnum):
    """cudaDataType."""

    R_32F = 0
    R_64F = 1
    R_16F = 2
    R_8I = 3
    C_32F = 4
    C_64F = 5
    R_32I = 10
    R_16BF = 14

    @property
    def stored(self) -> np.dtype[Any]:
        return np.dtype(_STORED[self])

    def decoded(self, data: Bytes) -> Values:
        values = np.ascontiguousarray(data).view(self.stored)
        if self is Type.R_16BF:
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.result_type(values, np.float64))

    def encoded(self, values: Values) -> Bytes:
        if self is Type.R_16BF:
            bits = values.astype(np.float32).view(np.uint32)
            values = np.where(np.isnan(values), 0x7FFF, bits + 0x7FFF + (bits >> 16 & 1) >> 16)
        elif self is Type.R_32I:
            values = values.astype(np.int64)  # Integers wrap around.
        return np.ascontiguousarray(values, self.stored).view(np.uint8)


_STORED = dict(zip(Type, ("f4", "f8", "f2", "i1", "c8", "c16", "i4", "u2"), strict=True))
_PRECISIONS = {
    **dict.fromkeys((64, 65, Type.R_16F), Type.R_16F),
    **dict.fromkeys((68, 69, 74, 75, 77, 78, Type.R_32F, Type.C_32F), Type.R_32F),
    **dict.fromkeys((70, 71, Type.R_64F, Type.C_64F), Type.R_64F),
    **dict.fromkeys((72, 73, Type.R_32I), Type.R_32I),
}
"""The type of the sums for each cublasComputeType_t, and for each data type that older programs pass."""
_SCALES = {
    (Type.R_16F, Type.R_16F, Type.R_16F): Type.R_16F,
    (Type.R_32I, Type.R_8I, Type.R_32I): Type.R_32I,
    **{(Type.R_32F, each, each): Type.R_32F for each in (Type.R_16F, Type.R_16BF, Type.R_32F)},
    **{(Type.R_32F, each, Type.R_32F): Type.R_32F for each in (Type.R_16F, Type.R_16BF, Type.R_8I)},
    (Type.R_32F, Type.C_32F, Type.C_32F): Type.C_32F,
    (Type.R_64F, Type.R_64F, Type.R_64F): Type.R_64F,
    (Type.R_64F, Type.C_64F, Type.C_64F): Type.C_64F,
}
"""cublasGemmEx's table: the type of alpha and beta, by the types of the sums, the factors and the result."""


def type_numbered(runtime: Runtime, number: int) -> Type:
    if number not in _STORED:
        raise runtime.not_covered(f"multiplies matrices of cudaDataType {number}")
    return Type(number)


def scale_type(computation: int, a: Type, b: Type, c: Type) -> Type:
    require(computation in _PRECISIONS, Error.INVALID_VALUE, f"{computation} is no compute type")
    types = _PRECISIONS[computation], a, c
    reason = f"cuBLAS has no product of {a.name} and {b.name} to {c.name}, summed in {types[0].name}"
    require(a is b and types in _SCALES, Error.NOT_SUPPORTED, reason)
    return _SCALES[types]


class Matrix(NamedTuple):
    """An operand. Its sizes are those after `operation`, and it is stored by columns."""

    name: str
    address: int
    type: Type
    rows: int
    columns: int
    leading: int
    operation: int = PLAIN
    stride: int | None = 0
    """The elements from one matrix of a batch to the next, or None if `address` has a pointer to each."""
    is_reversed: bool = False
    """For a vector with a negative increment."""

    @property
    def stored_shape(self) -> tuple[int, int]:
        return (self.rows, self.columns) if self.operation == PLAIN else (self.columns, self.rows)

    def check(self) -> None:
        require(PLAIN <= self.operation <= ADJOINT, reason=f"{self.operation} is no operation")
        require(min(self.rows, self.columns) >= 0, reason=f"{self.name} has a negative size")
        least = max(1, self.stored_shape[0])
        reason = f"the leading dimension of {self.name} is {self.leading}, and must be at least {least}"
        require(self.leading >= least, reason=reason)

    def _box(self, operands: Operands, index: int) -> Box:
        size, (rows, columns) = self.type.stored.itemsize, self.stored_shape
        if self.stride is None:
            entry = operands.read(f"{self.name}array", Box(self.address + 8 * index, (8, 1, 1)), 8)
            address = int.from_bytes(entry.tobytes(), "little")
        else:
            address = self.address + index * self.stride * size
        return Box(address, (rows * size, columns, 1), self.leading * size)

    def read(self, operands: Operands, index: int) -> Values:
        data = operands.read(self.name, self._box(operands, index), self.type.stored.itemsize)
        values = self._by_columns(self.type.decoded(data[0]))
        values = values[::-1] if self.is_reversed else values
        return values.conj() if self.operation == ADJOINT else values

    def write(self, operands: Operands, index: int, values: Values) -> None:
        data = self.type.encoded(self._by_columns(values[::-1] if self.is_reversed else values))
        operands.write(self.name, self._box(operands, index), self.type.stored.itemsize, data)

    def _by_columns(self, values: Values) -> Values:
        """Turns the operand into an array with a row for each stored column, and back."""
        return values.T if self.operation == PLAIN else values


Scale = Matrix | Values
"""Alpha or beta: in the device's memory, or as the host had it at the call."""


def scale_at(runtime: Runtime, name: str, address: int, type_: Type, is_on_device: bool) -> Scale:
    require(address, reason=f"{name} is null")
    if is_on_device:
        return Matrix(name, address, type_, 1, 1, 1)
    return type_.decoded(np.frombuffer(runtime.process.read(address, type_.stored.itemsize), np.uint8))


class Product(NamedTuple):
    """D = activation(alpha A B + beta C + bias), for each matrix of a batch."""

    alpha: Scale
    a: Matrix
    b: Matrix | None
    """None stands for the identity."""
    beta: Scale
    c: Matrix
    d: Matrix
    batch: int = 1
    bias: Matrix | None = None
    activation: Callable[[Values], Values] | None = None

    def issue(self, runtime: Runtime, stream: int) -> None:
        for matrix in filter(None, (self.a, self.b, self.c, self.d)):
            matrix.check()
        require(self.batch >= 0, reason="the batch has a negative size")
        if self.batch and self.d.rows and self.d.columns:
            routine = Routine(functools.partial(_compute, self))
            runtime.device.issue(runtime.stream(stream), routine, runtime.request)


@np.errstate(all="ignore")
def _compute(product: Product, operands: Operands) -> None:
    """As in BLAS, a term whose scale is zero is not read, so it may hold anything."""
    alpha, beta = (
        each.read(operands, 0) if isinstance(each, Matrix) else each for each in (product.alpha, product.beta)
    )
    for index in range(product.batch):
        total = np.zeros((product.d.rows, product.d.columns))
        if alpha.any() and product.a.columns:
            a = product.a.read(operands, index)
            total = alpha * (a @ product.b.read(operands, index) if product.b else a)
        if beta.any():
            total = total + beta * product.c.read(operands, index)
        if product.bias:
            total = total + product.bias.read(operands, index)
        product.d.write(operands, index, product.activation(total) if product.activation else total)
