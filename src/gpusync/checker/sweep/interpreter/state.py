"""The C structs and the codes that the sweep's interpreter shares with Python."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from gpusync.checker.engine.state.tables import Site
from gpusync.ir.layout import I64, U8, U32, U64, Bool, Inline, Ptr, Struct
from gpusync.targets.cpu import abi

WORD_THREADS = 32
"""The threads in one word of a `Threads`. Every row has room for a multiple of this many values."""
MOST_WORDS = MOST_WARPS = 32
MOST_LANES = 64
SPACES = 2
GLOBAL, SHARED = range(SPACES)
LOCAL = SPACES
"""The thread's local variables and the launch's parameters, which no two threads can race on."""
PENDING_UPDATES = 1 << 16
EXIT = (1 << 32) - 1
"""As the target of a jump, this ends the threads. `RETURN` takes them out of their function."""
RETURN = EXIT - 1


class Kind(IntEnum):
    """What a `Step` does."""

    COMPUTE = 0
    ASSIGN = 1
    """Copies a row for the active threads alone."""
    LOAD = 2
    STORE = 3
    UPDATE = 4
    DIVERT = 5
    """The threads for which the operand is true go to `target`, and the others go on to the next step."""
    JUMP = 6
    CALL = 7
    BARRIER = 8
    COLLECTIVE = 9
    SYNC_WAVE = 10
    FORGET = 11
    """The local variable whose address is the operand becomes unset, for the active threads."""
    GIVE_UP = 12


class Outcome(IntEnum):
    """Why a worker has returned to Python. Those from UNMODELLED on say why the sweep has given up."""

    RUNNING = 0
    PAUSED = 1
    FINISHED = 2
    UNOPENED = 3
    """The worker's next access needs the allocation `unopened` to have its copy and its cells."""
    UNMODELLED = 4
    CONFLICT = 5
    BAD_ADDRESS = 6
    """An access is out of bounds or misaligned, or goes to a space that `lowering.spaces_of` denies it."""
    UNSET = 7
    DIVERGED = 8
    """A barrier or a collective lacks some of its threads, or a shuffle reads an absent lane."""
    TOO_LONG = 9
    HALF_WAVE = 10
    """A reduction on 64 lanes may have been written for 32."""


class Threads(Struct):
    """A set of a block's threads. Its words are zero outside `begin` to `end`, and `end` is 0 if all are."""

    words: Annotated[Ptr[U32], Inline(MOST_WORDS)]
    begin: I64
    end: I64
    count: I64


class Step(Struct):
    """One instruction for all the active threads."""

    kind: U8
    size: U8
    """The bytes of each value. `elements` is the length of an access's vector."""
    elements: U8
    spaces: U8
    """A bit for each space that an access may reach, or that a barrier or a warp sync orders."""
    wait: U8
    """Which collective it is, as a `Wait`."""
    is_uniform: Bool
    """Whether the first operand is one value for the whole block, and not a row."""
    is_quiet: Bool
    """Whether nothing can write to shared memory between the barriers on each side of this load."""
    is_noncoherent: Bool
    is_strong: Bool
    """Whether a load is atomic or volatile."""
    needs_everyone: Bool
    """Whether a barrier is OpenCL's, before which no thread may have exited."""
    has_result: Bool
    is_branch: Bool
    """Whether a jump is one arm of a branch."""
    variant: U8
    """Updates of one variant commute with each other."""
    target: U32
    last_place: U32
    """Where the `Worker` keeps a hash of the block and the address of this step's last access."""
    offsets: Ptr[U32]
    """Where the operands and then the results are, from the start of the `Worker`."""
    operation: U64
    """The address of a COMPUTE's code. operations.py has its signature."""
    site: Site
    """What an UPDATE does to a value, as the engine describes it."""


class BasicBlock(Struct):
    first: Step
    length: U32
    is_latch: Bool
    is_reached: Bool


class Region(Struct):
    """An array. `data` and `cells` count from the `Worker`, unless the array is in global memory."""

    start: U64
    size: U64
    data: U64
    """Added to an address, with `stride` for each thread before this one, it gives where the byte is kept."""
    stride: U64
    to_defined: U64
    """The distance from a byte to its bits of definedness, or 0 if all bytes count as set."""
    cells: U64
    """Where the cell for address 0 would be, or 0 if the accesses are not recorded."""
    copy: Annotated[Ptr[U64], Inline()]
    """Once an allocation is opened, the address of the region that takes this one's place."""
    variants: Annotated[Ptr[U64], Inline()]
    """A bit for each variant of update that has been made here."""
    space: U8
    granule_bits: U8
    """One cell stands for `2**granule_bits` bytes, and no write is of less."""
    is_read_only: Bool
    records_reads: Bool
    """Whether a read opens the allocation, as a write does."""
    was_read_unrecorded: Bool
    was_written: Bool


class PendingUpdate(Struct):
    target: U64
    operand: U64
    site: Site


class Frame(Struct):
    """A call that is under way."""

    threads: Annotated[Threads, Inline()]
    step: Step
    outer_waiting: I64


class Grid(Struct):
    """What the workers share."""

    basic_blocks: BasicBlock
    regions: Region
    """In order of address."""
    region_count: I64
    blocks: I64
    batch: I64
    """How many blocks a worker claims at a time."""
    lane_bits: I64
    most_work: I64
    """The limit for one block. `most_work_in_place` is the limit since its `moved_at`."""
    most_work_in_place: I64
    unset_from: U64
    """With `unset_bytes`, the part of a worker's memory that says which shared and local bytes are set."""
    unset_bytes: U64
    is_lockstep: Bool
    has_updates: Bool
    has_half_shuffle: Bool
    """Whether lane 0 of 64 has read lane 16. `joins_halves` is whether it has read one from 32 on."""
    joins_halves: Bool
    doubt: Annotated[Ptr[U32], Inline()]
    """An `Outcome` that makes every worker stop, or 0."""
    claimed: Annotated[Ptr[I64], Inline()]
    settled: Annotated[Ptr[I64], Inline()]
    """All the blocks before this one have made their updates of global memory."""


class Worker(Struct):
    """What one core needs to run blocks. Their values and their shared and local memory follow this."""

    grid: Grid
    block_id: Annotated[Ptr[U32], Inline(3)]
    num_blocks: Annotated[Ptr[U32], Inline(3)]
    num_threads: Annotated[Ptr[U32], Inline(3)]
    dynamic_shared_bytes: U32
    present: Annotated[Threads, Inline()]
    waiting: Threads
    """For each basic block, the threads that are to run it next."""
    order: Ptr[U32]
    """A stack of the basic blocks at which threads wait, with the earliest on top."""
    frames: Frame
    pending: PendingUpdate

    batch_start: I64
    batch_end: I64
    block: I64
    step: Step
    """The next step of the block, or null between two blocks."""
    live: Annotated[Threads, Inline()]
    active: Annotated[Threads, Inline()]
    part: Annotated[Threads, Inline()]
    """Some of the active threads, for the present step's own use."""
    rest: Annotated[Threads, Inline()]
    """The threads that have yet to make an access whose addresses lie in several arrays."""
    waiting_count: I64
    outer_waiting: I64
    """How much of `order` belongs to the callers of the present function."""
    depth: I64
    pending_count: I64
    unopened: Region
    tick: U64
    """The block's clock, which each barrier and warp sync advances. It is shifted to its place in a cell."""
    floors: Annotated[Ptr[U64], Inline(SPACES)]
    """The tick of the last barrier on each space. `warp_floors` has that of each warp's last sync."""
    warp_floors: Annotated[Ptr[U64], Inline(SPACES * MOST_WARPS)]
    came_together: Bool
    """Whether all the live threads entered the present basic block."""
    may_exit_late: Bool
    """Whether lanes in lockstep have ended on a path of their own, which a GPU may run after the others'."""
    strong_loads: I64
    work: I64
    """The values that steps have computed, in all the worker's blocks. `work_before` omits this block."""
    work_before: I64
    moved_at: I64
    """The `work` when the block began, or when a step last went to a new place in global memory."""
    events: I64
    """With `rounds` of loops, what the engine would count as steps."""
    rounds: I64
    lanes: Annotated[abi.Thread, Inline(MOST_LANES)]
