"""Read the arguments of gemm, gemv and geam, in each type, and in their batched and strided forms."""

from __future__ import annotations

import ctypes

from gpusync.programs.api.cuda.cublas.handles import handle_at
from gpusync.programs.api.cuda.cublas.products import (
    PLAIN,
    TRANSPOSED,
    Matrix,
    Product,
    Scale,
    Type,
    scale_at,
    scale_type,
    type_numbered,
)
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import covers
from gpusync.programs.device.work import call_name
from gpusync.programs.errors import Error, require
from gpusync.programs.process.child import as_int

_LETTERS = {"S": Type.R_32F, "D": Type.R_64F, "C": Type.C_32F, "Z": Type.C_64F, "H": Type.R_16F}
_FORMS = ("", "Batched", "StridedBatched")


def _names(routine: str, letters: str) -> str:
    return " ".join(f"cublas{letter}{routine}{form}" for letter in letters for form in _FORMS)


class _Arguments:
    """A call's arguments, in order. Its name says which of them it has."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._words = runtime, iter(runtime.request.words)
        self._name = call_name(runtime.request).removeprefix("cublas")
        self.handle = handle_at(runtime, self.pointer())

    def pointer(self) -> int:
        return next(self._words)

    def number(self) -> int:
        return as_int(next(self._words))

    def matrix(self, name: str, rows: int, columns: int, operation: int = PLAIN) -> Matrix:
        address = self.pointer()
        has_type = self._name.endswith("Ex")
        type_ = type_numbered(self._runtime, self.number()) if has_type else _LETTERS[self._name[0]]
        leading = self.number()
        stride = None if "Batched" in self._name else 0
        if "Strided" in self._name:
            stride = ctypes.c_int64(self.pointer()).value
        return Matrix(name, address, type_, rows, columns, leading, operation, stride)

    def vector(self, name: str, length: int) -> Matrix:
        """A vector, as a matrix of one stored row whose leading dimension is the increment."""
        row = self.matrix(name, length, 1, TRANSPOSED)
        require(row.leading, reason=f"the increment of {name} is 0")
        return row._replace(leading=abs(row.leading), is_reversed=row.leading < 0)

    def batch(self) -> int:
        return self.number() if "Batched" in self._name else 1

    def scale_type(self, a: Matrix, b: Matrix, c: Matrix) -> Type:
        if not self._name.endswith("Ex"):
            return c.type
        computation = self.number() if self._name.startswith("Gemm") else _LETTERS[self._name[0]]
        return scale_type(computation, a.type, b.type, c.type)

    def scale(self, name: str, address: int, type_: Type) -> Scale:
        return scale_at(self._runtime, name, address, type_, bool(self.handle.modes["PointerMode"]))

    def issue(self, alpha: int, a: Matrix, b: Matrix, beta: int, c: Matrix, batch: int) -> None:
        type_ = self.scale_type(a, b, c)
        if type_ is Type.R_32I:
            is_aligned = not any(number % 4 for each in (a, b) for number in (each.address, each.leading))
            require(is_aligned, Error.NOT_SUPPORTED, "the columns of A and B are not aligned to 4 bytes")
        first, second = self.scale("alpha", alpha, type_), self.scale("beta", beta, type_)
        Product(first, a, b, second, c, c, batch).issue(self._runtime, self.handle.stream)


@covers(
    f"{_names('gemm', 'SDCZH')} cublasSgemmEx cublasGemmEx cublasGemmBatchedEx cublasGemmStridedBatchedEx"
)
def gemm(runtime: Runtime) -> None:
    given = _Arguments(runtime)
    of_a, of_b, m, n, k = (given.number() for _ in range(5))
    alpha, a, b = given.pointer(), given.matrix("A", m, k, of_a), given.matrix("B", k, n, of_b)
    beta, c = given.pointer(), given.matrix("C", m, n)
    given.issue(alpha, a, b, beta, c, given.batch())


@covers(_names("gemv", "SDCZ"))
def gemv(runtime: Runtime) -> None:
    given = _Arguments(runtime)
    operation, m, n = (given.number() for _ in range(3))
    rows, columns = (m, n) if operation == PLAIN else (n, m)
    alpha, a, x = given.pointer(), given.matrix("A", rows, columns, operation), given.vector("x", columns)
    beta, y, batch = given.pointer(), given.vector("y", rows), given.batch()
    # Unlike gemm, this leaves y as it is if the matrix is empty.
    given.issue(alpha, a, x, beta, y, batch if columns else min(batch, 0))


@covers(" ".join(f"cublas{letter}geam" for letter in "SDCZ"))
def geam(runtime: Runtime) -> None:
    given = _Arguments(runtime)
    of_a, of_b, m, n = (given.number() for _ in range(4))
    alpha, a = given.pointer(), given.matrix("A", m, n, of_a)
    beta, b, c = given.pointer(), given.matrix("B", m, n, of_b), given.matrix("C", m, n)
    first, second = given.scale("alpha", alpha, c.type), given.scale("beta", beta, c.type)
    Product(first, a, None, second, b, c).issue(runtime, given.handle.stream)
