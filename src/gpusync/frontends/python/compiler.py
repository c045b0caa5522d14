"""Compile a Python function to a program: a kernel for the types of its arguments, or code for the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpusync.frontends.python import arrays, storage
from gpusync.frontends.python.calls import Compiler, Edited
from gpusync.frontends.python.definitions import Definition, record_fields
from gpusync.frontends.python.signature import (
    Argument,
    ArrayArgument,
    ArrayUse,
    Compilation,
    ConstantArgument,
    NumberArgument,
    TupleArgument,
)
from gpusync.frontends.python.values import Array, Number, Origin, Record, Value, Weak
from gpusync.ir.ops import Op
from gpusync.ir.program import Function, Program, Register, Traits
from gpusync.ir.types import Pointer, Space, Type, int64

HOST = Traits(lanes=32, features=frozenset(["atomic.float_min_max"]), checks=False)


def compile_kernel(
    definition: Definition, arguments: tuple[Argument, ...], traits: Traits, edited: Edited | None = None
) -> Compilation:
    """`arguments` has one entry for each parameter, in order."""
    compiler, kernel = Compiler(traits, edited), Function(definition.name, span=definition.span)
    compiler.kernel = kernel

    def body() -> None:
        kernel.parameters = []
        named = zip(definition.signature.parameters, arguments, strict=True)
        values = {name: _receive(compiler, name, argument) for name, argument in named}
        for set_up, singleton in list(compiler.singletons.items()):
            compiler.call(set_up, arrays.declared(compiler.builder, *singleton))
        compiler.inline(definition, values, outermost=True, is_kernel=True)
        compiler.builder.emit(Op.RETURN)

    compiler.build(kernel, body)
    # The first build found the singletons, which the kernel must set up at its start.
    if compiler.singletons:
        compiler.build(kernel, body)
    outer = compiler.outer
    return Compilation(_program([kernel]), list(compiler.arrays.values()), outer.is_current, outer.watched())


def compile_host_functions(helpers: Sequence[Callable[..., object]]) -> Program:
    """Helpers whose parameters are all annotated, as C functions. They are the program's first functions."""
    compiler = Compiler(HOST)
    return _program([compiler.host_function(helper) for helper in helpers])


def _program(roots: list[Function]) -> Program:
    functions = list(roots)
    for function in functions:
        callees = dict.fromkeys(instruction.callee for instruction in function.instructions())
        functions += [callee for callee in callees if callee and callee not in functions]
    return Program(functions[0], functions[1:])


def _parameter(compiler: Compiler, type_: Type) -> Register:
    register = Register(type_)
    compiler.builder.function.parameters.append(register)
    return register


def _receive(compiler: Compiler, name: str, argument: Argument) -> Value:
    """An argument's value, from the parameters that `signature` lists for it."""
    if isinstance(argument, ConstantArgument):
        return compiler.outer.lift(argument.value, name)
    if isinstance(argument, NumberArgument):
        return Number(_parameter(compiler, argument.dtype), Weak.LITERAL if argument.weak else Weak.NO)
    if isinstance(argument, ArrayArgument):
        return _receive_array(compiler, name, argument)
    if isinstance(argument, TupleArgument):
        return tuple(
            _receive(compiler, f"{name}[{place}]", item) for place, item in enumerate(argument.items)
        )
    fields = zip(record_fields(argument.cls) or (), argument.items, strict=True)
    record: Record = storage.group(
        argument.cls, [_receive(compiler, f"{name}.{field}", x) for field, x in fields]
    )
    return (
        compiler.call(compiler.method(record, "__prologue__"))
        if hasattr(record.cls, "__prologue__")
        else record
    )


def _receive_array(compiler: Compiler, name: str, argument: ArrayArgument) -> Array:
    origins = frozenset([Origin(name, Space.GLOBAL)])
    compiler.arrays.setdefault(name, ArrayUse(name, alignment=argument.dtype.size))
    pointer = _parameter(compiler, Pointer(Space.GLOBAL))
    shape = tuple(_parameter(compiler, int64) for _ in range(argument.ndim))
    if argument.contiguous:
        return arrays.contiguous_array(compiler.builder, pointer, argument.dtype, shape, origins)
    strides = tuple(_parameter(compiler, int64) for _ in range(argument.ndim))
    return Array(pointer, argument.dtype, shape, strides, False, origins)
