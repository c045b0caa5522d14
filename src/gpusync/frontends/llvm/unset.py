"""Keep the value of a variable that is declared and not set, so that the checker can find a use of it.

In a register that value would be `undef`, which LLVM folds away, with any branch that it decides. So each
variable starts as the address of an external symbol, about which LLVM can assume nothing. Wherever that is
still mentioned after the passes, the front end reads local memory that nobody has written.
"""

from __future__ import annotations

import itertools
import re

from gpusync.frontends.llvm.index import Index
from gpusync.frontends.llvm.positions import Positions
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Variable
from gpusync.ir.types import Space, uint64

PREFIX = "gpusync.unset."
"""Before the variable's name, this makes that of its symbol."""
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_TYPES = "|".join(["i8|i16|i32|i64|ptr[^,]*", *_FLOAT_BITS])
_SCALAR = re.compile(rf"%(?!retval|coerce)([A-Za-z_]\w*) = alloca ({_TYPES}), (align \d+),", re.ASCII)
"""clang's own temporaries have a dot or a hyphen in their names, or else have one of these two."""
_LEFT_IN_MEMORY = re.compile(rf"(?m)^  store [^@\n]*@{re.escape(PREFIX)}.*, align \d+\n")
"""Of the stores of such an address, only those that `with_unset_values` has added lack a source position."""


def with_unset_values(text: str) -> str:
    """Start each scalar variable of the user's functions with its symbol's address."""
    index, lines, names = Index(text, "clang's IR"), text.split("\n"), set()
    positions = Positions(index, text)
    for header, body in index.functions.values():
        subprogram = re.search(r" !dbg (!\d+)", header.text)
        span = subprogram and positions.own_span(subprogram[1], None)
        if not span or span.library:
            continue
        # The inliner moves only the first run of allocas to the caller's entry, so no store may split it.
        allocas = [*itertools.takewhile(lambda line: " = alloca " in line.text, body[1:])]
        for found in filter(None, (_SCALAR.match(line.text) for line in allocas)):
            name, type_, alignment = found.groups()
            store = f"store {type_} {_address_as(type_, name)}, ptr addrspace(5) %{name}, {alignment}"
            lines[allocas[-1].number - 1] += f"\n{store}"
            names.add(name)
    symbols = (f"@{PREFIX}{name} = extern_weak addrspace(1) global i8, align 1" for name in sorted(names))
    return "\n".join([*lines, *symbols])


def _address_as(type_: str, name: str) -> str:
    bits = _FLOAT_BITS.get(type_) or (64 if type_.startswith("ptr") else int(type_[1:]))
    integer = f"ptrtoint (ptr addrspace(1) @{PREFIX}{name} to i{bits})"
    cast = "bitcast" if type_ in _FLOAT_BITS else "inttoptr"
    return integer if type_ == f"i{bits}" else f"{cast} (i{bits} {integer} to {type_})"


def without_needless_stores(text: str) -> str:
    """A variable that has stayed in memory is unset there already."""
    return _LEFT_IN_MEMORY.sub("", text)


def unset_value(code: Code, symbol: str) -> Num:
    name = symbol.removeprefix(PREFIX)
    memory = code.address_of(Variable(name, Space.LOCAL, 8, 8, span=code.span))
    return code.compute(Op.LOAD, uint64, memory, symbol=name)
