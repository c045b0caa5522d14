"""The syntax of statements, and the control flow that they make."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from contextlib import suppress

from gpusync.frontends.python import members, operators, standard, storage
from gpusync.frontends.python.annotations import declared_type
from gpusync.frontends.python.choice import Choice
from gpusync.frontends.python.expressions import OPERATORS, Expressions, refusal
from gpusync.frontends.python.frame import Frame, Manager, assigned_names
from gpusync.frontends.python.loops import Counter
from gpusync.frontends.python.managers import With
from gpusync.frontends.python.values import Range, Value, describe
from gpusync.frontends.python.variables import Label, Unreachable
from gpusync.ir.attributes import FailureKind
from gpusync.ir.ops import Op
from gpusync.ir.program import Block
from gpusync.ir.source import CompileError


class Statements:
    """Compiles statements. Each method raises `Unreachable` if control cannot go past its statement."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.context = frame.context
        self.builder = frame.context.builder
        self.variables = frame.variables
        self.expressions = Expressions(frame)
        self.result = Choice(self.builder, "the result")

    def function_body(self, body: list[ast.stmt]) -> Value:
        """Compile a call to its end, and give its result."""
        variables, end, call = self.variables, Label(), self.builder.span
        self.frame.jumps[ast.Return] = functools.partial(variables.go_to, end)
        with suppress(Unreachable):
            self.run(body)
            self.builder.span = call
            self._give(None)
            variables.go_to(end)
        self.builder.span = call
        variables.land(end)
        return self.result.value()

    def _give(self, value: Value) -> None:
        declared = self.variables.declared.get("return")
        self.result.offer(storage.coerce(self.builder, value, declared) if declared else value)

    def run(self, body: list[ast.stmt]) -> None:
        for node in body:
            self.frame.locate(node)
            visit = getattr(self, f"visit_{type(node).__name__}", None)
            if visit is None:
                raise refusal(node)
            visit(node)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Yield) and self.frame.block:
            self.frame.block(node.value.value and self.expressions.evaluate(node.value.value))
        elif not isinstance(node.value, ast.Constant):
            value = self.expressions.evaluate(node.value)
            if isinstance(value, Manager):
                raise CompileError(
                    "this helper yields, so calling it does nothing", fix="use it in a with statement"
                )
            if callable(value) and isinstance(node.value, ast.Name | ast.Attribute):
                raise CompileError(f"{describe(value)} is not called", fix="add ()")

    def visit_Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def _assign(self, targets: list[ast.expr], expression: ast.expr) -> None:
        self.context.assigning = targets[0].id if isinstance(targets[0], ast.Name) else ""
        value = self.expressions.evaluate(expression)
        self.context.assigning = ""
        for target in targets:
            self.expressions.assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation: object = node.annotation
        if isinstance(annotation, ast.Name | ast.Attribute):
            # It may be a parameter, or an array's dtype. A name that only type checkers know is no error.
            with suppress(CompileError):
                annotation = self.expressions.evaluate(annotation)
        type_ = declared_type(self.frame.definition, annotation)
        if isinstance(node.target, ast.Name) and type_:
            self.variables.declared[node.target.id] = type_
        if node.value:
            self._assign([node.target], node.value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        context, evaluate, target = self.context, self.expressions.evaluate, node.target
        read: Callable[[], Value]
        write: Callable[[Value], None]
        if isinstance(target, ast.Subscript):
            place = context, evaluate(target.value), evaluate(target.slice)
            read, write = (
                functools.partial(members.get_item, *place),
                functools.partial(members.set_item, *place),
            )
        elif isinstance(target, ast.Attribute):
            field = context, evaluate(target.value), target.attr
            read = functools.partial(members.get_attribute, *field)
            write = functools.partial(members.set_attribute, *field)
        else:
            read, write = (
                functools.partial(evaluate, target),
                functools.partial(self.expressions.assign, target),
            )
        self.frame.locate(target)
        old = read()
        operand = evaluate(node.value)
        self.frame.locate(node)
        new = operators.in_place(context, OPERATORS[type(node.op)], old, operand)
        self.frame.locate(target)
        write(new)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise CompileError("a function inside a kernel takes no decorator", fix="leave it out")
        self.variables.assign(node.name, self.expressions.closure(node))

    def visit_Assert(self, node: ast.Assert) -> None:
        holds, fails = Label(), Label()
        self.expressions.condition(node.test, holds, fails)
        with suppress(Unreachable):
            self.variables.land(fails)
            message = self.expressions.evaluate(node.msg) if node.msg else ast.unparse(node.test)
            self.frame.locate(node)
            text = standard.text_of(self.context, [message])
            self.builder.emit(Op.FAIL, *text.operands, attribute=FailureKind.ASSERT, text=text.pieces)
        self.variables.land(holds)

    def visit_If(self, node: ast.If) -> None:
        then, otherwise, done = Label(), Label(), Label()
        self.expressions.condition(node.test, then, otherwise if node.orelse else done)
        self._arm(then, node.body, done)
        self._arm(otherwise, node.orelse, done)
        self.variables.land(done)

    def _arm(self, start: Label, body: list[ast.stmt], done: Label) -> None:
        with suppress(Unreachable):
            self.variables.land(start)
            self.run(body)
            self.variables.go_to(done)

    def visit_Return(self, node: ast.Return) -> None:
        value = node.value and self.expressions.evaluate(node.value)
        self.frame.locate(node)
        if value is not None and self.frame.is_kernel:
            raise CompileError("a kernel returns no value", fix="write it to an array")
        self._give(value)
        self._jump(node)

    def _jump(self, node: ast.stmt) -> None:
        self.frame.jumps[type(node)]()
        raise Unreachable

    visit_Break = visit_Continue = _jump

    def _iteration(self, node: ast.For | ast.While, done: Label) -> None:
        """Compile one iteration of a loop's body, up to where `continue` leads."""
        end, go_to = Label(), self.variables.go_to
        with (
            self.frame.jumping({ast.Break: lambda: go_to(done), ast.Continue: lambda: go_to(end)}),
            suppress(Unreachable),
        ):
            self.run(node.body)
            go_to(end)
        self.variables.land(end)
        self.frame.locate(node)

    def _loop(
        self, node: ast.For | ast.While, exits: tuple[Label, Label], iterate: Callable[[Block], None]
    ) -> None:
        """A loop at run time. `iterate` starts at its head, and ends by jumping back there."""
        with self.variables.loop(assigned_names(node)) as loop, suppress(Unreachable):
            iterate(loop.head)
            self.variables.repeat(loop, exits)

    def visit_While(self, node: ast.While) -> None:
        exhausted, done = Label(), Label()

        def iterate(head: Block) -> None:
            body = Label()
            self.expressions.condition(node.test, body, exhausted)
            self.variables.land(body)
            self._iteration(node, done)
            self.builder.jump(head)

        self._loop(node, (exhausted, done), iterate)
        self._arm(exhausted, node.orelse, done)
        self.variables.land(done)

    def visit_For(self, node: ast.For) -> None:
        value = self.expressions.evaluate(node.iter)
        self.frame.locate(node.iter)
        items, exhausted, done = standard.iterable(self.context, value), Label(), Label()
        with suppress(Unreachable):
            if isinstance(items, Range):
                self._count(node, items, exhausted, done)
            else:
                own = self.variables.renewable(assigned_names(node))
                for item in items:
                    self.variables.renew(own)
                    self.expressions.assign(node.target, item)
                    self._iteration(node, done)
                self.variables.go_to(exhausted)
        self._arm(exhausted, node.orelse, done)
        self.variables.land(done)

    def _count(self, node: ast.For, items: Range, exhausted: Label, done: Label) -> None:
        counter, first = Counter(self.context, items), Label()

        def iterate(head: Block) -> None:
            self.expressions.assign(node.target, items.item(counter.current()))
            self._iteration(node, done)
            self.variables.branch(counter.advance(), Label(head), exhausted)

        self.variables.branch(counter.start(), first, exhausted)
        self.variables.land(first)
        self._loop(node, (exhausted, done), iterate)

    def visit_With(self, node: ast.With) -> None:
        self._with(node, node.items)

    def _with(self, node: ast.With, items: list[ast.withitem]) -> None:
        if not items:
            self.run(node.body)
            return

        def block(entered: Value) -> None:
            if items[0].optional_vars:
                self.expressions.assign(items[0].optional_vars, entered)
            self._with(node, items[1:])

        manager = self.expressions.evaluate(items[0].context_expr)
        self.frame.locate(items[0].context_expr)
        With(self.frame, node, block).run(manager)
