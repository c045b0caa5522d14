"""Write a program as LLVM text: all that does not depend on the target.

A target subclasses `Emitter` and adds a `lower_<op>` method for each operation that is its own. The text is
written directly because `llvmlite.ir` cannot spell sync scopes, address-space allocas or string attributes.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from typing import ClassVar

from gpusync.ir.attributes import AtomicOp, Comparison, MathFunction
from gpusync.ir.flow import Liveness
from gpusync.ir.ops import Op
from gpusync.ir.patterns import CLASSES
from gpusync.ir.program import Constant, Function, Instruction, Program, Register, Value, Variable
from gpusync.ir.source import CompileError
from gpusync.ir.types import Order, Pointer, Scalar, Scope, Space, Type, bfloat16, bool_, float16, float32

ORDERING = {
    Order.RELAXED: "monotonic",
    Order.ACQUIRE: "acquire",
    Order.RELEASE: "release",
    Order.ACQ_REL: "acq_rel",
    Order.SEQ_CST: "seq_cst",
}
FAILED_CAS = {Order.RELEASE: Order.RELAXED, Order.ACQ_REL: Order.ACQUIRE}

# Each row is the spelling for signed, unsigned and float operands.
BINARY = {
    Op.ADD: ("add", "add", "fadd"),
    Op.SUB: ("sub", "sub", "fsub"),
    Op.MUL: ("mul", "mul", "fmul"),
    Op.DIV: ("sdiv", "udiv", "fdiv"),
    Op.REM: ("srem", "urem", ""),
    Op.AND: ("and", "and", ""),
    Op.OR: ("or", "or", ""),
    Op.XOR: ("xor", "xor", ""),
    Op.SHL: ("shl", "shl", ""),
    Op.SHR: ("ashr", "lshr", ""),
}
INTRINSIC = {
    Op.MIN: ("smin", "umin", "minimumnum"),
    Op.MAX: ("smax", "umax", "maximumnum"),
    Op.POPCOUNT: ("ctpop", "ctpop", ""),
    Op.LEADING_ZEROS: ("ctlz", "ctlz", ""),
    Op.TRAILING_ZEROS: ("cttz", "cttz", ""),
    Op.REVERSE_BITS: ("bitreverse", "bitreverse", ""),
}
COMPARISON = {
    Comparison.EQ: ("icmp eq", "icmp eq", "fcmp oeq"),
    Comparison.NE: ("icmp ne", "icmp ne", "fcmp une"),
    Comparison.LT: ("icmp slt", "icmp ult", "fcmp olt"),
    Comparison.LE: ("icmp sle", "icmp ule", "fcmp ole"),
    Comparison.GT: ("icmp sgt", "icmp ugt", "fcmp ogt"),
    Comparison.GE: ("icmp sge", "icmp uge", "fcmp oge"),
}
UPDATE = {
    AtomicOp.ADD: ("add", "add", "fadd"),
    AtomicOp.MIN: ("min", "umin", "fmin"),
    AtomicOp.MAX: ("max", "umax", "fmax"),
    AtomicOp.AND: ("and", "and", ""),
    AtomicOp.OR: ("or", "or", ""),
    AtomicOp.XOR: ("xor", "xor", ""),
    AtomicOp.EXCHANGE: ("xchg", "xchg", "xchg"),
    AtomicOp.INC: ("", "uinc_wrap", ""),
    AtomicOp.DEC: ("", "udec_wrap", ""),
}
NARROW_FLOAT = {float16: "half", bfloat16: "bfloat"}


def spelling(row: tuple[str, str, str], type_: Type) -> str:
    if isinstance(type_, Pointer):
        return row[1]
    return row[2] if type_.is_float else row[0] if type_.is_signed else row[1]


def scalar(value: Value) -> Scalar:
    assert isinstance(value.type, Scalar)
    return value.type


def suffix(type_: Scalar) -> str:
    """How an overloaded intrinsic's name spells a type."""
    return f"{'f' if type_.is_float else 'i'}{type_.bits}"


def symbol_name(name: str, number: str = "") -> str:
    """`name` in the characters that every assembler takes, kept apart from their keywords and libraries."""
    return f"gs{number}_" + re.sub(r"[^A-Za-z0-9_]", "_", name)


class Emitter:
    """Writes one program as LLVM text.

    A `lower_` method returns the text of its one result, or None if it has none or has set them itself.
    A register that is assigned once and before all its uses becomes an SSA value; any other
    gets a stack slot, which LLVM turns into SSA values again.
    """

    ADDRESS_SPACES: ClassVar[dict[Space, int]] = dict.fromkeys(Space, 0)
    STACK_SPACE = 0
    target_name = "this target"

    def __init__(self, program: Program) -> None:
        self.program = program
        self.header: dict[str, None] = {}
        """Declarations, globals and metadata, each once."""
        self.symbols: dict[Function | Variable, str] = {
            program.kernel: "@" + symbol_name(program.kernel.name)
        }
        self.lines: list[str] = []
        self._count = 0

    def text(self) -> str:
        for function in self.program.functions:
            self._function(function)
        return "\n".join([*self.header, *self.lines, ""])

    def linkage(self, function: Function) -> str:
        """The words between `define` and the result type."""
        return "" if function is self.program.kernel else "internal"

    def attributes(self, function: Function) -> str:
        return "nounwind"

    def parameter(self, function: Function, register: Register) -> str:
        """A parameter's type, with any attributes."""
        return self.type(register.type)

    def sync_scope(self, scope: Scope) -> str:
        """The `syncscope(...)` of an atomic, or nothing for the whole system."""
        return ""

    def atomic_metadata(self, instruction: Instruction) -> str:
        """The metadata that follows an atomic update, with its leading comma."""
        return ""

    def load_metadata(self, instruction: Instruction) -> str:
        """The metadata that follows a plain load, with its leading comma."""
        return ""

    def library_math(self, instruction: Instruction) -> str:
        """The name of the function that computes a `MathFunction` that is not exact."""
        return str(instruction.attribute) + ("f" if instruction.results[0].type is float32 else "")

    def type(self, type_: Type) -> str:
        if isinstance(type_, Pointer):
            number = self.ADDRESS_SPACES[type_.space]
            return f"ptr addrspace({number})" if number else "ptr"
        if type_.is_float and type_.bits > 16:
            return "float" if type_ is float32 else "double"
        return f"i{type_.bits}"

    def symbol(self, named: Function | Variable) -> str:
        if named not in self.symbols:
            self.symbols[named] = "@" + symbol_name(named.name, str(len(self.symbols)))
        return self.symbols[named]

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def compute(self, expression: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {expression}")
        return name

    def call(self, result: str, name: str, *arguments: str, attributes: str = "") -> str:
        """Declare and call an external function. Each argument is a type, a space and a value."""
        parameters = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self.header[f"declare {result} @{name}({parameters}) {attributes}"] = None
        return self.invoke(result, f"@{name}", *arguments)

    def invoke(self, result: str, callee: str, *arguments: str, attributes: str = "") -> str:
        text = f"call {result} {callee}({', '.join(arguments)}) {attributes}"
        if result == "void":
            self.line(text)
            return ""
        return self.compute(text)

    def stack_slot(self, type_: str, alignment: int = 8) -> str:
        name = self.fresh()
        self._entry.append(f"{name} = alloca {type_}, align {alignment}, addrspace({self.STACK_SPACE})")
        return name

    def get(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self._constant(value)
        if value in self._slots:
            return self.compute(f"load {self.type(value.type)}, {self._slots[value]}")
        return self._values[value]

    def typed(self, value: Value) -> str:
        return f"{self.type(value.type)} {self.get(value)}"

    def set(self, register: Register, text: str) -> None:
        if register in self._slots:
            self.line(f"store {self.type(register.type)} {text}, {self._slots[register]}")
        else:
            self._values[register] = text

    def _constant(self, constant: Constant) -> str:
        type_, value = constant.type, constant.value
        if isinstance(type_, Pointer):
            return self.compute(f"inttoptr i64 {value} to {self.type(type_)}")
        if type_.is_float and type_.bits > 16:
            return "0x" + struct.pack(">d", value).hex()
        return str(int(value))

    def _function(self, function: Function) -> None:
        self.function = function
        self.labels = {block: f"b{number}" for number, block in enumerate(function.blocks)}
        self._entry: list[str] = []
        self._locals: dict[Variable, str] = {}
        self._values = {register: self.fresh() for register in function.parameters}
        self._slots: dict[Register, str] = {}
        for register, is_live in _needing_slots(function).items():
            type_ = self.type(register.type)
            self._slots[register] = f"ptr addrspace({self.STACK_SPACE}) {self.stack_slot(type_)}"
            if is_live:
                initial = self._values.get(register, "zeroinitializer")
                self._entry.append(f"store {type_} {initial}, {self._slots[register]}")

        parameters = ", ".join(
            f"{self.parameter(function, p)} {self._values[p]}" for p in function.parameters
        )
        result = self._result_type(function.results)
        self.line(f"define {self.linkage(function)} {result} {self.symbol(function)}({parameters})")
        self.line(f"{self.attributes(function)} {{")
        entry = len(self.lines)
        self.line("br label %b0")
        for block in function.blocks:
            self.line(f"{self.labels[block]}:")
            for instruction in block.instructions:
                self.lower(instruction)
        self.line("}")
        self.lines[entry:entry] = self._entry

    def lower(self, instruction: Instruction) -> None:
        op = instruction.op
        if op in BINARY:
            left, right = instruction.operands
            result = self.compute(f"{spelling(BINARY[op], left.type)} {self.typed(left)}, {self.get(right)}")
        elif op in INTRINSIC:
            defined_at_zero = ["i1 false"] if op in (Op.LEADING_ZEROS, Op.TRAILING_ZEROS) else []
            name = spelling(INTRINSIC[op], instruction.operands[0].type)
            result = self._intrinsic(name, instruction, *defined_at_zero)
        elif method := getattr(self, f"lower_{op.name.lower()}", None):
            result = method(instruction)
        else:
            raise CompileError(f"{self.target_name} has no {op.name.lower()}", at=instruction.span)
        if result and instruction.results:
            self.set(instruction.results[0], result)

    def _intrinsic(self, name: str, instruction: Instruction, *extra: str) -> str:
        type_ = scalar(instruction.results[0])
        operands = map(self.typed, instruction.operands)
        return self.call(self.type(type_), f"llvm.{name}.{suffix(type_)}", *operands, *extra)

    def lower_move(self, instruction: Instruction) -> str:
        return self.get(instruction.operands[0])

    def lower_neg(self, instruction: Instruction) -> str:
        (value,) = instruction.operands
        if scalar(value).is_float:
            return self.compute(f"fneg {self.typed(value)}")
        return self.compute(f"sub {self.type(value.type)} 0, {self.get(value)}")

    def lower_mul_high(self, instruction: Instruction) -> str:
        type_ = scalar(instruction.results[0])
        wide, extend = f"i{2 * type_.bits}", "sext" if type_.is_signed else "zext"
        left, right = (self.compute(f"{extend} {self.typed(x)} to {wide}") for x in instruction.operands)
        high = self.compute(f"lshr {wide} {self.compute(f'mul {wide} {left}, {right}')}, {type_.bits}")
        return self.compute(f"trunc {wide} {high} to {self.type(type_)}")

    def lower_math(self, instruction: Instruction) -> str:
        if instruction.attribute_as(MathFunction).is_exact:
            return self._intrinsic(str(instruction.attribute), instruction)
        result, name = self.type(instruction.results[0].type), self.library_math(instruction)
        return self.call(result, name, *map(self.typed, instruction.operands))

    def lower_compare(self, instruction: Instruction) -> str:
        left, right = instruction.operands
        compare = spelling(COMPARISON[instruction.attribute_as(Comparison)], left.type)
        return self.compute(f"{compare} {self.typed(left)}, {self.get(right)}")

    def lower_select(self, instruction: Instruction) -> str:
        return self.compute(f"select {', '.join(map(self.typed, instruction.operands))}")

    def lower_bitcast(self, instruction: Instruction) -> str:
        target = self.type(instruction.results[0].type)
        return self.compute(f"bitcast {self.typed(instruction.operands[0])} to {target}")

    def lower_convert(self, instruction: Instruction) -> str:
        (value,) = instruction.operands
        source, target = value.type, instruction.results[0].type
        if source in CLASSES["narrow"]:
            return self.widen_float(scalar(value), self.get(value))
        if isinstance(target, Scalar) and target in CLASSES["narrow"]:
            return self.narrow_float(target, self.get(value))
        if self.type(source) == self.type(target):
            return self.get(value)
        if isinstance(source, Pointer):
            cast = "addrspacecast" if isinstance(target, Pointer) else "ptrtoint"
        elif isinstance(target, Pointer):
            cast = "inttoptr"
        elif source.is_float and not target.is_float:
            name = f"llvm.{'fptosi' if target.is_signed else 'fptoui'}.sat.{suffix(target)}.{suffix(source)}"
            return self.call(self.type(target), name, self.typed(value))
        elif source.is_float:
            cast = "fpext" if source.bits < target.bits else "fptrunc"
        elif target.is_float:
            cast = "sitofp" if source.is_signed else "uitofp"
        elif source.bits > target.bits:
            cast = "trunc"
        else:
            cast = "sext" if source.is_signed else "zext"
        return self.compute(f"{cast} {self.typed(value)} to {self.type(target)}")

    def widen_float(self, source: Scalar, bits: str) -> str:
        """The float32 that a 16-bit float's bits stand for."""
        if source is float16:
            return self.compute(f"fpext half {self.compute(f'bitcast i16 {bits} to half')} to float")
        high = self.compute(f"shl i32 {self.compute(f'zext i16 {bits} to i32')}, 16")
        return self.compute(f"bitcast i32 {high} to float")

    def narrow_float(self, target: Scalar, number: str) -> str:
        """The bits of the 16-bit float nearest to a float32."""
        if target is float16:
            return self.compute(f"bitcast half {self.compute(f'fptrunc float {number} to half')} to i16")
        # Round with integers, since LLVM would call a library on processors with no bfloat16 instruction.
        bits = self.compute(f"bitcast float {number} to i32")
        odd = self.compute(f"and i32 {self.compute(f'lshr i32 {bits}, 16')}, 1")
        rounded = self.compute(f"add i32 {bits}, {self.compute(f'add i32 {odd}, 32767')}")
        high = self.compute(f"trunc i32 {self.compute(f'lshr i32 {rounded}, 16')} to i16")
        return self.compute(
            f"select i1 {self.compute(f'fcmp uno float {number}, 0.0')}, i16 32767, i16 {high}"
        )

    def lower_offset(self, instruction: Instruction) -> str:
        return self.compute(f"getelementptr i8, {', '.join(map(self.typed, instruction.operands))}")

    def lower_address_of(self, instruction: Instruction) -> str:
        variable = instruction.variable
        if variable is None:
            assert instruction.callee
            return self.symbol(instruction.callee)
        storage, number = f"[{variable.size or 0} x i8]", self.ADDRESS_SPACES[variable.space]
        if variable.space is Space.LOCAL:
            if variable not in self._locals:
                self._locals[variable] = self.stack_slot(storage, variable.alignment)
            return self._locals[variable]
        assert variable.space is Space.SHARED, "a loader gives global variables their addresses"
        linkage, initial = ("external", "") if variable.size is None else ("internal", "undef")
        definition = f"{linkage} addrspace({number}) global {storage} {initial}, align {variable.alignment}"
        self.header[f"{self.symbol(variable)} = {definition}"] = None
        return self.symbol(variable)

    def in_memory(self, values: Sequence[Value]) -> tuple[str, str, int]:
        """How values are stored: the type of one, the type of all, and the alignment. A bool takes a byte."""
        type_ = values[0].type
        item = "i8" if type_ is bool_ else self.type(type_)
        return item, item if len(values) == 1 else f"<{len(values)} x {item}>", len(values) * type_.size

    def unpack(self, results: Sequence[Register], loaded: str) -> None:
        """Set `results` from one value of the type that `in_memory` gives."""
        item, whole, _ = self.in_memory(results)
        for index, result in enumerate(results):
            text = loaded if whole == item else self.compute(f"extractelement {whole} {loaded}, i32 {index}")
            self.set(result, self.compute(f"icmp ne i8 {text}, 0") if result.type is bool_ else text)

    def pack(self, values: Sequence[Value]) -> str:
        item, whole, _ = self.in_memory(values)
        packed = "poison"
        for index, value in enumerate(values):
            text = self.compute(f"zext {self.typed(value)} to i8") if value.type is bool_ else self.get(value)
            insert = f"insertelement {whole} {packed}, {item} {text}, i32 {index}"
            packed = text if whole == item else self.compute(insert)
        return packed

    def lower_load(self, instruction: Instruction) -> None:
        _, whole, alignment = self.in_memory(instruction.results)
        source = f"{self.typed(instruction.operands[0])}, align {alignment}{self.load_metadata(instruction)}"
        self.unpack(instruction.results, self.compute(f"load {whole}, {source}"))

    def lower_store(self, instruction: Instruction) -> None:
        pointer, *values = instruction.operands
        _, whole, alignment = self.in_memory(values)
        self.line(f"store {whole} {self.pack(values)}, {self.typed(pointer)}, align {alignment}")

    def ordering(self, instruction: Instruction) -> str:
        return f"{self.sync_scope(instruction.scope)} {ORDERING[instruction.order]}"

    def lower_atomic_load(self, instruction: Instruction) -> str:
        type_, pointer = instruction.results[0].type, self.typed(instruction.operands[0])
        ordering = self.ordering(instruction)
        return self.compute(f"load atomic {self.type(type_)}, {pointer} {ordering}, align {type_.size}")

    def lower_atomic_store(self, instruction: Instruction) -> None:
        pointer, value = instruction.operands
        operands = f"{self.typed(value)}, {self.typed(pointer)}"
        self.line(f"store atomic {operands} {self.ordering(instruction)}, align {value.type.size}")

    def lower_atomic_update(self, instruction: Instruction) -> str:
        pointer, *values = instruction.operands
        item, bits, size = self.in_memory(values)
        # The IR holds a 16-bit float as its bits.
        type_ = bits.replace(item, NARROW_FLOAT.get(scalar(values[0]), item))
        operand = self.compute(f"bitcast {bits} {self.pack(values)} to {type_}")
        update = spelling(UPDATE[instruction.attribute_as(AtomicOp)], values[0].type)
        ending = f"{self.ordering(instruction)}, align {size}{self.atomic_metadata(instruction)}"
        old = self.compute(f"atomicrmw {update} {self.typed(pointer)}, {type_} {operand} {ending}")
        if instruction.results:
            self.unpack(instruction.results, self.compute(f"bitcast {type_} {old} to {bits}"))
        return ""

    def lower_atomic_cas(self, instruction: Instruction) -> str:
        type_ = instruction.operands[1].type
        operands = ", ".join(map(self.typed, instruction.operands))
        failing = ORDERING[FAILED_CAS.get(instruction.order, instruction.order)]
        pair = self.compute(f"cmpxchg {operands} {self.ordering(instruction)} {failing}, align {type_.size}")
        return self.compute(f"extractvalue {{{self.type(type_)}, i1}} {pair}, 0")

    def lower_fence(self, instruction: Instruction) -> None:
        self.line(f"fence {self.ordering(instruction)}")

    def _result_type(self, types: Sequence[Type]) -> str:
        names = ", ".join(map(self.type, types))
        return f"{{{names}}}" if len(types) > 1 else names or "void"

    def lower_call(self, instruction: Instruction) -> str | None:
        assert instruction.callee
        return self._call(instruction, self.symbol(instruction.callee), instruction.operands)

    def _call(self, instruction: Instruction, callee: str, arguments: Sequence[Value]) -> str | None:
        returned = (
            instruction.callee.results if instruction.callee else [each.type for each in instruction.results]
        )
        type_ = self._result_type(returned)
        result = self.invoke(type_, callee, *map(self.typed, arguments))
        if len(instruction.results) < 2:
            return result
        for index, register in enumerate(instruction.results):
            self.set(register, self.compute(f"extractvalue {type_} {result}, {index}"))
        return None

    def lower_call_address(self, instruction: Instruction) -> str | None:
        callee, *arguments = instruction.operands
        return self._call(instruction, self.get(callee), arguments)

    def lower_jump(self, instruction: Instruction) -> None:
        self.line(f"br label %{self.labels[instruction.targets[0]]}")

    def lower_branch(self, instruction: Instruction) -> None:
        if_true, if_false = (self.labels[target] for target in instruction.targets)
        self.line(f"br {self.typed(instruction.operands[0])}, label %{if_true}, label %{if_false}")

    def lower_switch(self, instruction: Instruction) -> None:
        value, *cases = map(self.typed, instruction.operands)
        *labels, default = (self.labels[target] for target in instruction.targets)
        table = " ".join(f"{case}, label %{label}" for case, label in zip(cases, labels, strict=True))
        self.line(f"switch {value}, label %{default} [{table}]")

    def lower_return(self, instruction: Instruction) -> None:
        values = [self.typed(value) for value in instruction.operands]
        if len(values) > 1:
            type_, whole = self._result_type(self.function.results), "poison"
            for index, value in enumerate(values):
                whole = self.compute(f"insertvalue {type_} {whole}, {value}, {index}")
            values = [f"{type_} {whole}"]
        self.line(f"ret {values[0] if values else 'void'}")


def _needing_slots(function: Function) -> dict[Register, bool]:
    """The registers that need a stack slot, each with whether it is live at the function's entry.

    Slots are kept few, since LLVM's time to remove them grows with the number of slots times that of blocks.
    A register that is assigned once and is not live at the entry is assigned on every path to its uses.
    """
    unassigned = set(Liveness(function).before(function.blocks[0]))
    assigned, needing = set(function.parameters), {}
    for instruction in function.instructions():
        for operand in instruction.operands:
            if isinstance(operand, Register) and operand not in assigned:
                needing[operand] = operand in unassigned
        for result in instruction.results:
            if result in assigned or result in unassigned:
                needing[result] = result in unassigned
            assigned.add(result)
    return needing
