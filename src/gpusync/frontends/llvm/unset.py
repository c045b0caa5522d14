"""Keep the value of a variable that is declared and not set, so that the checker can find a use of it.

In a register that value would be `undef`, which LLVM folds away, together with any branch that it decides. So
each variable starts as the address of an external symbol, about which LLVM can assume nothing. Each mention
of that symbol that survives the passes becomes a read of local memory that nobody has written.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from gpusync.frontends.llvm.index import Index
from gpusync.frontends.llvm.positions import Positions
from gpusync.frontends.llvm.types import Kind, Type
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Variable
from gpusync.ir.types import Space, uint64

PREFIX = "gpusync.unset."
"""A variable's symbol is its name with this prefix."""
MOST_BYTES = 128
"""A larger variable nearly always stays in memory, where the checker sees that it is unset."""
_VARIABLE = re.compile(r"%(?!retval|coerce)([A-Za-z_]\w*) = alloca (.*), align \d+, addrspace\(5\)", re.ASCII)
"""clang's own temporaries have a dot or a hyphen in their names, or else have one of these two."""
_LEFT_IN_MEMORY = re.compile(rf"(?m)^  store [^@\n]*@{re.escape(PREFIX)}.*, align \d+\n")
"""Of the stores of such an address, only those that `with_unset_values` has added lack a source position."""


def with_unset_values(text: str) -> str:
    """Start each part of each variable of the user's functions with its symbol's address."""
    index, lines, names = Index(text, "clang's IR"), text.split("\n"), set()
    positions = Positions(index, text)
    for header, body in index.functions.values():
        subprogram = re.search(r" !dbg (!\d+)", header.text)
        span = subprogram and positions.own_span(subprogram[1], None)
        if not span or span.library:
            continue
        # The inliner moves only the first run of allocas to the caller's entry, so no store may split it.
        allocas = [*itertools.takewhile(lambda line: " = alloca " in line.text, body[1:])]
        for found in filter(None, (_VARIABLE.match(line.text) for line in allocas)):
            with suppress(Malformed, Unsupported):
                lines[allocas[-1].number - 1] += "".join(_stores(found[1], index.tokens(found[2]).type()))
                names.add(found[1])
    symbols = (f"@{PREFIX}{name} = extern_weak addrspace(1) global i8, align 1" for name in sorted(names))
    return "\n".join([*lines, *symbols])


def _stores(name: str, type_: Type) -> Iterator[str]:
    for offset, leaf in type_.leaves if type_.size <= MOST_BYTES else ():
        value = f"ptrtoint (ptr addrspace(1) @{PREFIX}{name} to i{leaf.bits})"
        if leaf.kind is not Kind.INTEGER:
            value = f"{'bitcast' if leaf.kind is Kind.FLOAT else 'inttoptr'} (i{leaf.bits} {value} to {leaf})"
        part = f"%{name}.unset.{offset}"
        yield f"\n{part} = getelementptr i8, ptr addrspace(5) %{name}, i32 {offset}"
        yield f"\nstore {leaf} {value}, ptr addrspace(5) {part}, align 1"


def without_needless_stores(text: str) -> str:
    """Drop the added stores to variables that have stayed in memory, where they are unset anyway."""
    return _LEFT_IN_MEMORY.sub("", text)


def unset_value(code: Code, symbol: str) -> Num:
    name = symbol.removeprefix(PREFIX)
    memory = code.address_of(Variable(name, Space.LOCAL, 8, 8, span=code.span))
    return code.compute(Op.LOAD, uint64, memory, symbol=name)
