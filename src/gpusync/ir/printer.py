"""Write a program as text, for people who debug the compiler and for tests. Nothing parses it.

    shared @tile: 128 bytes, aligned to 4

    function @signal(%0: ptr.global) {
    b0:
      %1: uint32 = thread_id.x
      %2: bool = compare.eq %1, uint32(0)
      branch %2, b1, b2
    b1:
      atomic_store %0, int32(1), order=release, scope=device
      ...

Registers and blocks are numbered in their order of appearance, so equal programs give equal text.
"""

from __future__ import annotations

import json
from collections import Counter

from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value, Variable
from gpusync.ir.source import NOWHERE
from gpusync.ir.types import Pointer

_DEFAULTS = Instruction(Op.MOVE)


def program_text(program: Program, *, spans: bool = False) -> str:
    """With `spans`, each instruction is followed by its file and line."""
    return Printer(program).text(spans)


class Printer:
    """Holds the names that one program's text uses. It accepts malformed programs, for the verifier."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._symbols: dict[Function | Variable, str] = {}
        self._namesakes: Counter[str] = Counter()
        for function in program.functions:
            self.symbol(function)
        named = (instruction.variable for instruction in program.instructions())
        self._variables = [*filter(None, dict.fromkeys([*named, *program.module_variables()]))]
        for variable in self._variables:
            self.symbol(variable)

    def text(self, spans: bool = False) -> str:
        variables = "".join(f"{self._variable(variable)}\n" for variable in self._variables)
        functions = (FunctionPrinter(self, function).text(spans) for function in self._program.functions)
        return "\n".join(filter(None, [variables, *functions]))

    def symbol(self, named: Function | Variable) -> str:
        """Functions and variables may share a name, so each one after the first gets a number."""
        if named not in self._symbols:
            number = self._namesakes[named.name]
            self._namesakes[named.name] += 1
            self._symbols[named] = f"@{named.name}#{number}" if number else f"@{named.name}"
        return self._symbols[named]

    def _variable(self, variable: Variable) -> str:
        size = "dynamic size" if variable.size is None else f"{variable.size} bytes"
        parts = [size, f"aligned to {variable.alignment}"]
        if variable.initial:
            parts.append(f"initially {variable.initial.hex()}")
        parts += [f"{self.symbol(symbol)} at byte {offset}" for offset, symbol in variable.addresses]
        return f"{variable.space.name.lower()} {self.symbol(variable)}: {', '.join(parts)}"


class FunctionPrinter:
    """Holds the numbers of one function's registers and blocks."""

    def __init__(self, printer: Printer, function: Function) -> None:
        self._symbol = printer.symbol
        self._function = function
        self._labels = {block: f"b{number}" for number, block in enumerate(function.blocks)}
        values = (value for each in function.instructions() for value in (*each.results, *each.operands))
        registers = [*function.parameters, *(value for value in values if isinstance(value, Register))]
        self._names = {register: f"%{number}" for number, register in enumerate(dict.fromkeys(registers))}

    def text(self, spans: bool = False) -> str:
        function = self._function
        parameters = ", ".join(map(self._definition, function.parameters))
        results = f" -> {', '.join(map(str, function.results))}" if function.results else ""
        lines = [f"function {self._symbol(function)}({parameters}){results} {{"]
        for block in function.blocks:
            lines.append(f"{self.label(block)}:")
            for instruction in block.instructions:
                comment = f"  // {instruction.span}" if spans and instruction.span != NOWHERE else ""
                lines.append(f"  {self.instruction(instruction)}{comment}")
        return "\n".join([*lines, "}\n"])

    def label(self, block: Block) -> str:
        return self._labels.get(block, "<foreign block>")

    def instruction(self, instruction: Instruction) -> str:
        results = ", ".join(map(self._definition, instruction.results))
        name = instruction.op.name.lower()
        if instruction.attribute is not None:
            name += f".{instruction.attribute}"
        arguments = ", ".join(self._arguments(instruction))
        return f"{results}{' = ' if results else ''}{name} {arguments}".rstrip()

    def _arguments(self, instruction: Instruction) -> list[str]:
        parts = [self._symbol(named) for named in (instruction.callee, instruction.variable) if named]
        parts += [json.dumps(instruction.symbol)] if instruction.symbol else []
        parts += map(self._value, instruction.operands)
        parts += map(self.label, instruction.targets)
        for field in ("order", "scope", "space", "agent"):
            member = getattr(instruction, field)
            is_named = field in instruction.op.fields and field != "agent"
            if is_named or member is not getattr(_DEFAULTS, field):
                parts.append(f"{field}={member.name.lower()}")
        if instruction.is_one_space:
            parts.append("one_space")
        if instruction.text:
            parts.append(f"text={json.dumps(instruction.text, ensure_ascii=False)}")
        return parts

    def _definition(self, register: Register) -> str:
        return f"{self._value(register)}: {register.type}"

    def _value(self, value: Value) -> str:
        if not isinstance(value, Constant):
            return self._names[value]
        is_address = isinstance(value.type, Pointer) and isinstance(value.value, int)
        return f"{value.type}({value.value:#x})" if is_address else f"{value.type}({value.value})"
