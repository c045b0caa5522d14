"""Source files as they would be after an edit."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from typing import NamedTuple

from gpusync.ir.program import Program


class EditedFile(NamedTuple):
    path: str
    before: str
    after: str

    @property
    def alias(self) -> str:
        """The file name under which the new text is compiled, so that its positions differ from the old."""
        return os.path.abspath(f"/edited-{hashlib.sha256(ascii(self).encode()).hexdigest()[:16]}.py")

    @property
    def aliased(self) -> str:
        """The new text of a C++ file, after a line that gives it its alias."""
        return f'#line 1 "{self.alias}"\n{self.after}'


class Variation(NamedTuple):
    """How a build by clang differs from the one that is checked."""

    is_optimised: bool = False
    arch: str = ""
    """Another chip to compile for."""


AS_WRITTEN = Variation()
OPTIMISED = Variation(is_optimised=True)
SOURCE_CHANGED = "the source has changed since it was compiled"


Files = tuple[EditedFile, ...]
Recompile = Callable[[Files], Program]
"""Gives a kernel's program, with variables of its own. Raises CompileError or CannotRecompileError."""
Rebuild = Callable[[Files], str]
"""Gives a module's PTX or LLVM IR, as it is with these files in place of the user's."""
Vary = Callable[[Variation, Files], Program]
"""Like `Recompile`, but for another variation of the build."""


class Unfolded(NamedTuple):
    """The unoptimised build of a kernel from which nvcc's optimiser may have removed accesses."""

    program: Program
    lost: frozenset[str]
    """The names of the shared variables that the optimiser removed."""
    lines: frozenset[tuple[str, int]]
    """The files and lines on which the optimiser may have removed a store."""
    recompile: Recompile


class CannotRecompileError(Exception):
    """Says why the text cannot be tried. An edit that is tried and does not compile raises CompileError."""


def edited_file(files: Files, path: str) -> EditedFile | None:
    return next((file for file in files if os.path.abspath(file.path) == os.path.abspath(path)), None)
