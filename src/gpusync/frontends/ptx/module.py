"""A PTX module, whose kernels become programs for the CPU and the checker."""

from __future__ import annotations

import threading

from gpusync.frontends.ptx import scanner
from gpusync.frontends.ptx.linker import Linker
from gpusync.frontends.ptx.signatures import Signature, signature
from gpusync.frontends.ptx.symbols import Symbols
from gpusync.frontends.ptx.syntax import Malformed, Unsupported
from gpusync.frontends.ptx.translation import translate
from gpusync.ir.program import Program, Variable


class Module:
    """Only a kernel that is asked for is parsed, with what it reaches. Bad PTX raises CompileError.

    `file` names the text in errors, and in the spans of code that has no line information.
    """

    def __init__(self, text: str, file: str = "<ptx>") -> None:
        self.text = text
        self.file = file
        self._index = scanner.index(text, file)
        self._symbols = Symbols(self._index)
        self._lock = threading.Lock()

    @property
    def target(self) -> str:
        """The architecture that it was compiled for, such as sm_90."""
        return self._index.target

    @property
    def kernels(self) -> list[str]:
        return [name for name, function in self._index.functions.items() if function.is_kernel]

    @property
    def variables(self) -> list[str]:
        return list(self._index.variables)

    def signature(self, kernel: str) -> Signature:
        return signature(self._symbols, kernel)

    def variable(self, name: str) -> Variable:
        """One of `variables`: the same object that the module's programs use."""
        with self._lock:
            try:
                variable = self._symbols.named(name)
                if not isinstance(variable, Variable):
                    raise Malformed(f"{name} is also a function")
            except (Malformed, Unsupported) as error:
                raise self._index.error(f"cannot use {error}", self._index.variables[name].line) from None
        return variable

    def program(self, kernel: str, cooperative: bool = False) -> Program:
        """Translate one of `kernels`. Only a `cooperative` launch has the workspace for a grid sync."""
        with self._lock:
            linker = Linker(self._symbols, kernel, cooperative)
            while linker.untranslated:
                translate(linker.untranslated.pop(), linker)
        functions = [instance.function for instance in linker.instances.values()]
        return Program(linker.kernel.function, [*functions, *linker.routines.values()])
