"""CUDA C++ as a source of kernels: the build that is checked, and a second one without optimisation.

The second build is needed because the optimiser may remove accesses, and their races with them: `if (t == 0)
s = 42; out[t] = s;` compiles to a constant. nvcc can do that only to a variable whose every use it sees,
which is a `__shared__` one that is not `extern`. If a variable stays, so do its last stores, and those race
wherever the removed accesses would have. lost_stores.py finds the exception to that rule.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpusync.ir.source import CompileError
from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.inputs import Inputs, UserFiles
from gpusync.loading.compilers.nvcc import Build
from gpusync.loading.compilers.nvcc_edited import FileSource
from gpusync.loading.edited.files import SOURCE_CHANGED, CannotRecompileError, Files

if TYPE_CHECKING:
    from gpusync.loading.image import Image

FLAGS = ("-Xcicc", "-O0")
"""The flags of the second build. Unlike -G, they keep scalars in registers, and record inlined calls."""
_CANNOT_BE_FOLDED = re.compile(r"\bextern\s[\w\s()]*?__shared__|__shared__[^;{]*\b(extern|TempStorage)\b")
"""Dynamic shared memory, and CUB's storage, which is empty unless threads exchange data through it."""

Rebuilder = Callable[[Build], Callable[[Files, tuple[str, ...]], str]]
"""Given a build, compiles the source with edited files and with these templates instantiated."""


def unoptimised(build: Build) -> Build:
    return replace(build, flags=(*build.flags, *FLAGS))


def may_lose_variables(text: str) -> bool:
    return "__shared__" in text and "__shared__" in _CANNOT_BE_FOLDED.sub("", text)


class CudaSource:
    """A source text for nvcc, with a record of the user's files that went into its first build."""

    def __init__(self, build: Build, text: str, what: object, rebuilder: Rebuilder) -> None:
        self._build, self._text, self._what = build, text, what
        self.edited, self.edited_second = rebuilder(build), rebuilder(unoptimised(build))
        self._files = UserFiles()
        self._second = functools.cache(self._compile_second)

    def image(self, file: str, instances: Sequence[str]) -> Image:
        from gpusync.frontends.ptx.module import PtxModule
        from gpusync.loading.folded import SecondModule
        from gpusync.loading.image import Image

        module, named = PtxModule(self.first(instances), f"<PTX of {file}>"), tuple(instances)
        second = SecondModule(
            module, lambda files: self.second(files, named), lambda: self.may_lose_variables
        )
        return Image(module, lambda files: self.edited(files, named), second)

    @property
    def has_changed(self) -> bool:
        return self._files.have_changed

    def first(self, instances: Sequence[str] = ()) -> str:
        ptx, inputs = self._build.cached_ptx(self._text, self._what, instances)
        self.note_inputs(inputs)
        return ptx

    def note_inputs(self, inputs: Inputs) -> None:
        self._files = UserFiles(inputs)

    @property
    def may_lose_variables(self) -> bool:
        texts = (self._text, *self._build.defines, *self._build.flags, *self._files.texts.values())
        return any(map(may_lose_variables, texts))

    def second(self, files: Files = (), instances: tuple[str, ...] = ()) -> str:
        """The PTX without optimisation, or an empty text if the first build had none either."""
        if files:
            return self.edited_second(files, instances)
        outcome = "" if self._build.is_debug else self._second(instances)
        if isinstance(outcome, CannotRecompileError):
            raise outcome
        return outcome

    def _compile_second(self, instances: tuple[str, ...]) -> str | CannotRecompileError:
        if self.has_changed:
            return CannotRecompileError(SOURCE_CHANGED)
        try:
            return unoptimised(self._build).cached_ptx(self._text, self._what, instances)[0]
        except CompileError:
            return CannotRecompileError(f"nvcc cannot compile it with {' '.join(FLAGS)}")


def cuda_file(build: Build, path: Path) -> CudaSource:
    return CudaSource(build, including(path), path, lambda each: FileSource(each, path).ptx)
