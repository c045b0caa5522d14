"""The functions through which a scheduler runs a kernel: for one thread, a warp or a whole block.

The loops over threads are here, not in the scheduler, so that LLVM can inline the kernel into them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpusync.ir.attributes import Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.layout import RAW
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Function, Program, Register, Value, Variable
from gpusync.ir.types import Space, bool_, int32, int64, uint32, uint64
from gpusync.targets.cpu.abi import FULL_TANK, Thread, Wait
from gpusync.targets.cpu.coroutines import Resumable
from gpusync.targets.cpu.records import BLOCK, CONTEXT, FUEL, PARAMETERS, THREAD, this_launch, this_thread


def thread_entry(kernel: Resumable) -> Program:
    """`void resume(Thread *)` runs one thread until it stops."""
    builder = Builder(Function("resume", [THREAD]))
    builder.move(BLOCK, this_thread(builder).get("block"))
    _enter(builder, Constant(int32, FULL_TANK))
    _call(builder, kernel)
    builder.emit(Op.RETURN)
    return Program(builder.function, kernel.program.functions)


def warp_entry(kernel: Resumable) -> Program:
    """`uint32 run(Thread *first, uint64 lanes, int32 *fuel)` runs each of the lanes until it stops.

    It returns a bit for each `Wait` that they stopped with. There must be at least one lane.
    """
    first, lanes, fuel, waits = Register(RAW), Register(uint64), Register(RAW), Register(uint32)
    builder = Builder(Function("run", [first, lanes, fuel], (uint32,)))
    builder.move(THREAD, first)
    builder.move(BLOCK, this_thread(builder).get("block"))
    _enter(builder, builder.load(int32, fuel))
    body, end = Block(), Block()
    builder.jump(body)
    builder.start(body)
    lane = builder.convert(builder.value(Op.TRAILING_ZEROS, uint64, lanes), int64)
    builder.move(THREAD, builder.offset(first, builder.binary(Op.MUL, lane, Thread.layout().size)))
    _call(builder, kernel)
    wait = builder.binary(Op.SHL, Constant(uint32, 1), this_thread(builder).get("wait"))
    builder.move(waits, builder.binary(Op.OR, waits, wait))
    builder.move(lanes, builder.binary(Op.AND, lanes, builder.binary(Op.SUB, lanes, 1)))
    builder.branch(builder.compare(Comparison.NE, lanes, 0), body, end)
    builder.start(end)
    builder.store(fuel, builder.load(int32, FUEL))
    builder.emit(Op.RETURN, waits)
    return Program(builder.function, kernel.program.functions)


def block_entry(kernel: Resumable, lanes: int) -> Program:
    """`void run(Block *, int32 *fuel)` runs a block of a kernel that never suspends, until a thread fails."""
    fuel, index = Register(RAW), Register(uint32)
    builder = Builder(Function("run", [BLOCK, fuel]))
    builder.move(THREAD, builder.convert(builder.address_of(thread_variable()), RAW))
    thread, launch = this_thread(builder), this_launch(builder)
    thread.set("block", BLOCK)
    _enter(builder, builder.load(int32, fuel))
    sizes = [launch.get("num_threads", axis) for axis in range(3)]
    with _count(builder, sizes[2]) as z, _count(builder, sizes[1]) as y, _count(builder, sizes[0]) as x:
        for axis, position in enumerate((x, y, z)):
            thread.set("id", position, axis)
        thread.set("lane", builder.binary(Op.AND, index, lanes - 1))
        builder.move(index, builder.binary(Op.ADD, index, 1))
        _call(builder, kernel)
        with builder.when(builder.compare(Comparison.EQ, thread.get("wait"), Wait.FAILED.value)):
            builder.emit(Op.RETURN)
    builder.store(fuel, builder.load(int32, FUEL))
    builder.emit(Op.RETURN)
    return Program(builder.function, kernel.program.functions)


def thread_variable() -> Variable:
    return Variable("thread", Space.LOCAL, Thread.layout().size, 8)


def _enter(builder: Builder, fuel: Value) -> None:
    """Set the rest of CONTEXT. The fuel is a local variable, so that it can live in a register."""
    builder.move(PARAMETERS, this_launch(builder).get("parameters", type_=RAW))
    builder.move(FUEL, builder.convert(builder.address_of(Variable("fuel", Space.LOCAL, 4, 4)), RAW))
    builder.store(FUEL, fuel)


def _call(builder: Builder, kernel: Resumable) -> None:
    areas = [this_thread(builder).get(name, type_=RAW) for name in ("frame", "locals") if kernel.suspends]
    builder.value(Op.CALL, bool_, *CONTEXT, *areas, callee=kernel.program.kernel)


@contextmanager
def _count(builder: Builder, limit: Value) -> Iterator[Value]:
    """A loop from 0 to below `limit`, which is at least 1. It counts in 64 bits, as most indices are."""
    counter, body, end = Register(int64), Block(), Block()
    builder.move(counter, Constant(int64, 0))
    builder.jump(body)
    builder.start(body)
    yield counter
    builder.move(counter, builder.binary(Op.ADD, counter, 1))
    builder.branch(builder.compare(Comparison.LT, counter, builder.convert(limit, int64)), body, end)
    builder.start(end)
