"""The records through which a kernel compiled for the host talks to whoever schedules its threads.

A thread runs until it needs others. It then writes a request into its `Thread` and returns; the scheduler
writes the `result` and resumes it. A scheduler keeps its own state in subclasses of these records.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from gpusync.ir.layout import I64, U32, U64, Inline, Ptr, Struct

FRAME_ALIGNMENT = 8
MEMORY_ALIGNMENT = 128
"""The largest alignment that a local variable may ask for."""
SHARED_ALIGNMENT = 1024
"""The alignment of a block's shared memory. `shared_extent` is a multiple of it, and never 0."""
TENSOR_MEMORY_AT = 1 << 18
"""Where a block's tensor memory lies in its window: past all shared memory that a launch may have."""
JUNK = 0xDEADBEEF_DEADBEEF
"""What a shuffle from an absent lane gives in an unchecked run. Zero would let a wrong sum look right."""
FULL_TANK = 8192
"""How many loop back edges a thread may take before it must call `Launch.check_in`."""


class Wait(IntEnum):
    """Why a thread stopped. Those from SYNC_LANE on are lane operations with a `mask`."""

    DONE = 0
    FAILED = 1
    YIELD = 2
    """The thread could go on at once. A SUSPEND that was already in the program stops with this."""
    SPIN = 3
    """The thread could go on at once, but its loop keeps reading the same values."""
    BARRIER = 4
    NAMED_SYNC = 5
    """`operand` is the name, `mask` the thread count (0 for the block) and `value` the vote."""
    NAMED_ARRIVE = 6
    BARRIER_WAIT = 7
    """The thread's warp has arrived at barrier 0 before, and now waits for the others."""
    CLUSTER_ARRIVE = 8
    CLUSTER_WAIT = 9
    LANE_MASK = 10
    ACTIVE_LANES = 11
    """`operand` is the position from `ir/lockstep.py`. Only the lanes at a wave's lowest position resume."""
    SYNC_LANE = 12
    BALLOT = 13
    SHUFFLE = 14
    """`operand` is the source lane."""
    READ_FIRST_LANE = 15
    MATCH_ANY = 16
    MATCH_ALL = 17
    REDUCE_ADD = 18
    """This and the other reductions have a `value` that `lane_values.reduced` has prepared."""
    REDUCE_MIN = 19
    REDUCE_MAX = 20
    REDUCE_AND = 21
    REDUCE_OR = 22
    REDUCE_XOR = 23


class Launch(Struct):
    parameters: U64
    """The address of the kernel's parameters, laid out by `ir.program.pack`."""
    report: U64
    """The address of `void report(Thread *, uint64 *values)`, for the PRINT, PRINTF or FAIL at `site`."""
    check_in: U64
    """The address of `uint32 check_in(Block *)`, called from long loops. Nonzero ends the thread."""
    num_blocks: Annotated[Ptr[U32], Inline(3)]
    num_threads: Annotated[Ptr[U32], Inline(3)]
    cluster_size: Annotated[Ptr[U32], Inline(3)]
    dynamic_shared_bytes: U32
    shared_extent: U64
    """The bytes at the start of each block's window that IS_SHARED takes for shared memory."""
    local_bytes: I64
    """The size of each thread's `locals`. IS_LOCAL tests against it."""


class Block(Struct):
    launch: Launch
    shared: U64
    cluster_shared: U64
    """The shared memory of the block of rank 0 in this cluster."""
    id: Annotated[Ptr[U32], Inline(3)]
    state: U64
    """The word of BLOCK_STATE."""
    peer: Block
    """The other block of its CTA pair, or else the block itself."""


class Thread(Struct):
    wait: U32
    site: U32
    """The instruction at which the thread stopped or reports, as an index into the kernel's `sites`."""
    mask: U64
    value: U64
    result: U64
    operand: U32
    lane: U32
    id: Annotated[Ptr[U32], Inline(3)]
    polls: U32
    seen: U64
    """A hash of the values that the thread's atomics have read in this iteration of a loop."""
    seen_before: U64
    block: Block
    frame: U64
    """The address of the thread's saved registers. The first uint32 there is zero until the thread starts."""
    locals: U64
    """The address of the thread's local variables, aligned to MEMORY_ALIGNMENT."""
