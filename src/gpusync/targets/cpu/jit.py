"""Compile host IR to object code, and load object code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from llvmlite import binding

from gpusync.ir.source import CompileError
from gpusync.targets.llvm import Machine, Module

LARGE_LINES = 30_000
"""Past this much LLVM text, full optimisation takes longer than most launches would gain from it."""
_NUMBERS = itertools.count()


@functools.cache
def _machine(level: int) -> Machine:
    return Machine.host(opt=level, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> Any:
    """LLVM's ORC, which unlike MCJIT reports a missing symbol and does not abort."""
    return binding.create_lljit_compiler(
        _machine(0).new_target_machine(), use_jit_link=True, suppress_errors=True
    )


def _optimised(text: str, quick: bool = True) -> tuple[Machine, Module]:
    large = quick and text.count("\n") > LARGE_LINES
    machine = _machine(0 if large else 2)
    module = machine.parse(text)
    if large:
        machine.run_passes(module, ["sroa", "dead_code_elimination"])
    else:
        machine.optimise(module)
    return machine, module


def object_code(text: str, *, quick: bool = True) -> bytes:
    """With `quick`, large code is optimised only lightly."""
    machine, module = _optimised(text, quick)
    return machine.object_code(module)


def assembly(text: str) -> str:
    machine, module = _optimised(text)
    return machine.assembly(module)


class Library:
    """Object code in memory, which is unloaded when this is dropped."""

    def __init__(self, code: bytes, symbols: Iterable[str]) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        try:
            self._tracker = builder.link(_linker(), f"gpusync{next(_NUMBERS)}")
        except RuntimeError as error:
            raise CompileError(f"this machine lacks a routine that the kernel needs: {error}") from None

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])
