"""Decide which copies of a module's functions one kernel's program needs.

A span's `caller` is fixed when a function is translated, so a function is copied wherever reports must tell
its callers apart. One that holds an aligned barrier gets a copy for each path of calls. A library's function
gets one for each call that the user wrote.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import NamedTuple

from gpusync.frontends.ptx.positions import Positions
from gpusync.frontends.ptx.symbols import Symbols
from gpusync.frontends.ptx.syntax import Declaration
from gpusync.frontends.ptx.variables import layout
from gpusync.frontends.refusals import Malformed
from gpusync.ir.program import Function, Register
from gpusync.ir.source import Span
from gpusync.ir.types import Pointer, Space, uint64

LOCAL = Pointer(Space.LOCAL)
ALIGNED_BARRIER = re.compile(r"bar\.(?!warp)|barrier\.(?!cluster).*aligned")
MOST_COPIED_STATEMENTS = 200_000
"""Past this many, further calls share one copy, and findings in it lack the path of calls."""


def passed_size(declaration: Declaration) -> int:
    """The bytes of a function's parameter or result. Up to 8 travel in a uint64, and more by pointer."""
    if "reg" in declaration.qualifiers and layout(declaration).size > 8:
        raise Malformed(f"the register {declaration.name} is too wide to be passed")
    return max(layout(declaration).size, 8)


class Instance(NamedTuple):
    """One copy of a function, whose body may still have to be translated."""

    name: str
    function: Function
    caller: Span | None
    parent: Instance | None


class Linker:
    def __init__(self, symbols: Symbols, kernel: str, cooperative: bool) -> None:
        self.symbols = symbols
        self.cooperative = cooperative
        self.allocation: Span | None = None
        """The kernel's first `tcgen05.alloc`, if it has any."""
        self.routines: dict[Hashable, Function] = {}
        self.kernel = Instance(kernel, Function(kernel, span=self._start(kernel, None)), None, None)
        self.untranslated = [self.kernel]
        self.instances: dict[tuple[str, Span | None], Instance] = {}
        self.unmodelled: set[str] = set()
        """The features in these functions that are not modelled, even those that no thread can reach."""
        self._copied = 0

    def callee(self, name: str, call: Span, parent: Instance) -> Function:
        ancestor: Instance | None = parent
        while ancestor and ancestor.name != name:
            ancestor = ancestor.parent
        if ancestor:
            return ancestor.function
        key = name, self._distinguishing(name, call)
        if key not in self.instances:
            self.instances[key] = Instance(name, self._declare(*key), key[1], parent)
            self.untranslated.append(self.instances[key])
            self._copied += len(self.symbols.body(name).statements) if key[1] else 0
        return self.instances[key].function

    def _distinguishing(self, name: str, call: Span) -> Span | None:
        if self._copied > MOST_COPIED_STATEMENTS:
            return None
        if self.symbols.reaches(name, ALIGNED_BARRIER):
            return call
        return call.user if self._start(name, None).library and not call.user.library else None

    def _start(self, name: str, caller: Span | None) -> Span:
        positions = Positions(self.symbols.index, caller)
        statements = self.symbols.body(name).statements
        first = next((position for position, each in enumerate(statements) if each.kind == "loc"), None)
        if first is not None:
            positions.follow(statements, first)
        return positions.at(self.symbols.index.functions[name].header.line)

    def signature(self, name: str) -> tuple[list[int], list[int]]:
        """The `passed_size` of each result and each parameter."""
        header = self.symbols.header(name)
        return [*map(passed_size, header.results)], [*map(passed_size, header.parameters)]

    def _declare(self, name: str, caller: Span | None) -> Function:
        """A new IR function. Its parameters are pointers to the large results, and then the arguments."""
        results, arguments = self.signature(name)
        parameters = [Register(LOCAL) for size in results if size > 8]
        parameters += [Register(LOCAL if size > 8 else uint64) for size in arguments]
        returned = tuple(uint64 for size in results if size == 8)
        return Function(name[:64], parameters, returned, span=self._start(name, caller))
