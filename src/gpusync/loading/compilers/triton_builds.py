"""Compile a Triton kernel for known types and options, from its source as it is or as it would be edited."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from gpusync.ir.source import CompileError
from gpusync.loading.compilers.triton_amd import compile_for_amd
from gpusync.loading.edited.files import Files
from gpusync.loading.edited.functions import names_in, triton_functions


class TritonBuild(NamedTuple):
    function: Any
    types: dict[str, Any]
    constants: dict[Any, Any]
    attributes: Any
    target: Any
    options: dict[str, Any]

    def run(self, files: Files) -> Any:
        """Gives Triton's `CompiledKernel`."""
        from triton.compiler import ASTSource, CompilationError, compile
        from triton.experimental.gluon._runtime import GluonASTSource

        function, constants = self.function, self.constants
        if files:
            edited = triton_functions(files).edited
            function, constants = edited(function), {key: edited(each) for key, each in constants.items()}
        kind = GluonASTSource if function.is_gluon() else ASTSource
        source = kind(function, self.types, constants, self.attributes)
        key = cache_key(source.hash(), source)
        source.hash = lambda: key
        try:
            return (compile_for_amd if self.is_for_amd else compile)(source, self.target, self.options)
        except (CompilationError, RuntimeError) as error:
            raise CompileError(f"Triton could not compile {function.__name__}:\n{error}") from error

    @property
    def is_for_amd(self) -> bool:
        return bool(self.target.backend == "hip")

    def code_in(self, compiled: Any) -> str:
        """The PTX, or the LLVM IR for an AMD chip."""
        return str(compiled.asm["llir" if self.is_for_amd else "ptx"])

    def code(self, files: Files) -> str:
        return self.code_in(self.run(files))


def cache_key(usual: str, source: Any) -> str:
    """Extend Triton's cache key for an `ASTSource`, which by itself could give stale lines or code.

    Triton leaves out each function's file and decorators, and the constants that it reads as `module.NAME`.
    """
    found = _reached((source.fn, *source.constants.values()), frozenset(), set())
    return hashlib.sha256(ascii((usual, *found)).encode()).hexdigest()


def _reached(value: Any, names: frozenset[str], seen: set[object]) -> Iterator[object]:
    """Describe the functions and constants that a value leads to. Of a module, only `names` are followed."""
    from triton.language import constexpr, dtype
    from triton.runtime.jit import JITCallable

    inner: Iterable[object] = ()
    if isinstance(value, int | float | str | dtype | constexpr | None):
        yield value
    if isinstance(value, tuple | constexpr):
        inner = value if isinstance(value, tuple) else [value.value]
    elif isinstance(value, ModuleType) and not _is_tritons(value.__name__) and (value, names) not in seen:
        seen.add((value, names))
        inner = map(vars(value).get, sorted(names))
    elif isinstance(value, JITCallable) and not _is_tritons(value.__module__) and id(value) not in seen:
        seen.add(id(value))
        code = value.fn.__code__
        yield os.path.abspath(code.co_filename), value.raw_src
        names = names_in(code).union(code.co_freevars)
        inner = map(value.get_capture_scope().get, sorted(names))
    for each in inner:
        yield from _reached(each, names, seen)


def _is_tritons(module: str | None) -> bool:
    """Triton's own key covers its library."""
    return f"{module}.".startswith("triton.")
