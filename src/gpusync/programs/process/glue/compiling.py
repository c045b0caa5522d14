"""Compile and link the glue."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from gpusync.cache import cached
from gpusync.frontends.python.compiler import compile_host_functions
from gpusync.ir.program import Function
from gpusync.ir.source import CompileError
from gpusync.programs.process import toolkits
from gpusync.programs.process.glue import LIBRARY, entries, is_hip
from gpusync.programs.process.glue.interceptors import UNASKED, WRAPPED
from gpusync.runtime.native import object_code
from gpusync.targets.cpu.emitter import HostEmitter


class _GlueEmitter(HostEmitter):
    def linkage(self, function: Function) -> str:
        return "internal"

    def attributes(self, function: Function) -> str:
        """Allow unwinding through the glue, and keep all but a hook's quick test from being inlined."""
        return "uwtable" if function in self.exports else "uwtable noinline"


def _compiled(name: str, called: Sequence[Callable[..., object]], named: Iterable[str]) -> bytes:
    def text() -> str:
        logic = _GlueEmitter(compile_host_functions(called), len(called)).text()
        logic = re.sub(r"declare void @glue_.*", "", logic)
        return "\n".join([logic, *(part for part in named if f"\n{part}\n" not in f"\n{logic}")])

    return object_code(name, text)


def linked_part(has_hooks: bool) -> bytes:
    return _compiled(f"linked glue {has_hooks}", entries.LINKED, entries.linked_part(has_hooks))


def wrapping_options() -> tuple[str, ...]:
    return tuple(f"--wrap={name}" for name in WRAPPED)


def cuda_functions(covered: Collection[str]) -> set[str]:
    """All of NVIDIA's known functions.

    The glue exports each, so that one that is not covered fails by name.
    """
    plain = {
        *toolkits.declared(),
        *UNASKED,
        *(name + version for name in covered if not is_hip(name) for version in ("", "_v2", "_v3", "_v4")),
    }
    streamed = (name + suffix for name in plain if "cublas" not in name for suffix in ("_ptds", "_ptsz"))
    return {*plain, *streamed}


def library(folder: Path, functions: Sequence[str]) -> bytes:
    core, stubs = _compiled("glue", entries.PRELOADED, entries.library()), entries.stubs(functions)

    def link() -> bytes:
        (folder / "core.o").write_bytes(core)
        (folder / "stubs.s").write_text(stubs)
        options = "-shared-libgcc", "-lpthread", "-ldl", "-Wl,-z,now"
        return link_library(folder, LIBRARY, "core.o", "stubs.s", *options)

    name = f"glue library {toolkits.__file__} {os.confstr('CS_GNU_LIBC_VERSION')} {' '.join(functions)}"
    return cached(name, core + stubs.encode(), link)


def link_library(folder: Path, name: str, *words: str) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, "-shared", f"-Wl,-soname,{name}", *words, "-o", name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise CompileError(
            f"{compiler[0]} could not link gpusync's replacement for CUDA's libraries:\n{done.stderr.strip()}"
        )
    return (folder / name).read_bytes()
