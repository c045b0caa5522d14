"""Calls: of primitives, casts and records, and of helpers, which are inlined or become functions."""

from __future__ import annotations

import ast
import collections
import enum
import functools
import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import BuiltinMethodType, FunctionType

from gpusync.frontends.python import members, storage
from gpusync.frontends.python.annotations import declared_type
from gpusync.frontends.python.context import STANDARD, Primitive
from gpusync.frontends.python.definitions import Definition, Helper, is_const, record_fields
from gpusync.frontends.python.float8 import builder_for
from gpusync.frontends.python.frame import Closure, Frame, Manager, assigned_names
from gpusync.frontends.python.inference import Inference
from gpusync.frontends.python.literals import literals_of
from gpusync.frontends.python.operators import fold
from gpusync.frontends.python.outer import Outer
from gpusync.frontends.python.promotion import convert
from gpusync.frontends.python.signature import ArrayUse, ConstantArgument
from gpusync.frontends.python.statements import Statements
from gpusync.frontends.python.storage import HeldNumber, StaticType
from gpusync.frontends.python.values import (
    Array,
    Number,
    Origin,
    Partial,
    Record,
    Value,
    as_dtype,
    describe,
    is_static,
)
from gpusync.frontends.python.variables import Unreachable, Variables
from gpusync.ir.builder import Builder
from gpusync.ir.dead_code import remove_dead_code
from gpusync.ir.ops import Op
from gpusync.ir.program import Function, Register, Traits, Variable
from gpusync.ir.source import CompileError, Span
from gpusync.ir.types import Scalar, Space, int64

MOST_PASSES = 200
DEEPEST_INLINING = 32

Edited = Callable[[Definition], Definition]
"""Gives the definition to compile in place of this one, as when the checker tries a fix."""


class Compiler:
    """The `Context` of one program."""

    builder: Builder
    _inference: Inference
    _visits: collections.Counter[Span]

    def __init__(self, traits: Traits, edited: Edited | None = None) -> None:
        self.traits = traits
        self.kernel: Function | None = None
        self._edited = edited
        self.outer = Outer()
        self.arrays: dict[str, ArrayUse] = {}
        self.assigning = ""
        self.entered = frozenset[Origin]()
        self.reserved: tuple[tuple[Builder, Array], ...] = ()
        self.singletons: dict[Helper, tuple[Variable, Scalar]] = {}
        self._functions: dict[Hashable, Function] = {}
        self._results: dict[Function, StaticType] = {}
        self.builder, self._inference, self._visits = (
            Builder(Function("")),
            Inference(),
            collections.Counter(),
        )

    def build(self, function: Function, body: Callable[[], None]) -> None:
        """Fill `function`, with as many passes as it takes for the types of its variables to settle."""
        outer = self.builder, self._inference, self._visits
        self._inference = inference = Inference()
        try:
            for _ in range(MOST_PASSES):
                function.blocks = []
                self.builder, self._visits = builder_for(function, self.traits), collections.Counter()
                self.builder.span = function.span
                try:
                    with suppress(Unreachable):
                        body()
                except CompileError as error:
                    error.at = error.at or self.builder.span
                    if not inference.may_mend():
                        raise
                    inference.restart(finished=False)
                    continue
                except RecursionError:
                    fix = "split it over several statements"
                    raise CompileError("this is nested too deeply", at=self.builder.span, fix=fix) from None
                if inference.settled():
                    remove_dead_code(function)
                    return
                inference.restart(finished=True)
            raise CompileError(
                "the types of this function's variables cannot be inferred",
                at=function.span,
                fix="annotate them",
            )
        finally:
            self.builder, self._inference, self._visits = outer

    def scope(self) -> Variables:
        site = self.builder.span
        self._visits[site] += 1
        call = self._inference.number((site, self._visits[site]))
        self._inference.expand()
        return Variables(self.builder, self._inference, call, self.traits.checks)

    def method(self, owner: Value, name: str) -> Value:
        return members.get_attribute(self, owner, name)

    def call(self, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
        if isinstance(function, Partial):
            return self.call(function.function, *function.arguments, *arguments, **keywords)
        if isinstance(function, functools.partial):
            given = self.outer.lift(function.args, "an argument")
            named = {name: self.outer.lift(value, name) for name, value in function.keywords.items()}
            return self.call(function.func, *given, *arguments, **(named | keywords))
        if isinstance(function, Hashable):
            function = STANDARD.get(function, function)
        if isinstance(function, Primitive):
            return self._primitive(function, arguments, keywords)
        if isinstance(function, Helper):
            return self._helper(function, arguments, keywords)
        if isinstance(function, Closure):
            bound = _bind(function, function.signature, arguments, keywords)
            bound.apply_defaults()
            return self.inline(function.enclosing.definition, bound.arguments, closure=function)
        if dtype := as_dtype(function):
            if len(arguments) != 1 or keywords:
                raise CompileError(f"{dtype}() takes one number")
            return Number(convert(self.builder, arguments[0], dtype, wrap=True))
        if isinstance(function, type) and record_fields(function) is not None:
            return self._record(function, arguments, keywords)
        if isinstance(function, Record) and "__call__" in dir(function.cls):
            return self.call(self.method(function, "__call__"), *arguments, **keywords)
        constant_method = isinstance(function, BuiltinMethodType) and isinstance(
            function.__self__, int | float | str | tuple
        )
        if (constant_method or isinstance(function, enum.EnumType)) and is_static(arguments) and not keywords:
            return self.outer.lift(fold(function, *arguments), "the result")
        is_python = isinstance(getattr(function, "__wrapped__", function), FunctionType)
        own = is_python and not function.__module__.startswith("numpy")
        fix = "decorate it with @gs.function" if own else "write it out with operators, math and gs"
        raise CompileError(f"{describe(function)} cannot be called in a kernel", fix=fix)

    def _primitive(
        self, function: Primitive, arguments: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Value:
        try:
            return function.rule(self, *arguments, **keywords)
        except TypeError:
            _bind(function, function.__signature__, arguments, keywords)
            raise

    def _record(self, cls: type, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Record:
        signature = inspect.signature(cls)
        if list(signature.parameters) != list(record_fields(cls) or ()) or hasattr(cls, "__post_init__"):
            fix = "create it on the host, and pass it as an argument"
            raise CompileError(f"{cls.__name__} runs code of its own when it is created", fix=fix)
        values = self._with_defaults(_bind(cls, signature, arguments, keywords))
        for name, parameter in signature.parameters.items():
            if dtype := as_dtype(
                parameter.annotation if parameter.annotation not in (int, float, bool) else None
            ):
                values[name] = self.call(dtype, values[name])
        return Record(cls, values)

    def _with_defaults(self, bound: inspect.BoundArguments) -> dict[str, Value]:
        given = set(bound.arguments)
        bound.apply_defaults()
        return {name: x if name in given else self.outer.lift(x, name) for name, x in bound.arguments.items()}

    def _helper(self, helper: Helper, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
        definition = helper.definition
        if helper.check_positions:
            helper.check_positions(arguments, keywords.keys())
        values = self._with_defaults(_bind(helper, definition.signature, arguments, keywords))
        if inspect.isgeneratorfunction(definition.function):
            return Manager(lambda block: self.inline(definition, values, block=block))
        if helper.inline:
            return self.inline(definition, values)
        types = {}
        for name, value in values.items():
            annotation = definition.signature.parameters[name].annotation
            if declared := declared_type(definition, annotation):
                value = values[name] = storage.coerce(self.builder, value, declared)
            types[name] = (
                ConstantArgument(value)
                if is_const(annotation) and is_static(value)
                else storage.map_numbers(_as_parameter, storage.type_of(value))
            )
            for leaf in storage.leaves(types[name]):
                if isinstance(leaf, ConstantArgument) and _holds_registers(leaf.value):
                    raise CompileError(f"{name} cannot be passed to a helper with inline=False")
        function = self._function(definition, types)
        if function not in self._results:
            fix = "annotate its result, as in `-> gs.int64` or `-> None`"
            raise CompileError(f"{definition.name} calls itself, so its result's type must be given", fix=fix)
        operands = [
            x for name, type_ in types.items() for x in storage.flatten(self.builder, values[name], type_)
        ]
        results = self.builder.values(Op.CALL, function.results, *operands, callee=function)
        return storage.assemble(self._results[function], iter(results))

    def inline(
        self,
        definition: Definition,
        arguments: dict[str, Value],
        *,
        closure: Closure | None = None,
        block: Callable[[Value], None] | None = None,
        outermost: bool = False,
        is_kernel: bool = False,
    ) -> Value:
        """Compile a function's body here, and give its result."""
        caller = None if outermost else self.builder.span
        if caller and len(stack := list(caller.stack())) > DEEPEST_INLINING:
            fix = "write a loop, or use @gs.function(inline=False) and annotate the result"
            at = caller._replace(caller=stack[-1])
            raise CompileError(f"{definition.name} calls itself without end at compile time", at=at, fix=fix)
        definition = self._edited(definition) if self._edited else definition
        node = closure.node if closure else definition.tree
        variables, assigned = self.scope(), assigned_names(node)
        enclosing = closure.enclosing if closure else None
        frame = Frame(
            self, definition, variables, assigned, caller, enclosing, block=block, is_kernel=is_kernel
        )
        variables.begin(sorted(assigned))
        if not closure:
            variables.declared = dict(_declared(definition))
        for name, value in arguments.items():
            (variables.assign if name in assigned else variables.bind)(name, value)
        body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        return Statements(frame).function_body(body)

    def host_function(self, helper: Value) -> Function:
        definition = helper.definition
        declared = _declared(definition)
        for name in definition.signature.parameters.keys() - declared.keys():
            raise CompileError(f"{name} needs an annotation that gives its type", at=definition.span)
        return self._function(definition, {name: declared[name] for name in definition.signature.parameters})

    def _function(self, definition: Definition, types: dict[str, StaticType]) -> Function:
        """A helper as a function of its own, for these types."""
        key = definition, *types.values()
        if key in self._functions:
            return self._functions[key]
        parameters = [Register(held) for type_ in types.values() for held in storage.register_types(type_)]
        function = self._functions[key] = Function(definition.name, parameters, span=definition.span)

        def returns(type_: StaticType) -> None:
            self._results[function] = type_
            function.results = tuple(storage.register_types(type_))

        def body() -> None:
            registers = iter(parameters)
            values = {name: storage.assemble(type_, registers) for name, type_ in types.items()}
            result = self.inline(definition, values, outermost=True)
            returns(storage.type_of(result))
            own = storage.origins(self._results[function]).difference(*map(storage.origins, types.values()))
            if any(origin.space is Space.LOCAL for origin in own):
                message = f"{definition.name} returns a local array, which ends with the call"
                raise CompileError(message, fix="let the caller declare it, or leave out inline=False")
            self.builder.emit(Op.RETURN, *storage.flatten(self.builder, result, self._results[function]))

        if declared := _declared(definition).get("return"):
            returns(declared)
        elif definition.signature.return_annotation in (None, "None"):
            returns(ConstantArgument(None))
        try:
            self.build(function, body)
        except CompileError:
            del self._functions[key]
            raise
        self._results.setdefault(function, ConstantArgument(None))
        return function


@functools.lru_cache(maxsize=4096)
def _declared(definition: Definition) -> dict[str, StaticType]:
    """The parameters, and the result, whose annotations fix their types."""
    annotations = inspect.get_annotations(definition.function)
    types = {name: declared_type(definition, x) for name, x in annotations.items()}
    return {name: type_ for name, type_ in types.items() if type_}


def _as_parameter(number: HeldNumber) -> HeldNumber:
    """A parameter's type, without its literal value, so that one compilation serves all literals.

    0 and 1 are kept, since sums and products start with them and any dtype holds them.
    """
    if number.weak and number.literals in ({0}, {1}) and number.dtype is int64:
        return number
    return HeldNumber(number.dtype, number.weak, literals_of(Number(Register(number.dtype), number.weak)))


def _holds_registers(constant: Value) -> bool:
    return isinstance(constant, Partial | Manager) or not is_static(constant)


def _bind(
    function: Value, signature: inspect.Signature, arguments: tuple[Value, ...], keywords: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        names = ", ".join(
            str(parameter.replace(annotation=parameter.empty)) for parameter in signature.parameters.values()
        )
        raise CompileError(
            f"{function.__name__}(): {error}", fix=f"call it as {function.__name__}({names})"
        ) from None
