"""Turn clang's bitcode into the text that the front end reads, with calls inlined and locals in registers.

Nothing else is optimised: LLVM would merge, move and delete the accesses that the checker has to see.
"""

from __future__ import annotations

import re

from llvmlite import __version__ as llvmlite_version

from gpusync.cache import kept
from gpusync.frontends.llvm.module import MANAGED_POINTER
from gpusync.ir.source import CompileError
from gpusync.targets import llvm

_PASSES = ("sroa", "always_inliner", "sroa", "sccp", "sroa", "global_dead_code_eliminate")
"""Constants are propagated because more locals fit in registers once loop bounds and arguments are known."""
_GROUP = re.compile(r"(?m)^attributes #\d+ = .*")
_INLINING = re.compile(r" (alwaysinline|noinline|optnone)\b")


def inlined(bitcode: bytes) -> str:
    """The text of the bitcode, with calls inlined, except those to builtins and to `noinline` functions."""
    return kept(f"inlined by {llvmlite_version}", lambda: _inlined(bitcode), bitcode)


def _inlined(bitcode: bytes) -> str:
    from gpusync.frontends.llvm.calls import builtin_named
    from gpusync.frontends.llvm.unset import with_unset_values, without_needless_stores

    machine = llvm.Machine("amdgcn-amd-amdhsa", "")
    text = with_unset_values(_with_managed_placed(_disassembled(bitcode)))
    groups = "|".join(group.split()[1] for group in _GROUP.findall(text) if " noinline" in group) or "#none"
    marked = set(re.findall(rf'(?m)^define [^@]*@"?([^"(]+)"?\(.*\s(?:{groups})\s', text))
    module = machine.parse(_GROUP.sub(lambda group: _INLINING.sub("", group[0]), text))
    for function in module.functions:
        if not (function.is_declaration or function.name in marked or builtin_named(function.name)):
            function.add_function_attribute("alwaysinline")
    machine.run_passes(module, _PASSES)
    return without_needless_stores(str(module))


def _disassembled(bitcode: bytes) -> str:
    try:
        return llvm.disassemble(bitcode)
    except RuntimeError as error:
        reason = str(error).strip().rpartition("\n")[2]
        fix = (
            "unless the file is damaged, clang has miscompiled it; its -fverify-intermediate-code says where"
        )
        raise CompileError(f"LLVM cannot read the bitcode: {reason}", fix=fix) from None


def _with_managed_placed(text: str) -> str:
    """clang names a managed variable `x.managed`, and leaves the pointer `x` for HIP's runtime to set."""
    for name in re.findall(r"(?m)^@([\w$.]+)\.managed = ", text):
        pointer, symbol = f"@{name}{MANAGED_POINTER}", f"@{re.escape(name)}"
        definition = f"{pointer} = private addrspace(1) constant ptr addrspace(1) @{name}.managed"
        text = re.sub(rf"{symbol}(?![\w$.])", pointer, re.sub(rf"(?m)^{symbol} = .*", definition, text))
        text = re.sub(rf"{symbol}\.managed(?![\w$.])", f"@{name}", text)
    return text
