"""Put the passes together: the CPU target, and the thread-at-a-time form that the checker runs."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from gpusync.ir import numbers
from gpusync.ir.attributes import AtomicOp, Comparison, FailureKind, Reduction, Storage, SuspendKind
from gpusync.ir.guards import Guards
from gpusync.ir.mbarriers import settled
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Instruction, Program, Traits, Value
from gpusync.ir.types import Pointer, Space, bfloat16, float16, uint64
from gpusync.targets.cpu import entries, jit
from gpusync.targets.cpu.abi import Thread
from gpusync.targets.cpu.arithmetic import with_arithmetic_apart
from gpusync.targets.cpu.coroutines import Resumable, make_resumable
from gpusync.targets.cpu.emitter import HostEmitter
from gpusync.targets.cpu.features import FEATURES
from gpusync.targets.cpu.fused_lanes.phases import fuse_lanes
from gpusync.targets.cpu.lockstep import in_lockstep
from gpusync.targets.cpu.loops import Loops, lower_pause
from gpusync.targets.cpu.operations import Lowering, vector_bytes
from gpusync.targets.cpu.records import BLOCK, Record, this_thread
from gpusync.targets.cpu.row_checks import with_row_checks
from gpusync.targets.cpu.row_guards import with_row_guards
from gpusync.targets.cpu.variables import MODULE_MEMORY
from gpusync.targets.target import Code, Limits, Target

LARGE_LINES = 30_000
"""Past this much LLVM text, full optimisation takes longer than most launches would gain from it."""
LINES_OF_A_CALL = 25
PLAIN_UPDATES = {AtomicOp[reduction.name]: Op[reduction.name] for reduction in Reduction}


@dataclass(eq=False)
class HostKernel(Code):
    text: str
    addresses: tuple[int, ...]
    """The addresses that the text leaves to the loader."""
    effort: jit.Effort
    """How hard LLVM optimises. It may be changed until the code is first asked for."""
    program: Program
    """The program is kept so that its global variables stay alive."""
    sites: list[Instruction]
    suspends: bool
    frame_bytes: int
    local_bytes: int
    shared_end: int
    """Where the last of a block's static variables ends in its window, counting tensor memory."""
    polls: bool = False
    """Whether a thread may wait in a loop for another."""
    fused: bool = False
    """Whether the kernel's lanes are fused, so that each scheduled thread stands for a warp."""

    @property
    def assembly(self) -> str:
        return jit.assembly(self.text, self.effort)

    @functools.cached_property
    def binary(self) -> bytes:
        return jit.cached_object_code(self.text, self.effort)

    @functools.cached_property
    def address(self) -> int:
        """The address of the kernel's entry, which is valid while this object lives."""
        library = jit.Library(self.binary, [self.symbol], self.addresses)
        # Two threads may get here at once, and each may go on to use its own copy.
        self.__dict__.setdefault("_libraries", []).append(library)
        return library[self.symbol]


def compile_resume(lowering: Lowering, lowered: Program) -> HostKernel:
    """Compile the program that `lowering` has made, with the entry `void resume(Thread *)`."""
    kernel = make_resumable(lowered, lowering.max_depth, lowering.gathers_locals)
    return _emit(entries.thread_entry(kernel), lowering, kernel)


def _lines_once_inlined(program: Program, text: str) -> int:
    calls = sum(instruction.op is Op.CALL for instruction in program.instructions())
    return text.count("\n") + LINES_OF_A_CALL * calls


def _emit(entry: Program, lowering: Lowering, kernel: Resumable) -> HostKernel:
    entry = with_arithmetic_apart(entry)
    emitter = HostEmitter(entry)
    text = emitter.text()
    return HostKernel(
        symbol=emitter.exports[entry.kernel],
        shared_bytes=lowering.shared_bytes,
        text=text,
        addresses=tuple(emitter.addresses),
        effort=jit.Effort.LIGHT if _lines_once_inlined(entry, text) > LARGE_LINES else jit.Effort.FULL,
        program=lowering.program,
        sites=lowering.sites,
        suspends=kernel.suspends,
        frame_bytes=kernel.frame_bytes,
        local_bytes=kernel.local_bytes,
        shared_end=max([1, *(start + (each.size or 0) for each, start in lowering.shared_offsets.items())]),
    )


class CpuTarget(Target):
    """The CPU as a target. Its limits are an H100's, so that any launch that runs there runs here."""

    limits = Limits(
        threads=1024,
        block=(1024, 1024, 64),
        grid=(2**31 - 1, 65535, 65535),
        static_shared_bytes=227 * 1024,
        shared_bytes=227 * 1024,
        parameter_bytes=32764,
        cluster=16,
    )

    def __init__(self, name: str, lanes: int) -> None:
        self.name = name
        self.traits = Traits(lanes, FEATURES, checks=True)

    def compile(self, program: Program) -> HostKernel:
        program = in_lockstep(program)
        loops = Loops(program)
        fused = None if loops.polls else fuse_lanes(program, self.traits.lanes)
        if fused:
            loops = Loops(fused)
        lowering = _RunLowering(loops.with_pauses(), MODULE_MEMORY.address_of)
        kernel = make_resumable(lowering.run(), lowering.max_depth, lowering.gathers_locals or bool(fused))
        entry = (
            entries.warp_entry(kernel) if kernel.suspends else entries.block_entry(kernel, self.traits.lanes)
        )
        code = _emit(entry, lowering, kernel)
        code.polls, code.fused = loops.polls, fused is not None
        return code

    def vectorise(self, program: Program, guards: Guards | None = None) -> HostKernel | None:
        """A form that takes longer to compile and runs several threads at once, if the kernel has one."""
        versioned = with_row_guards(program, guards) if guards else with_row_checks(program)
        return replace(self.compile(versioned), effort=jit.Effort.VECTOR) if versioned else None


class _RunLowering(Lowering):
    """The lowering for an unchecked run. No checker looks at its accesses, so it tests alignment itself."""

    def lower_load(self, instruction: Instruction) -> None:
        if instruction.symbol:
            # This stands for an unset variable. Give it 0, or LLVM would drop the code that depends on it.
            self.builder.move(instruction.results[0], Constant(uint64, 0))
            return
        if size := vector_bytes(instruction):
            builder = self.builder
            excess = builder.binary(Op.AND, builder.convert(instruction.operands[0], uint64), size - 1)
            message = f"a vector access of {size} bytes must be at a multiple of {size} bytes"
            self.fail_if(builder.compare(Comparison.NE, excess, 0), FailureKind.BOUNDS, message)
        self.builder.append(instruction)

    lower_store = lower_atomic_load = lower_atomic_store = lower_load

    def lower_atomic_update(self, instruction: Instruction) -> Value | None:
        """Update shared memory with a plain load and store.

        A cluster stays on one core, which switches threads only where they suspend, so the update is still
        atomic.
        """
        builder, (pointer, value, *_) = self.builder, instruction.operands
        if instruction.attribute is AtomicOp.MBARRIER:
            with numbers.Code.continuing(builder, {}) as code:
                word = numbers.Num(code, code.load(uint64, pointer))
                code.store(pointer, settled(word + numbers.Num(code, value)).value)
            return word.value
        op = PLAIN_UPDATES.get(instruction.attribute_as(AtomicOp))
        if pointer.type != Pointer(Space.SHARED) or op is None or value.type in (float16, bfloat16):
            builder.append(instruction)
            return None
        old = builder.load(value.type, pointer)
        builder.store(pointer, builder.binary(op, old, value))
        return old

    def lower_suspend(self, instruction: Instruction) -> None:
        if instruction.attribute in (SuspendKind.OUT_OF_FUEL, SuspendKind.POLLING):
            lower_pause(self.builder, instruction)
        else:
            super().lower_suspend(instruction)

    def reporting_thread(self) -> Value:
        """A copy of the `Thread`. LLVM keeps the original in registers only if its address never escapes."""
        pointer = self.builder.value(
            Op.ADDRESS_OF, Pointer(Space.LOCAL), variable=entries.thread_variable(), attribute=Storage.STACK
        )
        thread, copy = this_thread(self.builder), Record(self.builder, Thread, pointer)
        copy.set("block", BLOCK)
        copy.set("site", thread.get("site"))
        for axis in range(3):
            copy.set("id", thread.get("id", axis), axis)
        return pointer


CPU_TARGETS = {32: CpuTarget("cpu", 32), 64: CpuTarget("cpu64", 64)}
"""The CPU's targets, by their number of lanes."""
