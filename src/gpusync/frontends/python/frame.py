"""One call of a function while it is being compiled: its names, and where its jumps lead."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpusync.frontends.python.context import Context
from gpusync.frontends.python.definitions import Definition
from gpusync.frontends.python.values import Value
from gpusync.frontends.python.variables import Variables
from gpusync.ir.source import CompileError, Span

Located = ast.stmt | ast.expr


@dataclass(eq=False)
class Frame:
    context: Context
    definition: Definition
    """The function whose source holds this code."""
    variables: Variables
    assigned: frozenset[str]
    caller: Span | None
    enclosing: Frame | None = None
    """For a lambda or a nested function, the call in which it was made."""
    jumps: dict[type[ast.stmt], Callable[[], None]] = field(default_factory=dict)
    """How `break`, `continue` and `return` leave from here."""
    block: Callable[[Value], None] | None = None
    """In a context manager, compiles the `with` block in the place of a `yield`."""
    is_kernel: bool = False

    def locate(self, node: Located) -> None:
        """Give `node`'s position to the instructions and errors that follow."""
        file, library = self.definition.span.file, self.definition.span.library
        position = node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
        self.context.builder.span = Span(file, *position, self.caller, library)

    @contextmanager
    def jumping(self, jumps: dict[type[ast.stmt], Callable[[], None]]) -> Iterator[None]:
        """Redirect these jumps for the length of the `with` block."""
        outer = self.jumps
        self.jumps = outer | jumps
        try:
            yield
        finally:
            self.jumps = outer

    def look_up(self, name: str) -> Value:
        if name in self.assigned or name in self.variables.state:
            if self.variables.builder is not self.context.builder:
                raise CompileError(
                    f"a helper with inline=False cannot reach {name}", fix="pass it as an argument"
                )
            return self.variables.read(name)
        if self.enclosing:
            return self.enclosing.look_up(name)
        return self.context.outer.name(self.definition.function, name)


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda or a function written inside a kernel or a helper."""

    node: ast.Lambda | ast.FunctionDef
    signature: inspect.Signature
    enclosing: Frame

    @property
    def __name__(self) -> str:
        return getattr(self.node, "name", "lambda")


@dataclass(frozen=True, eq=False)
class Manager:
    """A call of a helper that yields. It is compiled once `with` supplies the block."""

    run: Callable[[Callable[[Value], None]], None]
    runs_once: bool = False
    """Whether it is known to run the block just once, so that the block need not be compiled as a loop."""


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes under `node` that belong to the same scope."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        child = pending.pop()
        yield child
        if not isinstance(child, ast.Name | ast.FunctionDef | ast.Lambda | ast.GeneratorExp | ast.ListComp):
            pending += ast.iter_child_nodes(child)


@functools.lru_cache(maxsize=4096)
def assigned_names(node: ast.AST) -> frozenset[str]:
    names = set()
    for child in _own_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            names.add(child.id)
        elif isinstance(child, ast.FunctionDef):
            names.add(child.name)
    return frozenset(names)
