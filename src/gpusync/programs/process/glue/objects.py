"""Provide the glue: a library to preload, and an object to link a program's sources with.

The glue's sources and their compiler are imported only if the cache lacks the result.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import llvmlite

from gpusync.cache import cached, kept
from gpusync.programs.process import toolkits
from gpusync.programs.process.glue import LIBRARY, is_hip

_ALWAYS_REPLACED = (
    "libcuda.so",
    "libcudart.so",
    "libcuda.so.1",
    *(f"lib{name}.so.{release}" for name in ("cudart", "cublas", "cublasLt") for release in (12, 13)),
)
"""The libraries that a program may come to need later, through `dlopen` or from a script."""


class Glue(NamedTuple):
    folder: Path
    functions: tuple[str, ...]
    """The vendor's functions that the glue exports, in the order of their numbers."""
    replaced: frozenset[str]
    """The libraries of NVIDIA's that the program is known to be linked with."""

    @property
    def files(self) -> list[str]:
        """The names of the libraries to preload."""
        return [LIBRARY, *sorted({*_ALWAYS_REPLACED, *self.replaced})]


@functools.cache
def _machine() -> str:
    """All that decides the glue's machine code. It avoids LLVM, whose import would delay the program."""
    with open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        return f"{llvmlite.__version__} " + "".join(
            line for line in first if line.startswith(("model", "flags"))
        )


def linker_options() -> tuple[str, ...]:
    def list_options() -> tuple[str, ...]:
        from gpusync.programs.process.glue import compiling

        return compiling.wrapping_options()

    return kept("the glue's linker options", list_options)


def linked_part(has_hooks: bool) -> bytes:
    """The object to link into the program. A program with its own ThreadSanitizer must not get the hooks."""

    def compile_() -> bytes:
        from gpusync.programs.process.glue import compiling

        return compiling.linked_part(has_hooks)

    return kept(f"linked glue {has_hooks} {_machine()}", compile_)


def write(
    folder: Path, covered: Collection[str], imports: Collection[str] = (), replaced: Collection[str] = ()
) -> Glue:
    """Write the glue, and an empty library for each one that it replaces, to satisfy the loader."""

    def list_functions() -> str:
        from gpusync.programs.process.glue import compiling

        return " ".join(sorted({*compiling.cuda_functions(covered), *imports}))

    inputs = ascii((toolkits.header_stamps(), sorted(covered), sorted(imports))).encode()
    functions = kept("the glue's functions", list_functions, inputs).split()
    return _written(Glue(folder, tuple(functions), frozenset(replaced)))


def write_for_hip(folder: Path, covered: Collection[str], imports: Collection[str]) -> Glue:
    """Only a HIP program's glue exports HIP's calls. Other programs may have the real HIP loaded."""
    return _written(Glue(folder, tuple(sorted({*filter(is_hip, covered), *imports})), frozenset()))


def _written(glue: Glue) -> Glue:
    def link() -> bytes:
        from gpusync.programs.process.glue import compiling

        return compiling.library(glue.folder, glue.functions)

    name = f"glue library {_machine()} {os.confstr('CS_GNU_LIBC_VERSION')}"
    (glue.folder / LIBRARY).write_bytes(kept(name, link, " ".join(glue.functions).encode()))
    for file in glue.files[1:]:
        (glue.folder / file).write_bytes(_empty_library(glue.folder, file))
    return glue


def _empty_library(folder: Path, name: str) -> bytes:
    """A library with NVIDIA's symbol version that depends on the glue, where `dlsym` then looks."""
    options = ("-nostdlib", "-Wl,--default-symver,--no-as-needed", LIBRARY)

    def link() -> bytes:
        from gpusync.programs.process.glue import compiling

        return compiling.link_library(folder, name, *options)

    return cached(f"empty {name}", " ".join(options).encode(), link)
