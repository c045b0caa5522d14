"""Compile host IR to object code, and load object code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from gpusync.cache import cached, digest
from gpusync.ir.source import CompileError
from gpusync.targets import llvm
from gpusync.targets.llvm import Machine, Module

_NUMBERS = itertools.count()


class Address(int):
    """An address in this process, which the loader fills in.

    It stays out of a kernel's text, so the text is the same in every process and can be cached.

    Adding to it in Python gives a plain int, so a cached kernel must make such sums in its own code.
    """


def address_symbol(number: int) -> str:
    return f"gpusync.address.{number}"


class Effort(Enum):
    """How hard LLVM works; the value is its code generator's level."""

    LIGHT = 0
    FULL = 2
    VECTOR = 3


@functools.cache
def _machine(level: int) -> Machine:
    return Machine.host(opt=level, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> Any:
    """The linker is LLVM's ORC, which reports a missing symbol where MCJIT would abort."""
    return binding.create_lljit_compiler(
        _machine(0).new_target_machine(), use_jit_link=True, suppress_errors=True
    )


def _optimised(text: str, effort: Effort) -> tuple[Machine, Module]:
    machine = _machine(effort.value)
    module = machine.parse(text)
    if effort is Effort.LIGHT:
        machine.run_passes(module, ["sroa", "dead_code_elimination"])
    else:
        machine.optimise(module, effort.value, vectorise=effort is Effort.VECTOR)
    return machine, module


def object_code(text: str, effort: Effort) -> bytes:
    machine, module = _optimised(text, effort)
    return machine.object_code(module)


def cached_object_code(text: str, effort: Effort) -> bytes:
    """The object code, from the cache on disk if any process has compiled the same text in the same way."""
    key = digest(f"{toolchain()} {effort.name} ".encode(), text.encode())
    return cached(f"object code {key.hex()}", key, lambda: object_code(text, effort))


@functools.cache
def toolchain() -> str:
    """All that decides object code, besides its text and the effort."""
    processor = f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"
    options = digest(*(Path(file).read_bytes() for file in (__file__, llvm.__file__))).hex()
    return f"{llvmlite.__version__} {binding.get_process_triple()} {processor} {options}"


def assembly(text: str, effort: Effort) -> str:
    machine, module = _optimised(text, effort)
    return machine.assembly(module)


class Library:
    """Object code in memory, which is unloaded when this is dropped."""

    def __init__(self, code: bytes, symbols: Iterable[str], addresses: Sequence[int] = ()) -> None:
        """`addresses` are those that the emitter left out of the code's text."""
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for number, address in enumerate(addresses):
            builder.import_symbol(address_symbol(number), address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        try:
            self._tracker = builder.link(_linker(), f"gpusync{next(_NUMBERS)}")
        except RuntimeError as error:
            raise CompileError(f"this machine lacks a routine that the kernel needs: {error}") from None

    def __getitem__(self, symbol: str) -> Address:
        return Address(self._tracker[symbol])
