"""AMD's own operations as LLVM text.

The lanes of a wave run in lockstep, and those that have exited are masked off. So when one lane of a mask is
at an instruction, all its live lanes are. An operation with a mask is therefore made by the whole wave, and
each lane then narrows the result to its own mask.
"""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from gpusync.ir.attributes import Approximation, Axis, MathFunction, Reduction
from gpusync.ir.flow import loops
from gpusync.ir.ops import ATOMIC_WRITES, Effect, Op
from gpusync.ir.program import Constant, Function, Instruction, Program, Register
from gpusync.ir.types import Order, Pointer, Scope, Space, float32
from gpusync.targets.amdgpu.chips import Chip
from gpusync.targets.amdgpu.waves import SLEEP_STEP, identity
from gpusync.targets.gpu import GpuEmitter
from gpusync.targets.llvm_text import ORDERING, scalar, suffix

SYNC_SCOPE = {
    Scope.THREAD: 'syncscope("singlethread")',
    Scope.WARP: 'syncscope("wavefront")',
    Scope.BLOCK: 'syncscope("workgroup")',
    Scope.CLUSTER: 'syncscope("agent")',  # None of these chips has clusters.
    Scope.DEVICE: 'syncscope("agent")',
    Scope.SYSTEM: "",
}
FENCE_SPACE = {Space.GENERIC: "", Space.SHARED: ", !mmra !1", Space.GLOBAL: ", !mmra !2"}
METADATA = """!llvm.module.flags = !{!0}
!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}
!1 = !{!"amdgpu-synchronize-as", !"local"}
!2 = !{!"amdgpu-synchronize-as", !"global"}
!3 = !{}
!4 = !{i16 1, i16 1025}"""


VMCNT_0 = 0x0F70
"""The operand of gfx9's `s_waitcnt` that waits for global memory alone."""
SPLIT_COUNTERS = ("loadcnt", "storecnt", "dscnt", "kmcnt", "samplecnt", "bvhcnt", "expcnt")

# Offsets in the implicit arguments of code object version 5.
BLOCK_COUNT = {Axis.X: 0, Axis.Y: 4, Axis.Z: 8}
BLOCK_SIZE = {Axis.X: 12, Axis.Y: 14, Axis.Z: 16}

ROW = 16
ROW_BUTTERFLY = (0xB1, 0x4E, 0x141, 0x140)
"""DPP controls that pair each lane of a row with the other half of its 2, 4, 8 and 16 lanes."""

APPROXIMATION = {Approximation.RECIPROCAL: "rcp", Approximation.RSQRT: "rsq", Approximation.EXP2: "exp2"}
BUILT_IN_FLOAT32_MATH = (
    MathFunction.EXP,
    MathFunction.EXP2,
    MathFunction.LOG,
    MathFunction.LOG2,
    MathFunction.LOG10,
)
"""LLVM expands these as accurately as ROCm's library, which itself leaves them to LLVM."""


class AmdgpuEmitter(GpuEmitter):
    ADDRESS_SPACES: ClassVar[dict[Space, int]] = {
        Space.GENERIC: 0,
        Space.GLOBAL: 1,
        Space.SHARED: 3,
        Space.LOCAL: 5,
    }
    STACK_SPACE = 5

    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__(program)
        self.chip = chip
        self.target_name = chip.name
        self.header[METADATA] = None
        self._starts_convergent_loop = {
            header.instructions[0]
            for function in program.functions
            for header, body in loops(function).items()
            if any(_may_converge(instruction) for block in body for instruction in block.instructions)
        }

    def linkage(self, function: Function) -> str:
        return "protected amdgpu_kernel" if function is self.program.kernel else "internal"

    def attributes(self, function: Function) -> str:
        return super().attributes(function) + ' "uniform-work-group-size"="true"'

    def sync_scope(self, scope: Scope) -> str:
        return SYNC_SCOPE[scope]

    def library_math(self, instruction: Instruction) -> str:
        type_ = scalar(instruction.results[0])
        if type_ is float32 and instruction.attribute in BUILT_IN_FLOAT32_MATH:
            return f"llvm.{instruction.attribute}.f32"
        name = f"__ocml_{instruction.attribute}_{suffix(type_)}"
        self.library_calls.setdefault(name, instruction)
        return name

    def lower(self, instruction: Instruction) -> None:
        if instruction in self._starts_convergent_loop:
            # LLVM may merge a loop with the one inside it, after which lanes that leave the inner loop early
            # run on without the others. It does not merge a loop that starts with a convergent call.
            self.invoke(
                "void", 'asm sideeffect "", ""', attributes="convergent memory(inaccessiblemem: readwrite)"
            )
        if instruction.op in ATOMIC_WRITES and instruction.operands[0].type != Pointer(Space.SHARED):
            instruction = self._release_first(instruction)
        super().lower(instruction)
        if instruction.order.acquires or instruction.op is Op.MEMORY_FENCE:
            # LLVM ignores fences and atomics when it decides that a load may use the scalar cache, which no
            # acquire invalidates.
            self._clobber_memory()

    def _writes_back(self, order: Order, scope: Scope) -> bool:
        narrowest = self.chip.writes_back_from
        return order.releases and narrowest is not None and scope >= narrowest

    def _release_first(self, write: Instruction) -> Instruction:
        """Turn a release that writes L2 back into a separate fence, to get the wait that `_fence` adds."""
        if not self._writes_back(write.order, write.scope):
            return write
        self._fence(Order.RELEASE, write.scope)
        acquires = write.order.acquires and write.op is not Op.ATOMIC_STORE
        return replace(write, order=Order.ACQUIRE if acquires else Order.RELAXED)

    def _clobber_memory(self) -> None:
        """Make LLVM assume that any memory may have changed, without emitting an instruction."""
        self.invoke("void", 'asm sideeffect "", "~{memory}"')

    def _fence(self, order: Order, scope: Scope, space: Space = Space.GENERIC) -> None:
        fence = f"fence {SYNC_SCOPE[scope]} {{}}{FENCE_SPACE[space]}"
        if space is Space.SHARED or not self._writes_back(order, scope):
            self.line(fence.format(ORDERING[order]))
            return
        # AMDGPUUsage has a wait after the write-back, which LLVM 22 drops unless an access is also pending.
        self.line(fence.format("release"))
        self.call("void", "llvm.amdgcn.s.waitcnt", f"i32 {VMCNT_0}")
        if order.acquires:
            self.line(fence.format("acquire"))

    def lower_fence(self, instruction: Instruction) -> None:
        # LLVM drops one of two neighbouring fences without comparing their spaces.
        restricted = instruction.space is not Space.GENERIC
        if restricted:
            self._clobber_memory()
        self._fence(instruction.order, instruction.scope, instruction.space)
        if restricted:
            self._clobber_memory()

    def lower_memory_fence(self, instruction: Instruction) -> None:
        # On gfx10 and gfx11 stores have a counter of their own, which the fence waits for.
        if self.chip.has_split_counters:
            for counter in SPLIT_COUNTERS:
                self.call("void", f"llvm.amdgcn.s.wait.{counter}", "i16 0")
        else:
            self.call("void", "llvm.amdgcn.s.waitcnt", "i32 0")
        self._fence(Order.ACQ_REL, Scope.SYSTEM)

    def _meet(self, intrinsic: str, scope: Scope) -> None:
        """A barrier between two fences, since the barrier instructions order no memory by themselves."""
        self._fence(Order.RELEASE, scope)
        self.call("void", intrinsic)
        self._fence(Order.ACQUIRE, scope)

    def lower_barrier(self, instruction: Instruction) -> None:
        self._meet("llvm.amdgcn.s.barrier", Scope.BLOCK)

    def lower_sync_lane(self, instruction: Instruction) -> None:
        self._meet("llvm.amdgcn.wave.barrier", Scope.WARP)

    def lower_approximate(self, instruction: Instruction) -> str:
        name = APPROXIMATION[instruction.attribute_as(Approximation)]
        return self.call("float", f"llvm.amdgcn.{name}.f32", self.typed(instruction.operands[0]))

    def lower_clock(self, instruction: Instruction) -> str:
        self._pin()
        time = self.call("i64", self.chip.clock.intrinsic)
        self._pin()
        return time

    def _pin(self) -> None:
        """Neither the optimiser nor the scheduler moves anything past this point."""
        self._clobber_memory()
        self.call("void", "llvm.amdgcn.sched.barrier", "i32 0")

    def lower_sleep(self, instruction: Instruction) -> None:
        (nanoseconds,) = instruction.operands
        assert isinstance(nanoseconds, Constant)
        self.call("void", "llvm.amdgcn.s.sleep", f"i32 {-(-int(nanoseconds.value) // SLEEP_STEP)}")

    def lower_exit(self, instruction: Instruction) -> None:
        self.line("ret void")

    def lower_thread_id(self, instruction: Instruction) -> str:
        return self.call("i32", f"llvm.amdgcn.workitem.id.{instruction.attribute}")

    def lower_block_id(self, instruction: Instruction) -> str:
        return self.call("i32", f"llvm.amdgcn.workgroup.id.{instruction.attribute}")

    def _implicit_argument(self, type_: str, offset: int, metadata: str = "") -> str:
        start = self.call("ptr addrspace(4)", "llvm.amdgcn.implicitarg.ptr")
        address = self.compute(f"getelementptr inbounds i8, ptr addrspace(4) {start}, i64 {offset}")
        return self.compute(f"load {type_}, ptr addrspace(4) {address}, !invariant.load !3{metadata}")

    def lower_num_threads(self, instruction: Instruction) -> str:
        size = self._implicit_argument("i16", BLOCK_SIZE[instruction.attribute_as(Axis)], ", !range !4")
        return self.compute(f"zext i16 {size} to i32")

    def lower_num_blocks(self, instruction: Instruction) -> str:
        return self._implicit_argument("i32", BLOCK_COUNT[instruction.attribute_as(Axis)])

    def lower_lane_id(self, instruction: Instruction) -> str:
        lane = self.call("i32", "llvm.amdgcn.mbcnt.lo", "i32 -1", "i32 0")
        if self.chip.lanes == 64:
            lane = self.call("i32", "llvm.amdgcn.mbcnt.hi", "i32 -1", f"i32 {lane}")
        return lane

    def lower_is_shared(self, instruction: Instruction) -> str:
        return self.call("i1", "llvm.amdgcn.is.shared", self.typed(instruction.operands[0]))

    def _ballot(self, vote: str) -> str:
        return self.call("i64", "llvm.amdgcn.ballot.i64", vote)

    def lower_lane_mask(self, instruction: Instruction) -> str:
        return self._ballot("i1 true")

    def lower_ballot(self, instruction: Instruction) -> str:
        mask, vote = instruction.operands
        return self.compute(f"and {self.typed(mask)}, {self._ballot(self.typed(vote))}")

    def lower_shuffle(self, instruction: Instruction) -> str:
        _, value, lane = instruction.operands
        if isinstance(lane, Constant):
            return self._read_lane(f"i32 {self.get(value)}", int(lane.value))
        byte = self.compute(f"shl {self.typed(lane)}, 2")
        return self.call("i32", "llvm.amdgcn.ds.bpermute", f"i32 {byte}", self.typed(value))

    def _read_lane(self, value: str, lane: int) -> str:
        type_ = value.partition(" ")[0]
        return self.call(type_, f"llvm.amdgcn.readlane.{type_}", value, f"i32 {lane}")

    def lower_read_first_lane(self, instruction: Instruction) -> str:
        return self.call("i32", "llvm.amdgcn.readfirstlane.i32", self.typed(instruction.operands[0]))

    def lower_lane_reduce(self, instruction: Instruction) -> str:
        """Reduce over the whole wave. Inactive lanes are switched on, with the identity as their value."""
        value = instruction.operands[1]
        bits = f"i{scalar(value).bits}"
        own, neutral = (
            self.compute(f"bitcast {self.typed(each)} to {bits}")
            for each in (value, identity(instruction.attribute_as(Reduction), scalar(value)))
        )
        total = self.call(bits, f"llvm.amdgcn.set.inactive.{bits}", f"{bits} {own}", f"{bits} {neutral}")
        for control in ROW_BUTTERFLY:
            operands = (
                f"{bits} {neutral}",
                f"{bits} {total}",
                f"i32 {control}",
                "i32 15",
                "i32 15",
                "i1 false",
            )
            total = self._combine(
                instruction, total, self.call(bits, f"llvm.amdgcn.update.dpp.{bits}", *operands)
            )
        rows = [self._read_lane(f"{bits} {total}", lane) for lane in range(0, self.chip.lanes, ROW)]
        while len(rows) > 1:
            rows = [self._combine(instruction, *pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
        total = self.call(bits, f"llvm.amdgcn.strict.wwm.{bits}", f"{bits} {rows[0]}")
        return self.compute(f"bitcast {bits} {total} to {self.type(value.type)}")

    def _combine(self, reduction: Instruction, left: str, right: str) -> str:
        """One step of a reduction. The operands and the result are the bits of the values."""
        type_ = scalar(reduction.operands[1])
        bits, result, operands = f"i{type_.bits}", Register(type_), (Register(type_), Register(type_))
        for operand, text in zip(operands, (left, right), strict=True):
            self.set(operand, self.compute(f"bitcast {bits} {text} to {self.type(type_)}"))
        self.lower(Instruction(Op[reduction.attribute_as(Reduction).name], (result,), operands))
        return self.compute(f"bitcast {self.typed(result)} to {bits}")


def _may_converge(instruction: Instruction) -> bool:
    return instruction.op.effect is Effect.CONVERGENT or instruction.op is Op.CALL
