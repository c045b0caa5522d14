"""Every operation of the IR, declared once: its effect, its types, its meaning and its attribute's type.

The types are a pattern `operands -> results`, in the notation of `ir/patterns.py`, and `ir/verify.py` holds
programs to it. The meaning names in braces each other field of the `Instruction` that the operation uses.

The type of the operands decides between the signed, unsigned and float forms of arithmetic. The narrow
floats, of 8 and 16 bits, are only for storage: they can be moved, selected, converted and bitcast, and those
of 16 bits updated atomically.

A `mask` has a bit for each lane. Lanes that have exited or never existed are ignored, so `ALL_LANES` always
means the whole warp. Each live lane in the mask must reach the same operation with the same mask.

An operation that names a feature exists only on the targets whose `Traits` have that feature.
"""

from __future__ import annotations

import functools
import re
from enum import Enum, auto
from types import NoneType, UnionType

from gpusync.ir.attributes import (
    AccessKind,
    Alignment,
    Approximation,
    AtomicOp,
    Axis,
    BarrierHalf,
    BarrierKind,
    CallKind,
    Comparison,
    Completion,
    CutKind,
    FailureKind,
    Invariance,
    LoopKind,
    MathFunction,
    ProxyFence,
    Reduction,
    RegisterRule,
    ShuffleDirection,
    ShuffleUse,
    Storage,
    SuspendKind,
)
from gpusync.ir.types import Order

ALL_LANES = (1 << 64) - 1
WARPGROUP = 128
"""The threads in a warpgroup."""
WARPGROUP_BARRIERS = 16
RANK_SHIFT = 24
"""As on the hardware, a 32-bit shared address holds its block's rank in the cluster from this bit up."""


class Effect(Enum):
    PURE = auto()
    """The result depends only on the operands and the thread's position, so an unused one may be dropped."""
    MEMORY = auto()
    """The operation touches memory or the world outside, and is never dropped."""
    CONVERGENT = auto()
    """The operation involves other threads, so no optimisation may change which threads reach it."""
    TERMINATOR = auto()
    """The operation ends a basic block."""


class Op(Enum):
    def __init__(
        self, effect: Effect, types: str, meaning: str, attribute: type | UnionType = NoneType
    ) -> None:
        self.effect = effect
        self.types = types
        self.meaning = meaning
        self.attribute = attribute
        """The type of `Instruction.attribute`, which includes None where the attribute is optional."""

    MOVE = Effect.PURE, "any -> any", "A copy."
    ADD = Effect.PURE, "number, number -> number", "Integers wrap. Floats round to nearest, and never fuse."
    SUB = Effect.PURE, "number, number -> number", "The difference, wrapped or rounded as for ADD."
    MUL = Effect.PURE, "number, number -> number", "The product, wrapped or rounded as for ADD."
    MUL_HIGH = Effect.PURE, "integer, integer -> integer", "The upper half of the double-width product."
    DIV = (
        Effect.PURE,
        "number, number -> number",
        "The quotient. Integers truncate; their divisor must not be 0, and their quotient must not overflow.",
    )
    REM = Effect.PURE, "integer, integer -> integer", "The remainder of DIV, under the same conditions."
    NEG = Effect.PURE, "number -> number", "The negation."
    MIN = Effect.PURE, "number, number -> number", "The smaller operand. A NaN loses to a number."
    MAX = Effect.PURE, "number, number -> number", "The larger operand. A NaN loses to a number."
    AND = Effect.PURE, "bits, bits -> bits", "The bitwise and."
    OR = Effect.PURE, "bits, bits -> bits", "The bitwise or."
    XOR = Effect.PURE, "bits, bits -> bits", "The bitwise exclusive or."
    SHL = (
        Effect.PURE,
        "integer, count: integer -> integer",
        "A left shift. If the count is not below the width, the result may only be discarded.",
    )
    SHR = Effect.PURE, "integer, count: integer -> integer", "A right shift, with SHL's limit on the count."
    POPCOUNT = Effect.PURE, "integer -> integer", "How many bits are set."
    LEADING_ZEROS = Effect.PURE, "integer -> integer", "The zeros above the highest set bit; the width for 0."
    TRAILING_ZEROS = Effect.PURE, "integer -> integer", "The zeros below the lowest set bit; the width for 0."
    REVERSE_BITS = Effect.PURE, "integer -> integer", "The bits in the opposite order."
    MATH = Effect.PURE, "float+ -> float", "The function {attribute} of the operands.", MathFunction
    APPROXIMATE = (
        Effect.PURE,
        "float32 -> float32",
        "The function {attribute} from the hardware's tables, which may take a subnormal operand or result "
        "for zero. Feature `approximate`.",
        Approximation,
    )
    COMPARE = (
        Effect.PURE,
        "number, number -> bool | bool, bool -> bool",
        "Whether the relation {attribute} holds.",
        Comparison,
    )
    SELECT = Effect.PURE, "bool, any, any -> any", "The second operand if the first is true, else the third."
    CONVERT = (
        Effect.PURE,
        "scalar -> number | float32 -> narrow | pointer -> uint64 | uint64 -> pointer"
        " | pointer -> ptr.generic | ptr.generic -> pointer",
        "The operand's value in the result's type. Integers wrap. A float becomes an integer by truncating "
        "and saturating, and a NaN becomes 0. A narrow float converts only to float32. An 8-bit one "
        "needs the feature `float8`; past its range it is infinite or, if it has no infinity, a NaN.",
    )
    BITCAST = Effect.PURE, "scalar -> scalar'", "The same bits in another type of the same width."

    OFFSET = Effect.PURE, "pointer, int64 -> pointer", "The pointer, moved by that many bytes."
    ADDRESS_OF = (
        Effect.PURE,
        "-> pointer",
        "The address of {variable}, or else of the code of {callee}.",
        Storage | None,
    )
    IS_SHARED = Effect.PURE, "ptr.generic -> bool", "Whether the pointer points into shared memory."
    LOAD = (
        Effect.MEMORY,
        "pointer -> any+",
        "A plain load, by any {agent}. Several results are one vector, which is aligned to its whole size. "
        "With a {symbol}, it stands for the unset value of the variable with that name.",
        AccessKind | Invariance | None,
    )
    STORE = (
        Effect.MEMORY,
        "pointer, any+ ->",
        "A plain store, by any {agent}. Several values are one vector, which is aligned to its whole size.",
        AccessKind | None,
    )

    ATOMIC_LOAD = (
        Effect.MEMORY,
        "pointer -> integer+ | pointer, parity: uint64 -> uint64",
        "A load with {order}, {scope} and {is_one_space}.",
        AccessKind | None,
    )
    ATOMIC_STORE = (
        Effect.MEMORY,
        "pointer, integer+ ->",
        "A store with {order}, {scope} and {is_one_space}.",
        AccessKind | None,
    )
    ATOMIC_UPDATE = (
        Effect.MEMORY,
        "pointer, scalar+ -> scalar+ | pointer, scalar+ ->",
        "A read-modify-write with {order}, {scope} and {is_one_space}, by any {agent}, which gives the old "
        "value. With no result it is PTX's `red`, whose read never acquires. Several values are a vector "
        "that is added, each element atomically by itself, or a pair of uint64 that is exchanged as one.",
        AtomicOp,
    )
    ATOMIC_CAS = (
        Effect.MEMORY,
        "pointer, expected: integer, new: integer -> integer"
        " | pointer, expected: uint64, uint64, new: uint64, uint64 -> uint64, uint64",
        "A compare-and-swap with {order}, {scope} and {is_one_space}, by any {agent}, which gives the old "
        "value. A failure only acquires.",
        AccessKind | None,
    )
    FENCE = (
        Effect.MEMORY,
        "->",
        "Orders accesses to {space}, with {scope}, {is_one_space} and an {order} above relaxed.",
        Alignment | None,
    )
    MEMORY_FENCE = Effect.MEMORY, "->", "Waits for every pending access, and is an acq_rel system fence."

    THREAD_ID = Effect.PURE, "-> uint32", "The thread's index in its block, along {attribute}.", Axis
    BLOCK_ID = Effect.PURE, "-> uint32", "The block's index in the grid, along {attribute}.", Axis
    NUM_THREADS = Effect.PURE, "-> uint32", "The block's size along {attribute}.", Axis
    NUM_BLOCKS = Effect.PURE, "-> uint32", "The grid's size along {attribute}.", Axis
    LANE_ID = Effect.PURE, "-> uint32", "The thread's index in its warp."
    DYNAMIC_SHARED_BYTES = Effect.PURE, "-> uint32", "The size of the launch's dynamic shared memory."
    CLUSTER_SIZE = (
        Effect.PURE,
        "-> uint32",
        "The cluster's size in blocks, along {attribute}. Feature `cluster`.",
        Axis,
    )
    CLUSTER_RANK = Effect.PURE, "-> uint32", "The block's index in its cluster. Feature `cluster.ranks`."
    MAP_SHARED = (
        Effect.PURE,
        "ptr.generic, rank: uint32 -> ptr.generic",
        "The same place in the shared memory of that block of the cluster. Feature `cluster.ranks`. "
        "A target that has only `cluster` lays its blocks out as SHARED_WINDOW says.",
    )

    BARRIER = (
        Effect.CONVERGENT,
        "->",
        "Waits for the block's live threads here, and orders their accesses to {space}.",
        Alignment | None,
    )
    NAMED_BARRIER = (
        Effect.CONVERGENT,
        "name: uint32, threads: uint32, vote: bool, aligned: bool -> uint32 | uint32, uint32, bool, bool ->",
        "A barrier for that many threads, or for the whole block if `threads` is 0. BARRIER has the name 0. "
        "A thread that synchronizes gets the number of true votes, and any other gets no result. "
        "The names from WARPGROUP_BARRIERS on are for a block's warpgroups, in order. "
        "Feature `barrier.named`, which on a GPU is only SYNC and ARRIVE, with a count and no votes.",
        BarrierKind,
    )
    CLUSTER_ARRIVE = (
        Effect.CONVERGENT,
        "->",
        "Arrives at the cluster's barrier, with the {order} release or relaxed. Feature `cluster`.",
        Alignment | None,
    )
    CLUSTER_WAIT = (
        Effect.CONVERGENT,
        "->",
        "Waits for the cluster's live threads to arrive, and acquires. Feature `cluster`.",
        Alignment | None,
    )
    SYNC_LANE = Effect.CONVERGENT, "mask: uint64 ->", "Waits for the mask's lanes, and orders their accesses."
    LANE_MASK = Effect.CONVERGENT, "-> uint64", "The lanes that happen to be here together."
    BALLOT = Effect.CONVERGENT, "mask: uint64, bool -> uint64", "The mask's live lanes that voted true."
    SHUFFLE = (
        Effect.CONVERGENT,
        "mask: uint64, word, lane: uint32 -> word",
        "That lane's value, or junk if the lane takes no part. The lane is below the warp's size. "
        "A uint64 value needs the feature `shuffle.64`.",
        ShuffleUse | None,
    )
    SHUFFLE_RELATIVE = (
        Effect.CONVERGENT,
        "mask: uint64, uint32, distance: uint32, width: uint32 -> uint32",
        "The value of the lane at that distance in the direction {attribute}, or the caller's own if that "
        "lane is outside its segment of `width` lanes. The distance is below the width. "
        "Feature `shuffle.relative`.",
        ShuffleDirection,
    )
    READ_FIRST_LANE = (
        Effect.CONVERGENT,
        "uint32 -> uint32",
        "The lowest live lane's value. Feature `read_first_lane`.",
    )
    MATCH_ANY = (
        Effect.CONVERGENT,
        "mask: uint64, word -> uint64 | mask: uint64, uint32, compared: uint32 -> uint64",
        "The lanes that have the caller's value. Feature `match`. With the feature `match.serial`, "
        "the nonzero constant `compared` may say which bits to compare.",
    )
    MATCH_ALL = (
        Effect.CONVERGENT,
        "mask: uint64, word -> uint64",
        "The mask's live lanes if they all have one value, or else 0. Feature `match`.",
    )
    LANE_REDUCE = (
        Effect.CONVERGENT,
        "mask: uint64, number -> number",
        "The lanes' values, combined by {attribute}. Feature `reduce.<attribute>.<type>`.",
        Reduction,
    )

    CLOCK = Effect.MEMORY, "-> uint64", "The target's cycle counter."
    SLEEP = Effect.MEMORY, "nanoseconds: uint32 ->", "A hint that the thread has nothing to do."
    PRINT = Effect.MEMORY, "... ->", "Writes the pieces of {text}, with an operand between each two."
    CALL = Effect.MEMORY, "... -> ...", "Calls {callee}.", CallKind | None

    # Only the PTX front end emits this group, so only the CPU target and the checker lower it. The same holds
    # for an `AccessKind` or an `Agent`, for an mbarrier, and for an atomic load or store of any vector but
    # a pair of uint64.
    PARAMETERS = Effect.PURE, "-> ptr.generic", "The address of the launch's packed parameters."
    SHARED_WINDOW = (
        Effect.PURE,
        "rank: uint32 -> ptr.shared",
        "The start of the shared memory of that block of the cluster. See RANK_SHIFT for their distance.",
    )
    IS_LOCAL = (
        Effect.PURE,
        "ptr.generic -> bool",
        "Whether the pointer points into this thread's local memory.",
    )
    TIMER = Effect.MEMORY, "-> uint64", "The time in nanoseconds, which is the same on every multiprocessor."
    GRID_WAIT = (
        Effect.MEMORY,
        "->",
        "Waits until the prerequisite grids have completed and their writes are visible.",
    )
    LAUNCH_DEPENDENTS = (
        Effect.MEMORY,
        "->",
        "Lets dependent grids start, once every block has done this or has ended. It orders no accesses.",
    )
    ASYNC_BEGIN = (
        Effect.MEMORY,
        "-> | mbarrier: pointer ->",
        "Starts the next operation of an {agent} that does not complete in groups. Its accesses follow. "
        "An update of an mbarrier by the same agent signals their completion.",
    )
    ASYNC_COMMIT = Effect.MEMORY, "->", "Makes a group of the {agent}'s uncommitted accesses."
    ASYNC_WAIT = (
        Effect.MEMORY,
        "newest: uint32 ->",
        "Waits for all the {agent}'s groups, except for that many of the newest. "
        "If a warp or a warpgroup shares the groups, its threads must have met since the accesses.",
        Completion | None,
    )
    PROXY_FENCE = (
        Effect.MEMORY,
        "-> | tensor_map: pointer ->",
        "The fence {attribute}, for accesses to {space} within {scope}.",
        ProxyFence,
    )
    REGISTER_MARK = (
        Effect.MEMORY,
        "-> uint64",
        "A timestamp for a `wgmma` register that the rule {attribute} now restricts. Marks never decrease.",
        RegisterRule,
    )
    REGISTER_TEST = (
        Effect.MEMORY,
        "mark: uint64 ->",
        "The checker reports a race if the rule {attribute} still restricts the register with that mark.",
        RegisterRule,
    )
    BLOCK_STATE = (
        Effect.MEMORY,
        "of_peer: bool, change: uint64 -> uint64",
        "Adds to a word that starts as 0 in each block, or to that of the other block of its CTA pair, "
        "and gives the old value. The word is the hardware's own, so this orders nothing and never races.",
    )
    AWAIT = Effect.MEMORY, "->", "Lets others run, in a loop that waits for what {text} says."
    RELATIVE_LANES = (
        Effect.MEMORY,
        "-> bool",
        "Whether a warp may name its lanes of tensor memory as 0 to 31. Hardware allows it, but not the ISA.",
    )
    CANCEL_CLUSTER = (
        Effect.MEMORY,
        "-> uint64",
        "Tries to cancel a cluster of the grid that has not started. Gives its index plus 1, or else 0.",
    )
    PRINTF = Effect.MEMORY, "format: ptr.generic, arguments: ptr.generic ->", "C's `vprintf`."

    # Only the LLVM front end emits this group, for waves in lockstep, and only the CPU target and the checker
    # lower it. The same holds for a barrier on one space, and for `is_one_space`.
    ACTIVE_LANES = (
        Effect.CONVERGENT,
        "-> uint64 | -> | position: uint32 -> uint64",
        "The wave's active lanes, which wait here for each other. Lanes reconverge "
        "where branches join, and in each round of a loop. Only code for the CPU gives a position.",
    )
    SYNC_WAVE = (
        Effect.CONVERGENT,
        "->",
        "The active lanes meet. With the {order} acq_rel this orders their accesses to {space}. "
        "With a relaxed one it only lets fences synchronize, as BARE_BARRIER does.",
    )
    BARE_BARRIER = (
        Effect.CONVERGENT,
        "->",
        "The block's live waves meet, at this barrier or any other. That orders no access, but it lets "
        "each release fence before it synchronize with each acquire fence after it.",
        BarrierHalf | Alignment | None,
    )

    # These three exist only in code for the CPU.
    CALL_ADDRESS = Effect.MEMORY, "pointer, ... -> ...", "Calls the C function there."
    CALL_SYMBOL = Effect.MEMORY, "... -> any | ... ->", "Calls this process's C function {symbol}."
    SUSPEND = (
        Effect.CONVERGENT,
        "->",
        "Returns to the scheduler, which later resumes the thread here.",
        SuspendKind | None,
    )

    JUMP = Effect.TERMINATOR, "->", "Goes to the one block of {targets}.", CutKind | None
    BRANCH = (
        Effect.TERMINATOR,
        "bool ->",
        "Goes to the first of {targets} if the operand is true, else to the second.",
        LoopKind | None,
    )
    SWITCH = (
        Effect.TERMINATOR,
        "integer+ ->",
        "Compares the first operand with the others, which are constants, and goes to the block of {targets} "
        "at the equal constant's position. If none is equal, it goes to the last block.",
    )
    RETURN = Effect.TERMINATOR, "... ->", "Leaves the function. Leaving the kernel ends the thread."
    EXIT = Effect.TERMINATOR, "->", "Ends the thread, from any depth of calls.", SuspendKind | None
    FAIL = (
        Effect.TERMINATOR,
        "... ->",
        "Stops the launch, with a message that is built from {text} as PRINT builds it.",
        FailureKind,
    )

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """An operation is pickled by its name, since its value may hold a union of types."""
        return getattr, (Op, self.name)

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        """The fields of `Instruction` that the meaning names."""
        return frozenset(re.findall(r"\{(\w+)\}", self.meaning))


ATOMIC_READS = (Op.ATOMIC_LOAD, Op.ATOMIC_UPDATE, Op.ATOMIC_CAS)
ATOMIC_WRITES = (Op.ATOMIC_STORE, Op.ATOMIC_UPDATE, Op.ATOMIC_CAS)
VALID_ORDERS = {
    Op.ATOMIC_LOAD: (Order.RELAXED, Order.ACQUIRE, Order.SEQ_CST),
    Op.ATOMIC_STORE: (Order.RELAXED, Order.RELEASE, Order.SEQ_CST),
    Op.ATOMIC_UPDATE: tuple(Order),
    Op.ATOMIC_CAS: tuple(Order),
    Op.FENCE: tuple(Order),
}
"""The orders that make sense for each operation that has one, weakest first."""
