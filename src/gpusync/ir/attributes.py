"""The attributes that choose between the variants of an operation.

An instruction has at most one, in `Instruction.attribute`. Each `Op` declares which type it takes.
"""

from __future__ import annotations

from enum import Enum


class Attribute(Enum):
    """A member is written as its name in lower case, in printed IR and in the names of intrinsics."""

    def __str__(self) -> str:
        return self.name.lower()


class Comparison(Attribute):
    """Only NE holds if either operand is a NaN. The values are the names in Python's `operator` module."""

    EQ = "eq"
    NE = "ne"
    LT = "lt"
    LE = "le"
    GT = "gt"
    GE = "ge"


class Axis(Attribute):
    """A dimension of a block, cluster or grid. The value is its index in a size or a position."""

    X = 0
    Y = 1
    Z = 2


class AtomicOp(Attribute):
    """What an atomic read-modify-write stores."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"
    EXCHANGE = "exchange"
    INC = "inc"
    """PTX's wrapping increment: 0 if the old value is at least the operand, else the old value plus 1."""
    DEC = "dec"
    """PTX's wrapping decrement: the operand if the old value is 0 or above it, else the old value minus 1."""
    MBARRIER = "mbarrier"
    """Adds to an mbarrier's word. `ir.mbarriers.settled` then starts the next phase if this one is over."""


COMMUTATIVE = (AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX, AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR)
"""Integer updates that are all of one of these kinds leave the same value in any order."""


class Reduction(Attribute):
    """How the values of a warp's lanes are combined. Each is named after the `Op` that combines two."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"


class ShuffleDirection(Attribute):
    """Which lane a relative shuffle reads: the caller's minus, plus or xor the distance."""

    UP = "up"
    DOWN = "down"
    XOR = "xor"


class ShuffleUse(Attribute):
    """What the code does with a shuffle's result."""

    SUMMED = "summed"
    """The result is only added to other values. A lane past the block's end gives zero, as it does on AMD."""


class MathFunction(Attribute):
    """A function of floats. The value is its name in C's maths library."""

    FABS, COPYSIGN, SQRT, FMA = "fabs", "copysign", "sqrt", "fma"
    FLOOR, CEIL, TRUNC, RINT = "floor", "ceil", "trunc", "rint"
    EXP, EXP2, EXPM1 = "exp", "exp2", "expm1"
    LOG, LOG2, LOG10, LOG1P = "log", "log2", "log10", "log1p"
    POW, CBRT, HYPOT = "pow", "cbrt", "hypot"
    ERF, ERFC, TGAMMA, LGAMMA = "erf", "erfc", "tgamma", "lgamma"
    SIN, COS, TAN = "sin", "cos", "tan"
    ASIN, ACOS, ATAN, ATAN2 = "asin", "acos", "atan", "atan2"
    SINH, COSH, TANH = "sinh", "cosh", "tanh"
    ASINH, ACOSH, ATANH = "asinh", "acosh", "atanh"

    @property
    def arity(self) -> int:
        return _ARITIES.get(self, 1)

    @property
    def is_exact(self) -> bool:
        """Whether every target rounds it correctly. The others come from the target's maths library."""
        return self in _EXACT


_ARITIES = {
    MathFunction.COPYSIGN: 2,
    MathFunction.POW: 2,
    MathFunction.HYPOT: 2,
    MathFunction.ATAN2: 2,
    MathFunction.FMA: 3,
}
_EXACT = frozenset(map(MathFunction, ["fabs", "copysign", "sqrt", "fma", "floor", "ceil", "trunc", "rint"]))


class Approximation(Attribute):
    """A function that the hardware approximates. The values are the instructions' names in PTX."""

    RECIPROCAL = "rcp"
    """Within 1 unit in the last place."""
    RSQRT = "rsqrt"
    """Within 2.5 units in the last place, as is EXP2."""
    EXP2 = "ex2"


class AccessKind(Attribute):
    """What sets a compiled load or store apart from an ordinary one."""

    VOLATILE = "volatile"
    """The source has a volatile access. A wave in lockstep makes such accesses in program order."""
    ELEMENTWISE = "elementwise"
    """The atomic access is to a vector, and each element is an access of its own, as in a volatile one."""
    NONCOHERENT = "noncoherent"
    """The load is `ld.global.nc`, which need not see any write that is made during the launch."""
    MBARRIER = "mbarrier"
    """On a store: it initializes an mbarrier or, if it stores zero, invalidates one.

    On an atomic load: it tests whether the phase with the given parity is over, and acquires if so.
    """
    ALLOCATED = "allocated"
    """The store by which `tcgen05.alloc` returns the address of the columns that it allocated."""
    PAIR_ALLOCATED = "pair_allocated"
    """As ALLOCATED, for columns that both blocks of a CTA pair allocate together."""
    DISCARD = "discard"
    """The store frees its bytes, which then count as unwritten, and race with no later access."""
    TENSOR_MAP = "tensor_map"
    """The load by which a tensor copy reads its tensor map, through the tensor-map proxy."""
    MAP_SOURCE = "map_source"
    """The load by which `tensormap.cp_fenceproxy` reads a tensor map that was built in shared memory."""
    CORRECTION = "correction"
    """A compare-and-swap that follows an atomic float add, to flush the sum as the hardware's add would.

    It is alone in the first arm of a branch, which is taken if the sum or the old value is subnormal or NaN.
    """
    BROADCAST = "broadcast"
    """The load belongs to a warp-wide instruction, and every group of four lanes reads the same bytes."""


class Completion(Attribute):
    """How much of its asynchronous operations a wait covers, if not all."""

    READS = "reads"
    """The wait is only for the operations' reads, as `cp.async.bulk.wait_group.read` is."""


class ProxyFence(Attribute):
    """A fence for a special path to memory, such as a proxy. It orders no two ordinary accesses."""

    ASYNC = "async"
    """`fence.proxy.async`, from the generic proxy to the async proxy."""
    MAP_RELEASE = "map_release"
    """With a later MAP_ACQUIRE of its address, this orders the writes to a tensor map before its use."""
    MAP_ACQUIRE = "map_acquire"
    TENSOR_BEFORE = "tensor_before"
    """`tcgen05.fence::before_thread_sync`, and TENSOR_AFTER is `tcgen05.fence::after_thread_sync`."""
    TENSOR_AFTER = "tensor_after"
    MBARRIER_INIT = "mbarrier_init"
    """A release at cluster scope of the thread's own `mbarrier.init`s, and of nothing else."""


class RegisterRule(Attribute):
    """A rule on when a thread may touch a register that a `wgmma` uses."""

    READ = "read"
    """An accumulator may be read only after the wait for its `wgmma`'s group."""
    WRITE = "write"
    """An accumulator, or a fragment of the matrix A, may be written only after that wait."""
    FENCE = "fence"
    """After another access, a `wgmma` may use the register only after a `wgmma.fence`."""


class CallKind(Attribute):
    MIXING = "mixing"
    """The callee is pure. The checker takes a result to depend on every bit of each operand that feeds it."""


class BarrierKind(Attribute):
    """What a thread does at a named barrier."""

    SYNC = "sync"
    """The thread arrives, and waits for the others."""
    REDUCE = "reduce"
    """As SYNC, for a `barrier.red`. No other kind may share its barrier."""
    ARRIVE = "arrive"
    """The thread arrives, and goes on at once."""
    MEET = "meet"
    """The thread waits for the others, and orders no memory. A warpgroup does so to commit `wgmma`s."""
    WGMMA_FENCE = "wgmma_fence"
    """As MEET, at a `wgmma.fence`."""


class BarrierHalf(Attribute):
    """One of the two instructions into which gfx12 splits its barrier."""

    SIGNAL = "signal"
    """The wave arrives, and goes on at once."""
    WAIT = "wait"
    """The wave waits until all the others have arrived too."""


class Alignment(Attribute):
    """Which threads execute an instruction together."""

    ALIGNED = "aligned"
    """The lanes of a warp must all execute this same instruction."""
    BEFORE_FREEING = "before_freeing"
    """The barrier comes just before a `tcgen05.dealloc`. By convention, warps may be at different ones."""
    EVERY_THREAD = "every_thread"
    """As in OpenCL, every thread of the block must come to the barrier, so none may have exited."""
    BY_WAVE = "by_wave"
    """A wave in lockstep executes the instruction as one.

    At a barrier, the block's waves may be at different instructions. At a fence, the lanes that execute it
    together are ordered with each other, after its acquire and before its release.
    """


class FailureKind(Attribute):
    """Why a thread stops the launch."""

    ASSERT = "assert"
    TRAP = "trap"
    """The thread executed PTX's `trap`, which the runtime reports apart from a failed assertion."""
    BOUNDS = "bounds"
    """An index or an address is out of bounds or misaligned."""
    UNBOUND = "unbound"
    """A variable is read before it is assigned."""
    VALUE = "value"
    """An operand has a value that the operation does not allow."""
    MASK = "mask"
    """A mask names a lane that is not active, where HIP forbids that."""
    RECURSION = "recursion"
    """Calls are nested deeper than the CPU's limit."""
    UNSUPPORTED = "unsupported"
    """The thread reached an instruction that gpusync does not model."""


# The attributes below appear only in code for the CPU, where its passes leave them for each other.


class SuspendKind(Attribute):
    """When a thread returns to the scheduler. A SUSPEND with no attribute simply yields."""

    OUT_OF_FUEL = "out_of_fuel"
    """The thread burns a unit of fuel, and yields only if it has none left."""
    POLLING = "polling"
    """As OUT_OF_FUEL, in a loop that may be waiting for another thread, and so must also yield at times."""
    EVERY_ROUND = "every_round"
    """The lanes of a wave in lockstep wait for each other before they go round a loop again."""
    WAY_OUT = "way_out"
    """In lockstep, a lane whose branch bypasses a barrier pauses, so that the rest of its wave runs first."""
    LOWERED = "lowered"
    """The code before this SUSPEND or EXIT has already stored why it stops, in the thread's `wait` field."""


class Invariance(Attribute):
    """The load gives the same value each time that it runs in one thread, or anywhere in one block."""

    THREAD = "thread"
    BLOCK = "block"


class Storage(Attribute):
    """Where a local variable is kept, if not in the thread's coroutine frame."""

    STACK = "stack"
    """The variable need not survive a SUSPEND, so it can be on the host's stack."""


class LoopKind(Attribute):
    """What is known of the loop that a branch closes."""

    BOUNDED = "bounded"
    """The loop goes over a warp's lanes or a matrix's tile, so it always ends and needs no fuel."""


class CutKind(Attribute):
    """The jump replaces a collective: the whole warp or block must reach it before any thread goes on."""

    WARP = "warp"
    SHUFFLE = "shuffle"
    """As WARP, for a shuffle. After the jump, each lane reads a value that another posted before it."""
    BLOCK = "block"
