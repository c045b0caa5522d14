"""Branches, calls and returns."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.frontends.addresses import each_callee
from gpusync.frontends.llvm import opencl
from gpusync.frontends.llvm.calls import assembly, builtin_named
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.frame import Frame
from gpusync.frontends.llvm.instructions.table import Statement, means
from gpusync.frontends.llvm.tokens import name_of
from gpusync.frontends.llvm.types import I1, LIMB, VOID, Kind, Type, pointer
from gpusync.frontends.llvm.values import Typed, as_unsigned, fresh
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.frontends.sources import readable
from gpusync.ir.attributes import FailureKind
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op

_WITH_METADATA = ("llvm.dbg.", "llvm.experimental.noalias.")
"""These only inform a compiler, and their arguments are metadata."""


def _label(statement: Statement) -> str:
    statement.tokens.expect("label")
    return statement.tokens.name("%")


@means("br")
def branch(statement: Statement) -> None:
    tokens, code, frame = statement.tokens, statement.code, statement.frame
    if tokens.peek() == "label":
        code.jump(frame.edge(_label(statement)))
        return
    tokens.expect("i1")
    condition = statement.value(I1).one
    tokens.expect(",")
    if_true = _label(statement)
    tokens.expect(",")
    if_false = _label(statement)
    if condition.constant is None:
        code.branch(condition.value, frame.edge(if_true), frame.edge(if_false))
    else:
        code.jump(frame.edge(if_true if condition.constant else if_false))


@means("switch")
def switch(statement: Statement) -> None:
    tokens, code, frame = statement.tokens, statement.code, statement.frame
    chosen = statement.typed().require(Kind.INTEGER)
    if chosen.type.bits > LIMB:
        raise Unsupported(f"a switch on {chosen.type}")
    tokens.expect(",")
    default, cases = _label(statement), {}
    tokens.expect("[")
    while not tokens.accept("]"):
        case = statement.typed()
        if case.type is not chosen.type or case.one.constant is None:
            raise Malformed(f"a case must be a constant of {chosen.type}")
        tokens.expect(",")
        cases[case.one.constant] = _label(statement)
    number = as_unsigned(chosen.one)
    if number.constant is not None:
        code.jump(frame.edge(cases.get(number.constant, default)))
        return
    edges = {label: frame.edge(label) for label in dict.fromkeys([*cases.values(), default])}
    targets = (*(edges[label] for label in cases.values()), edges[default])
    code.do(Op.SWITCH, number, *map(number.like, cases), targets=targets)


@means("ret")
def return_(statement: Statement) -> None:
    type_, frame = statement.tokens.type(), statement.frame
    if type_ is not frame.header.result or (type_ is not VOID and frame.instance is frame.linker.kernel):
        raise Malformed(f"this function cannot return {type_}")
    statement.code.do(Op.RETURN, *(() if type_ is VOID else statement.value(type_).parts))


@means("unreachable")
def unreachable(statement: Statement) -> None:
    message = (
        "a thread has reached a place that the compiler takes to be unreachable, such as a missing return"
    )
    statement.code.fail(FailureKind.VALUE, message)


@means("call")
def call(statement: Statement) -> Typed | None:
    tokens, frame = statement.tokens, statement.frame
    space = tokens.skip_to_type()
    result = tokens.type()
    tokens.skip_parentheses()  # These are the types of a variadic function's parameters.
    if tokens.accept("asm"):
        tokens.accept_any(("sideeffect", "alignstack", "inteldialect", "unwind"))
        text = name_of(tokens.next())
        tokens.expect(",")
        constraints = name_of(tokens.next())
        value = assembly.run(_arguments(statement, "asm", result), text, constraints.split(","))
    elif tokens.peek().startswith("@"):
        name = frame.linker.symbols.resolved(tokens.name("@"))
        if name.startswith(_WITH_METADATA):
            tokens.rest()
            return None
        value = _call_by_name(_arguments(statement, name, result))
    else:
        address = statement.value(pointer(space)).one
        value = _call_indirectly(_arguments(statement, "", result), address)
    return None if result is VOID else value


def _arguments(statement: Statement, name: str, result: Type) -> Call:
    tokens, arguments, alignments = statement.tokens, [], []
    tokens.expect("(")
    for _ in tokens.items(")"):
        type_ = tokens.type()
        alignments.append(tokens.attributes().alignment or 1)
        arguments.append(statement.value(type_))
    tokens.rest()  # These are the attributes of the function, and bundles of operands.
    return Call(statement.frame, name, arguments, alignments, result)


def _call_by_name(call: Call) -> Typed:
    index, name = call.frame.index, call.name
    if builtin := builtin_named(name):
        return builtin(call)
    if name not in index.functions:
        if index.is_opencl:
            return opencl.call_builtin(call)
        raise Unsupported(f"the function {readable(name)}")
    if index.functions[name].is_kernel or not _fits(call.frame, name, call.arguments, call.result):
        raise Malformed(f"{name} cannot be called with these arguments and this result")
    return _call(call, name)


def _fits(frame: Frame, name: str, arguments: Sequence[Typed], result: Type) -> bool:
    header = frame.index.header(name)
    return header.result is result and [each.type for each in header.parameters] == [
        each.type for each in arguments
    ]


def _call(call: Call, name: str) -> Typed:
    code, frame = call.code, call.frame
    callee = frame.linker.callee(name, code.span, frame.instance)
    operands = (part.value for argument in call.arguments for part in argument.parts)
    results = code.values(Op.CALL, callee.results, *operands, callee=callee)
    return Typed(call.result, [Num(code, register) for register in results])


def _call_indirectly(call: Call, address: Num) -> Typed:
    frame, symbols, result = call.frame, call.frame.linker.symbols, fresh(call.code, call.result)
    fitting = (name for name in symbols.address_taken if _fits(frame, name, call.arguments, call.result))
    for name in each_callee(address, {name: symbols.function_addresses[name] for name in fitting}):
        for register, part in zip(result.parts, _call(call, name).parts, strict=True):
            register.assign(part)
    return result
