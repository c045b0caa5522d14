"""A module of LLVM IR for an AMD GPU, whose kernels become programs for the CPU and the checker."""

from __future__ import annotations

import threading

from gpusync.frontends.llvm.index import Index
from gpusync.frontends.llvm.linker import Linker
from gpusync.frontends.llvm.positions import Positions
from gpusync.frontends.llvm.signatures import signature, without_padding
from gpusync.frontends.llvm.symbols import Symbols
from gpusync.frontends.llvm.translation import translate
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import HALVES
from gpusync.frontends.module import Signature
from gpusync.frontends.refusals import Malformed, name_all_in_each
from gpusync.ir.program import Program, Traits, Variable
from gpusync.ir.types import SIGNED, Scalar

MANAGED_POINTER = ".pointer"
"""Ends the name of the constant through which code reaches a `__managed__` variable."""


class LlvmModule:
    """Implements `frontends.module.Module`. A kernel, with what it reaches, is parsed only when asked for."""

    def __init__(
        self, text: str, file: str = "<LLVM IR>", like: LlvmModule | None = None, target: str = "gfx942"
    ) -> None:
        """A function that the module `like` has too gets the same address, so both follow one pointer.

        `target` is the chip for IR that names none.
        """
        self.text = text
        self.file = file
        self.index = Index(text, file)
        self._symbols: Symbols = Symbols(self.index, like._symbols.function_addresses if like else {})
        self._positions = Positions(self.index, text)
        self._lock = threading.Lock()
        properties = self.index.properties(self.kernels[0]) if self.kernels else {}
        self.target = properties.get("target-cpu", target)
        features = properties.get("target-features", "")
        self.lanes = 64 if self.target.startswith("gfx9") or "+wavefrontsize64" in features else 32

    @property
    def kernels(self) -> list[str]:
        return [name for name, function in self.index.functions.items() if function.is_kernel]

    @property
    def variables(self) -> list[str]:
        return self._symbols.variables

    @property
    def managed(self) -> list[str]:
        """Those of `variables` that are `__managed__`."""
        return [name for name in self.variables if name + MANAGED_POINTER in self.index.globals]

    def refusal(self, traits: Traits) -> str | None:
        if not traits.checks:
            return f"was compiled for {self.target} only to be checked, or to run on the CPU"
        if traits.lanes != self.lanes:
            return (
                f"was compiled for {self.target}, whose waves have {self.lanes} lanes and not {traits.lanes}"
            )
        return None

    def signature(self, kernel: str) -> Signature:
        with self.index.reading(self.index.functions[kernel].header):
            return signature(self.index, kernel)

    def variable(self, name: str) -> Variable:
        with self._lock, self.index.reading(self.index.globals[name]):
            variable = self._symbols.named(name)
            if not isinstance(variable, Variable):
                raise Malformed(f"{name} is also a function")
        return variable

    def program(self, kernel: str, cooperative: bool = False) -> Program:
        with self._lock, self.index.reading(self.index.functions[kernel].header):
            linker = Linker(self._symbols, self._positions, kernel, self.target, self.lanes, cooperative)
            while linker.untranslated:
                translate(linker.untranslated.pop(), linker)
        functions = [instance.function for instance in linker.instances.values()]
        program = Program(linker.kernel.function, [*functions, *linker.routines.values()])
        name_all_in_each(program, linker.unmodelled)
        return program

    def declared_at(self, kernel: str) -> tuple[str, int] | None:
        span = self._positions.own_span(self.index.header(kernel).metadata.get("!dbg", ""), None)
        return (span.file, span.line) if span else None

    def parameter_loads(self, kernel: str, parameter: str) -> dict[int, Scalar]:
        """The IR has the type of every field, whether the kernel reads it or not."""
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
