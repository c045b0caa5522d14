"""The context in which an operator or a primitive is compiled, and how a primitive is declared."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from gpusync.frontends.python.definitions import Helper
from gpusync.frontends.python.outer import Outer
from gpusync.frontends.python.signature import ArrayUse
from gpusync.frontends.python.values import Array, Origin, Value
from gpusync.frontends.python.variables import Unreachable, Variables
from gpusync.ir.attributes import FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Function, Traits, Variable
from gpusync.ir.program import Value as Operand
from gpusync.ir.types import Scalar

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Value])


class Context(Protocol):
    builder: Builder
    kernel: Function | None
    """None while only functions for the host are compiled."""
    traits: Traits
    outer: Outer
    arrays: dict[str, ArrayUse]
    assigning: str
    """The variable that the current statement assigns. A new array is named after it."""
    entered: frozenset[Origin]
    """The arrays of the `unnested` blocks that are being compiled."""
    reserved: tuple[tuple[Builder, Array], ...]
    """The arrays of the `reserving` blocks that are being compiled, each with its function's builder."""
    singletons: dict[Helper, tuple[Variable, Scalar]]
    """Each `block_singleton` so far, by the helper that sets it up."""

    def call(self, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
        """Compile a call of anything that a kernel may call."""

    def scope(self) -> Variables:
        """The variables of a new call at the current span."""

    def method(self, owner: Value, name: str) -> Value:
        """A record's method, bound."""

    def host_function(self, helper: Value) -> Function:
        """A helper as a C function, with the types of its annotations."""


class Primitive:
    """A function of the kernel language that the compiler itself supplies."""

    def __init__(self, rule: Callable[..., Value], name: str | None = None) -> None:
        self.rule = rule
        self.__name__ = name or rule.__name__
        self.__doc__ = rule.__doc__

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        parameters = list(inspect.signature(self.rule).parameters.values())[1:]
        return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])

    def __call__(self, *arguments: object, **keywords: object) -> object:
        raise RuntimeError(f"{self.__name__}() can be called only inside a kernel")

    def __repr__(self) -> str:
        return f"<primitive {self.__name__}>"


def primitive(rule: Callable[Concatenate[Context, P], Value]) -> Callable[P, Any]:
    """Declare a primitive: its signature and documentation are those of its rule, less the context."""
    return Primitive(rule)


STANDARD: dict[object, Primitive] = {}
"""The functions of Python and NumPy that kernels may call."""


def implements(*functions: Any) -> Callable[[F], F]:
    def register(rule: F) -> F:
        for function in functions:
            STANDARD[function] = Primitive(rule, function.__name__)
        return rule

    return register


def fail_if(
    builder: Builder, condition: Operand, kind: FailureKind, text: tuple[str, ...], *values: Operand
) -> None:
    """Stop the launch at run time if `condition` holds."""
    if not isinstance(condition, Constant):
        with builder.when(condition):
            builder.emit(Op.FAIL, *values, attribute=kind, text=text)
    elif condition.value:
        builder.emit(Op.FAIL, *values, attribute=kind, text=text)
        raise Unreachable
