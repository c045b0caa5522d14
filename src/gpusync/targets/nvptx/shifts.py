"""Keep LLVM from miscompiling a shift by a 64-bit count.

Its NVPTX back end turns `x << n if n < 64 else 0` into PTX's shift, which gives 0 past the width by itself.
But that shift reads only 32 bits of the count, so a count of 2^32 would shift by nothing.
"""

from __future__ import annotations

import re

from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Program

GUARD = re.compile(
    r"(%([\w.]+) = icmp (?:samesign )?u[lg]t) i64 (%[\w.]+)(, (?:15|16|31|32|63|64))$", re.MULTILINE
)


def shifts_by_a_variable(program: Program) -> bool:
    return any(
        instruction.op in (Op.SHL, Op.SHR) and not isinstance(instruction.operands[1], Constant)
        for instruction in program.instructions()
    )


def hide_guards(optimised: str) -> str:
    """Have each such comparison read a copy of the count, which ptxas sees through and LLVM does not."""
    copy = r'%copy.\2 = call i64 asm "mov.b64 $0, $1;", "=l,l"(i64 \3)'
    return GUARD.sub(rf"{copy}\n\1 i64 %copy.\2\4", optimised)
