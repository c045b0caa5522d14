"""Where an array's elements are, whichever library made it."""

from __future__ import annotations

import functools
import importlib
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusync.frontends.python.values import as_dtype
from gpusync.ir.types import NOT_NUMPYS, SCALARS, Scalar
from gpusync.runtime.device import LaunchError
from gpusync.runtime.drivers.gpu import Gpu


@dataclass(eq=False, slots=True)
class View:
    address: int
    """The address of the element whose indices are all 0."""
    dtype: Scalar
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The distance in bytes between neighbouring elements, along each axis."""
    owner: object
    """The object that keeps the memory alive."""
    gpu: Gpu | None = None
    """The GPU that holds the memory, or None for host memory."""
    mapped: bool = False
    """Whether it is host memory that every GPU reaches too."""
    readonly: bool = False
    stream: int | None = None
    """The current stream of the array's library, if it has one."""
    nbytes: int = field(init=False)
    contiguous: bool = field(init=False)
    """Whether the elements are in C order with no gaps. Axes of length 1 may have any stride."""

    def __post_init__(self) -> None:
        size = step = self.dtype.size
        contiguous, misalignment = True, self.address % size
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if length != 1:
                contiguous &= stride == step
                misalignment |= stride % size
                step *= length
        self.nbytes = step
        self.contiguous = contiguous or not step
        if step and misalignment:
            raise LaunchError(f"its {self.dtype} elements are not aligned to {size} bytes; pass a copy")
        if step and not self.address:
            raise LaunchError("it has a shape but no memory")

    @property
    def extent(self) -> tuple[int, int]:
        """The address of the lowest byte, and the one past the highest."""
        if not self.nbytes:
            return self.address, self.address
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.dtype.size

    @property
    def place(self) -> str:
        return self.gpu.name if self.gpu else "cpu"

    def bits(self, address: int | None = None) -> NDArray[Any]:
        """The elements as unsigned integers, in place or at another address. Only host memory may be read."""
        interface = {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"<u{self.dtype.size}",
            # NumPy takes a null address for no address at all, even when there are no elements.
            "data": (address or self.address or self.dtype.size, self.readonly),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def dense_strides(shape: tuple[int, ...], dtype: Scalar) -> tuple[int, ...]:
    return tuple(dtype.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.cache
def scalar_of(dtype: Any) -> Scalar:
    """The element type that a NumPy or torch dtype, or a name, stands for."""
    if not isinstance(dtype, np.dtype) and (scalar := as_dtype(dtype)):
        return scalar
    name = str(dtype).removeprefix("torch.")
    if name not in SCALARS and type(dtype).__module__ != "torch":
        described = np.dtype(dtype)
        if not described.isnative:
            raise TypeError(
                f"its bytes are swapped ({described.str}); convert it with .astype('{described.name}')"
            )
        name = described.name
    if name not in SCALARS:
        raise TypeError(f"kernels have no dtype {name}; they have {', '.join(SCALARS)}")
    return SCALARS[name]


def numpy_dtype(dtype: Scalar) -> np.dtype[Any]:
    if dtype.name in NOT_NUMPYS:
        importlib.import_module("ml_dtypes")  # Teaches NumPy the name.
    return np.dtype(dtype.name)
