"""Turn a kernel into one for a whole warp, which loops over the lanes from each cut to the next."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import chain

from gpusync.ir.attributes import Axis, Comparison, CutKind, LoopKind
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph, Liveness, reachable
from gpusync.ir.layout import RAW
from gpusync.ir.ops import ALL_LANES, Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value, Variable
from gpusync.ir.types import Space, int64, uint32, uint64
from gpusync.targets.cpu.fused_lanes import collectives
from gpusync.targets.cpu.fused_lanes.collectives import FIRST_THREAD, LANE, LIVE, POSTING, TOTAL, is_cut
from gpusync.targets.cpu.fused_lanes.strides import interleave_strides
from gpusync.targets.cpu.fused_lanes.uniformity import Uniformity, prove_uniform
from gpusync.targets.cpu.operations import MAX_LOCAL_BYTES, local_bytes
from gpusync.targets.cpu.records import CONTEXT, this_thread

MOST_INSTRUCTIONS = 6000
"""The size of the largest fused kernel.

Code that several cuts lead to is copied for each of them, and LLVM is slow on many loops.
"""


def fuse_lanes(program: Program, lanes: int) -> Program | None:
    """A kernel whose thread w runs all of warp w, or None if the lanes cannot be fused.

    The program must have no polling loop.
    """
    if sum(1 for _ in program.instructions()) > MOST_INSTRUCTIONS:
        return None
    interleaved = interleave_strides(program)
    return (_fuse(interleaved, lanes) if interleaved else None) or _fuse(program, lanes)


def _fuse(program: Program, lanes: int) -> Program | None:
    if not _is_candidate(program):
        return None
    cut = collectives.cut_at_collectives(program, lanes)
    kernel = cut.program.kernel
    uniformity = prove_uniform(kernel, cut.masks)
    if uniformity is None:
        return None
    regions = _regions(kernel)
    if sum(len(block.instructions) for region in regions.values() for block in region) > MOST_INSTRUCTIONS:
        return None
    warp = _Warp(kernel, lanes, uniformity)
    for start, region in regions.items():
        _Phase(warp, start, region).emit()
    fused = warp.builder.function
    return Program(fused, cut.program.helpers) if local_bytes(fused) <= MAX_LOCAL_BYTES else None


def _is_candidate(program: Program) -> bool:
    ops = {instruction.op for instruction in program.instructions()}
    convergent = {op for op in ops if op.effect is Effect.CONVERGENT}
    if not convergent or convergent - collectives.COLLECTIVES or Op.IS_LOCAL in ops:
        return False
    own = {Op.THREAD_ID, Op.LANE_ID, Op.EXIT, *convergent}
    return CallGraph(program).reaching(lambda instruction: instruction.op in own) == {program.kernel}


def _regions(kernel: Function) -> dict[Block, list[Block]]:
    """The blocks that can run from the start, and from after each cut, before the next."""
    onward = {block: () if is_cut(block) else block.successors for block in kernel.blocks}
    starts = [kernel.blocks[0], *(block.successors[0] for block in kernel.blocks if is_cut(block))]
    reached = {start: reachable([start], onward) for start in starts}
    return {start: [block for block in kernel.blocks if block in reached[start]] for start in starts}


class _Warp:
    """The fused kernel, to which each phase is added.

    Between phases, a uniform register keeps its value itself, and a varying one has an array with a slot for
    each lane.
    """

    def __init__(self, kernel: Function, lanes: int, uniformity: Uniformity) -> None:
        self.builder = Builder(Function(kernel.name, kernel.parameters, span=kernel.span))
        self.varying, self.common_loads = uniformity
        self.liveness = Liveness(kernel)
        self.starts: dict[Block, Block] = defaultdict(Block)
        self._lanes = lanes
        self._arrays: dict[Register, Variable] = {}
        self._begin()
        self.builder.jump(self.starts[kernel.blocks[0]])

    def _begin(self) -> None:
        builder, lanes = self.builder, self._lanes
        warp = builder.convert(builder.value(Op.LANE_ID, uint32), int64)
        builder.move(FIRST_THREAD, builder.binary(Op.MUL, warp, lanes))
        threads: Value = Constant(uint32, 1)
        for axis in Axis:
            threads = builder.binary(Op.MUL, threads, builder.value(Op.NUM_THREADS, uint32, attribute=axis))
            this_thread(builder).set("id", 0, axis.value)
        count = builder.binary(
            Op.MIN, builder.binary(Op.SUB, builder.convert(threads, int64), FIRST_THREAD), lanes
        )
        absent = builder.convert(builder.binary(Op.SUB, Constant(int64, 64), count), uint64)
        builder.move(LIVE, builder.binary(Op.SHR, Constant(uint64, ALL_LANES), absent))
        for posting in (POSTING, collectives.LAST_POSTED):
            pointer = builder.address_of(Variable("posting", Space.LOCAL, 8 * lanes, 8))
            builder.move(posting, builder.convert(pointer, RAW))

    def slot(self, register: Register) -> Value:
        """Where the current lane keeps a varying register."""
        size = register.type.size
        array = self._arrays.setdefault(register, Variable("lanes", Space.LOCAL, size * self._lanes, size))
        return self.builder.offset(self.builder.address_of(array), self.builder.binary(Op.MUL, LANE, size))


class _Phase:
    """A loop over the live lanes. Its body is a copy, with fresh registers, of the code between two cuts."""

    def __init__(self, warp: _Warp, start: Block, region: list[Block]) -> None:
        self._warp, self._builder, self._start = warp, warp.builder, start
        self._blocks = {block: Block() for block in region}
        self._cuts = [block for block in region if is_cut(block)]
        self._instructions = [each for block in region for each in block.instructions]
        self._written = {result for each in self._instructions for result in each.results}
        self._names: dict[Register, Register] = {r: r for r in (*collectives.WARP_STATE, *CONTEXT)}
        outputs = (register for cut in self._cuts for register in self._outputs(cut))
        self._outcomes = {r: Register(r.type) for r in outputs if r not in warp.varying}
        """For each uniform register that the phase assigns, what the last lane left in it."""
        self._reached = Register(uint32)
        """The number, from 1, of the cut that the lanes came to."""
        self._loaded = {
            load: [Register(uint32), *(Register(result.type) for result in load.results)]
            for load in self._instructions
            if load in warp.common_loads
        }
        """For each common load, whether a lane has made it, and its results."""
        self._latch = Block()

    def emit(self) -> None:
        builder, warp = self._builder, self._warp
        builder.start(warp.starts[self._start])
        read = {operand for each in self._instructions for operand in each.operands}
        inputs = [r for r in self._live_at(self._start) if r in read or r in self._written]
        uniform = {r: builder.value(Op.MOVE, r.type, r) for r in inputs if r not in warp.varying}
        waiting, head, done = builder.value(Op.MOVE, uint64, LIVE), Block(), Block()
        carried = [TOTAL, self._reached, *self._outcomes.values(), *chain(*self._loaded.values())]
        for register in carried:
            builder.move(register, Constant(register.type, 0))
        builder.jump(head)

        builder.start(head)
        builder.move(LANE, builder.convert(builder.value(Op.TRAILING_ZEROS, uint64, waiting), int64))
        for register in inputs:
            value = uniform.get(register) or builder.load(register.type, warp.slot(register))
            builder.move(self._name(register), value)
        builder.jump(self._blocks[self._start])
        for block, copy in self._blocks.items():
            builder.start(copy)
            for instruction in block.instructions:
                self._copy(instruction, block)

        builder.start(self._latch)
        builder.move(waiting, builder.binary(Op.AND, waiting, builder.binary(Op.SUB, waiting, 1)))
        builder.emit(
            Op.BRANCH,
            builder.compare(Comparison.NE, waiting, 0),
            targets=(head, done),
            attribute=LoopKind.BOUNDED,
        )
        builder.start(done)
        for number, cut in enumerate(self._cuts, 1):
            with builder.when(builder.compare(Comparison.EQ, self._reached, number)):
                self._cross(cut)
        builder.emit(Op.RETURN)

    def _live_at(self, block: Block) -> list[Register]:
        live = self._warp.liveness.before(block)
        return [r for r in live if r not in collectives.WARP_STATE and r not in CONTEXT]

    def _outputs(self, cut: Block) -> list[Register]:
        return [register for register in self._live_at(cut.successors[0]) if register in self._written]

    def _name(self, register: Register) -> Register:
        return self._names.get(register) or self._names.setdefault(register, Register(register.type))

    def _copy(self, instruction: Instruction, block: Block) -> None:
        builder = self._builder
        builder.span = instruction.span
        if instruction.op in (Op.RETURN, Op.EXIT):
            bit = builder.binary(Op.SHL, Constant(uint64, 1), builder.convert(LANE, uint64))
            builder.move(LIVE, builder.binary(Op.XOR, LIVE, bit))
            builder.jump(self._latch)
        elif instruction.op is Op.JUMP and is_cut(block):
            self._arrive(block)
        else:
            operands = tuple(self._name(x) if isinstance(x, Register) else x for x in instruction.operands)
            results = tuple(map(self._name, instruction.results))
            targets = tuple(self._blocks[target] for target in instruction.targets)
            copy = replace(instruction, operands=operands, results=results, targets=targets)
            if instruction in self._loaded:
                self._load_once(copy, self._loaded[instruction])
            else:
                builder.append(copy)

    def _load_once(self, load: Instruction, cache: list[Register]) -> None:
        builder = self._builder
        loaded, *kept = cache
        with builder.when(builder.compare(Comparison.EQ, loaded, 0)):
            builder.append(replace(load, results=tuple(kept)))
            builder.move(loaded, Constant(uint32, 1))
        for result, value in zip(load.results, kept, strict=True):
            builder.move(result, value)

    def _arrive(self, cut: Block) -> None:
        """Emit what one lane does when it reaches a cut: save its results, and let the next lane run."""
        builder = self._builder
        for register in self._outputs(cut):
            if register in self._warp.varying:
                builder.store(self._warp.slot(register), self._name(register))
            else:
                builder.move(self._outcomes[register], self._name(register))
        builder.move(self._reached, Constant(uint32, self._cuts.index(cut) + 1))
        builder.jump(self._latch)

    def _cross(self, cut: Block) -> None:
        """Emit what the warp does once all its live lanes have reached a cut, and jump to the next phase."""
        builder, jump = self._builder, cut.instructions[-1]
        builder.span = jump.span
        for register in self._outputs(cut):
            if register not in self._warp.varying:
                builder.move(register, self._outcomes[register])
        if jump.attribute is CutKind.BLOCK:
            builder.emit(Op.BARRIER)
        elif jump.attribute is CutKind.SHUFFLE:
            posted = builder.value(Op.MOVE, RAW, POSTING)
            builder.move(POSTING, collectives.LAST_POSTED)
            builder.move(collectives.LAST_POSTED, posted)
        builder.move(collectives.LAST_LIVE, LIVE)
        builder.move(collectives.LAST_TOTAL, TOTAL)
        builder.jump(self._warp.starts[jump.targets[0]])
