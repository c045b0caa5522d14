"""Check that a program is well formed: that it keeps to the declarations in `ir/ops.py`.

A malformed program is a bug in a front end or a pass, never in a user's kernel. So launches do not run the
verifier; the tests run it on every program that they compile. It does not check what depends on a target,
such as whether an optional operation exists there, or on values at run time.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from operator import attrgetter

from gpusync.ir.attributes import AccessKind, AtomicOp, BarrierKind, MathFunction, Reduction
from gpusync.ir.ops import VALID_ORDERS, Effect, Op
from gpusync.ir.patterns import CLASSES, matches
from gpusync.ir.printer import FunctionPrinter, Printer
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.source import NOWHERE
from gpusync.ir.types import Order, Pointer, Scalar, Type, float32

Types = tuple[Type, ...]

_OPTIONAL_FIELDS = (
    *("order", "scope", "space", "is_one_space", "agent"),
    *("targets", "callee", "variable", "text", "symbol"),
)
_optional_values = attrgetter(*_OPTIONAL_FIELDS)
_UNSET = _optional_values(Instruction(Op.MOVE))
_ORDERS = VALID_ORDERS | {
    # The kernel language allows a relaxed fence, but emits nothing for it.
    Op.FENCE: tuple(order for order in Order if order is not Order.RELAXED),
    Op.CLUSTER_ARRIVE: (Order.RELAXED, Order.RELEASE),
    Op.SYNC_WAVE: (Order.RELAXED, Order.ACQ_REL),
}
_ACCESS_KINDS = {
    AccessKind.VOLATILE: (Op.ATOMIC_LOAD, Op.ATOMIC_STORE),
    AccessKind.ELEMENTWISE: (Op.ATOMIC_LOAD, Op.ATOMIC_STORE),
    AccessKind.NONCOHERENT: (Op.LOAD,),
    AccessKind.BROADCAST: (Op.LOAD,),
    AccessKind.MBARRIER: (Op.STORE, Op.ATOMIC_LOAD),
    AccessKind.ALLOCATED: (Op.STORE,),
    AccessKind.PAIR_ALLOCATED: (Op.STORE,),
    AccessKind.DISCARD: (Op.STORE,),
    AccessKind.TENSOR_MAP: (Op.LOAD,),
    AccessKind.MAP_SOURCE: (Op.LOAD,),
    AccessKind.CORRECTION: (Op.ATOMIC_CAS,),
}
_ON_INTEGERS = (
    *(AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR, AtomicOp.INC, AtomicOp.DEC, AtomicOp.MBARRIER),
    *(Reduction.AND, Reduction.OR, Reduction.XOR),
)
_WIDEST_ATOMIC = 16


class MalformedProgram(Exception):
    """The message says what is wrong, and quotes the instruction with the source line that it came from."""


def verify(program: Program) -> None:
    """Raise `MalformedProgram` for the first fault that is found."""
    functions = set(program.functions)
    if len(functions) != len(program.functions):
        raise MalformedProgram(f"a function is listed twice in the program of {program.kernel.name}")
    for function in program.functions:
        _FunctionVerifier(program, functions, function).run()


class _FunctionVerifier:
    def __init__(self, program: Program, functions: set[Function], function: Function) -> None:
        self._program = program
        self._functions = functions
        self._function = function
        self._blocks = set(function.blocks)

    def run(self) -> None:
        function = self._function
        if not function.blocks:
            raise self._error("the function has no blocks")
        if len(self._blocks) != len(function.blocks):
            raise self._error("a block is listed twice")
        if len(set(function.parameters)) != len(function.parameters):
            raise self._error("two parameters are the same register")
        for block in function.blocks:
            if not block.instructions:
                raise self._error("the block is empty", block)
            last = len(block.instructions) - 1
            for position, instruction in enumerate(block.instructions):
                if fault := self._fault(instruction, position == last):
                    raise self._error(fault, block, instruction)

    def _error(
        self, fault: str, block: Block | None = None, instruction: Instruction | None = None
    ) -> MalformedProgram:
        printer = FunctionPrinter(Printer(self._program), self._function)
        where = self._function.name + (f", block {printer.label(block)}" if block else "")
        lines = [f"malformed IR in {where}: {fault}"]
        if instruction:
            lines.append(f"    {printer.instruction(instruction)}")
        span = instruction.span if instruction else self._function.span
        if span != NOWHERE:
            lines += [f"from {span}", span.excerpt()]
        return MalformedProgram("\n".join(filter(None, lines)))

    def _fault(self, instruction: Instruction, is_last: bool) -> str | None:
        op = instruction.op
        if (op.effect is Effect.TERMINATOR) != is_last:
            return (
                "the block does not end with a terminator" if is_last else "a terminator must end its block"
            )
        for result in instruction.results:
            if not isinstance(result, Register):
                return "a result must be a register"
        for operand in instruction.operands:
            if isinstance(operand, Constant) and not _in_range(operand):
                return f"{operand.value!r} is not a value of {operand.type}"
        operands, results = _types(instruction.operands), _types(instruction.results)
        if fault := _local_fault(op, instruction.attribute, instruction.order, operands, results):
            return fault
        if not op.fields and op is not Op.RETURN and _optional_values(instruction) == _UNSET:
            return None  # Most instructions are arithmetic, and refer to nothing else.
        return _stray_field(instruction) or self._reference_fault(instruction, operands, results)

    def _reference_fault(self, instruction: Instruction, operands: Types, results: Types) -> str | None:
        """What is wrong with the blocks, functions, variables and text that the instruction refers to."""
        op, callee, variable = instruction.op, instruction.callee, instruction.variable
        if "targets" in op.fields:
            return self._branch_fault(instruction)
        if op is Op.RETURN and operands != self._function.results:
            return f"the function returns {_listed(self._function.results)}, not {_listed(operands)}"
        if op is Op.CALL:
            return self._call_fault(callee, operands, results)
        if op is Op.ADDRESS_OF:
            if (callee is None) == (variable is None):
                return "address_of takes either a variable or a function"
            if variable and results[0] != Pointer(variable.space):
                return f"the variable's address is a {Pointer(variable.space)}"
        if op is Op.CALL_SYMBOL and not instruction.symbol:
            return "call_symbol has no symbol"
        if "text" in op.fields and len(instruction.text) != len(operands) + 1:
            return "the text must have one piece more than there are operands"
        return None

    def _branch_fault(self, branch: Instruction) -> str | None:
        wanted = {Op.JUMP: 1, Op.BRANCH: 2, Op.SWITCH: len(branch.operands)}[branch.op]
        if len(branch.targets) != wanted:
            return f"the number of targets must be {wanted}"
        if not self._blocks.issuperset(branch.targets):
            return "a target is not one of the function's blocks"
        cases = branch.operands[1:]
        if len({case for case in cases if isinstance(case, Constant)}) != len(cases):
            return "the cases must be distinct constants"
        return None

    def _call_fault(self, callee: Function | None, operands: Types, results: Types) -> str | None:
        if callee is None or callee not in self._functions:
            return "the callee is not one of the program's functions"
        if operands != _types(callee.parameters):
            return f"the callee takes {_listed(_types(callee.parameters))}, not {_listed(operands)}"
        if results != callee.results:
            return f"the callee returns {_listed(callee.results)}, not {_listed(results)}"
        return None


@functools.cache
def _local_fault(op: Op, attribute: object, order: Order, operands: Types, results: Types) -> str | None:
    """What is wrong with the types, attribute or order, if anything. Few combinations occur."""
    name = op.name.lower()
    if not matches(op.types, operands, results):
        return f"{name} is declared as `{op.types}`, and has {_listed(operands)} -> {_listed(results)}"
    is_misplaced = isinstance(attribute, AccessKind) and op not in _ACCESS_KINDS[attribute]
    if not isinstance(attribute, op.attribute) or is_misplaced:
        return (
            f"{name} needs an attribute"
            if attribute is None
            else f"{name} cannot have the attribute {attribute!r}"
        )
    if op in _ORDERS and order not in _ORDERS[op]:
        return f"{name} cannot have the order {order.name.lower()}"
    if isinstance(attribute, MathFunction) and len(operands) != attribute.arity:
        return f"the number of operands of {attribute} must be {attribute.arity}"
    if attribute in _ON_INTEGERS and operands[1] not in CLASSES["integer"]:
        return f"{name}.{attribute} needs integers"
    if op is Op.NAMED_BARRIER and bool(results) != (attribute in (BarrierKind.SYNC, BarrierKind.REDUCE)):
        return "a named barrier has a result if, and only if, the thread synchronizes at it"
    if op is Op.ATOMIC_LOAD and (len(operands) == 2) != (attribute is AccessKind.MBARRIER):
        return "an atomic load has a parity if, and only if, it tests an mbarrier"
    if op is Op.ATOMIC_UPDATE and results not in ((), operands[1:]):
        return "an update gives as many values as it takes, or none"
    if op is Op.ATOMIC_UPDATE and len(operands) > 2 and attribute not in (AtomicOp.ADD, AtomicOp.EXCHANGE):
        return f"{name}.{attribute} takes no vector"
    if op is Op.CONVERT and operands[0] in CLASSES["narrow"] and results[0] is not float32:
        return "a narrow float converts only to float32"
    if op is Op.BITCAST and _bits(operands[0]) != _bits(results[0]):
        return "a bitcast cannot change the width"
    if (
        op in (Op.ATOMIC_LOAD, Op.ATOMIC_STORE)
        and sum(each.size for each in results or operands[1:]) > _WIDEST_ATOMIC
    ):
        return f"an atomic access has at most {_WIDEST_ATOMIC} bytes"
    return None


def _stray_field(instruction: Instruction) -> str | None:
    for field, value, unset in zip(_OPTIONAL_FIELDS, _optional_values(instruction), _UNSET, strict=True):
        if value != unset and field not in instruction.op.fields:
            return f"{instruction.op.name.lower()} takes no {field}"
    return None


def _in_range(constant: Constant) -> bool:
    type_, value = constant.type, constant.value
    if isinstance(type_, Scalar) and type_ in CLASSES["float"]:
        return True
    if isinstance(type_, Scalar) and not type_.is_float:
        return isinstance(value, int) and type_.min <= value <= type_.max
    return isinstance(value, int) and 0 <= value < 1 << _bits(type_)


def _bits(type_: Type) -> int:
    return type_.bits if isinstance(type_, Scalar) else 8 * type_.size


def _types(values: Iterable[Value]) -> Types:
    return tuple([value.type for value in values])


def _listed(types: Types) -> str:
    return f"({', '.join(map(str, types))})"
