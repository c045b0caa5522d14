"""Walk the program's stack with the C++ runtime's unwinder."""

from __future__ import annotations

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, i32, u64
from gpusync.frontends.python.primitives import local_array
from gpusync.ir.layout import I32, U64, Ptr, Struct
from gpusync.programs.process.glue.state import Thread, mixed, shared
from gpusync.programs.process.protocol import FRAMES
from gpusync.runtime.cpu.system import c_call

DEEPEST_STACK = 1 << 18
"""A thread that uses more bytes of stack than this has no fingerprint."""
CALLEE_SAVED = (3, 6, 12, 13, 14, 15)
"""DWARF's numbers for rbx, rbp and r12 to r15."""
GO_ON, STOP = 0, 4


class Walk(Struct):
    pc: U64
    """Where the program will resume. Deeper frames are the glue's, and are left out."""
    frames: Ptr[U64]
    depth: U64
    registers: U64
    """A hash of the registers that the program will find when it resumes."""
    stack_pointer: U64


WALK_WORDS = Walk.layout().size // 8


@function
def walked(pc: U64, frames: Ptr[U64]) -> Walk:
    """Fill `frames` with an address inside each instruction on the way to `pc`, innermost first."""
    walk = Walk.at(address_of(local_array(WALK_WORDS, np.uint64)))
    walk.pc, walk.frames, walk.depth, walk.registers, walk.stack_pointer = pc, frames, 0, 0, 0
    if pc:
        c_call("_Unwind_Backtrace", None, address_of(_visit), walk)
    return walk


@function(inline=False)
def _visit(context: U64, walk: Walk) -> I32:
    was_interrupted = local_array(1, np.int32)
    address = c_call("_Unwind_GetIPInfo", np.uint64, context, was_interrupted)
    if not walk.depth:
        if address != walk.pc:
            return GO_ON
        walk.stack_pointer = c_call("_Unwind_GetCFA", np.uint64, context)
        for register in CALLEE_SAVED:
            walk.registers = mixed(walk.registers, c_call("_Unwind_GetGR", np.uint64, context, i32(register)))
    if not address:
        return STOP
    walk.frames[walk.depth] = address if was_interrupted[0] else address - 1
    walk.depth += 1
    return GO_ON if walk.depth < FRAMES else STOP


@function
def fingerprint(me: Thread, walk: Walk) -> U64:
    """A hash of the thread's registers, its stack and its count of advances, or 0 if one is not known."""
    size = me.stack_top - walk.stack_pointer
    if not shared().counts_stores or not walk.depth or size > DEEPEST_STACK:
        return u64(0)
    stack = Ptr[U64].at(walk.stack_pointer - 8)  # The return address counts too.
    hashed = mixed(walk.registers, me.advances)
    for index in range(size // 8 + 1):
        hashed = mixed(hashed, stack[index])
    return hashed | 1


@function
def count_store(me: Thread, address: U64) -> None:
    """Count a store as progress, unless it is to the stack, which `fingerprint` hashes anyway."""
    here = address_of(local_array(1, np.uint64))
    size = me.stack_top - here
    if size > DEEPEST_STACK or address - here >= size:
        me.advances += 1
