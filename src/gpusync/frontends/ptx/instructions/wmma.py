"""`wmma` (PTX ISA 9.7.14.4). We lay its opaque fragments out as `mma`'s, in tiles of 8 columns."""

from __future__ import annotations

from collections.abc import Iterator

from gpusync.frontends.ptx.dot_products import Product
from gpusync.frontends.ptx.forms import Form, means
from gpusync.frontends.ptx.instructions.matrices import multiply, register_of, shape_of
from gpusync.frontends.ptx.instructions.memory import SPACES
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import Operand
from gpusync.frontends.ptx.types import TYPES, PtxType
from gpusync.frontends.threads import from_lane, lane
from gpusync.ir.numbers import Num, join_each
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import UNSIGNED, int64

_SHAPES = "m16n16k16|m32n8k16|m8n32k16"
_MEMORY = "sync aligned row|col {global|shared|shared::cta}"
_SUMS = (f"{_SHAPES} f16|f32|s32", "m16n16k8 f32", "m8n8k4 f64")
_MMA = "wmma mma sync aligned row|col row|col"


def _registers(form: Form, matrix: str, type_: PtxType) -> tuple[int, int]:
    """How many registers a fragment needs, and how many it has. An f16 factor repeats its registers."""
    m, n, k = shape_of(form)
    needed = {"a": m * k, "b": k * n}.get(matrix, m * n) * type_.bits // register_of(type_).bits // 32
    return needed, 8 if matrix in "ab" and type_.name == "f16" else needed


def _positions(op: Operation, matrix: str) -> Iterator[tuple[Num, Num]]:
    """The row and column of each of this lane's elements, in the fragment's order."""
    (m, n, k), group, quarter = shape_of(op.form), lane(op.code) >> 2, lane(op.code) & 3
    packed = register_of(op.form.type).bits // op.form.type.bits
    stretches, rows, columns = range(0, k, 4 * packed), range(0, m, 8), range(0, n, 8)
    if matrix == "a":
        yield from (
            (group + i, quarter * packed + s + e) for s in stretches for i in rows for e in range(packed)
        )
    elif matrix == "b":
        yield from (
            (quarter * packed + s + e, group + j) for j in columns for s in stretches for e in range(packed)
        )
    else:
        yield from ((group + i, quarter * 2 + j + e) for j in columns for i in rows for e in range(2))


def _pointers(op: Operation, matrix: str, address: Operand, stride: Operand | None) -> list[Value]:
    (m, n, k), by_rows = shape_of(op.form), "row" in op.form
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    step = op.word((columns if by_rows else rows) if stride is None else stride).to(int64)
    start, pointers = op.pointer(address, 0, op.form.which(SPACES)), []
    from_lane(lane(op.code), lane(op.code))  # The whole warp has to be here.
    for position in _positions(op, matrix):
        major, minor = position if by_rows else reversed(position)
        pointers.append(
            op.code.offset(start, ((major.to(int64) * step + minor.to(int64)) * op.form.type.size).value)
        )
    return pointers


@means(
    *(
        f"wmma load a|b {_MEMORY} {rest}"
        for rest in (f"{_SHAPES} f16|bf16|s8|u8", "m16n16k8 tf32", "m8n8k4 f64")
    ),
    *(f"wmma load c {_MEMORY} {rest}" for rest in _SUMS),
)
def load(op: Operation, r: Operand, address: Operand, stride: Operand | None = None) -> None:
    matrix, type_ = op.form.which(("a", "b", "c")), op.form.type
    elements = [
        op.code.compute(Op.LOAD, UNSIGNED[type_.bits], each)
        for each in _pointers(op, matrix, address, stride)
    ]
    needed, count = _registers(op.form, matrix, type_)
    op.write_all(
        op.vector(r, count),
        join_each(elements, len(elements) // needed) * (count // needed),
        register_of(type_),
    )


@means(*(f"wmma store d {_MEMORY} {rest}" for rest in _SUMS))
def store(op: Operation, address: Operand, r: Operand, stride: Operand | None = None) -> None:
    type_ = op.form.type
    elements = [x for register in _fragment(op, r, "d", type_) for x in register.split(type_.scalar)]
    for pointer, element in zip(_pointers(op, "d", address, stride), elements, strict=True):
        op.code.do(Op.STORE, pointer, element)


def _fragment(op: Operation, operand: Operand, matrix: str, type_: PtxType) -> list[Num]:
    needed, count = _registers(op.form, matrix, type_)
    return [op.read(item, register_of(type_)) for item in op.vector(operand, count)[:needed]]


@means(
    f"{_MMA} {_SHAPES} f16 f16",
    f"{_MMA} {_SHAPES} f32 f32",
    f"{_MMA} {_SHAPES} f32 bf16 bf16 f32",
    f"{_MMA} {_SHAPES} {{satfinite}} s32 s8|u8 s8|u8 s32",
    f"{_MMA} m16n16k8 f32 tf32 tf32 f32",
    f"{_MMA} m8n8k4 {{rn}} f64 f64 f64 f64",
)
def multiply_accumulate(op: Operation, d: Operand, a: Operand, b: Operand, c: Operand) -> None:
    (m, n, k), (result, *factors, _) = shape_of(op.form), op.form.types
    left, right = factors or [TYPES["f16"]] * 2
    passes = 2 if left.name == "tf32" else 1  # As ptxas compiles it for an H100.
    product, tiles = Product(left, right, result, "satfinite" in op.form, passes), n // 8
    rows, columns, addends = (
        _fragment(op, a, "a", left),
        _fragment(op, b, "b", right),
        _fragment(op, c, "c", result),
    )
    values = []
    for tile in range(tiles):
        parts = [
            whole[tile * len(whole) // tiles : (tile + 1) * len(whole) // tiles]
            for whole in (columns, addends)
        ]
        values += multiply(product, m, k, [*rows, *parts[0], *parts[1]])
    op.write_all(op.vector(d, len(values)), values, register_of(result))
