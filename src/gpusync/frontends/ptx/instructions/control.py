"""Branches, calls and the ends of a thread (PTX ISA 9.7.12 and 9.7.19)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpusync.frontends.addresses import each_callee, place_pointer, text_at
from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.frame import Frame, Parameter, Slot
from gpusync.frontends.ptx.operation import U64, Operation
from gpusync.frontends.ptx.syntax import FloatBits, Group, Name, Operand
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.frontends.sources import readable
from gpusync.ir.attributes import FailureKind
from gpusync.ir.numbers import Num, Place
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Value, Variable
from gpusync.ir.types import UNSIGNED, Space, bool_, uint32, uint64

Passed = Slot | Parameter | Place | Num
"""An argument or a result. A `Place` is a parameter too large for a register, and a `Num` a constant."""


def _name(operand: Operand) -> str:
    if not isinstance(operand, Name) or operand.offset:
        raise Malformed("expected a name")
    return operand.text


@means("bra {uni}")
def branch(op: Operation, label: Operand) -> None:
    op.code.jump(op.frame.label(_name(label)))


@means("brx idx {uni}")
def branch_by_index(op: Operation, index: Operand, table: Operand) -> None:
    tables = [scope.tables[_name(table)] for scope in op.frame.scopes if _name(table) in scope.tables]
    if not tables:
        raise Malformed(f"there are no .branchtargets named {_name(table)}")
    chosen, targets, beyond = op.word(index), [*map(op.frame.label, tables[-1])], Block()
    op.code.do(Op.SWITCH, chosen, *map(chosen.like, range(len(targets))), targets=(*targets, beyond))
    op.code.start(beyond)
    op.code.fail(
        FailureKind.VALUE, f"the index {{}} is outside this table of {len(targets)} branches", chosen
    )


def _bits(passed: Slot | Parameter | Num) -> Num:
    if isinstance(passed, Parameter):
        return passed.bits
    value = passed.read() if isinstance(passed, Slot) else passed
    return (value if value.type is bool_ else value.unsigned).to(uint64)


def receive(into: Slot | Parameter, bits: Num) -> None:
    if isinstance(into, Parameter):
        into.bits.assign(bits)
    else:
        into.read().assign(bits.to(UNSIGNED.get(into.type.bits, bool_)).view(into.read().type))


def leave(frame: Frame) -> None:
    frame.code.do(Op.RETURN, *map(_bits, frame.results))


@means("ret {uni}")
def return_(op: Operation) -> None:
    leave(op.frame)


@means("call {uni}")
def call(op: Operation, *operands: Operand) -> None:
    """`call (results), callee, (arguments), prototype`, in which only the callee is always there."""
    rest = list(operands)
    results = _passed(op, rest.pop(0)) if rest and isinstance(rest[0], Group) else []
    if not rest:
        raise Malformed("the function to call is missing")
    callee, arguments = rest[0], _passed(op, rest[1]) if rest[1:] and not isinstance(rest[1], Name) else []
    name, index = _name(callee), op.frame.symbols.index
    if op.frame.find(name):
        _call_indirectly(op, op.read(callee, U64), results, arguments)
    elif name in index.functions and not index.functions[name].is_kernel:
        if _fits(op, name, [], arguments):
            results = []  # Numba declares a result for a C function that has none, and the linker allows it.
        elif not _fits(op, name, results, arguments):
            raise Malformed(f"the arguments or results do not match those of {name}")
        _call(op, name, results, arguments)
    elif name in SYSTEM_CALLS and SYSTEM_CALLS[name][1] == len(arguments):
        SYSTEM_CALLS[name][0](op, results, arguments)
    elif name in index.declared:
        raise Unsupported(f"the external function {readable(name)}")
    else:
        raise Malformed(f"there is no function {name}")


def _passed(op: Operation, group: Operand) -> list[Passed]:
    passed: list[Passed] = []
    for item in group.items if isinstance(group, Group) else [group]:
        if isinstance(item, int | FloatBits):
            passed.append(op.code.constant(uint64, item if isinstance(item, int) else item.bits))
            continue
        symbol = op.frame.look_up(_name(item))
        if not isinstance(symbol, Slot | Parameter | Place) or not _is_passable(symbol):
            raise Malformed(f"{_name(item)} cannot be passed")
        passed.append(symbol)
    return passed


def _is_passable(symbol: Passed) -> bool:
    if not isinstance(symbol, Place):
        return True
    is_local = not isinstance(symbol.base, Variable) or symbol.base.space is Space.LOCAL
    return is_local and symbol.offset == 0 and (symbol.size or 0) > 8


def _fits(op: Operation, name: str, results: Sequence[Passed], arguments: Sequence[Passed]) -> bool:
    sizes = [
        [each.size if isinstance(each, Place) else 8 for each in group] for group in (results, arguments)
    ]
    return tuple(sizes) == op.frame.linker.signature(name)


def _call(op: Operation, name: str, results: Sequence[Passed], arguments: Sequence[Passed]) -> None:
    code, frame = op.code, op.frame
    callee = frame.linker.callee(name, code.span, frame.instance)
    operands: list[Value] = [
        place_pointer(code, each) if isinstance(each, Place) else _bits(each).value
        for each in (*(result for result in results if isinstance(result, Place)), *arguments)
    ]
    returned = code.values(Op.CALL, callee.results, *operands, callee=callee)
    _deliver(
        [result for result in results if not isinstance(result, Place)], [Num(code, r) for r in returned]
    )


def _deliver(results: Sequence[Passed], values: Sequence[Num]) -> None:
    for result, value in zip(results, values, strict=False):
        if not isinstance(result, Slot | Parameter):
            raise Malformed("a result must be a register or a parameter")
        receive(result, value)


def _call_indirectly(
    op: Operation, address: Num, results: Sequence[Passed], arguments: Sequence[Passed]
) -> None:
    symbols = op.frame.symbols
    fitting = (name for name in symbols.address_taken if _fits(op, name, results, arguments))
    for name in each_callee(address, {name: symbols.function_addresses[name] for name in fitting}):
        _call(op, name, results, arguments)


def _printf(op: Operation, results: Sequence[Passed], arguments: Sequence[Passed]) -> None:
    if any(isinstance(argument, Place) for argument in arguments):
        raise Malformed("vprintf takes two pointers")
    op.code.do(
        Op.PRINTF, *(op.code.pointer(_bits(each)) for each in arguments if not isinstance(each, Place))
    )
    _deliver(results, [op.code.constant(uint64, 0)])


def _assert_fail(op: Operation, results: Sequence[Passed], arguments: Sequence[Passed]) -> None:
    place = arguments[0].place if isinstance(arguments[0], Parameter) else None
    op.code.fail(FailureKind.ASSERT, text_at(place) or "an assertion failed")


SYSTEM_CALLS: dict[str, tuple[Callable[[Operation, Sequence[Passed], Sequence[Passed]], None], int]] = {
    "vprintf": (_printf, 2),
    "__assertfail": (_assert_fail, 5),
}
"""The functions that the driver provides, each with its number of arguments."""


@means("exit")
def exit_(op: Operation) -> None:
    op.code.do(Op.EXIT)


@means("trap", "brkpt")
def trap(op: Operation) -> None:
    needs_workspace = not op.frame.linker.cooperative and op.code.span.library
    hint = "; a grid sync does that if the launch is not cooperative" if needs_workspace else ""
    op.code.fail(FailureKind.TRAP, f"the kernel executed `{op.form.mnemonic}`{hint}")


@means("nanosleep u32")
def sleep(op: Operation, nanoseconds: Operand) -> None:
    op.code.do(Op.SLEEP, op.read(nanoseconds).to(uint32))


@means("griddepcontrol launch_dependents|wait")
def grid_dependency(op: Operation) -> None:
    op.code.do(Op.GRID_WAIT if "wait" in op.form else Op.LAUNCH_DEPENDENTS)


@means("setmaxnreg inc|dec sync aligned u32", "pmevent {mask}")
def no_effect(op: Operation, amount: Operand = 0) -> None:
    """The CPU has neither register budgets nor performance counters."""
