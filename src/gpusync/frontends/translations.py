"""Keep what a front end makes of a module's text in the cache on disk."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from gpusync.cache import digest, kept
from gpusync.ir.pickling import pickled, unpickled
from gpusync.ir.program import Program, Variable

T = TypeVar("T")
Variables = dict[Hashable, Variable]
"""The variables that a module's kernels share, by whatever names the front end gives them."""


class Translations:
    """The cached translations of one module's kernels and variables.

    Each translation starts with no variables, so that it does not depend on those that came before it. Its
    variables are then replaced by any of the same name that the module already has.
    """

    def __init__(self, text: str, *settings: object) -> None:
        """`settings` are all that decides a translation besides the text."""
        self._key = digest(ascii(settings).encode(), text.encode(errors="surrogatepass"))
        self._variables: Variables = {}
        self._lock = threading.Lock()

    def fact(self, name: object, find: Callable[[], T]) -> T:
        """The cached result of `find`, which must hold no program and no variable."""
        return kept(ascii(name), find, self._key)

    def program(self, name: object, translate: Callable[[Variables], Program]) -> Program:
        with self._lock:
            program, shared = self._made(("program", name), translate)
        for instruction in program.instructions():
            if instruction.variable in shared:
                instruction.variable = shared[instruction.variable]
        return program

    def variable(self, name: str, define: Callable[[Variables], Variable]) -> Variable:
        with self._lock:
            if name in self._variables:
                return self._variables[name]
            variable, shared = self._made(("variable", name), define)
        return shared[variable]

    def _made(self, name: object, make: Callable[[Variables], T]) -> tuple[T, dict[Variable, Variable]]:
        """The cached result of `make`, and a map from the variables that it made to the module's own."""

        def pickled_with_variables() -> bytes:
            variables: Variables = {}
            return pickled((make(variables), variables))

        made, own = cast(tuple[T, Variables], unpickled(self.fact(name, pickled_with_variables)))
        shared = {variable: self._variables.setdefault(key, variable) for key, variable in own.items()}
        for variable in own.values():
            variable.addresses = tuple(
                (offset, shared.get(symbol, symbol) if isinstance(symbol, Variable) else symbol)
                for offset, symbol in variable.addresses
            )
        return made, shared
