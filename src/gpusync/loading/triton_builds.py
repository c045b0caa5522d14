"""Compile a Triton kernel for known types and options, from its source as it is or as it would be edited."""

from __future__ import annotations

import hashlib
import os
from typing import Any, NamedTuple

from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import Files
from gpusync.loading.edited.functions import triton_functions
from gpusync.loading.triton_amd import compile_for_amd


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
        key = cache_key(source.hash(), function)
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


def cache_key(usual: str, function: Any) -> str:
    """Triton's key leaves out the file, so a copy of a kernel would get the original's source positions."""
    key = f"{usual}-{os.path.abspath(function.fn.__code__.co_filename)}"
    return hashlib.sha256(os.fsencode(key)).hexdigest()
