"""A `with` block, which is compiled between `__enter__` and `__exit__` or in the place of a `yield`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from contextlib import suppress

from gpusync.frontends.python.context import fail_if
from gpusync.frontends.python.frame import Frame, Manager, assigned_names
from gpusync.frontends.python.values import Record, Value, describe
from gpusync.frontends.python.variables import Label, State, Unreachable
from gpusync.ir.attributes import Comparison, FailureKind
from gpusync.ir.program import Constant, Register
from gpusync.ir.source import CompileError
from gpusync.ir.types import uint32

NO_JUMP = 0


class With:
    """Compiles one `with`. A jump out of its block is noted, and made once the manager has finished."""

    def __init__(self, frame: Frame, node: ast.With, block: Callable[[Value], None]) -> None:
        self._frame = frame
        self._node = node
        self._block = block
        self._builder = frame.context.builder
        self._variables = frame.variables
        self._pending = Register(uint32)
        self._codes: dict[type[ast.stmt], int] = {}
        self._falls_through = False

    def run(self, manager: Value) -> None:
        context, entered, at = self._frame.context, manager, self._builder.span
        if isinstance(manager, Record) and hasattr(manager.cls, "__enter__"):
            entered = context.call(context.method(manager, "__enter__"))
        elif not isinstance(manager, Manager):
            fix = "use a record with __enter__ and __exit__, or a helper that yields"
            raise CompileError(f"{describe(manager)} is not a context manager", fix=fix)
        self._builder.move(self._pending, Constant(uint32, NO_JUMP))
        if not isinstance(entered, Manager):
            self._once(entered)
        elif entered.runs_once:
            entered.run(self._once)
        else:
            self._at_each_yield(entered)
        self._builder.span = at
        if isinstance(manager, Record) and (
            hasattr(manager.cls, "__exit__") or not isinstance(entered, Manager)
        ):
            context.call(context.method(manager, "__exit__"), None, None, None)
        self._make_pending_jump()

    def _once(self, entered: Value, end: Label | None = None) -> None:
        end = end or Label()
        jumps: dict[type[ast.stmt], Callable[[], None]] = {
            way: functools.partial(self._note_jump, way, end) for way in self._frame.jumps
        }
        with self._frame.jumping(jumps), suppress(Unreachable):
            self._block(entered)
            self._falls_through = True
            self._variables.go_to(end)
        self._variables.land(end)

    def _note_jump(self, way: type[ast.stmt], end: Label) -> None:
        self._builder.move(self._pending, Constant(uint32, self._codes.setdefault(way, len(self._codes) + 1)))
        self._variables.go_to(end)

    def _at_each_yield(self, manager: Manager) -> None:
        """The manager may run the block any number of times, so it is compiled as a loop's body is."""
        builder, variables = self._builder, self._variables
        may_jump = any(
            isinstance(each, ast.Return | ast.Break | ast.Continue) for each in ast.walk(self._node)
        )
        ends: list[State] = []

        def block(entered: Value) -> None:
            variables.state, start, end = dict(loop.before), Label(), Label()
            if may_jump:
                variables.branch(builder.compare(Comparison.EQ, self._pending, NO_JUMP), start, end)
                variables.land(start)
            self._once(entered, end)
            self._frame.locate(self._node)
            variables.repeat(loop, ())
            ends.append(variables.state)

        with variables.loop(assigned_names(self._node)) as loop:
            manager.run(block)
            variables.merge([loop.before, *ends])

    def _make_pending_jump(self) -> None:
        builder = self._builder
        jumps = [(code, self._frame.jumps[way]) for way, code in self._codes.items()]
        last = jumps.pop()[1] if jumps and not self._falls_through else None
        for code, jump in jumps:
            with builder.when(builder.compare(Comparison.EQ, self._pending, code)):
                jump()
        if last:
            if self._frame.context.traits.checks:
                skipped = builder.compare(Comparison.EQ, self._pending, NO_JUMP)
                fail_if(
                    builder,
                    skipped,
                    FailureKind.VALUE,
                    ("the context manager skipped its block, which must run because it always jumps out",),
                )
            last()
            raise Unreachable
