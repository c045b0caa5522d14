"""Compile a front end's long arithmetic routines separately, and always with the vectoriser.

A matrix product spends nearly all its time in one such routine, and its kernel is too large to optimise.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from gpusync.ir.layout import RAW
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Constant, Function, Program
from gpusync.ir.source import NOWHERE
from gpusync.targets.cpu import jit
from gpusync.targets.cpu.emitter import HostEmitter

LONG = 500
"""A routine is long if it has more instructions than this."""


class Routine(NamedTuple):
    text: str
    symbol: str
    library: jit.Library


ROUTINES: dict[int, Routine] = {}
"""The routines that have been loaded, by address."""


def with_arithmetic_apart(program: Program) -> Program:
    """The program without its long routines. Calls of them are changed in place, to calls of addresses."""
    addresses = {each: _address(each) for each in program.helpers if _is_long_arithmetic(each)}
    for block in (block for function in program.functions for block in function.blocks if addresses):
        for index, call in enumerate(block.instructions):
            if call.op is Op.CALL and call.callee in addresses:
                operands = Constant(RAW, addresses[call.callee]), *call.operands
                block.instructions[index] = replace(
                    call, op=Op.CALL_ADDRESS, operands=operands, callee=None, attribute=None
                )
    return Program(program.kernel, [each for each in program.helpers if each not in addresses])


def _is_long_arithmetic(function: Function) -> bool:
    ops = [each.op for each in function.instructions()] if function.span == NOWHERE else []
    return len(ops) > LONG and all(op.effect is Effect.PURE or op in (Op.JUMP, Op.RETURN) for op in ops)


def _address(function: Function) -> int:
    emitter = HostEmitter(Program(function))
    return routine_address(emitter.text(), emitter.exports[function])


@functools.cache
def routine_address(text: str, symbol: str) -> int:
    library = jit.Library(jit.cached_object_code(text, jit.Effort.VECTOR), [symbol])
    ROUTINES[library[symbol]] = Routine(text, symbol, library)
    return library[symbol]
