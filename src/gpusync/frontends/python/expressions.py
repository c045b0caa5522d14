"""The syntax of expressions. What they mean for each type is in `operators`, `members` and the primitives."""

from __future__ import annotations

import ast
import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpusync.frontends.python import members, operators, standard
from gpusync.frontends.python.choice import Choice
from gpusync.frontends.python.frame import Closure, Frame, assigned_names
from gpusync.frontends.python.values import Value, describe, is_static
from gpusync.frontends.python.variables import Label, Unreachable
from gpusync.ir.program import Constant
from gpusync.ir.source import CompileError

OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not_in"},
}
REFUSED: dict[type[ast.AST], tuple[str, str | None]] = {
    ast.List: ("lists", "use a tuple, or gs.local_array for values that change"),
    ast.ListComp: ("lists", "write tuple(... for ... in ...), or a loop"),
    ast.Dict: ("dicts", "use a record"),
    ast.DictComp: ("dicts", "use a record"),
    ast.Set: ("sets", "use a tuple"),
    ast.SetComp: ("sets", "use a tuple"),
    ast.Yield: ("generators", "`yield` may only stand alone, in a helper that is used by `with`"),
    ast.YieldFrom: ("generators", "write `with other(): yield`"),
    ast.Try: ("try statements", "test the condition with if"),
    ast.TryStar: ("try statements", "test the condition with if"),
    ast.Raise: ("exceptions", 'write `assert condition, "message"`'),
    ast.Import: ("imports", "import it outside the kernel"),
    ast.ImportFrom: ("imports", "import it outside the kernel"),
    ast.Global: ("global statements", "pass an array, and write to that"),
    ast.Nonlocal: ("nonlocal statements", "return the value, or write to an array"),
    ast.Delete: ("del statements", "leave it out"),
    ast.ClassDef: ("class statements", "define a record outside the kernel"),
    ast.Match: ("match statements", "use if and elif"),
}


def refusal(node: ast.AST) -> CompileError:
    what, fix = REFUSED.get(type(node), (f"{type(node).__name__} syntax", None))
    return CompileError(f"kernels have no {what}", fix=fix)


class Expressions:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.context = frame.context
        self.variables = frame.variables

    def evaluate(self, node: ast.expr) -> Value:
        visit = getattr(self, f"visit_{type(node).__name__}", None)
        if visit is None:
            self.frame.locate(node)
            raise refusal(node)
        return visit(node)

    def condition(self, node: ast.expr, if_true: Label, if_false: Label) -> None:
        """Branch on `node`. The operands of `and` and `or` need no common type here."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self.condition(node.operand, if_false, if_true)
        elif isinstance(node, ast.BoolOp):
            for operand in node.values[:-1]:
                undecided = Label()
                outcomes = (undecided, if_false) if isinstance(node.op, ast.And) else (if_true, undecided)
                self.condition(operand, *outcomes)
                if not undecided.states:
                    return
                self.variables.land(undecided)
            self.condition(node.values[-1], if_true, if_false)
        else:
            with suppress(Unreachable):
                value = self.evaluate(node)
                self.frame.locate(node)
                self.variables.branch(operators.truth(self.context.builder, value), if_true, if_false)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Subscript):
            owner, index = self.evaluate(target.value), self.evaluate(target.slice)
            self.frame.locate(target)
            members.set_item(self.context, owner, index, value)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            self.frame.locate(target)
            members.set_attribute(self.context, owner, target.attr, value)
        elif isinstance(target, ast.Name):
            self.frame.locate(target)
            self.variables.assign(target.id, value)
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            self._unpack(target, value)

    def _unpack(self, target: ast.Tuple | ast.List, value: Value) -> None:
        self.frame.locate(target)
        items, targets = members.as_tuple(value), list(target.elts)
        for place, starred in enumerate(targets):
            if isinstance(starred, ast.Starred) and items is not None and len(items) >= len(targets) - 1:
                end = len(items) - (len(targets) - place - 1)
                items, targets[place] = (*items[:place], items[place:end], *items[end:]), starred.value
        if items is None or len(items) != len(targets):
            raise CompileError(f"cannot unpack {describe(value)} into {len(targets)} names")
        for inner, item in zip(targets, items, strict=True):
            self.assign(inner, item)

    def visit_Constant(self, node: ast.Constant) -> Value:
        if node.value is not None and not isinstance(node.value, int | float | str):
            self.frame.locate(node)
            raise CompileError(f"kernels have no {type(node.value).__name__} values")
        return node.value

    def visit_Name(self, node: ast.Name) -> Value:
        self.frame.locate(node)
        return self.frame.look_up(node.id)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        self.frame.locate(node)
        return members.get_attribute(self.context, owner, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.frame.locate(node)
        return members.get_item(self.context, owner, index)

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def visit_Tuple(self, node: ast.Tuple) -> tuple[Value, ...]:
        return tuple(self._spread(node.elts))

    def _spread(self, nodes: list[ast.expr]) -> Iterator[Value]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from standard.items_of(self.context, self.evaluate(node.value))
            else:
                yield self.evaluate(node)

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        self.frame.locate(node)
        return operators.binary(self.context, OPERATORS[type(node.op)], left, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        value = self.evaluate(node.operand)
        self.frame.locate(node)
        if isinstance(node.op, ast.Not):
            return operators.negation(self.context.builder, value)
        return operators.unary(self.context, OPERATORS[type(node.op)], value)

    def visit_Compare(self, node: ast.Compare) -> Value:
        operands = [self.evaluate(node.left)]

        def link(op: ast.cmpop, right: ast.expr) -> Value:
            listed = isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Set)
            operands.append(tuple(self._spread(right.elts)) if listed else self.evaluate(right))  # type: ignore[attr-defined]
            self.frame.locate(node)
            return operators.compare(self.context, OPERATORS[type(op)], *operands[-2:])

        links = [functools.partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(node, links, stop_on=False)

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        operands = [functools.partial(self.evaluate, operand) for operand in node.values]
        return self._short_circuit(node, operands, stop_on=isinstance(node.op, ast.Or))

    def _short_circuit(
        self, node: ast.expr, operands: list[functools.partial[Value]], stop_on: bool
    ) -> Value:
        """The first operand whose truth is `stop_on`, or else the last."""
        value = operands[0]()
        if len(operands) == 1:
            return value
        self.frame.locate(node)
        truth = operators.truth(self.context.builder, value)
        rest = functools.partial(self._short_circuit, node, operands[1:], stop_on)
        if isinstance(truth, Constant):
            return value if bool(truth.value) == stop_on else rest()
        stop, go_on = Label(), Label()
        self.variables.branch(truth, *((stop, go_on) if stop_on else (go_on, stop)))
        return self._either(node, {stop: lambda: value, go_on: rest})

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        then, otherwise = Label(), Label()
        self.condition(node.test, then, otherwise)
        return self._either(
            node, {then: lambda: self.evaluate(node.body), otherwise: lambda: self.evaluate(node.orelse)}
        )

    def _either(self, node: ast.expr, arms: dict[Label, Callable[[], Value]]) -> Value:
        """The value of whichever arm was taken, in a type that holds both."""
        choice, done = Choice(self.context.builder, "this value"), Label()
        for label, arm in arms.items():
            with suppress(Unreachable):
                self.variables.land(label)
                value = arm()
                self.frame.locate(node)
                choice.offer(value)
                self.variables.go_to(done)
        self.variables.land(done)
        self.frame.locate(node)
        return choice.value()

    def visit_Call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        if function is typing.cast and len(node.args) == 2:
            return self.evaluate(node.args[1])
        match node:
            case ast.Call(_, [ast.GeneratorExp() as items], []) if function is any or function is all:
                return self._any_or_all(items, stop_on=function is any)
        arguments, keywords = list(self._spread(node.args)), {}
        for keyword in node.keywords:
            if keyword.arg is None:
                self.frame.locate(keyword.value)
                raise CompileError("kernels have no ** arguments", fix="name each one")
            keywords[keyword.arg] = self.evaluate(keyword.value)
        self.frame.locate(node)
        return self.context.call(function, *arguments, **keywords)

    def _any_or_all(self, node: ast.GeneratorExp, stop_on: bool) -> Value:
        """`any` or `all` of a generator expression, which stops at the first item that decides it."""
        decided, exhausted = Label(), Label()
        with suppress(Unreachable):
            for item in self._generate(node, node.generators):
                truth, go_on = operators.truth(self.context.builder, item), Label()
                self.variables.branch(truth, *((decided, go_on) if stop_on else (go_on, decided)))
                self.variables.land(go_on)
            self.variables.go_to(exhausted)
        return self._either(node, {decided: lambda: stop_on, exhausted: lambda: not stop_on})

    def visit_Lambda(self, node: ast.Lambda) -> Closure:
        return self.closure(node)

    def closure(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        Parameter, given = inspect.Parameter, node.args
        if given.kwarg or given.kwonlyargs or given.vararg:
            self.frame.locate(node)
            raise CompileError(
                "a function inside a kernel takes only plain parameters", fix="use @gs.function"
            )
        names = [argument.arg for argument in given.posonlyargs + given.args]
        defaults = [Parameter.empty] * (len(names) - len(given.defaults)) + list(
            map(self.evaluate, given.defaults)
        )
        pairs = zip(names, defaults, strict=True)
        parameters = [
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default) for name, default in pairs
        ]
        return Closure(node, inspect.Signature(parameters), self.frame)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> tuple[Value, ...]:
        return tuple(self._generate(node, node.generators))

    def _generate(self, node: ast.GeneratorExp, clauses: list[ast.comprehension]) -> Iterator[Value]:
        """Unroll a generator expression, with a scope of its own for each item."""
        if not clauses:
            yield self.evaluate(node.elt)
            return
        clause, outer = clauses[0], self.frame
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
            outer.locate(node)
            raise CompileError("a generator expression cannot assign with :=", fix="write a loop")
        for item in standard.unrolled(self.context, self.evaluate(clause.iter)):
            outer.locate(node)
            names = assigned_names(clause)
            inner = Expressions(
                Frame(self.context, outer.definition, self.context.scope(), names, outer.caller, outer)
            )
            inner.assign(clause.target, item)
            if all(inner._holds(test) for test in clause.ifs):
                yield from inner._generate(node, clauses[1:])

    def _holds(self, test: ast.expr) -> bool:
        truth = operators.truth(self.context.builder, self.evaluate(test))
        if not isinstance(truth, Constant):
            raise CompileError("a tuple's length cannot depend on a run-time condition", fix="write a loop")
        return bool(truth.value)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        text = standard.text_of(self.context, list(map(self.evaluate, node.values)))
        return text if text.operands else text.pieces[0]

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        specification = self.evaluate(node.format_spec) if node.format_spec else ""
        if is_static((value, specification)):
            converted = (
                {"r": repr, "s": str, "a": ascii}[chr(node.conversion)](value)
                if node.conversion > 0
                else value
            )
            return operators.fold(format, converted, specification)
        if specification:
            raise CompileError(
                "a run-time value takes no format in a kernel", fix="leave out the colon and format"
            )
        return value
