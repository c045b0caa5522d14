"""The types that a register can have, and the memory model's orders and scopes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum


class Kind(Enum):
    BOOL = "b"
    SIGNED = "i"
    UNSIGNED = "u"
    FLOAT = "f"


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number type. There is one instance of each, named as NumPy names it."""

    name: str
    kind: Kind
    bits: int

    @property
    def size(self) -> int:
        """The bytes that a value takes in memory, which is also its alignment."""
        return max(1, self.bits // 8)

    @property
    def is_integer(self) -> bool:
        return self.kind is Kind.SIGNED or self.kind is Kind.UNSIGNED

    @property
    def is_signed(self) -> bool:
        return self.kind is Kind.SIGNED

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def min(self) -> int:
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def max(self) -> int:
        return self.min + (1 << self.bits) - 1

    def wrap(self, number: int) -> int:
        """The integer of this type that has the low bits of `number`."""
        return (number - self.min) % (1 << self.bits) + self.min

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return scalar_named, (self.name,)


bool_ = Scalar("bool", Kind.BOOL, 1)
int8, int16, int32, int64 = (Scalar(f"int{bits}", Kind.SIGNED, bits) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (Scalar(f"uint{bits}", Kind.UNSIGNED, bits) for bits in (8, 16, 32, 64))
float16, float32, float64 = (Scalar(f"float{bits}", Kind.FLOAT, bits) for bits in (16, 32, 64))
bfloat16 = Scalar("bfloat16", Kind.FLOAT, 16)
float8_e4m3fn, float8_e5m2 = (Scalar(f"float8_{name}", Kind.FLOAT, 8) for name in ("e4m3fn", "e5m2"))
FLOAT8 = (float8_e4m3fn, float8_e5m2)
NOT_NUMPYS = {scalar.name: scalar for scalar in (bfloat16, *FLOAT8)}
"""The types that NumPy knows only once `ml_dtypes` is imported."""

SIGNED = {scalar.bits: scalar for scalar in (int8, int16, int32, int64)}
UNSIGNED = {scalar.bits: scalar for scalar in (uint8, uint16, uint32, uint64)}
SCALARS = {
    scalar.name: scalar
    for scalar in (bool_, *SIGNED.values(), *UNSIGNED.values(), *FLOAT8, float16, bfloat16, float32, float64)
}


def scalar_named(name: str) -> Scalar:
    return SCALARS[name]


class Space(Enum):
    """Where memory is. A generic pointer may point anywhere, and a generic fence covers everything."""

    GENERIC = "all"
    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"


@dataclass(frozen=True)
class Pointer:
    """The address of a byte."""

    space: Space
    size = 8

    def __repr__(self) -> str:
        return f"ptr.{self.space.name.lower()}"


Type = Scalar | Pointer


class Order(IntEnum):
    """A memory order, with the value of C's `__ATOMIC_*` constant."""

    RELAXED = 0
    ACQUIRE = 2
    RELEASE = 3
    ACQ_REL = 4
    SEQ_CST = 5

    @property
    def acquires(self) -> bool:
        return self not in (Order.RELAXED, Order.RELEASE)

    @property
    def releases(self) -> bool:
        return self not in (Order.RELAXED, Order.ACQUIRE)


class Scope(IntEnum):
    """The threads that an atomic or a fence reaches. Each scope includes the narrower ones before it."""

    THREAD = 0
    WARP = 1
    BLOCK = 2
    CLUSTER = 3
    DEVICE = 4
    SYSTEM = 5


class Agent(IntEnum):
    """A kind of asynchronous operation, which accesses memory at any time between its issue and its wait.

    Code tests for ranges of these values, so their order matters. Those from BULK_TRACKED on use the async
    proxy.
    """

    NONE = 0
    """The thread makes the access itself."""
    COPY = 1
    """`cp.async`, which completes in its thread's groups, or on an mbarrier."""
    REMOTE = 2
    """`st.async` or `red.async`, whose bytes an mbarrier counts."""
    BULK_TRACKED = 3
    """A bulk or tensor copy, or a cancellation's response, whose bytes an mbarrier counts."""
    BULK_GROUPED = 4
    """A bulk or tensor copy that completes in its thread's bulk groups: its reads first, then its writes."""
    WGMMA = 5
    """A `wgmma.mma_async`, which completes in its warpgroup's groups."""
    TENSOR_LOAD = 6
    """A `tcgen05.ld`. These complete in their warp's groups, and so do `tcgen05.st`, in separate groups."""
    TENSOR_STORE = 7
    TENSOR_MMA = 8
    """A `tcgen05.mma`. It and the next two complete together, when a `tcgen05.commit` arrives."""
    TENSOR_COPY = 9
    TENSOR_SHIFT = 10
