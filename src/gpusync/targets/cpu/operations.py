"""Turn the operations of a GPU into loads and stores of the scheduler's records, and SUSPEND.

Loads, stores, atomics and fences stay as they are.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpusync.ir.attributes import (
    Axis,
    BarrierHalf,
    BarrierKind,
    Comparison,
    FailureKind,
    Invariance,
    Reduction,
    Storage,
    SuspendKind,
)
from gpusync.ir.builder import Builder
from gpusync.ir.flow import CallGraph
from gpusync.ir.layout import RAW
from gpusync.ir.ops import ALL_LANES, RANK_SHIFT, Op
from gpusync.ir.program import (
    TENSOR_MEMORY,
    Block,
    Constant,
    Function,
    Instruction,
    Program,
    Register,
    Value,
    Variable,
    align,
    pack,
)
from gpusync.ir.rewrite import Rule, rewrite
from gpusync.ir.source import CompileError
from gpusync.ir.types import Pointer, Space, bool_, int64, uint32, uint64
from gpusync.targets.cpu import abi
from gpusync.targets.cpu.abi import TENSOR_MEMORY_AT, Wait
from gpusync.targets.cpu.lane_values import reduced, relative_lane
from gpusync.targets.cpu.records import (
    BLOCK,
    CONTEXT,
    PARAMETERS,
    THREAD,
    Record,
    stop,
    this_block,
    this_launch,
    this_thread,
)
from gpusync.targets.cpu.variables import function_address

MAX_DEPTH = 1000
MAX_LOCAL_BYTES = 512 * 1024
"""The most local memory for one thread, as on NVIDIA GPUs."""
DEPTH = Register(uint32)
"""A recursive function's parameter: how many calls of such functions are under way."""


def local_bytes(function: Function) -> int:
    return sum(variable.size or 0 for variable in Program(function).variables(Space.LOCAL))


def vector_bytes(instruction: Instruction) -> int:
    """The size of a load or store of several values, and 0 for any other instruction."""
    values = instruction.results or instruction.operands[1:]
    is_access = instruction.op in (Op.LOAD, Op.STORE, Op.ATOMIC_LOAD, Op.ATOMIC_STORE)
    return len(values) * values[0].type.size if is_access and len(values) > 1 else 0


class Lowering:
    """Lowers one program to host IR. Each `lower_<op>` method returns its instruction's result, if any.

    `address_of` places global variables.
    """

    def __init__(self, program: Program, address_of: Callable[[Variable], int]) -> None:
        self.program = program
        self.address_of = address_of
        self.sites: list[Instruction] = []
        """The instructions at which a thread may stop or report, by the number in its `site`."""
        self.shared_offsets: dict[Variable, int] = {}
        self.shared_bytes = self._lay_out_shared()
        """The bytes of static shared memory, which is also where the dynamic shared memory starts."""
        self._recursive = CallGraph(program).recursive()
        self.max_depth = self._max_depth()
        self.gathers_locals = any(instruction.op is Op.IS_LOCAL for instruction in program.instructions())
        """Whether all local variables must be in the thread's `locals`, and none on the host's stack."""
        self._rules = {op: getattr(self, f"lower_{op.name.lower()}", None) for op in Op}

    def _lay_out_shared(self) -> int:
        variables, end = self.program.variables(Space.SHARED), 0
        for variable in variables:
            if variable.name == TENSOR_MEMORY:
                self.shared_offsets[variable] = TENSOR_MEMORY_AT
            elif variable.size is not None:
                self.shared_offsets[variable] = align(end, variable.alignment)
                end = self.shared_offsets[variable] + variable.size
        dynamic = [variable for variable in variables if variable.size is None]
        end = align(end, max([16, *(variable.alignment for variable in dynamic)]))
        self.shared_offsets.update(dict.fromkeys(dynamic, end))
        return end

    def _max_depth(self) -> int:
        """How deep recursion may go before local variables take too much room."""
        depth = MAX_DEPTH
        for function in self.program.functions:
            size = local_bytes(function)
            if size > MAX_LOCAL_BYTES:
                variables = Program(function).variables(Space.LOCAL)
                raise CompileError(
                    f"local arrays take {size:,} bytes, and a thread has {MAX_LOCAL_BYTES:,}",
                    at=max(variables, key=lambda variable: variable.size or 0).span,
                    fix="pass a global array instead",
                )
            if size and function in self._recursive:
                depth = min(depth, MAX_LOCAL_BYTES // size)
        return depth

    def run(self) -> Program:
        """The program whose functions all take CONTEXT first; its kernel takes nothing else."""
        return rewrite(self.program, self._enter)

    def _enter(self, function: Function, builder: Builder) -> Rule:
        self.function, self.builder = function, builder
        self._failure: Block | None = None
        self._failed_site = Register(uint32)
        reported = (each for each in function.instructions() if each.op in (Op.PRINT, Op.FAIL))
        slots = max([2, *(len(instruction.operands) for instruction in reported)])
        self._reported = Variable("reported", Space.LOCAL, 8 * slots, 8)
        if function is self.program.kernel:
            offsets, _ = pack([parameter.type for parameter in function.parameters])
            for parameter, offset in zip(function.parameters, offsets, strict=True):
                builder.emit(
                    Op.LOAD,
                    builder.offset(PARAMETERS, offset),
                    results=(parameter,),
                    attribute=Invariance.BLOCK,
                )
            builder.function.parameters = list(CONTEXT)
        else:
            builder.function.parameters[:0] = [*CONTEXT, *([DEPTH] if self._recursive else [])]
        return self._lower

    def _lower(self, builder: Builder, instruction: Instruction) -> None:
        rule = self._rules[instruction.op]
        if rule is None:
            builder.append(instruction)
        elif (value := rule(instruction)) is not None and instruction.results:
            builder.move(instruction.results[0], builder.convert(value, instruction.results[0].type))

    def site(self, instruction: Instruction) -> Constant:
        self.sites.append(instruction)
        return Constant(uint32, len(self.sites) - 1)

    def lower_thread_id(self, instruction: Instruction) -> Value:
        return this_thread(self.builder).get(
            "id", instruction.attribute_as(Axis).value, invariance=Invariance.THREAD
        )

    def lower_lane_id(self, instruction: Instruction) -> Value:
        return this_thread(self.builder).get("lane", invariance=Invariance.THREAD)

    def lower_block_id(self, instruction: Instruction) -> Value:
        return this_block(self.builder).get("id", instruction.attribute_as(Axis).value)

    def lower_num_threads(self, instruction: Instruction) -> Value:
        return this_launch(self.builder).get("num_threads", instruction.attribute_as(Axis).value)

    def lower_num_blocks(self, instruction: Instruction) -> Value:
        return this_launch(self.builder).get("num_blocks", instruction.attribute_as(Axis).value)

    def lower_cluster_size(self, instruction: Instruction) -> Value:
        return this_launch(self.builder).get("cluster_size", instruction.attribute_as(Axis).value)

    def lower_dynamic_shared_bytes(self, instruction: Instruction) -> Value:
        return this_launch(self.builder).get("dynamic_shared_bytes")

    def lower_parameters(self, instruction: Instruction) -> Value:
        return PARAMETERS

    def lower_address_of(self, instruction: Instruction) -> Value | None:
        variable, type_ = instruction.variable, instruction.results[0].type
        if variable is None:
            assert instruction.callee
            return Constant(type_, function_address(instruction.callee))
        if variable.space is Space.LOCAL:
            self.builder.append(instruction)
            return None
        if variable.space is Space.SHARED:
            shared = this_block(self.builder).get("shared", type_=type_)
            return self.builder.offset(shared, self.shared_offsets[variable])
        return Constant(type_, self.address_of(variable))

    def lower_shared_window(self, instruction: Instruction) -> Value:
        builder = self.builder
        rank = builder.convert(instruction.operands[0], int64)
        distance = builder.binary(Op.SHL, rank, RANK_SHIFT)
        return builder.offset(
            this_block(builder).get("cluster_shared", type_=Pointer(Space.SHARED)), distance
        )

    def lower_is_shared(self, instruction: Instruction) -> Value:
        builder, launch = self.builder, this_launch(self.builder)
        extent: Value = Constant(uint64, 1 << RANK_SHIFT)
        for axis in range(3):
            extent = builder.binary(Op.MUL, extent, builder.convert(launch.get("cluster_size", axis), uint64))
        address = builder.convert(instruction.operands[0], uint64)
        offset = builder.binary(Op.SUB, address, this_block(builder).get("cluster_shared"))
        in_window = builder.binary(Op.AND, offset, (1 << RANK_SHIFT) - 1)
        is_backed = builder.compare(Comparison.LT, in_window, launch.get("shared_extent"))
        return builder.binary(Op.AND, builder.compare(Comparison.LT, offset, extent), is_backed)

    def lower_block_state(self, instruction: Instruction) -> Value:
        builder, (of_peer, change) = self.builder, instruction.operands
        block = Record(builder, abi.Block, builder.select(of_peer, this_block(builder).get("peer"), BLOCK))
        old = block.get("state")
        block.set("state", builder.binary(Op.ADD, old, change))
        return old

    def lower_relative_lanes(self, instruction: Instruction) -> Value:
        return Constant(bool_, True)

    def lower_cancel_cluster(self, instruction: Instruction) -> Value:
        """The ISA lets any cancellation fail, so all do, and every cluster runs."""
        return Constant(uint64, 0)

    def lower_is_local(self, instruction: Instruction) -> Value:
        builder = self.builder
        address = builder.convert(instruction.operands[0], uint64)
        offset = builder.binary(
            Op.SUB, address, this_thread(builder).get("locals", invariance=Invariance.THREAD)
        )
        return builder.compare(Comparison.LT, offset, this_launch(builder).get("local_bytes", type_=uint64))

    def lower_timer(self, instruction: Instruction) -> Value:
        builder = self.builder
        now = self._scratch()
        builder.emit(Op.CALL_SYMBOL, Constant(uint32, time.CLOCK_MONOTONIC), now, symbol="clock_gettime")
        seconds, nanoseconds = builder.load(uint64, now), builder.load(uint64, now, 8)
        return builder.binary(Op.ADD, builder.binary(Op.MUL, seconds, 10**9), nanoseconds)

    def lower_sleep(self, instruction: Instruction) -> None:
        """Emit nothing, since a loop that sleeps already yields on its back edge."""

    lower_await = lower_sleep

    def lower_grid_wait(self, instruction: Instruction) -> None:
        """Nothing: the CPU starts a launch only when the one before it has completed."""

    def lower_launch_dependents(self, instruction: Instruction) -> None:
        """Nothing: a dependent grid may start early, but need not."""

    def lower_async_wait(self, instruction: Instruction) -> None:
        """Nothing: an asynchronous operation makes its accesses at once, and there is only one proxy."""

    lower_async_begin = lower_async_commit = lower_proxy_fence = lower_register_test = lower_async_wait

    def lower_register_mark(self, instruction: Instruction) -> Value:
        return Constant(uint64, 0)

    def request(self, instruction: Instruction, wait: Wait, **fields: Value | int) -> Value:
        """Write a request into the thread's record, stop, and give the scheduler's answer."""
        thread = this_thread(self.builder)
        for field, value in fields.items():
            thread.set(field, value)
        thread.set("site", self.site(instruction))
        stop(self.builder, wait)
        return thread.get("result")

    def lower_barrier(self, instruction: Instruction) -> None:
        self.request(instruction, Wait.BARRIER)

    def lower_bare_barrier(self, instruction: Instruction) -> None:
        if not isinstance(instruction.attribute, BarrierHalf):
            self.lower_barrier(instruction)
            return
        wait = Wait.NAMED_ARRIVE if instruction.attribute is BarrierHalf.SIGNAL else Wait.BARRIER_WAIT
        self.request(instruction, wait, operand=0, mask=0, value=0)

    def lower_named_barrier(self, instruction: Instruction) -> Value:
        name, threads, vote, _ = instruction.operands
        wait = Wait.NAMED_ARRIVE if instruction.attribute is BarrierKind.ARRIVE else Wait.NAMED_SYNC
        return self.request(instruction, wait, operand=name, mask=threads, value=vote)

    def lower_cluster_arrive(self, instruction: Instruction) -> None:
        self.request(instruction, Wait.CLUSTER_ARRIVE)

    def lower_cluster_wait(self, instruction: Instruction) -> None:
        self.request(instruction, Wait.CLUSTER_WAIT)

    def lower_lane_mask(self, instruction: Instruction) -> Value:
        return self.request(instruction, Wait.LANE_MASK)

    def lower_active_lanes(self, instruction: Instruction) -> Value | None:
        return self.request(instruction, Wait.ACTIVE_LANES, operand=instruction.operands[0])

    def lower_sync_lane(self, instruction: Instruction) -> None:
        self.request(instruction, Wait.SYNC_LANE, mask=instruction.operands[0])

    def lower_ballot(self, instruction: Instruction) -> Value:
        mask, value = instruction.operands
        return self.request(instruction, Wait[instruction.op.name], mask=mask, value=value)

    lower_match_any = lower_match_all = lower_ballot

    def lower_read_first_lane(self, instruction: Instruction) -> Value:
        return self.request(instruction, Wait.READ_FIRST_LANE, mask=ALL_LANES, value=instruction.operands[0])

    def lower_shuffle(self, instruction: Instruction) -> Value:
        mask, value, lane = instruction.operands
        return self.request(instruction, Wait.SHUFFLE, mask=mask, value=value, operand=lane)

    def lower_shuffle_relative(self, instruction: Instruction) -> Value:
        mask, value = instruction.operands[:2]
        source = relative_lane(self.builder, instruction, self.lower_lane_id(instruction))
        return self.request(instruction, Wait.SHUFFLE, mask=mask, value=value, operand=source)

    def lower_lane_reduce(self, instruction: Instruction) -> Value:
        mask, wait = instruction.operands[0], Wait[f"REDUCE_{instruction.attribute_as(Reduction).name}"]
        return reduced(
            self.builder, instruction, lambda _, part: self.request(instruction, wait, mask=mask, value=part)
        )

    def lower_suspend(self, instruction: Instruction) -> None:
        if instruction.attribute is SuspendKind.LOWERED:
            self.builder.append(instruction)
        else:
            stop(self.builder, Wait.YIELD if instruction.op is Op.SUSPEND else Wait.DONE)

    lower_exit = lower_suspend

    def lower_return(self, instruction: Instruction) -> None:
        if self.function is self.program.kernel:
            stop(self.builder, Wait.DONE)
        else:
            self.builder.append(instruction)

    def lower_call(self, instruction: Instruction) -> None:
        builder = self.builder
        context: list[Value] = list(CONTEXT)
        if self._recursive:
            depth: Value = Constant(uint32, 0) if self.function is self.program.kernel else DEPTH
            if self.function in self._recursive:
                depth = builder.binary(Op.ADD, depth, 1)
                message = f"calls are nested more than {self.max_depth} deep"
                self.fail_if(
                    builder.compare(Comparison.GE, depth, self.max_depth), FailureKind.RECURSION, message
                )
            context.append(depth)
        builder.append(replace(instruction, operands=(*context, *instruction.operands)))

    def fail_if(self, condition: Value, kind: FailureKind, message: str) -> None:
        assert condition.type is bool_
        with self.builder.when(condition):
            self.lower_fail(Instruction(Op.FAIL, span=self.builder.span, attribute=kind, text=(message,)))

    def lower_print(self, instruction: Instruction) -> None:
        self._pass_values(instruction.operands)
        self._report(self.site(instruction))

    lower_printf = lower_print

    def lower_fail(self, instruction: Instruction) -> None:
        """Jump to the function's one call that reports failures. A call for each would compile slowly."""
        builder = self.builder
        self._pass_values(instruction.operands)
        builder.move(self._failed_site, self.site(instruction))
        if self._failure:
            builder.jump(self._failure)
            return
        self._failure = Block()
        builder.jump(self._failure)
        builder.start(self._failure)
        self._report(self._failed_site)
        stop(builder, Wait.FAILED)

    def _scratch(self) -> Value:
        return self.builder.value(
            Op.ADDRESS_OF, Pointer(Space.LOCAL), variable=self._reported, attribute=Storage.STACK
        )

    def _pass_values(self, values: Sequence[Value]) -> None:
        for index, value in enumerate(values):
            self.builder.store(self._scratch(), value, 8 * index)

    def _report(self, site: Value) -> None:
        this_thread(self.builder).set("site", site)
        report = this_launch(self.builder).get("report", type_=RAW)
        self.builder.emit(Op.CALL_ADDRESS, report, self.reporting_thread(), self._scratch())

    def reporting_thread(self) -> Value:
        """The `Thread` that the launch's `report` is given."""
        return THREAD
