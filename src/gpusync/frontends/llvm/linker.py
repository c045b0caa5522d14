"""Decide which copies of a module's functions one kernel's program needs.

Nearly all of clang's calls are inlined by now. A span's `caller` is fixed when a function is translated,
so any other function has a copy for each of its calls.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from gpusync.frontends.llvm.positions import Positions
from gpusync.frontends.llvm.symbols import Symbols
from gpusync.ir.program import Function, Register
from gpusync.ir.source import Span

MOST_COPIED_STATEMENTS, DEEPEST_COPY = 50_000, 16
"""Past either limit, and in a recursion, calls share one copy, whose findings lack the path of calls."""


class Instance(NamedTuple):
    """One copy of a function, whose body may still have to be translated."""

    name: str
    function: Function
    caller: Span | None
    path: tuple[str, ...]
    """The functions from the kernel down to this copy. It is empty for the copy that calls share."""


class Linker:
    def __init__(
        self, symbols: Symbols, positions: Positions, kernel: str, target: str, lanes: int, cooperative: bool
    ) -> None:
        self.symbols = symbols
        self.index = symbols.index
        self.positions = positions
        self.target = target
        self.lanes = lanes
        self.cooperative = cooperative
        self.routines: dict[Hashable, Function] = {}
        self.kernel = Instance(kernel, Function(kernel, span=self.start(kernel, None)), None, (kernel,))
        self.untranslated = [self.kernel]
        self.instances: dict[tuple[str, Span | None], Instance] = {}
        self.unmodelled: set[str] = set()
        """The features in these functions that are not modelled, even those that no thread can reach."""
        self._copied = 0

    @property
    def is_cdna(self) -> bool:
        """On CDNA, one counter covers both loads and stores, and a block's waves share their L1 cache."""
        return self.target.startswith("gfx9")

    def callee(self, name: str, call: Span, parent: Instance) -> Function:
        """The copy of a function for this call. It has a parameter or a result for each leaf of LLVM's."""
        path = (*parent.path, name)
        is_copied = len(path) <= DEEPEST_COPY and self._copied < MOST_COPIED_STATEMENTS
        key = name, call if is_copied and parent.path and name not in parent.path else None
        if key not in self.instances:
            header = self.index.header(name)
            parameters = [Register(leaf.held) for each in header.parameters for _, leaf in each.type.leaves]
            results = tuple(leaf.held for _, leaf in header.result.leaves)
            function = Function(name[:64], parameters, results, span=self.start(*key))
            self.instances[key] = Instance(name, function, key[1], path if key[1] else ())
            self.untranslated.append(self.instances[key])
            self._copied += len(self.index.functions[name].body)
        return self.instances[key].function

    def start(self, name: str, caller: Span | None) -> Span:
        subprogram = self.index.header(name).metadata.get("!dbg", "")
        own = Span(self.index.file, self.index.functions[name].header.number, caller=caller)
        return self.positions.own_span(subprogram, caller) or own
