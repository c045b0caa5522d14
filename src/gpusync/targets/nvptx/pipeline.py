"""Take LLVM text to PTX, with no more work than the program can gain from."""

from __future__ import annotations

import functools

from gpusync.ir.flow import loops
from gpusync.ir.ops import Op
from gpusync.ir.program import Program
from gpusync.ir.types import Pointer, Space
from gpusync.targets.llvm import Machine
from gpusync.targets.llvm_text import scalar
from gpusync.targets.nvptx.chains import cut_chains
from gpusync.targets.nvptx.chips import Chip
from gpusync.targets.nvptx.emitter import NvptxEmitter
from gpusync.targets.nvptx.libdevice import libdevice
from gpusync.targets.nvptx.shifts import hide_guards, shifts_by_a_variable
from gpusync.targets.nvptx.unrolling import FULL_UNROLL

SHORT, LONG = 100, 2000
"""The instructions in a program that is short enough for QUICK_PASSES, and long enough for `cut_chains`."""
QUICK_PASSES = ("sroa", "instruction_combine", "simplify_cfg")
UNRESOLVED_POINTERS = (Pointer(Space.GENERIC), Pointer(Space.LOCAL))


@functools.cache
def _machine(chip: Chip, level: int) -> Machine:
    return Machine("nvptx64-nvidia-cuda", chip.name, f"+ptx{chip.ptx}", opt=level)


def to_ptx(emitter: NvptxEmitter) -> str:
    text = emitter.text()
    if _is_straightforward(emitter.program) and not emitter.library_calls:
        machine = _machine(emitter.chip, 0)
        module = machine.parse(text)
        machine.run_passes(module, QUICK_PASSES)
    else:
        machine = _machine(emitter.chip, 2)
        if emitter.unrolled:
            # Unroll now and drop the requests that remain, for each of which LLVM would print a warning.
            text = machine.simplified(text).replace(FULL_UNROLL, '!{!"unmet"}')
        module = machine.parse(text, [libdevice(emitter.library_calls)] if emitter.library_calls else [])
        machine.optimise(module)
    edits = [hide_guards] if shifts_by_a_variable(emitter.program) else []
    if sum(1 for _ in emitter.program.instructions()) > LONG:
        edits.append(cut_chains)
    if edits:
        text = str(module)
        if (edited := functools.reduce(lambda text, edit: edit(text), edits, text)) != text:
            module = machine.parse(edited)
    return machine.assembly(module)


def _is_straightforward(program: Program) -> bool:
    """Whether it is short, with no loop, call, stack or integer division. ptxas then optimises it enough."""
    instructions = list(program.instructions())
    if len(instructions) > SHORT or program.helpers or loops(program.kernel):
        return False
    return not any(
        instruction.op in (Op.PRINT, Op.FAIL)
        or (instruction.op in (Op.DIV, Op.REM) and scalar(instruction.results[0]).is_integer)
        or any(result.type in UNRESOLVED_POINTERS for result in instruction.results)
        for instruction in instructions
    )
