"""Compile kernel-language helpers to native functions of this process, through the cache on disk."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gpusync.cache import kept
from gpusync.targets.cpu import jit
from gpusync.targets.llvm_text import symbol_name

_LOADED: list[jit.Library] = []
"""These libraries are never unloaded, since a thread may still be running the code of any of them."""


@functools.cache
def load(*helpers: Any, effort: jit.Effort = jit.Effort.FULL) -> dict[str, int]:
    """The addresses of C functions, by name, for `@function`s annotated with `ir.layout`'s types."""
    name = " ".join(f"{helper.__module__}.{helper.__qualname__}" for helper in helpers)
    code = object_code(name, lambda: _text(helpers), all(map(_is_fixed, helpers)), effort)
    return _addresses(code, [helper.__name__ for helper in helpers])


def load_lazily(
    names: Sequence[str], helpers: Callable[[], Sequence[Any]], effort: jit.Effort = jit.Effort.FULL
) -> dict[str, int]:
    """As `load`, for gpusync's own helpers. `helpers` imports them, only if the cache misses."""
    name = f"{helpers.__module__}.{helpers.__qualname__}"
    return _addresses(object_code(name, lambda: _text(helpers()), effort=effort), names)


def _text(helpers: Sequence[Any]) -> str:
    from gpusync.frontends.python.compiler import compile_host_functions
    from gpusync.targets.cpu.emitter import HostEmitter

    return HostEmitter(compile_host_functions(helpers), exported=len(helpers)).text()


def _addresses(code: bytes, names: Sequence[str]) -> dict[str, int]:
    library = jit.Library(code, map(symbol_name, names))
    _LOADED.append(library)
    return {name: library[symbol_name(name)] for name in names}


def object_code(
    name: str, write: Callable[[], str], is_fixed: bool = True, effort: jit.Effort = jit.Effort.FULL
) -> bytes:
    """Compile the LLVM text that `write` gives. `is_fixed`: it depends only on gpusync's sources."""

    def compile_() -> bytes:
        # Most changes to the package leave the text as it was, and LLVM takes most of the time.
        return jit.cached_object_code(write(), effort)

    return kept(f"{jit.toolchain()} {effort.name} {name}", compile_) if is_fixed else compile_()


def _is_fixed(helper: Any) -> bool:
    """Whether the package's sources alone decide what a helper compiles to."""
    return helper.__module__.startswith("gpusync.") and "<locals>" not in helper.__qualname__
