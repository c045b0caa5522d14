"""Every operation of the IR, declared once.

A declaration reads `operands -> results`; names in braces are fields of the `Instruction`. Operands of
arithmetic have one type, whose kind decides between the signed, unsigned and float forms. The 16-bit floats
are for storage: they can be moved, selected, converted, bitcast and added atomically, and nothing else.

A `mask` is a uint64 of lanes. Lanes that have exited or never existed are ignored, so `ALL_LANES` always
means the whole warp. Each live lane in the mask reaches the same operation with the same mask.
"""

from __future__ import annotations

from enum import Enum, auto

from gpusync.ir.types import Order

ALL_LANES = (1 << 64) - 1


class Effect(Enum):
    PURE = auto()
    """Depends on its operands and the thread's position alone; may be dropped if unused."""
    MEMORY = auto()
    """Touches memory or the world outside, and is never dropped."""
    CONVERGENT = auto()
    """Meets other threads, so no optimisation may change which threads reach it."""
    TERMINATOR = auto()
    """Ends a basic block."""


class Op(Enum):
    def __init__(self, effect: Effect, meaning: str) -> None:
        self.effect = effect
        self.meaning = meaning

    MOVE = Effect.PURE, "x -> x"
    ADD = Effect.PURE, "a, b -> a + b. Integers wrap; floats round to nearest and are never fused."
    SUB = Effect.PURE, "a, b -> a - b"
    MUL = Effect.PURE, "a, b -> a * b"
    MUL_HIGH = Effect.PURE, "a, b -> the upper half of the double-width integer product"
    DIV = Effect.PURE, "a, b -> a / b. Integers truncate; b must not be 0, nor the quotient overflow."
    REM = Effect.PURE, "a, b -> the remainder of an integer DIV, under the same conditions"
    NEG = Effect.PURE, "x -> -x"
    MIN = Effect.PURE, "a, b -> the smaller. A NaN loses to a number."
    MAX = Effect.PURE, "a, b -> the larger. A NaN loses to a number."
    AND = Effect.PURE, "a, b -> a & b"
    OR = Effect.PURE, "a, b -> a | b"
    XOR = Effect.PURE, "a, b -> a ^ b"
    SHL = Effect.PURE, "x, count -> x << count. A count outside the width gives a result fit only to discard."
    SHR = Effect.PURE, "x, count -> x >> count, with the count limited as for SHL"
    POPCOUNT = Effect.PURE, "x -> how many bits are set, in x's type"
    LEADING_ZEROS = Effect.PURE, "x -> the zeros above the highest set bit; the width for 0"
    TRAILING_ZEROS = Effect.PURE, "x -> the zeros below the lowest set bit; the width for 0"
    REVERSE_BITS = Effect.PURE, "x -> x with its bits in the opposite order"
    MATH = Effect.PURE, "floats -> the function {mode}, one of EXACT_MATH or LIBRARY_MATH"
    COMPARE = Effect.PURE, "a, b -> bool. {mode} is eq, ne, lt, le, gt or ge; only ne holds of a NaN."
    SELECT = Effect.PURE, "condition, a, b -> a if condition else b"
    CONVERT = (
        Effect.PURE,
        "x -> x in the result's type. Integers wrap. A float becomes an integer by truncating and "
        "saturating, NaN giving 0. A 16-bit float converts to and from float32 only. Nothing converts to "
        "bool. A pointer converts to and from uint64, and to and from a generic pointer.",
    )
    BITCAST = Effect.PURE, "x -> the same bits in the result's type"

    OFFSET = Effect.PURE, "pointer, int64 -> the pointer moved by that many bytes"
    ADDRESS_OF = Effect.PURE, "-> pointer to {variable}, or else to the code of {callee}"
    IS_SHARED = Effect.PURE, "generic pointer -> whether it points into shared memory"
    LOAD = Effect.MEMORY, "pointer -> values. Several results are one vector, aligned to its whole size."
    STORE = Effect.MEMORY, "pointer, values ->. Several values are one vector, aligned to its whole size."

    ATOMIC_LOAD = Effect.MEMORY, "pointer -> integer, with {order} and {scope}"
    ATOMIC_STORE = Effect.MEMORY, "pointer, integer ->, with {order} and {scope}"
    ATOMIC_UPDATE = (
        Effect.MEMORY,
        "pointer, value -> old value, with {order} and {scope}. {mode} is add, min, max, and, or, xor, "
        "exchange, or PTX's inc or dec. With no result it is PTX's `red`, whose read never acquires.",
    )
    ATOMIC_CAS = Effect.MEMORY, "pointer, expected, integer -> old value. Failing, it only acquires."
    FENCE = Effect.MEMORY, "->. Orders accesses to {space}, with {order} and {scope}. Never relaxed."
    MEMORY_FENCE = Effect.MEMORY, "->. Waits for every pending access; also an acq_rel system fence."

    THREAD_ID = Effect.PURE, "-> uint32, along the axis {mode}: x, y or z"
    BLOCK_ID = Effect.PURE, "-> uint32, the block's place in the grid along {mode}"
    NUM_THREADS = Effect.PURE, "-> uint32, the block's size along {mode}"
    NUM_BLOCKS = Effect.PURE, "-> uint32, the grid's size along {mode}"
    LANE_ID = Effect.PURE, "-> uint32, the thread's place in its warp"
    DYNAMIC_SHARED_BYTES = Effect.PURE, "-> uint32, the size of the launch's dynamic shared memory"

    BARRIER = Effect.CONVERGENT, "->. The block's live threads meet at this site, and order their memory."
    SYNC_LANE = Effect.CONVERGENT, "mask ->. The lanes meet and order their memory."
    LANE_MASK = Effect.CONVERGENT, "-> uint64 of the lanes that happen to be here together"
    BALLOT = Effect.CONVERGENT, "mask, bool -> uint64 of the mask's live lanes that voted true"
    SHUFFLE = (
        Effect.CONVERGENT,
        "mask, uint32, uint32 lane -> that lane's value; junk if it takes no part. The lane is below the "
        "warp's size. With the feature `shuffle.64`, the value may be a uint64.",
    )
    SHUFFLE_RELATIVE = (
        Effect.CONVERGENT,
        "mask, uint32, uint32 distance, uint32 width -> the value of the lane that far {mode} (up, down or "
        "xor) in a segment of `width` lanes, or the caller's own. The distance is below the width. "
        "Feature `shuffle.relative`.",
    )
    READ_FIRST_LANE = Effect.CONVERGENT, "uint32 -> the lowest live lane's value. Feature `read_first_lane`."
    MATCH_ANY = (
        Effect.CONVERGENT,
        "mask, uint32 or uint64 -> uint64 of lanes with this value. Feature `match`. With the feature "
        "`match.serial`, a third operand, a nonzero constant, may say which bits of a uint32 to compare.",
    )
    MATCH_ALL = Effect.CONVERGENT, "mask, uint32 or uint64 -> the lanes if all agree, or 0. Feature `match`."
    LANE_REDUCE = (
        Effect.CONVERGENT,
        "mask, value -> the lanes' values under {mode}: add, min, max, and, or, xor. "
        "Feature `reduce.{mode}.{type}`.",
    )

    CLOCK = Effect.MEMORY, "-> uint64, the target's cycle counter"
    SLEEP = Effect.MEMORY, "uint32 nanoseconds ->. A hint that the thread has nothing to do."
    PRINT = Effect.MEMORY, "values ->. Writes {text}, with a value between each two pieces."
    CALL = Effect.MEMORY, "arguments -> the results of {callee}"

    # This group comes only from PTX, so only the CPU and the checker know it. So do these forms of others:
    # - ATOMIC_LOAD and ATOMIC_STORE of a vector of up to 16 bytes, or with the {mode} volatile.
    # - ATOMIC_CAS of two uint64: pointer, two expected, two new -> two old.
    # - LOAD with the {mode} noncoherent, from `ld.global.nc`.
    # - STORE with the {mode} async (a copy's write, in flight and ordered before nothing) or complete (the
    #   same write, landing at its wait).
    PARAMETERS = Effect.PURE, "-> generic pointer to the launch's packed parameters"
    SHARED_WINDOW = (
        Effect.PURE,
        "uint32 rank -> shared pointer to byte 0 of that block; the windows are one stride apart",
    )
    IS_LOCAL = Effect.PURE, "generic pointer -> whether it points into this thread's local memory"
    CLUSTER_SIZE = Effect.PURE, "-> uint32, the cluster's blocks along {mode}"
    TIMER = Effect.MEMORY, "-> uint64 nanoseconds, the same on every multiprocessor"
    NAMED_BARRIER = (
        Effect.CONVERGENT,
        "uint32 name, uint32 threads (0 for the block), bool vote, bool aligned -> uint32 count of true "
        "votes. {mode} is sync, or arrive, which does not wait and has no result. Name 0 is BARRIER's.",
    )
    CLUSTER_ARRIVE = Effect.CONVERGENT, "->. Arrives at the cluster's barrier; {order} is release or relaxed."
    CLUSTER_WAIT = Effect.CONVERGENT, "->. Waits until the cluster's live threads have arrived, and acquires."
    PRINTF = Effect.MEMORY, "generic pointers to a C format and its packed arguments ->"

    # These two exist only in code for the host.
    CALL_ADDRESS = (
        Effect.MEMORY,
        "pointer to a C function (unless {mode} names one), arguments -> a result or none",
    )
    SUSPEND = Effect.CONVERGENT, "->. Returns to the scheduler, which later resumes the thread here."

    JUMP = Effect.TERMINATOR, "Goes to the one block of {targets}."
    BRANCH = Effect.TERMINATOR, "bool. Goes to the first of {targets} if true, else to the second."
    SWITCH = Effect.TERMINATOR, "integer, constants. Goes to the equal constant's target, else to the last."
    RETURN = Effect.TERMINATOR, "values. Leaves the function; leaving the kernel ends the thread."
    EXIT = Effect.TERMINATOR, "Ends the thread, from any depth of calls."
    FAIL = (
        Effect.TERMINATOR,
        "values. Stops the launch, with a message built as PRINT builds it. {mode} is assert, bounds, "
        "unbound (a variable with no value), value (a bad operand) or unsupported (not modelled).",
    )


VALID_ORDERS = {
    Op.ATOMIC_LOAD: (Order.RELAXED, Order.ACQUIRE, Order.SEQ_CST),
    Op.ATOMIC_STORE: (Order.RELAXED, Order.RELEASE, Order.SEQ_CST),
    Op.ATOMIC_UPDATE: tuple(Order),
    Op.ATOMIC_CAS: tuple(Order),
    Op.FENCE: tuple(Order),
}
"""The orders that make sense for each operation that has one, weakest first."""

EXACT_MATH = {"fabs": 1, "sqrt": 1, "floor": 1, "ceil": 1, "trunc": 1, "rint": 1, "copysign": 2, "fma": 3}
"""Correctly rounded on every target, with the number of operands of each."""

LIBRARY_MATH = {
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan", "tgamma", "lgamma"], 1),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 1),
    **dict.fromkeys(["pow", "atan2", "hypot"], 2),
}
"""Taken from the target's maths library, under their names in C."""
