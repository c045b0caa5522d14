"""Cut long chains of integer arithmetic, on which LLVM's NVPTX back end would take quadratic time.

Its strength reduction expresses each integer as a sum over everything that it was computed from. A `freeze`
stops that search, and costs no instruction.
"""

from __future__ import annotations

import re

LONGEST = 32
_ARITHMETIC = re.compile(r"(%[\w.]+) = ((?:add|sub|mul|shl) (?:n[us]w )*(i\d+) (\S+), (\S+))$", re.MULTILINE)


def cut_chains(optimised: str) -> str:
    """Freeze each value that ends a chain of `LONGEST` operations. Optimising again would undo this."""
    lengths: dict[str, int] = {}

    def cut(line: re.Match[str]) -> str:
        name, operation, type_, *operands = line.groups()
        lengths[name] = (1 + max(lengths.get(operand, 0) for operand in operands)) % LONGEST
        # LLVM numbers its nameless values in order, so the new value needs a name.
        uncut = f"%uncut.{name[1:]}"
        return line[0] if lengths[name] else f"{uncut} = {operation}\n{name} = freeze {type_} {uncut}"

    return _ARITHMETIC.sub(cut, optimised)
