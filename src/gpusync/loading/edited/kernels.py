"""Find a kernel again in the PTX or LLVM IR that edited text gives."""

from __future__ import annotations

import re

from gpusync.frontends.llvm.module import LlvmModule
from gpusync.frontends.module import Module
from gpusync.frontends.ptx.module import PtxModule
from gpusync.ir.program import Program
from gpusync.loading import names
from gpusync.loading.edited.files import CannotRecompileError, Files, Rebuild, edited_file
from gpusync.runtime import errands


def lasting_name(symbol: str) -> str:
    """The name without the hash of its file, which nvcc adds to what is private to that file."""
    return names.readable(re.sub(r"^__nv_static_\d+_\w*?_(?=_Z)", "", symbol))


def edited_program(
    old: Module, rebuild: Rebuild | None, symbol: str, cooperative: bool, files: Files
) -> Program:
    if own := edited_file(files, old.file):
        text, file = own.after, own.alias
    elif rebuild:
        text, file = rebuild(files), old.file
        errands.pause()
    else:
        code = "LLVM IR" if isinstance(old, LlvmModule) else "PTX"
        raise CannotRecompileError(f"gpusync was given only the {code}")
    module = LlvmModule(text, file, old, old.target) if isinstance(old, LlvmModule) else PtxModule(text, file)
    return module.program(same_kernel(old, symbol, module), cooperative)


def same_kernel(old: Module, symbol: str, module: Module) -> str:
    """The symbol that a kernel has in another build of its module."""
    # Numba's one symbol holds a count of the functions that it has compiled.
    symbols = [
        each for each in module.kernels if lasting_name(each) == lasting_name(symbol)
    ] or module.kernels
    if len(symbols) != 1 or module.signature(symbols[0]).size != old.signature(symbol).size:
        raise CannotRecompileError(f"the source no longer gives the kernel `{names.qualified(symbol)}`")
    return symbols[0]
