"""A PTX module, whose kernels become programs for the CPU and the checker."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gpusync.frontends.addresses import function_addresses
from gpusync.frontends.module import Signature
from gpusync.frontends.ptx import scanner
from gpusync.frontends.refusals import Malformed, Unsupported, name_all_in_each
from gpusync.frontends.translations import Translations, Variables
from gpusync.ir.program import Program, Traits, Variable
from gpusync.ir.types import SCALARS, Scalar

if TYPE_CHECKING:
    from gpusync.frontends.ptx.symbols import Symbols

_NOT_THE_HOSTS = re.compile(r"\.(shared|extern|tex\w*)\b|\$str")
"""Matches the declarations of shared variables, external ones, textures and string literals."""
_STATIC_SHARED = re.compile(rf"(?<!\S)\.shared\s[^;]*?\s({scanner.NAME})(?:\[\d+\])?\s*(?:;|$)")


class PtxModule:
    """Implements `frontends.module.Module`. A kernel, with what it reaches, is parsed only when asked for.

    The parser and the translator are slow to import, so they are imported only when the cache misses.
    """

    def __init__(self, text: str, file: str = "<ptx>", like: PtxModule | None = None) -> None:
        """`like` is another build of the same source. The functions of both get the same addresses."""
        self.text = text
        self.file = file
        known = like._addresses if like else {}
        self._translations = Translations(text, file, known)
        self._index = index = self._translations.fact("index", lambda: scanner.index(text, file))
        functions = [*index.functions, *sorted(index.declared - index.functions.keys())]
        self._addresses: dict[str, int] = function_addresses(functions, known)

    def _symbols(self, variables: Variables) -> Symbols:
        from gpusync.frontends.ptx.symbols import Symbols

        return Symbols(self._index, self._addresses, variables)

    @property
    def target(self) -> str:
        return self._index.target

    @property
    def kernels(self) -> list[str]:
        return [name for name, function in self._index.functions.items() if function.is_kernel]

    @property
    def variables(self) -> list[str]:
        return [name for name, (text, _) in self._index.variables.items() if not _NOT_THE_HOSTS.search(text)]

    def refusal(self, traits: Traits) -> str | None:
        if traits.lanes != 32 or "lockstep" in traits.features:
            return "is PTX, which is for NVIDIA's warps of 32 independent lanes"
        return None

    def signature(self, kernel: str) -> Signature:
        def read() -> Signature:
            from gpusync.frontends.ptx.signatures import signature

            return signature(self._symbols({}), kernel)

        return self._translations.fact(("signature", kernel), read)

    def variable(self, name: str) -> Variable:
        def define(variables: Variables) -> Variable:
            try:
                variable = self._symbols(variables).named(name)
                if not isinstance(variable, Variable):
                    raise Malformed(f"{name} is also a function")
            except (Malformed, Unsupported) as error:
                raise self._index.error(f"cannot use {error}", self._index.variables[name].line) from None
            return variable

        return self._translations.variable(name, define)

    def program(self, kernel: str, cooperative: bool = False) -> Program:
        def link(variables: Variables) -> Program:
            from gpusync.frontends.ptx.linker import Linker
            from gpusync.frontends.ptx.tensor_memory import with_leak_check
            from gpusync.frontends.ptx.translation import translate

            linker = Linker(self._symbols(variables), kernel, cooperative)
            while linker.untranslated:
                translate(linker.untranslated.pop(), linker)
            functions = [instance.function for instance in linker.instances.values()]
            program = Program(linker.kernel.function, [*functions, *linker.routines.values()])
            name_all_in_each(program, linker.unmodelled)
            return with_leak_check(program, linker.allocation) if linker.allocation else program

        return self._translations.program((kernel, cooperative), link)

    def shared_variables(self, kernel: str) -> set[str]:
        """The symbols of the static shared variables in a kernel and the functions that it names."""
        return self._translations.fact(("shared variables", kernel), lambda: self._shared_variables(kernel))

    def _shared_variables(self, kernel: str) -> set[str]:
        index, named, waiting = self._index, {kernel}, [kernel]
        found: set[str] = set()
        while waiting:
            text = index.functions[waiting.pop()].body.text
            found.update(_STATIC_SHARED.findall(text))
            new = set(re.findall(scanner.NAME, text)) - named
            named |= new
            waiting += new & index.functions.keys()
        declarations = (index.variables[name].text for name in named & index.variables.keys())
        return found.union(*map(_STATIC_SHARED.findall, declarations))

    def declared_at(self, kernel: str) -> tuple[str, int] | None:
        first = re.search(r"\.loc\s+(\d{1,9})\s+(\d{1,9})", self._index.functions[kernel].body.text)
        return (self._index.files.get(int(first[1]), ""), int(first[2])) if first else None

    def parameter_loads(self, kernel: str, parameter: str) -> dict[int, Scalar]:
        pattern = (
            rf"ld\.param(?:\.v(\d))?\.([bfsu])(8|16|32|64)\s[^;\[]*\[{re.escape(parameter)}(?:\+(\d+))?\]"
        )
        loads: dict[int, Scalar] = {}
        for count, kind, bits, offset in re.findall(pattern, self._index.functions[kernel].body.text):
            dtype = SCALARS[f"{'float' if kind == 'f' else 'int'}{bits}"]
            loads |= {int(offset or 0) + place * dtype.size: dtype for place in range(int(count or 1))}
        return loads
