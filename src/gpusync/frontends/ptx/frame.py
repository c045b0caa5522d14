"""What the names inside one function stand for, while it is being translated."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from gpusync.frontends.ptx import variables
from gpusync.frontends.ptx.linker import Instance, Linker
from gpusync.frontends.ptx.syntax import Declaration, Name, Vector
from gpusync.frontends.ptx.types import PtxType
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.numbers import Code, Num, Place
from gpusync.ir.program import Block, Register, Variable
from gpusync.ir.source import Span
from gpusync.ir.types import UNSIGNED, Scalar, Space, bool_, uint64

_NUMBERED = re.compile(r"((.*?)(0|[1-9]\d{0,8}))(?:\.\w)?")
_UNMODELLED_REGISTERS = re.compile(
    r"%(pm\d|envreg|reserved_smem|gridid|current_graph|(aggr|total)_smem|n?tid)"
)
_COMPONENTS = ("xr", "yg", "zb", "wa")


class Slot:
    """A register.

    Most registers are assigned by one statement only. Such a register is just another name for the value
    assigned, which saves a move and lets constants and known addresses propagate.
    """

    __slots__ = ("code", "current", "once", "type")

    def __init__(self, code: Code, type_: Scalar, once: bool = False) -> None:
        self.code = code
        self.type = type_
        self.once = once
        self.current: Num | None = None

    def read(self) -> Num:
        if self.current is None:
            self.current = Num(self.code, Register(self.type), borrowed=True)
        return self.current

    def write(self, value: Num) -> None:
        if self.once and self.current is None:
            own = self.code.variable(value) if value.borrowed and value.constant is None else value
            self.current = Num(self.code, own.value, value.place, borrowed=True)
        else:
            self.read().assign(value.view(self.read().type))


@dataclass
class Wide:
    """A .b128 register."""

    halves: tuple[Slot, Slot]


@dataclass
class Parameter:
    """A function's parameter or result of up to 8 bytes, which is kept in a register."""

    bits: Num
    size: int
    place: Place | None = None
    """Where the address that was last stored in the parameter points, if that is known."""


Symbol = Slot | Wide | Vector | Parameter | Place | int
"""What a name means. A vector register is a `Vector` of its components, and a function is its address."""


@dataclass
class Scope:
    symbols: dict[str, Symbol] = field(default_factory=dict)
    numbered: dict[str, tuple[int, variables.Layout]] = field(default_factory=dict)
    """Declarations like `%r<100>`, whose registers are made on first use."""
    labels: dict[str, Block] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each `.branchtargets`."""


class Frame:
    def __init__(self, instance: Instance, linker: Linker) -> None:
        self.instance = instance
        self.linker = linker
        self.symbols = linker.symbols
        self.body = self.symbols.body(instance.name)
        self.code = Code(instance.function, linker.routines)
        self.scopes = [Scope()]
        self.carry = Num(self.code, Register(bool_))
        self.results: list[Slot | Parameter] = []
        """The function's results that are returned as values, and not through a pointer."""
        self.locals: Variable | None = None
        """The function's first `.local` variable. Compilers put all of a function's locals in one."""

    def declare(self, declaration: Declaration, span: Span) -> None:
        scope, name = self.scopes[-1], declaration.name
        found = variables.layout(declaration)
        if "reg" not in declaration.qualifiers:
            scope.symbols[name] = self._storage(declaration, span)
        elif declaration.dimensions or declaration.initial is not None or sum(found.shape) > 4:
            raise Malformed(f"the register {name} cannot be an array or have an initial value")
        elif declaration.registers is None:
            self._add_register(scope, name, found)
        else:
            scope.numbered[name] = declaration.registers, found

    def _storage(self, declaration: Declaration, span: Span) -> Symbol:
        size = variables.layout(declaration).size
        if "param" in declaration.qualifiers and size <= 8:
            return Parameter(Num(self.code, Register(uint64), borrowed=True), size)
        # Every copy of the function shares one shared or global variable, but has locals of its own.
        key = self.instance.name, span.line, declaration.name
        variable = self.symbols.variables.get(key) or variables.variable(declaration, span)
        if variable.space is not Space.LOCAL and key not in self.symbols.variables:
            variables.initialise(variable, declaration, self.symbols.named)
            self.symbols.variables[key] = variable
        if "local" in declaration.qualifiers:
            self.locals = self.locals or variable
        return Place(variable, variable.size)

    def _add_register(self, scope: Scope, name: str, found: variables.Layout) -> None:
        if not found.shape:
            scope.symbols[name] = self._register(found.type, self.body.assignments[name] == 1)
            return
        components = _COMPONENTS[: found.shape[0]]
        for letters in components:
            register = self._register(found.type, once=False)
            scope.symbols.update({f"{name}.{letter}": register for letter in letters})
        scope.symbols[name] = Vector(tuple(Name(f"{name}.{letters[0]}") for letters in components))

    def _register(self, type_: PtxType, once: bool) -> Slot | Wide:
        if type_.bits == 128:
            return Wide((Slot(self.code, uint64, once), Slot(self.code, uint64, once)))
        held = UNSIGNED[type_.bits] if type_.register.is_signed else type_.register
        return Slot(self.code, held, once)

    def find(self, name: str) -> Symbol | None:
        """What a name stands for, if the function declares it."""
        for scope in reversed(self.scopes):
            if scope.numbered and name not in scope.symbols and (match := _NUMBERED.fullmatch(name)):
                register, prefix, number = match.groups()
                count, layout = scope.numbered.get(prefix, (0, None))
                if layout and int(number) < count and register not in scope.symbols:
                    self._add_register(scope, register, layout)
            if name in scope.symbols:
                return scope.symbols[name]
        return None

    def look_up(self, name: str) -> Symbol:
        if (symbol := self.find(name)) is not None:
            return symbol
        if _UNMODELLED_REGISTERS.match(name):
            raise Unsupported(f"the special register {name}")
        named = self.symbols.named(name)
        return Place(named, named.size) if isinstance(named, Variable) else named

    def label(self, name: str) -> Block:
        for scope in reversed(self.scopes):
            if name in scope.labels:
                return scope.labels[name]
        raise Malformed(f"there is no label {name}")
