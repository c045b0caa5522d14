"""A module's functions and variables, each parsed when it is first needed."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gpusync.frontends.ptx import parser, variables
from gpusync.frontends.ptx.scanner import NAME, Excerpt, Index, statements
from gpusync.frontends.ptx.syntax import Declaration, Header
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.frontends.translations import Variables
from gpusync.ir.program import Variable
from gpusync.ir.source import Span
from gpusync.ir.types import Space

_NAMES = re.compile(NAME)
_FIRST_OPERAND = re.compile(r"\{[^}]*|\([^)]*|[^,\[]*")
_CALLEE = re.compile(rf"(?:\([^)]*\)\s*,\s*)?({NAME})")


@contextmanager
def reading(index: Index, line: int) -> Iterator[None]:
    """Turn a `Malformed` from the `with` block into an error at this line of the PTX."""
    try:
        yield
    except Malformed as error:
        raise index.error(str(error), line) from None


class Body:
    """A function's statements, and what has to be known of them before the first is translated."""

    def __init__(self, index: Index, text: Excerpt) -> None:
        self.statements = list(statements(index, text))
        self.labels: defaultdict[int, list[str]] = defaultdict(list)
        """The labels, by the position of the brace that opens their scope, or -1 for the function's own."""
        self.targets: set[str] = set()
        """The labels that something jumps to. Most are only there for a debugger."""
        self.assignments: Counter[str] = Counter()
        """For each name, a bound on the number of statements that assign it."""
        self.opcodes: set[str] = set()
        self.callees: set[str] = set()
        """The functions that it calls, and the registers through which it calls indirectly."""
        scopes = [-1]
        for position, (kind, _, operands, opcode, _) in enumerate(self.statements):
            if kind == "{":
                scopes.append(position)
            elif kind == "}" and len(scopes) > 1:
                scopes.pop()
            elif kind == "label":
                self.labels[scopes[-1]].append(operands)
            elif opcode.startswith("bra") or operands.startswith(".branchtargets"):
                self.targets.update(_NAMES.findall(operands))
            elif kind == "instruction":
                self.opcodes.add(opcode)
                has_two_results = opcode.startswith("tcgen05.ld.red")
                results = operands if has_two_results else _FIRST_OPERAND.findall(operands)[0]
                self.assignments.update(_NAMES.findall(results))
                if opcode.startswith("call") and (callee := _CALLEE.match(operands)):
                    self.callees.add(callee[1])


class Symbols:
    def __init__(self, index: Index, addresses: Mapping[str, int], shared: Variables) -> None:
        self.index, self.function_addresses = index, addresses
        self.header = functools.cache(self._header)
        self.body = functools.cache(self._body)
        self.reaches = functools.cache(self._reaches)
        self.variables = shared
        """The variables so far. A module's is keyed by name, and a function's by function, line and name."""

    @property
    def grid_workspace(self) -> Variable:
        return self._reserved(Variable("the grid's barrier", Space.GLOBAL, 8, 8, 4))

    @property
    def reserved_shared(self) -> Variable:
        """Cooperative groups' shared memory. The checker knows it by name, and reports no race in it."""
        return self._reserved(Variable("cooperative groups' scratch", Space.SHARED, 1024, 16))

    def _reserved(self, variable: Variable) -> Variable:
        return self.variables.setdefault(variable.name, variable)

    def _header(self, function: str) -> Header:
        text, line = self.index.functions[function].header
        with reading(self.index, line):
            return parser.header(text)

    def _body(self, function: str) -> Body:
        return Body(self.index, self.index.functions[function].body)

    def _reaches(self, function: str, opcodes: re.Pattern[str]) -> bool:
        """Whether the function, or any that it may call, has such an instruction."""
        seen, waiting = {function}, [function]
        while waiting:
            body = self.body(waiting.pop())
            if any(map(opcodes.match, body.opcodes)):
                return True
            callees = {name for name in body.callees if name in self.index.functions}
            if any(name not in self.function_addresses for name in body.callees):
                callees.update(self.address_taken)
            waiting += callees - seen
            seen |= callees
        return False

    @functools.cached_property
    def address_taken(self) -> list[str]:
        """The functions that an indirect call may reach. Any kernel may have stored their addresses."""
        names = {name for text, _ in self.index.variables.values() for name in _NAMES.findall(text)}
        moved = re.compile(rf"mov\.[ub]64\s+{NAME}\s*,\s*({NAME})")
        for function in self.index.functions.values():
            names.update(moved.findall(function.body.text))
        return [name for name, text in self.index.functions.items() if name in names and not text.is_kernel]

    def declaration(self, name: str) -> Declaration:
        """The declaration of one of the module's variables."""
        text, line = self.index.variables[name]
        with reading(self.index, line):
            for declaration in parser.declarations(text):
                if declaration.name == name:
                    return declaration
        raise Malformed(f"{name} is not declared")

    def named(self, name: str) -> Variable | int:
        """A variable of the module, or the number that stands for a function's address."""
        if name in self.function_addresses:
            return self.function_addresses[name]
        if name not in self.index.variables:
            raise Malformed(f"{name} is not declared")
        if name not in self.variables:
            declaration, line = self.declaration(name), self.index.variables[name].line
            with reading(self.index, line):
                # It is recorded first, since an initial value may point at the variable itself.
                self.variables[name] = variables.variable(declaration, Span(self.index.file, line))
                try:
                    variables.initialise(self.variables[name], declaration, self.named)
                except (Malformed, Unsupported):
                    del self.variables[name]
                    raise
        return self.variables[name]
