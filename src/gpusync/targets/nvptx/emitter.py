"""NVIDIA's own operations as LLVM text.

Whatever orders memory is inline PTX, which LLVM neither looks into nor moves an access across. LLVM's own
`atomicrmw` loses the order and scope, and its `bar.warp.sync` is declared not to touch memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import ClassVar

from gpusync.ir.attributes import Approximation, AtomicOp, Reduction, ShuffleDirection
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.types import Pointer, Scalar, Space, bfloat16, float8_e4m3fn, float8_e5m2, float16, float32
from gpusync.targets.gpu import GpuEmitter
from gpusync.targets.llvm_text import scalar
from gpusync.targets.nvptx import atomics, ordering
from gpusync.targets.nvptx.chips import LANES, ONE_WAY_FENCES_PTX, Chip
from gpusync.targets.nvptx.unrolling import FULL_UNROLL, latches_to_unroll

STATE_SPACE = {Space.GENERIC: "", Space.GLOBAL: ".global", Space.SHARED: ".shared"}
CONSTRAINT = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
FLOAT8_PAIRS = {
    float8_e4m3fn: ("e4m3x2", "fcmp ogt float {}, 464.0"),
    float8_e5m2: ("e5m2x2", "fcmp oge float {}, 61440.0"),
}
"""Each type's name in PTX, and the test of whether a magnitude rounds to more than its largest number."""
MINUS_ONE = "mov.u32 $0, %nctaid.z; neg.s32 $0, $0; shr.s32 $0, $0, 31;"
SHUFFLE_MODE = {ShuffleDirection.UP: "up", ShuffleDirection.DOWN: "down", ShuffleDirection.XOR: "bfly"}


class NvptxEmitter(GpuEmitter):
    ADDRESS_SPACES: ClassVar[dict[Space, int]] = {
        Space.GENERIC: 0,
        Space.GLOBAL: 1,
        Space.SHARED: 3,
        Space.LOCAL: 0,  # LLVM finds for itself which generic pointers are to the stack.
    }

    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__(program)
        self.chip = chip
        self.target_name = chip.name
        self.ptx = chip.ptx
        """The lowest PTX version that has the instructions written so far."""
        self.unrolled = latches_to_unroll(program)

    def linkage(self, function: Function) -> str:
        return "ptx_kernel" if function is self.program.kernel else "internal"

    def library_math(self, instruction: Instruction) -> str:
        name = "__nv_" + super().library_math(instruction)
        self.library_calls.setdefault(name, instruction)
        return name

    def lower(self, instruction: Instruction) -> None:
        super().lower(instruction)
        if (loop := self.unrolled.get(instruction)) is not None:
            self.header[f"!{loop} = distinct !{{!{loop}, {FULL_UNROLL}}}"] = None
            self.lines[-1] += f", !llvm.loop !{loop}"

    def inline(self, result: str, lines: list[str], *arguments: str, attributes: str = "") -> str:
        """PTX in which `$0` and on are the result or its fields, if any, and then the arguments."""
        outputs = (
            [] if result == "void" else ["=" + CONSTRAINT[each] for each in result.strip("{}").split(", ")]
        )
        constraints = ",".join([*outputs, *map(_constraint, arguments), "~{memory}"])
        text = r"\0A\09".join(line if line == "}" else f"{line};" for line in lines)
        return self.invoke(
            result, f'asm sideeffect "{text}", "{constraints}"', *arguments, attributes=attributes
        )

    def _access(self, instruction: Instruction) -> str:
        """Any atomic access.

        An update whose result is merely unused stays an `atom`, since a later fence may acquire through
        its read. ptxas makes a reduction of it where there is no such fence.
        """
        pointer, *values = instruction.operands
        assert isinstance(pointer.type, Pointer)
        form, accessed = atomics.form_of(instruction), instruction.results or values
        self.ptx = max(self.ptx, form.ptx)
        *fences, name = ordering.access(instruction.op, instruction.order, instruction.scope, self.chip)
        has_result = bool(instruction.results)
        if instruction.op is Op.ATOMIC_UPDATE and not has_result:
            has_result = instruction.order.acquires or instruction.attribute is AtomicOp.EXCHANGE
            name = name if has_result else name.replace("atom", "red")
        elements = len(accessed) // form.registers
        registers = [self._register(values[at : at + elements]) for at in range(0, len(values), elements)]
        word = "i32" if elements == 2 else self.type(accessed[0].type).replace("i8", "i16")
        result = word if form.registers == 1 else f"{{{', '.join([word] * form.registers)}}}"
        name += STATE_SPACE[pointer.type.space]
        lines = atomics.access_lines(name, form, has_result, len(registers) // form.registers)
        old = self.inline(result if has_result else "void", fences + lines, self.typed(pointer), *registers)
        for index in range(form.registers if instruction.results else 0):
            held = old if result == word else self.compute(f"extractvalue {result} {old}, {index}")
            self._set_from(instruction.results[index * elements :][:elements], f"{word} {held}")
        return ""

    lower_atomic_load = lower_atomic_update = lower_atomic_cas = _access

    def lower_atomic_store(self, instruction: Instruction) -> None:
        self._access(instruction)

    def _register(self, values: Sequence[Value]) -> str:
        """One value, or two 16-bit floats, in a PTX register. The narrowest of those has 16 bits."""
        if len(values) == 2:
            return "i32 " + self.compute(f"bitcast <2 x i16> {self.pack(values)} to i32")
        if values[0].type.size > 2:
            return self.typed(values[0])
        cast = "zext" if values[0].type.size == 1 else "bitcast"
        return "i16 " + self.compute(f"{cast} {self.typed(values[0])} to i16")

    def _set_from(self, results: Sequence[Register], register: str) -> None:
        """The inverse of `_register`."""
        _, whole, size = self.in_memory(results)
        self.unpack(results, self.compute(f"{'trunc' if size == 1 else 'bitcast'} {register} to {whole}"))

    def lower_fence(self, instruction: Instruction) -> None:
        lines = ordering.fence(instruction.order, instruction.scope, self.chip)
        if any(line.startswith(("fence.acquire", "fence.release")) for line in lines):
            self.ptx = max(self.ptx, ONE_WAY_FENCES_PTX)
        self.inline("void", lines)

    def lower_memory_fence(self, instruction: Instruction) -> None:
        self.inline("void", ["membar.sys"])

    def lower_barrier(self, instruction: Instruction) -> None:
        # `bar.sync` would promise that no lane of the warp is on its way to an exit.
        self.inline("void", ["barrier.sync 0"], attributes="convergent")

    def lower_named_barrier(self, instruction: Instruction) -> str:
        name, threads = map(self.typed, instruction.operands[:2])
        self.inline(
            "void", [f"barrier.{instruction.attribute} $0, $1"], name, threads, attributes="convergent"
        )
        return "0"

    def lower_cluster_arrive(self, instruction: Instruction) -> None:
        # An arrival releases and a wait acquires by default. Spelling that out would need PTX 8.0.
        self.inline("void", ["barrier.cluster.arrive"], attributes="convergent")

    def lower_cluster_wait(self, instruction: Instruction) -> None:
        self.inline("void", ["barrier.cluster.wait"], attributes="convergent")

    def lower_sync_lane(self, instruction: Instruction) -> None:
        self.inline(
            "void", ["bar.warp.sync $0"], self._mask(instruction.operands[0]), attributes="convergent"
        )

    def lower_clock(self, instruction: Instruction) -> str:
        return self.inline("i64", ["mov.u64 $0, %clock64"])

    def lower_sleep(self, instruction: Instruction) -> None:
        self.inline("void", ["nanosleep.u32 $0"], self.typed(instruction.operands[0]))

    def lower_exit(self, instruction: Instruction) -> None:
        if self.function is self.program.kernel:
            self.line("ret void")
        else:
            self.call("void", "llvm.nvvm.exit")
            self.line("unreachable")

    def _special_register(self, name: str) -> str:
        return self.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}")

    def lower_thread_id(self, instruction: Instruction) -> str:
        return self._special_register(f"tid.{instruction.attribute}")

    def lower_block_id(self, instruction: Instruction) -> str:
        return self._special_register(f"ctaid.{instruction.attribute}")

    def lower_num_threads(self, instruction: Instruction) -> str:
        return self._special_register(f"ntid.{instruction.attribute}")

    def lower_num_blocks(self, instruction: Instruction) -> str:
        return self._special_register(f"nctaid.{instruction.attribute}")

    def lower_lane_id(self, instruction: Instruction) -> str:
        return self._special_register("laneid")

    def lower_cluster_size(self, instruction: Instruction) -> str:
        return self._special_register(f"cluster.nctaid.{instruction.attribute}")

    def lower_cluster_rank(self, instruction: Instruction) -> str:
        return self._special_register("cluster.ctarank")

    def lower_map_shared(self, instruction: Instruction) -> str:
        # LLVM's intrinsic says that the pointer does not escape, though the result may alias it.
        call, operands = 'asm "mapa.u64 $0, $1, $2;", "=l,l,r"', map(self.typed, instruction.operands)
        return self.invoke("ptr", call, *operands, attributes="nounwind willreturn memory(none)")

    def lower_dynamic_shared_bytes(self, instruction: Instruction) -> str:
        return self.inline("i32", ["mov.u32 $0, %dynamic_smem_size"])

    def lower_is_shared(self, instruction: Instruction) -> str:
        space = "shared.cluster" if self.chip.has_clusters else "shared"
        return self.call("i1", f"llvm.nvvm.isspacep.{space}", self.typed(instruction.operands[0]))

    def _mask(self, mask: Value) -> str:
        return "i32 " + self.compute(f"trunc {self.typed(mask)} to i32")

    def _lanes(self, mask: str) -> str:
        return self.compute(f"zext i32 {mask} to i64")

    def lower_lane_mask(self, instruction: Instruction) -> str:
        return self._lanes(self.call("i32", "llvm.nvvm.activemask"))

    def lower_ballot(self, instruction: Instruction) -> str:
        mask, vote = instruction.operands
        return self._lanes(self.call("i32", "llvm.nvvm.vote.ballot.sync", self._mask(mask), self.typed(vote)))

    def _shuffle(self, mode: str, instruction: Instruction, control: str) -> str:
        mask, value, lane, *_ = instruction.operands
        operands = self._mask(mask), self.typed(value), self.typed(lane), f"i32 {control}"
        return self.call("i32", f"llvm.nvvm.shfl.sync.{mode}.i32", *operands)

    def lower_shuffle(self, instruction: Instruction) -> str:
        return self._shuffle("idx", instruction, str(LANES - 1))

    def lower_shuffle_relative(self, instruction: Instruction) -> str:
        # The control word has the bits that select a segment in 8 to 12, and the lane to stop at in 0 to 4.
        segment = self.compute(f"sub i32 {LANES}, {self.get(instruction.operands[3])}")
        stop = 0 if instruction.attribute is ShuffleDirection.UP else LANES - 1
        control = self.compute(f"or i32 {self.compute(f'shl i32 {segment}, 8')}, {stop}")
        return self._shuffle(SHUFFLE_MODE[instruction.attribute_as(ShuffleDirection)], instruction, control)

    def _match_bits(self, mask: Value, value: Value, bits: Value) -> str:
        """A ballot for each bit. Written out, since LLVM's form of it takes twice the instructions.

        The integer unit is the bottleneck, so a ballot is inverted on the idle multiplier, as `votes * -1 +
        members`. The -1 is hidden from ptxas, which would turn the product back into a subtraction.
        """
        assert isinstance(bits, Constant)
        lines = [".reg .pred is_set", ".reg .b32 bit, members, votes<32>"]
        lines += ["setp.eq.u32 is_set, $1, $1", "vote.sync.ballot.b32 members, is_set, $2"]
        places = [place for place in range(32) if int(bits.value) >> place & 1]
        votes = [f"votes{place}" for place in places]
        for place, vote in zip(places, votes, strict=True):
            lines += [f"and.b32 bit, $1, {1 << place}", "setp.ne.u32 is_set, bit, 0"]
            lines.append(f"vote.sync.ballot.b32 {vote}, is_set, $2")
            lines.append(f"@!is_set mad.lo.s32 {vote}, {vote}, $3, members")
        for second, third in itertools.zip_longest(votes[1::2], votes[2::2], fillvalue=votes[0]):
            lines.append(f"lop3.b32 {votes[0]}, {votes[0]}, {second}, {third}, 0x80")  # The AND of three.
        text = "{ " + "; ".join([*lines, f"mov.b32 $0, {votes[0]}"]) + "; }"
        minus_one = self.invoke(
            "i32", f'asm "{MINUS_ONE}", "=r"', attributes="memory(none) nounwind willreturn"
        )
        operands = self.typed(value), self._mask(mask), f"i32 {minus_one}"
        call = f'asm sideeffect "{text}", "=r,r,r,r"'
        return self._lanes(self.invoke("i32", call, *operands, attributes="convergent"))

    def lower_match_any(self, instruction: Instruction) -> str:
        mask, value, *bits = instruction.operands
        if bits:
            return self._match_bits(mask, value, bits[0])
        name = f"llvm.nvvm.match.any.sync.{self.type(value.type)}"
        return self._lanes(self.call("i32", name, self._mask(mask), self.typed(value)))

    def lower_match_all(self, instruction: Instruction) -> str:
        mask, value = instruction.operands
        name = f"llvm.nvvm.match.all.sync.{self.type(value.type)}p"
        pair = self.call("{i32, i1}", name, self._mask(mask), self.typed(value))
        return self._lanes(self.compute(f"extractvalue {{i32, i1}} {pair}, 0"))

    def lower_lane_reduce(self, instruction: Instruction) -> str:
        mask, value = instruction.operands
        compares = instruction.attribute in (Reduction.MIN, Reduction.MAX)
        unsigned = "u" if compares and not scalar(value).is_signed else ""
        name = f"llvm.nvvm.redux.sync.{unsigned}{instruction.attribute}"
        return self.call("i32", name, self.typed(value), self._mask(mask))

    def lower_approximate(self, instruction: Instruction) -> str:
        name = instruction.attribute_as(Approximation).value
        return self._pure("float", f"{name}.approx.ftz.f32 $0, $1", self.typed(instruction.operands[0]))

    def _pure(self, result: str, line: str, argument: str) -> str:
        """An instruction that only computes, which LLVM may move or merge."""
        constraints = f"={CONSTRAINT[result]},{CONSTRAINT[argument.partition(' ')[0]]}"
        return self.invoke(
            result, f'asm "{line};", "{constraints}"', argument, attributes="memory(none) willreturn nounwind"
        )

    def widen_float(self, source: Scalar, bits: str) -> str:
        if source in FLOAT8_PAIRS:
            self.ptx = max(self.ptx, self.chip.float8_ptx)
            pair = "i16 " + self.compute(f"zext i8 {bits} to i16")
            halves = self._pure("i32", f"cvt.rn.f16x2.{FLOAT8_PAIRS[source][0]} $0, $1", pair)
            source, bits = float16, self.compute(f"trunc i32 {halves} to i16")
        return super().widen_float(source, bits)

    def _to_float8(self, target: Scalar, number: str) -> str:
        """`cvt` can only saturate, so an overflow adds 1 to the bits, which gives infinity or NaN."""
        self.ptx = max(self.ptx, self.chip.float8_ptx)
        name, overflows = FLOAT8_PAIRS[target]
        pair = self._pure("i16", f"cvt.rn.satfinite.{name}.f32 $0, $1, $1", f"float {number}")
        magnitude = self.call("float", "llvm.fabs.f32", f"float {number}")
        step = self.compute(f"zext i1 {self.compute(overflows.format(magnitude))} to i8")
        return self.compute(f"add i8 {self.compute(f'trunc i16 {pair} to i8')}, {step}")

    def narrow_float(self, target: Scalar, number: str) -> str:
        if target in FLOAT8_PAIRS:
            return self._to_float8(target, number)
        if target is bfloat16 and self.chip.converts_bfloat16:
            return self.compute(f"bitcast bfloat {self.compute(f'fptrunc float {number} to bfloat')} to i16")
        return super().narrow_float(target, number)

    def lower_convert(self, instruction: Instruction) -> str:
        (value,), target = instruction.operands, instruction.results[0].type
        if value.type is float32 and isinstance(target, Scalar) and target.is_integer and target.bits == 32:
            # PTX's conversion already saturates and turns NaN into 0, which LLVM does not know.
            return self.call("i32", f"llvm.nvvm.f2{'i' if target.is_signed else 'ui'}.rz", self.typed(value))
        return super().lower_convert(instruction)


def _constraint(argument: str) -> str:
    type_, _, value = argument.rpartition(" ")
    return "n" if value.isdecimal() else CONSTRAINT.get(type_, "l")
