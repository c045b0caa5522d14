"""A module of LLVM IR for an AMD GPU, whose kernels become programs for the CPU and the checker."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, NamedTuple

from gpusync.frontends.addresses import function_addresses
from gpusync.frontends.module import Signature
from gpusync.frontends.refusals import Malformed, name_all_in_each
from gpusync.frontends.translations import Translations, Variables
from gpusync.ir.program import Program, Traits, Variable
from gpusync.ir.types import SIGNED, Scalar

if TYPE_CHECKING:
    from gpusync.frontends.llvm.index import Index
    from gpusync.frontends.llvm.positions import Positions
    from gpusync.frontends.llvm.symbols import Symbols

_NOT_THE_HOSTS = re.compile(r"[\w ]*?\b(private|appending|external|extern_weak|alias|addrspace\(3\))[ ]")
MANAGED_POINTER = ".pointer"
"""Ends the name of the constant through which code reaches a `__managed__` variable."""


class _Outline(NamedTuple):
    functions: list[str]
    kernels: list[str]
    variables: list[str]
    managed: list[str]
    properties: dict[str, str]
    """The first kernel's attributes, which name the target."""


class LlvmModule:
    """Implements `frontends.module.Module`. A kernel, with what it reaches, is parsed only when asked for.

    The parser and the translator are slow to import, so they are imported only when the cache misses.
    """

    def __init__(
        self, text: str, file: str = "<LLVM IR>", like: LlvmModule | None = None, target: str = "gfx942"
    ) -> None:
        """`like` is another build of the same source. The functions of both get the same addresses.

        `target` is the chip for IR that names none.
        """
        self.text = text
        self.file = file
        known = like._addresses if like else {}
        self._translations = Translations(text, file, known, target)
        self._outline = outline = self._translations.fact("outline", self._outlined)
        self._addresses: dict[str, int] = function_addresses(outline.functions, known)
        self.target = outline.properties.get("target-cpu", target)
        features = outline.properties.get("target-features", "")
        self.lanes = 64 if self.target.startswith("gfx9") or "+wavefrontsize64" in features else 32

    @functools.cached_property
    def index(self) -> Index:
        from gpusync.frontends.llvm.index import Index

        return Index(self.text, self.file)

    @functools.cached_property
    def _positions(self) -> Positions:
        from gpusync.frontends.llvm.positions import Positions

        return Positions(self.index, self.text)

    def _symbols(self, variables: Variables) -> Symbols:
        from gpusync.frontends.llvm.symbols import Symbols

        return Symbols(self.index, self._addresses, variables)

    def _outlined(self) -> _Outline:
        index = self.index
        kernels = [name for name, function in index.functions.items() if function.is_kernel]
        named = (name for name, line in index.globals.items() if not _NOT_THE_HOSTS.match(line.text))
        variables = [name for name in named if not name.startswith("__hip_cuid")]
        managed = [name for name in variables if name + MANAGED_POINTER in index.globals]
        properties = index.properties(kernels[0]) if kernels else {}
        return _Outline(list(index.functions), kernels, variables, managed, properties)

    @property
    def kernels(self) -> list[str]:
        return self._outline.kernels

    @property
    def variables(self) -> list[str]:
        return self._outline.variables

    @property
    def managed(self) -> list[str]:
        """Those of `variables` that are `__managed__`."""
        return self._outline.managed

    def refusal(self, traits: Traits) -> str | None:
        if not traits.checks:
            return f"was compiled for {self.target} only to be checked, or to run on the CPU"
        if traits.lanes != self.lanes:
            return (
                f"was compiled for {self.target}, whose waves have {self.lanes} lanes and not {traits.lanes}"
            )
        return None

    def signature(self, kernel: str) -> Signature:
        def read() -> Signature:
            from gpusync.frontends.llvm.signatures import signature

            with self.index.reading(self.index.functions[kernel].header):
                return signature(self.index, kernel)

        return self._translations.fact(("signature", kernel), read)

    def variable(self, name: str) -> Variable:
        def define(variables: Variables) -> Variable:
            with self.index.reading(self.index.globals[name]):
                variable = self._symbols(variables).named(name)
                if not isinstance(variable, Variable):
                    raise Malformed(f"{name} is also a function")
            return variable

        return self._translations.variable(name, define)

    def program(self, kernel: str, cooperative: bool = False) -> Program:
        def link(variables: Variables) -> Program:
            from gpusync.frontends.llvm.linker import Linker
            from gpusync.frontends.llvm.translation import translate

            with self.index.reading(self.index.functions[kernel].header):
                symbols = self._symbols(variables)
                linker = Linker(symbols, self._positions, kernel, self.target, self.lanes, cooperative)
                while linker.untranslated:
                    translate(linker.untranslated.pop(), linker)
            functions = [instance.function for instance in linker.instances.values()]
            program = Program(linker.kernel.function, [*functions, *linker.routines.values()])
            name_all_in_each(program, linker.unmodelled)
            return program

        return self._translations.program((kernel, cooperative), link)

    def declared_at(self, kernel: str) -> tuple[str, int] | None:
        def find() -> tuple[str, int] | None:
            span = self._positions.own_span(self.index.header(kernel).metadata.get("!dbg", ""), None)
            return (span.file, span.line) if span else None

        return self._translations.fact(("declared at", kernel), find)

    def parameter_loads(self, kernel: str, parameter: str) -> dict[int, Scalar]:
        """The IR has the type of every field, whether the kernel reads it or not."""
        from gpusync.frontends.llvm.signatures import without_padding
        from gpusync.frontends.llvm.types import Kind
        from gpusync.frontends.llvm.values import HALVES

        _, declared, attributes = next(
            each for each in self.index.header(kernel).parameters if each.name == parameter
        )
        with self.index.reading(self.index.functions[kernel].header):
            type_ = attributes.by_reference or declared
            leaves = list(without_padding(type_)) if self.index.is_opencl else type_.leaves
        return {
            offset: HALVES.get(leaf, leaf.held) if leaf.kind is Kind.FLOAT else SIGNED[max(8, leaf.held.bits)]
            for offset, leaf in leaves
        }
